"""The cells of one sheet of an Excel or OpenDocument workbook.

pandas fills the whole rectangle up to a sheet's last cell. One stray space in the far corner makes that 17 billion
cells, from a file of 5 kB. So an .xlsx sheet is read cell by cell, and an .ods sheet is measured first. An .xls sheet
is too small for it to matter.
"""

import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from lucid.checks import listing, suggestion, warn
from lucid.io import limits

PEEK_ROWS = 50  # an Excel sheet with nothing in these counts as empty


class Extent(NamedTuple):
    """The rectangle from a sheet's first cell to its last filled row and column."""

    rows: int
    columns: int


def read_workbook(path: Path, sheet: str | None) -> pd.DataFrame:
    """The named sheet, or else the first that is filled. Rows and columns are labelled by their place, from 0."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
        limits.check_size(path, unpacked, limits.MAX_BYTES, "bytes when unpacked")

    with pd.ExcelFile(path) as workbook:
        if workbook.engine == "odf":
            _empty_blank_cells(workbook.book)
        name = _choose_sheet(path, workbook, sheet)
        if workbook.engine == "openpyxl":
            return _read_xlsx_sheet(path, workbook.book[name])
        if workbook.engine == "odf":
            _check_extent(path, _ods_extent(workbook, name))
        return pd.read_excel(workbook, name, header=None, dtype=object, na_filter=False)


def _choose_sheet(path: Path, workbook: pd.ExcelFile, sheet: str | None) -> str:
    names = workbook.sheet_names
    if sheet is not None:
        if sheet not in names:
            raise ValueError(f"It has no sheet {sheet!r}, only {listing(names)}.{suggestion(sheet, names)}")
        return sheet
    filled = [name for name in names if _is_filled(workbook, name)]
    if len(filled) > 1:
        warn(f"{path.name} has the sheets {listing(filled)}, and only the first is read.")
    return filled[0] if filled else names[0]


def _is_filled(workbook: pd.ExcelFile, name: str) -> bool:
    if workbook.engine == "odf":
        return _ods_extent(workbook, name).rows > 0
    return pd.read_excel(workbook, name, header=None, nrows=PEEK_ROWS).size > 0


def _check_extent(path: Path, extent: Extent) -> None:
    if extent.rows * extent.columns > limits.MAX_SHEET_CELLS:
        raise ValueError(
            f"{path} has cells in {extent.rows:,} rows and {extent.columns:,} columns, and the limit is "
            f"{limits.MAX_SHEET_CELLS:,} cells. Delete what lies below and beside the table, or copy it to a new sheet."
        )


def _read_xlsx_sheet(path: Path, sheet: Any) -> pd.DataFrame:
    """Only those rows and columns of an openpyxl sheet that hold something. An error such as #N/A is nothing."""
    sheet.reset_dimensions()  # the stated ones would pad each row to the far corner
    columns: defaultdict[int, dict[int, Any]] = defaultdict(dict)
    for row_index, row in enumerate(sheet.rows):
        for column_index, cell in enumerate(row):
            if cell.value is not None and cell.data_type != "e":
                columns[column_index][row_index] = cell.value

    rows = sorted(set().union(*columns.values()))
    _check_extent(path, Extent(len(rows), len(columns)))
    filled = {index: _xlsx_column(columns[index], rows) for index in sorted(columns)}
    return pd.DataFrame(filled, index=rows, dtype=object)


def _xlsx_column(values_by_row: dict[int, Any], rows: list[int]) -> list[Any]:
    """A column's values in the given rows. As in pandas, TRUE and 1 both take the form of whichever comes first."""
    first_forms: dict[Any, Any] = {}
    values = [values_by_row.get(row) for row in rows]
    return [first_forms.setdefault(value, value) for value in values]


def _empty_blank_cells(document: Any) -> None:
    """Make the cells of an odfpy document that hold only spaces empty, in place, for pandas then passes over them."""
    from odf.table import TableCell

    for cell in document.getElementsByType(TableCell):
        if _ods_attribute(cell, "office", "value-type") == "string" and not str(cell).strip():
            cell.removeAttribute("valuetype")


def _ods_extent(workbook: pd.ExcelFile, name: str) -> Extent:
    """How far an OpenDocument sheet is filled. Its file stores a run of equal rows or cells once, with a count."""
    from odf.table import Table, TableRow

    sheet = workbook.book.getElementsByType(Table)[workbook.sheet_names.index(name)]
    extent = Extent(0, 0)
    rows = 0
    for row in sheet.getElementsByType(TableRow):
        rows += int(_ods_attribute(row, "table", "number-rows-repeated") or 1)
        width = _ods_row_width(row)
        if width:
            extent = Extent(rows, max(width, extent.columns))
    return extent


def _ods_row_width(row: Any) -> int:
    """The number of columns up to a row's last filled cell."""
    cells = [node for node in row.childNodes if node.nodeType == node.ELEMENT_NODE]
    width = 0
    columns = 0
    for cell in cells:
        columns += int(_ods_attribute(cell, "table", "number-columns-repeated") or 1)
        if _ods_attribute(cell, "office", "value-type"):
            width = columns
    return width


def _ods_attribute(element: Any, namespace: str, name: str) -> str | None:
    return element.getAttrNS(f"urn:oasis:names:tc:opendocument:xmlns:{namespace}:1.0", name)
