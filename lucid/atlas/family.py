"""The one monotone map from a response to its z-score.

    u = power(y)                 the effects and the variances add on this scale
    e = (u - mean) / std
    z = shape(e)                 standard normal

The power is Box and Cox's, and the shape is Jones and Pewsey's sinh-arcsinh, scaled so that e keeps mean 0 and
variance 1. With power 1, skew 0 and tail 1 this is the paper's normal distribution.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import boxcox, inv_boxcox

# The powers that each family may choose from, and whether it may learn a shape. Under a negative power the
# response would have no mean.
FAMILIES = {
    "auto": ([1.0, 0.5, 0.25, 0.0], True),
    "normal": ([1.0], False),
    "lognormal": ([0.0], False),
    "sinh-arcsinh": ([1.0], True),
}


@cache
def _quadrature(count: int) -> tuple[NDArray, NDArray]:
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

    @classmethod
    def of(cls, y: NDArray, power: float) -> Self:
        """A power for these responses, which must be positive unless it is 1."""
        if power == 1:
            return cls()
        return cls(power, float(np.exp(np.log(y).mean())), float(y.min() / 4), float(y.max() * 2))

    def __str__(self) -> str:
        scale = {1: "the response itself", 0: "its logarithm"}.get(self.power, f"its power {self.power:g}")  # type: ignore[call-overload]
        shape = f"skew {self.skew:.2f} and tail {self.tail:.2f}" if (self.skew, self.tail) != (0, 1) else "normal"
        return f"effects add on the scale of {scale}; residuals: {shape}"

    def slope(self, y: NDArray) -> NDArray:
        """du / dy."""
        if self.power == 1:
            return np.ones_like(y)
        return (y.clip(self.low, self.high) / self.unit) ** (self.power - 1) / self.unit

    def transform(self, y: NDArray) -> NDArray:
        """From y to u."""
        if self.power == 1:
            return y
        inside = y.clip(self.low, self.high)
        return boxcox(inside / self.unit, self.power) + (y - inside) * self.slope(inside)

    def inverse(self, u: NDArray) -> NDArray:
        """From u to y."""
        if self.power == 1:
            return u
        ends = np.array([self.low, self.high])
        inside, slopes = u.clip(*self.transform(ends)), self.slope(ends)
        return self.unit * inv_boxcox(inside, self.power) + (u - inside) / np.where(u < inside, *slopes)

    def _raw(self, z: NDArray) -> NDArray:
        return np.sinh((np.arcsinh(z) + self.skew) / self.tail)

    @cached_property
    def _standard(self) -> tuple[float, float]:
        nodes, weights = _quadrature(60)
        mean = weights @ self._raw(nodes)
        return mean, np.sqrt(weights @ (self._raw(nodes) - mean) ** 2)

    def residual(self, z: NDArray) -> NDArray:
        """From z to e."""
        return (self._raw(z) - self._standard[0]) / self._standard[1]

    def z(self, e: NDArray) -> NDArray:
        """From e to z."""
        return np.sinh(self.tail * np.arcsinh(self._standard[0] + self._standard[1] * e) - self.skew)

    def log_density(self, e: NDArray) -> NDArray:
        """The log density of e."""
        z, raw = self.z(e), self._standard[0] + self._standard[1] * e
        return 0.5 * (np.log((1 + z**2) / (1 + raw**2) / (2 * np.pi)) - z**2) + np.log(self.tail * self._standard[1])

    def shaped(self, e: NDArray) -> "Family":
        """This power, with the shape that is likeliest for the residuals e."""
        e = e[:: len(e) // 5000 + 1]

        def candidate(shape: NDArray) -> Family:
            return replace(self, skew=float(shape[0]), tail=float(shape[1]))

        bounds = [(-1, 1), (0.35, 1.3)]
        return candidate(minimize(lambda s: -candidate(s).log_density(e).mean(), [0, 1], bounds=bounds, tol=1e-8).x)

    def moments(self, mean: NDArray, std: NDArray, z: tuple[NDArray, NDArray] | None = None) -> tuple[NDArray, NDArray]:
        """The mean and variance of y, given those of u. `z` is another mean and std for z than 0 and 1."""
        if self.power == 1 and z is None:
            return mean, std**2
        centre, spread = z or (0.0, 1.0)
        middle = self.inverse(mean + std * self.residual(np.asarray(centre)))
        first = second = 0 * middle
        for node, weight in zip(*_quadrature(9), strict=True):
            gap = self.inverse(mean + std * self.residual(centre + spread * node)) - middle
            first, second = first + weight * gap, second + weight * gap**2
        return middle + first, np.maximum(second - first**2, 0)
