import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import optimize, stats

from lucid.atlas.lowrank.posterior import STUDENT_FREEDOM, Posterior, Quadratic, VarianceComponents, solve_bounded
from lucid.atlas.lowrank.priors import Belief, Component

CPU = torch.device("cpu")


def regressions(seed, count=3, rows=30, size=8):
    """Designs (count, rows, size), responses with noise of variance 1, and a prior covariance."""
    rng = np.random.default_rng(seed)
    designs = rng.normal(size=(count, rows, size)) + rng.normal(size=(count, rows, 1))
    y = np.einsum("knr,kr->kn", designs, rng.normal(size=(count, size))) + rng.normal(size=(count, rows))
    root = rng.normal(size=(size, 2 * size))
    return designs, y, root @ root.T / (2 * size)


def quadratic(designs, y):
    return Quadratic(torch.tensor(designs.mT @ designs), torch.tensor(np.einsum("knr,kn->kr", designs, y)))


@pytest.mark.parametrize("rank", [8, 3])
def test_the_posterior_is_the_conditional_of_a_joint_normal_even_if_the_prior_is_singular(rank):
    designs, y, _ = regressions(0)
    root = np.random.default_rng(1).normal(size=(8, rank))
    scales = np.array([0.2, 1, 5])
    posterior = Posterior(quadratic(designs, y), torch.tensor(root @ root.T), torch.tensor(scales))
    for k, design in enumerate(designs):
        prior = scales[k] * root @ root.T
        precision_of_y = np.linalg.inv(design @ prior @ design.T + np.eye(30))
        gain = prior @ design.T @ precision_of_y
        assert_allclose(posterior.mean[k], gain @ y[k], atol=1e-8)
        assert_allclose(posterior.covariance[k], prior - gain @ design @ prior, atol=1e-8)
        assert_allclose(posterior.marginal_precision[k], scales[k] * design.T @ precision_of_y @ design, atol=1e-8)


@pytest.mark.parametrize("start_pinned", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_the_bounded_weights_are_those_of_bounded_least_squares(seed, start_pinned):
    designs, y, prior = regressions(seed, count=10)
    lowest = np.array([-np.inf, -np.inf, 0, 0, 0, 0, -0.5, 0.3])
    start = torch.tensor(np.isfinite(lowest) & start_pinned).expand(10, -1)
    unbounded = Posterior(quadratic(designs, y), torch.tensor(prior))
    weights, pinned = solve_bounded(unbounded.mean, unbounded.covariance, torch.tensor(lowest), start)
    penalty = np.linalg.inv(np.linalg.cholesky(prior))
    assert pinned.any()
    assert (weights.numpy() >= lowest).all()
    for k, design in enumerate(designs):
        stacked = np.vstack([design, penalty])
        best = optimize.lsq_linear(stacked, np.r_[y[k], np.zeros(8)], (lowest, np.inf), method="bvls")
        assert_allclose(weights[k], best.x, atol=1e-4)
        assert pinned[k].tolist() == (best.active_mask != 0).tolist()


def two_components(spread):
    components = [Component("first", "", np.eye(8)[:, :5]), Component("second", "", np.eye(8)[:, 5:])]
    return VarianceComponents.of(components, {"first": Belief(0.3, spread), "second": Belief(2.0, spread)}, CPU)


def stepped(components, data):
    return components.updated(Posterior(data, components.covariance))


def test_without_a_prior_one_update_is_mackays():
    designs, y, _ = regressions(2, count=1)
    variances = np.repeat([0.3**2, 2.0**2], [5, 3])
    covariance = np.linalg.inv(designs[0].T @ designs[0] + np.diag(1 / variances))
    mean = covariance @ designs[0].T @ y[0]
    freedom = np.add.reduceat(1 - np.diag(covariance) / variances, [0, 5])
    updated = stepped(two_components(spread=1e6), quadratic(designs, y))
    assert_allclose(updated.degrees_of_freedom, freedom)
    assert_allclose(updated.log_variances.exp(), np.add.reduceat(mean**2, [0, 5]) / freedom, rtol=1e-6)


@pytest.mark.parametrize("spread", [1e6, 0.5])
def test_the_updates_end_at_the_optimum_of_the_marginal_likelihood_times_the_prior(spread):
    designs, y, _ = regressions(3)
    typical = 2 * np.log([0.3, 2.0])

    def loss(log_variances):
        covariances = designs * np.repeat(np.exp(log_variances), [5, 3]) @ designs.mT + np.eye(30)
        evidence = sum(stats.multivariate_normal.logpdf(y[k], cov=covariances[k]) for k in range(3))
        return -evidence - stats.t.logpdf(log_variances, STUDENT_FREEDOM, typical, 2 * spread).sum()

    components = two_components(spread)
    for _ in range(60):
        components = stepped(components, quadratic(designs, y))
    assert_allclose(components.log_variances, optimize.minimize(loss, typical).x, atol=1e-4)


def test_a_size_without_spread_stays_as_it_is():
    designs, y, _ = regressions(4)
    updated = stepped(two_components(spread=0), quadratic(designs, y))
    assert_allclose(updated.covariance, np.diag(np.repeat([0.3**2, 2.0**2], [5, 3])))
