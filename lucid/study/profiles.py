"""From a folder of masks with landmarks to the long table that `Atlas` takes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.utils.parallel import Parallel, delayed

from lucid import plots
from lucid.anatomy.registration import mean_depths, project, register
from lucid.anatomy.sections import measure
from lucid.checks import listing, suggestion, warn
from lucid.data.folders import IMAGE, files_by_name
from lucid.files import replacing
from lucid.io.images import read_image
from lucid.io.markups import read_landmarks

Folder = str | os.PathLike[str]
ENDS = ["start", "end"]
_LANDMARKS = r"(\.mrk)?\.(json|fcsv|csv|tsv|xlsx)"


class Profiles(NamedTuple):
    """The rows (case, depth, distance_mm, area_mm2), the landmarks' depths, and why each failed case failed."""

    table: pd.DataFrame
    depths: pd.Series
    failed: dict[str, str]


def _case(mask: Path, points: pd.DataFrame, order: list[str], picture: Path | None) -> tuple[pd.DataFrame, pd.Series]:
    if unknown := [name for name in points.index if name not in order + ENDS]:
        raise ValueError(f"{unknown[0]!r} is none of the landmarks {listing(order)}.{suggestion(unknown[0], order)}")
    if twice := [name for name in points.index[points.index.duplicated()] if name != "start"]:
        raise ValueError(f"The landmark {listing(twice)} is given more than once.")
    if len(marks := points.loc[[name for name in order if name in points.index]]) < 2:
        raise ValueError(f"It has fewer than two of the landmarks {listing(order)}.")
    start = points.loc[["start" if "start" in points.index else marks.index[0]]]
    voxels, affine = read_image(mask)
    sections = measure(voxels, affine, start, points.loc["end" if "end" in points.index else marks.index[-1]])
    if picture:  # before the landmarks are checked, since the picture shows what is wrong with them
        figure, [axes] = plots.grid(1, 3, size=(3.2, 3.4))
        plots.tube(axes, voxels, affine, sections, marks)
        with replacing(picture) as partial:
            figure.savefig(partial, dpi=80)
        plt.close(figure)
    return sections, project(sections, marks)


def _attempt(*arguments: object) -> tuple[pd.DataFrame, pd.Series] | str:
    try:
        return _case(*arguments)  # type: ignore[arg-type]
    except (ValueError, OSError) as error:
        return str(error)


def measure_folder(
    masks: Folder,
    landmarks: Folder,
    *,
    order: Sequence[str] | None = None,
    depths: Mapping[str, float] | pd.Series | None = None,
    n_depths: int = 500,
    pictures: Folder | None = None,
    n_jobs: int | None = None,
) -> Profiles:
    """Measure and register every mask that has a landmark file of the same name. A case that fails is reported.

    The tube runs from a case's first landmark to its last, or between points named "start" and "end" if it has them.

    Args:
        masks, landmarks: The folders, which may be the same.
        order: The landmarks' names from the start to the end. By default, as most of the fullest files list them.
        depths: Where the landmarks go. Give an earlier result's, to put new cases on an existing atlas's axis.
        n_depths: How many depths a complete profile has.
        pictures: A folder for a picture of each case.
        n_jobs: How many cases joblib measures at once.
    """
    volumes, files = files_by_name(masks, IMAGE), files_by_name(landmarks, _LANDMARKS)
    failed = {name: f"It has no {'landmark file' if name in volumes else 'mask'}." for name in volumes.keys() ^ files}
    points = {}
    for name in (name for name in volumes if name in files):
        try:
            points[name] = read_landmarks(files[name])
        except (ValueError, OSError) as error:
            failed[name] = str(error)
    target = None if depths is None else pd.Series(depths, dtype=float).sort_values()
    lists = [tuple(own.index.drop(ENDS, errors="ignore").unique()) for own in points.values()]
    common = [own for own in lists if 4 * lists.count(own) >= max(map(lists.count, lists))]  # a slip of the pen is rare
    usual = max(common, key=lambda own: (len(own), lists.count(own)), default=())
    names = list(target.index if target is not None else usual if order is None else order)
    folder = Path(pictures) if pictures else None
    jobs = (delayed(_attempt)(volumes[n], own, names, folder and folder / f"{n}.png") for n, own in points.items())
    results = dict(zip(points, Parallel(n_jobs)(jobs), strict=True))
    failed = dict(sorted((failed | {name: own for name, own in results.items() if isinstance(own, str)}).items()))
    done = {name: own for name, own in results.items() if not isinstance(own, str)}
    reasons = "".join(f"\n  {name}: {reason}" for name, reason in list(failed.items())[:10])
    if not done:
        raise ValueError(f"No mask in {masks} could be measured.{reasons}")
    if failed:
        warn(f"{len(failed)} of {len(failed) + len(done)} cases are left out.{reasons}")
    target = mean_depths([distances for _, distances in done.values()], names) if target is None else target
    tables = {name: register(sections, marks, target, n_depths) for name, (sections, marks) in done.items()}
    return Profiles(pd.concat(tables, names=["case", None]).reset_index("case").reset_index(drop=True), target, failed)
