"""Normative atlases and shapes with uncertainty."""

import os

from lucid import metrics, storage
from lucid.atlas import Atlas

__version__ = "0.1.0"
__all__ = ["Atlas", "load", "metrics"]


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Atlas:
    """Open a model that lucid saved, on any machine. No code in the file is run."""
    return storage.load(path, {"Atlas": Atlas}, device)
