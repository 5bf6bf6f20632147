"""Do held-out z-scores look standard normal, for every kind of person and at every place?

Standard errors count subjects and not rows, since one person's rows rise and fall together.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import norm

from lucid.data.cohort import Cohort

EMPTY_GROUP = "(empty)"
# A table of coverage makes dozens of comparisons, so two standard errors would nearly always flag a group by chance.
TOLERATED_STANDARD_ERRORS = 3
# A worm is drawn at every tenth of a z-score, out to where 0.6% of the values lie further still.
WORM_QUANTILES = np.linspace(-2.5, 2.5, 51)
WORM_LIMIT_QUANTILE = norm.ppf(0.975)  # for a two-sided limit of 95%


def bands(values: pd.Series, count: int = 3) -> pd.Series:
    """Group a column, for a table or a plot by group.

    A number with more than `count` distinct values is cut into `count` bands with equally many rows. Any other column
    has one group a value. Empty cells are a group too. The result is categorical, with text for labels.

    >>> bands(pd.Series([1, 2, 3, 4, None]), count=2).tolist()
    ['1 to 2', '1 to 2', '3 to 4', '3 to 4', '(empty)']
    """
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > count:
        values = _quantile_bands(values, count)
    groups = values.astype("category").cat.rename_categories(str)
    groups = groups.cat.add_categories(EMPTY_GROUP).fillna(EMPTY_GROUP)
    return groups.cat.remove_unused_categories()


def _quantile_bands(values: pd.Series, count: int) -> pd.Series:
    """Bands with equally many rows, each named by its smallest and largest value."""
    intervals = pd.qcut(values, count, duplicates="drop").cat.remove_unused_categories()
    ends = values.groupby(intervals, observed=True).agg(["min", "max"])
    names = [f"{low:.4g} to {high:.4g}" for low, high in ends.to_numpy()]
    if len(set(names)) < len(names):  # four digits don't tell the bands apart
        return intervals
    return intervals.cat.rename_categories(names)


def coverage_by(cohort: Cohort, z: ArrayLike, by: str, level: float = 0.9, count: int = 3) -> pd.DataFrame:
    """In each of a column's `bands`, the share of the rows below, inside and above the central interval.

    z has one value for each of the cohort's rows. The result has one row a group, with the columns subjects, below,
    inside, above, error and off. `error` is the standard error of the share inside. `off` marks groups in which any
    of the three shares is more than three standard errors from where it should be.

    >>> people = pd.DataFrame({"id": range(4), "sex": ["F", "F", "M", "M"]})
    >>> cohort = Cohort(title="Four", table=people, response="y", covariates=["sex"], subject="id")
    >>> coverage_by(cohort, [0.0, -2.0, 0.5, 1.0], "sex")["inside"].to_dict()
    {'F': 0.5, 'M': 1.0}
    """
    z = np.asarray(z, dtype=float)
    edge = norm.ppf(0.5 + level / 2)
    sides = pd.DataFrame({"below": z < -edge, "inside": np.abs(z) <= edge, "above": z > edge})
    groups = bands(cohort.table[by], count).reset_index(drop=True)
    subjects = cohort.table[cohort.subject].to_numpy()
    counts = sides.groupby([groups, subjects], observed=True).sum()

    counts_by_group = counts.groupby(level=0, observed=True)
    rows = {name: _group_coverage(group_counts, level) for name, group_counts in counts_by_group}
    columns = ["subjects", "below", "inside", "above", "error", "off"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis(by)


def _group_coverage(counts: pd.DataFrame, level: float) -> dict[str, Any]:
    """One row of `coverage_by`, from how many rows each subject has below, inside and above the interval.

    Let subject i have k_i of their n_i rows on a side whose nominal share is p, and let N be the sum of the n_i. The
    cluster-robust variance of that side's count is the sum of (k_i - n_i p)². It is never taken to be less than
    N p (1 - p), the variance for independent rows.
    """
    tail = (1 - level) / 2
    nominal = np.array([tail, level, tail])
    rows_per_subject = counts.sum(axis=1).to_numpy()
    n_rows = rows_per_subject.sum()
    shares = counts.sum() / n_rows

    expected_counts = np.outer(rows_per_subject, nominal)
    clustered_variance = np.sum((counts.to_numpy() - expected_counts) ** 2, axis=0)
    binomial_variance = n_rows * nominal * (1 - nominal)
    variance = np.maximum(clustered_variance, binomial_variance)
    errors = pd.Series(np.sqrt(variance) / n_rows, index=counts.columns)

    is_off = (shares - nominal).abs() > TOLERATED_STANDARD_ERRORS * errors
    return {"subjects": len(counts), **shares, "error": errors["inside"], "off": bool(is_off.any())}


def worm(z: ArrayLike, subjects: ArrayLike) -> pd.DataFrame:
    """A QQ plot with its diagonal taken off (van Buuren and Fredriks 2001), as a table for `lucid.plots.worm`.

    `normal` is a quantile q of the standard normal distribution, with a share p below it. `deviation` is the
    z-scores' quantile at p, minus q. With n subjects, 95% of a calibrated model's deviations lie within

        limit = 1.96 sqrt(p (1 - p) / n) / pdf(q).

    The limit counts each subject once, so it errs on the wide side when they have many rows.

    >>> too_high = norm.ppf((np.arange(1000) + 0.5) / 1000) + 0.3
    >>> worm(too_high, subjects=range(1000))["deviation"].round(2).unique()
    array([0.3])
    """
    shares = norm.cdf(WORM_QUANTILES)
    observed = np.nanquantile(np.asarray(z), shares, method="hazen")
    n_subjects = pd.Series(subjects).nunique()
    share_error = np.sqrt(shares * (1 - shares) / n_subjects)
    limit = WORM_LIMIT_QUANTILE * share_error / norm.pdf(WORM_QUANTILES)
    return pd.DataFrame({"normal": WORM_QUANTILES, "deviation": observed - WORM_QUANTILES, "limit": limit})
