"""`read_table`: the same table however it was saved, or a message that names the cell."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from lucid import read_table
from lucid.io import limits

pytestmark = pytest.mark.filterwarnings("ignore:.*passed over")


def saved(table, mark=",", decimal=".", empty="", title=False, blanks=False, pad="", quoting=0, ending="\n"):
    """A table as text, written without pandas."""
    rows = [
        [empty if pd.isna(c) else repr(c).replace(".", decimal) if isinstance(c, float) else c for c in row]
        for row in table.astype(object).to_numpy()
    ]
    rows = [[f"{pad}{cell}{pad}" for cell in row] for row in [table.columns, *rows]]
    if blanks:
        rows = [*rows[:2], [], [""] * table.shape[1], *rows[2:], []]
    writer = csv.writer(text := io.StringIO(), delimiter=mark, quoting=quoting, lineterminator=ending)
    writer.writerows([["Größen, Stand 2024"] + [""] * (table.shape[1] - 1), []] * title + rows)
    return text.getvalue()


@st.composite
def tables(draw):
    count = draw(st.integers(2, 8))

    def column(values):
        return draw(st.lists(values, min_size=count, max_size=count))

    return pd.DataFrame(
        {
            "id": [f"{k:03d}" for k in range(count)],
            "site": column(st.sampled_from(["Köln", "a, b", "c; d", 'say "x"', "=1+1", "None"])),
            "n": column(st.integers(-(10**9), 10**9)),
            "größe": [0.25, *column(st.floats(-1e6, 1e6, allow_subnormal=False) | st.just(np.nan))[1:]],
        }
    )


STYLES = st.fixed_dictionaries(
    {
        "mark": st.sampled_from(",;\t|"),
        "decimal": st.sampled_from(".,"),
        "empty": st.sampled_from(["", "N/A", "NA", "#N/A", "n/a", "-", "NULL", "#DIV/0!"]),
        "title": st.booleans(),
        "blanks": st.booleans(),
        "pad": st.sampled_from(["", " ", "\u00a0"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "ending": st.sampled_from(["\n", "\r\n", "\r"]),
    }
)


@settings(max_examples=200)
@given(tables(), STYLES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
def test_any_way_of_saving_gives_the_same_table(tmp_path_factory, table, style, encoding):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(saved(table, **style).encode(encoding))
    assert_frame_equal(read_table(path), table, check_exact=True)


@settings(max_examples=100)
@given(st.binary(max_size=40) | st.text('a1,;.\n" \t', max_size=40).map(str.encode))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_bytes_give_a_table_or_a_message_that_names_the_file(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "junk.csv").write_bytes(content)
    try:
        result = len(read_table(path))
    except ValueError as error:
        result = "junk.csv" in str(error)
    assert result


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a;y\n1;1.234,5\n2;1.000\n", [1234.5, 1000]),
        ("a;y\n0,5;1.234\n2;2.000\n", [1234, 2000]),
        ('a,y\n1,"1,234.5"\n2,\u22123e2\n', [1234.5, -300]),
        ("a;y\n1;1\u202f234,5\n2;1'000\n", [1234.5, 1000]),
        ("sep=;\na;y\n1;2,5\n", [2.5]),
        (",y\n0,1\n1,2\n", [1, 2]),
        ("y\n1.5\n\n2\n", [1.5, 2]),
        ("a,y\n1,12345678901234567\n2,12345678901234568\n", ["12345678901234567", "12345678901234568"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*thousands mark")
def test_numbers(text, values, read):
    assert read(text)["y"].tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,y\n1,0.5\n\n2,<0.1\n3,7\n", "row 4, column 'y': '<0.1' is not a number"),
        ("a,y\n1,11\n2,12 kg\n", "row 3, column 'y': '12 kg'"),
        ("a,y\n" + "".join(f"1,{k} kg\n" for k in range(20)), "row 2, column 'y': '0 kg'"),
        ("a,y\n1,1\n2,inf\n3,4\n", "'inf' is not a number"),
        ("a;y\n1;1,234\n", "decimal or a thousands mark"),
        ("a;y\n1;1,5\n2;2.5\n", "Use one mark"),
        ('a,y\n"1,2",2.456\n1,2.310\n', "decimal or a thousands mark"),
        ("a,y\n1,2\n3,4,5\n", "row 3 has more cells"),
        ("y,y\n1,2\n", "more than once"),
        ("1,2\n3,4\n", "no header"),
        ("a,y\n", "no table"),
        ("", "no table"),
    ],
)
def test_faults_and_ambiguities_are_refused(text, message, read):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_ambiguities(read):
    assert read("a;y\n1;1,234\n", decimal=",")["y"].item() == 1.234
    assert read("a,y\n1.10,1\nNA,2\n", text=["a"])["a"].tolist() == ["1.10", "NA"]


@pytest.mark.parametrize("spelling", ["%d.%m.%Y", "%d.%m.%y", "%Y.%m.%d.", "1.2.840.%j"])
def test_many_dotted_dates_or_codes_are_text(spelling, read):
    cells = pd.date_range("2023-12-20", periods=20).strftime(spelling).tolist()
    assert read("\n".join(["day", *cells]))["day"].tolist() == cells


def test_a_row_of_totals_draws_a_warning(read):
    with pytest.warns(UserWarning, match="row 4 starts with 'Total'"):
        assert len(read("id,y\na,1\nb,2\nTotal,3\n")) == 3


def test_spellings_are_merged_and_reported(read):
    with pytest.warns(UserWarning, match="'m' as 'M'"):
        assert read("a,sex\n1,M\n2,m\n3, M\n4,F\n")["sex"].tolist() == ["M", "M", "M", "F"]


@pytest.mark.parametrize(("limit", "what"), [("MAX_BYTES", "bytes"), ("MAX_ROWS", "rows"), ("MAX_COLUMNS", "columns")])
def test_limits_are_refused_before_parsing(limit, what, read, monkeypatch):
    monkeypatch.setattr(limits, limit, 2)
    monkeypatch.delattr(pd, "read_csv")
    with pytest.raises(ValueError, match=f"{what}, and the limit is 2"):
        read("a,b,c\n" + "1,2,3\n" * 4)
