"""One column of the user's table: what it is, and how it becomes numbers."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from lucid.checks import listing

FEW_VALUES = 32
MAX_LEVELS = 100


def numbers(cells: pd.Series) -> NDArray:
    """A column as floats, with NaN for empty cells. Text and infinities are errors."""
    if types.is_datetime64_any_dtype(cells) or types.is_timedelta64_dtype(cells) or types.is_complex_dtype(cells):
        raise ValueError(f"Column {cells.name!r} has the type {cells.dtype}. Turn it into plain numbers first.")
    parsed = cells if types.is_numeric_dtype(cells) else pd.to_numeric(cells.astype(object), errors="coerce")
    values = parsed.to_numpy(dtype=float, na_value=np.nan)
    if (bad := cells[~np.isfinite(values) & cells.notna().to_numpy()]).size:
        raise ValueError(
            f"Column {cells.name!r} must hold finite numbers, but row {listing(bad.index[:1])} holds "
            f"{listing(bad.iloc[:1])} ({len(bad)} such cells). Correct or empty them."
        )
    return values


def _level(cell: Any) -> Any:
    """One spelling for a code, so that 2, 2.0 and numpy's 2 are the same category."""
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, Real):
        return int(float(cell)) if float(cell).is_integer() else float(cell)
    return str(cell)


def _holds_labels(cells: pd.Series) -> bool:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return True
    present = pd.Series(cells.dropna().unique())
    kind = types.infer_dtype(present)
    if kind not in ("string", "mixed", "mixed-integer"):
        return kind == "boolean"
    # Numbers with a few cells such as "<0.1" are a faulty numeric column, which `numbers` will report.
    readable = pd.to_numeric(present.astype(object), errors="coerce").notna().mean()
    return not (0.5 < readable < 1 and len(present) > 5)


@dataclass(frozen=True)
class Column:
    """A covariate or position. Numbers are standardised; categories become 0, 1, 2 and so on.

    `values` and `shares` summarise the training distribution in those units: exactly if the column is
    `discrete`, and otherwise by 128 quantiles.
    """

    name: str
    levels: list[Any] | None
    centre: float
    scale: float
    low: float
    high: float
    discrete: bool
    values: list[float]
    shares: list[float]

    @classmethod
    def learn(cls, cells: pd.Series, categorical: bool, max_levels: int = MAX_LEVELS) -> Self:
        """Decide what a training column is."""
        name, levels, centre, scale = str(cells.name), None, 0.0, 1.0
        if cells.nunique() < 2:
            state = "constant" if cells.notna().any() else "empty"
            raise ValueError(f"Column {name!r} is {state} throughout, so it explains nothing. Leave it out.")
        if categorical or _holds_labels(cells):
            found = {_level(cell) for cell in cells.dropna().unique()}
            if len(found) > max_levels:
                raise ValueError(
                    f"Column {name!r} has {len(found)} categories, and the limit is {max_levels}. If it "
                    "identifies people, name it as subject=; if it holds numbers as text, convert it."
                )
            levels = sorted(found, key=lambda level: (isinstance(level, str), level))
            seen = _codes(cells.dropna(), levels)
        else:
            seen = numbers(cells.dropna())
            centre, scale = float(seen.mean()), float(seen.std())
            seen = (seen - centre) / scale
        values, counts = np.unique(seen, return_counts=True)
        low, high = float(values[0]), float(values[-1])
        discrete = levels is not None or len(values) <= FEW_VALUES
        if not discrete:
            values, counts = np.quantile(seen, (np.arange(128) + 0.5) / 128), np.ones(128, dtype=int)
        return cls(
            name,
            levels,
            centre,
            scale,
            low,
            high,
            discrete,
            values.tolist(),
            (counts / counts.sum()).tolist(),
        )

    @property
    def width(self) -> int:
        """How many inputs a network needs for this column."""
        return len(self.levels) if self.levels else 1

    def encode(self, cells: Any) -> NDArray:
        """From the user's units to the model's. Empty cells become NaN."""
        cells = pd.Series(cells, name=self.name)
        return _codes(cells, self.levels) if self.levels else (numbers(cells) - self.centre) / self.scale

    def decode(self, values: NDArray) -> NDArray:
        """From the model's units to the user's."""
        if self.levels:
            return pd.Series(self.levels).to_numpy()[values.astype(int)]
        # Twelve digits undo the rounding error of standardising, so that a rating of 0 comes back as 0.
        digits = 12 - int(np.ceil(np.log10(abs(self.centre) + self.scale)))
        return np.round(values * self.scale + self.centre, digits) + 0.0

    def snap(self, values: NDArray) -> NDArray:
        """The nearest values that the column can take."""
        if not self.discrete:
            return values.clip(self.low, self.high)
        known = np.array(self.values)
        return known[np.searchsorted((known[1:] + known[:-1]) / 2, values)]

    def outside(self, values: NDArray) -> NDArray:
        """Which values lie beyond the training range by more than a tenth of it."""
        margin = 0.1 * (self.high - self.low)
        return (values < self.low - margin) | (values > self.high + margin)


def _codes(cells: pd.Series, levels: list[Any]) -> NDArray:
    index, found = pd.factorize(cells)
    known = {level: code for code, level in enumerate(levels)}
    if unseen := [cell for cell in found if _level(cell) not in known]:
        raise ValueError(
            f"Column {cells.name!r} holds {listing(unseen)}, which the atlas never saw. "
            f"Its categories are {listing(levels)}: recode the column to match."
        )
    return np.array([*(known[_level(cell)] for cell in found), np.nan], dtype=float)[index]
