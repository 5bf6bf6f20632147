"""From a table's file to its raw cells, whatever the format."""

from pathlib import Path

import pandas as pd

from lucid.checks import optional
from lucid.io import limits
from lucid.io.delimited import RawTable, read_delimited
from lucid.io.workbooks import read_workbook

# The bytes with which each format starts.
_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"  # .xlsx and .ods
_XLS = b"\xd0\xcf\x11\xe0"


def read_cells(path: Path, sheet: str | None = None) -> RawTable:
    """Every cell of a file. The format is told by the content, and not by the ending.

    Only a Parquet file's columns have their names yet.
    """
    if not path.is_file():
        raise FileNotFoundError(f"There is no table at {path}. Relative paths start at the folder that you run in.")
    limits.check_size(path, path.stat().st_size, limits.MAX_BYTES, "bytes")
    with path.open("rb") as file:
        signature = file.read(len(_PARQUET))
    is_workbook = signature in (_ZIP, _XLS)
    if sheet and not is_workbook:
        raise ValueError(f"{path} is no workbook, so it has no sheet {sheet!r}.")

    try:
        if is_workbook:
            return RawTable(read_workbook(path, sheet))
        if signature == _PARQUET:
            return RawTable(_read_parquet(path))
        return read_delimited(path)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each engine has its own ways to say that a file is damaged
        names_the_file = str(path) in str(error)
        raise ValueError(str(error) if names_the_file else f"{path} can't be read: {error}") from error


def _read_parquet(path: Path) -> pd.DataFrame:
    metadata = optional("pyarrow.parquet", "tables").read_metadata(path)
    limits.check_size(path, metadata.num_rows, limits.MAX_ROWS, "rows")
    limits.check_size(path, metadata.num_columns, limits.MAX_COLUMNS, "columns")
    table = pd.read_parquet(path)
    if any(table.index.names):  # an index with a name is a column, such as the ids
        table = table.reset_index()
    return table.reset_index(drop=True).rename(columns=str)
