"""Coverage by group, and worm plots."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from lucid.data import airway_truth, simulate_airway
from lucid.evaluation import calibration as diagnostics


def test_coverage_by_group_finds_a_planted_fault():
    cohort = simulate_airway(n_children=600, n_depths=12)
    z = stats.norm.ppf(airway_truth(cohort.table).cdf(cohort.y))
    assert not diagnostics.coverage_by(cohort, z, "age")["off"].any()
    young = cohort.table["age"] <= cohort.table["age"].quantile(1 / 3)
    assert diagnostics.coverage_by(cohort, z * (1 + 0.6 * young), "age")["off"].tolist() == [True, False, False]


def test_a_worm_lies_flat_for_normal_scores_and_its_band_counts_people():
    z = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    once, copied = diagnostics.worm(z, np.arange(400)), diagnostics.worm(z.repeat(50), np.arange(400).repeat(50))
    assert np.abs(once["deviation"]).max() < 0.05
    assert_allclose(copied["limit"], once["limit"])
    assert once["limit"][len(once) // 2] == pytest.approx(1.96 * np.sqrt(np.pi / 2 / 400), rel=0.02)
    assert_allclose(diagnostics.worm(2 * z, np.arange(400))["deviation"], once["normal"], atol=0.1)
