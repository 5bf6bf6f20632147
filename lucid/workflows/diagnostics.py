"""Forwards released names, which now live in `lucid.evaluation.calibration`."""

from lucid.evaluation.calibration import bands, coverage_by, judge, worm

__all__ = ["bands", "coverage_by", "judge", "worm"]
