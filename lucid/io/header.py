"""Find a table's header among its raw cells, and name the columns by it."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lucid.checks import warn
from lucid.io.cells import Cell, decimal_marks, is_number, tidy
from lucid.io.delimited import HEAD_LINES, RawTable


class Row(NamedTuple):
    """One of a file's first rows: its place from 0, and its tidy cells by their column."""

    place: int
    cells: dict[int, Cell]

    @property
    def number(self) -> int:
        """As a spreadsheet or an editor counts it."""
        return self.place + 1

    @property
    def filled(self) -> int:
        return sum(cell is not None for cell in self.cells.values())


def named_columns(path: Path, raw: RawTable) -> pd.DataFrame:
    """The rows below the header, under the header's names. A column that has cells but no name is "column N"."""
    cells = raw.cells
    if cells.size and all(isinstance(name, str) for name in cells):  # Parquet
        return cells

    header = _find_header(path, _filled_rows(cells))
    body = cells.loc[header.place + 1 :]
    names = {column: str(name) for column, name in header.cells.items() if name is not None}
    unnamed = [column for column in body if column not in names and _is_filled(body[column]).any()]
    beyond_names = [column for column in unnamed if column > max(names)]
    if beyond_names and _has_row_names(raw, header, body):
        return _with_row_names(path, list(names.values()), body)
    if beyond_names:
        column = beyond_names[0]
        row = _is_filled(body[column]).idxmax()
        raise ValueError(
            f"{path}, row {row + 1} has more cells than the header has names. Name column {column + 1}, or put "
            "quotes around cells that hold the delimiter."
        )

    kept = sorted([*names, *unnamed])
    return body[kept].set_axis([names.get(column, _default_name(column)) for column in kept], axis=1)


def _default_name(column: int) -> str:
    return f"column {column + 1}"


def _is_filled(column: pd.Series) -> pd.Series:
    return column.map(tidy).notna()


def _filled_rows(cells: pd.DataFrame) -> list[Row]:
    """Those of the file's first rows that are not blank."""
    head = cells.loc[: HEAD_LINES - 1]
    columns = head.columns.tolist()
    rows = []
    for place, raw_cells in zip(head.index, head.to_numpy(), strict=True):
        rows.append(Row(place, dict(zip(columns, map(tidy, raw_cells), strict=True))))
    return [row for row in rows if row.filled]


def _find_header(path: Path, rows: list[Row]) -> Row:
    """The first row that is about as full as the data below it, which a title is not."""
    if len(rows) < 2:
        raise ValueError(f"{path} holds no table: it needs a header and a row of data.")
    fullest = max(row.filled for row in rows)
    header, *below = [row for row in rows if _columns_named(row, fullest) > fullest / 2]
    for row in below:  # a long title is followed by a fuller row of words
        if row.filled <= _columns_named(header, fullest) or any(map(is_number, row.cells.values())):
            break
        header = row

    if all(cell is None or is_number(cell) for cell in header.cells.values()):
        raise ValueError(f"{path} has no header: row {header.number} holds only numbers. Add a row of column names.")
    titles = sum(row.place < header.place for row in rows)
    if titles:
        warn(f"{path.name}: the header is row {header.number}, and the {titles} filled rows above it are passed over.")
    return header


def _columns_named(row: Row, fullest: int) -> int:
    """How many columns a row would name as the header. The blank that pandas writes above its index counts."""
    lacks_only_the_first = row.cells.get(0) is None and row.filled == fullest - 1
    return fullest if lacks_only_the_first else row.filled


def _has_row_names(raw: RawTable, header: Row, body: pd.DataFrame) -> bool:
    """Whether each row starts with a name of its own, for which the header has no cell, as R's `write.table` has it."""
    if raw.delimiter is None or header.place >= len(raw.row_lengths):
        return False
    width = body.shape[1]
    header_is_one_short = raw.row_lengths[header.place] == header.filled == width - 1
    row_lengths = {length for length in raw.row_lengths[header.place + 1 :] if length > 1}
    if not header_is_one_short or row_lengths != {width}:
        return False

    row_names = body[0].map(tidy).dropna()
    if raw.delimiter == ",":
        # A comma within a name, or a decimal comma, also makes each row one cell too long.
        first_cells = body.iloc[:HEAD_LINES].to_numpy().ravel()
        has_decimal_point = any(decimal_marks(tidy(cell)) == "." for cell in first_cells)
        return has_decimal_point and _counts_rows(row_names)
    return row_names.is_unique


def _counts_rows(row_names: pd.Series) -> bool:
    """Whether the names only number the rows, from 1 as in R or from 0 as in pandas."""
    numbers = [str(number) for number in range(len(row_names) + 1)]
    return row_names.tolist() in (numbers[1:], numbers[:-1])


def _with_row_names(path: Path, names: list[str], body: pd.DataFrame) -> pd.DataFrame:
    """Give the header's names to the columns after the first. The first is kept unless it only numbers the rows."""
    notice = f"{path.name}: the header is one name short, so the first column is taken for row names, as R writes them"
    if _counts_rows(body[0].map(tidy).dropna()):
        warn(f"{notice}. They only number the rows, and are passed over.")
        return body.iloc[:, 1:].set_axis(names, axis=1)
    warn(f"{notice}. It is called {_default_name(0)!r}.")
    return body.set_axis([_default_name(0), *names], axis=1)
