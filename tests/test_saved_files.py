"""What each format version saved still opens, and gives the answers that it gave then."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lucid
from lucid.storage import FORMAT_VERSION


def answers(models):
    """Results on fixed inputs, which depend on no simulator."""
    X = pd.DataFrame({"depth": [0.2, 0.6], "age": [3, 12], "height": [95, np.nan], "weight": [14, 40]})
    image = 1 / (1 + np.exp(np.linalg.norm(np.indices((32, 32, 32)) - 15.2, axis=0) - 8))
    shape, person = models["shapenet"].predict([image], np.eye(4)), pd.DataFrame({"age": [9], "sex": ["F"]})
    results = {
        "points": shape.points[0, :3],
        "variance": shape.variance[0, :3],
        "surface z": models["shape_atlas"].z_score(shape, person)[0, :5],
        "mask volume": models["segmenter"].predict([image])[0].sum(),
        "band": models["atlas"].quantile_band(X, [0.1]),
        "next visit": models["atlas"].individualize(X, [150, 70], X.assign(age=X["age"] + 1)),
    }
    for name in ("atlas", "paper_atlas"):
        results[f"{name} z"] = models[name].z_score(X, [150, 70])
        results[f"{name} marginal"] = models[name].marginal("age", [5], at=0.6)[["mean", "std"]]
        results[f"{name} imputed"] = models[name].impute(X)["height"]
    return {name: np.ravel(own).tolist() for name, own in results.items()}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_earlier_files_give_their_answers(version):
    folder = Path(__file__).parent / "saved" / f"v{version}"
    now = answers({path.stem: lucid.load(path, device="cpu") for path in folder.glob("*.safetensors")})
    for name, then in json.loads((folder / "answers.json").read_text()).items():
        assert_allclose(now[name], then, rtol=5e-3, atol=5e-3, err_msg=name)
