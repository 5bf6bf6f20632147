"""Forwards released names, which now live in `lucid.teaching.runner` and `lucid.cli`."""

from lucid.cli import run_notebooks as run
from lucid.teaching.runner import NotebookFailed, execute

__all__ = ["NotebookFailed", "execute", "run"]
