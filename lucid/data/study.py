"""Forwards released names, which live in `lucid.study.settings`."""

from lucid.study.settings import Study, shipped_study

__all__ = ["Study", "shipped_study"]
