"""Predicted shapes as files: particles for ShapeWorks, and meshes for Slicer or ParaView."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lucid.io.meshes import write_mesh, write_particles
from lucid.surfaces import Mesh


class Prediction(Protocol):
    """What is written of a `lucid.shape.ShapePrediction`. Each part is (n, M, 3)."""

    @property
    def points(self) -> NDArray: ...

    @property
    def aleatoric(self) -> NDArray: ...

    @property
    def epistemic(self) -> NDArray: ...

    @property
    def variance(self) -> NDArray: ...


def write_predictions(
    folder: str | os.PathLike[str], ids: Sequence[str] | NDArray, prediction: Prediction, faces: NDArray
) -> None:
    """Write ID.particles and ID.vtk for each image.

    A mesh carries three standard deviations in mm at each point: the roots of the total, the aleatoric and the
    epistemic variance, each averaged over the axes.
    """
    variances = {"total": prediction.variance, "aleatoric": prediction.aleatoric, "epistemic": prediction.epistemic}
    for row, (name, points) in enumerate(zip(ids, prediction.points, strict=True)):
        write_particles(Path(folder) / f"{name}.particles", points)
        deviations = {f"{kind}_std": np.sqrt(variance[row].mean(1)) for kind, variance in variances.items()}
        write_mesh(Path(folder) / f"{name}.vtk", Mesh(points, faces), deviations)
