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
    particles has points, and surfaces only as fine as they are. What a cohort lacks is empty.

    >>> from lucid.data import simulate_supershapes
    >>> train, test = simulate_supershapes(n_images=12).split()
    >>> len(train), test.points.shape
    (11, (1, 128, 3))
    """

    title: str
    ids: NDArray
    #: Whose image each is.
    subjects: NDArray
    images: list[NDArray]
    #: (n, 4, 4), from voxel indices to RAS.
    affines: NDArray
    surfaces: list[Mesh]
    #: A mask of the images that are held out.
    test: NDArray
    #: (n, M, 3). Point m is the same place on every shape.
    points: NDArray = field(default_factory=lambda: np.empty((0, 0, 3)))
    #: (F, 3): triangles between the points, which all shapes share.
    faces: NDArray = field(default_factory=lambda: np.empty((0, 3), dtype=int))
    #: What else is known of each image, such as the subject's age.
    people: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: On the images' voxels, if the cohort was read from masks.
    masks: list[NDArray] = field(default_factory=list)
    unit: str = "mm"
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: Any) -> Self:
        rows = np.arange(len(self))[which]
        return replace(
            self,
            ids=self.ids[rows],
            subjects=self.subjects[rows],
            affines=self.affines[rows],
            test=self.test[rows],
            images=_select(self.images, rows),
            surfaces=_select(self.surfaces, rows),
            masks=_select(self.masks, rows),
            points=self.points.take(rows, axis=0) if len(self.points) else self.points,
            people=self.people.take(rows, axis=0) if len(self.people) else self.people,
        )

    def split(self) -> tuple[Self, Self]:
        """The images to fit to, and the held-out ones."""
        return self[~self.test], self[self.test]


def _select(items: list[Any], rows: NDArray) -> list[Any]:
    """Those items of a list, unless the cohort lacks the list."""
    return [items[row] for row in rows] if items else items
