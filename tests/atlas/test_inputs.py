"""What users bring to `fit` and to scoring."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError


def test_order_of_rows_and_columns_does_not_matter(atlas, study):
    X, y = study
    z = atlas.z_score(X, y)
    order = np.random.default_rng(0).permutation(len(X))
    shuffled = X.iloc[order, ::-1].set_axis([f"row {k}" for k in order])
    assert_allclose(atlas.z_score(shuffled, y.to_numpy()[order]), z[order], atol=1e-4)
    assert_allclose(atlas.z_score(X.iloc[[17]].drop(columns="id"), y.iloc[[17]]), z[[17]], atol=1e-4)
    assert_array_equal(atlas.z_score(X.assign(remark="ignored"), y), z)


def test_a_response_in_another_order_warns(atlas, study):
    X, y = study
    with pytest.warns(UserWarning, match="paired by order"):
        atlas.z_score(X, y[::-1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X.drop(columns="size"), "lacks the column 'size'"),
        (lambda X: X.rename(columns={"size": "Size"}), "Did you mean 'Size'"),
        (lambda X: pd.concat([X, X["age"]], axis=1), "'age' more than once"),
        (lambda X: X.assign(site=4), "'site' holds 4, which the atlas never saw"),
        (lambda X: X.assign(sex=(X["sex"] == "M").astype(int)), "'sex' holds .*'F', 'M'"),
        (lambda X: X.assign(age=X["age"].astype(object).where(X.index != 9, "12 y")), "'age'.*'12 y'"),
        (lambda X: X.assign(age=np.inf), "'age' must hold finite"),
        (lambda X: X.assign(x=X["x"].where(X.index != 5)), "'x' is empty in row 5"),
        (lambda X: X.to_numpy(), "DataFrame"),
        (lambda X: X.iloc[:0], "no rows"),
    ],
)
def test_bad_tables_are_refused_by_name(atlas, study, spoil, message):
    with pytest.raises(ValueError, match=message):
        atlas.predict(spoil(study[0]))


@pytest.mark.parametrize("dtype", [float, "category", "Int64", "Float64", np.uint8, object])
def test_codes_score_the_same_in_any_dtype(atlas, study, dtype):
    X, _ = study
    assert_array_equal(atlas.predict(X.astype({"site": dtype})), atlas.predict(X))


def test_nullable_dtypes_fit_and_score_the_same(make, study):
    X, y = study
    X = X.assign(size=X["size"].where(X["age"] > 3), sex=X["sex"].where(X["age"] < 14))
    nullable = X.convert_dtypes()
    assert_array_equal(make().fit(nullable, y.convert_dtypes()).predict(nullable), make().fit(X, y).predict(X))


@pytest.mark.parametrize(("y_unit", "age_unit"), [(1e6, 1), (1e-6, 1), (1, 12)])
def test_units_do_not_change_z_scores(make, atlas, study, y_unit, age_unit):
    X, y = study
    other = X.assign(age=X["age"] * age_unit), y * y_unit
    assert_allclose(make().fit(*other).z_score(*other), atlas.z_score(X, y), atol=1e-3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (X.assign(size=np.nan), y), "'size' is empty throughout"),
        (lambda X, y: (X.assign(size=3.0), y), "'size' is constant throughout"),
        (lambda X, y: (X, 0 * y + 5), "response is constant"),
        (lambda X, y: (X, y.where(y.index != 3, np.inf)), "row 3 holds inf"),
        (lambda X, y: (X[:24], y[:24]), "at least 10 subjects, and X has 3"),
        (lambda X, y: (X, y[:-1]), "one value for each"),
        (
            lambda X, y: (X.assign(size=X["size"].astype(str).where(X.index != 8, "<0.1")), y),
            "row 8 holds '<0.1'",
        ),
        (lambda X, y: (X.assign(size=pd.date_range("2020", periods=len(X))), y), "plain numbers"),
        (lambda X, y: (X.assign(note=[f"n{k}" for k in X.index]), y), "'note' has 640 categories"),
    ],
)
def test_tables_that_cannot_be_fitted(make, study, spoil, message):
    with pytest.raises(ValueError, match=message):
        make().fit(*spoil(*study))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"monotonic": {"sex": 1}}, "no numeric covariate. Those are 'age', 'size'"),
        ({"monotonic": {"agee": 1}}, "Did you mean 'age'"),
        ({"monotonic": {"age": "up"}}, "Use \\+1"),
        ({"monotonic": ["age"]}, "must map"),
        ({"monotonic_dependence": {"age": {"weight": 1}}}, "'weight'"),
        ({"subject": None}, "need subject="),
        ({"visit": "id"}, "different columns"),
        ({"categorical": ["centre"]}, "lacks the column 'centre'"),
        ({"architecture": "papr"}, "Did you mean 'paper'"),
        ({"family": "gamma"}, "family must be one of"),
        ({"architecture": "paper", "family": "lognormal"}, "only the normal family"),
        ({"architecture": "paper", "position": ["x", "size"]}, "at most one numeric position"),
        ({"architecture": "lowrank", "monotonic_dependence": {"age": {"size": 1}}}, "needs architecture='paper'"),
        ({"position": ["x", "sex"]}, "one column of labels, or numeric"),
        ({"max_epochs": 0}, "max_epochs"),
        ({"learning_rate": "1e-4"}, "learning_rate"),
        ({"device": "gpu"}, "device must be"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_settings(make, study, setting, message):
    with pytest.raises(ValueError, match=message):
        make(**setting).fit(*study)


def test_a_failed_refit_keeps_the_earlier_fit(make, atlas, study):
    X, y = study
    again = make().fit(X, y)
    with pytest.raises(ValueError, match="constant"):
        again.fit(X.assign(age=1), y)
    assert_array_equal(again.predict(X), atlas.predict(X))


def test_rows_without_a_response_are_counted(make, study):
    X, y = study
    y = y.where(y.index % 50 > 0)
    with pytest.warns(UserWarning, match="13 of 640 rows have no response"):
        z = make().fit(X, y).z_score(X, y)
    assert_array_equal(np.isnan(z), y.isna())


@pytest.mark.parametrize("far", [{"age": 1e4}, {"age": -300}, {"x": 50}])
def test_far_outside_the_training_range(atlas, study, far):
    with pytest.warns(UserWarning, match="16 rows have .* outside the training range"):
        centiles = atlas.quantile(study[0][:16].assign(**far), [0.01, 0.5, 0.99])
    assert np.isfinite(centiles).all()
    assert (np.diff(centiles) > 0).all()


def test_a_seed_repeats_and_leaves_the_callers_generators_alone(make, atlas, study):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    again = make().fit(*study)
    assert_array_equal(again.predict(study[0]), atlas.predict(study[0]))
    pd.testing.assert_frame_equal(again.marginal("age", [5], 0.5), atlas.marginal("age", [5], 0.5))
    unseeded = make(random_state=None).fit(*study)
    assert not unseeded.sample_covariates("age", 5).equals(atlas.sample_covariates("age", 5))
    assert states() == before


def test_methods_check_their_arguments(make, atlas, study):
    X, y = study
    for call, message in [
        (lambda: atlas.effect("agee", [1], 0.5), "Did you mean 'age'"),
        (lambda: atlas.effect("age", [1]), "Give at="),
        (lambda: atlas.marginal("age", [np.nan], 0.5), "no empty ones"),
        (lambda: atlas.quantile(X, [5, 95]), "between 0 and 1"),
        (lambda: atlas.z_score(X, y, measurement_variance=-1), "negative"),
        (lambda: atlas.individualize(X, y, X[:3]), "paired row by row"),
        (lambda: atlas.individualize(X, y, X, correlation=1.2), "between -1 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotFittedError):
        make().predict(X)
