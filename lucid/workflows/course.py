"""Forwards released names, which now live in `lucid.teaching.course` and `lucid.teaching.handout`."""

from lucid.teaching.course import PATTERN, defaults, find_notebook, find_params, notebooks, shipped
from lucid.teaching.handout import copy_to

__all__ = ["PATTERN", "copy_to", "defaults", "find_notebook", "find_params", "notebooks", "shipped"]
