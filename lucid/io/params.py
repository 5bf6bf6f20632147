"""Read a params file: YAML with lines of the form `name: value`."""

import os
from pathlib import Path
from typing import Any

import yaml

from lucid.values import Reader, load_yaml


def load_params(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The names and values in a params file, as YAML reads them."""
    try:
        content = load_yaml(Path(path).read_bytes())
    except yaml.YAMLError as error:
        advice = "Check its indentation and quotes, and that it is in UTF-8"
        raise ValueError(f"{path} is not YAML. {advice}: {_in_one_line(error)}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold lines of the form 'name: value'.")
    return content


def read_params(path: str | os.PathLike[str], reader: Reader) -> dict[str, Any]:
    """The names in a params file, with each value as `reader(name, value)` returns it. An error names the file."""
    content = load_params(path)
    try:
        return {name: reader(name, value) for name, value in content.items()}
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _in_one_line(error: yaml.YAMLError) -> str:
    problem = str(error).replace('in "<byte string>", ', "")
    return " ".join(problem.split())
