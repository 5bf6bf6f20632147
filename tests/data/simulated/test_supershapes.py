"""Simulated supershapes."""

import pytest
from scipy import ndimage

from lucid.data import simulate_supershapes
from lucid.surfaces import distance_to


def test_supershape_points_lie_on_their_meshes_and_images():
    cohort = simulate_supershapes(n_images=12)
    for image, points, mesh in zip(cohort.images, cohort.points, cohort.surfaces, strict=True):
        assert distance_to(points, mesh).mean() < 0.15
        assert image.sum() == pytest.approx(mesh.volume, rel=0.1)
        inner, outer = (ndimage.map_coordinates(image, (15.5 + k * (points - 15.5)).T, order=1) for k in (0.8, 1.15))
        assert inner.mean() > outer.mean() + 0.1
