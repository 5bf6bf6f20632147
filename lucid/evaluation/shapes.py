"""Around `ShapeNet`: correspondences for a cohort, its test sets, scores, and files of predictions."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from lucid.data import ShapeCohort, write_mesh, write_particles
from lucid.progress import progress_bar
from lucid.shape import ShapeNet, ShapePrediction
from lucid.shape.correspondence import build_template, fit_template
from lucid.shape.frames import frame
from lucid.shape.statistics import outlier_degree
from lucid.splits import hold_back
from lucid.surfaces import Mesh, distance_to, surface_distance


def with_points(cohort: ShapeCohort, n_points: int = 512) -> ShapeCohort:
    """The cohort with corresponding points. If it has none, a template of its training shapes is fitted to all."""
    if len(cohort.points):
        return cohort
    template = build_template(cohort.split()[0].surfaces, n_points)
    points = [fit_template(template, surface) for surface in progress_bar(cohort.surfaces, "Correspondences", True)]
    return replace(cohort, points=np.array(points), faces=template.faces)


def fit(net: ShapeNet, cohort: ShapeCohort) -> ShapeNet:
    """Fit a network to all of a cohort."""
    return net.fit(cohort.images, cohort.points, cohort.affines, cohort.faces, cohort.subjects)


def outlier_degrees(cohort: ShapeCohort) -> pd.DataFrame:
    """How unusual each image and each shape is within the cohort. No model is fitted to these.

    Where there are no points yet, a shape is described by its distances from a fixed lattice about its centre.
    """
    if len(cohort.points):
        shapes = cohort.points - cohort.points.mean(1, keepdims=True)
    else:
        centred = [Mesh(surface.vertices - surface.vertices.mean(0), surface.faces) for surface in cohort.surfaces]
        reach = np.median([np.abs(surface.vertices).max(0) for surface in centred], axis=0)
        lattice = np.stack(np.meshgrid(*np.linspace(-reach, reach, 8).T), axis=-1).reshape(-1, 3)
        shapes = np.array([distance_to(lattice, surface, 1) for surface in centred])
    voxels = frame(cohort.images, cohort.affines, (32, 32, 32)).voxels
    return pd.DataFrame({"image degree": outlier_degree(voxels), "shape degree": outlier_degree(shapes)}, cohort.ids)


def outlier_sets(cohort: ShapeCohort, degrees: pd.DataFrame, seed: int = 0) -> NDArray:
    """Name each image's set under the protocol of the paper's section 4.2, in its proportions.

    The 4% most unusual shapes are "shape outlier", the 7.5% most unusual images "image outlier", and a tenth of the
    remaining people "inlier". An outlier's other images are "unused", so that nobody is on both sides; the rest are
    "train".
    """
    ranks = degrees.rank(ascending=False, method="first").to_numpy()
    image, shape = (ranks <= np.ceil(len(cohort) * np.array([0.075, 0.04]))).T
    rest = ~np.isin(cohort.subjects, cohort.subjects[image | shape])
    inlier = np.zeros_like(rest)
    inlier[rest] = hold_back(cohort.subjects[rest], 0.1, seed)
    return np.select([shape, image, inlier, rest], ["shape outlier", "image outlier", "inlier", "train"], "unused")


def case_scores(predicted: ShapePrediction | NDArray, cohort: ShapeCohort) -> pd.DataFrame:
    """For each image: the errors of the predicted points and, given variances, their root means and coverage.

    RMSE is over coordinates. "to surface" is the mean distance from the points to the true surface, and "surface to
    surface" the symmetric distance between the meshes, which points that huddle together cannot game.
    """
    points = predicted.points if isinstance(predicted, ShapePrediction) else predicted
    gap, pairs = points - cohort.points, list(zip(points, cohort.surfaces, strict=True))
    scores = {
        "RMSE": np.sqrt(np.mean(gap**2, axis=(1, 2))),
        "to surface": [distance_to(own, surface).mean() for own, surface in pairs],
        "surface to surface": [surface_distance(Mesh(own, cohort.faces), surface) for own, surface in pairs],
    }
    if isinstance(predicted, ShapePrediction):
        parts = {"uncertainty": predicted.variance, "aleatoric": predicted.aleatoric, "epistemic": predicted.epistemic}
        scores |= {name: np.sqrt(part.mean((1, 2))) for name, part in parts.items()}
        scores["95% coverage"] = np.mean(np.abs(gap) <= ndtri(0.975) * np.sqrt(predicted.variance), axis=(1, 2))
    return pd.DataFrame(scores, cohort.ids)


def summarise(scores: pd.DataFrame, degrees: pd.DataFrame) -> pd.Series:
    """The means of `case_scores`, and the paper's three correlations over images by Pearson and by Spearman."""
    summary = scores.filter(["RMSE", "to surface", "surface to surface", "95% coverage"]).mean()
    scores = scores.join(degrees)
    for doubt, other in (("uncertainty", "RMSE"), ("aleatoric", "image degree"), ("epistemic", "shape degree")):
        if doubt in scores and scores[doubt].nunique() > 1:
            for symbol, method in (("r", "pearson"), ("rho", "spearman")):
                summary[f"{symbol}({doubt}, {other})"] = scores[doubt].corr(scores[other], method)
    return summary


def write_predictions(
    folder: str | os.PathLike[str], ids: Sequence[str] | NDArray, prediction: ShapePrediction, faces: NDArray
) -> None:
    """Write ID.particles and ID.vtk for each image. A mesh carries each point's standard deviations in mm."""
    parts = {"total": prediction.variance, "aleatoric": prediction.aleatoric, "epistemic": prediction.epistemic}
    for k, (name, points) in enumerate(zip(ids, prediction.points, strict=True)):
        write_particles(Path(folder) / f"{name}.particles", points)
        values = {f"{kind}_std": np.sqrt(variance[k].mean(1)) for kind, variance in parts.items()}
        write_mesh(Path(folder) / f"{name}.vtk", Mesh(points, faces), values)
