"""Files of predicted shapes."""

import numpy as np
import trimesh
from numpy.testing import assert_allclose

from lucid.data import read_particles
from lucid.io.predictions import write_predictions
from lucid.shape import ShapePrediction


def test_predictions_are_written_in_lps(tmp_path):
    mesh = trimesh.creation.icosphere(subdivisions=1, radius=2)
    points = np.array(mesh.vertices)[None] + [10, 20, 30]
    ones = np.ones((1, 42, 3))
    write_predictions(tmp_path, ["case"], ShapePrediction(points, 9 * ones, 16 * ones, None), np.array(mesh.faces))
    assert_allclose(np.loadtxt(tmp_path / "case.particles").mean(0), [-10, -20, 30], atol=1e-5)
    assert_allclose(read_particles(tmp_path / "case.particles"), points[0], atol=1e-5)
    lines = (tmp_path / "case.vtk").read_text().splitlines()
    assert_allclose(np.loadtxt(lines[5:47]), np.loadtxt(tmp_path / "case.particles"))
    assert lines[lines.index("total_std 1 42 double") + 1] == "5"
