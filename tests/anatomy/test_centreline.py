"""The centreline, from level sets that are known exactly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lucid.anatomy.centreline import trace
from lucid.anatomy.flow import LevelSets


def test_a_bend_is_evenly_spaced_and_keeps_its_radius():
    potentials = np.linspace(0, 1, 500)
    angles = np.pi * potentials**2
    centres = 20 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    line = trace(LevelSets(potentials, centres, areas=np.full(500, np.pi * 6**2)), spacing=np.ones(3))
    assert line.radius == pytest.approx(6)
    assert_allclose(np.linalg.norm(np.diff(line.points, axis=0), axis=1), 1, atol=0.02)
    middle = slice(20, -20)
    # One Gaussian filter of 3 mm would take 3² / (2 * 20) = 0.22 mm off.
    assert_allclose(np.linalg.norm(line.points[middle], axis=1), 20, atol=0.02)
    assert_allclose(np.sum(line.points * line.tangents, axis=1)[middle], 0, atol=0.05)
