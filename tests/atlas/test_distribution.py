"""`Atlas.distribution`, and what else a study asks of rows."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from lucid.atlas.distribution import Distribution
from lucid.atlas.family import Family


def test_a_logarithm_gives_scipys_lognormal():
    location = np.array([0.0, 1.0])
    scale = np.array([0.2, 0.5])
    ours = Distribution(Family(power=0.0, low=1e-9, high=1e9), location, scale)
    theirs = stats.lognorm(scale, scale=np.exp(location))
    y = np.array([1.3, 2.0])
    assert_allclose(ours.log_prob(y), theirs.logpdf(y))
    assert_allclose(stats.norm.cdf(ours.z_score(y)), theirs.cdf(y))
    assert_allclose(ours.quantile([0.1, 0.7]).T, [theirs.ppf(0.1), theirs.ppf(0.7)])
    assert_allclose([ours.mean, ours.variance], theirs.stats(), rtol=1e-5)


def test_extrapolated_rows_are_marked(atlas, study):
    rows = study[0][:3].assign(age=[8, 30, np.nan], x=[0.5, 0.5, 2])
    assert atlas.extrapolated(rows).tolist() == [False, True, True]


def test_without_repeat_visits_no_correlation_is_learned(atlas, study):
    assert atlas.visit_correlation(study[0]) is None
