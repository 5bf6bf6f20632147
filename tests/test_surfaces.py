"""Meshes and the distances between them."""

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from lucid.data import simulate_supershapes
from lucid.surfaces import Mesh, align, distance_to, facing_outwards, surface_distance


def sphere(radius=1.0, subdivisions=3):
    ball = trimesh.creation.icosphere(subdivisions, radius)
    return Mesh(np.array(ball.vertices), np.array(ball.faces))


def test_distances_against_brute_force_and_spheres():
    mesh = simulate_supershapes(n_images=12).surfaces[0]
    points = np.random.default_rng(0).uniform(5, 26, (60, 3))
    exact = trimesh.proximity.closest_point_naive(trimesh.Trimesh(*mesh), points)[1]
    assert_allclose(distance_to(points, mesh), exact, atol=0.02)
    assert surface_distance(sphere(10), sphere(12)) == pytest.approx(2, abs=0.03)
    huddled = Mesh(0 * sphere().vertices + sphere().vertices[0], sphere().faces)
    assert surface_distance(huddled, sphere()) == pytest.approx(2 / 3, abs=0.02)  # the mean chord is 4/3


def test_volume_and_normals_against_trimesh():
    ball = sphere()
    egg = Mesh(ball.vertices * [1, 2, 3] + 40, ball.faces)
    reference = trimesh.Trimesh(*egg)
    assert egg.volume == pytest.approx(reference.volume)
    assert_allclose(egg.face_normals, reference.face_normals * reference.area_faces[:, None], atol=1e-10)
    assert_allclose(egg.normals, reference.vertex_normals, atol=0.03)  # trimesh weights the faces by their angles
    inside_out = Mesh(egg.vertices, egg.faces[:, ::-1])
    assert inside_out.volume == pytest.approx(-reference.volume)
    assert np.array_equal(facing_outwards(inside_out).faces, egg.faces)


def test_alignment_against_scipy_never_mirrors():
    rng = np.random.default_rng(0)
    target = rng.normal(size=(20, 3)) + 5
    shapes = np.stack([rng.normal(size=(20, 3)), target * [1, 1, -1]])
    for shape, aligned, rotation in zip(shapes, *align(shapes, target), strict=True):
        centred = shape - shape.mean(axis=0)
        expected, _ = Rotation.align_vectors(target - target.mean(axis=0), centred)
        assert_allclose(rotation.T, expected.as_matrix(), atol=1e-10)
        assert_allclose(aligned, expected.apply(centred) + target.mean(axis=0), atol=1e-10)
