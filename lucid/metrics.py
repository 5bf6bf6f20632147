"""How close predictions are, and how well calibrated their spread is. Lower is better for MARPD, NLL and ECE.

A function's array arguments have one value a row, or are one number for all rows. Empty values are refused, since
passing over them would score two methods on different rows.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

ECE_LEVELS = np.linspace(0, 1, 100)


def relative_percent_difference(y: ArrayLike, mean: ArrayLike) -> NDArray:
    """Each row's `200 |y - mean| / (|y| + |mean|)`, which is 0 where both are.

    >>> relative_percent_difference([1, 0], [3, 0])
    array([100.,   0.])
    """
    y, mean = _checked_arrays(y, mean)
    total = np.abs(y) + np.abs(mean)
    return 200 * np.abs(y - mean) / np.where(total > 0, total, 1)


def marpd(y: ArrayLike, mean: ArrayLike) -> float:
    """Mean absolute relative percent difference: the mean of `relative_percent_difference`, from 0 to 200.

    >>> marpd([1, 0], [3, 0])
    50.0
    """
    return float(np.mean(relative_percent_difference(y, mean)))


def gaussian_nll(y: ArrayLike, mean: ArrayLike, std: ArrayLike) -> float:
    """Mean negative log density of a normal distribution (LucidAtlas, Eq. 4), in nats.

    Each row's is `log(2 pi std²) / 2 + z² / 2`, with `z = (y - mean) / std`.

    >>> round(gaussian_nll([0.0], [0.0], [1.0]), 4)
    0.9189
    """
    y, mean, std = _checked_arrays(y, mean, std)
    z = (y - mean) / std
    return float(np.mean(0.5 * np.log(2 * np.pi * std**2) + 0.5 * z**2))


def coverage(z: ArrayLike, level: float = 0.95) -> float:
    """The share of z-scores inside the central interval of that level, which it should equal.

    >>> coverage([0.0, -1.9, 2.0, 5.0])
    0.5
    """
    (z,) = _checked_arrays(z)
    return float(np.mean(np.abs(z) <= _interval_edge(level)))


def ece(z: ArrayLike) -> float:
    """Expected calibration error: the mean of `|coverage(z, level) - level|`, at 100 levels from 0 to 1.

    >>> round(ece([50.0]), 2)
    0.49
    """
    (z,) = _checked_arrays(z)
    sizes = np.sort(np.abs(z), axis=None)
    n_inside = np.searchsorted(sizes, _interval_edge(ECE_LEVELS), side="right")
    coverages = n_inside / len(sizes)
    return float(np.mean(np.abs(coverages - ECE_LEVELS)))


def summary(scores: pd.DataFrame, groups: Mapping[str, ArrayLike] | None = None) -> pd.DataFrame:
    """MARPD, NLL, ECE and the number of rows, overall and in each group that has rows.

    `scores` has the columns y, mean, log_prob and z. `groups` maps a name, such as a landmark's, to a
    mask of rows.

    >>> scores = pd.DataFrame({"y": [1, 2], "mean": [3, 2], "log_prob": [-4, -2], "z": [2, 0]})
    >>> summary(scores, {"first": [True, False]})["NLL"].to_dict()
    {'overall': 3.0, 'first': 4.0}
    """
    parts = {"overall": scores}
    for name, mask in (groups or {}).items():
        parts[name] = scores[np.asarray(mask)]
    rows = {name: _summary_row(part) for name, part in parts.items() if len(part)}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["MARPD", "NLL", "ECE", "rows"])


def _summary_row(scores: pd.DataFrame) -> dict[str, float]:
    return {
        "MARPD": marpd(scores["y"], scores["mean"]),
        "NLL": -scores["log_prob"].mean(),
        "ECE": ece(scores["z"]),
        "rows": len(scores),
    }


def _interval_edge(level: float | NDArray) -> NDArray:
    """The z-score at which the standard normal's central interval of that level ends: 1.96 for 0.95."""
    return ndtri(0.5 + level / 2)


def _checked_arrays(*columns: ArrayLike) -> list[NDArray]:
    """The arguments as floats. Shapes must be equal, since (n,) against (n, 1) would silently compare all pairs."""
    arrays = [np.asarray(column, dtype=float) for column in columns]
    shapes = {array.shape for array in arrays if array.ndim > 0}
    if len(shapes) > 1:
        raise ValueError(f"The arguments must have one shape, not {[array.shape for array in arrays]}.")
    if any(array.size == 0 or np.isnan(array).any() for array in arrays):
        raise ValueError("Cannot score empty values. Select the rows that have a response and a prediction.")
    return arrays
