"""Dates stay text in a table, and become timestamps on request."""

import pandas as pd
import pytest

from lucid.io.tables import Table

DATES = pd.date_range("2023-12-20 09:30", periods=20)


@pytest.fixture
def dates_of(tmp_path):
    def from_cells(cells):
        rows = [f"p{number},{cell}" for number, cell in enumerate(cells)]
        (tmp_path / "t.csv").write_text("\n".join(["id,day", *rows]))
        return Table(tmp_path / "t.csv").dates("day")

    return from_cells


@pytest.mark.parametrize("spelling", ["%d.%m.%Y", "%d.%m.%y", "%Y.%m.%d.", "1.2.840.%j"])
def test_many_dotted_dates_or_codes_are_text(spelling, read):
    cells = DATES.strftime(spelling).tolist()
    assert read("\n".join(["day", *cells]))["day"].tolist() == cells


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d.%m.%Y", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_each_spelling_gives_the_same_dates(spelling, dates_of):
    assert dates_of(DATES.strftime(f"{spelling} %H:%M")).tolist() == DATES.tolist()
    days = dates_of(["NA", *DATES.strftime(spelling)])
    assert days.tolist() == [pd.NaT, *DATES.normalize()]


def test_dots_put_the_day_first_and_slashes_must_show_it(dates_of):
    assert dates_of(["1.2.2024"]).item() == pd.Timestamp("2024-02-01")
    with pytest.raises(ValueError, match="row 3, column 'day': '01/02/2024' could have the day or the month first"):
        dates_of(["01/01/2024", "01/02/2024"])


@pytest.mark.parametrize(
    "cells", [["1", "2"], ["V1", "V2"], ["31.02.2024"], ["2024-02-31"], ["01.02.24"], ["01.02.2024", "later"]]
)
def test_anything_else_is_no_date(cells, dates_of):
    assert dates_of(cells) is None
