"""Normative atlases and shapes with uncertainty."""

import os
from typing import Any

from lucid import metrics, storage
from lucid.atlas import Atlas
from lucid.shape import ShapeNet

__version__ = "0.1.0"
__all__ = ["Atlas", "ShapeNet", "load", "metrics"]


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Any:
    """Open an `Atlas` or `ShapeNet` that lucid saved, on any machine. No code in the file is run."""
    return storage.load(path, {"Atlas": Atlas, "ShapeNet": ShapeNet}, device)
