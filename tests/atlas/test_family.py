"""The family, against SciPy and quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from lucid.atlas.family import Family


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
