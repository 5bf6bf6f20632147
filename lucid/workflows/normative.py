"""Forwards released names, which live in `lucid.study.checks` and `lucid.study.analysis`."""

from lucid.study.analysis import Analysis, analyse
from lucid.study.checks import Prepared, prepare

__all__ = ["Analysis", "Prepared", "analyse", "prepare"]
