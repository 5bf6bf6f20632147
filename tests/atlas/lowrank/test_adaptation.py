"""`Atlas.adapt`, judged on people that neither fit has seen."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lucid


@pytest.fixture(scope="module")
def home(simulate):
    return lucid.Atlas(position="x", subject="id", categorical=["site"], random_state=0).fit(*simulate(300))


def elsewhere(simulate, count, seed):
    """Shifted by 1 to 3 along the position, with noise that raises the SD from 1 to 1.8."""
    X, y = simulate(count, seed=seed)
    return X, y + 1 + 2 * X["x"] + np.random.default_rng(seed + 1).normal(0, 1.5, len(y))


def test_level_and_spread_are_corrected_by_position(home, simulate, tmp_path):
    X, y = elsewhere(simulate, 500, 1)
    before = home.z_score(X, y)
    adapted = home.adapt(*elsewhere(simulate, 60, 2))
    z = pd.Series(adapted.z_score(X, y)).groupby(X["x"])
    assert z.mean().abs().max() < 0.3
    assert z.std().between(0.85, 1.15).all()
    assert_allclose(home.z_score(X, y), before)
    assert_allclose(adapted.effect("age", [3, 9], 0.5)["mean"], home.effect("age", [3, 9], 0.5)["mean"])
    adapted.save(tmp_path / "a.safetensors")
    assert_allclose(lucid.load(tmp_path / "a.safetensors").z_score(X, y), adapted.z_score(X, y))


def test_without_a_position_it_is_the_controls_mean_and_spread():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(0, 10, 3000)})
    noise = rng.normal(size=3000)
    atlas = lucid.Atlas(random_state=0).fit(X[:2000], X["age"][:2000] + noise[:2000])
    mean, std = atlas.adapt(X[2000:], X["age"][2000:] + 5 + 2 * noise[2000:]).predict(pd.DataFrame({"age": [5]}), True)
    assert_allclose([mean[0], std[0]], [10, 2], atol=0.2)


def test_ten_controls_give_ranges_that_cover():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(0, 10, 1000)})
    atlas = lucid.Atlas(n_members=0, random_state=0).fit(X, X["age"] + rng.normal(size=1000))
    y = X["age"] + 2 + 1.5 * rng.normal(size=1000)
    covered = [lucid.metrics.coverage(atlas.adapt(X[k::100], y[k::100]).z_score(X, y)) for k in range(60)]
    assert 0.93 < np.mean(covered) < 0.97


def test_adapting_at_home_costs_little(home, simulate):
    X, y = simulate(500, seed=3)
    assert np.mean([home.adapt(*simulate(10, seed=k)).score(X, y) for k in range(4, 12)]) > home.score(X, y) - 0.05


def test_refusals(home, simulate):
    with pytest.raises(ValueError, match="at least 5 controls"):
        home.adapt(*simulate(4))
    X, y = simulate(20)
    with pytest.raises(ValueError, match="row 7 looks mistyped"):
        home.adapt(X, y.mask(y.index == 7, 10 * y))
    paper = lucid.Atlas(position="x", subject="id", architecture="paper", max_epochs=1).fit(X, y)
    with pytest.raises(ValueError, match="default architecture"):
        paper.adapt(X, y)
