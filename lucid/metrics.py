"""How close predictions are, and how honest their spread is. Lower is better throughout."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri


def _paired(*columns: ArrayLike) -> list[NDArray]:
    arrays = [np.asarray(column, dtype=float) for column in columns]
    if len({array.shape for array in arrays if array.ndim}) > 1:
        raise ValueError(f"The arguments must have one shape, not {[array.shape for array in arrays]}.")
    if any(array.size == 0 or np.isnan(array).any() for array in arrays):
        raise ValueError("Cannot score empty values. Select the rows that have a response and a prediction.")
    return arrays


def relative_percent_difference(y: ArrayLike, mean: ArrayLike) -> NDArray:
    """Each row's `200 |y - m| / (|y| + |m|)`, which is 0 where both are."""
    y, mean = _paired(y, mean)
    size = np.abs(y) + np.abs(mean)
    return 200 * np.abs(y - mean) / np.where(size > 0, size, 1)


def marpd(y: ArrayLike, mean: ArrayLike) -> float:
    """Mean absolute relative percent difference.

    >>> marpd([1, 0], [3, 0])
    50.0
    """
    return float(np.mean(relative_percent_difference(y, mean)))


def gaussian_nll(y: ArrayLike, mean: ArrayLike, std: ArrayLike) -> float:
    """Mean negative log density of a normal distribution (LucidAtlas, Eq. 4).

    >>> round(gaussian_nll([0.0], [0.0], [1.0]), 4)
    0.9189
    """
    y, mean, std = _paired(y, mean, std)
    return float(np.mean(0.5 * np.log(2 * np.pi * std**2) + 0.5 * ((y - mean) / std) ** 2))


def coverage(z: ArrayLike, level: float = 0.95) -> float:
    """The share of z-scores inside the central interval of that level.

    >>> coverage([0.0, -1.9, 2.0, 5.0])
    0.5
    """
    return float(np.mean(np.abs(_paired(z)[0]) <= ndtri(0.5 + level / 2)))


def ece(z: ArrayLike) -> float:
    """Expected calibration error: the mean gap between level and coverage, at 100 levels from 0 to 1.

    >>> round(ece([50.0]), 2)
    0.49
    """
    levels = np.linspace(0, 1, 100)
    sizes = np.sort(np.abs(_paired(z)[0]), axis=None)
    covered = np.searchsorted(sizes, ndtri(0.5 + levels / 2), side="right") / len(sizes)
    return float(np.mean(np.abs(covered - levels)))


def summary(scores: pd.DataFrame, groups: Mapping[str, ArrayLike] | None = None) -> pd.DataFrame:
    """MARPD, NLL and ECE, overall and in each group that has rows.

    `scores` has the columns y, mean, log_prob and z. `groups` maps a name, such as a landmark's, to a
    mask of rows.
    """
    parts = {"overall": scores} | {name: scores[np.asarray(mask)] for name, mask in (groups or {}).items()}
    table = {
        name: (marpd(part["y"], part["mean"]), -part["log_prob"].mean(), ece(part["z"]), len(part))
        for name, part in parts.items()
        if len(part)
    }
    return pd.DataFrame.from_dict(table, orient="index", columns=["MARPD", "NLL", "ECE", "rows"])
