"""The hippocampus cohort of the Medical Segmentation Decathlon. docs/data.md gives its source and terms."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from lucid.data.folders import read_shape_folder
from lucid.data.shape_cohort import ShapeCohort
from lucid.io.archives import unpack_tar
from lucid.io.download import fetch, local_folder

HIPPOCAMPUS = "Task04_Hippocampus"
HIPPOCAMPUS_URL = f"https://msd-for-monai.s3-us-west-2.amazonaws.com/{HIPPOCAMPUS}.tar"
HIPPOCAMPUS_MD5 = "md5:9d24dba78a72977dbd1d2e110310f31b"
CREDIT = "Medical Segmentation Decathlon, Vanderbilt University Medical Center; Simpson et al. 2019. CC BY-SA 4.0."
HELD_OUT_EVERY = 5


def load_hippocampus() -> ShapeCohort:
    """The 260 MRI crops with masks of the Medical Segmentation Decathlon, from LUCID_DATA or by download.

    Cases 2k - 1 and 2k are taken to be person k, and every fifth person is held out.
    """
    folder = local_folder(HIPPOCAMPUS) or _download()
    cohort = read_shape_folder(folder / "imagesTr", masks=folder / "labelsTr")
    cases = np.array([int(name[-3:]) for name in cohort.ids])  # as in hippocampus_009
    people = (cases + 1) // 2
    return replace(cohort, title="Hippocampus MRI", subjects=people, test=people % HELD_OUT_EVERY == 0, notes=[CREDIT])


def _download() -> Path:
    """The unpacked folder in the cache. It takes its name only once it is whole."""
    try:
        (archive,) = fetch(HIPPOCAMPUS, {f"{HIPPOCAMPUS}.tar": (HIPPOCAMPUS_URL, HIPPOCAMPUS_MD5)})
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error}\nUnpack it, so that {HIPPOCAMPUS}/ holds imagesTr and labelsTr.") from error
    folder = archive.parent / HIPPOCAMPUS
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=archive.parent) as partial:
            unpack_tar(archive, Path(partial))
            (Path(partial) / HIPPOCAMPUS).rename(folder)
    return folder
