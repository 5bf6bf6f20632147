"""Splines of one covariate: the fixed functions from which the default architecture's curves are made."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline

from lucid.atlas.columns import Column

RAMP_DEGREE = 3
B_SPLINE_DEGREE = 2  # a variance is known less well than a mean, and needs fewer functions
RAMP_REACH = 0.25  # how far a trend is continued beyond the training range, as a share of that range
END_RESOLUTION = 0.005  # the finest change at an end that is followed, as a share of the range: months in a lifespan
END_KNOTS = 0.15  # the share of the knots that crowd towards each end
KNOT_SEARCH_POINTS = 2000


@dataclass(frozen=True, eq=False)
class Spline:
    """A number's functions: combinations of B-splines, minus `offset`.

    Beyond the outer knots they go on straight for `reach` times the range, and then stay constant.
    """

    knots: NDArray
    degree: int
    coefficients: NDArray  # (B-splines, functions)
    offset: NDArray  # (functions,)
    reach: float

    @cached_property
    def _curves(self) -> BSpline:
        return BSpline(self.knots, self.coefficients, self.degree)

    def __call__(self, values: NDArray) -> NDArray:
        """Values (...) to functions (..., functions)."""
        low = self.knots[0]
        high = self.knots[-1]
        inside = values.clip(low, high)
        functions = self._curves(inside)
        outside = inside != values
        if self.reach and outside.any():
            furthest = self.reach * (high - low)
            beyond = (values - inside)[outside].clip(-furthest, furthest)
            slopes = self._curves(inside[outside], nu=1)
            functions[outside] += beyond[:, None] * slopes
        return functions - self.offset

    @property
    def abscissae(self) -> NDArray:
        """Greville's abscissae: the value at which each B-spline's coefficient is about the curve's height."""
        return np.convolve(self.knots[1:-1], np.ones(self.degree) / self.degree, "valid")


def linear_scale(column: Column, values: NDArray) -> NDArray:
    """Values as shares of the training range, from 0 to 1."""
    return (values - column.low) / (column.high - column.low)


def rank_scale(column: Column, values: NDArray) -> NDArray:
    """Values halfway to their ranks, from 0 to 1. It resolves both the crowd and the tails."""
    shares = np.array(column.shares)
    ranks = np.cumsum(shares) - shares / 2
    share_below = (np.interp(values, column.values, ranks) - ranks[0]) / (ranks[-1] - ranks[0])
    return (linear_scale(column, values) + share_below) / 2


def _from_an_end(distance: NDArray) -> NDArray:
    return np.log1p(distance.clip(0) / END_RESOLUTION) / np.log1p(1 / END_RESOLUTION)


def low_end_scale(column: Column, values: NDArray) -> NDArray:
    """The logarithm of the distance from the low end, from 0 to 1. Growth in infancy is smooth on this scale."""
    return _from_an_end(linear_scale(column, values))


def high_end_scale(column: Column, values: NDArray) -> NDArray:
    """`low_end_scale` for the other end."""
    return 1 - _from_an_end(1 - linear_scale(column, values))


def _knots(column: Column, size: int, degree: int) -> tuple[NDArray, int]:
    """The knots of `size` B-splines, and their degree. A column with no more values is joined by straight lines."""
    if column.discrete and len(column.values) <= size:
        return np.pad(column.values, 1, "edge"), 1
    grid = np.linspace(column.low, column.high, KNOT_SEARCH_POINTS)
    ends = low_end_scale(column, grid) + high_end_scale(column, grid)
    scale = (1 - 2 * END_KNOTS) * rank_scale(column, grid) + END_KNOTS * ends
    breaks = np.interp(np.linspace(scale[0], scale[-1], size - degree + 1), scale, grid)
    return np.pad(breaks, degree, "edge"), degree


def b_splines(column: Column, size: int) -> Spline:
    """Functions that are never negative and sum to one, so that weights which are not negative give a variance.

    >>> import pandas as pd
    >>> age = Column.learn(pd.Series(np.linspace(0, 18, 100), name="age"), categorical=False)
    >>> b_splines(age, size=4)(age.encode([0, 9])).round(2)
    array([[1. , 0. , 0. , 0. ],
           [0. , 0.5, 0.5, 0. ]])
    """
    knots, degree = _knots(column, size, B_SPLINE_DEGREE)
    count = len(knots) - degree - 1
    return Spline(knots, degree, coefficients=np.eye(count), offset=np.zeros(count), reach=0.0)


def ramps(column: Column, size: int, sign: int = 1, reach: float = RAMP_REACH) -> Spline:
    """Running sums of B-splines, centred on the training scans.

    A ramp only rises, or with `sign` -1 only falls, so any sum of ramps with positive weights is monotone.
    """
    knots, degree = _knots(column, size, RAMP_DEGREE)
    count = len(knots) - degree - 1
    running_sums = np.tri(count)[:, 1:]  # the first would be the constant 1
    spline = Spline(knots, degree, sign * running_sums, offset=np.zeros(count - 1), reach=reach)
    average = np.array(column.shares) @ spline(np.array(column.values))
    return replace(spline, offset=average)
