"""Forwards released names, which now live in `lucid.teaching.lesson`."""

from lucid.teaching.lesson import Lesson

__all__ = ["Lesson"]
