"""From raw cells to a clean table: find the header, and decide what each column is. docs/tables.md has the rules."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.checks import check_choice, listing, suggestion, warn
from lucid.io.sheets import read_cells

EMPTY = {
    "",
    "na",
    "n/a",
    "n.a.",
    "n/d",
    "nan",
    "<na>",
    "null",
    "missing",
    "k.a.",
    ".",
    "-",
    "--",
    "\u2013",
    "\u2014",
    "?",
}
_SUMMARIES = {"mean", "average", "median", "sd", "sum", "total", "mittelwert", "summe"}
_ERROR = re.compile(r"#(N/?[ADV]|N/D|[A-Z/0]+[!?])")  # a spreadsheet's #N/A, #DIV/0! and their translations
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other} '\u2019]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?", re.ASCII
    )
    for mark, other in (".,", ",.")
}
_ID = re.compile(r"0\d+|\d{16,}")  # as a number, this would lose digits
_QUANTITY = re.compile(r"[<>≤≥~$€£]?=? ?[+-]?[\d.,]*\d ?(\D*)")


class Cells(NamedTuple):
    """A column as its distinct values, tidied, with None for empty; and each row's value."""

    values: list[Any]
    codes: NDArray


def _tidy(cell: Any) -> Any:
    """A finite number, or text without stray spaces, or None."""
    if pd.isna(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return str(cell).upper()
    if isinstance(cell, Real) and np.isfinite(float(cell)):
        return int(cell) if float(cell).is_integer() else float(cell)  # type: ignore[call-overload]
    text = " ".join(str(cell).replace("\u2212", "-").replace("\u200b", "").replace("\ufeff", "").split())
    return (text if isinstance(cell, str) else text.removesuffix(" 00:00:00")) or None


def _distinct(column: pd.Series) -> Cells:
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return Cells([_tidy(value) for value in values], codes)


def _marks(value: Any) -> str:
    """The decimal marks under which a cell is a number."""
    return "".join(mark for mark, rule in _NUMBER.items() if rule.fullmatch(value)) if isinstance(value, str) else ".,"


def _empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and (value.lower() in EMPTY or bool(_ERROR.fullmatch(value))))


def _split_header(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    """Name the columns by the header: the first row that is about as full as the data below it."""
    rows = [[_tidy(cell) for cell in row] for row in cells.iloc[:200].to_numpy()]
    filled = [sum(cell is not None for cell in row) for row in rows]
    if sum(map(bool, filled)) < 2:
        raise ValueError(f"{path} holds no table: it needs a header and a row of data.")
    index = [
        row[0] is None and count + 1 == max(filled) for row, count in zip(rows, filled, strict=True)
    ]  # pandas' own
    k, *later = (k for k, count in enumerate(filled) if count and count + index[k] > max(filled) / 2)
    for below in later:  # a long title is followed by a fuller row of words
        if filled[below] <= filled[k] + index[k] or any(c is not None and _marks(c) for c in rows[below]):
            break
        k = below
    if all(cell is None or _marks(cell) for cell in rows[k]):
        raise ValueError(f"{path} has no header: row {cells.index[k]} holds only numbers. Add a row of column names.")
    if above := sum(map(bool, filled[:k])):
        warn(f"{path.name}: the header is row {cells.index[k]}, and the {above} filled rows above it are passed over.")
    names = [f"column {j + 1}" if name is None else str(name) for j, name in enumerate(rows[k])]
    body, last = cells.iloc[k + 1 :], max(j for j, name in enumerate(rows[k]) if name is not None)
    used = {j: body[j].map(_tidy).notna() for j, name in enumerate(rows[k]) if name is None}
    for j, own in used.items():
        if j > last and own.any():
            raise ValueError(
                f"{path}, row {own.idxmax()} has more cells than the header has names. Name column {j + 1}, or put "
                "quotes around cells that hold the delimiter."
            )
    return body.set_axis(names, axis=1).iloc[:, [j not in used or bool(used[j].any()) for j in range(len(names))]]


class Table:
    """A file's named columns, each typed only when it is asked for. Rows keep their numbers in the file."""

    def __init__(self, path: str | os.PathLike[str], sheet: str | None = None, decimal: str | None = None) -> None:
        if decimal is not None:
            check_choice("decimal", decimal, _NUMBER)
        self.path, self.decimal = Path(path).expanduser(), decimal
        cells, self.delimiter = read_cells(self.path, sheet)
        cells = (
            cells if all(isinstance(name, str) for name in cells) and cells.size else _split_header(self.path, cells)
        )
        if (twice := cells.columns[cells.columns.duplicated()]).size:
            raise ValueError(f"{self.path} has the column {listing(twice.unique())} more than once. Rename one.")
        columns = {name: _distinct(cells[name]) for name in cells}
        used = np.any([pd.notna(np.array(own.values, dtype=object))[own.codes] for own in columns.values()], axis=0)
        self.columns, self.rows = (
            {n: Cells(own.values, own.codes[used]) for n, own in columns.items()},
            cells.index[used],
        )
        if not used.any():
            raise ValueError(f"{self.path} has a header, but no rows.")
        first = next(iter(self.columns.values()))
        for row, label in zip(self.rows[-3:], (first.values[code] for code in first.codes[-3:]), strict=True):
            if str(label).casefold().rstrip(":") in _SUMMARIES:
                warn(f"{self.path.name}, row {row} starts with {label!r}. If it sums up the others, remove it.")

    def _cells(self, name: str) -> Cells:
        if name not in self.columns:
            raise ValueError(
                f"{self.path} has no column {name!r}.{suggestion(name, self.columns)} It has {listing(self.columns)}."
            )
        return self.columns[name]

    def _series(self, name: str, values: Sequence[Any], dtype: Any) -> pd.Series:
        return pd.Series(np.array(values, dtype=dtype)[self.columns[name].codes], self.rows, name=name)

    def _refuse(self, name: str, value: Any, problem: str) -> ValueError:
        row = self.rows[self._series(name, [own == value for own in self.columns[name].values], bool).argmax()]
        return ValueError(f"{self.path}, row {row}, column {name!r}: {value!r} {problem}")

    def text(self, name: str) -> pd.Series:
        """A column exactly as it is spelt, such as ids."""
        return self._series(name, [None if v is None else str(v) for v in self._cells(name).values], object)

    def categories(self, name: str) -> pd.Series:
        """A column of labels. Those that differ only in case take their commonest spelling, with a warning."""
        labels = self._series(name, [None if _empty(v) else str(v) for v in self._cells(name).values], object)
        usual: dict[str, str] = {}
        counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        merged = {label: usual.setdefault(label.casefold(), label) for label in counts.index}
        if changed := [f"{old!r} as {new!r}" for old, new in merged.items() if old != new]:
            warn(f"{self.path.name}, column {name!r}: read {', '.join(changed[:8])}.")
        return labels.map(merged).astype(object)

    def _mark(self, name: str, texts: dict[str, str]) -> str:
        """The decimal mark: the given one, or what this column shows, or else what the whole file shows."""
        shown = {marks: text for text, marks in texts.items() if len(marks) == 1}
        doubtful = [text for text, marks in texts.items() if len(marks) == 2 and re.search("[.,]", text)]
        if self.decimal or not (shown or doubtful):
            return self.decimal or "."
        if len(shown) == 2:
            raise self._refuse(name, shown[","], f"has a decimal comma, unlike {shown['.']!r}. Use one mark.")
        evidence = set(shown) or self._shown_elsewhere
        mark = next(iter(evidence)) if len(evidence) == 1 else None
        # Another column is believed that a mark is decimal. That it separates thousands, it takes a semicolon file.
        if mark and (shown or self.delimiter == ";" or all(mark in text for text in doubtful)):
            if not shown and mark not in doubtful[0]:
                warn(f"{self.path.name}, column {name!r}: {doubtful[0]!r} is read with a thousands mark.")
            return mark
        if evidence or self.delimiter == ";" or any("," in text for text in doubtful):
            raise self._refuse(
                name, doubtful[0], "could have a decimal or a thousands mark. Set decimal to '.' or ','."
            )
        return "."

    @cached_property
    def _shown_elsewhere(self) -> set[str]:
        """The decimal marks that columns of nothing but numbers show."""
        columns = ({_marks(v) for v in own.values[:5000] if not _empty(v)} for own in self.columns.values())
        return {marks for own in columns if "" not in own for marks in own if len(marks) == 1}

    def numbers(self, name: str) -> pd.Series:
        """A column of numbers. Any other cell that is not empty is an error."""
        values = [None if _empty(value) else value for value in self._cells(name).values]
        texts = {value: _marks(value) for value in values if isinstance(value, str)}
        mark = self._mark(name, texts)
        if bad := [text for text, marks in texts.items() if mark not in marks]:
            raise self._refuse(
                name,
                bad[0],
                "is not a number. Correct or empty such cells. If the column holds labels, declare it so.",
            )
        plain = str.maketrans({other: None for other in ".,' \u2019"} | {mark: "."})
        numbers = self._series(name, [float(v.translate(plain)) if isinstance(v, str) else v for v in values], float)
        return numbers.astype(np.int64) if (numbers.abs().lt(2**53) & (numbers % 1 == 0)).all() else numbers

    def column(self, name: str, ids: bool = True) -> pd.Series:
        """A column as what it seems to be. Mostly numbers, or many numbers with a unit, means numbers.

        With `ids`, whole numbers that would lose digits stay text.
        """
        every = self._cells(name).values
        values = [value for value in every if not _empty(value)]
        numeric = self._series(name, [np.nan if _empty(value) else bool(_marks(value)) for value in every], float)
        padded = ids and any(isinstance(value, str) and _ID.fullmatch(value) for value in values)
        if padded and not any(re.fullmatch(r"\d*[.,]\d+", str(value)) for value in values):
            return self.text(name).mask(numeric.isna())
        worded = values if numeric.min() == 0 else []
        units = [match[1] for value in worded if (match := _QUANTITY.fullmatch(str(value)))]
        measured = len(units) > max(10, 0.9 * len(values)) and len(set(units)) <= 3
        if measured or numeric.mean() > 0.5 or 2 * sum(bool(_marks(value)) for value in values) >= len(values):
            return self.numbers(name)
        if 2 * len(values) <= len(self.rows) or len(values) <= 10:
            return self.categories(name)
        return self.text(name).mask(numeric.isna())  # names, in which case may matter


def read_table(
    path: str | os.PathLike[str], *, sheet: str | None = None, text: Sequence[str] = (), decimal: str | None = None
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, OpenDocument or Parquet file, as people and spreadsheets save them.

    Titles, blank rows and stray spaces are passed over, `N/A` and its kin become NaN, and ids such as `007` stay text.
    Text in a numeric column, or a number that could be read in two ways, is a `ValueError` that names the cell.

    Args:
        path: The file.
        sheet: A workbook's sheet. By default the first that is filled.
        text: Columns to keep as they are spelt.
        decimal: "." or ",", for a file that leaves it in doubt.
    """
    table = Table(path, sheet, decimal)
    kept = {name: table.text(name) for name in ([text] if isinstance(text, str) else text)}
    columns = {name: kept[name] if name in kept else table.column(name) for name in table.columns}
    return pd.DataFrame({name: cells.infer_objects() for name, cells in columns.items()}).reset_index(drop=True)
