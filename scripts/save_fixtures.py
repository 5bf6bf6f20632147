"""Fit small models of every kind to made-up data, and keep them with their answers in tests/saved/vN/.

N is the format of the lucid that this runs under. Later versions must open these files and give the same answers, so
only what is missing is written. tests/release/test_saved_files.py says what each model is asked.

    python scripts/save_fixtures.py
"""

import json
import lzma
import pickle
import runpy
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

import lucid
from lucid.data.study import Study
from lucid.storage import FORMAT_VERSION
from lucid.workflows import normative

TESTS = Path(__file__).parents[1] / "tests"
FOLDER = TESTS / "saved" / f"v{FORMAT_VERSION}"
questions = SimpleNamespace(**runpy.run_path(str(TESTS / "release" / "test_saved_files.py")))

COMMON = {"random_state": 0, "device": "cpu", "progress": False}
LARGEST_PLAIN_FILE = 50_000  # bytes; a larger one is compressed
PERIOD = 251  # of a network's repeated weights; a prime, so that neighbouring kernels differ
DIGITS = 10  # of an answer; a thousand times finer than the tightest tolerance
PICKLE_PROTOCOL = 4  # the default of every Python that lucid admits
PICKLED = ["visits", "paper_categories", "shape_atlas_blur", "shapenet_vib", "segmenter_world"]


def directions(count: int) -> NDArray:
    """Unit vectors that are spread evenly over the sphere."""
    z = np.linspace(-0.95, 0.95, count)
    angle = np.arange(count) * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - z**2)
    return np.c_[radius * np.cos(angle), radius * np.sin(angle), z]


# For each kind of position: its columns, and what it adds to the response.
DEPTHS = np.linspace(0, 1, 36)  # more than the bumps that `adapt` lays along a curve
SURFACE = directions(75) * [10, 6, 4]  # likewise on a surface
POSITIONS = {
    "none": pd.DataFrame({"offset": [0]}),
    "few depths": pd.DataFrame({"depth": DEPTHS[::7], "offset": 15 * np.sin(5 * DEPTHS[::7])}),
    "depths": pd.DataFrame({"depth": DEPTHS, "offset": 15 * np.sin(5 * DEPTHS)}),
    "labels": pd.DataFrame({"region": ["thalamus", "caudate", "putamen"], "offset": [25, -15, 0]}),
    "coordinates": pd.DataFrame(SURFACE, columns=["u", "v", "w"]).assign(offset=SURFACE @ [1, -2, 0.5]),
}


def cohort(count: int, positions: str = "none", visits: int = 1, empty: float = 0.0) -> pd.DataFrame:
    """Children with every covariate of the questions, and responses of several shapes. `empty` is a share of cells."""
    rng = np.random.default_rng(0)
    children = pd.DataFrame({"child": np.arange(count), "age": 1 + 14 * rng.beta(1, 1.5, count)})
    children["sex"] = rng.choice(["F", "M"], count)
    children["site"] = rng.choice([3, 7, 12], count)
    children["twin"] = rng.random(count) < 0.3
    children["rating"] = rng.choice([0, 0.5, 1, 2], count)
    children["level"] = rng.normal(size=count)
    scans = children.merge(pd.DataFrame({"scan": np.arange(visits) + 1}), how="cross")
    scans["age"] += scans["scan"] - 1
    scans["height"] = 80 + 6 * scans["age"] + 8 * (scans["sex"] == "M") + rng.normal(0, 6, len(scans))
    scans["weight"] = 0.002 * scans["height"] ** 2 * rng.lognormal(0, 0.15, len(scans))
    scans["schooling"] = (scans["age"] - 4 + rng.normal(size=len(scans))).round().clip(0, 11)
    growth = 12 * np.sqrt(scans["age"]) + 0.3 * scans["height"] - 0.4 * scans["weight"]
    scans["mean"] = 50 + growth + 5 * (scans["sex"] == "M") + 6 * (scans["site"] == 7) - 4 * scans["rating"]
    if empty:
        for name in ("height", "sex"):
            scans[name] = scans[name].mask(rng.random(len(scans)) < empty)
    table = scans.merge(POSITIONS[positions], how="cross")
    mean = table["mean"] + table["offset"]
    normal = 0.7 * table["level"] + 0.7 * rng.normal(size=len(table))
    skewed = np.sinh((np.arcsinh(normal) + 0.3) / 0.7)
    return table.assign(
        area=mean + (6 + 0.4 * table["age"]) * normal,
        skewed=mean + 5 * skewed,
        lognormal=mean * np.exp(0.2 * normal),
        squared=(mean / 4 - 15 + 0.3 * np.sinh(1.8 * np.arcsinh(normal))) ** 2,
    )


def atlas(table: pd.DataFrame, covariates: list[str], response: str = "area", **settings: Any) -> lucid.Atlas:
    """An atlas whose roles are the columns that the table has."""
    position = [name for name in questions.PLACES if name in table]
    roles = {}
    if position:
        roles = {"subject": "child", "position": position if len(position) > 1 else position[0]}
    if table["scan"].max() > 1:
        roles |= {"subject": "child", "visit": "scan"}
    keys = [roles[role] for role in ("subject", "visit") if role in roles]
    model = lucid.Atlas(**COMMON | {"n_members": 2} | roles | settings)
    return model.fit(table[keys + position + covariates], table[response])


def with_metadata() -> lucid.Atlas:
    model = atlas(cohort(60, "few depths", visits=2), ["age", "sex"])
    model.metadata_ |= {"made by": "Zoë", "limits": {"age": [1, 16.5]}}
    return model


def adapted() -> lucid.Atlas:
    controls = cohort(15, "few depths")
    home = atlas(cohort(60, "few depths"), ["age"], "lognormal", family="lognormal")
    return home.adapt(controls, 1.2 * controls["lognormal"] + 5)


def study_atlas() -> lucid.Atlas:
    roles = {"response": "area", "subject": "child", "visit": "scan", "position": "depth", "covariates": ["age", "sex"]}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "healthy.csv"
        cohort(40, "few depths", visits=2).to_csv(file, index=False)
        prepared = normative.prepare(Study(**roles, table=str(file)))
    return normative.analyse(prepared, COMMON | {"n_members": 2}).atlas


def balls(count: int) -> tuple[list[NDArray], NDArray, NDArray]:
    """Images of balls, 12 points on each in voxels, and the faces between those."""
    rng = np.random.default_rng(0)
    radii = rng.uniform(5, 10, count)
    centres = rng.uniform(12, 19, (count, 3))
    images = [questions.ball(radius, centre) for radius, centre in zip(radii, centres, strict=True)]
    points = centres[:, None] + radii[:, None, None] * directions(12)
    return images, points, faces_of(directions(12))


def faces_of(points: NDArray) -> NDArray:
    """The triangles of a convex surface around the origin, all facing outwards."""
    faces = ConvexHull(points).simplices
    is_inward = np.linalg.det(points[faces]) < 0
    return np.where(is_inward[:, None], faces[:, ::-1], faces)


def repeat_weights(net: lucid.ShapeNet) -> None:
    """Fill each large tensor with its first few weights, over and over, so that the file compresses to a few kB.

    The paper's encoder alone has three million. The network is then a poor one, but every weight still counts.
    """
    modules = [part for part in vars(net).values() if isinstance(part, torch.nn.Module)]
    for weights in torch.nn.ModuleList(modules).parameters():
        repeated = np.resize(weights.detach().flatten()[:PERIOD].numpy(), weights.shape)
        weights.detach().copy_(torch.from_numpy(repeated))


def shapenet(variant: str, in_world: bool = True, **settings: Any) -> lucid.ShapeNet:
    images, points, faces = balls(20)
    small = {"image_size": 8, "latent_size": 3, "n_members": 2, "max_epochs": 8, "batch_size": 4}
    net = lucid.ShapeNet(variant, **COMMON | small | settings)
    if in_world:
        affine = questions.AFFINE
        net.fit(images, points @ affine[:3, :3].T + affine[:3, 3], affine, faces)
    else:
        net.fit(images, points)
    repeat_weights(net)
    return net


def segmenter() -> lucid.Segmenter:
    images, _, _ = balls(4)
    model = lucid.Segmenter(n_steps=80, width=2, patch_size=16, learning_rate=0.02, **COMMON)
    return model.fit(images, [image > 0.5 for image in images], questions.AFFINE)


def shape_atlas(with_covariates: bool) -> lucid.ShapeAtlas:
    people = cohort(90)  # enough for two levels of blur
    size = people["area"].to_numpy()[:, None, None] / 100
    points = size * directions(20) * [10, 6, 4] + np.random.default_rng(0).normal(0, 0.3, (len(people), 20, 3))
    faces = faces_of(directions(20))
    if not with_covariates:
        return lucid.ShapeAtlas(lucid.Atlas(n_members=0, family="normal", **COMMON)).fit(points, faces)
    covariates = people[["age", "sex"]]
    model = lucid.ShapeAtlas(lucid.Atlas(n_members=2, monotonic={"age": 1}, **COMMON)).fit(points, faces, covariates)
    return model.calibrate(questions.made_up_prediction(points), points, covariates, np.resize([1, 2], len(people)))


PAPER = {"architecture": "paper", "max_epochs": 6}
RECIPES: dict[str, Callable[[], Any]] = {
    "labels": lambda: atlas(cohort(60, "labels"), ["age", "sex"]),
    "coordinates": lambda: atlas(cohort(30, "coordinates"), ["age"]),
    "no_position": lambda: atlas(cohort(300), ["age", "height", "sex"]),
    "no_covariate": lambda: atlas(cohort(30, "depths"), []),
    "family_auto": lambda: atlas(cohort(1500), ["age", "height", "weight"], "squared"),
    "family_normal": lambda: atlas(cohort(200), ["age"], "skewed", family="normal", n_members=0),
    "family_lognormal": lambda: atlas(cohort(60, "few depths"), ["age"], "lognormal", family="lognormal"),
    "family_sinh_arcsinh": lambda: atlas(cohort(600), ["age"], "skewed", family="sinh-arcsinh"),
    "monotone": lambda: atlas(
        cohort(150, "few depths"), ["age", "rating", "weight"], monotonic={"age": 1, "rating": -1, "weight": -1}
    ),
    "empty_covariates": lambda: atlas(cohort(200, "few depths", empty=0.2), ["age", "height", "sex"], "lognormal"),
    "categories": lambda: atlas(cohort(300), ["rating", "schooling", "sex", "site", "twin"], categorical=["site"]),
    "visits": with_metadata,
    "visits_no_position": lambda: atlas(cohort(80, visits=3), ["age"], "lognormal", family="lognormal"),
    "adapted": adapted,
    "study_atlas": study_atlas,
    "paper_categories": lambda: atlas(
        cohort(80, "few depths", empty=0.1),
        ["age", "height", "sex", "site"],
        categorical=["site"],
        monotonic={"age": 1},
        monotonic_dependence={"age": {"height": 1}},
        **PAPER,
    ),
    "paper_no_position": lambda: atlas(
        cohort(200), ["age", "rating"], monotonic={"rating": -1}, monotonic_dependence={"age": {"rating": -1}}, **PAPER
    ),
    "paper_one_covariate": lambda: atlas(cohort(100), ["age"], **PAPER),
    "shapenet_vib": partial(shapenet, "vib", in_world=False),
    "shapenet_cd": partial(shapenet, "cd", encoder="strided", image_size=[8, 10, 18]),
    "shapenet_be": partial(shapenet, "be", encoder="strided"),
    "shapenet_ne": partial(shapenet, "ne"),
    "shapenet_be_cd": partial(shapenet, "be-cd"),
    "shapenet_ne_cd": partial(shapenet, "ne-cd"),
    "shapenet_paper": partial(shapenet, "be", encoder="paper", image_size=60, max_epochs=2),
    "segmenter_world": segmenter,
    "shape_atlas_blur": partial(shape_atlas, with_covariates=True),
    "shape_atlas_plain": partial(shape_atlas, with_covariates=False),
}


def keep(name: str, content: bytes) -> None:
    """Write a new file, compressed if it is large."""
    if len(content) > LARGEST_PLAIN_FILE:
        name += ".xz"
        content = lzma.compress(content)
    with (FOLDER / name).open("xb") as file:
        file.write(content)
    print(f"{name}: {len(content):,} bytes")


def keep_answers(path: Path, answers: dict[str, Any]) -> None:
    """Write a new file of answers, one a line."""
    rounded = json.loads(json.dumps(answers), parse_float=lambda text: float(f"{float(text):.{DIGITS}g}"))
    lines = [f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in rounded.items()]
    with path.open("x", encoding="utf-8") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


def main(scratch: Path) -> None:
    (FOLDER / "answers").mkdir(parents=True, exist_ok=True)
    for name, recipe in RECIPES.items():
        if not any(FOLDER.glob(f"{name}.*")):
            model = recipe()
            model.save(scratch / "model.safetensors")
            keep(f"{name}.safetensors", (scratch / "model.safetensors").read_bytes())
            if name in PICKLED:
                keep(f"{name}.pickle", pickle.dumps(model, PICKLE_PROTOCOL))
    for file in FOLDER.glob("*.safetensors*"):
        if not questions.answers_file(file).exists():
            model = lucid.load(questions.unpacked(file, scratch), device="cpu")
            keep_answers(questions.answers_file(file), questions.answers(model))
    study_file = FOLDER / "answers" / "study.json"
    if not study_file.exists():
        keep_answers(study_file, questions.study_answers(FOLDER / "study_atlas.safetensors", scratch))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, warnings.catch_warnings(action="ignore", category=UserWarning):
        main(Path(temporary))
