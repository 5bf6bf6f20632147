"""The simulated cohort of airways, and its truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lucid.data import airway_truth, simulate_airway


def test_the_airway_cohort_is_shaped_like_the_papers(airway):
    visits = airway.scans["child"].value_counts().value_counts().to_dict()
    assert visits == {1: 230, 2: 12, 3: 6, 4: 8, 5: 3, 6: 2, 7: 1, 9: 1, 11: 1}
    assert len(airway.complete().scans) == 263
    assert airway.scans[airway.covariates].corr().min().min() > 0.85
    assert 0.2 < (airway.table.groupby(airway.scan_keys).size() < 101).mean() < 0.45
    assert 30 < airway.at("subglottis").table.query("age <= 4")["area"].mean() < 46  # published: 38 mm²


def test_the_stated_truth_is_what_is_drawn():
    cohort = simulate_airway(n_children=3000, n_depths=6, crop=False)
    centiles = pd.Series(airway_truth(cohort.table).cdf(cohort.y))
    for _, at_depth in centiles.groupby(cohort.table["depth"]):
        assert stats.kstest(at_depth, "uniform").pvalue > 0.001


def test_deviations_are_smooth_and_persist(airway):
    def z(part):
        return stats.norm.ppf(airway_truth(part.table).cdf(part.y))

    assert 0.5 < np.corrcoef([z(visit) for visit in airway.visit_pairs()])[0, 1] < 0.8
    assert pd.Series(z(airway)).autocorr() > 0.9


def test_a_stenosis_narrows_only_the_subglottis(airway):
    ratio = (simulate_airway(n_depths=101, stenosis=0.5).y / airway.y).groupby(airway.table["depth"].round(2)).mean()
    assert ratio[[0.3, 0.6, 0.9]].tolist() == pytest.approx([1, 0.5, 1])
