"""Meshes and the distances between them."""

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from lucid.data import simulate_supershapes
from lucid.surfaces import Mesh, distance_to, surface_distance


def sphere(radius=1.0, subdivisions=3):
    ball = trimesh.creation.icosphere(subdivisions, radius)
    return Mesh(np.array(ball.vertices), np.array(ball.faces))


def test_distances_against_brute_force_and_spheres():
    mesh, points = simulate_supershapes(n_images=12).surfaces[0], np.random.default_rng(0).uniform(5, 26, (60, 3))
    exact = trimesh.proximity.closest_point_naive(trimesh.Trimesh(*mesh), points)[1]
    assert_allclose(distance_to(points, mesh), exact, atol=0.02)
    assert surface_distance(sphere(10), sphere(12)) == pytest.approx(2, abs=0.03)
    huddled = Mesh(0 * sphere().vertices + sphere().vertices[0], sphere().faces)
    assert surface_distance(huddled, sphere()) == pytest.approx(2 / 3, abs=0.02)  # the mean chord is 4/3
