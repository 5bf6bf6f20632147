"""Folders of images with masks or particles: a user's own, and the hippocampus cohort."""

import os
import re
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lucid.checks import listing, warn
from lucid.data.shape_cohort import ShapeCohort
from lucid.io.download import fetch, local_folder
from lucid.io.images import read_image, read_particles
from lucid.splits import subject_folds
from lucid.surfaces import Mesh, mask_surface, share_outside, triangulate
from lucid.volumes import resample

HIPPOCAMPUS = "Task04_Hippocampus"
HIPPOCAMPUS_URL = f"https://msd-for-monai.s3-us-west-2.amazonaws.com/{HIPPOCAMPUS}.tar"
HIPPOCAMPUS_MD5 = "md5:9d24dba78a72977dbd1d2e110310f31b"
IMAGE = r"\.(nii|nii\.gz|nrrd|nhdr)"
_PADDED = np.eye(4) - np.outer([1, 1, 1, 0], [0, 0, 0, 1])  # so that a mask ends where its file does

Folder = str | os.PathLike[str]


def files_by_name(folder: Folder, ending: str) -> dict[str, Path]:
    """A folder's files by their name without the ending. Hidden ones, such as macOS's ._*, are passed over."""
    if not (folder := Path(folder).expanduser()).is_dir():
        raise FileNotFoundError(f"There is no folder {folder}.")
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if match := re.fullmatch(rf"([^.].*?){ending}", path.name, re.IGNORECASE):
            if match[1] in files:
                raise ValueError(f"{folder} holds both {files[match[1]].name} and {path.name}. Keep one.")
            files[match[1]] = path
    return files


def _particle_files(folder: Folder) -> dict[str, Path]:
    own, world = (
        files_by_name(folder, r"(?<!_world)(?<!_local)(_local)?\.particles"),
        files_by_name(folder, r"_world\.particles"),
    )
    if only_world := [name for name in world if name not in own]:
        warn(f"{listing(only_world, 3)} have only world particles. They fit only images that were aligned alike.")
    return world | own


def _subjects(ids: list[str], pattern: str | None) -> list[str]:
    try:
        matches = [re.search(pattern or ".+", name) for name in ids]
    except re.error as error:
        raise ValueError(f"subject_pattern {pattern!r} is not a regular expression: {error}.") from error
    if unmatched := [name for name, match in zip(ids, matches, strict=True) if not match]:
        raise ValueError(f"subject_pattern {pattern!r} is not found in {listing(unmatched, 3)}.")
    return [match[0] for match in matches if match]


def read_shape_folder(
    images: Folder, *, masks: Folder | None = None, particles: Folder | None = None, subject_pattern: str | None = None
) -> ShapeCohort:
    """Pair the images in a folder with the masks, or the ShapeWorks particles, of the same name.

    `subject_pattern` is a regular expression for the part of a name that identifies the person. A fifth of the
    people is held out.
    """
    if (masks is None) == (particles is None):
        raise ValueError("Give a folder of masks or a folder of particles, and not both.")
    scans, shapes = (
        files_by_name(images, IMAGE),
        files_by_name(masks, IMAGE) if masks else _particle_files(particles or ""),
    )
    ids = [name for name in scans if name in shapes]
    if not ids:
        raise ValueError(
            f"No image has a shape of the same name. The images in {images} are {listing(scans, 3)}, and the shapes "
            f"in {masks or particles} are {listing(shapes, 3)}."
        )
    if alone := sorted(scans.keys() ^ shapes.keys()):
        warn(f"{len(alone)} images or shapes have no partner of the same name, and are left out: {listing(alone, 5)}.")
    subjects = _subjects(ids, subject_pattern)
    volumes, affines = zip(*(read_image(scans[name]) for name in ids), strict=True)
    given: dict[str, Any] = {}
    if masks:
        surfaces, solids = zip(*map(_read_mask, [shapes[name] for name in ids], volumes, affines), strict=True)
        given = {"masks": list(solids)}
    else:
        points = [read_particles(shapes[name]) for name in ids]
        for name, own in zip(ids, points, strict=True):
            if len(own) != len(points[0]):
                raise ValueError(
                    f"Point counts differ: {shapes[name].name} has {len(own)} and {shapes[ids[0]].name} has "
                    f"{len(points[0])}. Particles correspond only if one optimisation made them all."
                )
        given = {"points": np.array(points), "faces": triangulate(np.mean(points, axis=0))}
        surfaces = tuple(Mesh(own, given["faces"]) for own in points)
    for name, volume, affine, surface in zip(ids, volumes, affines, surfaces, strict=True):
        if (share := share_outside(surface.vertices, volume.shape, affine)) > 0.05:
            advice = "Check its origin." if masks else "World particles are aligned to the cohort: use the local ones."
            raise ValueError(f"{share:.0%} of {shapes[name].name} lies outside {scans[name].name}. {advice}")
    return ShapeCohort(
        title=f"Images in {Path(images).name}",
        ids=np.array(ids),
        subjects=np.array(subjects),
        images=list(volumes),
        affines=np.array(affines),
        surfaces=list(surfaces),
        test=subject_folds(subjects) == 0,
        **given,
    )


def _read_mask(path: Path, image: NDArray, grid: NDArray) -> tuple[Mesh, NDArray]:
    """A mask's surface, and the mask on its image's voxels."""
    mask, affine = read_image(path)
    try:
        return mask_surface(mask, affine), resample(np.pad(mask > 0, 1), affine @ _PADDED, grid, image.shape) > 0.5
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _hippocampus_folder() -> Path:
    if folder := local_folder(HIPPOCAMPUS):
        return folder
    try:
        (archive,) = fetch(HIPPOCAMPUS, {f"{HIPPOCAMPUS}.tar": (HIPPOCAMPUS_URL, HIPPOCAMPUS_MD5)})
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error}\nUnpack it, so that {HIPPOCAMPUS}/ holds imagesTr and labelsTr.") from error
    if not (folder := archive.with_suffix("")).is_dir():
        with tempfile.TemporaryDirectory(dir=archive.parent) as partial, tarfile.open(archive) as tar:
            tar.extractall(partial, filter="data")
            (Path(partial) / HIPPOCAMPUS).rename(folder)
    return folder


def load_hippocampus() -> ShapeCohort:
    """The 260 MRI crops with masks of the Medical Segmentation Decathlon, from LUCID_DATA or by download.

    Cases 2k - 1 and 2k are taken to be person k, and every fifth person is held out.
    """
    folder = _hippocampus_folder()
    cohort = read_shape_folder(folder / "imagesTr", masks=folder / "labelsTr")
    people = np.array([(int(name[-3:]) + 1) // 2 for name in cohort.ids])
    credit = "Medical Segmentation Decathlon, Vanderbilt University Medical Center; Simpson et al. 2019. CC BY-SA 4.0."
    return replace(cohort, title="Hippocampus MRI", subjects=people, test=people % 5 == 0, notes=[credit])
