"""The flow through a tube, against Laplace's equation and sums over single links."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from lucid.anatomy import flow


def test_the_potential_is_harmonic_and_the_flow_is_one():
    affine = np.diag([0.5, 1, 2, 1])
    solution = flow.solve(np.ones((6, 5, 40)), affine, (1, 2, 0), (1, 2, 78))
    u = solution.potential.reshape(6, 5, 40)[..., 3:-3]
    curvature = sum(ndimage.correlate1d(u, [1, -2, 1], k, mode="nearest") / affine[k, k] ** 2 for k in range(3))
    assert np.abs(curvature[..., 1:-1]).max() < 1e-8
    assert_allclose(
        solution.velocity.reshape(6, 5, 40, 3)[:, :, 20], np.broadcast_to([0, 0, 1 / 15], (6, 5, 3)), atol=1e-6
    )


def test_a_levels_centre_is_the_mean_of_its_crossings_weighted_by_flux():
    mask = np.ones((3, 7, 12), dtype=bool)
    mask[:, 3:, :8] = False  # an L
    spacing = np.array([0.5, 1, 2])
    solution = flow.solve(mask, np.diag([*spacing, 1]), (0, 0, 0), (1, 6, 22))
    u = solution.potential
    voxels = np.argwhere(mask)
    steps = voxels[None] - voxels[:, None]
    are_neighbours = np.abs(steps).sum(axis=2) == 1
    levels = flow.level_centres(solution)
    for level in (0.1, 0.5, 0.9):
        below, above = np.nonzero(are_neighbours & (u[:, None] < level) & (u[None] >= level))
        links = steps[below, above] * spacing
        rise = u[above] - u[below]
        crossings = voxels[below] * spacing + links * ((level - u[below]) / rise)[:, None]
        expected = np.average(crossings, axis=0, weights=rise / np.sum(links**2, axis=1))
        centre = [np.interp(level, levels.potentials, coordinate) for coordinate in levels.centres.T]
        assert_allclose(centre, expected, atol=1e-6)
