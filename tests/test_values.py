import datetime

import pytest

from lucid import values


@pytest.mark.parametrize(
    ("reader", "given", "expected"),
    [
        (values.text, 7, "7"),
        (values.count(), 3.0, 3),
        (values.non_negative, "0", 0.0),
        (values.non_negative, "1e-4", 0.0001),
        (values.between(-1, 1), "-0.5", -0.5),
        (values.optional(values.text), "null", None),
        (values.several(values.text), "11", ["11"]),
        (values.column_names, "[0-9]*", ["[0-9]*"]),
        (values.cell_values, datetime.date(2024, 1, 2), ["2024-01-02"]),
    ],
)
def test_a_value_gets_its_type(reader, given, expected):
    assert repr(reader("setting", given)) == repr(expected)


@pytest.mark.parametrize(
    ("reader", "given", "message"),
    [
        (values.count(), True, "whole number"),
        (values.count(), "inf", "whole number"),
        (values.non_negative, "false", "above 0"),
        (values.non_negative, "nan", "above 0"),
        (values.flag, 1, "true or false"),
        (values.one_name, False, "put quotes around it"),
        (values.column_names, "age, sex", "square brackets"),
        (values.signs, "{age: true}", "1 or -1"),
        (values.several(values.text), "[]", "empty list"),
        (values.by_column(values.cell_values), {"site": []}, "a list of values"),
    ],
)
def test_a_refusal_names_the_setting(reader, given, message):
    with pytest.raises(ValueError, match=f"^setting .*{message}"):
        reader("setting", given)
