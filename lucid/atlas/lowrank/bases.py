"""The fixed functions of the default architecture, whose terms are f_i(c, x) = sum_r a_ir(c) b_ir(x).

The a_ir are splines of one covariate. The b_ir are stored at nodes along the anatomy, and read between them by
interpolation with weights that are never negative, which is why a monotone term stays monotone everywhere.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import block_diag
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from lucid.atlas.columns import Column

CURVE_NODES, SURFACE_NODES = 512, 2048


class Spline:
    """One covariate's functions: B-splines, which are positive and sum to one, or their running sums, the ramps.

    Ramps only rise, so any sum of them with positive weights is monotone. A category gets one indicator a level.
    `linear` and `wiggly` are prior covariances of the weights, for a plain trend and for bends of about unit size.
    """

    def __init__(self, column: Column, size: int, ramps: bool) -> None:
        self.column, values, shares = column, np.array(column.values), np.array(column.shares)
        if column.levels:
            self.size, self.spline = column.width, None
            self.linear, self.wiggly = np.zeros((self.size,) * 2), np.eye(self.size)
        else:
            degree, breaks = 1, values
            if not column.discrete or len(values) > size:
                # Halfway between even spacing and quantiles, to resolve both the crowd and the tails.
                degree, even = 3 if ramps else 2, np.linspace(column.low, column.high, 1000)
                blend = np.interp(even, values, np.cumsum(shares) - shares / 2) + np.linspace(0, 1, 1000)
                breaks = np.interp(np.linspace(blend[0], blend[-1], size - degree + 1), blend, even)
            knots, size = np.pad(breaks, degree, "edge"), len(breaks) + degree - 1
            self.spline = BSpline(knots, np.tri(size)[:, 1:] if ramps else np.eye(size), degree)
            self.size = self.spline.c.shape[1]
            trends = np.stack([np.convolve(knots[1:-1], np.ones(degree) / degree, "valid"), np.linspace(-2, 2, size)])
            bends = np.linalg.pinv(np.diff(np.eye(size), 2, axis=0))
            bends /= np.sqrt(np.sum(bends**2) / size) or 1
            to_weights = np.diff(np.eye(size), axis=0) if ramps else np.eye(size) - shares @ self.spline(values)
            self.linear, self.wiggly = (to_weights @ b @ b.T @ to_weights.T for b in (trends.T / np.sqrt(2), bends))
        self.ramps, self.offset = ramps, 0.0
        if ramps:
            self.offset = shares @ self(values)

    def __call__(self, values: NDArray) -> NDArray:
        """The functions (..., size). Ramps go on straight for a quarter of the range beyond it, and then stop."""
        if self.spline is None:
            return np.eye(self.size)[values.astype(int)] - self.offset
        low, high = self.column.low, self.column.high
        functions = self.spline(inside := values.clip(low, high))
        if self.ramps and (far := inside != values).any():
            beyond = (values - inside)[far].clip((low - high) / 4, (high - low) / 4)
            functions[far] += beyond[:, None] * self.spline(inside[far], 1)
        return functions - self.offset


class Basis:
    """A constant, followed by every covariate's functions: signed ramps for the mean, or B-splines for the variance.

    `bounded` marks the weights that may not be negative.
    """

    def __init__(self, columns: Sequence[Column], size: int, signs: Sequence[int] | None) -> None:
        self.splines = [Spline(column, size, ramps=signs is not None) for column in columns]
        sizes = [1, *(spline.size for spline in self.splines)]
        self.owner = np.repeat(np.arange(len(sizes)) - 1, sizes)  # the covariate of each function, or -1
        self.directions = [sign or 1 for sign in signs or [1] * len(columns)]
        self.bounded = np.ones(len(self.owner), bool) if signs is None else np.repeat([0, *signs], sizes) != 0

    def part(self, i: int, values: NDArray) -> NDArray:
        """The functions of covariate i alone."""
        return self.directions[i] * self.splines[i](values)

    def __call__(self, c: NDArray) -> NDArray:
        """Covariates (..., N) to functions (..., R)."""
        parts = [self.part(i, c[..., i]) for i in range(len(self.splines))]
        return np.concatenate([np.ones((*c.shape[:-1], 1)), *parts], axis=-1)

    def prior(self, sizes: NDArray, level: float) -> NDArray:
        """The weights' prior covariance, given the sizes (N, 2) of each covariate's trend and bends, and of levels."""
        blocks = [
            linear**2 * spline.linear + wiggly**2 * spline.wiggly + level**2 * (not spline.ramps)
            for spline, (linear, wiggly) in zip(self.splines, sizes, strict=True)
        ]
        return block_diag(level**2, *blocks) + 1e-9 * np.eye(len(self.owner))


def _spread_out(points: NDArray, count: int) -> NDArray:
    """The indices of points that are each as far as possible from those before."""
    chosen, gaps = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.sum((points - points[chosen[-1]]) ** 2, axis=1))
        chosen.append(int(gaps.argmax()))
    return np.array(chosen)


class Nodes:
    """Where functions of position are stored: at each label, along a curve, or over a surface."""

    def __init__(self, positions: Sequence[Column], points: NDArray) -> None:
        self.points, self.labels = points, not positions or bool(positions[0].levels)
        scales = np.array([column.scale for column in positions])
        self.stretch = scales / scales.max(initial=0)  # a surface's axes share a unit, so distances keep theirs

    @classmethod
    def covering(cls, positions: Sequence[Column], x: NDArray, most: int | None = None) -> "Nodes":
        """Nodes for the distinct positions x: all of them, or an even selection if they are too many."""
        nodes = cls(positions, np.sort(x, axis=0) if len(positions) == 1 else x)
        most = most or (CURVE_NODES if len(positions) == 1 else SURFACE_NODES)
        if len(x) > most and not nodes.labels:
            even = np.linspace(0, len(x) - 1, most).round().astype(int)
            nodes.points = nodes.points[even if len(positions) == 1 else _spread_out(x * nodes.stretch, most)]
        return nodes

    def __len__(self) -> int:
        return len(self.points)

    def nearest(self, x: NDArray) -> NDArray:
        """Each position's nearest node."""
        if not x.shape[1]:
            return np.zeros(len(x), dtype=int)
        return KDTree(self.points * self.stretch).query(x * self.stretch)[1]

    def interpolation(self, x: NDArray) -> sparse.csr_array:
        """The matrix (positions, nodes) that reads stored values at x. Beyond the ends they stay constant."""
        if self.labels:
            near, weights = self.nearest(x)[:, None], np.ones((len(x), 1))
        elif x.shape[1] == 1:
            spot = np.interp(x[:, 0], self.points[:, 0], np.arange(len(self)))
            left = np.minimum(spot.astype(int), len(self) - 2)
            near, weights = np.c_[left, left + 1], np.c_[1 - (spot - left), spot - left]
        else:
            distance, near = KDTree(self.points * self.stretch).query(x * self.stretch, min(4, len(self)))
            weights = 1 / (distance**2 + 1e-24)
            weights /= weights.sum(1, keepdims=True)
        rows = np.repeat(np.arange(len(x)), near.shape[1])
        return sparse.csr_array((weights.ravel(), (rows, near.ravel())), shape=(len(x), len(self)))

    def kernels(self) -> list[NDArray]:
        """Gaussian kernels between the nodes, from wide to so narrow that they smooth nothing."""
        if self.labels:
            return [np.eye(len(self))]
        distance = cdist(*[self.points * self.stretch] * 2)
        spacing = np.median(np.partition(distance, 1, axis=1)[:, 1])
        widths = np.geomspace(distance.max() / 4, max(spacing, distance.max() / 2000) / 5, 9)
        return [np.exp(-np.minimum(0.5 * (distance / width) ** 2, 200)) for width in widths]

    def bumps(self) -> list[NDArray]:
        """Sets of smooth bumps (nodes, bumps) that sum to one, from coarse to fine. Each label is its own bump."""
        if self.labels:
            return [np.eye(len(self))] if len(self) > 1 else []
        points, sets = self.points * self.stretch, []
        for count in pd.unique(np.minimum([5, 9, 17, 33] if points.shape[1] == 1 else [8, 24, 72], len(self))):
            distance = cdist(points, centres := points[_spread_out(points, count)])
            width = 0.6 * np.median(np.partition(cdist(centres, centres), 1, axis=1)[:, 1])
            bumps = np.exp(-0.5 * (distance**2 - distance.min(1, keepdims=True) ** 2) / width**2)
            sets.append(bumps / bumps.sum(1, keepdims=True))
        return sets
