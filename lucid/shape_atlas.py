"""`ShapeAtlas`: an `Atlas` over a surface, which also scores what `ShapeNet` reads from an image."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from lucid.atlas import Atlas
from lucid.atlas.tables import each_row
from lucid.checks import listing, warn
from lucid.shape import ShapePrediction
from lucid.storage import Saveable
from lucid.surfaces import Mesh, align, check_faces

AXES, PERSON = ["surface_x", "surface_y", "surface_z"], "shape_subject"
PER_LEVEL, MOST_LEVELS, MIN_CALIBRATION = 40, 5, 20  # people


def _levels(blur: NDArray) -> list[NDArray]:
    """The scans in groups of rising blur. Equal ones stay together, and no group is small."""
    least, edges, below = max(PER_LEVEL, len(blur) // MOST_LEVELS), np.empty(0), 0
    for value, count in zip(*np.unique(blur, return_counts=True), strict=True):
        if (below := below + count) >= least and np.sum(blur > value) >= PER_LEVEL:
            edges, below = np.append(edges, value), 0
    return [np.flatnonzero(np.searchsorted(edges, blur) == k) for k in range(len(edges) + 1)]


def _gain(seen: NDArray, expected: NDArray) -> NDArray:
    """Each point's slope of one (n, M) on the other, shrunk towards 1 as far as the slopes' scatter is chance."""
    gap, expected = (part - part.mean(0) for part in (seen - expected, expected))
    extra = np.sum(gap * expected, axis=0) / (size := np.sum(expected**2, axis=0))
    chance = np.var(gap - extra * expected, axis=0, ddof=2) / size
    real = max(np.mean(extra**2 - chance), 0)
    return (1 + extra * real / (real + chance + 1e-300)).clip(0.05)


def _noise(squares: NDArray, variance: NDArray, signal: NDArray, groups: list[NDArray]) -> tuple[NDArray, NDArray]:
    """Factors on the variances (n, M), one a group and one a point, with which they match the squared errors.

    Each error counts relative to the whole variance of its z-score, `signal` included. The z-scores then keep a
    variance of 1 even where the network's doubt says little about its error.
    """
    by_group, by_point, by_scan = np.ones(len(groups)), np.ones(squares.shape[1]), np.ones((len(squares), 1))
    for _ in range(30):
        total = signal + by_scan * by_point * variance
        actual, claimed = squares / total, variance / total
        by_group = np.array([actual[own].sum() / np.sum(claimed[own] * by_point) for own in groups])
        for own, factor in zip(groups, by_group, strict=True):
            by_scan[own] = factor
        by_point = actual.sum(0) / np.sum(claimed * by_scan, axis=0)
    return by_group * by_point.mean(), by_point / by_point.mean()


class ShapeAtlas(Saveable):
    """What is normal for a shape: each point's displacement along the mean shape's normal, after rigid alignment.

    Size is kept. Outwards is positive.

    Args:
        atlas: An unfitted `Atlas` with the priors, categories and seed to use. Its roles are set here.

    Attributes:
        mesh_: The mean shape.
        atlas_: The fitted atlas, whose positions are `mesh_.vertices`. Pass those as `at` to paint an effect.
        levels_: After `calibrate`, one row for each level of blur, with the three numbers that it describes.
    """

    def __init__(self, atlas: Atlas | None = None) -> None:
        self.atlas = atlas

    def _align(self, points: ArrayLike) -> tuple[NDArray, NDArray]:
        """Each point's displacement (n, M), and the normal along which it is taken in the shape's own frame."""
        check_is_fitted(self)
        shapes, mean, normals = np.asarray(points, dtype=float), self.mesh_.vertices, self.mesh_.normals
        if shapes.shape[1:] != mean.shape or not np.isfinite(shapes).all():
            raise ValueError(f"points must be finite, and of the shape (n, {len(mean)}, 3), not {shapes.shape}.")
        aligned, rotations = align(shapes, mean)
        return np.sum((aligned - mean) * normals, axis=2), normals @ rotations.swapaxes(1, 2)

    def displacement(self, points: ArrayLike) -> NDArray:
        """How far each point of shapes (n, M, 3) lies outside the mean shape: (n, M)."""
        return self._align(points)[0]

    def _table(self, covariates: pd.DataFrame | None, count: int, subjects: Any = None) -> pd.DataFrame:
        people = pd.DataFrame(index=range(count)) if covariates is None else pd.DataFrame(covariates)
        if len(people) != count or (subjects is not None and len(subjects) != count):
            raise ValueError(f"covariates and subjects need one row for each of the {count} shapes, in their order.")
        if taken := [name for name in (*AXES, PERSON) if name in people]:
            raise ValueError(f"The column name {listing(taken)} is needed for the atlas. Rename it.")
        people = people.assign(**{PERSON: np.arange(count) if subjects is None else np.asarray(subjects)})
        return people.merge(pd.DataFrame(self.mesh_.vertices, columns=AXES), how="cross")

    def fit(
        self, points: ArrayLike, faces: ArrayLike, covariates: pd.DataFrame | None = None, subjects: Any = None
    ) -> Self:
        """Learn from normal people's corresponding points (n, M, 3), with one row of covariates each, if any."""
        shapes = np.asarray(points, dtype=float)
        if shapes.ndim != 3 or shapes.shape[2] != 3 or not shapes.size or not np.isfinite(shapes).all():
            raise ValueError(f"points must be finite, and of the shape (n, M, 3), not {shapes.shape}.")
        mean = (shapes - shapes.mean(1, keepdims=True))[0]
        for _ in range(5):  # generalised Procrustes analysis
            mean = align(shapes, mean)[0].mean(0)
        mesh = Mesh(align(mean[None], shapes.mean(0))[0][0], check_faces(faces, len(mean)))
        self.mesh_ = mesh if mesh.volume >= 0 else Mesh(mesh.vertices, mesh.faces[:, ::-1].copy())
        self.levels_, self.by_point_, self.worst_ = pd.DataFrame(), np.zeros((3, len(mean))), 0.0
        atlas = clone(self.atlas or Atlas(family="normal")).set_params(position=AXES, subject=PERSON, visit=None)
        self.atlas_ = atlas.fit(self._table(covariates, len(shapes), subjects), self.displacement(shapes).ravel())
        return self

    def predict(self, covariates: pd.DataFrame | None = None) -> tuple[NDArray, NDArray]:
        """The mean and standard deviation (n, M) of the displacement, with one row if there are no covariates."""
        check_is_fitted(self)
        count = 1 if covariates is None else len(covariates)
        mean, std = self.atlas_.predict(self._table(covariates, count), return_std=True)
        return mean.reshape(count, -1), std.reshape(count, -1)

    def along_normals(self, prediction: ShapePrediction) -> tuple[NDArray, NDArray]:
        """A prediction's displacements (n, M), and its variances in their direction."""
        seen, normals = self._align(prediction.points)
        return seen, np.einsum("nmi,nmij,nmj->nm", normals, prediction.covariance, normals)

    def _read(self, prediction: ShapePrediction, covariates: Any, blur: Any) -> tuple[NDArray, ...]:
        """The displacements and variances, the atlas's means and SDs, each (n, M), and each scan's level (n, 1)."""
        seen, variance = self.along_normals(prediction)
        mean, std = np.reshape(self.atlas_.predict(self._table(covariates, len(seen)), True), (2, *seen.shape))
        level = np.sqrt(variance.mean(1)) if blur is None else each_row(blur, len(seen), "blur")
        return seen, variance, mean, std, level[:, None]

    def calibrate(
        self,
        prediction: ShapePrediction,
        points: ArrayLike,
        covariates: pd.DataFrame | None = None,
        blur: ArrayLike | None = None,
    ) -> Self:
        """Learn how a network's predictions relate to the true points of normal people, whom neither model has seen.

        With d the true displacement, m its mean under the atlas and v the predictive variance along the normal,

            predicted = offset + follows * m + sees * (d - m) + error,    Var(error) = noise * v.

        A network falls back on the mean shape for what it can't see, so `follows` and `sees` are below 1. They and
        `noise` are fitted at up to five levels of `blur`, which is any one number for each scan that rises as it gets
        worse, such as its slice thickness. Without it, the levels are of the network's own doubt. Each point also has
        an offset, and its own factors on `sees` and on the noise.
        """
        (seen, variance, mean, std, level), true = self._read(prediction, covariates, blur), self.displacement(points)
        if len(true) != len(seen) or len(seen) < MIN_CALIBRATION:
            raise ValueError(f"Calibration needs the predicted and true points of {MIN_CALIBRATION} or more people.")
        groups, parts = _levels(level[:, 0]), np.stack([mean, true - mean], axis=2)
        centred, gap = parts - parts.mean(0), seen - seen.mean(0)
        # Without covariates m is the same for everyone, and a small ridge settles `follows` at zero.
        designs = [(centred[own].reshape(-1, 2), gap[own].ravel()) for own in groups]
        slopes = np.array([np.linalg.solve(a.T @ a + 1e-9 * np.sum(a**2) * np.eye(2), a.T @ b) for a, b in designs])
        if slopes[:, 1].min() <= 0:
            raise ValueError("The predictions don't follow the true points. Are they of the same people, in order?")
        middles = pd.Index([level[own].mean() for own in groups], name="predicted SD" if blur is None else "blur")
        follows, sees = (np.interp(level, middles, slope) for slope in slopes.T)
        own_part, deviation = seen - follows * mean, true - mean
        gain = _gain(own_part, sees * deviation)
        error = own_part - gain * sees * deviation
        squares = (error - error.mean(0)) ** 2 * (len(seen) + 1) / (len(seen) - 1)
        noise, factor = _noise(squares, variance, (gain * sees * std) ** 2, groups)
        self.levels_ = pd.DataFrame(slopes, middles, ["follows", "sees"]).assign(noise=noise)
        self.by_point_ = np.stack([error.mean(0), gain, factor])
        self.worst_ = float(level.max())
        return self

    def z_score(
        self, shapes: ArrayLike | ShapePrediction, covariates: pd.DataFrame | None = None, blur: ArrayLike | None = None
    ) -> NDArray:
        """Each point's z-score (n, M), for points that are known or, after `calibrate`, for a `ShapePrediction`.

        A prediction's shrinkage is undone, and its error then enters as a measurement variance.
        """
        if not isinstance(shapes, ShapePrediction):
            y = self.displacement(shapes)
            return self.atlas_.z_score(self._table(covariates, len(y)), y.ravel()).reshape(y.shape)
        seen, variance, mean, _, level = self._read(shapes, covariates, blur)
        if self.levels_.empty:
            raise ValueError("To score predictions, first call calibrate() with those of held-out normal people.")
        if (blur is None) == (self.levels_.index.name == "blur"):
            raise ValueError(f"This atlas was calibrated {'with' if blur is None else 'without'} blur=. Do the same.")
        if worse := int(np.sum(level > 1.25 * self.worst_)):
            warn(f"{worse} scans are poorer than any in the calibration, so their z-scores can't be trusted.")
        follows, sees, noise = (np.interp(level, self.levels_.index, self.levels_[name]) for name in self.levels_)
        offset, gain, factor = self.by_point_
        sees = sees * gain
        y, error = mean + (seen - offset - follows * mean) / sees, noise * factor * variance / sees**2
        return self.atlas_.z_score(self._table(covariates, len(y)), y.ravel(), error.ravel()).reshape(y.shape)

    def _saved_params(self) -> dict[str, Any]:
        return {"atlas": None}  # they are saved with the fitted atlas

    def _export(self) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        state, tensors = self.atlas_._export()
        arrays = {"vertices": self.mesh_.vertices, "faces": self.mesh_.faces, "by_point": self.by_point_}
        own = {"atlas": state, "params": self.atlas_.get_params(), "levels": self.levels_.to_dict("tight")}
        own["worst"] = self.worst_
        return own, tensors | {f"shape.{name}": torch.tensor(array) for name, array in arrays.items()}

    def _restore(self, state: dict[str, Any], tensors: dict[str, torch.Tensor], device: torch.device) -> Self:
        self.mesh_ = Mesh(tensors["shape.vertices"].numpy(), tensors["shape.faces"].numpy())
        self.by_point_, self.levels_ = (
            tensors["shape.by_point"].numpy(),
            pd.DataFrame.from_dict(state["levels"], "tight"),
        )
        self.atlas_ = Atlas(**state["params"] | {"device": "cpu"})._restore(
            state["atlas"], tensors, torch.device("cpu")
        )
        self.worst_ = state["worst"]
        self.atlas = self.atlas or clone(self.atlas_)
        return self
