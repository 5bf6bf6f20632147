"""Read a params file: YAML with lines of the form `name: value`."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from lucid.values import Reader, load_yaml

# What is hard to see in an editor and stops YAML, with the advice for each.
PITFALLS = {
    r"^[^#]*\t": "has a tab. Use spaces",
    r"^[^#]*\N{NO-BREAK SPACE}": "has a no-break space, as text from a web page does. Type the spaces again",
    r'^[^#"]*"[^"]*\\': "has a backslash between double quotes. Write a path with / or between single quotes",
}


def load_params(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The names and values in a params file, as YAML reads them."""
    source = Path(path).read_bytes()
    try:
        content = load_yaml(source)
    except (yaml.YAMLError, ValueError) as error:  # PyYAML raises the latter for a date such as 2024-13-01
        advice = "Check its indentation and quotes, and that it is in UTF-8"
        raise ValueError(f"{path} is not YAML. {_pitfall(source)}{advice}: {_in_one_line(error)}") from error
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


def _pitfall(source: bytes) -> str:
    """A sentence on the first line that has one of the pitfalls, or nothing."""
    lines = source.decode(errors="replace").splitlines()
    for number, line in enumerate(lines, start=1):
        for pattern, advice in PITFALLS.items():
            if re.search(pattern, line):
                return f"Line {number} {advice}. "
    return ""


def _in_one_line(error: Exception) -> str:
    problem = str(error).replace('in "<byte string>", ', "")
    return " ".join(problem.split())
