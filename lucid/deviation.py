"""One score a person from many correlated z-scores, and what normal people say about it.

Among hundreds of z-scores some are always extreme, so no fixed limit such as 1.96 suits a whole profile or surface.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from lucid.checks import check_between


def overall_score(z: ArrayLike, scans: ArrayLike | None = None) -> NDArray | pd.Series:
    """The mean of each scan's largest 1% of `|z|`, or the largest one if it has up to a hundred.

    z is (scans, positions), or one value a row with `scans` saying whose it is; the result is then indexed by scan, in
    the order of first appearance. Empty z-scores are passed over.

    >>> overall_score([[0.5, -3.0], [1.0, np.nan]])
    array([3., 1.])
    """
    size = np.abs(np.asarray(z, dtype=float))
    if size.ndim != (2 if scans is None else 1):
        raise ValueError("Give z as (scans, positions), or one value a row together with scans.")
    if scans is None:
        return np.asarray(overall_score(size.ravel(), np.repeat(np.arange(len(size)), size.shape[1])))
    sizes, keys = pd.Series(size), np.asarray(scans)
    own = sizes.groupby(keys, sort=False)
    top = own.rank(method="first", ascending=False) <= np.ceil(own.transform("count") / 100)
    return sizes.where(top).groupby(keys, sort=False).mean()


def _normal(scores: ArrayLike) -> NDArray:
    ordered = np.sort(np.ravel(np.asarray(scores, dtype=float)))
    if not len(ordered) or np.isnan(ordered).any():
        raise ValueError("The normal people's scores must be numbers, and there must be some.")
    return ordered


def threshold(normal_scores: ArrayLike, rate: float = 0.05) -> float:
    """The score that a new normal person exceeds with a probability of at most `rate` (split conformal prediction).

    The scores must be of normal people whom the atlas was not fitted to, and who were measured as new people will be.

    >>> threshold(np.arange(1, 100))
    95.0
    """
    check_between("rate", rate, 0, 1)
    ordered = _normal(normal_scores)
    if not (above := int(rate * (len(ordered) + 1) + 1e-9)):
        raise ValueError(f"A rate of {rate:g} needs {np.ceil(1 / rate) - 1:.0f} normal people, not {len(ordered)}.")
    return float(ordered[-above])


def p_value(scores: ArrayLike, normal_scores: ArrayLike) -> NDArray:
    """The share of the normal people, counting the person too, who score at least as high.

    >>> p_value([0, 10], [1, 2, 3])
    array([1.  , 0.25])
    """
    ordered, own = _normal(normal_scores), np.asarray(scores, dtype=float)
    return np.where(np.isnan(own), np.nan, 1 - np.searchsorted(ordered, own) / (len(ordered) + 1))
