"""A curve for each level of a category."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from lucid import Atlas

AGES = np.linspace(0.5, 9.5, 19)


def people(n, shares=(0.5, 0.5), seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.uniform(0, 10, n), "sex": rng.choice(["F", "M"], n, p=shares)})
    return X, rng.normal(size=n)


def of_sex(sex):
    return pd.DataFrame({"age": AGES, "sex": sex})


def crossing(X):
    return 20 + np.where(X["sex"] == "F", X["age"] - 5, 5 - X["age"])


def fit(X, y, **settings):
    return Atlas(**{"by": "sex", "family": "adaptive", "device": "cpu", "random_state": 0} | settings).fit(X, y)


@pytest.fixture(scope="module", params=["adaptive", "normal"])
def crossed(request):
    X, noise = people(600, shares=(0.7, 0.3))
    return fit(X, crossing(X) + 0.5 * noise, family=request.param), X


@pytest.mark.parametrize("sex", ["F", "M"])
def test_curves_may_cross_and_given_chooses_one(crossed, sex):
    atlas, _ = crossed
    truth = crossing(of_sex(sex))
    assert_allclose(atlas.predict(of_sex(sex)), truth, atol=0.3)
    assert_allclose(atlas.marginal("age", AGES, given={"sex": sex})["mean"], truth, atol=0.3)
    effect = atlas.effect("age", AGES, given={"sex": sex}, band=0.95)
    assert np.corrcoef(effect["mean"], truth)[0, 1] > 0.99
    assert (effect["mean_lower"] < effect["mean"]).all()


def test_without_given_the_levels_are_averaged_by_their_shares(crossed):
    atlas, X = crossed
    shares = X["sex"].value_counts(normalize=True)
    average = sum(share * atlas.effect("age", AGES, given={"sex": sex})["mean"] for sex, share in shares.items())
    assert_allclose(atlas.effect("age", AGES)["mean"], average, atol=1e-8)


def test_an_empty_level_has_the_moments_of_the_mixture(crossed):
    atlas, _ = crossed
    mean, std = atlas.predict(pd.DataFrame({"age": [1.0, 5.0], "sex": None}), return_std=True)
    assert_allclose(mean, [0.7 * 16 + 0.3 * 24, 20], atol=0.8)
    assert_allclose(std, np.sqrt([0.25 + 0.7 * 0.3 * 8**2, 0.25]), rtol=0.2)


def test_each_level_is_monotone_even_if_its_data_fall():
    X, noise = people(400)
    atlas = fit(X, crossing(X) + 0.5 * noise, monotonic={"age": +1}, family="normal")
    rising = atlas.predict(of_sex("F"))
    falling = atlas.predict(of_sex("M"))
    assert np.diff(rising).min() >= 0
    assert np.diff(falling).min() >= -1e-9
    assert_allclose(rising, crossing(of_sex("F")), atol=0.5)
    assert np.ptp(falling) < 0.5


def test_a_small_level_borrows_the_shared_curve():
    X, noise = people(400, shares=(0.97, 0.03))
    y = 20 + 3 * np.sin(X["age"]) + noise
    few = X["sex"] == "M"
    alone = Atlas(family="adaptive", device="cpu", random_state=0).fit(X.loc[few, ["age"]], y[few])
    truth = 20 + 3 * np.sin(AGES)
    error = np.abs(fit(X, y).predict(of_sex("M")) - truth).mean()
    assert error < 0.4
    assert error < np.abs(alone.predict(of_sex("M")) - truth).mean() / 2


def test_under_a_released_family_the_effects_still_add():
    X, noise = people(400)
    atlas = fit(X, crossing(X) + (0.3 + X["age"] / 10) * noise, family="normal")
    moments = ["mean", "variance"]
    for sex in ["F", "M"]:
        of_age = atlas.effect("age", AGES, given={"sex": sex})[moments].to_numpy()
        total = atlas.intercept()[moments].to_numpy() + atlas.effect("sex", [sex])[moments].to_numpy() + of_age
        mean, std = atlas.predict(of_sex(sex), return_std=True)
        assert_allclose(total, np.column_stack([mean, std**2]), rtol=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [({"sex": "X"}, "never saw"), ({"height": 1}, "no covariate"), ({"age": 3}, "other covariates"), ("F", "must map")],
)
def test_a_faulty_given_is_refused(crossed, given, message):
    atlas, _ = crossed
    for method in (atlas.effect, atlas.marginal):
        with pytest.raises(ValueError, match=message):
            method("age", AGES, given=given)
