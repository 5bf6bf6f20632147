"""Simulated supershapes (Gielis 2003) and their images, as in section 4.1 of the BVIB-DeepSSM paper.

A supershape is made from one closed curve in the plane, which is both its equator and, scaled, each of its meridians.
A curve is held as its radii at `ANGLES`.
"""

import numpy as np
from numpy.typing import NDArray

from lucid.checks import check_count
from lucid.data.shape_cohort import ShapeCohort
from lucid.data.simulated.imaging import directions, noisy_image, share_inside
from lucid.surfaces import Mesh, triangulate

ANGLES = np.linspace(-np.pi, np.pi, 1441)  # every quarter of a degree
LOBES = (3, 7)  # the fewest and the most
EXPONENT_DEGREES_OF_FREEDOM = 4  # of the chi-squared distribution of the superformula's exponents
MAX_RADIUS_RATIO = 3.0  # beyond this a shape is a set of needles, thinner than a voxel

N_POINTS = 128
N_MESH_VERTICES = 2000  # of the fine mesh, which stands for the true surface
LARGEST_RADIUS = 0.42  # as a share of the image's side, which leaves a margin around the shape
SMALLEST_SIDE = 16
BLUR_RANGE = (1, 8)  # the blur's standard deviation in voxels, in an image whose side is BLUR_SIDE
BLUR_SIDE = 80
NOISE = 0.05  # as a share of the contrast; added after the blur, which would otherwise leave no noise
IMAGES_PER_TEST_IMAGE = 12  # 100 of the default 1200 are held out


def simulate_supershapes(*, n_images: int = 1200, side: int = 32, seed: int = 0) -> ShapeCohort:
    """Simulate blurred, noisy images with 128 corresponding points and a fine mesh each, all in voxels.

    The blur's standard deviation is uniform from an eightieth to a tenth of the side. The last twelfth of the
    images is held out, which leaves 1000 to train on and 100 to validate on by default.

    >>> simulate_supershapes(n_images=12).points.shape
    (12, 128, 3)
    """
    check_count("n_images", n_images, least=IMAGES_PER_TEST_IMAGE)
    check_count("side", side, least=SMALLEST_SIDE)
    rng = np.random.default_rng(seed)
    size = LARGEST_RADIUS * side
    centre = (side - 1) / 2
    point_directions = directions(N_POINTS)
    vertex_directions = directions(N_MESH_VERTICES)
    mesh_faces = triangulate(vertex_directions)

    images = []
    points = []
    surfaces = []
    for _ in range(n_images):
        curve = _draw_curve(rng)
        blur = rng.uniform(*BLUR_RANGE) * side / BLUR_SIDE
        images.append(noisy_image(rng, _solid(curve, side, size), blur, NOISE))
        points.append(centre + size * _surface_points(curve, point_directions))
        surfaces.append(Mesh(centre + size * _surface_points(curve, vertex_directions), mesh_faces))

    ids = np.array([f"shape{number:04d}" for number in range(n_images)])
    n_test = n_images // IMAGES_PER_TEST_IMAGE
    return ShapeCohort(
        title="Simulated supershapes",
        ids=ids,
        subjects=ids,
        images=images,
        affines=np.tile(np.eye(4), (n_images, 1, 1)),
        surfaces=surfaces,
        test=np.arange(n_images) >= n_images - n_test,
        points=np.array(points),
        faces=triangulate(point_directions),
        unit="voxels",
        notes=["Simulated."],
    )


def _draw_curve(rng: np.random.Generator) -> NDArray:
    """The radii of a random curve with m lobes, scaled to at most 1, by the superformula

    r(angle) = (|cos(m angle / 4)|^n2 + |sin(m angle / 4)|^n2)^(-1 / n1).
    """
    lobes = rng.integers(*LOBES, endpoint=True)
    phase = lobes * ANGLES / 4
    while True:
        n1, n2 = rng.chisquare(EXPONENT_DEGREES_OF_FREEDOM, 2)
        log_radii = -np.log(np.abs(np.cos(phase)) ** n2 + np.abs(np.sin(phase)) ** n2) / n1
        if np.ptp(log_radii) <= np.log(MAX_RADIUS_RATIO):
            return np.exp(log_radii - log_radii.max())


def _surface_points(curve: NDArray, unit_vectors: NDArray) -> NDArray:
    """The spherical product of the curve with itself, as points (M, 3), one for each unit vector (M, 3).

    The vector (x, y, z) moves to r(latitude) * (r(longitude) x, r(longitude) y, z). Two shapes' points correspond
    because their angles are the same.
    """
    x, y, z = unit_vectors.T
    longitude_radius = np.interp(np.arctan2(y, x), ANGLES, curve)
    latitude_radius = np.interp(np.arcsin(z), ANGLES, curve)
    stretch = np.stack([longitude_radius, longitude_radius, np.ones_like(z)], axis=1)
    return unit_vectors * latitude_radius[:, None] * stretch


def _solid(curve: NDArray, side: int, size: float) -> NDArray:
    """About how much of each voxel (side, side, side) lies inside the supershape whose largest radius is `size`."""
    axis = np.arange(side) - (side - 1) / 2
    x, y, z = np.ix_(axis, axis, axis)
    # Undoing the stretch by longitude leaves a solid of revolution, whose outline is the curve.
    longitude_radius = np.interp(np.arctan2(y, x), ANGLES, curve)
    from_axis = np.hypot(x, y) / longitude_radius
    latitude = np.arctan2(z, from_axis)
    angle_step = ANGLES[1] - ANGLES[0]
    nearest_angle = np.rint((latitude + np.pi) / angle_step).astype(int)
    return share_inside(size * curve[nearest_angle], np.sqrt(from_axis**2 + z**2))
