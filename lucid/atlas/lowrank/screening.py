"""Find values that look mistyped: those that stand alone, far beyond all the others.

A heavy tail thins out gradually and is left alone. A slipped decimal point leaves a gap.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from lucid.atlas.schema import Rows, Schema


def isolated(distance: NDArray, least: float, most: int) -> NDArray:
    """Mark up to `most` distances that exceed `least`, and are at least twice as large as any other.

    >>> isolated(np.array([1.0, 30, 2, 3, 28]), least=6, most=3)
    array([False,  True, False, False,  True])
    """
    top = np.sort(np.partition(distance, -most - 1)[-most - 1 :])
    above_gap = top[1:][(top[1:] > least) & (top[1:] >= 2 * top[:-1])]
    return distance >= above_gap.min(initial=np.inf)


def odd_residuals(residual: NDArray) -> tuple[NDArray, NDArray]:
    """Which residuals are isolated, and each one's size in robust standard deviations."""
    size = np.abs(residual - np.median(residual))
    size /= max(1.48 * np.median(size), size.mean() / 5, 1e-300)
    return isolated(size, 6, min(len(size) // 1000 + 3, len(size) // 10)), size


def odd_covariates(schema: Schema, rows: Rows) -> NDArray:
    """Mark cells (scans, N) far from the rest of their column, or from what the other covariates imply."""
    odd = np.zeros(rows.c.shape, dtype=bool)
    numeric = [k for k, column in enumerate(schema.covariates) if not column.levels and len(column.values) > 8]
    for k in numeric:
        known = np.flatnonzero(np.isfinite(rows.c[:, k]))
        size = np.abs(rows.c[known, k] - np.median(rows.c[known, k]))
        odd[known, k] = isolated(size, 5 * np.quantile(size, 0.75), min(3, len(size) // 10))
    table = pd.DataFrame(np.where(odd, np.nan, rows.c)[:, numeric])
    complete = table.dropna()
    if len(numeric) > 1 and len(complete) >= 50:
        scores = ndtri((complete.rank().to_numpy() - 0.5) / len(complete))
        precision = np.linalg.inv(scores.T @ scores / len(scores) + 0.02 * np.eye(len(numeric)))
        surprise = np.abs(scores @ precision) / np.sqrt(np.diag(precision))
        for row in np.flatnonzero(isolated(surprise.max(1), 5, 3)):
            # Of the covariates that disagree, a tenfold slip is the one that has been thrown to an extreme.
            odd[complete.index[row], numeric[(surprise[row] * np.abs(scores[row])).argmax()]] = True
    return odd
