"""What the default architecture can do beyond the paper, on simulations whose truth is known."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score

import lucid
from lucid import Atlas, metrics
from lucid.data import airway_truth, simulate_airway

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the training range")


def fit(X, y, **settings):
    return Atlas(random_state=0, **settings).fit(X, y)


def along(X, y, **settings):
    return fit(X, y, position="x", subject="id", **settings)


def people(n, seed):
    rng = np.random.default_rng(seed)
    age = rng.uniform(0, 1, n)
    return pd.DataFrame({"age": age, "size": age + rng.normal(0, 0.2, n)}), rng


RESPONSES = {
    "normal": lambda X, rng: 3 * X["age"] + rng.normal(size=len(X)),
    "spread triples": lambda X, rng: 3 * X["age"] + (1 + 2 * X["age"]) * rng.normal(size=len(X)),
    "lognormal": lambda X, rng: np.exp(2 * X["age"] + 0.6 * rng.normal(size=len(X))),
    "gamma": lambda X, rng: (1 + 3 * X["age"]) * rng.gamma(3, size=len(X)),
    "skewed, any sign": lambda X, rng: 5 * X["age"] - rng.gamma(4, size=len(X)),
    "heavy tails": lambda X, rng: 8 * X["age"] + rng.standard_t(4, len(X)),
}


@pytest.mark.parametrize("kind", RESPONSES)
def test_coverage_holds_in_each_third_of_age_and_both_tails(kind):
    (X, rng), (new, _) = people(2000, 0), people(20_000, 1)
    atlas = fit(X, RESPONSES[kind](X, rng))
    y, centiles = RESPONSES[kind](new, rng), atlas.quantile(new, [0.05, 0.95])
    tails = pd.DataFrame({"low": y < centiles[:, 0], "high": y > centiles[:, 1]}).groupby(new["age"] * 3 // 1).mean()
    assert_allclose(tails, 0.05, atol=0.018)
    assert (atlas.family_.power == 0) if kind == "lognormal" else (atlas.family_.power == 1) == (kind != "gamma")
    assert (atlas.family_.tail < 0.8) == (kind == "heavy tails")


@pytest.mark.parametrize("kind", ["gamma", "heavy tails"])
def test_a_transformed_atlas_is_one_consistent_distribution(kind, tmp_path):
    X, rng = people(800, 0)
    y = RESPONSES[kind](X, rng)
    fit(X, y).save(tmp_path / "atlas")
    atlas, grid = lucid.load(tmp_path / "atlas"), np.linspace(-40, 200, 48_001)
    same = X.iloc[[0] * len(grid)]
    density, (mean, std) = np.exp(atlas.log_prob(same, grid)), atlas.predict(X[:1], return_std=True)
    assert_allclose(np.cumsum(density) * 0.005, stats.norm.cdf(atlas.z_score(same, grid)), atol=2e-3)
    assert_allclose([grid @ density * 0.005, np.sqrt((grid - mean) ** 2 @ density * 0.005)], [*mean, *std], rtol=0.01)
    assert_allclose(atlas.z_score(X, atlas.quantile(X, [0.2])[:, 0]), stats.norm.ppf(0.2))
    assert_allclose(fit(X, y * 1e-6).z_score(X, y * 1e-6), atlas.z_score(X, y), atol=1e-3)
    draws = atlas.quantile(atlas.sample_covariates("size", 0.7, 2000), np.linspace(0, 1, 2002)[1:-1])
    assert_allclose(atlas.marginal("size", [0.7])[["mean", "std"]].iloc[0], [draws.mean(), draws.std()], rtol=0.03)


def test_a_fixed_family_is_kept():
    X, rng = people(300, 0)
    y = RESPONSES["lognormal"](X, rng)
    assert str(fit(X, y, family="normal").family_).endswith("the response itself; residuals: normal")
    assert fit(X, y, family="sinh-arcsinh").family_.skew > 0.2
    effect = fit(X[["age"]], y, family="lognormal").effect("age", [0.1, 0.9])["mean"]
    assert effect[1] - effect[0] == pytest.approx(1.6, abs=0.25)  # in logarithms
    with pytest.raises(ValueError, match="positive response"):
        fit(X, y - 1, family="lognormal")


@pytest.mark.parametrize("empty", [["size"], ["age", "size"]])
def test_empty_covariates_widen_the_interval_by_the_right_amount(empty):
    (X, rng), (new, _) = people(1500, 0), people(4000, 1)
    y, new_y = (t["age"] + 5 * t["size"] + rng.normal(0, 0.5, len(t)) for t in (X, new))
    atlas = fit(X.mask(rng.random(X.shape) < 0.2), y)
    holes = new.assign(**dict.fromkeys(empty, np.nan))
    assert atlas.predict(new, return_std=True)[1].mean() == pytest.approx(0.5, rel=0.08)
    assert atlas.predict(holes, return_std=True)[1].mean() == pytest.approx(
        np.sqrt(1.25 + 3 * (len(empty) - 1)), rel=0.08
    )
    assert metrics.coverage(atlas.z_score(holes, new_y), 0.9) == pytest.approx(0.9, abs=0.03)
    assert atlas.score(holes, new_y) > atlas.score(atlas.impute(holes), new_y) + 0.3


def test_imputation_combines_all_the_other_covariates():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 1000))
    X = pd.DataFrame({"a": a, "b": b, "total": a + b + 0.1 * noise})
    assert (fit(X, noise).impute(X.assign(total=np.nan))["total"] - X["total"]).std() < 0.2  # from one alone: 1


def curves(n, seed, positions=100):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"id": range(n), "age": rng.uniform(0, 1, n), "other": rng.normal(size=n)})
    X = X.merge(pd.DataFrame({"x": np.linspace(0, 1, positions)}), how="cross")
    own = np.sum(
        rng.normal(size=(n, 3))[X["id"]] * np.sin(X[["x"]].to_numpy() * [0, 5, 5] + [1.2, 0, np.pi / 2]), axis=1
    )
    truth = 10 + 4 * np.sin(9 * X["x"]) + 6 * X["age"] * (X["x"] - 0.3)
    return X, truth + 0.7 * own + rng.normal(0, 0.2, len(X)), truth


def test_forty_subjects_do_not_pass_for_four_thousand_rows():
    new = curves(300, 99)[:2]
    spreads = [along(*curves(40, seed)[:2], max_epochs=5000).z_score(*new).std() for seed in range(4)]
    assert np.mean(spreads) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("kind", ["gaps", "own grids", "five points each"])
def test_ragged_and_irregular_profiles(kind):
    X, y, _ = curves(150, 0, positions=2000 if kind != "gaps" else 100)
    rng = np.random.default_rng(0)
    gap = (X["x"] - rng.random(150)[X["id"]]).abs() < 0.2
    keep = ~gap if kind == "gaps" else rng.random(len(X)) < (0.02 if kind == "own grids" else 0.0025)
    atlas, (new, new_y, truth) = along(X[keep], y[keep]), curves(200, 1, positions=37)
    assert np.sqrt(np.mean((atlas.predict(new) - truth) ** 2)) < 0.4
    assert atlas.z_score(new, new_y).std() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("factor", [10, 0.1])
@pytest.mark.parametrize("column", ["y", "size"])
@pytest.mark.parametrize("positions", [1, 8])
def test_one_value_mistyped_tenfold(simulate, column, factor, positions):
    X, y = simulate(n=200, positions=positions)
    settings = {"position": "x", "subject": "id"} if positions > 1 else {}
    X = X if settings else X.drop(columns=["x", "id"])
    with warnings.catch_warnings(action="error"):
        clean = fit(X, y, **settings)
    table = X.assign(y=y)
    table.loc[57, column] *= factor
    with pytest.warns(UserWarning, match="in row 57, .*mistyped"):
        spoiled = fit(table.drop(columns="y"), table["y"], **settings)
    assert np.abs(spoiled.z_score(X, y) - clean.z_score(X, y)).mean() < 0.07


def test_a_slip_that_only_the_other_covariates_reveal():
    cohort = simulate_airway(n_children=300, n_depths=5)
    toddler = cohort.table["child"] == cohort.complete().scans.query("1 < age < 2")["child"].iloc[0]
    with pytest.warns(UserWarning, match="Column 'weight'.*mistyped"):
        fit(cohort.X.assign(weight=cohort.X["weight"] * (1 + 9 * toddler)), cohort.y, **cohort.roles)


def test_bands_cover_the_truth_and_count_people_not_rows():
    inside, at = [], pd.DataFrame({"age": [0.1, 0.5, 0.9] * 2, "other": 0.0, "x": np.repeat([0.2, 0.8], 3)})
    for seed in range(12):
        atlas = along(*curves(80, seed, positions=25)[:2], family="normal")
        effect = atlas.effect("age", [0.1, 0.9], at=[0.1, 0.5, 0.9], band=0.9)
        true_effect = 6 * (effect["age"] - curves(80, seed, 1)[0]["age"].mean()) * (effect["x"] - 0.3)
        lower, upper = atlas.quantile_band(at, [0.9], level=0.9)
        centile = 10 + 4 * np.sin(9 * at["x"]) + 6 * at["age"] * (at["x"] - 0.3) + 1.2816 * 0.978
        inside.append(
            [
                true_effect.between(effect["mean_lower"], effect["mean_upper"]).mean(),
                centile.between(lower[:, 0], upper[:, 0]).mean(),
            ]
        )
    assert_allclose(np.mean(inside, axis=0), 0.87, atol=0.12)
    with pytest.raises(ValueError, match="need an ensemble"):
        along(*curves(20, 0, 5)[:2], n_members=0).quantile_band(at, [0.5])


def test_concurvity_warns_only_where_effects_can_be_traded():
    X, rng = people(400, 0)
    atlas = fit(
        X.assign(size=np.exp(2 * X["age"]) + rng.normal(0, 0.1, 400), free=rng.random(400)), rng.normal(size=400)
    )
    with warnings.catch_warnings(action="error"):
        atlas.effect("free", [0.5])
    with pytest.warns(UserWarning, match="'age' \\(concurvity\\)"):
        atlas.effect("age", [0.5])


def test_marginals_use_no_random_numbers():
    X, rng = people(300, 0)
    atlas = fit(X, rng.normal(X["size"]))
    first = atlas.marginal("age", [0.3])
    atlas.seed_ += 1
    pd.testing.assert_frame_equal(copy.deepcopy(atlas).marginal("age", [0.3]), first)


def visits(n, seed):
    """Two visits, whose correlation runs from 0.3 at x = 0 to 0.9 at x = 1."""
    rng = np.random.default_rng(seed)
    first = pd.DataFrame({"id": range(n), "age": rng.random(n), "visit": 9})
    first = first.merge(pd.DataFrame({"x": np.linspace(0, 1, 6)}), how="cross")
    second, r, z = (
        first.assign(age=first["age"] + 0.2, visit=10),
        0.3 + 0.6 * first["x"],
        rng.normal(size=(2, len(first))),
    )
    return first, 4 * first["age"] + z[0], second, 4 * second["age"] + r * z[0] + np.sqrt(1 - r**2) * z[1]


def test_the_correlation_between_visits_is_learned():
    X0, y0, X1, y1 = visits(400, 0)
    atlas = along(pd.concat([X1, X0]), pd.concat([y1, y0]), visit="visit")
    X0, y0, X1, y1 = visits(2000, 1)
    forecast = atlas.individualize(X0, y0, X1)
    assert "training subjects" in forecast.attrs["assumes"]
    assert_allclose(forecast["std"].groupby(X1["x"]).mean(), np.sqrt(1 - np.linspace(0.3, 0.9, 6) ** 2), atol=0.08)
    assert y1.between(forecast["lower"], forecast["upper"]).mean() == pytest.approx(0.9, abs=0.02)
    change = atlas.change_score(X0, y0, X1, y1)
    assert_allclose(
        [change.mean(), change.std(), np.corrcoef(change, atlas.z_score(X0, y0))[0, 1]], [0, 1, 0], atol=0.06
    )
    with pytest.raises(ValueError, match="different positions"):
        atlas.individualize(X0, y0, X1[::-1])


def test_without_repeat_visits_the_interval_says_what_it_assumes():
    X0, y0, X1, y1 = visits(50, 0)
    atlas = along(X0, y0, visit="visit")
    with pytest.warns(UserWarning, match="paper's rule"):
        assert (atlas.individualize(X0, y0, X1)["std"] == 0).all()
    with pytest.raises(ValueError, match="Give correlation="):
        atlas.change_score(X0, y0, X1, y1)
    assert np.isfinite(atlas.change_score(X0, y0, X1, y1, correlation=0.7)).all()


@pytest.mark.parametrize("covariates", [["age"], []])
def test_labelled_positions_each_keep_their_own_scale(covariates, tmp_path):
    def regions(n, seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"id": range(n), "age": rng.random(n)}).merge(pd.DataFrame({"k": range(30)}), how="cross")
        mean, unit = 3 * np.cos(X["k"]) * X["age"] * len(covariates), 10.0 ** (X["k"] % 13 - 6)
        table = X.assign(x="region " + X["k"].astype(str))[["id", "x", *covariates]]
        return table, unit * (mean + rng.normal(size=len(X))), stats.norm(unit * mean, unit)

    along(*regions(300, 0)[:2]).save(tmp_path / "atlas")
    atlas, (X, y, truth) = lucid.load(tmp_path / "atlas"), regions(300, 1)
    assert np.mean(truth.logpdf(y) - atlas.log_prob(X, y)) < 0.02
    assert atlas.intercept(["region 3", "region 0"])["x"].tolist() == ["region 3", "region 0"]
    with pytest.raises(ValueError, match="'region 99', which the atlas never saw"):
        atlas.predict(X.assign(x="region 99"))
    with pytest.raises(ValueError, match="'region 4' has a constant response"):
        along(X, y.mask(X["x"] == "region 4", 1.0))


@pytest.mark.parametrize("covariates", [["age"], []])
def test_positions_on_a_surface(covariates):
    def sphere(n, seed):
        rng = np.random.default_rng(seed)
        points = pd.DataFrame(stats.uniform_direction(3).rvs(300, random_state=rng), columns=list("uvw"))
        X = pd.DataFrame({"id": range(n), "age": rng.random(n)}).merge(points, how="cross")
        mean = 2 * X["u"] + 3 * X["age"] * X["w"].clip(0) * len(covariates)
        return X[["id", *"uvw", *covariates]], rng.normal(mean, 1 + 0.4 * X["v"]), stats.norm(mean, 1 + 0.4 * X["v"])

    atlas = fit(*sphere(100, 0)[:2], position=list("uvw"), subject="id", monotonic=dict.fromkeys(covariates, 1))
    X, y, truth = sphere(30, 1)  # at other points
    assert np.mean(truth.logpdf(y) - atlas.log_prob(X, y)) < 0.04
    if covariates:
        effect = atlas.effect("age", np.linspace(-1, 2, 30), at=X[list("uvw")][:50])["mean"].to_numpy()
        assert (np.diff(effect.reshape(30, 50), axis=0) >= -1e-12).all()


def test_it_comes_close_to_the_true_airway_model():
    cohort, new = simulate_airway(n_children=210, n_depths=50, seed=3), simulate_airway(n_depths=50, seed=4).complete()
    atlas = fit(cohort.X, cohort.y, monotonic=cohort.monotonic, **cohort.roles)
    assert airway_truth(new.table).logpdf(new.y).mean() - atlas.score(new.X, new.y) < 0.05


def test_grid_search_and_grouped_cross_validation(study):
    X, y = study
    atlas, folds = Atlas(position="x", subject="id", n_members=0, random_state=0), GroupKFold(3)
    search = GridSearchCV(atlas, {"monotonic": [{"age": -1, "size": -1}, {"age": 1}]}, cv=folds).fit(
        X, y, groups=X["id"]
    )
    assert search.best_params_ == {"monotonic": {"age": 1}}
    best, splits = search.best_estimator_, folds.split(X, groups=X["id"])
    by_hand = [clone(best).fit(X.iloc[a], y[a]).log_prob(X.iloc[b], y[b]).mean() for a, b in splits]
    assert_allclose(cross_val_score(best, X, y, groups=X["id"], cv=folds), by_hand)
