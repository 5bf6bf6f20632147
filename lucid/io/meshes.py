"""Surfaces in files: ShapeWorks' particles and VTK meshes, both in LPS."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from lucid.files import replacing
from lucid.io.coordinates import swap_lps_and_ras
from lucid.surfaces import Mesh

MAX_PARTICLE_MEGABYTES = 32  # about a million points
COORDINATE_FORMAT = "%.6f"
CHARACTERS_SHOWN = 60  # of a faulty line

_VTK_HEADER = "# vtk DataFile Version 3.0\nlucid SPACE=LPS\nASCII\nDATASET POLYDATA\n"


def read_particles(path: str | os.PathLike[str]) -> NDArray:
    """The points (M, 3) of a ShapeWorks .particles file, in RAS."""
    if Path(path).stat().st_size > MAX_PARTICLE_MEGABYTES * 2**20:
        raise ValueError(f"{path} is larger than the limit for particles, {MAX_PARTICLE_MEGABYTES} MB.")
    lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    points = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        point = _parse_point(line)
        if point is None:
            start = line[:CHARACTERS_SHOWN]
            raise ValueError(f"{path}, line {number}: expected three numbers with spaces between, not {start!r}.")
        points.append(point)
    if not points:
        raise ValueError(f"{path} holds no points.")
    return swap_lps_and_ras(points)


def _parse_point(line: str) -> list[float] | None:
    """A line's three finite numbers, or None if it holds anything else."""
    try:
        point = [float(word) for word in line.split()]
    except ValueError:
        return None
    return point if len(point) == 3 and np.isfinite(point).all() else None


def write_particles(path: str | os.PathLike[str], points: NDArray) -> None:
    """Write RAS points (M, 3) as ShapeWorks' local particles."""
    with replacing(path) as partial:
        np.savetxt(partial, swap_lps_and_ras(points), COORDINATE_FORMAT)


def write_mesh(path: str | os.PathLike[str], mesh: Mesh, values: Mapping[str, NDArray]) -> None:
    """Write a .vtk surface with named values at its vertices, for ShapeWorks, Slicer or ParaView."""
    n_vertices = len(mesh.vertices)
    n_faces = len(mesh.faces)
    with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        file.write(_VTK_HEADER)
        _write_section(file, f"POINTS {n_vertices} double", swap_lps_and_ras(mesh.vertices), COORDINATE_FORMAT)
        # A face takes four numbers: how many corners it has, and which they are.
        _write_section(file, f"POLYGONS {n_faces} {4 * n_faces}", mesh.faces, "3 %d %d %d")
        file.write(f"POINT_DATA {n_vertices}\nFIELD FieldData {len(values)}\n")
        for name, column in values.items():
            one_word = "_".join(name.split())
            _write_section(file, f"{one_word} 1 {len(column)} double", column, "%.6g")


def _write_section(file: TextIO, heading: str, rows: NDArray, row_format: str) -> None:
    file.write(f"{heading}\n")
    np.savetxt(file, rows, row_format)
