"""Forwards released names, which now live in `lucid.teaching.parameters`, `lucid.study.settings` and `lucid.cli`."""

import os
from typing import Any

from lucid.cli import read_parameter as read_value
from lucid.io.params import read_params
from lucid.study.settings import READERS as STUDY
from lucid.teaching import parameters

__all__ = ["READERS", "STUDY", "read_file", "read_value"]

READERS = parameters.READERS | {"study": read_value}


def read_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The checked parameters in a YAML file."""
    return read_params(path, read_value)
