"""Simulated organs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lucid.data import simulate_organs


def test_an_image_holds_as_much_as_its_mesh_encloses():
    cohort = simulate_organs(n_images=4, blur=0.5)
    for image, mesh in zip(cohort.images, cohort.surfaces, strict=True):
        assert image.sum() == pytest.approx(mesh.volume, rel=0.1)


def test_a_bulge_changes_only_those_who_get_one_and_most_near_its_site():
    healthy = simulate_organs(n_images=8)
    mixed = simulate_organs(n_images=8, bulge=4, bulge_share=0.5, blur=1)
    assert_array_equal(mixed.people[["age", "sex"]], healthy.people[["age", "sex"]])
    moved = np.linalg.norm(mixed.points - healthy.points, axis=-1)
    sites = mixed.people["site"].to_numpy()
    has_bulge = sites >= 0
    assert 0 < has_bulge.sum() < 8
    assert not moved[~has_bulge].any()
    assert_array_equal(moved[has_bulge].argmax(axis=1), sites[has_bulge])
