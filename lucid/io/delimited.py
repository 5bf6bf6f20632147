"""The cells of a text file: its encoding, its delimiter, and the split."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lucid.io import limits
from lucid.io.spaced import is_spaced_table, split_at_spaces

DELIMITERS = "\t;|,"  # of two that fit equally well the earlier wins, since commas also occur within cells
HEAD_LINES = 200  # the delimiter and the header are sought in these
HEAD_CHARACTERS = 2**23  # bounds that search if the lines are very long

_ENCODINGS = ["utf-8", "cp1252"]  # tried in this order, after the one that a byte order mark names
_BLOCK_BYTES = 2**22
_DOS_END_OF_FILE = "\x1a"
_EXCEL_HINT = re.compile(r'"?sep=(?P<delimiter>.)"?(?=\n)')
_STRAY_MARK = re.compile(r'[\t;|"]|(?<!\d),|,(?!\d)')  # a comma between digits may be a decimal comma
_STRAY_ALLOWANCE = 0.1  # keeps a delimiter's score above zero even if every cell holds a stray mark


class RawTable(NamedTuple):
    """Every cell of a file, by its row and column from 0, before any is tidied or taken for a name."""

    cells: pd.DataFrame
    delimiter: str | None = None
    row_lengths: Sequence[int] = ()  # how many cells, blank or not, each of a text file's first rows has


def read_delimited(path: Path) -> RawTable:
    """Split a text file into cells, all of which stay text."""
    limits.check_size(path, _count_lines(path) - 1, limits.MAX_ROWS, "rows")
    text = _decode(path)
    hint = _EXCEL_HINT.match(text)
    if hint:
        text = text[hint.end() :]  # its line stays, blank, so that the rows keep their numbers
    head = "".join(islice(io.StringIO(text[:HEAD_CHARACTERS]), HEAD_LINES))

    if not hint and is_spaced_table(head):
        return _split_spaced(path, text)
    delimiter = hint["delimiter"] if hint else find_delimiter(head)
    return _split_delimited(path, text, head, delimiter)


def _split_spaced(path: Path, text: str) -> RawTable:
    rows = split_at_spaces(path, text)
    row_lengths = [len(row) for row in rows]
    width = max(row_lengths)
    padded = [row + [""] * (width - len(row)) for row in rows]
    return RawTable(pd.DataFrame(padded, dtype=object), " ", row_lengths[:HEAD_LINES])


def _split_delimited(path: Path, text: str, head: str, delimiter: str) -> RawTable:
    row_lengths = [len(row) for row in csv.reader(io.StringIO(head), delimiter=delimiter)]
    width = max([1, *row_lengths])
    limits.check_size(path, width, limits.MAX_COLUMNS, "columns")
    cells = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=delimiter,
        names=range(width),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    return RawTable(cells, delimiter, row_lengths)


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        blocks = iter(partial(file.read, _BLOCK_BYTES), b"")
        return sum(block.count(b"\n") for block in blocks)


def _decode(path: Path) -> str:
    """A file's text, with a plain line feed at the end of each line."""
    from bs4 import UnicodeDammit  # not before it is needed, so that `import lucid` does without it

    content = path.read_bytes()
    if not content:  # the library would log that it replaced characters
        return ""
    decoded = UnicodeDammit(content, user_encodings=_ENCODINGS)
    text = decoded.unicode_markup or ""
    # Where the stated encodings fail, the library guesses another, or replaces bytes. Either could garble ids.
    stated = decoded.original_encoding in [decoded.detector.sniffed_encoding, *_ENCODINGS]
    guessed = decoded.contains_replacement_characters or not stated
    if (text and guessed) or "\0" in text:
        raise ValueError(f"{path} is not a table that lucid reads. Save it as CSV in UTF-8, as Excel or as Parquet.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip(_DOS_END_OF_FILE)


def find_delimiter(head: str) -> str:
    r"""The mark that splits most lines alike, into cells that hold no other mark. A comma if none splits any.

    >>> find_delimiter("Volumes, 2024\nid;volume\na;1,5\nb;2,5\n")
    ';'
    """
    # csv.Sniffer, which pandas uses, and CleverCSV each choose another mark for some tables that this reads, so
    # neither can take its place without changing how users' files are read.
    scores = {delimiter: _delimiter_score(head, delimiter) for delimiter in DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else ","


def _delimiter_score(head: str, delimiter: str) -> float:
    """The share of rows that split into the commonest number of cells, lowered by the share with a stray mark."""
    try:
        rows = [row for row in csv.reader(head.split("\n"), delimiter=delimiter) if "".join(row).strip()]
    except csv.Error:  # a wide table's whole line is too long for one cell
        return 0
    rows_by_length = Counter(len(row) for row in rows if len(row) > 1)
    if not rows_by_length:
        return 0
    share_alike = max(rows_by_length.values()) / len(rows)
    is_stray = [bool(_STRAY_MARK.search(cell.strip())) for row in rows for cell in row]
    share_stray = sum(is_stray) / len(is_stray)
    return share_alike * (1 + _STRAY_ALLOWANCE - share_stray)
