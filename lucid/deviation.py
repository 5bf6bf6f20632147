"""One score a person from many correlated z-scores, and how it compares with normal people's.

Among hundreds of z-scores some are always extreme, so no fixed limit such as 1.96 suits a whole profile or surface.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from lucid.checks import check_between

POSITIONS_PER_EXTREME = 100  # the overall score averages the most extreme one in a hundred
ROUNDING_SLACK = 1e-9  # lets a product such as 0.29 * 100, which comes out just under 29, round down to 29


def overall_score(z: ArrayLike, scans: ArrayLike | None = None) -> NDArray | pd.Series:
    """The mean of each scan's largest 1% of `|z|`, or the largest one if it has up to a hundred.

    z is (scans, positions), or one value a row with `scans` saying whose it is; the result is then indexed by scan, in
    the order of first appearance. Empty z-scores are passed over.

    >>> overall_score([[0.5, -3.0], [1.0, np.nan]])
    array([3., 1.])
    >>> overall_score([0.5, 1.0, -3.0], scans=["b", "a", "b"]).to_dict()
    {'b': 3.0, 'a': 1.0}
    """
    sizes = np.abs(np.asarray(z, dtype=float))
    if scans is not None and sizes.ndim == 1:
        return _mean_of_extremes(pd.Series(sizes), np.asarray(scans))
    if scans is None and sizes.ndim == 2:
        n_scans, n_positions = sizes.shape
        scan_numbers = np.repeat(np.arange(n_scans), n_positions)
        return np.asarray(_mean_of_extremes(pd.Series(sizes.ravel()), scan_numbers))
    raise ValueError("Give z as (scans, positions), or one value a row together with scans.")


def _mean_of_extremes(sizes: pd.Series, scans: NDArray) -> pd.Series:
    by_scan = sizes.groupby(scans, sort=False)
    rank = by_scan.rank(method="first", ascending=False)
    n_extremes = np.ceil(by_scan.transform("count") / POSITIONS_PER_EXTREME)
    extremes = sizes.where(rank <= n_extremes)
    return extremes.groupby(scans, sort=False).mean()


def threshold(normal_scores: ArrayLike, rate: float = 0.05) -> float:
    """The score that a new normal person exceeds with a probability of at most `rate` (split conformal prediction).

    Among n normal people and the new one, every rank is equally likely. So the threshold is the k-th largest of the n
    scores, with k = floor(rate * (n + 1)).

    The scores must be of normal people whom the atlas was not fitted to, and who were measured as new people will be.

    >>> threshold(np.arange(1, 100))
    95.0
    """
    check_between("rate", rate, 0, 1)
    ordered = _sorted_scores(normal_scores)
    k = int(rate * (len(ordered) + 1) + ROUNDING_SLACK)
    if k == 0:
        needed = np.ceil(1 / rate) - 1
        raise ValueError(f"A rate of {rate:g} needs {needed:.0f} normal people, not {len(ordered)}.")
    return float(ordered[-k])


def p_value(scores: ArrayLike, normal_scores: ArrayLike) -> NDArray:
    """The share of the normal people, counting the person too, who score at least as high.

    If k of n normal people do, that is (k + 1) / (n + 1). The result has the shape of `scores`, and is NaN where they
    are.

    >>> p_value([0, 10], [1, 2, 3])
    array([1.  , 0.25])
    """
    ordered = _sorted_scores(normal_scores)
    scores = np.asarray(scores, dtype=float)
    n_lower = np.searchsorted(ordered, scores)
    everyone = len(ordered) + 1
    share_at_least = (everyone - n_lower) / everyone  # one division, so that 1 in 20 is exactly 0.05
    return np.where(np.isnan(scores), np.nan, share_at_least)


def _sorted_scores(normal_scores: ArrayLike) -> NDArray:
    ordered = np.sort(np.asarray(normal_scores, dtype=float), axis=None)
    if len(ordered) == 0 or np.isnan(ordered).any():
        raise ValueError("The normal people's scores must be numbers, and there must be some.")
    return ordered
