"""The DataFrames that go into an atlas and come out of it: checking the former, and building the latter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.atlas.columns import numbers
from lucid.checks import LISTED_ROWS, listing, suggestion, warn


def as_names(names: str | Sequence[str] | None) -> list[str]:
    """None, one name or several, as a list."""
    if names is None:
        return []
    if isinstance(names, str | int):
        return [names]
    return list(names)


def check_table(X: Any, needed: Sequence[str] = ()) -> None:
    """Refuse anything but a DataFrame with rows, in which each needed column stands once."""
    if not isinstance(X, pd.DataFrame):
        raise ValueError(f"X must be a pandas DataFrame with named columns, not {type(X).__name__}.")
    if not len(X):
        raise ValueError("X has no rows.")
    repeated = [name for name in X.columns[X.columns.duplicated()].unique() if name in needed]
    if repeated:
        raise ValueError(f"X has the column {listing(repeated)} more than once. Keep one.")
    absent = [name for name in needed if name not in X.columns]
    if absent:
        hint = suggestion(absent[0], X.columns.difference(needed))
        raise ValueError(f"X lacks the column {listing(absent)}. It has {listing(X.columns)}.{hint}")


def check_filled(X: pd.DataFrame, names: Sequence[str]) -> None:
    """Refuse empty cells in these columns."""
    for name in names:
        empty = X.index[X[name].isna()]
        if empty.size:
            raise ValueError(f"Column {name!r} is empty in row {listing(empty, LISTED_ROWS)}. Fill or drop those rows.")


def response(y: Any, X: pd.DataFrame) -> NDArray:
    """The response as floats, paired with the rows of X by their order."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if np.shape(y) not in ((len(X),), (len(X), 1)):
        raise ValueError(f"y must have one value for each of the {len(X)} rows of X, not the shape {np.shape(y)}.")
    if not isinstance(y, pd.Series):
        y = pd.Series(np.ravel(y), index=X.index)
    elif not y.index.equals(X.index) and y.index.isin(X.index).all():
        warn("y has the row labels of X in another order. Rows are paired by order, not by label.")
    return numbers(y.rename("y" if y.name is None else y.name))


def with_response(X: pd.DataFrame, y: Any) -> tuple[pd.DataFrame, NDArray]:
    """The rows that have a response, with a warning that counts the others."""
    check_table(X)
    values = response(y, X)
    empty = np.isnan(values)
    if empty.all():
        raise ValueError("The response is empty throughout.")
    if not empty.any():
        return X, values
    warn(f"{empty.sum()} of {len(values)} rows have no response, and are left out of the fit.")
    return X[~empty], values[~empty]


class Groups(NamedTuple):
    """Rows in groups, which are numbered in the order of their first appearance."""

    number: NDArray  # (rows,)
    first_row: NDArray  # (groups,)


def group_rows(X: pd.DataFrame, names: Sequence[str]) -> Groups:
    """Group the rows that agree in these columns. Empty cells agree with one another.

    >>> group_rows(pd.DataFrame({"id": ["b", "b", "a"]}), ["id"])
    Groups(number=array([0, 0, 1]), first_row=array([0, 2]))
    """
    number = np.zeros(len(X), dtype=np.int64)
    for name in names:
        codes, distinct = pd.factorize(X[name], use_na_sentinel=False)
        number, _ = pd.factorize(number * len(distinct) + codes)
    highest_so_far = np.maximum.accumulate(number)
    return Groups(number, first_row=np.flatnonzero(np.diff(highest_so_far, prepend=-1)))


def fill(cells: pd.Series, empty: NDArray, guesses: NDArray) -> pd.Series:
    """The cells with the empty ones replaced. Categories stay categories."""
    values = cells.to_numpy(dtype=object, copy=True)
    values[empty] = guesses
    filled = pd.Series(values, cells.index).infer_objects()
    if isinstance(cells.dtype, pd.CategoricalDtype):
        new_categories = pd.Index(guesses).unique().difference(cells.cat.categories)
        return filled.astype(cells.cat.add_categories(new_categories).dtype)
    return filled


def long_table(first: pd.DataFrame, second: pd.DataFrame | None = None, /, **results: NDArray) -> pd.DataFrame:
    """Every combination of the rows of one or two tables, beside results of the shape (first, second).

    >>> long_table(pd.DataFrame({"age": [5]}), pd.DataFrame({"x": [0, 1]}), mean=np.array([[7, 8]]))
       age  x  mean
    0    5  0     7
    1    5  1     8
    """
    keys = first if second is None else first.merge(second, how="cross")
    values = pd.DataFrame({name: result.ravel() for name, result in results.items()})
    return pd.concat([keys, values], axis=1)
