import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate, stats

from lucid.atlas.family import Family
from lucid.atlas.lowrank.likelihood import Likelihood, Parameters

U = np.linspace(-6, 9, 31)
SHAPES = [(0.0, 0.0), (0.6, -0.5), (-0.9, 0.25)]  # skew and log tail, on the information table's grid

pytestmark = pytest.mark.parametrize("about_median", [False, True])


def as_numbers(skew, log_tail):
    return {"location": 1.0, "log_scale": 0.7, "skew": skew, "log_tail": log_tail}


def as_tensors(numbers):
    return Parameters(**{name: torch.tensor(value, dtype=torch.float64) for name, value in numbers.items()})


def log_density(u, about_median, location, log_scale, skew, log_tail):
    family = Family(skew=skew, tail=np.exp(log_tail), about_median=about_median)
    return family.log_density((u - location) / np.exp(log_scale)) - log_scale


def derivative(name, u, about_median, numbers, step=1e-5):
    above = log_density(u, about_median, **numbers | {name: numbers[name] + step})
    below = log_density(u, about_median, **numbers | {name: numbers[name] - step})
    return (above - below) / (2 * step)


def test_without_a_shape_it_is_the_normal_distribution_censored_at_either_side(about_median):
    parameters = as_tensors({"location": 1.0, "log_scale": 0.7})
    normal = stats.norm(1, np.exp(0.7))
    for side, expected in {-1: normal.logcdf(U), 0: normal.logpdf(U), 1: normal.logsf(U)}.items():
        found = Likelihood(about_median).log_density(torch.tensor(U), torch.full(U.shape, side), parameters)
        assert_allclose(found, expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_density_and_scores_are_those_of_the_family(about_median, shape):
    numbers = as_numbers(*shape)
    likelihood = Likelihood(about_median)
    found = likelihood.log_density(torch.tensor(U), None, as_tensors(numbers))
    assert_allclose(found, log_density(U, about_median, **numbers))
    for name in numbers:
        score = likelihood.score(name, torch.tensor(U), None, as_tensors(numbers))
        assert_allclose(score, derivative(name, U, about_median, numbers), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_information_is_the_expected_squared_score(about_median, shape):
    numbers = as_numbers(*shape)
    u = 1 + np.sinh(np.linspace(-7, 7, 4001))
    density = np.exp(log_density(u, about_median, **numbers))
    assert integrate.simpson(density, x=u) == pytest.approx(1)
    for name in numbers:
        expected = integrate.simpson(density * derivative(name, u, about_median, numbers) ** 2, x=u)
        assert float(Likelihood(about_median).information(name, as_tensors(numbers))) == pytest.approx(expected, 0.01)
