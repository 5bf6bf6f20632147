"""Forwards released names to `lucid.study.profiles`."""

from lucid.study.profiles import Profiles, measure_folder

__all__ = ["Profiles", "measure_folder"]
