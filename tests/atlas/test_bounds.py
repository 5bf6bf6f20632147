import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from lucid import Atlas

AGES = pd.DataFrame({"age": [30.0, 50.0, 70.0]})


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"age": rng.uniform(20, 80, n)}), rng.normal(size=n)


def fit(X, y, bounds, family="adaptive"):
    return Atlas(bounds=bounds, family=family, device="cpu", random_state=0).fit(X, y)


def hidden_mean(X):
    return 5 + (X["age"].to_numpy() - 50) / 10


@pytest.fixture(scope="module", params=["adaptive", "normal"])
def censored(request):
    """Normal values with a standard deviation of 4, of which those beyond 0 and 10 are recorded there."""
    X, noise = people(6000)
    return fit(X, np.clip(hidden_mean(X) + 4 * noise, 0, 10), (0, 10), request.param)


def test_the_piles_at_both_ends_have_their_true_probabilities(censored):
    truth = stats.norm(hidden_mean(AGES), 4)
    assert_allclose(np.exp(censored.log_prob(AGES, [0, 0, 0])), truth.cdf(0), atol=0.03)
    assert_allclose(np.exp(censored.log_prob(AGES, [10, 10, 10])), truth.sf(10), atol=0.03)
    q = np.array([0.005, 0.3, 0.5, 0.7, 0.995])
    assert_allclose(censored.quantile(AGES, q), truth.ppf(q[:, None]).T.clip(0, 10), atol=0.45)


def test_density_and_piles_add_to_one_and_give_the_mean(censored):
    family = censored.family_
    y = np.linspace(family.floor + 1e-9, family.ceiling - 1e-9, 2001)
    density = np.exp(censored.log_prob(pd.DataFrame({"age": np.full(len(y), 65.0)}), y))
    two = pd.DataFrame({"age": [65.0, 65.0]})
    piles = np.exp(censored.log_prob(two, [0, 10]))
    assert integrate.simpson(density, x=y) + piles.sum() == pytest.approx(1, abs=1e-4)
    assert censored.predict(two)[0] == pytest.approx(integrate.simpson(y * density, x=y) + 10 * piles[1], abs=0.05)


def test_a_value_in_a_pile_has_the_centile_of_the_piles_middle(censored):
    pile = np.exp(censored.log_prob(AGES, [10, 10, 10]))
    assert_allclose(stats.norm.sf(censored.z_score(AGES, [10, 10, 10])), pile / 2)


def test_bands_and_forecasts_stay_on_the_scale(censored):
    forecast = censored.individualize(AGES, [0, 5, 10], AGES + 1, correlation=0.7)
    for values in (np.array(censored.quantile_band(AGES, [0.02, 0.98])), forecast.to_numpy()):
        assert values.min() >= 0
        assert values.max() <= 10


def test_a_value_beyond_the_bounds_is_refused(censored):
    with pytest.raises(ValueError, match="outside the bounds 0 to 10 in row 1"):
        censored.z_score(AGES, [3, 11, 3])


def marks(seed):
    X, noise = people(400, seed)
    return X, np.minimum(np.round(32 - X["age"] / 20 + 2.5 * noise), 30)


def lesions(seed):
    X, _ = people(400, seed)
    return X, pd.Series(np.random.default_rng(seed + 100).poisson(X["age"] / 60))


@pytest.mark.parametrize(
    ("simulate", "bounds", "common", "end"), [(marks, (0, 30), 30, "highest"), (lesions, (0, np.inf), 0, "lowest")]
)
def test_a_common_value_at_an_end_is_never_flagged_and_without_bounds_draws_a_warning(simulate, bounds, common, end):
    with pytest.warns(UserWarning, match=f"{end} value.*bounds="):
        fit(*simulate(0), bounds=None)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        atlas = fit(*simulate(0), bounds)
    X, y = simulate(1)
    z = atlas.z_score(X, y)
    assert np.abs(z[y == common]).max() < 1.96
    assert np.mean(np.abs(z) > 1.96) < 0.06
    limits = atlas.quantile(X, [0.001, 0.999])
    assert limits.min() >= bounds[0]
    assert limits.max() <= bounds[1]


def test_percentages_have_calibrated_tails_at_every_age():
    def simulate(n, seed):
        X, _ = people(n, seed)
        mean = special.expit((X["age"] - 50) / 15)
        return X, 100 * np.random.default_rng(seed + 100).beta(8 * mean, 8 * (1 - mean))

    # With 1000 people, chance alone moves a third's tail by 0.9 percentage points, and one of six would often be out.
    atlas = fit(*simulate(4000, seed=0), bounds=(0, 100))
    X, y = simulate(9000, seed=1)
    lower, upper = atlas.quantile(X, [0.025, 0.975]).T
    assert 0 <= lower.min() < upper.max() <= 100
    tails = pd.DataFrame({"low": y < lower, "high": y > upper}).groupby(pd.qcut(X["age"], 3), observed=True).mean()
    assert_allclose(tails, 0.025, atol=0.015)


def test_an_upper_bound_alone_mirrors_a_lower_one():
    X, noise = people(300)
    y = np.maximum(np.exp(X["age"] / 50 + noise / 2) - 1.5, 0)
    above = fit(X, y, (0, np.inf))
    below = fit(X, 7 - y, (-np.inf, 7))
    assert_allclose(below.z_score(X, 7 - y), -above.z_score(X, y), atol=0.01)


def test_two_infinite_bounds_are_none():
    X, noise = people(100)
    assert_allclose(fit(X, noise, (-np.inf, np.inf)).z_score(X, noise), fit(X, noise, None).z_score(X, noise))


@pytest.mark.parametrize("bounds", [(30, 0), (1, 1), 5, (0, np.nan), ("0", "30"), (0, 1, 2)])
def test_faulty_bounds_are_refused(bounds):
    with pytest.raises(ValueError, match="a lower and a higher number"):
        fit(*people(30), bounds)
