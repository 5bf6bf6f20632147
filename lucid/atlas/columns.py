"""One column of the user's table: what it is, and how it becomes numbers."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from lucid.checks import listing

MAX_DISCRETE_VALUES = 32  # a column with no more, such as a rating, is taken to have no values in between
N_QUANTILES = 128  # these summarise any other column, so that an atlas need not hold its training rows
MAX_RATING_VALUES = 8  # a number with no more has too few ranks for a normal score, and its rare ends are real
MAX_LEVELS = 100  # a text column with more is likely an id, or numbers that were read as text
MAX_CODES = 5  # up to this many distinct cells such as "1", "2", "3+" are codes, and not faulty numbers
EXTRAPOLATION_MARGIN = 0.1  # as a share of the training range. A new sample often reaches a little beyond it
SIGNIFICANT_DIGITS = 12  # what is left of double precision after standardising and back


def numbers(cells: pd.Series) -> NDArray:
    """A column as floats, with NaN for empty cells. Text and infinities are errors.

    >>> numbers(pd.Series(["1.5", None]))
    array([1.5, nan])
    """
    if types.is_datetime64_any_dtype(cells) or types.is_timedelta64_dtype(cells) or types.is_complex_dtype(cells):
        raise ValueError(f"Column {cells.name!r} has the type {cells.dtype}. Turn it into plain numbers first.")
    parsed = cells if types.is_numeric_dtype(cells) else pd.to_numeric(cells.astype(object), errors="coerce")
    values = parsed.to_numpy(dtype=float, na_value=np.nan)
    faulty = cells[~np.isfinite(values) & cells.notna().to_numpy()]
    if faulty.size:
        raise ValueError(
            f"Column {cells.name!r} must hold finite numbers, but row {listing(faulty.index[:1])} holds "
            f"{listing(faulty.iloc[:1])} ({len(faulty)} such cells). Correct or empty them."
        )
    return values


def as_level(cell: Any) -> Any:
    """One spelling for a code, so that 2, 2.0 and numpy's 2 are the same category."""
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, Real):
        number = float(cell)
        return int(number) if number.is_integer() else number
    return str(cell)


def _holds_labels(cells: pd.Series) -> bool:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return True
    distinct = pd.Series(cells.dropna().unique())
    kind = types.infer_dtype(distinct)
    if kind not in ("string", "mixed", "mixed-integer"):
        return kind == "boolean"
    # Numbers with a few cells such as "<0.1" are a faulty numeric column, which `numbers` will report.
    share_numeric = pd.to_numeric(distinct.astype(object), errors="coerce").notna().mean()
    is_faulty_numeric = 0.5 < share_numeric < 1 and len(distinct) > MAX_CODES
    return not is_faulty_numeric


def find_levels(cells: pd.Series, max_levels: int) -> list[Any]:
    """A column's categories: numbers first, and then text."""
    levels = {as_level(cell) for cell in cells.dropna().unique()}
    if len(levels) > max_levels:
        raise ValueError(
            f"Column {cells.name!r} has {len(levels)} categories, and the limit is {max_levels}. If it "
            "identifies people, name it as subject=; if it holds numbers as text, convert it."
        )
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def _level_codes(cells: pd.Series, levels: list[Any]) -> NDArray:
    """Each cell's place among the levels, or NaN where it is empty."""
    index, distinct = pd.factorize(cells)
    code_of = {level: code for code, level in enumerate(levels)}
    unknown = [cell for cell in distinct if as_level(cell) not in code_of]
    if unknown:
        raise ValueError(
            f"Column {cells.name!r} holds {listing(unknown)}, which the atlas never saw. "
            f"Its categories are {listing(levels)}: recode the column to match."
        )
    codes = [code_of[as_level(cell)] for cell in distinct]
    return np.array([*codes, np.nan])[index]  # an empty cell has the index -1


@dataclass(frozen=True)
class Column:
    """A covariate or position. In the model's units, numbers are standardised and categories are 0, 1, 2 and so on.

    Attributes:
        levels: The categories, or None for a number.
        centre, scale: The mean and standard deviation of a number, in the user's units.
        low, high: The training range, in the model's units.
        discrete: Whether the column takes only its `values`.
        values, shares: The training distribution, in the model's units: exact if `discrete`, and otherwise quantiles.

    >>> sex = Column.learn(pd.Series(["M", "F", "F", "F"], name="sex"), categorical=False)
    >>> sex.levels, sex.shares, sex.encode(["M", None])
    (['F', 'M'], [0.75, 0.25], array([ 1., nan]))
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
        name = str(cells.name)
        if cells.nunique() < 2:
            state = "constant" if cells.notna().any() else "empty"
            raise ValueError(f"Column {name!r} is {state} throughout, so it explains nothing. Leave it out.")

        levels = None
        centre = 0.0
        scale = 1.0
        if categorical or _holds_labels(cells):
            levels = find_levels(cells, max_levels)
            encoded = _level_codes(cells.dropna(), levels)
        else:
            observed = numbers(cells.dropna())
            centre = float(observed.mean())
            scale = float(observed.std())
            encoded = (observed - centre) / scale

        values, counts = np.unique(encoded, return_counts=True)
        discrete = levels is not None or len(values) <= MAX_DISCRETE_VALUES
        if not discrete:
            values = np.quantile(encoded, (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES)
            counts = np.ones(N_QUANTILES, dtype=int)
        return cls(
            name=name,
            levels=levels,
            centre=centre,
            scale=scale,
            low=float(encoded.min()),
            high=float(encoded.max()),
            discrete=discrete,
            values=values.tolist(),
            shares=(counts / counts.sum()).tolist(),
        )

    @property
    def width(self) -> int:
        """How many inputs a network needs for this column: one, or one a category."""
        return len(self.levels) if self.levels else 1

    @property
    def has_few_values(self) -> bool:
        """Whether it is a category or a rating."""
        return bool(self.levels) or len(self.values) <= MAX_RATING_VALUES

    def encode(self, cells: Any) -> NDArray:
        """From the user's units to the model's. Empty cells become NaN."""
        cells = pd.Series(cells, name=self.name)
        if self.levels:
            return _level_codes(cells, self.levels)
        return (numbers(cells) - self.centre) / self.scale

    def decode(self, values: NDArray) -> NDArray:
        """From the model's units to the user's. Numbers are rounded, so that a rating of 0 comes back as 0."""
        if self.levels:
            return pd.Series(self.levels).to_numpy()[values.astype(int)]
        digits_before_point = int(np.ceil(np.log10(abs(self.centre) + self.scale)))
        rounded = np.round(values * self.scale + self.centre, SIGNIFICANT_DIGITS - digits_before_point)
        return rounded + 0.0  # turns -0.0 into 0.0

    def snap(self, values: NDArray) -> NDArray:
        """The nearest values that the column can take."""
        if not self.discrete:
            return values.clip(self.low, self.high)
        allowed = np.array(self.values)
        midpoints = (allowed[1:] + allowed[:-1]) / 2
        return allowed[np.searchsorted(midpoints, values)]

    def outside(self, values: NDArray) -> NDArray:
        """Which values lie well beyond the training range."""
        margin = EXTRAPOLATION_MARGIN * (self.high - self.low)
        return (values < self.low - margin) | (values > self.high + margin)
