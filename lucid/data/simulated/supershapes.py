"""Simulated supershapes (Gielis 2003) and their images, as in section 4.1 of the BVIB-DeepSSM paper."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lucid.checks import check_count
from lucid.data.shape_cohort import ShapeCohort
from lucid.surfaces import Mesh, triangulate

MAX_RADIUS_RATIO = 3.0  # beyond this a shape is a set of needles, thinner than a voxel
TEXTURE, NOISE = 0.2, 0.05  # standard deviations before and after the blur, as shares of the contrast
_ANGLES = np.linspace(-np.pi, np.pi, 1441)


def _radii(rng: np.random.Generator) -> NDArray:
    """The superformula at `_ANGLES`, scaled to at most 1, with 3 to 7 lobes and chi-squared curvature."""
    phase = rng.integers(3, 8) * _ANGLES / 4
    while True:
        n1, n2 = rng.chisquare(4, 2)
        log_radius = -np.log(np.abs(np.cos(phase)) ** n2 + np.abs(np.sin(phase)) ** n2) / n1
        if np.ptp(log_radius) <= np.log(MAX_RADIUS_RATIO):
            return np.exp(log_radius - log_radius.max())


def directions(count: int) -> NDArray:
    """Evenly spread unit vectors, on a Fibonacci spiral."""
    z, longitude = 1 - (2 * np.arange(count) + 1) / count, np.pi * (3 - np.sqrt(5)) * np.arange(count)
    return np.stack([np.sqrt(1 - z**2) * np.cos(longitude), np.sqrt(1 - z**2) * np.sin(longitude), z], axis=1)


def _surface(radii: NDArray, rays: NDArray) -> NDArray:
    """The spherical product of the curve with itself. Points correspond because their angles are the same."""
    around = np.interp(np.arctan2(rays[:, 1], rays[:, 0]), _ANGLES, radii)
    up = np.interp(np.arcsin(rays[:, 2]), _ANGLES, radii)
    return rays * up[:, None] * np.stack([around, around, np.ones_like(around)], axis=1)


def _solid(radii: NDArray, side: int, reach: float) -> NDArray:
    """About how much of each voxel lies inside."""
    axis = np.arange(side) - (side - 1) / 2
    x, y = axis[:, None, None], axis[None, :, None]
    flat = np.hypot(x, y) / np.interp(np.arctan2(y, x), _ANGLES, radii)
    limit = reach * radii[np.rint((np.arctan2(axis, flat) + np.pi) / (_ANGLES[1] - _ANGLES[0])).astype(int)]
    return np.clip(0.5 + limit - np.sqrt(flat**2 + axis**2), 0, 1)


def simulate_supershapes(*, n_images: int = 1200, side: int = 32, seed: int = 0) -> ShapeCohort:
    """Simulate blurred, noisy images with 128 corresponding points and a fine mesh each, all in voxels.

    The blur's standard deviation is uniform from an eightieth to a tenth of the side. The last twelfth of the
    images is held out, which leaves 1000 to train on and 100 to validate on by default.

    >>> simulate_supershapes(n_images=12).points.shape
    (12, 128, 3)
    """
    check_count("n_images", n_images, least=12)
    check_count("side", side, least=16)
    rng, reach, centre = np.random.default_rng(seed), 0.42 * side, (side - 1) / 2
    coarse, fine = directions(128), directions(2000)
    fine_faces = triangulate(fine)
    images, points, surfaces = [], [], []
    for _ in range(n_images):
        radii, blur = _radii(rng), rng.uniform(1, 8) * side / 80
        texture, noise = rng.standard_normal((2, side, side, side), dtype=np.float32)
        sharp = _solid(radii, side, reach).astype(np.float32) + TEXTURE * texture
        images.append(ndimage.gaussian_filter(sharp, blur) + NOISE * noise)
        points.append(centre + reach * _surface(radii, coarse))
        surfaces.append(Mesh(centre + reach * _surface(radii, fine), fine_faces))
    ids = np.array([f"shape{number:04d}" for number in range(n_images)])
    return ShapeCohort(
        title="Simulated supershapes",
        ids=ids,
        subjects=ids,
        images=images,
        affines=np.tile(np.eye(4), (n_images, 1, 1)),
        surfaces=surfaces,
        test=np.arange(n_images) >= n_images - n_images // 12,
        points=np.array(points),
        faces=triangulate(coarse),
        unit="voxels",
        notes=["Simulated."],
    )
