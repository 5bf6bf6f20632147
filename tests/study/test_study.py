"""From a user's files to the report."""

import html.parser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from lucid import Atlas
from lucid.cli import main
from lucid.data import Cohort
from lucid.splits import subject_folds
from lucid.study.analysis import analyse, prepare
from lucid.study.report import write_report
from lucid.study.settings import Study
from lucid.workflows import diagnostics

SETTINGS = {"random_state": 0, "n_members": 4}
ROLES = {"subject": "id", "position": "x", "response": "y", "covariates": ["age", "sex"]}


@pytest.fixture
def people(simulate, tmp_path, monkeypatch):
    """40 controls and 6 patients, of whom the last is far too low. Saved as all.csv."""
    monkeypatch.chdir(tmp_path)
    X, y = simulate(46, positions=4)
    table = X.assign(id=X["id"].str[2:], x=(3 * X["x"]).round().astype(int), y=y - 6 * (X["id"] == "p0045")).round(4)
    table["group"] = np.where(table["id"] < "040", "control", "case")
    table.to_csv("all.csv", index=False)
    return table


def study(**changes):
    return Study(**{"table": "all.csv", "reference_if": {"group": ["Control"]}} | ROLES | changes)


def test_long_wide_and_split_layouts_in_any_locale_are_one_table(people):
    long = prepare(study()).data
    wide = people.pivot(index=["id", "age", "sex", "group"], columns="x", values="y").add_prefix("node_").reset_index()
    wide.to_csv("wide.csv", sep=";", decimal=",", encoding="utf-16", index=False)
    people[["id", "x", "y"]].to_parquet("nodes.parquet")
    subjects = wide[["id", "age", "sex", "group"]][::-1]
    pd.concat([subjects, subjects[:1].assign(id="999")]).to_excel("subjects.xlsx")
    split = prepare(study(table="nodes.parquet", subjects=["subjects.xlsx#Sheet1"]))
    assert split.notes == ["1 ids have no measurements: '999'."]
    for other in (prepare(study(table="wide.csv", wide=["node_*"])).data, split.data):
        for role in ("reference", "patient"):
            assert_frame_equal(other.group(role).table, long.group(role).table, check_like=True)
    assert long.group("patient").table["id"].iloc[0] == "040"


def test_the_report_its_scores_and_a_second_use(people):
    hostile = "=cmd|<script>alert(1)</script>$x^$"
    people = people.replace({"id": {"045": hostile}, "sex": {"M": "<b>M"}}).sample(frac=1, random_state=0)
    people.iloc[5, people.columns.get_loc("y")] = np.nan
    people.to_csv("all.csv", index=False)
    analysis = analyse(prepare(study(title="<script>x</script>")), SETTINGS)
    page = write_report(analysis, Path("out")).read_text(encoding="utf-8")
    tags = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert "script" not in [tag for tag, _ in tags]
    assert all(own["src"].startswith("data:") for _, own in tags if "src" in own)
    assert all(text in page for text in ("&lt;b&gt;M", "no y, in 1 measurements", "with care"))

    scores = pd.read_csv("out/scores.csv", dtype={"id": str})
    assert scores["id"].tolist() == people["id"].replace(hostile, f"'{hostile}").tolist()
    assert scores["z_score"].isna().tolist() == people["y"].isna().tolist()
    assert pd.read_csv("out/overall_scores.csv")["id"][0] == f"'{hostile}"
    known = scores.dropna(subset="y")
    assert ((known["out_of_range"] == "low") == (known["y"] < known["lower_limit"])).all()

    healthy = known[known["role"] == "reference"]
    fold, names = subject_folds(healthy["id"], 10) == 3, ["id", "x", "age", "sex"]
    without = Atlas(position="x", subject="id", **SETTINGS).fit(healthy[~fold][names], healthy["y"][~fold])
    assert_allclose(healthy["z_score"][fold], without.z_score(healthy[fold], healthy["y"][fold]), atol=1e-6)
    lookup = pd.read_csv("out/centiles.csv")
    assert_allclose(analysis.atlas.quantile(lookup, [0.025])[:, 0], lookup["centile_2.5"], rtol=1e-6)

    people[people["group"] == "case"].assign(sex=lambda t: t["sex"].str.lower()).to_csv("new.csv", index=False)
    Path("all.csv").unlink()
    again = analyse(prepare(study(saved_atlas="out/atlas.safetensors", patients="new.csv")))
    assert_allclose(again.scores["z_score"], scores["z_score"][scores["role"] == "patient"], atol=1e-6)
    assert_allclose(again.scans["p_value"], analysis.scans.query("role == 'patient'")["p_value"])
    assert "Nothing was fitted" in write_report(again, Path("again")).read_text(encoding="utf-8")

    people.assign(y=people["y"] + 3, id="new" + people["id"]).to_csv("local.csv", index=False)
    moved = analyse(prepare(study(saved_atlas="out/atlas.safetensors", patients="new.csv", controls="local.csv")))
    by_role = moved.scores["z_score"].groupby(moved.data.about["role"]).mean()
    assert abs(by_role["reference"]) < 0.2
    assert len(moved.data.group("reference").scans) == 40
    assert moved.scores["z_score"][moved.data.about["file"] == "new.csv"].mean() < again.scores["z_score"].mean() - 1.5
    with pytest.raises(ValueError, match="saved atlas has the response 'y'"):
        prepare(study(saved_atlas="out/atlas.safetensors", patients="new.csv", response="size"))


@pytest.mark.parametrize(
    "labels", [["V1", "V2", "V10"], ["-30", "-7", "-1"], ["2019-12-01", "2020-02-01", "2020-11-01"]]
)
def test_change_scores_follow_the_order_of_visits(labels, people):
    table = people[people["x"] < 3].assign(visit=lambda t: np.array(labels)[t["x"]]).sample(frac=1, random_state=0)
    table.to_csv("all.csv", index=False)
    analysis = analyse(prepare(study(position=None, visit="visit", correlation=0.6)), SETTINGS)
    wide = analysis.table().pivot(index="id", columns="visit")
    z, change = wide["z_score"][labels].to_numpy(float), wide["change_score"][labels].to_numpy(float)
    assert np.isnan(change[:, 0]).all()
    assert_allclose(change[:, 1:], (z[:, 1:] - 0.6 * z[:, :-1]) / 0.8)
    assert "Change between visits" in write_report(analysis, Path("out")).read_text(encoding="utf-8")


def test_a_code_for_missing_is_not_scored_as_an_age(people):
    people.assign(age=people["age"].mask(people["id"] == "003", -999)).to_csv("all.csv", index=False)
    prepared = prepare(study())
    assert "-999" in prepared.notes[0]
    assert prepared.data.everyone.table["age"].isna().tolist() == (people["id"] == "003").tolist()


def test_the_verdict_notices_curves_that_cross():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(4000), "age": rng.uniform(-1, 1, 4000), "sex": rng.choice(["F", "M"], 4000)})
    z = rng.normal(size=4000) + 0.4 * table["age"] * np.where(table["sex"] == "F", 1, -1)
    _, verdict = diagnostics.judge(
        Cohort(title="", table=table, response="y", covariates=["age", "sex"], subject="id"), z
    )
    assert ("with care" in verdict[0], "Run each by itself" in verdict[-1]) == (True, True)


def test_a_subject_table_is_matched_by_visit(people):
    people.assign(x=people["x"].map("{:02d}".format))[["id", "x", "y"]].to_csv("values.csv", index=False)
    people.assign(age=people["age"] + people["x"])[1:].drop(columns="y").to_csv("visits.csv", index=False)
    prepared = prepare(study(table="values.csv", subjects=["visits.csv"], position=None, visit="x"))
    assert_allclose(prepared.data.everyone.table["age"][1:], (people["age"] + people["x"])[1:])
    assert prepared.notes == ["1 rows' id and visit are not in visits.csv, as for '000'."]


def test_labels_without_covariates(people):
    people.pivot(index="id", columns="x", values="y").set_axis(list("abcd"), axis=1).to_csv("all.csv", index=False)
    analysis = analyse(prepare(study(wide=["*"], subject=None, covariates=[], reference_if={})), SETTINGS)
    write_report(analysis, Path("out"))
    assert pd.read_csv("out/centiles.csv")["x"].tolist() == list("abcd")


def test_someone_who_is_ever_a_patient_is_no_reference(people):
    people.loc[0, "group"], people.loc[people["id"] == "001", "group"] = "case", None
    people.loc[people["id"] == "002", "sex"] = "X"
    people.to_csv("all.csv", index=False)
    prepared = prepare(study())
    assert prepared.data.group("reference").table["id"].min() == "002"
    assert (prepared.data.about["left_out"] == "no group").sum() == 4
    assert ["count as patients" in prepared.notes[0], "'X' in fewer than 3" in prepared.notes[1]] == [True, True]


@pytest.mark.parametrize(("stretch", "verdict"), [(1, "This atlas can"), (1.5, "Do not trust"), (0.5, "Do not trust")])
def test_the_verdict_can_go_either_way(stretch, verdict):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(1000), "age": rng.random(1000)})
    cohort = Cohort(title="", table=table, response="y", covariates=["age"], subject="id")
    assert diagnostics.judge(cohort, pd.Series(stretch * rng.normal(size=1000)))[1][0].startswith(verdict)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"covariates": ["Agee"]}, "Did you mean 'age'"),
        ({"covariate": ["age"]}, "Did you mean 'covariates'"),
        ({"monotonic": {"age": 1}}, "without indentation"),
        ({"table": "absent.csv"}, "no table at absent.csv"),
        ({"response": "group"}, "row 2, column 'group': 'control' is not a number"),
        ({"position": None}, "row 3 repeats the id of row 2"),
        ({"reference_if": {"group": "contrl"}}, "Did you mean 'control'"),
        ({"reference_if": {"group": "case"}}, "6 healthy people"),
        ({"visit": "group"}, "order of visits"),
        ({"response": "age"}, "only one role"),
        ({"saved_atlas": "all.csv", "patients": "all.csv"}, "not a model saved by lucid"),
    ],
)
def test_a_mistake_is_one_message_before_anything_runs(changes, message, people, capsys):
    Path("my.yaml").write_text(yaml.dump({"study": {"table": "all.csv"} | ROLES | changes}))
    assert main(["run", "11", "-f", "my.yaml"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("outputs").exists()


def test_the_command_and_another_notebook_take_the_params_file(people):
    Path("my.yaml").write_text(yaml.dump({"study": {"table": "elsewhere.csv"} | ROLES}))
    assert main(["run", "01", "11", "-f", "my.yaml", "-p", "study.table", "all.csv", "-o", "out"]) == 0
    assert len(pd.read_csv("out/11_your_own_data/scores.csv")) == len(people)
    assert pd.read_csv("out/01_data_preparation/tables/split.csv")["people"].sum() == 46
    again = ["-p", "study.saved_atlas", "out/11_your_own_data/atlas.safetensors", "-p", "study.patients", "all.csv"]
    assert main(["run", "11", "-f", "my.yaml", *again, "-o", "out"]) == 1  # which would overwrite the first report
