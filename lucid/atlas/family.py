"""The one monotone map from a response y to its z-score.

    u = power(y)                 the effects add on this scale
    e = (u - location) / scale   the standardised residual
    z = shape(e)                 standard normal

The power is Box and Cox's (1964), and the shape is Jones and Pewsey's sinh-arcsinh (2009). With power 1, skew 0 and
tail 1 this is the paper's normal distribution.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import NDArray
from scipy.special import boxcox, inv_boxcox, ndtr, roots_legendre

from lucid.atlas.bounds import Bounds

# The power holds from this share of the nearest training response's distance from a bound, up to this multiple of the
# furthest one's. Without bounds, distances are from 0.
NEAR_END_FACTOR = 0.25
FAR_END_FACTOR = 2.0
# Nodes of the Gauss-Hermite rules. The shape is standardised once, so it can afford many, and heavy tails need them.
# The moments are taken in every row. With bounds they take a Gauss-Legendre rule between the piles, which needs more.
SHAPE_NODES = 60
MOMENT_NODES = 9
MOMENT_NODES_WITH_BOUNDS = 32
FURTHEST_Z = 6.0  # where that rule ends if there is no pile; beyond lies a billionth of the people

NO_BOUNDS = Bounds()
BY_LABEL = ("power", "unit", "low", "high", "floor", "ceiling")  # the fields in which labelled positions may differ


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
    """A power and a shape. The numbers up to `ceiling` may also be arrays, with one entry a row.

    Attributes:
        power, unit: The power is taken of y / unit. With one bound it is taken of the distance from that bound, and
            with two of the odds (y - lower) / (upper - y), whose logarithm is the logit.
        low, high: Outside these the power goes on as a straight line, so that every y has a score.
        skew, tail: A positive skew leans right, and a tail below 1 is heavy.
        floor, ceiling: Responses from these outwards form the piles at the bounds.
        about_median: Whether location and scale are the median and half the distance between the responses at z = -1
            and +1. These stay put when skew and tail vary. Otherwise they are the mean and standard deviation.

    >>> Family(power=0.0, low=0.1, high=100.0).transform(np.array([1.0, np.e, 0.0])).round(2)
    array([ 0. ,  1. , -3.3])
    """

    power: Any = 1.0
    unit: Any = 1.0
    low: Any = 0.0
    high: Any = 0.0
    skew: Any = 0.0
    tail: Any = 1.0
    floor: Any = field(default=-math.inf, repr=False)
    ceiling: Any = field(default=math.inf, repr=False)
    bounds: Bounds = field(default=NO_BOUNDS, repr=False)
    about_median: bool = field(default=False, repr=False)
    shape_nodes: int = field(default=SHAPE_NODES, repr=False)
    moment_nodes: int = field(default=MOMENT_NODES, repr=False)

    @classmethod
    def of(cls, y: NDArray, power: float, bounds: Bounds = NO_BOUNDS, cautious: bool = False) -> Self:
        """A power for these responses. Without bounds they must be positive, unless it is 1.

        If `cautious`, the power ends at most one standard deviation beyond the smallest response. A measure that varies
        by a few percent says nothing of its logarithm near 0, where one failed measurement would get a z of -40.
        """
        family = cls()
        if bounds.any:
            floor, ceiling = bounds.pile_edges(y)
            family = cls(floor=floor, ceiling=ceiling, bounds=bounds, moment_nodes=MOMENT_NODES_WITH_BOUNDS)
            y = y[bounds.inside(y)]
        if power == 1:
            return family
        base = family._base(y)
        has_two_ends = math.isfinite(bounds.lower) and math.isfinite(bounds.upper)
        far_factor = 1 / NEAR_END_FACTOR if has_two_ends else FAR_END_FACTOR
        near_factor = max(NEAR_END_FACTOR, np.exp(-np.log(base).std())) if cautious else NEAR_END_FACTOR
        ends = family._from_base(np.array([base.min() * near_factor, base.max() * far_factor]))
        geometric_mean = float(np.exp(np.log(base).mean()))
        return replace(family, power=power, unit=geometric_mean, low=float(ends.min()), high=float(ends.max()))

    @classmethod
    def pick(cls, families: Sequence["Family"], index: NDArray) -> "Family":
        """One family with an entry a row, from one for each label and the rows' labels. A single one serves all."""
        if len(families) == 1:
            return families[0]
        by_label = {name: np.array([getattr(family, name) for family in families]) for name in BY_LABEL}
        return replace(families[0], **{name: values[index] for name, values in by_label.items()})

    @property
    def scale_name(self) -> str:
        """What the effects add on, in words."""
        lower, upper = self.bounds
        if self.power == 1:
            return "the response itself"
        if math.isfinite(lower) and math.isfinite(upper):
            return "its logit"
        name = "its logarithm" if self.power == 0 else f"its power {self.power:g}"
        if self.bounds.any and lower != 0:
            return f"{name}, measured from {lower if math.isfinite(lower) else upper:g}"
        return name

    def __str__(self) -> str:
        is_normal = self.skew == 0 and self.tail == 1
        shape = "normal" if is_normal else f"skew {self.skew:.2f} and tail {self.tail:.2f}"
        typically = "typically " if self.about_median else ""
        return f"effects add on the scale of {self.scale_name}; residuals: {typically}{shape}"

    # What the power is taken of

    @property
    def _origin(self) -> float:
        return self.bounds.lower if math.isfinite(self.bounds.lower) else 0.0

    @property
    def _direction(self) -> int:
        """-1 if the base falls as y rises, which it does below a lone upper bound."""
        return -1 if math.isinf(self.bounds.lower) and math.isfinite(self.bounds.upper) else 1

    def _base(self, y: NDArray) -> NDArray:
        if self._direction < 0:
            return self.bounds.upper - y
        if math.isfinite(self.bounds.upper):
            return (y - self._origin) / (self.bounds.upper - y)
        return y - self._origin

    def _base_slope(self, y: NDArray) -> NDArray | float:
        """The size of d base / dy."""
        if self._direction > 0 and math.isfinite(self.bounds.upper):
            return (self.bounds.upper - self._origin) / (self.bounds.upper - y) ** 2
        return 1.0

    def _from_base(self, base: NDArray) -> NDArray:
        if self._direction < 0:
            return self.bounds.upper - base
        if math.isfinite(self.bounds.upper):
            return self._origin + (self.bounds.upper - self._origin) * base / (1 + base)
        return self._origin + base

    # The power. Rows with power 1 keep y as it is, whatever the general formula gives for them.

    @property
    def _is_identity(self) -> bool:
        return bool(np.all(self.power == 1))

    @np.errstate(divide="ignore", invalid="ignore")
    def transform(self, y: NDArray) -> NDArray:
        """From y to u = ((base / unit)^power - 1) / power, or to log(base / unit) at power 0."""
        if self._is_identity:
            return y
        inside = np.clip(y, self.low, self.high)
        u = self._direction * boxcox(self._base(inside) / self.unit, self.power)
        return np.where(self.power == 1, y, u + (y - inside) * self.slope(inside))

    @np.errstate(divide="ignore", invalid="ignore")
    def slope(self, y: NDArray) -> NDArray:
        """du / dy."""
        if self._is_identity:
            return np.ones_like(y)
        inside = np.clip(y, self.low, self.high)
        slope = (self._base(inside) / self.unit) ** (self.power - 1) / self.unit * self._base_slope(inside)
        return np.where(self.power == 1, 1.0, slope)

    @np.errstate(divide="ignore", invalid="ignore")
    def inverse(self, u: NDArray) -> NDArray:
        """From u to y. What falls into a pile is recorded at its bound."""
        y = u
        if not self._is_identity:
            inside = np.clip(u, self.transform(self.low), self.transform(self.high))
            beyond = (u - inside) / np.where(u < inside, self.slope(self.low), self.slope(self.high))
            base = self.unit * inv_boxcox(self._direction * inside, self.power)
            y = np.where(self.power == 1, u, self._from_base(base) + beyond)
        if self.bounds.any:
            y = np.select([y <= self.floor, y >= self.ceiling], list(self.bounds), y)
        return y

    def side(self, y: NDArray) -> NDArray:
        """-1 for a response in the lower pile, +1 for one in the upper pile, and otherwise 0."""
        return (y >= self.ceiling).astype(int) - (y <= self.floor)

    # The shape

    @cached_property
    def _centre_and_width(self) -> tuple[Any, Any]:
        """Those of Jones and Pewsey's variable s = sinh((arcsinh(z) + skew) / tail), which make e of it."""
        if self.about_median:
            lean = self.skew / self.tail
            return np.sinh(lean), np.cosh(lean) * np.sinh(math.asinh(1) / self.tail)
        nodes, weights = normal_quadrature(self.shape_nodes)
        s = np.sinh((np.arcsinh(nodes) + self.skew) / self.tail)
        mean = weights @ s
        return mean, np.sqrt(weights @ (s - mean) ** 2)

    def residual(self, z: NDArray) -> NDArray:
        """From z to e."""
        centre, width = self._centre_and_width
        s = np.sinh((np.arcsinh(z) + self.skew) / self.tail)
        return (s - centre) / width

    def z(self, e: NDArray) -> NDArray:
        """From e to z."""
        centre, width = self._centre_and_width
        s = centre + width * e
        return np.sinh(self.tail * np.arcsinh(s) - self.skew)

    def log_density(self, e: NDArray) -> NDArray:
        """The log density of e: that of z, plus the log of dz / de = tail width sqrt((1 + z^2) / (1 + s^2))."""
        centre, width = self._centre_and_width
        s = centre + width * e
        z = self.z(e)
        return 0.5 * (np.log((1 + z**2) / (1 + s**2) / (2 * np.pi)) - z**2) + np.log(self.tail * width)

    # Both

    def _rule(self, location: NDArray, scale: NDArray, z_mean: Any, z_std: Any) -> Iterator[tuple[Any, Any]]:
        """Nodes and weights for a standard normal number. The response jumps at a pile, so each pile is one node."""
        if not self.bounds.any:
            yield from zip(*normal_quadrature(self.moment_nodes), strict=True)
            return
        edges = []
        for edge, furthest in ((self.floor, -FURTHEST_Z), (self.ceiling, FURTHEST_Z)):
            with np.errstate(divide="ignore", invalid="ignore"):  # no bound, or no spread
                number = (self.z((self.transform(np.asarray(edge)) - location) / scale) - z_mean) / z_std
            edges.append(np.nan_to_num(number, nan=furthest).clip(-FURTHEST_Z, FURTHEST_Z))
        low, high = edges
        yield low - 1, ndtr(low)
        yield high + 1, ndtr(-high)
        for node, weight in zip(*roots_legendre(self.moment_nodes), strict=True):
            number = low + (high - low) * (node + 1) / 2
            yield number, weight * (high - low) / 2 * np.exp(-(number**2) / 2) / np.sqrt(2 * np.pi)

    def moments(self, mean: NDArray, std: NDArray, z: tuple[NDArray, NDArray] | None = None) -> Moments:
        """The mean and variance of y, given the location and scale of u. `z` is another mean and std than 0 and 1."""
        if self._is_identity and z is None and not self.about_median and not self.bounds.any:
            return Moments(mean, std**2)
        z_mean, z_std = z or (0.0, 1.0)

        def response_at(z: NDArray) -> NDArray:
            return self.inverse(mean + std * self.residual(z))

        # Moments about the median, since a difference of two large squares would lose digits.
        median = response_at(np.asarray(z_mean))
        first = np.zeros_like(median)
        second = np.zeros_like(median)
        for node, weight in self._rule(mean, std, z_mean, z_std):
            deviation = response_at(z_mean + z_std * node) - median
            first = first + weight * deviation
            second = second + weight * deviation**2
        return Moments(median + first, np.maximum(second - first**2, 0))

    def export(self) -> dict[str, Any]:
        """The fields, with an infinite one as None, since JSON has no infinity."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "bounds"}
        fields |= self.bounds._asdict()
        return {name: None if math.isinf(value) else value for name, value in fields.items()}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        """The reverse of `export`."""
        fields = {name: value for name, value in state.items() if value is not None and name not in Bounds._fields}
        return cls(**fields, bounds=Bounds.read((state["lower"], state["upper"])))
