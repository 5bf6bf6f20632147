"""The pieces of the default architecture, against other libraries."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from lucid.atlas.columns import Column
from lucid.atlas.family import Family
from lucid.atlas.lowrank.bases import Basis, Nodes
from lucid.atlas.lowrank.regression import solve_bounded

SEEDS = st.integers(0, 10_000)


@given(SEEDS)
def test_the_bounded_solver_against_scipy(seed):
    rng = np.random.default_rng(seed)
    designs, targets, bounded = rng.normal(size=(5, 30, 12)).cumsum(2), rng.normal(size=(5, 30)), rng.random(12) < 0.7
    A, y = torch.tensor(designs), torch.tensor(targets)
    solved = solve_bounded(A.mT @ A, (A.mT @ y[..., None])[..., 0], torch.tensor(bounded))
    bounds = np.where(bounded, 0, -np.inf), np.inf
    expected = [optimize.lsq_linear(a, b, bounds, "bvls").x for a, b in zip(designs, targets, strict=True)]
    assert_allclose(solved, expected, atol=1e-6)


@given(SEEDS, st.sampled_from([2, 4, 15, 500]), st.sampled_from([1, -1]), st.integers(1, 3))
def test_any_allowed_weights_give_a_monotone_mean_and_a_positive_variance(seed, distinct, sign, dimensions):
    rng = np.random.default_rng(seed)
    column = Column.learn(pd.Series(np.tile(rng.lognormal(0, 1.5, distinct), 2), name="c"), False)
    nodes = Nodes.covering([column] * dimensions, rng.normal(size=(20, dimensions)), most=9)
    read, c = nodes.interpolation(rng.normal(0, 5, (15, dimensions))), np.sort(rng.standard_cauchy((200, 1)), axis=0)
    mean, variance = (basis(c) for basis in (Basis([column], 7, [sign]), Basis([column], 4, None)))
    assert (sign * np.diff(mean @ (read @ rng.random((9, mean.shape[1]))).T, axis=0) >= -1e-9).all()
    assert (variance >= -1e-12).all()
    assert_allclose(variance.sum(1), 2)


@given(st.floats(-1, 1), st.floats(0.35, 1.3))
def test_every_shape_has_mean_zero_and_variance_one(skew, tail):
    family = Family(skew=skew, tail=tail)
    e = family.residual(z := np.linspace(-9, 9, 20_001))
    moments = [integrate.simpson(e**k * np.exp(family.log_density(e)), x=e) for k in range(3)]
    assert_allclose(moments, [1, 0, 1], atol=2e-3)
    assert_allclose(family.z(e), z, atol=1e-6)


@pytest.mark.parametrize("power", [0.5, 0.25, 0])
def test_a_power_is_box_cox_inside_and_invertible_everywhere(power):
    family, y = Family.of(np.array([0.25, 4.0]), power), np.linspace(-50, 50, 1001)
    assert_allclose(family.transform(np.array([0.3, 2.0])), stats.boxcox([0.3, 2.0], power))
    assert_allclose(family.inverse(family.transform(y)), y, atol=1e-9)
    assert_allclose(family.slope(y), (family.transform(y + 1e-6) - family.transform(y)) / 1e-6, rtol=1e-3)


def test_moments_against_the_lognormal():
    exact = stats.lognorm(0.5, scale=np.exp(1.0))
    assert_allclose(
        np.ravel(Family(0.0, 1.0, 1e-9, 1e9).moments(np.ones(1), np.full(1, 0.5))), exact.stats(), rtol=1e-5
    )
