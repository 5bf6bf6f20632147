"""Find values that look mistyped: those that stand alone, far beyond all the others.

A heavy tail thins out gradually and is left alone. A slipped decimal point leaves a gap.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from lucid.atlas.rows import Rows
from lucid.atlas.schema import Schema

GAP_RATIO = 2  # a slip lies at least this many times as far out as the next value
MAX_SLIPS = 3  # in one covariate. More alike are a group of people, and not a slip of the hand
VALUES_PER_SLIP = 10  # never more than one value in this many is called a slip

RESIDUAL_LIMIT = 6  # robust standard deviations; a normal residual exceeds it twice in a billion
LOG_RESIDUAL_LIMIT = 4  # a positive value that is far out as it is must also be this far out in logarithms
CHANCE = 0.05  # how often sound normal data are searched for errors all the same
THIN_TAIL = 3  # logarithms suit the data if at most 1% of their residuals lie this many standard deviations low
COMMON = 0.25  # as a share of the responses
SAMPLE_FOR_COMMON = 10_000  # responses; these settle such a share to a percent
SLIP_WIDTH = 3  # standard deviations around a factor of ten, within which slips lie
VALLEY_RATIO = 3  # slips outnumber this many times the values between them and the rest; a heavy tail doesn't

COVARIATE_LIMIT = 5  # times the upper quartile of the deviations from the median: about six standard deviations
JOINT_LIMIT = 5  # standard deviations of a normal score, given the other covariates
MIN_SCANS_FOR_JOINT = 50  # fewer don't settle the covariates' correlations
RIDGE = 0.02  # keeps the correlation matrix invertible where one covariate determines another


def isolated(distance: NDArray, least: float, most: int) -> NDArray:
    """Mark up to `most` distances that exceed `least`, and are at least twice as large as any other.

    >>> isolated(np.array([1.0, 30, 2, 3, 28]), least=6, most=3)
    array([False,  True, False, False,  True])
    """
    largest = np.sort(np.partition(distance, -most - 1)[-most - 1 :])
    candidates = largest[1:]
    next_smaller = largest[:-1]
    above_a_gap = candidates[(candidates > least) & (candidates >= GAP_RATIO * next_smaller)]
    return distance >= above_a_gap.min(initial=np.inf)


def without_common_value(y: NDArray) -> NDArray:
    """A copy in which a value that very many responses share is empty. It is no code, and would shrink any scale."""
    values, counts = np.unique(y[:: len(y) // SAMPLE_FOR_COMMON + 1], return_counts=True)
    return np.where(np.isin(y, values[counts > COMMON * counts.sum()]), np.nan, y)


def has_outliers(z: NDArray) -> bool:
    """Whether any z is further out than so many standard normal numbers should be. Empty ones are passed over."""
    limit = max(LOG_RESIDUAL_LIMIT, -ndtri(CHANCE / (2 * len(z))))
    return bool((np.abs(z) > limit).any())


def _stand_apart(distance: NDArray) -> NDArray:
    """Mark the distances beyond a gap. Empty ones are never marked."""
    return isolated(np.nan_to_num(distance), RESIDUAL_LIMIT, most=np.isfinite(distance).sum() // VALUES_PER_SLIP)


def _tenfold_slips(log_residual: NDArray, scale: NDArray) -> NDArray:
    """Mark residuals of about +log(10), if they form a cluster of their own. It may touch the rest's tail."""
    is_far = log_residual > LOG_RESIDUAL_LIMIT * scale
    is_slip = is_far & (np.abs(log_residual - np.log(10)) < SLIP_WIDTH * scale)
    in_valley = (log_residual > SLIP_WIDTH * scale) & ~is_slip
    is_cluster = VALLEY_RATIO * (in_valley.sum() + 1) <= is_slip.sum() <= len(scale) / VALUES_PER_SLIP
    return is_slip & is_cluster


def gross_residuals(y: NDArray, z: NDArray, log_residual: NDArray, log_scale: NDArray) -> NDArray:
    """Mark codes and slips among one measure's responses y, from the residuals of robust fits to y and to log y.

    z is the former in standard deviations. The latter is NaN where y is not positive.
    """
    is_error = _stand_apart(np.abs(z))
    if np.sum(y <= 0) >= np.isfinite(y).sum() / VALUES_PER_SLIP:  # the measure is not a positive one
        return is_error
    log_z = np.abs(log_residual) / log_scale
    is_error &= (y <= 0) | (log_z > LOG_RESIDUAL_LIMIT)
    # Normal data that come near 0 have a long tail in logarithms, where a sound value may stand alone.
    logarithms_suit = np.nanquantile(log_residual / log_scale, 0.01, method="higher") > -THIN_TAIL
    is_error |= _stand_apart(log_z) & (logarithms_suit | (np.abs(z) > LOG_RESIDUAL_LIMIT))
    return is_error | _tenfold_slips(log_residual, log_scale) | _tenfold_slips(-log_residual, log_scale)


def _odd_in_column(values: NDArray) -> NDArray:
    """Mark the values that are far from the rest of their column."""
    known = np.isfinite(values)
    deviation = np.abs(values[known] - np.median(values[known]))
    least = COVARIATE_LIMIT * np.quantile(deviation, 0.75)
    odd = np.zeros(len(values), dtype=bool)
    odd[known] = isolated(deviation, least, most=min(MAX_SLIPS, len(deviation) // VALUES_PER_SLIP))
    return odd


def _odd_given_the_others(c: NDArray) -> NDArray:
    """Mark cells (scans, k) that are plausible alone, such as a toddler's tenfold weight, but not beside the others."""
    odd = np.zeros(c.shape, dtype=bool)
    complete = pd.DataFrame(c).dropna()
    if c.shape[1] < 2 or len(complete) < MIN_SCANS_FOR_JOINT:
        return odd
    scores = ndtri((complete.rank().to_numpy() - 0.5) / len(complete))
    correlation = scores.T @ scores / len(scores)
    precision = np.linalg.inv(correlation + RIDGE * np.eye(c.shape[1]))
    conditional_z = np.abs(scores @ precision) / np.sqrt(np.diag(precision))
    for row in np.flatnonzero(isolated(conditional_z.max(1), JOINT_LIMIT, MAX_SLIPS)):
        # Of the covariates that disagree, a tenfold slip is the one that has been thrown to an extreme.
        culprit = (conditional_z[row] * np.abs(scores[row])).argmax()
        odd[complete.index[row], culprit] = True
    return odd


def odd_covariates(schema: Schema, rows: Rows) -> NDArray:
    """Mark cells (scans, N) far from the rest of their column, or from what the other covariates imply."""
    continuous = [k for k, column in enumerate(schema.covariates) if not column.has_few_values]
    odd = np.zeros(rows.c.shape, dtype=bool)
    for k in continuous:
        odd[:, k] = _odd_in_column(rows.c[:, k])
    remaining = np.where(odd, np.nan, rows.c)
    odd[:, continuous] |= _odd_given_the_others(remaining[:, continuous])
    return odd
