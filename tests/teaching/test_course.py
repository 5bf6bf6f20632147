"""The notebooks as files, their parameters, and the `lucid` command."""

import ast
import dataclasses
import itertools
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import jupytext
import numpy as np
import pandas as pd
import pytest

from lucid.cli import main
from lucid.study.settings import Study
from lucid.teaching import course, parameters, runner
from lucid.teaching.lesson import Lesson

ROOT = Path(__file__).parents[2]
SOURCES = sorted((ROOT / "notebooks").glob(course.PATTERN))


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_a_pair_agrees_and_is_executed_and_clean(source):
    executed = source.with_suffix(".ipynb")
    written, run = (jupytext.read(path).cells for path in (source, executed))
    assert [(c.cell_type, c.source, c.metadata.get("tags")) for c in written] == [
        (c.cell_type, c.source, c.metadata.get("tags")) for c in run
    ], "run `make notebooks`"
    code = [cell for cell in run if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in code)
    outputs = [output for cell in code for output in cell.outputs]
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    text = [o.get("text") or o.data.get("text/plain", "") for o in outputs]
    assert not re.search(r"(^|\s)/\w+/\w+|NOT hold", " ".join(text))
    assert executed.stat().st_size < 1_100_000


def test_student_copies_lack_the_solutions_and_keep_the_checks(tmp_path):
    assert main(["init", str(tmp_path), "--student"]) == 0
    for source, ending in itertools.product(SOURCES, (".py", ".ipynb")):
        full, copy = (jupytext.read(path).cells for path in (source, tmp_path / "notebooks" / (source.stem + ending)))
        gaps = [k for k, (a, b) in enumerate(zip(full, copy, strict=True)) if a.source != b.source]
        assert 3 <= len(gaps) <= 5
        assert not any("SOLUTION" in cell.source or cell.get("outputs") for cell in copy)
        for k in gaps:
            assert "..." in ast.unparse(ast.parse(copy[k].source))
            assert all(name in copy[k + 1].source for name in re.findall(r"(\w+) = \.\.\.", copy[k].source))
            assert copy[k + 1].metadata["tags"] == ["check"]
            assert "assert" in copy[k + 1].source


def test_every_parameter_is_declared_readable_and_documented():
    declared = {"notebooks"}
    for source in SOURCES:
        for name, value in course.defaults(source).items():
            assert parameters.read_value(name, value) == value
            declared.add(name)
    assert declared == set(parameters.READERS)
    manual = (ROOT / "docs" / "parameters.md").read_text(encoding="utf-8")
    assert [name for name in declared if f"`{name}`" not in manual] == []
    assert set(parameters.STUDY) == {field.name for field in dataclasses.fields(Study)}
    manual = (ROOT / "docs" / "your-data.md").read_text(encoding="utf-8")
    assert [name for name in parameters.STUDY if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("path", sorted((ROOT / "params").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_params_files_are_valid(path):
    assert all(course.find_notebook(name) for name in parameters.read_file(path).get("notebooks", ["01"]))


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("als_study", "false", False),
        ("toy_seeds", "[1,2]", [1, 2]),
        ("max_epochs", "1e2", 100),
        ("monotonic", "{age: +1, weight: -1}", {"age": 1, "weight": -1}),
        ("landmark", "None", None),
    ],
)
def test_values_passed_as_text(name, text, value):
    assert parameters.read_value(name, text) == value


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        (["-p", "max_epoch", "3"], None, "Did you mean 'max_epochs'"),
        (["01", "-p", "toy_size", "300"], None, "'toy_size' is no parameter of '01_data_preparation'"),
        (["-p", "als_study", "perhaps"], None, "true or false"),
        (["-p", "stride", "1.5"], None, "whole number"),
        (["99"], None, "no notebook '99'"),
        (["-f", "absent.yaml"], None, "no params file"),
        (["-f", "own.yaml"], "datset: oasis", "own.yaml: No notebook has a parameter 'datset'"),
        (["-f", "own.yaml"], "seed: 1\nseed: 2", "given twice"),
        (["-f", "own.yaml"], "seed: [1", "not YAML"),
        (["-f", "own.yaml"], "seed=1", "name: value"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(arguments, content, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if content:
        Path("own.yaml").write_text(content)
    assert main(["run", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not Path("outputs").exists()


def test_a_run_leaves_a_record_and_a_failure_leaves_it_whole(tmp_path, monkeypatch, capsys):
    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    monkeypatch.chdir(tmp_path)
    folder, command = (
        tmp_path / "out" / "01_data_preparation",
        ["run", "1", "-f", "params/tracts.yaml", "-o", "out"],
    )
    assert main(command) == 0
    record = json.loads((folder / "record.json").read_text())
    assert (record["parameters"]["dataset"], record["versions"]["pandas"]) == ("tracts", pd.__version__)
    assert (folder / "figures" / "profiles.png").is_file()
    (folder / "tables" / "mine.txt").write_text("my notes")
    before = contents()
    assert main([*command, "-p", "tract", "Nonesuch"]) == 1
    assert "tract must be one of" in capsys.readouterr().err
    assert contents() == before
    assert main([*command, "-p", "dataset", "als"]) == 0
    assert not (folder / "figures" / "covariates.png").exists()  # nothing stale
    assert (folder / "tables" / "mine.txt").read_text() == "my notes"


def test_a_notebook_that_cannot_apply_says_so(tmp_path, capsys):
    assert main(["run", "05", "-f", "params/tracts.yaml", "-o", str(tmp_path)]) == 0
    assert "does not apply: it needs 20 people with a repeat visit" in capsys.readouterr().out


def test_an_error_without_a_message_is_named(tmp_path):
    source = tmp_path / "01_broken.py"
    source.write_text('# %% tags=["parameters"]\noutput_dir = ""\n\n# %%\nassert False\n')
    with pytest.raises(runner.NotebookFailed, match="01_broken failed: AssertionError"):
        runner.execute(source, {}, tmp_path / "out")


def test_lessons_run_on_a_small_study_with_one_covariate_and_scattered_positions(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.repeat(range(30), 8), "age": np.repeat(rng.uniform(1, 9, 30), 8)})
    table.assign(mm=rng.uniform(0, 50, 240), y=0.3 * (table["age"] - 5) + rng.normal(size=240)).to_csv("t.csv")
    study = "{table: t.csv, subject: id, position: mm, response: y, covariates: [age]}"
    Path("p.yaml").write_text(f"study: {study}\nmonotonic: {{age: 1}}\nals_study: false\ntoy_size: 100\ntoy_seeds: [0]")
    assert main(["run", "02", "03", "04", "-f", "p.yaml"]) == 0
    assert capsys.readouterr().out.count("done in") == 3
    assert pd.read_csv("outputs/p/02_atlas_training/tables/scores.csv")["rows"].min() > 1


def test_plain_papermill_refuses_a_misspelt_parameter(tmp_path):
    command = [
        sys.executable,
        "-m",
        "papermill",
        SOURCES[0].with_suffix(".ipynb"),
        "out.ipynb",
        "-p",
        "sede",
        "1",
    ]
    environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=environment)
    assert result.returncode
    assert "Did you mean 'seed'" in result.stderr


def test_tables_keep_text_as_text_and_claims_can_fail(tmp_path):
    lesson = Lesson("lesson", {"output_dir": str(tmp_path), "assert_claims": "true"})
    lesson.table("ids", pd.DataFrame({"=a": ["=1+1"], "b": [-1]}, index=["@x"]))
    assert (tmp_path / "lesson" / "tables" / "ids.csv").read_text("utf-8-sig").split() == [",'=a,b", "'@x,'=1+1,-1"]
    with pytest.raises(AssertionError, match="Does not hold"):
        lesson.claim(False, "anything")


def test_the_wheel_carries_the_course(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = (
        "import lucid; from lucid.cli import main; assert 'site' in lucid.__file__\n"
        "assert [main(['init', 'mine']), main(['init', 'mine'])] == [0, 1]\n"
        "assert main(['run', '01', '-p', 'dataset', 'als']) == 0"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "mine" / "params" / "oasis.yaml").is_file()
    assert list(tmp_path.glob("outputs/default-*/01_data_preparation/01_data_preparation.ipynb"))


def test_importing_lucid_needs_no_notebook_or_plotting_library():
    script = "import sys, lucid; assert not {'matplotlib', 'papermill', 'pooch', 'SimpleITK'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
