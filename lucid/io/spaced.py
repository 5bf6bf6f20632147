"""Tables with spaces between their cells, as R's `write.table` and many command-line tools write them.

A file with one column has spaces too, as in "New York", "12 kg" or "1 234". So it takes more evidence to split at
spaces than at any other delimiter.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lucid.io import limits
from lucid.io.cells import is_empty, is_number

MIN_SHARE_ALIKE = 0.75  # of the data rows. The others are then faults to report, and no sign of a single column

_QUOTED = re.compile(r'"[^"]*"')
_OTHER_DELIMITER = re.compile(r"[\t;|]|(?<!\d),|,(?!\d)")  # a comma between digits may be a decimal comma
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_SPACED_DATE = re.compile(rf"(\d\d?\.? (\d\d?\.|{_MONTH})|{_MONTH} \d\d?) \d{{2,4}}", re.IGNORECASE)

Row = list[str]


def is_spaced_table(head: str) -> bool:
    r"""Whether a file's first lines split at spaces into a header and rows that match it, with a column of numbers.

    >>> is_spaced_table("id  age\na   58.2\nb   36.0\n")
    True
    >>> is_spaced_table("body weight\n12 kg\n15 kg\n")
    False
    """
    lines = [line for line in head.split("\n") if line.strip()]
    if len(lines) < 2 or _has_other_delimiter(lines[-1]):  # spares most files the splitting
        return False
    try:
        rows = _split(lines)
    except csv.Error:  # a wide table's whole line is too long for one cell
        return False
    header, width = _find_header(rows)
    if width < 2 or any(_has_other_delimiter(line) for line in lines[header:]):
        return False

    names = rows[header]
    lacks_row_name = len(names) == width - 1 and len(names) > 1
    if len(names) != width and not lacks_row_name:
        return False
    body = rows[header + 1 :]
    alike = [row for row in body if len(row) == width]
    if not alike or len(alike) < MIN_SHARE_ALIKE * len(body):
        return False
    has_numbers = any(_holds_numbers(column) for column in zip(*alike, strict=True))
    return has_numbers and not _is_one_value_a_row(alike)


def split_at_spaces(path: Path, text: str) -> list[Row]:
    """The cells of each row. A title above the header stays in one piece."""
    rows = _split(text.split("\n"))
    header, width = _find_header(rows)
    limits.check_size(path, width, limits.MAX_COLUMNS, "columns")
    for index in range(header + 1, len(rows)):
        if len(rows[index]) not in (0, width):
            raise ValueError(
                f"{path}, row {index + 1} has {len(rows[index])} cells between spaces, and most rows have {width}. "
                "Write NA in each empty cell, and put quotes around cells that hold a space."
            )
    titles = [[" ".join(row)] for row in rows[:header]]
    return titles + rows[header:]


def _split(lines: list[str]) -> list[Row]:
    return list(csv.reader((line.strip() for line in lines), delimiter=" ", skipinitialspace=True))


def _has_other_delimiter(line: str) -> bool:
    unquoted = _QUOTED.sub("", line)
    return bool(_OTHER_DELIMITER.search(unquoted))


def _find_header(rows: list[Row]) -> tuple[int, int]:
    """The index of the header, and the usual length of a row of data. The header precedes the first such row."""
    filled = [index for index, row in enumerate(rows) if row]
    lengths = Counter(len(rows[index]) for index in reversed(filled))  # in a tie, the later rows are the data
    width = max(lengths, key=lengths.__getitem__)
    header = filled[0]
    for index in filled:
        if len(rows[index]) == width and any(map(is_number, rows[index])):
            break
        if len(rows[index]) in (width - 1, width) and not any(map(is_number, rows[index])):
            header = index
    return header, width


def _holds_numbers(column: Sequence[str]) -> bool:
    filled = [cell for cell in column if not is_empty(cell)]
    return bool(filled) and all(map(is_number, filled))


def _is_one_value_a_row(rows: list[Row]) -> bool:
    """Whether each row is better read whole: as "1 234", "3 May 2024", "3. 5. 2024", "12 kg" or "Patient 7"."""
    wholes = [" ".join(row) for row in rows]
    if all(is_number(whole) or _SPACED_DATE.fullmatch(whole) for whole in wholes):
        return True
    columns = list(zip(*rows, strict=True))
    repeated_words = [column for column in columns if len(set(column)) == 1 and not is_number(column[0])]
    return len(repeated_words) == len(columns) - 1
