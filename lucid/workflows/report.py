"""Forwards released names, which live in `lucid.study.report`."""

from lucid.study.report import write_report

__all__ = ["write_report"]
