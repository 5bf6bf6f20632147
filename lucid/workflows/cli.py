"""Forwards released names, which now live in `lucid.cli`."""

from lucid.cli import main

__all__ = ["main"]
