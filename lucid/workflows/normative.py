"""Forwards released names, which now live in `lucid.study.analysis`."""

from lucid.study.analysis import Analysis, Prepared, analyse, prepare

__all__ = ["Analysis", "Prepared", "analyse", "prepare"]
