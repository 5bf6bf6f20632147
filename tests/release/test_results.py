"""The files and tables that carry users' results keep the names and columns that they had in release 0.1.0.

Each function in `RESULTS` describes some of them by lists of names. Today's lists must hold the released ones, in the
same order, and may hold more. results.json is never edited: it is what this file prints when run as a script under the
release.
"""

import codecs
import contextlib
import io
import json
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import jupytext
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open
from scipy.special import ndtri

import lucid
from lucid import data, metrics
from lucid.shape import ShapePrediction
from lucid.workflows import diagnostics, evaluation
from lucid.workflows.cli import main
from lucid.workflows.profiles import measure_folder
from lucid.workflows.shapes import write_predictions

HERE = Path(__file__).resolve().parent
SAVED = HERE.parent / "saved" / "v1"
STUDY = "11_your_own_data"
PATIENTS = 3
TETRAHEDRON = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
FACES = np.array([[0, 1, 2], [0, 3, 1], [0, 2, 3], [1, 3, 2]])


def measurements(count, visits=1, nodes=1):
    """A long table of people, of whom the last few are patients."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"id": [f"p{k:03}" for k in range(count)], "age": rng.uniform(3, 14, count)})
    people["sex"] = np.resize(["F", "M"], count)
    people["group"] = ["control"] * (count - PATIENTS) + ["patient"] * PATIENTS
    table = people.merge(pd.DataFrame({"visit": range(visits)}), how="cross")
    table = table.merge(pd.DataFrame({"node": range(nodes)}), how="cross")
    table["age"] += table["visit"]
    table["area"] = 90 + 3 * table["age"] + rng.normal(0, 8, len(table))
    table.loc[table["group"] == "patient", "area"] += np.repeat([-50, 0, 50], visits * nodes)
    return table


def columns(table):
    """The names of a table's index, where it has any, and of its columns."""
    return [str(name) for name in (*table.index.names, *table.columns) if name is not None]


def files_in(folder):
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return sorted(name for name in names if not name.startswith("."))


def header_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["lucid"])


# A study


def execute_here(input_path, output_path, parameters, **_):
    """Execute a notebook in this process, in place of papermill, whose kernel would import torch anew each time."""
    notebook = jupytext.read(input_path)
    jupytext.write(notebook, output_path)
    namespace = {}
    with (
        contextlib.suppress(SystemExit),
        warnings.catch_warnings(),
        plt.rc_context(),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(warnings, "formatwarning", warnings.formatwarning),
    ):
        for cell in notebook.cells:
            if cell.cell_type == "code":
                exec(cell.source, namespace)
            if "parameters" in cell.metadata.get("tags", []):
                namespace |= parameters


def run_study(settings, *flags):
    """Run `lucid run 11` in the current folder, and describe what it writes."""
    Path("my_study.yaml").write_text(json.dumps({"study": settings}), encoding="utf-8")
    with mock.patch("papermill.execute_notebook", execute_here):
        assert main(["run", "11", "-f", "my_study.yaml", *flags]) == 0
    [folder] = Path().glob(f"outputs/*/{STUDY}")
    record = json.loads((folder / "record.json").read_text(encoding="utf-8"))
    described = {
        "folder": [folder.as_posix()],
        "files": files_in(folder),
        "headline": [(folder / "summary.txt").read_text(encoding="utf-8").splitlines()[0]],
        "record.json": sorted(record),
        "record.json: parameters": sorted(record["parameters"]),
        "record.json: study": sorted(record["parameters"]["study"]),
        "record.json: versions": sorted(record["versions"]),
        "metadata_": sorted(lucid.load(folder / "atlas.safetensors").metadata_),
    }
    for name in ("scores.csv", "overall_scores.csv", "centiles.csv"):
        assert (folder / name).read_bytes().startswith(codecs.BOM_UTF8)
        described[name] = columns(pd.read_csv(folder / name))
    scores = pd.read_csv(folder / "scores.csv")
    for name in ("out_of_range", "extrapolated", "role", "file"):
        described[f"values of {name}"] = sorted(scores[name].dropna().unique())
    return described


def study_with_visits():
    table = measurements(25, visits=2, nodes=3)
    table.loc[table["id"] == "p024", "age"] += 30  # to be extrapolated
    table.query("group == 'control'").to_csv("healthy.csv", index=False)
    table.query("group == 'patient'").to_csv("patients.csv", index=False)
    settings = {"title": "Visits", "table": "healthy.csv", "patients": "patients.csv", "units": {"age": "years"}}
    settings |= {"response": "area", "subject": "id", "visit": "visit", "position": "node", "covariates": ["age"]}
    return run_study(settings)


def study_of_a_wide_table():
    """The response's name is also one of lucid's."""
    table = measurements(24, nodes=2)
    wide = table.pivot(index="id", columns="node", values="area").set_axis(["left", "right"], axis=1)
    both = pd.concat([wide.assign(scanner="new"), wide.assign(scanner="old")])
    both.to_csv("regions.csv", sep=";", decimal=",")
    people = table.drop_duplicates("id")[["id", "group"]]
    people.assign(site=np.resize([1, 2], len(people))).to_csv("people.csv", index=False)
    settings = {"table": "regions.csv", "decimal": ",", "subjects": "people.csv", "subject": "id"}
    settings |= {"only": {"scanner": "new"}, "reference_if": {"group": "control"}, "wide": ["left", "right"]}
    settings |= {"response": "median", "position": "region", "covariates": ["site"], "categorical": ["site"]}
    return run_study(settings)


def study_with_a_saved_atlas_and_controls():
    table = measurements(11, visits=2, nodes=3)
    table["depth"] = table["node"] / 2
    table.query("group == 'control'").to_csv("controls.csv", index=False)
    table.query("group == 'patient'").to_csv("patients.csv", index=False)
    settings = {"saved_atlas": str(SAVED / "study_atlas.safetensors"), "controls": "controls.csv", "correlation": 0.5}
    settings |= {"response": "area", "subject": "id", "visit": "visit", "position": "depth"}
    settings |= {"covariates": ["age", "sex"]}
    return run_study(settings, "-p", "study.patients", "patients.csv", "-o", "outputs/new_site")


def study_with_an_atlas_saved_from_python():
    measurements(PATIENTS).to_csv("patients.csv", index=False)
    saved = str(SAVED / "family_normal.safetensors")
    return run_study({"saved_atlas": saved, "patients": "patients.csv", "response": "area", "covariates": ["age"]})


def verdicts():
    described = {}
    for name, count, spread in [("calibrated", 300, 1), ("few people", 50, 1), ("too wide", 300, 2)]:
        table = measurements(count)
        cohort = data.Cohort(title="", table=table, response="area", covariates=["sex"], subject="id")
        z = pd.Series(spread * ndtri((np.arange(count) + 0.5) / count))
        coverage, verdict = diagnostics.judge(cohort, z)
        described |= {name: verdict[:1], "judge": columns(coverage)}
    return described


# Models and their tables


def atlas_tables(architecture):
    table = measurements(30, visits=2, nodes=3)
    X = table[["id", "visit", "node", "age", "sex"]]
    y = table["area"]
    settings = {"architecture": architecture, "n_members": 2, "max_epochs": 1, "progress": False, "random_state": 0}
    atlas = lucid.Atlas(position="node", subject="id", visit="visit", **settings).fit(X, y)
    forecast = atlas.individualize(X, y, X, correlation=0.5)
    tables = {
        "history_": atlas.history_,
        "effect": atlas.effect("age", [5], at=1, band=0.9 if architecture == "lowrank" else None),
        "intercept": atlas.intercept(at=1),
        "marginal": atlas.marginal("age", [5], at=1),
        "conditional of a number": atlas.conditional("age", "sex", ["F"]),
        "conditional of a category": atlas.conditional("sex", "age", [5]),
        "sample_covariates": atlas.sample_covariates("age", 5, n=2),
        "impute": atlas.impute(X),
        "individualize": forecast,
    }
    described = {name: columns(table) for name, table in tables.items()}
    described["individualize: attrs"] = sorted(forecast.attrs)
    described["concurvity_"] = list(atlas.concurvity_.index)
    return described | fitted(atlas, ["concurvity_", "family_", "history_", "metadata_"])


def fitted(model, attributes):
    """Which of its documented attributes a model has, and what the header of its file says."""
    model.save("model.safetensors")
    header = header_of("model.safetensors")
    return {
        "attributes": [name for name in attributes if hasattr(model, name)],
        "header": sorted(header),
        "header: kind": [header["kind"]],
        "header: params": sorted(header["params"]),
    }


def images(count):
    return list(np.random.default_rng(0).normal(size=(count, 8, 8, 8)))


def shapes(count):
    return 4 + 2 * TETRAHEDRON + np.random.default_rng(0).normal(0, 0.2, (count, 4, 3))


def prediction_of(points):
    """A prediction with the variances 1 and 3, which lies a little off these points."""
    ones = np.ones_like(points)
    return ShapePrediction(points + 0.01 * np.sin(100 * points), ones, 3 * ones, 4 * ones[..., None] * np.eye(3))


def shapenet():
    net = lucid.ShapeNet("vib", image_size=8, latent_size=2, max_epochs=1, progress=False, random_state=0)
    net.fit(images(10), shapes(10), faces=FACES)
    return {"history_": columns(net.history_)} | fitted(net, ["calibration_", "faces_", "history_"])


def segmenter():
    model = lucid.Segmenter(n_steps=1, width=2, patch_size=16, progress=False, random_state=0)
    model.fit(images(2), [image > 0 for image in images(2)])
    return {"history_": columns(model.history_)} | fitted(model, ["history_"])


def shape_atlas():
    points = shapes(24)
    atlas = lucid.ShapeAtlas(lucid.Atlas(family="normal", n_members=0, random_state=0)).fit(points, FACES)
    described = {
        "levels_": columns(atlas.calibrate(prediction_of(points), points).levels_),
        "levels_ with blur": columns(atlas.calibrate(prediction_of(points), points, blur=1).levels_),
        "intercept": columns(atlas.atlas_.intercept(atlas.mesh_.vertices)),
    }
    return described | fitted(atlas, ["atlas_", "levels_", "mesh_"])


def score_tables():
    table = measurements(30, nodes=3)
    roles = {"response": "area", "covariates": ["age"], "subject": "id", "position": "node"}
    cohort = data.Cohort(title="", table=table, landmarks={"middle": 1}, **roles)
    atlas = lucid.Atlas(**cohort.roles, family="normal", n_members=0, random_state=0).fit(cohort.X, cohort.y)
    scores = evaluation.row_scores(atlas, cohort)
    by_landmark = evaluation.by_landmark(atlas, cohort)
    return {
        "row_scores": columns(scores),
        "cross_scores": columns(evaluation.cross_scores(atlas, cohort, n_folds=2)),
        "by_landmark": columns(by_landmark),
        "by_landmark: rows": list(by_landmark.index),
        "marginal_nll": list(evaluation.marginal_nll(atlas, cohort, "age").index),
        "summary": columns(metrics.summary(scores)),
        "coverage_by": columns(diagnostics.coverage_by(cohort, scores["z"], "age")),
        "worm": columns(diagnostics.worm(scores["z"], table["id"])),
    }


def data_tables():
    airway = data.simulate_airway(n_children=1, n_depths=20, crop=False)
    return {
        "simulate_airway": columns(airway.table),
        "simulate_airway: landmarks": list(airway.landmarks),
        "simulate_airway_ct": [" ".join(data.simulate_airway_ct(airway.positions, airway.y, height=60)._fields)],
        "simulate_organs": columns(data.simulate_organs(n_images=2).people),
        "simulate_toy": columns(data.simulate_toy("loose", n=5)),
        "tracts": columns(data.load_cohort("tracts").table),
        "als": columns(data.load_cohort("als").table),
    }


# Predictions and profiles


def predictions():
    write_predictions("predictions", ["case"], prediction_of(shapes(1)), FACES)
    lines = Path("predictions/case.vtk").read_text(encoding="ascii").splitlines()
    return {"files": files_in(Path("predictions")), "case.vtk": [line for line in lines if line[:1].isalpha()]}


def profiles():
    _, y, z = np.indices((24, 12, 12))
    landmarks = pd.DataFrame({"landmark": ["first", "middle", "last"], "x": [3, 10, 20], "y": 5.5, "z": 5.5})
    Path("tubes").mkdir()
    for case in ("whole", "unmarked"):
        data.write_image(f"tubes/{case}.nii.gz", np.hypot(y - 5.5, z - 5.5) < 4, np.eye(4))
    landmarks.to_csv("tubes/whole.csv", index=False)
    with pytest.warns(UserWarning, match="unmarked"):
        table, depths, failed = measure_folder("tubes", "tubes", n_depths=5, pictures="cases")
    return {
        "table": columns(table),
        "depths": list(depths.index),
        "failed": list(failed),
        "pictures": files_in(Path("cases")),
        "cross_sections": columns(lucid.cross_sections("tubes/whole.nii.gz", [3, 5.5, 5.5], [20, 5.5, 5.5])),
        "read_landmarks": columns(data.read_landmarks("tubes/whole.csv")),
    }


def names_in_notebooks():
    """These take too long to run here, so their sources are searched for the names under which results are kept."""
    kept = {
        "02_atlas_training": ["atlas.safetensors"],
        "06_shapes_from_images": ["shapenet.safetensors", "predictions"],
        "09_airway_geometry": ["profiles", "landmark_depths", "failed", "cases", "segmenter.safetensors"],
        "10_shape_atlas": ["shapenet.safetensors", "shape_atlas.safetensors", "deviation_map.vtk"],
    }
    assert main(["init", "course"]) == 0
    sources = {notebook: Path(f"course/notebooks/{notebook}.py").read_text(encoding="utf-8") for notebook in kept}
    return {notebook: [name for name in kept[notebook] if f'"{name}"' in sources[notebook]] for notebook in kept}


def default_atlas():
    return atlas_tables("lowrank")


def paper_atlas():
    return atlas_tables("paper")


RESULTS = [
    study_with_visits,
    study_of_a_wide_table,
    study_with_a_saved_atlas_and_controls,
    study_with_an_atlas_saved_from_python,
    verdicts,
    default_atlas,
    paper_atlas,
    shapenet,
    segmenter,
    shape_atlas,
    score_tables,
    data_tables,
    predictions,
    profiles,
    names_in_notebooks,
]


@pytest.mark.parametrize("describe", RESULTS)
def test_results_hold_the_released_names_in_their_order(describe, tmp_path, monkeypatch):
    then = json.loads((HERE / "results.json").read_text(encoding="utf-8"))[describe.__name__]
    monkeypatch.chdir(tmp_path)
    now = describe()
    assert {key: [name for name in now[key] if name in names] for key, names in then.items()} == then


def test_predictions_are_written_in_lps_with_standard_deviations(tmp_path):
    prediction = prediction_of(shapes(1))
    write_predictions(tmp_path, ["case"], prediction, FACES)
    in_lps = prediction.points[0] * [-1, -1, 1]
    lines = (tmp_path / "case.vtk").read_text(encoding="ascii").splitlines()

    def numbers_after(word):
        [start] = [k + 1 for k, line in enumerate(lines) if line.startswith(word)]
        return np.loadtxt(lines[start : start + len(in_lps)])

    assert_allclose(np.loadtxt(tmp_path / "case.particles"), in_lps, atol=1e-6)
    assert_allclose(numbers_after("POINTS"), in_lps, atol=1e-6)
    assert_allclose(numbers_after("POLYGONS")[:, 1:], FACES)
    for name, variance in {"aleatoric_std": 1, "epistemic_std": 3, "total_std": 4}.items():
        assert_allclose(numbers_after(name), np.sqrt(variance), rtol=1e-5)


if __name__ == "__main__":
    release = {}
    for describe in RESULTS:
        with tempfile.TemporaryDirectory() as own, contextlib.chdir(own), contextlib.redirect_stdout(io.StringIO()):
            release[describe.__name__] = describe()
    print(json.dumps(release, indent=1))
