"""Named points, from a table or from 3D Slicer's markups."""

import csv
import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from lucid.checks import listing
from lucid.io.tables import Table

_SIGNS = {"RAS": [1, 1, 1], "LPS": [-1, -1, 1]}
_NAMES = ("landmark", "label", "name")

Points = list[tuple[str, np.ndarray]]


def _json(text: str) -> Points:
    return [
        (point["label"], np.multiply(point["position"], _SIGNS[markup.get("coordinateSystem", "LPS")]))
        for markup in json.loads(text)["markups"]
        for point in markup["controlPoints"]
        if point.get("positionStatus", "defined") == "defined"
    ]


def _fcsv(text: str) -> Points:
    stated = re.search(r"#\s*CoordinateSystem\s*=\s*(\w+)", text)
    system = {"0": "RAS", "1": "LPS"}.get(stated[1], stated[1]) if stated else "RAS"
    rows = csv.reader(line for line in text.splitlines() if line.strip() and not line.startswith("#"))
    return [(row[11], np.array(row[1:4], dtype=float) * _SIGNS[system]) for row in rows]


def _table(path: Path) -> Points:
    table = Table(path)
    lowered = {name.lower(): name for name in table.columns}
    label = next((lowered[name] for name in _NAMES if name in lowered), None)
    for letters in ("xyz", "lps", "ras"):
        axes = [name for letter in letters for low, name in lowered.items() if re.match(rf"{letter}(\b|_)", low)]
        if label and len(axes) == 3:
            stated = [cell for low in lowered if "system" in low for cell in table.text(lowered[low]).dropna()]
            signs = _SIGNS["LPS" if "lps" in " ".join([letters, axes[0], *stated]).lower() else "RAS"]
            points = pd.concat(map(table.numbers, axes), axis=1)
            if "defined" in lowered:  # Slicer's table gives a skipped point as zeros
                points = points.where(table.numbers(lowered["defined"]) != 0, axis=0)
            placed = points.notna().any(axis=1)
            return list(zip(table.text(label)[placed], points[placed].to_numpy(float) * signs, strict=True))
    raise ValueError(f"{path} needs the columns landmark, x, y and z. It has {listing(table.columns)}.")


def read_landmarks(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A table of x, y and z in RAS mm, indexed by name, from a .mrk.json or .fcsv file or any table.

    A table's x, y and z are RAS, unless the columns are named as `x_lps`, or l, p and s. Points that were never placed
    are left out.
    """
    path = Path(path).expanduser()
    if parse := {".json": _json, ".fcsv": _fcsv}.get(path.suffix.lower()):
        try:
            points = parse(path.read_text("utf-8-sig"))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is cut short, or holds no 3D Slicer markups ({error}).") from error
    else:
        points = _table(path)
    if bad := [name for name, point in points if not name or not np.isfinite(point).all()]:
        raise ValueError(f"{path}: each landmark needs a name and three coordinates, unlike {listing(bad)}.")
    names = pd.Index([str(name).strip() for name, _ in points], name="landmark")
    return pd.DataFrame([point for _, point in points], names, ["x", "y", "z"])
