"""Forwards released names, which live in `lucid.evaluation.calibration` and `lucid.evaluation.verdict`."""

import pandas as pd

from lucid.data.cohort import Cohort
from lucid.evaluation.calibration import bands, coverage_by, worm
from lucid.evaluation.verdict import calibration_verdict

__all__ = ["bands", "coverage_by", "judge", "worm"]


def judge(cohort: Cohort, z: pd.Series) -> tuple[pd.DataFrame, list[str]]:
    """`calibration_verdict` as a pair: the coverage and mean z by group, and the headline followed by its reasons."""
    verdict = calibration_verdict(cohort, z)
    return verdict.coverage, [verdict.headline, *verdict.reasons]
