"""Identities that every architecture must meet, against closed forms and brute force."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from lucid import Atlas, metrics
from lucid.data import simulate_toy


def test_effects_add_up_to_the_prediction(atlas, study):
    row = study[0].iloc[[21]]
    at = row["x"]
    parts = [
        atlas.intercept(at),
        *(atlas.effect(name, row[name], at) for name in ["age", "size", "sex", "site"]),
    ]
    mean, std = atlas.predict(row, return_std=True)
    assert_allclose(sum(part["mean"] for part in parts), mean, rtol=1e-5)
    assert_allclose(sum(part["variance"] for part in parts), std**2, rtol=1e-4)


def test_effects_are_centred_on_the_training_scans(atlas, study):
    effect = atlas.effect("age", study[0]["age"].unique(), at=[0.2, 0.9])
    assert_allclose(effect.groupby("x")[["mean", "variance"]].mean(), 0, atol=0.02)


def test_scores_are_those_of_a_normal_distribution(atlas, study):
    X, y = study
    normal = stats.norm(*atlas.predict(X, return_std=True))
    assert_allclose(atlas.log_prob(X, y), normal.logpdf(y))
    assert_allclose(stats.norm.cdf(atlas.z_score(X, y)), normal.cdf(y))
    assert_allclose(atlas.quantile(X, [0.1, 0.8]).T, [normal.ppf(0.1), normal.ppf(0.8)])
    assert_allclose(atlas.z_score(X, y, 3 * normal.var()), atlas.z_score(X, y) / 2)
    assert atlas.score(X, y) == pytest.approx(normal.logpdf(y).mean())


def test_it_learns_the_study(atlas, simulate):
    X, y = simulate(seed=1)
    assert atlas.score(X, y) > -stats.norm.entropy() - 0.2
    assert metrics.ece(atlas.z_score(X, y)) < 0.06


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.filterwarnings("ignore:.*outside the training range")
def test_a_prior_holds_everywhere_even_against_the_data(make, study, sign):
    X, y = study
    fitted = make(monotonic={"age": sign}).fit(X, y + 3 * np.sin(X["age"]) * (X["x"] - 0.3))
    effect = fitted.effect("age", np.linspace(-100, 100, 401), at=np.linspace(-2, 3, 21))["mean"]
    assert (sign * np.diff(effect.to_numpy().reshape(401, 21), axis=0) >= -1e-4).all()


def test_with_one_covariate_the_marginal_is_the_prediction(make, simulate):
    X, y = simulate(40)
    fitted = make(categorical=None).fit(X[["id", "x", "age"]], y)
    people = fitted.sample_covariates("age", 4.0, n=3)
    assert people.to_dict("list") == {"age": [4.0] * 3}
    assert fitted.predict(people.assign(x=0.4)) == pytest.approx(
        fitted.marginal("age", [4.0], 0.4)["mean"][0], abs=1e-4
    )


@pytest.mark.parametrize("dependence", [True, False])
@pytest.mark.parametrize(("name", "value"), [("age", 4.0), ("sex", "M")])
def test_marginals_agree_with_brute_force(atlas, name, value, dependence):
    people = atlas.sample_covariates(name, value, n=40_000, dependence=dependence)
    mean, std = atlas.predict(people.assign(x=0.4), return_std=True)
    y = np.random.default_rng(0).normal(mean, std)
    marginal = atlas.marginal(name, [value], at=[0.1, 0.4], dependence=dependence).iloc[1]
    assert marginal["mean"] == pytest.approx(y.mean(), abs=0.1)
    assert marginal["std"] == pytest.approx(y.std(), rel=0.03)
    assert marginal["expected_variance"] == pytest.approx(np.mean(std**2), rel=0.02)
    assert marginal["variance_of_mean"] == pytest.approx(mean.var(), rel=0.06)


@pytest.fixture(scope="module")
def linear(make):
    """y = a + b + c + N(0, 1), with the covariates jointly normal."""
    rng = np.random.default_rng(0)
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, 0.6], [0.3, 0.6, 1]])
    X = pd.DataFrame(rng.multivariate_normal(np.zeros(3), covariance, 4000), columns=list("abc"))
    fitted = Atlas(architecture=make().architecture, max_epochs=25, batch_size=256, random_state=0)
    return fitted.fit(X, X.sum(axis=1) + rng.normal(size=len(X))), covariance


@pytest.mark.parametrize("dependence", [True, False])
def test_marginals_agree_with_the_closed_form(linear, dependence):
    fitted, S = linear
    slope = S[0, 1:] * dependence
    between = (S[1:, 1:] - np.outer(slope, slope)).sum()  # over a third of it is the covariance of b and c
    marginal = fitted.marginal("a", [-1, 0, 1], dependence=dependence)
    assert_allclose(marginal["mean"], (1 + slope.sum()) * marginal["a"], atol=0.17)
    assert_allclose(marginal["expected_variance"], 1, atol=0.15)
    assert_allclose(marginal["variance_of_mean"], between, rtol=0.15)


def test_conditionals_agree_with_the_closed_form(linear):
    table = linear[0].conditional("b", "a", [-1, 0, 1])
    assert_allclose(table["mean"], 0.8 * table["a"], atol=0.08)
    assert_allclose(table["std"], 0.6, atol=0.06)
    assert_allclose(table["upper"] - table["lower"], 2 * 1.96 * 0.6, atol=0.25)


def test_draws_stay_on_the_support(make, study):
    X, y = study
    X = X.assign(rating=np.select([X["age"] < 9, X["age"] < 13], [0, 0.5], 2))
    fitted = make().fit(X, y)
    people = fitted.sample_covariates("age", X["age"].max(), n=5000)
    assert set(people["rating"]) <= {0, 0.5, 2}
    assert set(people["site"]) == {3, 7, 12}
    assert people["size"].between(X["size"].min() - 1e-6, X["size"].max() + 1e-6).all()
    assert_allclose(fitted.conditional("site", "age", [3, 9]).groupby("age")["probability"].sum(), 1)


def test_impute_fills_only_empty_cells(atlas, study):
    X = study[0].astype({"sex": "category"})
    holes = X.assign(size=X["size"].where(X["age"] > 5), sex=X["sex"].where(X["age"] < 12)).set_axis([0] * len(X))
    holes.iloc[0, 1:5] = np.nan
    before = holes.copy()
    filled = atlas.impute(holes)
    pd.testing.assert_frame_equal(holes, before)
    pd.testing.assert_frame_equal(filled.where(holes.notna()), holes)
    assert filled.notna().all().all()
    assert np.abs(filled["size"].to_numpy() - X["size"])[X["age"] <= 5].mean() < 10
    assert np.isfinite(atlas.predict(holes, return_std=True)).all()


def test_the_next_visit_is_the_conditional_of_a_bivariate_normal(atlas, study):
    X0, y0 = study[0][:40], study[1][:40]
    X1 = X0.assign(age=X0["age"] + 1)
    assert_allclose(atlas.z_score(X1, atlas.individualize(X0, y0, X1, 1)["mean"]), atlas.z_score(X0, y0), atol=1e-6)
    (m0, s0), (m1, s1) = (atlas.predict(X, return_std=True) for X in (X0, X1))
    covariance = 0.6 * s0 * s1
    expected = stats.norm(m1 + covariance / s0**2 * (y0 - m0), np.sqrt(s1**2 - covariance**2 / s0**2))
    forecast = atlas.individualize(X0, y0, X1, correlation=0.6)
    assert_allclose(forecast.to_numpy().T, [expected.mean(), expected.std(), *expected.interval(0.9)])


def test_the_toy_marginals(make):
    toy = simulate_toy("exact")
    fitted = Atlas(architecture=make().architecture, max_epochs=150, patience=150, batch_size=256, random_state=0)
    fitted.fit(toy[["c1", "c2"]], toy["y"])
    c1 = np.linspace(-2, 2, 101)
    for name, values in {"c1": c1, "c2": np.exp(c1)}.items():
        assert np.sqrt(np.mean((fitted.marginal(name, values)["mean"] - np.sin(c1) - np.exp(c1)) ** 2)) < 0.05
