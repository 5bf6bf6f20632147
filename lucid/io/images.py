"""Image, particle and mesh files.

lucid's world coordinates are RAS millimetres. ITK, ShapeWorks and Slicer's mesh files use LPS, so the first two
axes change sign on the way in and out.
"""

import gzip
import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lucid.checks import optional
from lucid.files import replacing
from lucid.surfaces import Mesh

MAX_VOXELS = 2**29  # 512 x 512 x 2048
MAX_PARTICLE_BYTES = 2**25
_FLIP = np.array([-1.0, -1.0, 1.0])


def read_image(path: str | os.PathLike[str]) -> tuple[NDArray, NDArray]:
    """A NIfTI or NRRD volume as float32, and the 4 x 4 affine from its indices to RAS millimetres."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no image at {path}.")
    itk = optional("SimpleITK", "shape")
    reader = itk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        size = reader.GetSize()
        if len(size) != 3 or reader.GetNumberOfComponents() != 1:
            raise ValueError(f"{path} is not a 3D image with one value a voxel: its size is {size}.")
        if math.prod(size) > MAX_VOXELS:
            raise ValueError(f"{path} has {math.prod(size):,} voxels, and the limit is {MAX_VOXELS:,}. Crop it.")
        image = reader.Execute()
        if reader.HasMetaDataKey("vox_offset"):  # ITK reads a truncated NIfTI file without complaint
            offset, bits = (float(reader.GetMetaData(key)) for key in ("vox_offset", "bitpix"))
            with (gzip.open if str(path).lower().endswith(".gz") else open)(path, "rb") as file:
                if file.seek(0, os.SEEK_END) < offset + math.prod(size) * bits / 8:
                    raise EOFError
    except (RuntimeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut short, or is not a NIfTI or NRRD image.") from error
    affine = np.eye(4)
    affine[:3, :3] = _FLIP[:, None] * np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = _FLIP * image.GetOrigin()
    return itk.GetArrayFromImage(image).T.astype(np.float32), affine


def write_image(path: str | os.PathLike[str], voxels: NDArray, affine: NDArray) -> None:
    """Write a volume or mask as NIfTI or NRRD, by the path's ending. The reverse of `read_image`."""
    itk, spacing = optional("SimpleITK", "shape"), np.linalg.norm(affine[:3, :3], axis=0)
    image = itk.GetImageFromArray(voxels.T.astype(np.uint8 if voxels.dtype == bool else voxels.dtype))
    image.SetSpacing(spacing.tolist())
    image.SetOrigin((_FLIP * affine[:3, 3]).tolist())
    image.SetDirection((_FLIP[:, None] * affine[:3, :3] / spacing).ravel().tolist())
    with replacing(path) as partial:
        itk.WriteImage(image, str(partial), useCompression=True)


def read_particles(path: str | os.PathLike[str]) -> NDArray:
    """The points (M, 3) of a ShapeWorks .particles file, in RAS."""
    if Path(path).stat().st_size > MAX_PARTICLE_BYTES:
        raise ValueError(f"{path} is larger than the limit for particles, {MAX_PARTICLE_BYTES // 2**20} MB.")
    points = []
    for number, line in enumerate(Path(path).read_text("utf-8-sig", "replace").splitlines(), 1):
        try:
            point = [float(word) for word in line.split()]
        except ValueError:
            point = [math.nan]
        if point and (len(point) != 3 or not np.isfinite(point).all()):
            raise ValueError(f"{path}, line {number}: expected three numbers with spaces between, not {line[:60]!r}.")
        points += point
    if not points:
        raise ValueError(f"{path} holds no points.")
    return np.reshape(points, (-1, 3)) * _FLIP


def write_particles(path: str | os.PathLike[str], points: NDArray) -> None:
    """Write RAS points (M, 3) as ShapeWorks' local particles."""
    with replacing(path) as partial:
        np.savetxt(partial, points * _FLIP, "%.6f")


def write_mesh(path: str | os.PathLike[str], mesh: Mesh, values: Mapping[str, NDArray]) -> None:
    """Write a .vtk surface with named values at its vertices, for ShapeWorks, Slicer or ParaView."""
    with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        file.write("# vtk DataFile Version 3.0\nlucid SPACE=LPS\nASCII\nDATASET POLYDATA\n")
        np.savetxt(file, mesh.vertices * _FLIP, "%.6f", header=f"POINTS {len(mesh.vertices)} double", comments="")
        np.savetxt(
            file, mesh.faces, "3 %d %d %d", header=f"POLYGONS {len(mesh.faces)} {4 * len(mesh.faces)}", comments=""
        )
        file.write(f"POINT_DATA {len(mesh.vertices)}\nFIELD FieldData {len(values)}\n")
        for name, column in values.items():
            np.savetxt(file, column, "%.6g", header=f"{'_'.join(name.split())} 1 {len(column)} double", comments="")
