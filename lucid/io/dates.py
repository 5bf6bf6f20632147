"""Dates as people write them. Each reading is tried on a whole column, because one cell may allow two."""

import pandas as pd

_ISO_DATE = r"\d{4}-\d\d-\d\d([ T][\d:.]+)?"
_TIME_OF_DAY = r" (\d\d?:\d\d(?::\d\d)?)$"

# With dots the day comes first. With slashes or dashes that depends on the country, so both orders are here.
# A year of two digits is not, because it leaves the century open.
DATE_FORMATS = (
    "%d.%m.%Y",
    "%d. %m. %Y",
    "%Y.%m.%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
)


def date_readings(texts: pd.Series) -> list[pd.Series]:
    """Each different way to read a column of text as dates: none, one, or two if day and month could be swapped.

    Empty cells become NaT.

    >>> [len(date_readings(pd.Series([text]))) for text in ("V2", "01.02.2024", "13/02/2024", "01/02/2024")]
    [0, 1, 1, 2]
    """
    if texts.dropna().str.fullmatch(_ISO_DATE).all():
        dates = pd.to_datetime(texts, format="ISO8601", errors="coerce")
        return [dates] if dates.count() == texts.count() else []

    days = texts.str.replace(_TIME_OF_DAY, "", regex=True)
    readings: list[pd.Series] = []
    for date_format in DATE_FORMATS:
        try:
            dates = pd.to_datetime(days, format=date_format) + _time_of_day(texts)
        except ValueError:
            continue
        if not any(dates.equals(reading) for reading in readings):
            readings.append(dates)
    return readings


def _time_of_day(texts: pd.Series) -> pd.Series:
    """The time since midnight that ends each text, and zero where none does."""
    times = texts.str.extract(_TIME_OF_DAY, expand=False).fillna("0:00")
    with_seconds = times.where(times.str.count(":") == 2, times + ":00")
    return pd.to_timedelta(with_seconds)
