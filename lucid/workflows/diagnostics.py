"""Do held-out z-scores look standard normal, for every kind of person and at every place?

Uncertainty is always over subjects, since one person's rows rise and fall together.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import norm

from lucid.data import Cohort


def bands(values: pd.Series, count: int = 3) -> pd.Series:
    """Group a column: a category or a few-valued number as it is, any other number in equal bands. Empty is a group."""
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > count:
        values = pd.qcut(values, count, precision=2, duplicates="drop")
    groups = values.astype("category").cat.rename_categories(str)
    return groups.cat.add_categories("(empty)").fillna("(empty)").cat.remove_unused_categories()


def coverage_by(cohort: Cohort, z: ArrayLike, by: str, level: float = 0.9, count: int = 3) -> pd.DataFrame:
    """In each of a column's `bands`, the share of the rows below, inside and above the central interval.

    `error` is the standard error of the share inside. `off` marks groups in which any of the three is more than
    three standard errors from where it should be.
    """
    z, edge, tail = np.asarray(z, dtype=float), norm.ppf(0.5 + level / 2), (1 - level) / 2
    hits = pd.DataFrame({"below": z < -edge, "inside": np.abs(z) <= edge, "above": z > edge})
    keys = [bands(cohort.table[by], count).reset_index(drop=True), cohort.table[cohort.subject].to_numpy()]
    rows = {}
    for name, own in hits.groupby(keys, observed=True).sum().groupby(level=0, observed=True):
        sizes, nominal = own.sum(axis=1).to_numpy(), np.array([tail, level, tail])
        share = own.sum().to_numpy() / sizes.sum()
        scatter = np.sum((own.to_numpy() - np.outer(sizes, nominal)) ** 2, axis=0)
        error = np.sqrt(np.maximum(scatter, sizes.sum() * nominal * (1 - nominal))) / sizes.sum()
        rows[name] = len(own), *share, error[1], bool((np.abs(share - nominal) > 3 * error).any())
    columns = ["subjects", *hits, "error", "off"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis(by)


def worm(z: ArrayLike, subjects: ArrayLike) -> pd.DataFrame:
    """A QQ plot with its diagonal taken off (van Buuren and Fredriks 2001): normal quantile, deviation, 95% limit.

    The limit counts each subject once, so it errs on the wide side when they have many rows.
    """
    normal = np.linspace(-2.5, 2.5, 51)
    p = norm.cdf(normal)
    limit = norm.ppf(0.975) * np.sqrt(p * (1 - p) / pd.Series(subjects).nunique()) / norm.pdf(normal)
    return pd.DataFrame(
        {"normal": normal, "deviation": np.nanquantile(np.asarray(z), p, method="hazen") - normal, "limit": limit}
    )
