"""Every parameter that a notebook takes, and how its value is read. docs/parameters.md explains them."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from lucid.atlas.fitting import ARCHITECTURES
from lucid.checks import check_between, check_choice, check_count, suggestion
from lucid.data.named import COHORTS
from lucid.shape.estimator import VARIANTS
from lucid.shape.network import ENCODERS

Reader = Callable[[str, Any], Any]


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, where YAML would silently keep the last."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [str(key.value) for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{twice[0]!r} is given twice")
        return super().construct_mapping(node, deep)


def _parsed(value: Any) -> Any:
    """papermill's -p leaves `[1, 2]` and `false` as text, and YAML does so with `1e-4`."""
    if not isinstance(value, str):
        return value
    try:
        value = yaml.load(value, _Loader)
        return float(value) if isinstance(value, str) else value
    except (yaml.YAMLError, ValueError):
        return value


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"{name} must be text, not {value!r}.")
    return str(value)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(flag := _parsed(value), bool):
        raise ValueError(f"{name} must be true or false, not {value!r}.")
    return flag


def _count(least: int = 1) -> Reader:
    def read(name: str, value: Any) -> int:
        number = _parsed(value)
        number = int(number) if isinstance(number, float) and math.isfinite(number) and number % 1 == 0 else number
        check_count(name, number, least)
        return number

    return read


def _number(name: str, value: Any) -> float:
    if (number := _parsed(value)) is False or number != 0:
        check_between(name, number)
    return float(number)


def _choice(*choices: str) -> Reader:
    def read(name: str, value: Any) -> str:
        check_choice(name, value, choices)
        return value

    return read


def _optional(reader: Reader) -> Reader:
    return lambda name, value: None if _parsed(value) in (None, "None") else reader(name, value)


def _several(reader: Reader) -> Reader:
    def read(name: str, value: Any) -> list[Any]:
        items = _parsed(value)
        if items == []:
            raise ValueError(f"{name} is an empty list.")
        return [reader(name, item) for item in (items if isinstance(items, list) else [items])]

    return read


def _signs(name: str, value: Any) -> dict[str, int]:
    signs = _parsed(value)
    if not isinstance(signs, dict) or any(isinstance(s, bool) or s not in (1, -1) for s in signs.values()):
        raise ValueError(f"{name} must map covariates to 1 or -1, as in {{age: 1, weight: -1}}, not {value!r}.")
    return signs


def _name(name: str, value: Any) -> str:
    """A column's or a file's name. YAML reads some, such as 1.5 or no, as something else."""
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise ValueError(f"{name} must be one name, not {value!r}. If that is its name, put quotes around it.")
    return str(value)


def _names(name: str, value: Any) -> list[str]:
    items = _parsed(value) if isinstance(value, str) and value[:1] + value[-1:] == "[]" else value
    if isinstance(items, str) and ", " in items and name != "subjects":
        raise ValueError(f"{name} needs square brackets around its names: [{items}]")
    return [_name(name, item) for item in (items if isinstance(items, list) else [items])]


def _by_column(reader: Reader) -> Reader:
    def read(name: str, value: Any) -> dict[str, Any]:
        if not isinstance(pairs := _parsed(value), dict):
            raise ValueError(f"{name} must look like {{column: value}}, not {value!r}.")
        return {_name(name, column): reader(name, own) for column, own in pairs.items()}

    return read


def _wanted(name: str, value: Any) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if not values or any(isinstance(own, dict | list) for own in values):
        raise ValueError(f"{name} must give each column a value or a list of values, not {value!r}.")
    return [own if isinstance(own, str | int | float | None) else str(own) for own in values]


def _correlation(name: str, value: Any) -> float:
    check_between(name, number := _parsed(value), -1, 1)
    return float(number)


STUDY: dict[str, Reader] = {
    **dict.fromkeys(["title", "table", "patients", "saved_atlas", "controls"], _name),
    **dict.fromkeys(["response", "subject", "visit", "position"], _name),
    **dict.fromkeys(["subjects", "wide", "covariates", "categorical"], _names),
    **dict.fromkeys(["only", "reference_if"], _by_column(_wanted)),
    "units": _by_column(_name),
    "decimal": _choice(".", ","),
    "correlation": _correlation,
}


def _study(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(settings := _parsed(value), dict):
        raise ValueError(f"{name} must hold indented lines of the form 'name: value', as in params/my_study.yaml.")
    if unknown := [key for key in settings if key not in STUDY]:
        hint = " Write it without indentation." if unknown[0] in READERS else suggestion(unknown[0], STUDY)
        raise ValueError(f"study has no setting {unknown[0]!r}.{hint}")
    if settings.get("response") is None:
        raise ValueError("study needs response, the name of what was measured.")
    return {key: STUDY[key](key, own) for key, own in settings.items() if own is not None}


READERS: dict[str, Reader] = {
    "notebooks": _several(_text),
    "output_dir": _text,
    "assert_claims": _flag,
    "seed": _count(0),
    "device": _text,
    "dataset": _choice(*COHORTS),
    "study": _optional(_study),
    "tract": _text,
    "stride": _count(),
    "landmark": _optional(_text),
    "monotonic": _optional(_signs),
    "architecture": _choice(*ARCHITECTURES),
    "max_epochs": _count(),
    "patience": _count(),
    "als_study": _flag,
    "toy_size": _count(100),
    "toy_seeds": _several(_count(0)),
    "n_learners": _count(),
    "cross_validate": _flag,
    "shape_dataset": _choice("simulated", "hippocampus", "folder"),
    "images": _optional(_text),
    "masks": _optional(_text),
    "particles": _optional(_text),
    "subject_pattern": _optional(_text),
    "markups": _optional(_text),
    "n_children": _count(20),
    "segmentation_steps": _count(),
    "n_images": _count(36),
    "n_points": _count(50),
    "protocol": _choice("standard", "outliers"),
    "variant": _choice(*VARIANTS),
    "encoder": _choice(*ENCODERS),
    "latent_size": _count(),
    "augmentation": _number,
    "likelihood_weight": _number,
    "shape_epochs": _count(),
    "shape_batch_size": _count(2),
    "shape_learning_rate": _number,
    "n_members": _count(2),
    "n_seeds": _count(),
}


def read_value(name: str, value: Any) -> Any:
    """A parameter's value in its proper type.

    >>> read_value("als_study", "false"), read_value("toy_seeds", "[1, 2]")
    (False, [1, 2])
    """
    if name not in READERS:
        hint = (
            f" It belongs to study: indent it, or use -p study.{name}." if name in STUDY else suggestion(name, READERS)
        )
        raise ValueError(f"No notebook has a parameter {name!r}.{hint}")
    return READERS[name](name, value)


def read_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The checked parameters in a YAML file."""
    try:
        content = yaml.load(Path(path).read_bytes(), _Loader)
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<byte string>", ', "").split())
        raise ValueError(
            f"{path} is not YAML. Check its indentation and quotes, and that it is in UTF-8: {problem}"
        ) from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold lines of the form 'name: value'.")
    try:
        return {name: read_value(name, value) for name, value in content.items()}
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
