"""Warnings as notes: what a step notices goes into the report, where the user reads it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collect_notes() -> Iterator[list[str]]:
    """Silence the warnings of a block. When it ends, the list holds the text of each `UserWarning`, once.

    >>> with collect_notes() as notes:
    ...     warnings.warn("Check the units.")
    ...     warnings.warn("Check the units.")
    >>> notes
    ['Check the units.']
    """
    notes: list[str] = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield notes
    messages = [str(warning.message) for warning in caught or () if warning.category is UserWarning]
    notes.extend(without_repeats(messages))


def without_repeats(notes: list[str]) -> list[str]:
    """Each note once, in the order of first appearance."""
    return list(dict.fromkeys(notes))
