"""Checks of settings, and the wording of errors and warnings, that the whole library shares."""

import difflib
import importlib
import math
import sys
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from types import FrameType, ModuleType
from typing import Any


def warn(message: str) -> None:
    """Warn of doubtful input, pointing at the first line outside lucid."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("lucid."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def optional(module: str, extra: str) -> ModuleType:
    """Import a package that comes with one of lucid's extras, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which comes with lucid's '{extra}' extra. In a checkout: pip install '.[{extra}]'"
        ) from error


def listing(items: Iterable[Any], most: int = 12) -> str:
    """Items for a message.

    >>> listing("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    shown = [repr(item.item() if hasattr(item, "item") else item) for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest or "none"


def suggestion(word: Any, known: Iterable[Any]) -> str:
    """A sentence that offers the nearest known word, or nothing.

    >>> suggestion("Hieght", ["age", "height"])
    " Did you mean 'height'?"
    """
    lowered = {str(name).lower(): name for name in known}
    near = difflib.get_close_matches(str(word).lower(), lowered, n=1)
    return f" Did you mean {lowered[near[0]]!r}?" if near else ""


def check_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    """Refuse a value that is not one of the choices."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {listing(choices)}, not {value!r}.{suggestion(value, choices)}")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but a whole number from `least` up."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_between(name: str, value: Any, low: float = 0, high: float = math.inf) -> None:
    """Refuse anything but a number strictly between the bounds."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        bounds = f"above {low:g}" if math.isinf(high) else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be a number {bounds}, not {value!r}.")
