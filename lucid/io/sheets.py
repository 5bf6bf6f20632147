"""From a table's file to its raw cells, whatever the format, encoding and delimiter."""

import codecs
import csv
import io
import re
import zipfile
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from lucid.checks import listing, optional, suggestion, warn

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 2**31, 20_000_000, 20_000
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def _limit(path: Path, count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"{path} has {count:,} {what}, and the limit is {most:,}. Save only the part that you need.")


def _decode(path: Path) -> str:
    with path.open("rb") as file:
        _limit(path, sum(block.count(b"\n") for block in iter(lambda: file.read(2**22), b"")) - 1, MAX_ROWS, "rows")
    raw = path.read_bytes()
    for encoding in [name for mark, name in _MARKS.items() if raw.startswith(mark)] or ["utf-8-sig", "cp1252"]:
        try:
            if "\0" not in (text := raw.decode(encoding)):
                return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
        except UnicodeDecodeError:
            continue
    raise ValueError(f"{path} is not a table that lucid reads. Save it as CSV in UTF-8, as Excel or as Parquet.")


def _delimiter(head: str) -> str:
    """The mark that splits most lines alike, into cells that hold no other mark. A decimal comma is none."""

    def fit(mark: str) -> float:
        rows = [row for row in csv.reader(head.split("\n"), delimiter=mark) if "".join(row).strip()]
        alike = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
        stray = [bool(re.search(r'[\t;|"]|(?<!\d),|,(?!\d)', cell.strip())) for row in rows for cell in row]
        return alike and alike / len(rows) * (1.1 - sum(stray) / len(stray))

    best = max("\t;|,", key=fit)
    return best if fit(best) else ","


def _delimited(path: Path) -> tuple[pd.DataFrame, str]:
    text = _decode(path)
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to name the delimiter
        text = text[hint.end() - 1 :]
    head = "".join(islice(io.StringIO(text[: 2**23]), 200))
    mark = hint[1] if hint else _delimiter(head)
    width = max(map(len, csv.reader(io.StringIO(head), delimiter=mark)), default=0)
    _limit(path, width, MAX_COLUMNS, "columns")
    options = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    return pd.read_csv(io.BytesIO(text.encode()), sep=mark, names=range(max(width, 1)), **options), mark


def _workbook(path: Path, sheet: str | None) -> pd.DataFrame:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _limit(path, sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes when unpacked")
    with pd.ExcelFile(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            known = book.sheet_names
            raise ValueError(f"It has no sheet {sheet!r}, only {listing(known)}.{suggestion(sheet, known)}")
        names = (
            [sheet] if sheet else [n for n in book.sheet_names if pd.read_excel(book, n, header=None, nrows=50).size]
        )
        if len(names) > 1:
            warn(f"{path.name} has the sheets {listing(names)}, and only the first is read.")
        return pd.read_excel(book, names[0] if names else 0, header=None, dtype=object, na_filter=False)


def _parquet(path: Path) -> pd.DataFrame:
    facts = optional("pyarrow.parquet", "tables").read_metadata(path)
    _limit(path, facts.num_rows, MAX_ROWS, "rows")
    _limit(path, facts.num_columns, MAX_COLUMNS, "columns")
    table = pd.read_parquet(path)
    return (table.reset_index() if any(table.index.names) else table).reset_index(drop=True).rename(columns=str)


def read_cells(path: Path, sheet: str | None = None) -> tuple[pd.DataFrame, Any]:
    """Every cell, indexed by its row number in the file, and the delimiter if there is one.

    Only a Parquet file's columns have their names yet. The format is told by the content, and not by the ending.
    """
    if not path.is_file():
        raise FileNotFoundError(f"There is no table at {path}. Relative paths start at the folder that you run in.")
    _limit(path, path.stat().st_size, MAX_BYTES, "bytes")
    with path.open("rb") as file:
        start = file.read(4)
    book, mark = start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), None
    if sheet and not book:
        raise ValueError(f"{path} is no workbook, so it has no sheet {sheet!r}.")
    try:
        if book or start == b"PAR1":
            cells = _workbook(path, sheet) if book else _parquet(path)
        else:
            cells, mark = _delimited(path)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each engine has its own ways to say that a file is damaged
        raise ValueError(str(error) if str(path) in str(error) else f"{path} can't be read: {error}") from error
    return cells.set_axis(cells.index + 1), mark
