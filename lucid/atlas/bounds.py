"""The ends of a response's scale, and the piles of equal values that may lie there.

A pile is treated as censoring (Tobin 1958): a hidden response goes on beyond the bound, and all who lie there are
recorded at it.
"""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lucid.checks import LISTED_ROWS, listing


class Bounds(NamedTuple):
    """The lowest and highest value that the response can take."""

    lower: float = -math.inf
    upper: float = math.inf

    @classmethod
    def read(cls, setting: Any) -> "Bounds":
        """Check the user's `bounds`. None, for both or for either, is no bound.

        >>> Bounds.read((0, None))
        Bounds(lower=0.0, upper=inf)
        """
        if setting is None:
            return cls()
        message = f"bounds must be a lower and a higher number, as in (0, 30) or (0, float('inf')), not {setting!r}."
        if not isinstance(setting, tuple | list | np.ndarray) or len(setting) != 2:
            raise ValueError(message)
        ends = [default if end is None else end for end, default in zip(setting, cls(), strict=True)]
        if any(isinstance(end, bool) or not isinstance(end, Real) for end in ends) or not ends[0] < ends[1]:
            raise ValueError(message)
        return cls(float(ends[0]), float(ends[1]))

    @property
    def any(self) -> bool:
        """Whether either is finite."""
        return math.isfinite(self.lower) or math.isfinite(self.upper)

    def check(self, y: NDArray, row_labels: Any) -> None:
        """Refuse a response beyond the bounds."""
        beyond = (y < self.lower) | (y > self.upper)
        if beyond.any():
            raise ValueError(
                f"The response lies outside the bounds {self.lower:g} to {self.upper:g} in row "
                f"{listing(row_labels[beyond], LISTED_ROWS)}; the first is {y[beyond][0]:g}. Correct or empty those "
                "cells, codes for a missing value too, or widen the bounds."
            )

    def inside(self, y: NDArray) -> NDArray:
        """Which responses lie at neither bound."""
        return (y > self.lower) & (y < self.upper)

    def pile_edges(self, y: NDArray) -> tuple[float, float]:
        """Where the piles begin: halfway to the nearest other value, as a test's 30 stands for all above 29.5.

        >>> Bounds(0, 30).pile_edges(np.array([25.0, 29, 30, 30]))
        (0, 29.5)
        """
        others = y[self.inside(y)]
        floor = (self.lower + others.min()) / 2 if y.min() == self.lower else self.lower
        ceiling = (self.upper + others.max()) / 2 if y.max() == self.upper else self.upper
        return np.asarray(floor).item(), np.asarray(ceiling).item()
