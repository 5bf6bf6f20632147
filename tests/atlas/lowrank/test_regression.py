"""The bounded solver, against SciPy."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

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
