"""Forwards released names, which now live in `lucid.study.profiles`."""

from lucid.study.profiles import Profiles, measure_folder

__all__ = ["Profiles", "measure_folder"]
