"""What a table's columns mean to a study: which rows meet a condition, the order of visits, and wide positions."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from lucid.checks import listing, suggestion
from lucid.io.tables import Table

# YAML reads these words as true and false, so a condition that holds a flag matches each of them.
FLAG_WORDS = {True: ["true", "yes", "on"], False: ["false", "no", "off"]}

ISO_DATE = r"\d{4}-\d\d-\d\d([ T][\d:.]+)?"
DOTTED_DATE = r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})(?P<time> [\d:.]+)?"
NUMBERED_VISIT = r"^(?P<prefix>\D+)(?P<number>\d+)(?P<suffix>\D*)$"
# A hyphen is a minus sign only at the start of a name: "-3" is negative, and "node-3" is not.
NUMBERED_COLUMN = r"^(?P<prefix>\D*?)(?P<number>(?:^-)?\d+(?:\.\d+)?)(?P<suffix>\D*)$"
VISIT_ADVICE = "Use numbers, labels like V1 and V2, or dates like 2024-03-31."


def holds_numbers(cells: pd.Series) -> bool:
    """Whether a column was read as numbers, and not as labels."""
    return cells.dtype.kind in "if"


def matches(table: Table, name: str, wanted: list[Any]) -> pd.Series:
    """1 for the rows that hold one of the wanted values, whatever their case, and 0 for the others.

    An empty cell gives NaN, unless None is wanted. A condition that no row meets is taken for a mistake.
    """
    cells = _comparable_cells(table, name, wanted)
    if cells.dtype == object:
        spellings = [spelling for value in wanted for spelling in _spellings(value)]
        is_wanted = cells.str.casefold().isin(spellings)
    else:
        is_wanted = cells.isin(wanted)
    if_empty = 1.0 if None in wanted else np.nan
    result = is_wanted.astype(float).mask(cells.isna(), if_empty)
    if not (result == 1).any():
        present = cells.dropna().unique()
        hint = suggestion(wanted[0], present)
        raise ValueError(
            f"No row of {table.path} has {name!r} equal to {listing(wanted)}.{hint} It holds {listing(present)}."
        )
    return result


def _comparable_cells(table: Table, name: str, wanted: list[Any]) -> pd.Series:
    """Numbers if both the column and the wanted values are numbers, so that 1 matches 1.0, and otherwise labels."""
    if any(isinstance(value, bool) or not isinstance(value, int | float | None) for value in wanted):
        return table.categories(name)
    try:
        return table.numbers(name)
    except ValueError:
        return table.categories(name)


def _spellings(value: Any) -> list[str]:
    if isinstance(value, bool):
        return FLAG_WORDS[value]
    return [str(value).casefold()]


def visit_order(table: Table, name: str) -> pd.Series:
    """Numbers that put the visits in order, from dates, from numbers, or from labels such as V1 and V2."""
    labels = table.categories(name)
    present = labels.dropna()
    if present.str.fullmatch(ISO_DATE).all():
        return _seconds(table, labels, iso_dates=labels)
    if present.str.fullmatch(DOTTED_DATE).all():
        return _order_of_dotted_dates(table, labels)
    try:
        return table.numbers(name).astype(float)
    except ValueError as error:
        numbers = _numbers_within(labels.str.casefold(), NUMBERED_VISIT)
        if numbers is None:
            raise _unclear_order(table, labels) from error
        return numbers.astype(float)


def _unclear_order(table: Table, labels: pd.Series) -> ValueError:
    examples = listing(labels.dropna().unique(), 3)
    return ValueError(
        f"{table.path}, column {labels.name!r}: the order of visits such as {examples} is unclear. {VISIT_ADVICE}"
    )


def _seconds(table: Table, labels: pd.Series, iso_dates: pd.Series) -> pd.Series:
    """The seconds from 1970 to each date. `labels` are the same dates as the file spells them."""
    dates = pd.to_datetime(iso_dates, format="ISO8601", errors="coerce")
    impossible = labels[labels.notna() & dates.isna()]
    if len(impossible):
        cell = f"{table.path}, row {impossible.index[0]}, column {labels.name!r}"
        raise ValueError(f"{cell}: {impossible.iloc[0]!r} is not a date. {VISIT_ADVICE}")
    return (dates - pd.Timestamp(0)).dt.total_seconds()


def _order_of_dotted_dates(table: Table, labels: pd.Series) -> pd.Series:
    """Dates like 31.03.2024 have the day first. They are refused if the month could be first, and that would matter."""
    day_first = labels.str.replace(DOTTED_DATE, r"\g<year>-\g<month>-\g<day>\g<time>", regex=True)
    month_first = labels.str.replace(DOTTED_DATE, r"\g<year>-\g<day>-\g<month>\g<time>", regex=True)
    seconds = _seconds(table, labels, day_first)
    other_reading = pd.to_datetime(month_first, format="ISO8601", errors="coerce")
    is_possible = other_reading.count() == seconds.count()
    if is_possible and not other_reading.rank().equals(seconds.rank()):
        raise _unclear_order(table, labels)
    return seconds


def _numbers_within(labels: pd.Series, pattern: str) -> pd.Series | None:
    """The number in each label, as text, if the labels differ in nothing else.

    >>> _numbers_within(pd.Series(["v2", "v10"]), NUMBERED_VISIT).tolist()
    ['2', '10']
    >>> _numbers_within(pd.Series(["week2", "month10"]), NUMBERED_VISIT) is None
    True
    """
    parts = labels.str.extract(pattern)
    all_have_one = parts["number"].count() == labels.count()
    if all_have_one and parts["prefix"].nunique() == 1 and parts["suffix"].nunique() == 1:
        return parts["number"]
    return None


def wide_columns(table: Table, patterns: list[str], reserved: Collection[str | None]) -> list[str]:
    """The columns that the patterns name, apart from the `reserved` ones. A column's own name matches it alone."""
    free = [name for name in table.columns if name not in reserved]
    names: list[str] = []
    for pattern in patterns:
        found = [pattern] if pattern in free else [name for name in free if fnmatchcase(name, pattern)]
        if not found:
            raise ValueError(f"No column of {table.path} matches {pattern!r}.{suggestion(pattern, free)}")
        names.extend(found)
    return list(dict.fromkeys(names))


def wide_positions(names: list[str]) -> list[Any]:
    """The position that each wide column stands for: a number if the names differ only by one, and else the name.

    >>> wide_positions(["node_1", "node_2"]), wide_positions(["hippocampus", "amygdala"])
    ([1, 2], ['hippocampus', 'amygdala'])
    """
    with_decimal_points = pd.Series(names).str.replace(",", ".")
    numbers = _numbers_within(with_decimal_points, NUMBERED_COLUMN)
    if numbers is None:
        return names
    return pd.to_numeric(numbers).tolist()
