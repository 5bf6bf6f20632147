"""A saved atlas holds all that its answers depend on, and a pickled one all that scikit-learn gave it."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import lucid
from lucid import storage

ROWS = pd.DataFrame({"age": [3, 15.5], "size": [np.nan, 130], "sex": ["F", None], "site": [7, 12], "x": 0.3})


def answers(atlas):
    marginal = atlas.marginal("age", [4, 8], at=0.5)
    return np.r_[atlas.z_score(ROWS, [25, 31]), marginal["mean"], marginal["std"]]


def test_a_file_does_not_depend_on_how_a_later_version_fits(atlas, tmp_path, monkeypatch):
    atlas.save(tmp_path / "atlas")
    for name in [
        "lowrank.splines._knots",
        "lowrank.splines.RAMP_REACH",
        "lowrank.mixture.RankCurve.of",
        "columns.MAX_RATING_VALUES",
        "lowrank.covariates.sobol_normal",
        "paper.networks.POSITION_GAIN",
        "paper.networks.HIDDEN_UNITS",
    ]:
        monkeypatch.setattr(f"lucid.atlas.{name}", None)
    assert_array_equal(answers(lucid.load(tmp_path / "atlas", device="cpu")), answers(atlas))


def test_the_constants_in_a_file_are_those_that_are_used(atlas, tmp_path):
    atlas.save(tmp_path / "atlas")
    header, tensors = storage.read(tmp_path / "atlas")
    model = header["state"]["model"]
    if atlas.architecture == "paper":
        model["sizes"]["position_gain"] *= 2
    else:
        model["terms"]["location"][1]["spline"]["reach"] = 0
    storage.write(tmp_path / "atlas", header, tensors)
    assert abs(answers(lucid.load(tmp_path / "atlas", device="cpu")) - answers(atlas)).max() > 0.01


def test_an_atlas_that_was_pickled_on_a_gpu_opens_without_one(atlas):
    pickled = pickle.dumps(copy.deepcopy(atlas).set_params(device="cuda:7"))
    with pytest.warns(UserWarning, match="'cuda:7', which this machine lacks"):
        opened = pickle.loads(pickled)
    assert opened.device == "cuda:7"
    assert_allclose(answers(opened), answers(atlas))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, clone, lambda a: pickle.loads(pickle.dumps(a))])
def test_a_score_request_survives(atlas, duplicate):
    with sklearn.config_context(enable_metadata_routing=True):
        asking = copy.deepcopy(atlas).set_score_request(sample_weight="weights")
        assert duplicate(asking).get_metadata_routing().score.requests["sample_weight"] == "weights"


def test_the_training_columns_are_known_as_in_scikit_learn(make, atlas, study, tmp_path):
    atlas.save(tmp_path / "atlas")
    for model in (atlas, lucid.load(tmp_path / "atlas")):
        assert model.feature_names_in_.tolist() == study[0].columns.tolist()
        assert model.n_features_in_ == 6
    assert not hasattr(make(), "n_features_in_")
