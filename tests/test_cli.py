"""The `lucid` command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lucid.cli import main

STUDY = "study: {table: healthy.csv, patients: patients.csv, subject: id, response: volume, covariates: [age]}\n"
TABLES = ["centiles.csv", "overall_scores.csv", "scores.csv"]
FILES = sorted([*TABLES, "atlas.safetensors", "record.json", "report.html", "summary.txt"])


@pytest.fixture
def working_folder(tmp_path, monkeypatch):
    """The working folder, with braces in its name, a small study's tables, and mine.yaml."""
    folder = tmp_path / "{work}"
    folder.mkdir()
    monkeypatch.chdir(folder)
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, 45)
    people = pd.DataFrame({"id": range(45), "age": age, "volume": 100 - 0.2 * age + rng.normal(size=45)})
    people[:40].to_csv("healthy.csv", index=False)
    people[40:].to_csv("patients.csv", index=False)
    Path("mine.yaml").write_text(f"notebooks: ['11']\nstride: 3\n{STUDY}")
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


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


def test_importing_lucid_needs_no_notebook_or_plotting_library():
    script = "import sys, lucid; assert not {'matplotlib', 'papermill', 'pooch', 'SimpleITK'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
