"""Tables that are safe to open in a spreadsheet."""

from pathlib import Path
from typing import Any

import pandas as pd

from lucid.files import replacing


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula, with an apostrophe before it."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_csv(path: Path, table: pd.DataFrame, index: bool = True) -> None:
    """Write a table in which all text stays text. The byte order mark lets Excel recognise the UTF-8."""
    safe = table.apply(lambda cells: cells if cells.dtype.kind in "biuf" else cells.astype(object).map(_inert))
    safe = safe.rename(index=_inert, columns=_inert).rename_axis(index=_inert, columns=_inert)
    with replacing(path) as partial:
        safe.to_csv(partial, index=index, encoding="utf-8-sig", float_format="%.9g")
