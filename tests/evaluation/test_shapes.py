"""Scores of predicted shapes, and the outlier protocol."""

import numpy as np
import pandas as pd
import trimesh
from numpy.testing import assert_allclose

from lucid.data import read_particles, simulate_supershapes
from lucid.evaluation import shapes
from lucid.shape import ShapePrediction
from lucid.surfaces import Mesh


def sphere(radius=1.0, subdivisions=3):
    ball = trimesh.creation.icosphere(subdivisions, radius)
    return Mesh(np.array(ball.vertices), np.array(ball.faces))


def test_predictions_are_written_in_lps(tmp_path):
    mesh = sphere(2, 1)
    points, ones = mesh.vertices[None] + [10, 20, 30], np.ones((1, 42, 3))
    shapes.write_predictions(tmp_path, ["case"], ShapePrediction(points, 9 * ones, 16 * ones, None), mesh.faces)
    assert_allclose(np.loadtxt(tmp_path / "case.particles").mean(0), [-10, -20, 30], atol=1e-5)
    assert_allclose(read_particles(tmp_path / "case.particles"), points[0], atol=1e-5)
    lines = (tmp_path / "case.vtk").read_text().splitlines()
    assert_allclose(np.loadtxt(lines[5:47]), np.loadtxt(tmp_path / "case.particles"))
    assert lines[lines.index("total_std 1 42 double") + 1] == "5"


def test_outlier_sets_keep_people_on_one_side():
    cohort = simulate_supershapes(n_images=100, side=16)
    cohort.subjects[:] = np.arange(100) // 2
    degrees = pd.DataFrame(np.random.default_rng(0).random((100, 2)), columns=["image degree", "shape degree"])
    sets = shapes.outlier_sets(cohort, degrees)
    assert set(np.flatnonzero(sets == "shape outlier")) == set(degrees["shape degree"].nlargest(4).index)
    assert not set(cohort.subjects[sets == "train"]) & set(cohort.subjects[sets != "train"])
    assert set(sets) == {"train", "inlier", "shape outlier", "image outlier", "unused"}
