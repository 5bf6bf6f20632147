"""Text files: their encodings, spaces as the delimiter, and R's row names."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from lucid import read_table

PEOPLE = pd.DataFrame({"id": ["a", "b", "c"], "site": ["New York", "Oslo", "Oslo"], "age": [58.2, 36.5, 7.0]})


@pytest.mark.parametrize("content", ["id,site\n1,東京、\n".encode("shift_jis"), "a,b\n1,2\n".encode("utf-16")[:-1]])
def test_an_encoding_is_never_guessed(content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(ValueError, match="Save it as CSV in UTF-8"):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text",
    [
        PEOPLE.to_csv(sep=" ", index=False),
        PEOPLE.to_csv(sep=" ", index=False, decimal=","),
        ' id  site        age \n  a  "New York" 58.2 \n\n  b  Oslo       36.5\n  c  Oslo        7\n',
        "People of the study in 2024\n\n" + PEOPLE.to_csv(sep=" ", index=False),
    ],
)
@pytest.mark.filterwarnings("ignore:.*passed over")
def test_spaces_separate_cells(text, read):
    assert_frame_equal(read(text), PEOPLE)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("full name", ["Ann Lee", "Bo Ray"]),
        ("body weight", ["12 kg", "15 kg"]),
        ("subject id", ["Patient 1", "Patient 2"]),
        ("date of birth", ["3 May 1961", "19 Oct 1970"]),
        ("date of birth", ["3. 5. 1961", "19. 10. 1970"]),
    ],
)
def test_one_column_with_spaces_stays_whole(name, cells, read):
    assert read("\n".join([name, *cells])).to_dict("list") == {name: cells}


def test_spaces_between_thousands_separate_no_cells(read):
    assert read("volume mm3\n1 234\n2 345\n").to_dict("list") == {"volume mm3": [1234, 2345]}


def test_a_gap_between_spaces_names_its_row(read):
    with pytest.raises(ValueError, match="row 3 has 2 cells between spaces.*Write NA"):
        read("id age y\na 1 2\nb  3\nc 4 5\nd 6 7\n")


@pytest.mark.parametrize("delimiter", "\t ,;")
@pytest.mark.parametrize("numbers", [[0, 1, 2], [1, 2, 3]])
def test_row_numbers_without_a_name_are_passed_over(delimiter, numbers, read):
    text = PEOPLE.set_axis(numbers).to_csv(sep=delimiter, index_label=False)
    with pytest.warns(UserWarning, match="only number the rows"):
        assert_frame_equal(read(text), PEOPLE)


def test_other_row_names_are_kept(read):
    with pytest.warns(UserWarning, match="row names.*'column 1'"):
        table = read('"age" "y"\n"1001" 5 2.5\n"1007" 6 3.5\n')
    assert table.to_dict("list") == {"column 1": [1001, 1007], "age": [5, 6], "y": [2.5, 3.5]}


@pytest.mark.parametrize(
    "text",
    [
        "id,y\n1,1,5\n2,2,5\n",  # decimal commas without quotes
        "name,y\nLee, Ann,1.5\nRay, Bo,2.5\n",
        "id\tage\t\na\t1\t2\nb\t3\t4\n",  # the last name is blank
        "sex\tage\nF\t1\t2\nF\t3\t4\n",  # row names don't repeat
    ],
)
def test_other_long_rows_are_not_taken_for_row_names(text, read):
    with pytest.raises(ValueError, match="row 2 has more cells"):
        read(text)


def test_a_date_and_a_number_are_two_columns(read):
    assert read("day n\n2024-03-30 10\n2024-03-31 11\n")["n"].tolist() == [10, 11]


def test_lines_longer_than_the_csv_modules_limit_for_a_cell(read):
    names = ["a" * 70_000, "b" * 70_000]
    assert read(",".join(names) + "\n1,2\n").columns.tolist() == names
