"""Can an atlas be trusted? A verdict in words, from healthy people's held-out z-scores.

The rows are grouped by each covariate and by position. Every group should have a mean z of 0, and 95% of its values in
the 95% range. A group fails if it is off by three standard errors and also by enough to matter, so that a large cohort
isn't failed for a trifle.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lucid.data.cohort import Cohort
from lucid.evaluation.calibration import TOLERATED_STANDARD_ERRORS, bands, coverage_by

# Users' scripts look for these words.
TRUSTED = "This atlas can be trusted for such people"
WITH_CARE = "Use this atlas with care"
NOT_TRUSTED = "Do not trust this atlas"

ALL_ROWS = "all rows"  # the grouping that has one group
NOMINAL_SHARES = {"below": 0.025, "inside": 0.95, "above": 0.025}
Z_CLIP = 5  # z-scores are clipped to this size, so that one wild value doesn't decide
TOLERATED_SHARE_GAP = 0.02  # a share nearer than this to its nominal value passes, however significant the gap
TOLERATED_MEAN_Z = 0.15  # and so does a mean z nearer than this to 0
LOWEST_Z_STD = 0.7  # z-scores that spread less, or more than the next, fail the atlas as a whole
HIGHEST_Z_STD = 1.4
MOST_CROSSED_LEVELS = 3  # crossing a category with more levels would leave few people in each group
FEW_PEOPLE = 100  # with fewer, not even three people are expected beyond each end of the 95% range
MOST_GROUPS_NAMED = 8  # in a sentence; the table has them all


@dataclass(frozen=True)
class Verdict:
    """A headline, the sentences that explain it, and the table that it rests on.

    `coverage` is indexed by (by, group). It has the columns of `coverage_by` for the 95% range, and mean_z. Its `off`
    marks the groups that fail.
    """

    headline: str
    reasons: list[str]
    coverage: pd.DataFrame


def calibration_verdict(cohort: Cohort, z: pd.Series) -> Verdict:
    """The verdict on an atlas, from the held-out z-scores of a healthy cohort's rows, indexed as its table is.

    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({"id": range(500), "age": rng.uniform(1, 18, 500)})
    >>> cohort = Cohort(title="Children", table=people, response="y", covariates=["age"], subject="id")
    >>> z = pd.Series(rng.standard_normal(500))
    >>> calibration_verdict(cohort, z).headline
    'This atlas can be trusted for such people'
    >>> calibration_verdict(cohort, z + 1).headline
    'Do not trust this atlas'
    """
    z = z.clip(-Z_CLIP, Z_CLIP)
    crossed = _crossed_groupings(cohort)
    coverage = _check_all_groups(cohort, z, crossed)
    cautions = _cautions(coverage, crossed_names=list(crossed))
    if _fails_as_a_whole(coverage, z):
        headline = NOT_TRUSTED
    elif cautions:
        headline = WITH_CARE
    else:
        headline = TRUSTED
    return Verdict(headline, [_summary(coverage, z), *cautions], coverage)


def _crossed_groupings(cohort: Cohort) -> dict[str, pd.Series]:
    """The bands of the first numeric covariate, crossed with each category that has few levels.

    An atlas adds its effects, so it gives both sexes the same curve over age, only shifted. If the true curves cross,
    the errors cancel within each sex and within each band of age, and show only in groups such as the youngest girls.
    """
    numeric = cohort.numeric
    if not numeric:
        return {}
    number = numeric[0]
    groupings = {}
    for name in cohort.covariates:
        column = cohort.table[name]
        if name not in numeric and column.nunique() <= MOST_CROSSED_LEVELS:
            groupings[f"{number} and {name}"] = _cross(bands(cohort.table[number]), bands(column))
    return groupings


def _cross(first: pd.Series, second: pd.Series) -> pd.Series:
    """One group for every pair of two groupings' groups, in their order."""
    pairs = [f"{a}, {b}" for a in first.cat.categories for b in second.cat.categories]
    labels = first.astype(str) + ", " + second.astype(str)
    return labels.astype(pd.CategoricalDtype(pairs))


def _check_all_groups(cohort: Cohort, z: pd.Series, crossed: dict[str, pd.Series]) -> pd.DataFrame:
    """The table of `Verdict.coverage`."""
    extra_columns = {ALL_ROWS: "all", **crossed}
    cohort = replace(cohort, table=cohort.table.assign(**extra_columns))
    groupings = [ALL_ROWS, *cohort.covariates, *crossed]
    if cohort.position:
        groupings.append(cohort.position)
    tables = {by: _check_groups(cohort, z, by) for by in groupings}
    return pd.concat(tables, names=["by", "group"])


def _check_groups(cohort: Cohort, z: pd.Series, by: str) -> pd.DataFrame:
    """The coverage and the mean z in each band of one column, and whether either fails."""
    coverage = coverage_by(cohort, z, by, level=NOMINAL_SHARES["inside"])
    gaps = coverage[list(NOMINAL_SHARES)] - pd.Series(NOMINAL_SHARES)
    coverage_fails = coverage["off"] & (gaps.abs().max(axis=1) > TOLERATED_SHARE_GAP)

    mean, error = _mean_and_error(z, bands(cohort.table[by]), cohort.table[cohort.subject])
    mean_fails = mean.abs() > np.maximum(TOLERATED_STANDARD_ERRORS * error, TOLERATED_MEAN_Z)
    return coverage.assign(off=coverage_fails | mean_fails.to_numpy(), mean_z=mean.to_numpy())


def _mean_and_error(z: pd.Series, groups: pd.Series, subjects: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Each group's mean z, and its cluster-robust standard error.

    If subject i's residuals from the group's mean add up to r_i, the variance of the sum of z is the sum of r_i². It is
    never taken to be less than the number of rows, which it would be for independent z-scores.
    """
    by_group = z.groupby(groups, observed=True)
    n_rows = by_group.size()
    residuals = z - by_group.transform("mean")
    subject_sums = residuals.groupby([groups, subjects], observed=True).sum()
    clustered_variance = (subject_sums**2).groupby(level=0, observed=True).sum()
    error = np.sqrt(np.maximum(clustered_variance, n_rows)) / n_rows
    return by_group.mean(), error


def _overall(coverage: pd.DataFrame) -> pd.Series:
    """The table's row for everyone together."""
    return coverage.xs(ALL_ROWS, level="by").squeeze()


def _fails_as_a_whole(coverage: pd.DataFrame, z: pd.Series) -> bool:
    most_groups_fail = coverage["off"].sum() > len(coverage) / 2
    spread_is_plausible = LOWEST_Z_STD < z.std() < HIGHEST_Z_STD
    return bool(_overall(coverage)["off"] or most_groups_fail or not spread_is_plausible)


def _summary(coverage: pd.DataFrame, z: pd.Series) -> str:
    overall = _overall(coverage)
    return (
        f"Of the healthy people's values, scored out of sample, {overall['inside']:.1%} lie in the 95% range "
        f"(standard error {overall['error']:.1%}). Their z-scores have mean {z.mean():z.2f} and standard "
        f"deviation {z.std():.2f}, which should be 0 and 1."
    )


def _cautions(coverage: pd.DataFrame, crossed_names: list[str]) -> list[str]:
    """A sentence for each reason to take care."""
    cautions = []
    failed = coverage.index[coverage["off"]]
    if len(failed):
        named = "; ".join(f"{by} ({group})" for by, group in failed[:MOST_GROUPS_NAMED])
        cautions.append(f"The range is off for: {named}.")
    if any(by in crossed_names for by, _ in failed):
        cautions.append("An atlas gives all categories one curve. Run each by itself, with the setting 'only'.")
    n_people = int(_overall(coverage)["subjects"])
    if n_people < FEW_PEOPLE:
        cautions.append(f"With {n_people} people, the outer centiles and this check are both rough.")
    return cautions
