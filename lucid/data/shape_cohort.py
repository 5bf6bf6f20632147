"""Images, each with the shape that it shows."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.surfaces import Mesh


@dataclass(frozen=True, kw_only=True, repr=False)
class ShapeCohort:
    """One entry an image in each list and array. `cohort[mask]` is the cohort of those images.

    A cohort read from masks has `surfaces`, and gets `points` and `faces` from a template. One read from
    particles has points, and surfaces only as fine as they are.
    """

    title: str
    ids: NDArray
    subjects: NDArray
    images: list[NDArray]
    affines: NDArray  # (n, 4, 4), from voxel indices to RAS
    surfaces: list[Mesh]
    test: NDArray  # which images are held out
    points: NDArray = field(default_factory=lambda: np.empty((0, 0, 3)))  # (n, M, 3)
    faces: NDArray = field(default_factory=lambda: np.empty((0, 3), dtype=int))
    people: pd.DataFrame = field(default_factory=pd.DataFrame)  # what else is known of each, if anything
    masks: list[NDArray] = field(default_factory=list)  # if it was read from masks, on the images' voxels
    unit: str = "mm"
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: Any) -> Self:
        rows = np.arange(len(self))[which]
        arrays = {name: getattr(self, name)[rows] for name in ("ids", "subjects", "affines", "test")}
        filled = [name for name in ("images", "surfaces", "masks") if getattr(self, name)]
        lists: dict[str, Any] = {name: [getattr(self, name)[row] for row in rows] for name in filled}
        points, people = (part.take(rows, axis=0) if len(part) else part for part in (self.points, self.people))
        return replace(self, points=points, people=people, **arrays, **lists)

    def split(self) -> tuple[Self, Self]:
        """The images to fit to, and the held-out ones."""
        return self[~self.test], self[self.test]
