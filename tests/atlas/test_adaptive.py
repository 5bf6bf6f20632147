"""The adaptive family, on cohorts that are awkward in one way each."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from lucid import Atlas


def fit(X, y, **settings):
    return Atlas(**{"family": "adaptive", "device": "cpu", "random_state": 0} | settings).fit(X, y)


def flagged(atlas, X, y):
    return np.mean(np.abs(atlas.z_score(X, y)) > 1.96)


def regions(names, n=400):
    """A long table of some of three regions: a normal one, a log-normal one, and one that is nearly always 0."""
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, n)
    wide = pd.DataFrame(
        {
            "id": np.arange(n),
            "age": age,
            "thickness": 1 - age / 50 + rng.normal(0, 0.2, n),
            "volume": 4000 * np.exp(-age / 100 + rng.normal(0, 0.5, n)),
            "rare": rng.exponential(5, n) * (rng.random(n) < 0.05),
        }
    )
    X = wide.melt(["id", "age"], names, var_name="region")
    return X, X.pop("value")


@pytest.fixture(scope="module")
def two_regions():
    return fit(*regions(["thickness", "volume"]), position="region", subject="id")


def test_each_label_gets_the_family_that_made_it(two_regions):
    assert two_regions.families_["power"].to_dict() == {"thickness": 1, "volume": 0}
    q = [0.05, 0.5, 0.95]
    thickness, volume = two_regions.quantile(pd.DataFrame({"age": 50, "region": ["thickness", "volume"]}), q)
    assert_allclose(thickness, stats.norm.ppf(q, 0, 0.2), atol=0.05)
    assert_allclose(volume, stats.lognorm.ppf(q, 0.5, scale=4000 * np.exp(-0.5)), rtol=0.12)
    with pytest.raises(AttributeError, match="families_"):
        _ = two_regions.family_


def test_a_region_that_is_nearly_always_zero_harms_no_other(two_regions):
    with pytest.warns(UserWarning, match="'rare'.*bounds="):
        atlas = fit(*regions(["thickness", "volume", "rare"]), position="region", subject="id")
    assert atlas.families_["power"].drop("rare").to_dict() == two_regions.families_["power"].to_dict()
    X = pd.DataFrame({"age": 50, "region": ["thickness", "volume"]})
    for z in (-4, -2, 0, 2, 4):
        y = [0.2 * z, 4000 * np.exp(-0.5 + 0.5 * z)]
        assert_allclose(atlas.z_score(X, y), two_regions.z_score(X, y), rtol=0.1, atol=0.05)


def test_a_skew_that_changes_with_age_is_followed():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(-1, 1, 2500)})
    y = stats.pearson3.rvs(1.2 * X["age"], random_state=rng)
    ages = pd.DataFrame({"age": [-0.8, 0, 0.8]})
    q = [0.025, 0.5, 0.975]
    truth = stats.pearson3.ppf(q, 1.2 * ages.to_numpy())
    assert_allclose(fit(X, y).quantile(ages, q), truth, atol=0.2)
    assert np.abs(fit(X, y, family="sinh-arcsinh").quantile(ages, q) - truth).max() > 0.3


def test_fast_growth_in_infancy_is_followed_in_a_lifespan_cohort():
    def median(age):
        return 400 + 900 * (1 - np.exp(-age / 0.9)) - 2 * age

    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(0, 90, 4000)})
    atlas = fit(X, median(X["age"]) * np.exp(rng.normal(0, 0.08, 4000)))
    ages = pd.DataFrame({"age": np.geomspace(0.1, 89, 60)})
    assert np.abs(atlas.z_score(ages, median(ages["age"]))).max() < 0.7


@pytest.mark.parametrize("family", ["adaptive", "auto"])
@pytest.mark.parametrize("error", ["code", "slip"])
def test_gross_errors_are_named_and_left_out(family, error):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(20, 80, 220), "icv": rng.normal(1500, 120, 220)})
    mean = 2000 - 10 * X["age"] + 1.6 * X["icv"]
    y = mean + rng.normal(0, 250, 220)
    is_wrong = X.index < 11
    recorded = y.mask(is_wrong, -999 if error == "code" else 10 * y)
    with pytest.warns(UserWarning, match=r"row 0, 1, 2.*left out.*11 of 220") as caught:
        atlas = fit(X, recorded, family=family)
    assert error == "slip" or "-999" in str(caught[0].message)
    clean = fit(X[~is_wrong], y[~is_wrong], family=family)
    assert_allclose(atlas.z_score(X, y), clean.z_score(X, y), atol=0.15)
    patients = mean + rng.normal(-3.7 * 250, 250, 220)
    assert flagged(atlas, X, patients) > 0.9


def test_rows_in_a_gap_of_age_are_marked_and_counted_and_their_range_is_wider():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": np.r_[rng.uniform(18, 30, 292), rng.uniform(70, 80, 8)]})

    def healthy(age):
        return 30 + 6 * np.sin((age - 18) / 22) + rng.normal(0, 2, len(age))

    atlas = fit(X, healthy(X["age"]))
    ages = pd.DataFrame({"age": [24, 45, 55, 75]})
    assert atlas.extrapolated(ages).tolist() == [False, True, True, True]
    with pytest.warns(UserWarning, match="3 rows have few training subjects"):
        _, std = atlas.predict(ages, return_std=True)
    assert (std[1:] > 1.05 * std[0]).all()
    newcomers = pd.DataFrame({"age": rng.uniform(35, 65, 1000)})
    y = healthy(newcomers["age"])
    with pytest.warns(UserWarning, match="few training subjects"):
        expected = atlas.distribution(newcomers)
    share = np.mean(np.abs(expected.z_score(y)) > 1.96)
    # The truth bends by three standard deviations inside the gap, so no atlas is calibrated there.
    with_a_usual_spread = np.mean(np.abs(y - expected.mean) > 1.96 * std[0])
    assert share < with_a_usual_spread / 2


@pytest.mark.filterwarnings("ignore:.*(training range|few training subjects)")
def test_forty_people_and_four_covariates_cover_new_people():
    rng = np.random.default_rng(0)

    def simulate(n):
        X = pd.DataFrame({"age": rng.uniform(20, 80, n), "sex": rng.choice(["F", "M"], n)})
        X = X.assign(icv=rng.normal(1500, 120, n), education=rng.normal(14, 3, n))
        return X, 30 - (X["age"] / 30) ** 2 + X["icv"] / 100 + (X["sex"] == "M") + rng.normal(0, 2, n)

    newcomers = simulate(2000)
    z = np.array([fit(*simulate(40), n_members=0).z_score(*newcomers) for _ in range(30)])
    assert 0.935 <= np.mean(np.abs(z) < 1.96) < 0.975
    assert z.std(1).max() < 1.5


def test_positions_that_differ_in_every_scan_and_a_covariate_within_it_need_little_memory():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": np.repeat(np.arange(200), 100), "age": np.repeat(rng.uniform(20, 80, 200), 100)})
    X = X.assign(x=rng.random(len(X)), width=rng.random(len(X)))
    truth = np.sin(4 * X["x"]) + X["age"] / 30 + X["width"]
    tracemalloc.start()
    try:
        atlas = fit(X, truth + rng.normal(0, 0.3, len(X)), position="x", subject="id", n_members=0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 500e6
    assert np.std(atlas.predict(X[:2000]) - truth[:2000]) < 0.05


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_z_scores_do_not_depend_on_the_unit(unit):
    X, y = regions(["volume"], n=100)
    X = X[["age"]]
    assert_allclose(fit(X, unit * y).z_score(X, unit * y), fit(X, y).z_score(X, y), atol=1e-3)
