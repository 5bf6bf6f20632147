"""Forwards released names, which now live in `lucid.study.report`."""

from lucid.study.report import write_report

__all__ = ["write_report"]
