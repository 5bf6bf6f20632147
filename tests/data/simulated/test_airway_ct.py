"""Simulated CT of an airway."""

import pickle

import numpy as np
import pytest

from lucid.data import simulate_airway_ct
from lucid.data.simulated.airway_ct import AirwayScan


@pytest.mark.parametrize("height", [70, 160])
def test_the_trachea_has_the_area_that_was_asked_for(height):
    scan = simulate_airway_ct([0, 1], [90, 90], height)
    voxel_sizes = np.diag(scan.affine)
    areas = scan.mask[:, :, 10:50].sum(axis=(0, 1)) * voxel_sizes[0] * voxel_sizes[1]
    assert areas.mean() == pytest.approx(90, rel=0.03)
    assert scan.image[scan.mask].mean() < -800


def test_the_class_that_a_released_pickle_names_is_found():
    assert pickle.loads(b"clucid.data.airway_ct\nAirwayScan\n.") is AirwayScan
