"""The user's table as a whole: the roles of its columns, and its rows as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.atlas.columns import Column, numbers
from lucid.checks import listing, suggestion, warn

MIN_SUBJECTS = 10
MAX_LABELS = 2000


@dataclass(frozen=True)
class Rows:
    """A long table without its repeats: row k has the covariates `c[scan[k]]` and position `x[place[k]]`."""

    c: NDArray  # (scans, covariates), NaN where empty
    x: NDArray  # (places, position columns)
    scan: NDArray
    place: NDArray
    subject: NDArray  # (scans,), numbered from 0
    visit: NDArray  # (scans,), in the order of time

    def select(self, keep: NDArray) -> "Rows":
        """The marked rows, with only the scans and places that they use."""
        (scan, scans), (place, places) = (pd.factorize(codes[keep]) for codes in (self.scan, self.place))
        return Rows(self.c[scans], self.x[places], scan, place, self.subject[scans], self.visit[scans])


def distinct(X: pd.DataFrame, names: Sequence[str]) -> tuple[NDArray, NDArray]:
    """Number the distinct combinations of some columns: each row's number, and each number's first row."""
    codes = np.zeros(len(X), dtype=np.int64)
    for name in names:
        column, found = pd.factorize(X[name], use_na_sentinel=False)
        codes = pd.factorize(codes * len(found) + column)[0]
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def check_table(X: Any, needed: Sequence[str] = ()) -> None:
    """Refuse anything but a DataFrame with rows, in which each needed column stands once."""
    if not isinstance(X, pd.DataFrame):
        raise ValueError(f"X must be a pandas DataFrame with named columns, not {type(X).__name__}.")
    if not len(X):
        raise ValueError("X has no rows.")
    if doubled := [name for name in X.columns[X.columns.duplicated()] if name in needed]:
        raise ValueError(f"X has the column {listing(dict.fromkeys(doubled))} more than once. Keep one.")
    if absent := [name for name in needed if name not in X.columns]:
        hint = suggestion(absent[0], X.columns.difference(needed))
        raise ValueError(f"X lacks the column {listing(absent)}. It has {listing(X.columns)}.{hint}")


def check_filled(X: pd.DataFrame, names: Sequence[str]) -> None:
    """Refuse empty cells in role columns."""
    for name in names:
        if (empty := X.index[X[name].isna()]).size:
            raise ValueError(f"Column {name!r} is empty in row {listing(empty, 3)}. Fill or drop those rows.")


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


@dataclass(frozen=True)
class Schema:
    """What each column is, as fixed at `fit`."""

    covariates: list[Column]
    positions: list[Column]

    @classmethod
    def learn(
        cls,
        X: pd.DataFrame,
        position: list[str],
        subject: str | None,
        visit: str | None,
        categorical: list[str],
    ) -> Self:
        """Read the schema off a training table."""
        keys = [name for name in (subject, visit) if name is not None]
        roles = [*position, *keys]
        if odd := [name for name in (*X.columns, *roles) if not isinstance(name, str)]:
            raise ValueError(f"Columns must be named by text, unlike {listing(odd)}.")
        check_table(X, [*roles, *categorical, *X.columns])
        if len(set(roles)) < len(roles):
            raise ValueError(f"position, subject and visit must be different columns, not {listing(roles)}.")
        if subject is None and roles:
            raise ValueError("position and visit need subject=, the column that says whose row it is.")
        check_filled(X, roles)
        people = X[subject].nunique() if subject else len(X)
        if people < MIN_SUBJECTS:
            raise ValueError(f"An atlas needs at least {MIN_SUBJECTS} subjects, and X has {people}.")
        names = [name for name in X.columns if name not in roles]
        # Each scan counts once in a covariate's distribution, however many positions it has.
        scans = X.iloc[distinct(X, keys + names)[1]] if subject else X
        places = X.iloc[distinct(X, position)[1]]
        positions = [Column.learn(places[name], name in categorical, MAX_LABELS) for name in position]
        if len(positions) > 1 and any(column.levels for column in positions):
            raise ValueError("position is one column of labels, or numeric columns. Fit each labelled part alone.")
        if not names and not positions:
            raise ValueError("X has neither a covariate nor a position.")
        return cls([Column.learn(scans[name], name in categorical) for name in sorted(names)], positions)

    @property
    def names(self) -> list[str]:
        """The covariates' names, in the model's order."""
        return [column.name for column in self.covariates]

    def index(self, name: str) -> int:
        """A covariate's place in the model."""
        if name not in self.names:
            raise ValueError(
                f"{name!r} is no covariate of this atlas. They are {listing(self.names)}."
                + suggestion(name, self.names)
            )
        return self.names.index(name)

    def directions(self, priors: Mapping[str, Any] | None, setting: str) -> list[int]:
        """Monotonic priors as +1, -1 or 0 for each covariate."""
        numeric = [column.name for column in self.covariates if not column.levels]
        if not isinstance(priors, Mapping | None):
            raise ValueError(f"{setting} must map covariates to +1 or -1, as in {{'age': +1}}, not {priors!r}.")
        for name, sign in (priors or {}).items():
            if name not in numeric:
                raise ValueError(
                    f"{setting} names {name!r}, which is no numeric covariate. Those are {listing(numeric)}."
                    + suggestion(name, numeric)
                )
            if isinstance(sign, bool) or sign not in (1, -1, 0):
                raise ValueError(f"{setting} gives {name!r} the direction {sign!r}. Use +1, -1 or 0.")
        return [int((priors or {}).get(name, 0)) for name in self.names]

    def rows(
        self, X: pd.DataFrame, subject: str | None = None, visit: str | None = None, fitting: bool = False
    ) -> Rows:
        """Encode a table, with a warning for rows far outside the training range.

        In `fitting` a table without roles, every row is a person. Otherwise rows with equal covariates share a scan.
        """
        position = [column.name for column in self.positions]
        keys = [name for name in (subject, visit) if name]
        check_table(X, self.names + position + keys)
        check_filled(X, position + keys)
        scan, first = distinct(X, keys + self.names) if keys or position or not fitting else (np.arange(len(X)),) * 2
        place, seen = distinct(X, position)
        scans = X.iloc[first]
        return Rows(
            encode(self.covariates, scans, np.bincount(scan)),
            encode(self.positions, X.iloc[seen], np.bincount(place)),
            scan,
            place,
            pd.factorize(scans[subject], sort=True)[0] if subject else np.arange(len(scans)),
            pd.factorize(scans[visit], sort=True)[0] if visit else np.zeros(len(scans), dtype=int),
        )

    def places(self, at: Any) -> pd.DataFrame:
        """The `at` of a method as a table of positions. Without a position it has one row and no column."""
        names = [column.name for column in self.positions]
        if bool(names) == (at is None):
            raise ValueError(f"Give at=, values of {listing(names)}." if names else "This atlas has no position.")
        if at is None:
            return pd.DataFrame(index=[0])
        if not isinstance(at, pd.DataFrame):
            if len(names) > 1 and np.shape(at)[-1:] != (len(names),):
                raise ValueError(f"at must have one column for each of {listing(names)}.")
            at = pd.DataFrame(np.reshape(np.asarray(at), (-1, len(names))), columns=names)
        check_table(at, names)
        check_filled(at, names)
        return at[names].reset_index(drop=True)


def encode(columns: Sequence[Column], table: pd.DataFrame, repeats: NDArray | None = None) -> NDArray:
    """Columns side by side in the model's units. `repeats` says how many rows each row stands for."""
    values = np.empty((len(table), len(columns)))
    for k, column in enumerate(columns):
        values[:, k] = column.encode(table[column.name])
        if (far := column.outside(values[:, k])).any():
            low, high = column.decode(np.array([column.low, column.high]))
            warn(
                f"{far.sum() if repeats is None else repeats[far].sum()} rows have {column.name!r} well outside "
                f"the training range of {low:g} to {high:g}. Their results are extrapolated; check the units."
            )
    return values
