"""How many of the training subjects are near a row, in each numeric covariate. A range can have gaps and thin ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lucid.atlas.columns import Column
from lucid.atlas.rows import Rows
from lucid.checks import warn

GRID_POINTS = 101  # across the training range
NEAR = 0.1  # as a share of the training range
# Fewer neighbours than this leave the local level unsure by a third of a standard deviation. A small cohort has few
# everywhere, so there the limit is a share of its subjects: what a third of an even spread's end would hold.
FEW = 10
FEW_AS_SHARE = 1 / 30
USUAL_SHARE = 0.1  # any sample has some rows at a thin end, so up to this share of a table draws no warning


@dataclass(frozen=True)
class Neighbours:
    """For each numeric covariate, by name: at which of evenly spread values it has few neighbours."""

    sparse: dict[str, list[bool]]

    @classmethod
    def count(cls, columns: Sequence[Column], rows: Rows) -> Self:
        """Each subject counts once, shared between their scans."""
        weight = 1 / np.bincount(rows.subject)[rows.subject]
        sparse = {}
        for column, values in zip(columns, rows.c.T, strict=True):
            if not column.levels:
                known = np.isfinite(values)
                grid = np.linspace(column.low, column.high, GRID_POINTS)
                is_near = np.abs(grid[:, None] - values[known]) <= NEAR * (column.high - column.low)
                few = min(FEW, FEW_AS_SHARE * weight[known].sum())
                sparse[column.name] = (is_near @ weight[known] < few).tolist()
        return cls(sparse)

    def few(self, column: Column, values: NDArray) -> NDArray:
        """Which values of a covariate, in the model's units, have few neighbours. Empty ones don't."""
        if column.name not in self.sparse:
            return np.zeros(len(values), dtype=bool)
        sparse = np.array(self.sparse[column.name], dtype=float)
        return np.interp(values, np.linspace(column.low, column.high, len(sparse)), sparse) > 1 / 2

    def warn_of_few(self, columns: Sequence[Column], rows: Rows) -> None:
        """Count the rows in a gap or at a thin end. Those well outside the range have had a warning of their own."""
        for column, values in zip(columns, rows.c.T, strict=True):
            is_lonely = self.few(column, values) & ~column.outside(values)
            if is_lonely[rows.scan].mean() > USUAL_SHARE:
                warn(
                    f"{is_lonely[rows.scan].sum()} rows have few training subjects near their {column.name!r}. Their "
                    "range is widened, and less sure; extrapolated() marks them."
                )
