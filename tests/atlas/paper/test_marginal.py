"""Eq. 9 to 14, against the paper's own sums."""

from itertools import permutations

import numpy as np
from numpy.testing import assert_allclose

from lucid.atlas.family import Moments
from lucid.atlas.paper.marginal import TermTable, marginalize


def test_the_variance_of_the_sum_is_the_papers_variances_and_covariances():
    rng = np.random.default_rng(0)
    grid = np.linspace(-6, 6, 2001)
    mean_terms = {1: np.sin, 2: np.square, 3: np.tanh}
    tables = {k: TermTable(grid, Moments(f(grid)[:, None], k + np.cos(grid)[:, None])) for k, f in mean_terms.items()}
    c = rng.multivariate_normal(np.full(4, 0.5), 0.3 * np.eye(4) + 0.5, size=500)

    marginal = marginalize(Moments(np.array([[10.0]]), np.array([[2.0]])), tables, c[None])

    f = {k: term(c[:, k]) for k, term in mean_terms.items()}
    eq_9 = 10 + sum(f[k].mean() for k in f)
    eq_11 = 2 + sum(np.mean(k + np.cos(c[:, k])) for k in f)
    eq_13 = sum(np.mean((f[k] - f[k].mean()) ** 2) for k in f)
    eq_14 = sum(np.mean(f[a] * f[b]) - f[a].mean() * f[b].mean() for a, b in permutations(f, 2))
    assert eq_14 > 0.2 * eq_13
    assert_allclose(np.ravel(marginal), [eq_9, eq_11, eq_13 + eq_14], rtol=1e-4)
