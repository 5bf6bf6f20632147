"""What the figures of an atlas show."""

import pytest
from numpy.testing import assert_allclose

from lucid import Atlas, plots
from lucid.data import simulate_airway


@pytest.fixture(scope="module")
def fit():
    train, test = simulate_airway(n_children=80, n_depths=3, crop=False).complete().split()
    atlas = Atlas(**train.roles, family="normal", n_members=0, device="cpu", random_state=0)
    return atlas.fit(train.X, train.y), train, test


@pytest.mark.parametrize("view", ["effect", "independent", "marginal"])
def test_a_view_draws_its_curve_over_the_scans_at_the_landmark(ax, fit, view):
    atlas, train, test = fit
    plots.covariate_view(ax, atlas, train, test, "age", "carina", view)
    ages, drawn = ax.lines[0].get_data()
    expected = {
        "effect": atlas.effect("age", ages, 1.0)["mean"] + atlas.intercept(1.0)["mean"].item(),
        "independent": atlas.marginal("age", ages, 1.0, dependence=False)["mean"],
        "marginal": atlas.marginal("age", ages, 1.0)["mean"],
    }
    assert_allclose(drawn, expected[view])
    assert (ages[0], ages[-1]) == (train.table["age"].min(), train.table["age"].max())
    for points, cohort in zip(ax.collections[:2], (train, test), strict=True):
        assert_allclose(points.get_offsets(), cohort.table.query("depth == 1")[["age", "area"]])
