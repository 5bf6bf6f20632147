"""The verdict on held-out z-scores."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lucid.data import Cohort
from lucid.evaluation.verdict import calibration_verdict
from lucid.workflows.diagnostics import judge


def two_sites(n):
    """A cohort of n people at each of two sites, and z-scores that are exactly normal at each."""
    table = pd.DataFrame({"id": range(2 * n), "site": np.repeat(["a", "b"], n)})
    z = pd.Series(np.tile(stats.norm.ppf((np.arange(n) + 0.5) / n), 2))
    return Cohort(title="", table=table, response="y", covariates=["site"], subject="id"), z


@pytest.mark.parametrize(("shift", "fails"), [(0.1, False), (0.2, True)])
def test_a_significant_shift_fails_only_if_it_is_large_too(shift, fails):
    cohort, z = two_sites(5000)
    verdict = calibration_verdict(cohort, z + shift * (cohort.table["site"] == "b"))
    assert verdict.coverage["mean_z"].tolist() == pytest.approx([shift / 2, 0, shift])
    assert verdict.coverage["off"].tolist() == [False, False, fails]
    assert verdict.headline == ("Use this atlas with care" if fails else "This atlas can be trusted for such people")
    assert verdict.reasons[1:] == (["The range is off for: site (b)."] if fails else [])


def test_copies_of_a_persons_row_are_no_more_evidence():
    cohort, z = two_sites(60)
    z += 0.2
    copies = cohort.table.index.repeat(100)
    table = cohort.table.loc[copies].reset_index(drop=True)
    cohort = Cohort(title="", table=table, response="y", covariates=["site"], subject="id")
    assert not calibration_verdict(cohort, z[copies].reset_index(drop=True)).coverage["off"].any()


def test_few_people_call_for_care_and_the_released_name_gives_a_pair():
    cohort, z = two_sites(40)
    verdict = calibration_verdict(cohort, z)
    assert verdict.reasons[1:] == ["With 80 people, the outer centiles and this check are both rough."]
    table, lines = judge(cohort, z)
    assert lines == ["Use this atlas with care", *verdict.reasons]
    pd.testing.assert_frame_equal(table, verdict.coverage)
