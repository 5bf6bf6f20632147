"""Selecting, splitting and pairing a cohort's rows."""

import pandas as pd

from lucid.data import Cohort


def test_the_papers_split(airway):
    train, test = (part.scans["child"] for part in airway.split())
    assert (len(train), train.nunique(), test.nunique()) == (211, 211, 53)
    assert not set(train) & set(test)


def test_visit_pairs_are_consecutive_and_in_step(airway):
    before, after = airway[airway.table["scan"] != 2].visit_pairs()
    assert before.table[["child", "depth"]].equals(after.table[["child", "depth"]])
    assert (after.table["scan"] == before.table["scan"].replace(1, 2) + 1).all()
    assert len(after.scans) == 94 - 34


def test_when_everyone_returns_the_seed_chooses_a_fold():
    table = pd.DataFrame({"id": list("abcdefghij") * 2, "visit": [1] * 10 + [2] * 10})
    cohort = Cohort(title="", table=table, response="y", covariates=[], subject="id", visit="visit")
    tested = ["".join(cohort.split(seed)[1].table["id"].unique()) for seed in range(6)]
    assert tested == ["af", "bg", "ch", "di", "ej", "af"]


def test_a_site_is_a_role_only_where_there_is_one():
    table = pd.DataFrame({"id": ["a", "b"], "clinic": ["north", "south"], "age": [4, 9], "y": [51, 80]})
    columns = {"title": "Two", "table": table, "response": "y", "covariates": ["age"], "subject": "id"}
    plain = Cohort(**columns)
    assert plain.roles == {"position": None, "subject": "id", "visit": None}
    assert list(plain.X) == list(plain.scans) == ["id", "age"]
    with_site = Cohort(**columns, site="clinic")[table["age"] > 5]
    assert with_site.roles == plain.roles | {"site": "clinic"}
    assert list(with_site.X) == list(with_site.scans) == ["id", "clinic", "age"]
