"""Small conversions between the user's arguments, arrays and result tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray


def as_names(names: str | Sequence[str] | None) -> list[str]:
    """None, one name or several, as a list."""
    return [] if names is None else [names] if isinstance(names, str | int) else list(names)


def each_row(values: ArrayLike, count: int, name: str) -> NDArray:
    """One number, or one a row, as one a row."""
    array = np.asarray(values, dtype=float)
    if array.shape not in ((), (count,)) or not np.isfinite(array).all():
        raise ValueError(f"{name} must be one finite number, or one for each of the {count} rows.")
    return np.broadcast_to(array, count)


def fill(cells: pd.Series, empty: NDArray, guesses: NDArray) -> pd.Series:
    """The cells with the empty ones replaced. Categories stay categories."""
    values = cells.to_numpy(dtype=object, copy=True)
    values[empty] = guesses
    filled = pd.Series(values, cells.index).infer_objects()
    if isinstance(cells.dtype, pd.CategoricalDtype):
        added = pd.Index(guesses).unique().difference(cells.cat.categories)
        return filled.astype(cells.cat.add_categories(added).dtype)
    return filled


def long_table(*keys: pd.DataFrame, **results: NDArray) -> pd.DataFrame:
    """Every combination of the rows of one or two tables, beside results of that shape."""
    crossed = keys[0].merge(keys[1], how="cross") if len(keys) > 1 else keys[0]
    return pd.concat([crossed, pd.DataFrame({name: result.ravel() for name, result in results.items()})], axis=1)
