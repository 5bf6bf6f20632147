"""Readers of typed values, for settings that come from a YAML file or from the command line.

A reader takes a setting's name and its value, which may still be text. It returns the value in its proper type, or
raises a ValueError that names the setting. Readers of lists and mappings are built from readers of their items:

>>> several(count(least=0))("seeds", "[0, 1e2]")
[0, 100]
"""

# pydantic does not do this job. Its lax mode reads true as the count 1, its strict mode refuses 100.0, neither reads
# "1e2" or "[1, 2]", and its messages name no near spelling. Each reader would still be needed, as a validator.

from collections.abc import Callable
from typing import Any

import yaml

from lucid.checks import check_between, check_choice, check_count

Reader = Callable[[str, Any], Any]


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a key that is given twice, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [str(key.value) for key, _ in node.value]
        repeated = [key for key in keys if keys.count(key) > 1]
        if repeated:
            raise yaml.YAMLError(f"{repeated[0]!r} is given twice")
        return super().construct_mapping(node, deep)


def load_yaml(source: str | bytes) -> Any:
    """The content of a YAML document. Raises `yaml.YAMLError` if it is malformed or repeats a key."""
    return yaml.load(source, _UniqueKeyLoader)


def parse(value: Any) -> Any:
    """What a text stands for. Any other value, and a text that stands for nothing else, comes back as it is.

    The command line gives every value as text, and PyYAML takes a number without a point, such as 1e-4, for text.

    >>> parse("[1, 2]"), parse("false"), parse("1e-4"), parse("age")
    ([1, 2], False, 0.0001, 'age')
    """
    if not isinstance(value, str):
        return value
    try:
        content = load_yaml(value)
    except (yaml.YAMLError, ValueError):
        return value
    if not isinstance(content, str):
        return content
    try:
        return float(content)
    except ValueError:
        return content


def _is_text_or_integer(value: Any) -> bool:
    return isinstance(value, str | int) and not isinstance(value, bool)


def text(name: str, value: Any) -> str:
    """Any text. A whole number counts as its digits."""
    if not _is_text_or_integer(value):
        raise ValueError(f"{name} must be text, not {value!r}.")
    return str(value)


def one_name(name: str, value: Any) -> str:
    """The name of a column or a file. YAML reads some names, such as 1.5 or no, as something else."""
    if not _is_text_or_integer(value):
        raise ValueError(f"{name} must be one name, not {value!r}. If that is its name, put quotes around it.")
    return str(value)


def file_names(name: str, value: Any) -> list[str]:
    """One name or a list of names. Only square brackets make a list of a text, so a name may hold a comma.

    >>> file_names("subjects", "visits, 2024.csv"), file_names("subjects", "[a.csv, b.csv]")
    (['visits, 2024.csv'], ['a.csv', 'b.csv'])
    """
    return [one_name(name, item) for item in _as_list(_parse_brackets(value))]


def column_names(name: str, value: Any) -> list[str]:
    """As `file_names`, but a text such as `age, sex` is refused as a list that lacks its brackets."""
    items = _parse_brackets(value)
    if isinstance(items, str) and ", " in items:
        raise ValueError(f"{name} needs square brackets around its names: [{items}]")
    return [one_name(name, item) for item in _as_list(items)]


def _parse_brackets(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        return parse(value)
    return value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def flag(name: str, value: Any) -> bool:
    """True or false."""
    parsed = parse(value)
    if not isinstance(parsed, bool):
        raise ValueError(f"{name} must be true or false, not {value!r}.")
    return parsed


def non_negative(name: str, value: Any) -> float:
    """Zero, or a finite number above it."""
    number = parse(value)
    is_zero = number == 0 and number is not False
    if not is_zero:
        check_between(name, number)
    return float(number)


def signs(name: str, value: Any) -> dict[str, int]:
    """A direction, 1 or -1, for each of some covariates."""
    parsed = parse(value)
    if not isinstance(parsed, dict) or not all(_is_sign(sign) for sign in parsed.values()):
        raise ValueError(f"{name} must map covariates to 1 or -1, as in {{age: 1, weight: -1}}, not {value!r}.")
    return parsed


def _is_sign(value: Any) -> bool:
    return value in (1, -1) and not isinstance(value, bool)


def cell_values(name: str, value: Any) -> list[Any]:
    """One value of a table's cell, or a list of them. A date becomes text."""
    cells = _as_list(value)
    if not cells or any(isinstance(cell, dict | list) for cell in cells):
        raise ValueError(f"{name} must give each column a value or a list of values, not {value!r}.")
    return [cell if isinstance(cell, str | int | float | None) else str(cell) for cell in cells]


def count(least: int = 1) -> Reader:
    """A reader of a whole number from `least` up, which may be written as 3.0 or 1e3."""

    def read(name: str, value: Any) -> int:
        number = parse(value)
        if isinstance(number, float) and number.is_integer():
            number = int(number)
        check_count(name, number, least)
        return number

    return read


def between(low: float, high: float) -> Reader:
    """A reader of a number strictly between the bounds."""

    def read(name: str, value: Any) -> float:
        number = parse(value)
        check_between(name, number, low, high)
        return float(number)

    return read


def choice(*choices: str) -> Reader:
    """A reader of one of these texts."""

    def read(name: str, value: Any) -> str:
        check_choice(name, value, choices)
        return value

    return read


def optional(reader: Reader) -> Reader:
    """A reader that also takes nothing, spelt as in YAML or as in Python."""

    def read(name: str, value: Any) -> Any:
        if parse(value) in (None, "None"):
            return None
        return reader(name, value)

    return read


def several(reader: Reader) -> Reader:
    """A reader of one item or a list of items. It returns a list."""

    def read(name: str, value: Any) -> list[Any]:
        items = _as_list(parse(value))
        if not items:
            raise ValueError(f"{name} is an empty list.")
        return [reader(name, item) for item in items]

    return read


def by_column(reader: Reader) -> Reader:
    """A reader of a mapping from columns' names to what `reader` reads.

    >>> by_column(cell_values)("only", "{site: [1, 2], group: control}")
    {'site': [1, 2], 'group': ['control']}
    """

    def read(name: str, value: Any) -> dict[str, Any]:
        pairs = parse(value)
        if not isinstance(pairs, dict):
            raise ValueError(f"{name} must look like {{column: value}}, not {value!r}.")
        return {one_name(name, column): reader(name, item) for column, item in pairs.items()}

    return read
