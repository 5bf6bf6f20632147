"""Sites, on the simulated cohort whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

from lucid import Atlas
from lucid.data import simulate_sites, sites_truth

NEW_SITES = [8, 9, 10]


def cohort(n, sites=range(8), seed=0):
    table = simulate_sites(n_people=n, sites=sites, seed=seed).table
    return table[["subject", "measure", "age", "sex", "site"]], table["value"].to_numpy()


def error_in_z(atlas, X, y):
    """The root mean square, against the true z-scores."""
    return np.sqrt(np.mean((atlas.z_score(X, y) - ndtri(sites_truth(X).cdf(y))) ** 2))


@pytest.fixture(scope="module")
def pooled():
    roles = {"position": "measure", "subject": "subject", "by": "sex", "site": "site"}
    return Atlas(**roles, family="adaptive", device="cpu", random_state=0).fit(*cohort(800))


@pytest.fixture(scope="module")
def adapted(pooled):
    return pooled.adapt(*cohort(180, NEW_SITES))


def test_new_people_of_known_sites_get_their_true_z_scores(pooled):
    X, y = cohort(1500, seed=1)
    assert error_in_z(pooled, X, y) < 0.25
    by_site = pd.Series(pooled.z_score(X, y)).groupby(X["site"])
    assert by_site.mean().abs().max() < 0.3
    assert by_site.std().between(0.8, 1.15).all()


def test_an_unseen_site_draws_a_warning_and_is_still_covered(pooled):
    X, y = cohort(1000, range(8, 38))
    with pytest.warns(UserWarning, match="5000 rows.*never saw"):
        z = pooled.z_score(X, y)
    assert 0.92 < np.mean(np.abs(z) < 1.96) < 0.98


def test_several_new_sites_are_learned_at_once(pooled, adapted):
    X, y = cohort(600, NEW_SITES, seed=1)
    with pytest.warns(UserWarning, match="never saw"):
        before = error_in_z(pooled, X, y)
    assert error_in_z(adapted, X, y) < min(0.3, before)


def test_adapting_leaves_the_known_sites_as_they_were(pooled, adapted):
    X, y = cohort(100, seed=1)
    assert_allclose(adapted.z_score(X, y), pooled.z_score(X, y), atol=1e-10)
    again = adapted.adapt(*cohort(40, [11]))
    X, y = cohort(100, range(11), seed=1)
    assert_allclose(again.z_score(X, y), adapted.z_score(X, y), atol=1e-10)


@pytest.mark.parametrize("gain", [0.5, 1.3, 2.0])
def test_a_site_far_from_all_others_is_learned_too(pooled, gain):
    X, y = cohort(60, [8])
    far = pooled.adapt(X, gain * y)
    X, y = cohort(400, [8], seed=1)
    z = far.z_score(X, gain * y)
    assert abs(z.mean()) < 0.3
    assert 0.75 < z.std() < 1.25


def test_controls_may_lack_a_label(pooled):
    X, y = cohort(60, [8])
    measured = (X["measure"] != "hippocampus volume").to_numpy()
    partly = pooled.adapt(X[measured], y[measured])
    X, y = cohort(400, [8], seed=1)
    covered = pd.Series(np.abs(partly.z_score(X, y)) < 1.96).groupby(X["measure"]).mean()
    assert covered.min() > 0.9


def test_harmonized_thicknesses_are_nearer_those_of_an_average_site(pooled):
    X, y = cohort(1000, seed=1)
    is_thickness = X["measure"].str.endswith("thickness")  # the volumes' shifts are no larger than their sampling error
    X = X[is_thickness]
    y = y[is_thickness]
    average = sites_truth(X, average_site=True)
    truth = average.ppf(sites_truth(X).cdf(y))

    def scatter(values):
        """About the truth, apart from one shift a measure: eight sites are only a sample of all."""
        return pd.Series((values - truth) / average.std(), X.index).groupby(X["measure"]).std().mean()

    assert scatter(pooled.harmonize(X, y)) < scatter(y) / 2


def test_harmonize_and_adapt_refuse_the_wrong_sites(pooled):
    with pytest.raises(ValueError, match=r"'site 8'.*adapt"):
        pooled.harmonize(*cohort(20, [8]))
    with pytest.raises(ValueError, match="already knows"):
        pooled.adapt(*cohort(20, [0]))


def test_a_site_that_scans_only_the_young_makes_no_effect_of_age():
    rng = np.random.default_rng(0)
    age = np.r_[rng.uniform(8, 70, 400), rng.uniform(18, 26, 300)]
    X = pd.DataFrame({"age": age, "site": np.repeat(["A", "B"], [400, 300])})
    y = 2.5 + 0.4 * (X["site"] == "B") + rng.normal(0, 0.1, 700)
    atlas = Atlas(site="site", family="adaptive", device="cpu", random_state=0).fit(X, y)
    assert_allclose(atlas.quantile(pd.DataFrame({"age": [12, 22, 40], "site": "A"}), [0.5]), 2.5, atol=0.03)
    assert np.ptp(atlas.marginal("age", [12, 22, 40])["mean"]) < 0.04
