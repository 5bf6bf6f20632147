"""The overall score of a scan, its p value and its threshold."""

import numpy as np
import pytest

from lucid.deviation import overall_score, p_value, threshold


def test_the_overall_score_by_brute_force():
    rng = np.random.default_rng(0)
    scans = rng.permutation(np.repeat(["b", "a", "c"], [3, 101, 250]))
    z = rng.normal(size=len(scans))
    expected = {name: np.sort(np.abs(z[scans == name]))[-top:].mean() for name, top in (("b", 1), ("a", 2), ("c", 3))}
    assert overall_score(z, scans).to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("count", [19, 38, 100])
def test_a_new_normal_person_is_flagged_at_most_at_the_rate(count):
    scores = np.arange(count + 1.0)  # leave each out in turn, which is every way that the ranks can fall
    flagged = [own > threshold(np.delete(scores, k)) for k, own in enumerate(scores)]
    assert flagged == [p_value(own, np.delete(scores, k)) <= 0.05 + 1e-12 for k, own in enumerate(scores)]
    assert 0.05 - 1 / (count + 1) < np.mean(flagged) <= 0.05
    with pytest.raises(ValueError, match="needs 19 normal people"):
        threshold(scores[:18])


def test_one_in_twenty_counts_as_five_percent():
    assert p_value(100, np.arange(19)) == 0.05
