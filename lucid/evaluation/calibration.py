"""Do held-out z-scores look standard normal, for every kind of person and at every place?

Uncertainty is always over subjects, since one person's rows rise and fall together.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import norm

from lucid.data import Cohort

FEW_PEOPLE = 100


def bands(values: pd.Series, count: int = 3) -> pd.Series:
    """Group a column: a category or a few-valued number as it is, any other number in equal bands. Empty is a group."""
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > count:
        groups = pd.qcut(values, count, duplicates="drop").cat.remove_unused_categories()
        ends = values.groupby(groups, observed=True).agg(["min", "max"]).to_numpy()
        names = [f"{low:.4g} to {high:.4g}" for low, high in ends]
        values = groups.cat.rename_categories(names) if len(set(names)) == len(names) else groups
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


def _levels(z: pd.Series, groups: pd.Series, subjects: pd.Series) -> pd.DataFrame:
    """Each group's mean z, with its standard error over subjects."""
    by_group = z.groupby(groups, observed=True)
    mean, size = by_group.mean(), by_group.size()
    scatter = (z - by_group.transform("mean")).groupby([groups, subjects], observed=True).sum() ** 2
    error = np.sqrt(np.maximum(scatter.groupby(level=0, observed=True).sum(), size)) / size
    return pd.DataFrame({"mean z": mean, "off": mean.abs() > np.maximum(3 * error, 0.15)})


def _crossed(first: pd.Series, second: pd.Series) -> pd.Series:
    """Every pair of two groupings, in their order."""
    pairs = [f"{a}, {b}" for a in first.cat.categories for b in second.cat.categories]
    return (first.astype(str) + ", " + second.astype(str)).astype(pd.CategoricalDtype(pairs))


def judge(cohort: Cohort, z: pd.Series) -> tuple[pd.DataFrame, list[str]]:
    """The coverage of the 95% range and the mean z by group, and a verdict on held-out z-scores with its reasons.

    A group fails if it is off by three standard errors and also by two percentage points, or 0.15 in z, so that a large
    cohort isn't failed for a trifle. Effects can't interact, so the first number is also crossed with small categories.
    """
    z, columns, numeric = z.clip(-5, 5), {"all rows": "all"}, cohort.numeric  # one wild value shall not decide
    for name in cohort.covariates if numeric else ():
        if name not in numeric and cohort.table[name].nunique() < 4:
            columns[f"{numeric[0]} and {name}"] = _crossed(bands(cohort.table[numeric[0]]), bands(cohort.table[name]))
    wider, parts = replace(cohort, table=cohort.table.assign(**columns)), {}
    for name in ["all rows", *cohort.covariates, *list(columns)[1:], *filter(None, [cohort.position])]:
        own, level = (
            coverage_by(wider, z, name, 0.95),
            _levels(z, bands(wider.table[name]), wider.table[cohort.subject]),
        )
        large = (own[["below", "inside", "above"]] - [0.025, 0.95, 0.025]).abs().max(axis=1) > 0.02
        parts[name] = own.assign(off=(own["off"] & large) | level["off"].to_numpy(), mean_z=level["mean z"].to_numpy())
    table = pd.concat(parts, names=["by", "group"])
    people, failed = int(table["subjects"].iloc[0]), table.index[table["off"]]
    reasons = [
        f"Of the healthy people's values, scored out of sample, {table['inside'].iloc[0]:.1%} lie in the 95% range "
        f"(standard error {table['error'].iloc[0]:.1%}). Their z-scores have mean {z.mean():z.2f} and standard "
        f"deviation {z.std():.2f}, which should be 0 and 1."
    ]
    if len(failed):
        reasons.append(f"The range is off for: {'; '.join(f'{by} ({group})' for by, group in failed[:8])}.")
    if any(by in list(columns)[1:] for by, _ in failed):
        reasons.append("An atlas gives all categories one curve. Run each by itself, with the setting 'only'.")
    reasons += [f"With {people} people, the outer centiles and this check are both rough."] * (people < FEW_PEOPLE)
    verdict = "Use this atlas with care" if len(reasons) > 1 else "This atlas can be trusted for such people"
    if table["off"].iloc[0] or len(failed) > len(table) / 2 or not 0.7 < z.std() < 1.4:
        verdict = "Do not trust this atlas"
    return table, [verdict, *reasons]
