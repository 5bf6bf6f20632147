"""Corresponding points from surfaces."""

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from lucid.data import load_hippocampus
from lucid.shape.correspondence import build_template, fit_template
from lucid.shape.statistics import model_quality
from lucid.surfaces import Mesh, surface_distance


def sphere(radius=1.0, subdivisions=3):
    ball = trimesh.creation.icosphere(subdivisions, radius)
    return Mesh(np.array(ball.vertices), np.array(ball.faces))


@pytest.mark.real_data
def test_the_hippocampus_cohort_and_its_correspondences():
    train, test = load_hippocampus().split()
    assert (len(train), len(test)) == (207, 53)
    assert not set(train.subjects) & set(test.subjects)
    template = build_template(train.surfaces[:6])
    for surface in test.surfaces[:4]:
        assert surface_distance(Mesh(fit_template(template, surface), template.faces), surface) < 0.25


def test_correspondences_follow_a_known_stretch():
    stretches = np.random.default_rng(0).uniform(0.85, 1.15, (8, 3)) * [14, 9, 6]
    surfaces = [Mesh(sphere().vertices * stretch + 100 * k, sphere().faces) for k, stretch in enumerate(stretches)]
    template = build_template(surfaces[:5], 200)
    assert 140 < len(template.vertices) < 260
    points = np.array([fit_template(template, surface) for surface in surfaces])
    on_sphere = (points - 100 * np.arange(8)[:, None, None]) / stretches[:, None]
    assert_allclose(np.linalg.norm(on_sphere, axis=2), 1, atol=0.03)
    assert on_sphere.std(0).max() < 0.03
    quality = model_quality(points[:6], points[6:], (1, 3))
    assert quality.loc[3, "compactness"] > 0.98
    assert quality.loc[3, "generalisation"] < 0.1 < quality.loc[1, "generalisation"]
