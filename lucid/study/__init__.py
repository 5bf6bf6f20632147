"""A normative study, from a user's tables to a report."""

from lucid.study.pipeline import check, reference_cohort, run
from lucid.study.settings import read_settings

__all__ = ["check", "read_settings", "reference_cohort", "run"]
