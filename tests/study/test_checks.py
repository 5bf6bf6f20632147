"""What is checked and mended before a fit."""

from unittest import mock

import pytest
from pandas.testing import assert_frame_equal

from lucid.study.checks import prepare
from lucid.study.reading import read_study


def test_a_code_for_missing_is_not_scored_as_an_age(people, study_of):
    people.assign(age=people["age"].mask(people["id"] == "003", -999)).to_csv("all.csv", index=False)
    prepared = prepare(study_of())
    assert "-999" in prepared.notes[0]
    assert prepared.data.everyone.table["age"].isna().tolist() == (people["id"] == "003").tolist()


def test_rare_groups_and_odd_covariates_are_mended_in_a_copy(people, study_of):
    people["x"] = people["x"].map(dict(enumerate("abcd")))
    people.loc[0, "x"] = "e"
    people.loc[people["id"] == "002", "sex"] = "X"
    people.loc[people["id"] == "003", "age"] = -999
    people.to_csv("all.csv", index=False)
    as_read = read_study(study_of())
    with mock.patch("lucid.study.checks.read_study", return_value=as_read):
        checked = prepare(study_of()).data
    assert checked.about["left_out"][0] == "fewer than 8 reference people at this x"
    assert checked.everyone.table[["sex", "age"]].isna().sum().tolist() == [4, 4]
    fresh = read_study(study_of())
    assert_frame_equal(as_read.everyone.table, fresh.everyone.table)
    assert_frame_equal(as_read.about, fresh.about)


def test_what_the_atlas_could_not_score_is_refused_before_the_fit(people, study_of):
    people.assign(sex=people["sex"].mask(people["id"] == "045", "X")).to_csv("all.csv", index=False)
    with pytest.raises(ValueError, match="'X', which the atlas never saw"):
        prepare(study_of())
