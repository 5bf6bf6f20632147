"""`ShapeAtlas` against a made-up network whose shrinkage is known."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from sklearn.metrics import roc_auc_score

import lucid
from lucid.data import simulate_organs
from lucid.deviation import overall_score, threshold
from lucid.shape import ShapePrediction
from lucid.surfaces import align

NAMES = ["age", "sex"]


@pytest.fixture(scope="module")
def organs():
    return simulate_organs(n_images=600, seed=30)


@pytest.fixture(scope="module")
def fitted(organs):
    own = organs[:200]
    return lucid.ShapeAtlas(lucid.Atlas(family="normal", n_members=0, random_state=0)).fit(
        own.points, own.faces, own.people[NAMES]
    )


def network(atlas, cohort):
    """Sees a share of the displacement that falls from 1 to 0.4 with the blur, and adds noise to match."""
    blur = cohort.people["blur"].to_numpy()[:, None]
    variance = np.broadcast_to((0.06 * blur) ** 2, cohort.points.shape[:2])
    mean, noise = atlas.mesh_.vertices, np.random.default_rng(1).normal(0, variance**0.5)[..., None]
    seen = mean + (1.12 - 0.24 * blur[..., None]) * (align(cohort.points, mean)[0] - mean) + noise * atlas.mesh_.normals
    covariance = 4 * variance[..., None, None] * np.eye(3)  # overstated fourfold
    diagonal = np.einsum("nmii->nmi", covariance)
    return ShapePrediction(seen, diagonal, 0 * diagonal, covariance)


def test_true_points_are_calibrated_and_a_bulge_is_found(organs, fitted):
    setting, new, ill = organs[200:400], organs[400:], simulate_organs(n_images=100, bulge=4, seed=31)
    z = [fitted.z_score(part.points, part.people[NAMES]) for part in (setting, new, ill)]
    limit, normal, bulged = threshold(overall_score(z[0])), overall_score(z[1]), overall_score(z[2])
    assert z[1].std() == pytest.approx(1, abs=0.05)
    assert 0.02 <= np.mean(normal > limit) <= 0.09
    assert roc_auc_score([0] * 200 + [1] * 100, [*normal, *bulged]) > 0.9
    places = fitted.mesh_.vertices
    assert np.mean(np.linalg.norm(places[z[2].argmax(1)] - places[ill.people["site"]], axis=1) < 4) > 0.9


def test_pose_is_removed_and_size_is_kept(organs, fitted):
    points = organs.points[:1]
    moved = Rotation.from_rotvec([2, 1, 0]).apply(points[0])[None] + 500
    assert_allclose(fitted.displacement(moved), fitted.displacement(points), atol=1e-8)
    assert_allclose(fitted.displacement([fitted.mesh_.vertices + fitted.mesh_.normals]), 1, atol=0.02)


def test_calibration_recovers_the_shrinkage_and_holds_at_every_blur(organs, fitted, tmp_path):
    setting, new, atlas = organs[200:400], organs[400:], pickle.loads(pickle.dumps(fitted))
    with pytest.raises(ValueError, match="first call calibrate"):
        atlas.z_score(network(atlas, new), new.people[NAMES])
    atlas.calibrate(network(atlas, setting), setting.points, setting.people[NAMES])
    assert_allclose(atlas.levels_["sees"], 1.12 - 0.24 * atlas.levels_.index / 0.12, atol=0.04)
    assert_allclose(atlas.levels_["noise"].median(), 0.25, rtol=0.1)
    z = atlas.z_score(network(atlas, new), new.people[NAMES])
    for own in np.array_split(np.argsort(new.people["blur"].to_numpy()), 3):
        assert z[own].std() == pytest.approx(1, abs=0.07)
    atlas.save(tmp_path / "a.safetensors")
    assert_allclose(lucid.load(tmp_path / "a.safetensors").z_score(network(atlas, new), new.people[NAMES]), z)


def test_z_scores_keep_their_spread_when_the_networks_doubt_is_erratic(organs, fitted):
    atlas, rng = pickle.loads(pickle.dumps(fitted)), np.random.default_rng(2)

    def erratic(cohort):
        own = network(atlas, cohort)
        return replace(own, covariance=own.covariance * rng.lognormal(0, 1.5, (*cohort.points.shape[:2], 1, 1)))

    setting, new = organs[200:400], organs[400:]
    atlas.calibrate(erratic(setting), setting.points, setting.people[NAMES], blur=setting.people["blur"])
    z = atlas.z_score(erratic(new), new.people[NAMES], blur=new.people["blur"])
    assert z[new.people["blur"] > 2].std() == pytest.approx(1, abs=0.07)


def test_levels_can_be_of_a_known_blur(organs, fitted):
    own, atlas = organs[200:400], pickle.loads(pickle.dumps(fitted))
    atlas.calibrate(network(atlas, own), own.points, own.people[NAMES], blur=own.people["blur"].round())
    assert atlas.levels_["sees"].is_monotonic_decreasing
    assert atlas.levels_.index.is_unique
    with pytest.raises(ValueError, match="calibrated with blur="):
        atlas.z_score(network(atlas, own), own.people[NAMES])


def test_a_side_that_is_hard_to_see_is_calibrated_too(organs, fitted):
    atlas, right = pickle.loads(pickle.dumps(fitted)), fitted.mesh_.normals[:, 0] > 0

    def half_blind(cohort):
        sharp, mean = network(atlas, cohort), atlas.mesh_.vertices
        return replace(sharp, points=mean + np.where(right, 1, 0.4)[:, None] * (sharp.points - mean))

    setting, new = organs[200:400], organs[400:]
    atlas.calibrate(half_blind(setting), setting.points, setting.people[NAMES], blur=[1] * 198 + [2] * 2)
    assert len(atlas.levels_) == 1
    with pytest.warns(UserWarning, match="200 scans are poorer"):
        z = atlas.z_score(half_blind(new), new.people[NAMES], blur=3)
    assert_allclose([z[:, right].std(), z[:, ~right].std()], 1, atol=0.12)


def test_bad_input(organs, fitted):
    with pytest.raises(ValueError, match=r"shape \(n, 256, 3\)"):
        fitted.z_score(organs.points[:2, :10], organs.people[NAMES][:2])
    with pytest.raises(ValueError, match="one row for each of the 2 shapes"):
        fitted.z_score(organs.points[:2], organs.people[NAMES][:3])
    with pytest.raises(ValueError, match="lacks the column 'age'"):
        fitted.z_score(organs.points[:2])
