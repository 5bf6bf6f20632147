"""Workbooks and Parquet files."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P
from pandas.testing import assert_frame_equal

from lucid import read_table

ROWS = [["id", "age"], ["a", "1"], ["b", "2"]]
LAST_ROW = 1_048_576
LAST_COLUMN = 16_384


@pytest.mark.parametrize("ending", ["xlsx", "ods", "parquet"])
def test_workbooks_and_parquet(ending, tmp_path):
    table = pd.DataFrame({"id": ["007", "070", "700"], "sex": ["M", "F", np.nan], "y": [1.234, np.nan, 2.0]})
    path = tmp_path / f"t.{ending}"
    if ending == "parquet":
        table.set_index("id").to_parquet(path)
    else:
        table.to_excel(path, index=False, startrow=2, startcol=1)
    assert_frame_equal(read_table(path), table)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="can't be read"):
        read_table(path)


def test_sheets(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        for k, name in enumerate(["Controls", "Patients"]):
            pd.DataFrame({"y": [k]}).to_excel(book, sheet_name=name, index=False)
    with pytest.warns(UserWarning, match="only the first is read"):
        assert read_table(path)["y"].item() == 0
    assert read_table(path, sheet="Patients")["y"].item() == 1
    with pytest.raises(ValueError, match="Did you mean 'Patients'"):
        read_table(path, sheet="patient")


def xlsx_with_far_cell(path, text):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.active.cell(LAST_ROW, LAST_COLUMN, text)
    book.save(path)


def ods_row(texts, skipped=0):
    row = TableRow()
    if skipped:
        row.addElement(TableCell(numbercolumnsrepeated=skipped))
    for text in texts:
        cell = TableCell(valuetype="string")
        cell.addElement(P(text=text))
        row.addElement(cell)
    return row


def ods_with_far_cell(path, text):
    sheet = Table(name="Sheet")
    for row in ROWS:
        sheet.addElement(ods_row(row))
    sheet.addElement(TableRow(numberrowsrepeated=LAST_ROW - len(ROWS) - 1))
    sheet.addElement(ods_row([text], skipped=LAST_COLUMN - 1))
    book = OpenDocumentSpreadsheet()
    book.spreadsheet.addElement(sheet)
    book.save(path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (xlsx_with_far_cell, "row 1048576 has more cells.*column 16384"),
        (ods_with_far_cell, "1,048,576 rows and 16,384"),
    ],
)
def test_a_cell_in_the_far_corner_is_passed_over_if_blank_and_named_if_not(write, message, tmp_path):
    write(tmp_path / "far", " ")
    assert read_table(tmp_path / "far").to_dict("list") == {"id": ["a", "b"], "age": [1, 2]}
    write(tmp_path / "far", "note")
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "far")
