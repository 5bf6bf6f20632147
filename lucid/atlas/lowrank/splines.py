"""The fixed functions a_ir of one covariate, of which the default architecture's terms are made.

f_i(c, x) = sum_r a_ir(c) b_ir(x)
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline

from lucid.atlas.columns import Column

RAMP_DEGREE = 3
B_SPLINE_DEGREE = 2  # a variance is known less well than a mean, and needs fewer functions
RAMP_REACH = 0.25  # how far a trend is continued beyond the training range, as a share of that range
KNOT_SEARCH_POINTS = 1000


@dataclass(frozen=True, eq=False)
class Indicators:
    """A category's functions: one indicator a level, minus `offset`."""

    offset: NDArray  # (levels,)

    def __call__(self, codes: NDArray) -> NDArray:
        """Codes (...) to functions (..., levels)."""
        return np.eye(len(self.offset))[codes.astype(int)] - self.offset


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


Functions = Spline | Indicators


def _knots(column: Column, size: int, degree: int) -> tuple[NDArray, int]:
    """The knots of `size` B-splines, and their degree. A column with no more values gets straight lines between them.

    Knots lie halfway between even spacing and quantiles, to resolve both the crowd and the tails.
    """
    values = np.array(column.values)
    shares = np.array(column.shares)
    if column.discrete and len(values) <= size:
        return np.pad(values, 1, "edge"), 1
    grid = np.linspace(column.low, column.high, KNOT_SEARCH_POINTS)
    share_below = np.interp(grid, values, np.cumsum(shares) - shares / 2)
    blend = share_below + np.linspace(0, 1, KNOT_SEARCH_POINTS)
    breaks = np.interp(np.linspace(blend[0], blend[-1], size - degree + 1), blend, grid)
    return np.pad(breaks, degree, "edge"), degree


def b_splines(column: Column, size: int) -> Functions:
    """Functions that are never negative and sum to one, so that weights which are not negative give a variance.

    >>> import pandas as pd
    >>> age = Column.learn(pd.Series(np.linspace(0, 18, 100), name="age"), categorical=False)
    >>> b_splines(age, size=4)(age.encode([0, 9])).round(2)
    array([[1. , 0. , 0. , 0. ],
           [0. , 0.5, 0.5, 0. ]])
    """
    if column.levels:
        return Indicators(offset=np.zeros(column.width))
    knots, degree = _knots(column, size, B_SPLINE_DEGREE)
    count = len(knots) - degree - 1
    return Spline(knots, degree, coefficients=np.eye(count), offset=np.zeros(count), reach=0.0)


def ramps(column: Column, size: int, sign: int = 1) -> Functions:
    """Running sums of B-splines, centred on the training scans.

    A ramp only rises, or with `sign` -1 only falls, so any sum of ramps with positive weights is monotone.
    """
    functions: Functions
    if column.levels:
        functions = Indicators(offset=np.zeros(column.width))
    else:
        knots, degree = _knots(column, size, RAMP_DEGREE)
        count = len(knots) - degree - 1
        running_sums = np.tri(count)[:, 1:]  # the first would be the constant 1
        functions = Spline(knots, degree, sign * running_sums, offset=np.zeros(count - 1), reach=RAMP_REACH)
    average = np.array(column.shares) @ functions(np.array(column.values))
    return replace(functions, offset=average)


class Basis:
    """A constant, followed by every covariate's functions: R functions in all.

    Attributes:
        covariate: The number of each function's covariate, or -1 for the constant: (R,).
    """

    def __init__(self, functions: Sequence[Functions]) -> None:
        self.functions = list(functions)
        counts = [len(part.offset) for part in functions]
        self.covariate = np.repeat(np.arange(-1, len(functions)), [1, *counts])

    def __call__(self, c: NDArray) -> NDArray:
        """Covariates (..., N) to functions (..., R)."""
        constant = np.ones((*c.shape[:-1], 1))
        parts = [part(c[..., i]) for i, part in enumerate(self.functions)]
        return np.concatenate([constant, *parts], axis=-1)

    def depends_on(self, marked: NDArray) -> NDArray:
        """Which of the R functions belong to one of the marked covariates (N,)."""
        return np.append(marked, False)[self.covariate]  # the constant has the number -1

    def export(self) -> list[dict[str, Any]]:
        """The functions as JSON can hold them."""
        return [_export(part) for part in self.functions]

    @classmethod
    def restore(cls, state: Sequence[dict[str, Any]]) -> "Basis":
        """The reverse of `export`."""
        return cls([_restore(part) for part in state])


def _export(functions: Functions) -> dict[str, Any]:
    if isinstance(functions, Indicators):
        return {"kind": "indicators", "offset": functions.offset.tolist()}
    return {
        "kind": "spline",
        "knots": functions.knots.tolist(),
        "degree": functions.degree,
        "coefficients": functions.coefficients.tolist(),
        "offset": functions.offset.tolist(),
        "reach": functions.reach,
    }


def _restore(state: dict[str, Any]) -> Functions:
    offset = np.array(state["offset"])
    if state["kind"] == "indicators":
        return Indicators(offset)
    return Spline(np.array(state["knots"]), state["degree"], np.array(state["coefficients"]), offset, state["reach"])
