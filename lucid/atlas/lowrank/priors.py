"""The prior covariance of a basis's weights, and their bounds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from lucid.atlas.columns import Column
from lucid.atlas.lowrank.splines import Basis, Functions, Indicators, b_splines, ramps


def _trend_and_bends(column: Column, functions: Functions, are_ramps: bool) -> tuple[NDArray, NDArray]:
    """Prior covariances of the weights, for a plain trend and for bends of about unit size."""
    if isinstance(functions, Indicators):
        return np.zeros((column.width,) * 2), np.eye(column.width)
    size, degree = len(functions.coefficients), functions.degree
    trends = np.stack([np.convolve(functions.knots[1:-1], np.ones(degree) / degree, "valid"), np.linspace(-2, 2, size)])
    bends = np.linalg.pinv(np.diff(np.eye(size), 2, axis=0))
    bends /= np.sqrt(np.sum(bends**2) / size) or 1
    if are_ramps:
        to_weights = np.diff(np.eye(size), axis=0)
    else:
        to_weights = np.eye(size) - np.array(column.shares) @ functions(np.array(column.values))
    trends = trends.T / np.sqrt(2)
    return to_weights @ trends @ trends.T @ to_weights.T, to_weights @ bends @ bends.T @ to_weights.T


class PenalisedBasis:
    """Signed ramps for the mean or, without `signs`, B-splines for the variance. `bounded` weights are not negative."""

    def __init__(self, columns: Sequence[Column], size: int, signs: Sequence[int] | None) -> None:
        self.columns = columns
        self.are_ramps = signs is not None
        if signs is None:
            self.basis = Basis([b_splines(column, size) for column in columns])
            self.bounded = np.ones(len(self.basis.covariate), bool)
        else:
            self.basis = Basis([ramps(column, size, sign or 1) for column, sign in zip(columns, signs, strict=True)])
            self.bounded = self.basis.depends_on(np.array(signs) != 0)
        pairs = zip(columns, self.basis.functions, strict=True)
        self.covariances = [_trend_and_bends(column, functions, self.are_ramps) for column, functions in pairs]

    def prior(self, sizes: NDArray, level: float) -> NDArray:
        """The weights' prior covariance, given the sizes (N, 2) of each covariate's trend and bends, and of levels."""
        blocks = [
            trend_size**2 * trend + bend_size**2 * bends + level**2 * (not self.are_ramps)
            for (trend, bends), (trend_size, bend_size) in zip(self.covariances, sizes, strict=True)
        ]
        return block_diag(level**2, *blocks) + 1e-9 * np.eye(len(self.bounded))
