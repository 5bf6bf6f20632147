"""What one cell of a table holds: nothing, a number, an id, or a quantity with its unit."""

import re
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

Cell = str | int | float | None

DECIMAL_MARKS = ".,"

# How people and programs write "no value", in lower case. "None" is not here, because it is also a category.
EMPTY_WORDS = {"na", "n/a", "n.a.", "n/d", "nan", "<na>", "null", "missing", "k.a."}
EMPTY_SIGNS = {"", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?"}
_EMPTY = EMPTY_WORDS | EMPTY_SIGNS
_SPREADSHEET_ERROR = re.compile(r"#(N/?[ADV]|N/D|[A-Z/0]+[!?])")  # #N/A, #DIV/0! and their translations

_ID = re.compile(r"0\d+|\d{16,}")
_QUANTITY = re.compile(r"[<>≤≥~$€£]?=? ?[+-]?[\d.,]*\d ?(?P<unit>\D*)")
_DOTTED_CODE = re.compile(r"\d+(\.\d+){2,}\.?")  # a date such as 31.03.2024, a version or a DICOM id


def _thousands_marks(decimal_mark: str) -> str:
    other_mark = DECIMAL_MARKS.replace(decimal_mark, "")
    return other_mark + " '\N{RIGHT SINGLE QUOTATION MARK}"


def _number_pattern(decimal_mark: str) -> re.Pattern[str]:
    point = re.escape(decimal_mark)
    grouped = rf"[1-9]\d{{0,2}}([{_thousands_marks(decimal_mark)}]\d{{3}})+"
    mantissa = rf"(\d+|{grouped})({point}\d*)?|{point}\d+"
    return re.compile(rf"[+-]?({mantissa})([eE][+-]?\d+)?", re.ASCII)


_NUMBER = {mark: _number_pattern(mark) for mark in DECIMAL_MARKS}
_TO_PYTHON = {mark: str.maketrans(mark, ".", _thousands_marks(mark)) for mark in DECIMAL_MARKS}


def tidy(raw: Any) -> Cell:
    """A cell as a finite number, as text without stray spaces, or as None if it is blank.

    >>> tidy("  New   York "), tidy(3.0), tidy(" "), tidy(pd.Timestamp("2024-03-31"))
    ('New York', 3, None, '2024-03-31')
    """
    if isinstance(raw, str):
        return _tidy_text(raw) or None
    if pd.isna(raw):
        return None
    if isinstance(raw, bool | np.bool_):
        return str(raw).upper()
    if isinstance(raw, Real) and np.isfinite(float(raw)):
        return int(raw) if float(raw).is_integer() else float(raw)  # type: ignore[call-overload]
    return _tidy_text(str(raw)).removesuffix(" 00:00:00") or None


def _tidy_text(text: str) -> str:
    text = text.replace("\N{MINUS SIGN}", "-")
    text = text.replace("\N{ZERO WIDTH SPACE}", "").replace("\N{BYTE ORDER MARK}", "")
    return " ".join(text.split())


def is_empty(cell: Cell) -> bool:
    """Whether a tidy cell is blank, or says that it has no value.

    >>> is_empty("N/A"), is_empty("#DIV/0!"), is_empty("None"), is_empty(-999)
    (True, True, False, False)
    """
    if isinstance(cell, str):
        return cell.lower() in _EMPTY or bool(_SPREADSHEET_ERROR.fullmatch(cell))
    return cell is None


def decimal_marks(cell: Cell) -> str:
    """The decimal marks under which a cell is a number: both, one or none.

    >>> [decimal_marks(cell) for cell in ("12", "1,234", "1,5", "1,234.5", "12 kg")]
    ['.,', '.,', ',', '.', '']
    """
    if cell is None:
        return ""
    if not isinstance(cell, str):
        return DECIMAL_MARKS
    return "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell))


def is_number(cell: Cell) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return bool(decimal_marks(cell))


def to_number(cell: Cell, decimal_mark: str) -> float | None:
    """The value of a cell that is None, or a number under this mark.

    >>> to_number("1.234,5", ",")
    1234.5
    """
    if isinstance(cell, str):
        return float(cell.translate(_TO_PYTHON[decimal_mark]))
    return cell


def is_id(cell: Cell) -> bool:
    """Whether a cell would lose digits as a number: its leading zeros, or those beyond a float's precision."""
    return isinstance(cell, str) and bool(_ID.fullmatch(cell))


def unit_of(cell: Cell) -> str | None:
    """The unit of a cell that reads as a measurement, which may be "". None for any other cell.

    >>> [unit_of(cell) for cell in ("12 kg", "<0.1", "S012", "31.03.2024")]
    ['kg', '', None, None]
    """
    text = str(cell)
    quantity = _QUANTITY.fullmatch(text)
    if quantity is None or _DOTTED_CODE.fullmatch(text):
        return None
    return quantity["unit"]
