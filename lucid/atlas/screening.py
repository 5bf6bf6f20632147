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
MAX_SLIPS = 3  # in one column. More alike are a group of people, and not a slip of the hand
VALUES_PER_SLIP = 10  # never more than one value in this many is called a slip
ROWS_PER_FURTHER_SLIP = 1000  # a long table of responses has room for more

MAD_TO_STD = 1.48  # of a normal distribution
MEAN_DEVIATIONS_PER_STD = 5  # where most residuals are equal their median deviation is 0, so the mean one sets a floor
RESIDUAL_LIMIT = 6  # robust standard deviations; a normal residual exceeds it twice in a billion

MAX_RATING_VALUES = 8  # a covariate with no more values is a rating, whose rare ends are real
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


def robust_distance(residual: NDArray) -> NDArray:
    """Each residual's distance from their median, in robust standard deviations."""
    deviation = np.abs(residual - np.median(residual))
    std = max(MAD_TO_STD * np.median(deviation), deviation.mean() / MEAN_DEVIATIONS_PER_STD, np.finfo(float).tiny)
    return deviation / std


def odd_residuals(residual: NDArray) -> NDArray:
    """Mark the residuals that stand alone."""
    most = min(len(residual) // ROWS_PER_FURTHER_SLIP + MAX_SLIPS, len(residual) // VALUES_PER_SLIP)
    return isolated(robust_distance(residual), RESIDUAL_LIMIT, most)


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
    continuous = [
        k for k, column in enumerate(schema.covariates) if not column.levels and len(column.values) > MAX_RATING_VALUES
    ]
    odd = np.zeros(rows.c.shape, dtype=bool)
    for k in continuous:
        odd[:, k] = _odd_in_column(rows.c[:, k])
    remaining = np.where(odd, np.nan, rows.c)
    odd[:, continuous] |= _odd_given_the_others(remaining[:, continuous])
    return odd
