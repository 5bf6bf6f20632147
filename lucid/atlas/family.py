"""The one monotone map from a response y to its z-score.

    u = power(y)                 the effects and the variances add on this scale
    e = (u - mean) / std         the standardised residual
    z = shape(e)                 standard normal

The power is Box and Cox's (1964). The shape is Jones and Pewsey's sinh-arcsinh (2009), scaled so that e keeps mean 0
and variance 1. With power 1, skew 0 and tail 1 this is the paper's normal distribution.
"""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import NDArray
from scipy.special import boxcox, inv_boxcox

# The power holds from this share of the smallest training response up to this multiple of the largest.
LOW_END_FACTOR = 0.25
HIGH_END_FACTOR = 2.0
# Nodes of the Gauss-Hermite rules. The shape is standardised once, so it can afford many, and heavy tails need them.
# The moments are taken in every row.
SHAPE_NODES = 60
MOMENT_NODES = 9


class Moments(NamedTuple):
    """A mean and a variance, of one shape."""

    mean: NDArray
    variance: NDArray


@cache
def normal_quadrature(count: int) -> tuple[NDArray, NDArray]:
    """Nodes and weights such that E[f(Z)] is about sum(weights * f(nodes)), for a standard normal Z.

    >>> nodes, weights = normal_quadrature(3)
    >>> float((weights @ nodes**2).round(6))
    1.0
    """
    nodes, weights = hermegauss(count)
    return nodes, weights / weights.sum()


@dataclass(frozen=True)
class Family:
    """A power of y / `unit`, and a shape. A `tail` below 1 is heavy, and a positive `skew` leans right.

    Outside [low, high] the power goes on as a straight line, so that every y has a score and every centile a y.

    >>> Family(power=0.0, low=0.1, high=100.0).transform(np.array([1.0, np.e, 0.0])).round(2)
    array([ 0. ,  1. , -3.3])
    """

    power: float = 1.0
    unit: float = 1.0
    low: float = 0.0
    high: float = 0.0
    skew: float = 0.0
    tail: float = 1.0
    shape_nodes: int = field(default=SHAPE_NODES, repr=False)
    moment_nodes: int = field(default=MOMENT_NODES, repr=False)

    @classmethod
    def of(cls, y: NDArray, power: float) -> Self:
        """A power for these responses, which must be positive unless it is 1."""
        if power == 1:
            return cls()
        geometric_mean = float(np.exp(np.log(y).mean()))
        return cls(power, geometric_mean, low=float(y.min() * LOW_END_FACTOR), high=float(y.max() * HIGH_END_FACTOR))

    def __str__(self) -> str:
        if self.power == 1:
            scale = "the response itself"
        elif self.power == 0:
            scale = "its logarithm"
        else:
            scale = f"its power {self.power:g}"
        is_normal = self.skew == 0 and self.tail == 1
        shape = "normal" if is_normal else f"skew {self.skew:.2f} and tail {self.tail:.2f}"
        return f"effects add on the scale of {scale}; residuals: {shape}"

    # The power

    def transform(self, y: NDArray) -> NDArray:
        """From y to u = ((y / unit)^power - 1) / power, or to log(y / unit) at power 0."""
        if self.power == 1:
            return y
        inside = y.clip(self.low, self.high)
        return boxcox(inside / self.unit, self.power) + (y - inside) * self.slope(inside)

    def slope(self, y: NDArray) -> NDArray:
        """du / dy."""
        if self.power == 1:
            return np.ones_like(y)
        inside = y.clip(self.low, self.high)
        return (inside / self.unit) ** (self.power - 1) / self.unit

    def inverse(self, u: NDArray) -> NDArray:
        """From u to y."""
        if self.power == 1:
            return u
        ends = np.array([self.low, self.high])
        inside = u.clip(*self.transform(ends))
        slope_below, slope_above = self.slope(ends)
        beyond = (u - inside) / np.where(u < inside, slope_below, slope_above)
        return self.unit * inv_boxcox(inside, self.power) + beyond

    # The shape

    def _sinh_arcsinh(self, z: NDArray) -> NDArray:
        """Jones and Pewsey's variable s = sinh((arcsinh(z) + skew) / tail), before it is standardised."""
        return np.sinh((np.arcsinh(z) + self.skew) / self.tail)

    @cached_property
    def _mean_and_std_of_s(self) -> tuple[float, float]:
        nodes, weights = normal_quadrature(self.shape_nodes)
        s = self._sinh_arcsinh(nodes)
        mean = weights @ s
        return mean, np.sqrt(weights @ (s - mean) ** 2)

    def residual(self, z: NDArray) -> NDArray:
        """From z to e."""
        mean, std = self._mean_and_std_of_s
        return (self._sinh_arcsinh(z) - mean) / std

    def z(self, e: NDArray) -> NDArray:
        """From e to z."""
        mean, std = self._mean_and_std_of_s
        s = mean + std * e
        return np.sinh(self.tail * np.arcsinh(s) - self.skew)

    def log_density(self, e: NDArray) -> NDArray:
        """The log density of e: that of z, plus the log of dz / de = tail std sqrt((1 + z^2) / (1 + s^2))."""
        mean, std = self._mean_and_std_of_s
        s = mean + std * e
        z = self.z(e)
        return 0.5 * (np.log((1 + z**2) / (1 + s**2) / (2 * np.pi)) - z**2) + np.log(self.tail * std)

    # Both

    def moments(self, mean: NDArray, std: NDArray, z: tuple[NDArray, NDArray] | None = None) -> Moments:
        """The mean and variance of y, given the mean and std of u. `z` is another mean and std for z than 0 and 1."""
        if self.power == 1 and z is None:
            return Moments(mean, std**2)
        z_mean, z_std = z or (0.0, 1.0)

        def response_at(z: NDArray) -> NDArray:
            return self.inverse(mean + std * self.residual(z))

        # Moments about the median, since a difference of two large squares would lose digits.
        median = response_at(np.asarray(z_mean))
        first = np.zeros_like(median)
        second = np.zeros_like(median)
        for node, weight in zip(*normal_quadrature(self.moment_nodes), strict=True):
            deviation = response_at(z_mean + z_std * node) - median
            first = first + weight * deviation
            second = second + weight * deviation**2
        return Moments(median + first, np.maximum(second - first**2, 0))
