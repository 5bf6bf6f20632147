"""Scores of predicted shapes, and the outlier protocol, as in section 4 of Fully Bayesian VIB-DeepSSM."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from lucid.data.shape_cohort import ShapeCohort
from lucid.shape.frames import frame
from lucid.shape.statistics import outlier_degree
from lucid.shape.uncertainty import ShapePrediction
from lucid.splits import hold_back
from lucid.surfaces import Mesh, distance_to, surface_distance

# The proportions of section 4.2, which holds out 40 shapes and 78 images of 1041, and then a tenth of the rest.
SHAPE_OUTLIER_SHARE = 0.04
IMAGE_OUTLIER_SHARE = 0.075
INLIER_SHARE = 0.1

IMAGE_GRID = (32, 32, 32)  # images are compared voxel by voxel on this grid, as the small encoders see them
LATTICE_SIDE = 8  # a surface without points is described by its distances from a lattice of this side

AVERAGED_SCORES = ["RMSE", "to surface", "surface to surface", "95% coverage"]
# What the paper expects each uncertainty to rise with.
CORRELATED_WITH = {"uncertainty": "RMSE", "aleatoric": "image degree", "epistemic": "shape degree"}
CORRELATION_METHODS = {"r": "pearson", "rho": "spearman"}


def _lattice_distances(surfaces: list[Mesh]) -> NDArray:
    """The distances (n, LATTICE_SIDE³) of centred surfaces from one lattice, which spans the median surface."""
    centred = [Mesh(surface.vertices - surface.vertices.mean(0), surface.faces) for surface in surfaces]
    half_widths = [np.abs(surface.vertices).max(0) for surface in centred]
    half_width = np.median(half_widths, axis=0)
    axes = np.linspace(-half_width, half_width, LATTICE_SIDE).T
    lattice = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    return np.array([distance_to(lattice, surface, candidates=1) for surface in centred])


def outlier_degrees(cohort: ShapeCohort) -> pd.DataFrame:
    """How unusual each image and each shape is within the cohort: the columns "image degree" and "shape degree".

    No model is fitted to these. A shape is described by its centred points or, where there are none yet, by its
    distances from a fixed lattice about its centre.
    """
    if len(cohort.points):
        shapes = cohort.points - cohort.points.mean(1, keepdims=True)
    else:
        shapes = _lattice_distances(cohort.surfaces)
    voxels = frame(cohort.images, cohort.affines, IMAGE_GRID).voxels
    degrees = {"image degree": outlier_degree(voxels), "shape degree": outlier_degree(shapes)}
    return pd.DataFrame(degrees, index=cohort.ids)


def outlier_sets(cohort: ShapeCohort, degrees: pd.DataFrame, seed: int = 0) -> NDArray:
    """Name each image's set under the protocol of section 4.2, given the cohort's `outlier_degrees`.

    The 4% most unusual shapes are "shape outlier", the 7.5% most unusual images "image outlier", and a tenth of the
    remaining people "inlier". An outlier's other images are "unused", so that nobody is on both sides; the rest are
    "train".
    """
    image_rank, shape_rank = degrees.rank(ascending=False, method="first").to_numpy().T
    image_outlier = image_rank <= math.ceil(len(cohort) * IMAGE_OUTLIER_SHARE)
    shape_outlier = shape_rank <= math.ceil(len(cohort) * SHAPE_OUTLIER_SHARE)
    outlying_subjects = cohort.subjects[image_outlier | shape_outlier]
    ordinary = ~np.isin(cohort.subjects, outlying_subjects)
    inlier = np.zeros_like(ordinary)
    inlier[ordinary] = hold_back(cohort.subjects[ordinary], INLIER_SHARE, seed)
    # An image that is in several sets gets the first one's name.
    sets = {"shape outlier": shape_outlier, "image outlier": image_outlier, "inlier": inlier, "train": ordinary}
    return np.select(list(sets.values()), list(sets), default="unused")


def _root_mean(squares: NDArray) -> NDArray:
    """Each image's root mean (n,) of squares (n, M, 3)."""
    return np.sqrt(squares.mean((1, 2)))


def _accuracy_scores(points: NDArray, cohort: ShapeCohort) -> dict[str, NDArray]:
    rmse = _root_mean((points - cohort.points) ** 2)
    to_surface = []
    surface_to_surface = []
    for vertices, surface in zip(points, cohort.surfaces, strict=True):
        to_surface.append(distance_to(vertices, surface).mean())
        surface_to_surface.append(surface_distance(Mesh(vertices, cohort.faces), surface))
    return {"RMSE": rmse, "to surface": np.array(to_surface), "surface to surface": np.array(surface_to_surface)}


def _uncertainty_scores(prediction: ShapePrediction, true_points: NDArray) -> dict[str, NDArray]:
    half_width = ndtri(0.975) * np.sqrt(prediction.variance)  # of a central 95% interval
    covered = np.abs(prediction.points - true_points) <= half_width
    return {
        "uncertainty": _root_mean(prediction.variance),
        "aleatoric": _root_mean(prediction.aleatoric),
        "epistemic": _root_mean(prediction.epistemic),
        "95% coverage": covered.mean((1, 2)),
    }


def case_scores(predicted: ShapePrediction | NDArray, cohort: ShapeCohort) -> pd.DataFrame:
    """For each image: the errors of the predicted points (n, M, 3) and, given variances, their root means and coverage.

    RMSE is over coordinates. "to surface" is the mean distance from the points to the true surface, and "surface to
    surface" the symmetric distance between the meshes, which is large too if the points bunch up on the surface.
    """
    if isinstance(predicted, ShapePrediction):
        scores = _accuracy_scores(predicted.points, cohort) | _uncertainty_scores(predicted, cohort.points)
    else:
        scores = _accuracy_scores(predicted, cohort)
    return pd.DataFrame(scores, index=cohort.ids)


def summarise(scores: pd.DataFrame, degrees: pd.DataFrame) -> pd.Series:
    """The means of `case_scores`, and the paper's three correlations over images, by Pearson (r) and Spearman (rho).

    An uncertainty that is absent or constant, as the epistemic one of "vib" is, gets no correlation.

    >>> scores = pd.DataFrame({"RMSE": [1.0, 2.0, 6.0], "uncertainty": [1.0, 2.0, 3.0]})
    >>> summarise(scores, degrees=pd.DataFrame()).round(2).to_dict()
    {'RMSE': 3.0, 'r(uncertainty, RMSE)': 0.94, 'rho(uncertainty, RMSE)': 1.0}
    """
    summary = scores.filter(AVERAGED_SCORES).mean()
    cases = scores.join(degrees)
    for uncertainty, reference in CORRELATED_WITH.items():
        if uncertainty not in cases or cases[uncertainty].nunique() <= 1:
            continue
        for symbol, method in CORRELATION_METHODS.items():
            summary[f"{symbol}({uncertainty}, {reference})"] = cases[uncertainty].corr(cases[reference], method)
    return summary
