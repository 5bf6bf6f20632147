"""Simulated organs whose form depends on age and sex, with their images, and with a bulge if asked.

An organ is a lumpy ellipsoid, given by its radius in every direction. It lengthens with age, most at one end, is wider
in males, and has a smooth random field of its own, which grows with age too. Each lies in its image in a slightly
different pose. The sizes are invented. Lengths are in mm, and a voxel is 1 mm wide.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from lucid.checks import check_between, check_count
from lucid.data.shape_cohort import ShapeCohort
from lucid.data.simulated.imaging import directions, noisy_image, share_inside
from lucid.surfaces import Mesh, triangulate

N_POINTS = 256
AGE_RANGE = (1, 19)
NO_BULGE = -1  # the `site` of someone who has none

# The mean organ
SEMI_AXES = (9.5, 8, 7)
SKEW = 0.8  # adds to the radius in proportion to x z, which tilts the ellipsoid
GROWN_AGE = 20  # growth is sqrt(age / GROWN_AGE) - GROWTH_OFFSET: fastest in infancy, and 0 at about ten years
GROWTH_OFFSET = 0.7
TIP_GROWTH = 2  # the end at x = 1 grows by this much more than the rest, in multiples of the rest's growth
TIP_SHARPNESS = 3  # how fast that falls off with x
SEX_DIFFERENCE = 0.8  # of the radius along y

# How a person differs from it
N_FIELD_BUMPS = 40  # the random field is a sum of bumps, spread evenly over the sphere
FIELD_BUMP_WIDTH = 0.5  # radians
BULGE_WIDTH = 0.35  # radians
RADIUS_STD = 0.45  # between people of one age and sex, where z and growth are 0
STD_SLOPE_IN_Z = 0.3
STD_SLOPE_IN_GROWTH = 0.4

# The image
SIDE = 32
CENTRE = (SIDE - 1) / 2
COARSE_SIDE = 16  # the radius changes slowly, so it is computed on a coarser grid and interpolated
ROTATION_STD = 0.03  # radians, about each axis
SHIFT_STD = 0.4
BLUR_RANGE = (0.5, 3)
NOISE = 0.2  # as a share of the contrast


@dataclass(frozen=True)
class _Organ:
    """One person's organ, and how it is imaged."""

    age: float
    is_male: bool
    field_weights: NDArray  # (N_FIELD_BUMPS,), standard normal
    bulge_site: np.integer  # the number of the point at the bulge's top
    bulge_direction: NDArray  # (3,), of that point
    bulge_height: float  # in standard deviations of the radius; 0 for no bulge
    rotation: NDArray  # (3, 3), from the organ's axes to the image's
    shift: NDArray  # (3,), from the image's centre to the organ's
    blur: float


def simulate_organs(
    *, n_images: int = 200, bulge: float = 0.0, bulge_share: float = 1.0, blur: float | None = None, seed: int = 0
) -> ShapeCohort:
    """Simulate images of 32³ voxels with 256 corresponding points each.

    `bulge` is the height of a bulge at a random point, in standard deviations of the radius there, and `bulge_share`
    the share of people who get one. `blur` is in mm, by default uniform from 0.5 to 3. The same seed gives the same
    people whatever these are. `.people` has age, sex, blur, and as `site` the bulge's point or -1.

    >>> list(simulate_organs(n_images=2).people)
    ['age', 'sex', 'blur', 'site']
    """
    check_count("n_images", n_images)
    if blur is not None:
        check_between("blur", blur)
    rng = np.random.default_rng(seed)
    point_directions = directions(N_POINTS)
    faces = triangulate(point_directions)
    grid = _ImageGrid()

    images = []
    points = []
    people = []
    for _ in range(n_images):
        organ = _draw_organ(rng, point_directions, bulge, bulge_share, blur)
        images.append(noisy_image(rng, grid.solid(organ), organ.blur, NOISE))
        points.append(_surface_points(organ, point_directions))
        people.append(_describe(organ))

    ids = np.array([f"organ{seed}-{number:04d}" for number in range(n_images)])
    return ShapeCohort(
        title="Simulated organs",
        ids=ids,
        subjects=ids,
        images=images,
        affines=np.tile(np.eye(4), (n_images, 1, 1)),
        surfaces=[Mesh(vertices, faces) for vertices in points],
        test=np.zeros(n_images, dtype=bool),
        points=np.array(points),
        faces=faces,
        people=pd.DataFrame(people, index=ids),
        notes=["Simulated."],
    )


def _draw_organ(
    rng: np.random.Generator, point_directions: NDArray, bulge: float, bulge_share: float, blur: float | None
) -> _Organ:
    """Every draw is made whether it is used or not, so that the settings don't change who comes next."""
    age = rng.uniform(*AGE_RANGE)
    is_male = rng.random() < 0.5
    random_blur = rng.uniform(*BLUR_RANGE)
    has_bulge = rng.random() < bulge_share
    site = rng.integers(len(point_directions))
    field_weights = rng.standard_normal(N_FIELD_BUMPS)
    rotation = Rotation.from_rotvec(rng.normal(0, ROTATION_STD, 3))
    shift = rng.normal(0, SHIFT_STD, 3)
    return _Organ(
        age=age,
        is_male=is_male,
        field_weights=field_weights,
        bulge_site=site,
        bulge_direction=point_directions[site],
        bulge_height=bulge if has_bulge else 0.0,
        rotation=rotation.as_matrix(),
        shift=shift,
        blur=random_blur if blur is None else blur,
    )


def _describe(organ: _Organ) -> dict[str, object]:
    """A row of `.people`."""
    return {
        "age": organ.age,
        "sex": "M" if organ.is_male else "F",
        "blur": organ.blur,
        "site": organ.bulge_site if organ.bulge_height else NO_BULGE,
    }


def _radii(organ: _Organ, unit_vectors: NDArray) -> NDArray:
    """The distance (...) from the centre to the surface along unit vectors (..., 3): mean + std * (field + bulge)."""
    x, y, z = np.moveaxis(unit_vectors, -1, 0)
    growth = np.sqrt(organ.age / GROWN_AGE) - GROWTH_OFFSET

    a, b, c = SEMI_AXES
    ellipsoid = 1 / np.sqrt((x / a) ** 2 + (y / b) ** 2 + (z / c) ** 2) + SKEW * x * z
    age_effect = growth * (1 + TIP_GROWTH * np.exp(TIP_SHARPNESS * (x - 1)))
    sex_sign = 1 if organ.is_male else -1
    sex_effect = sex_sign * SEX_DIFFERENCE / 2 * y**2
    mean = ellipsoid + (age_effect + sex_effect)
    std = RADIUS_STD * (1 + STD_SLOPE_IN_Z * z) * (1 + STD_SLOPE_IN_GROWTH * growth)

    bumps = _bumps(unit_vectors, directions(N_FIELD_BUMPS), FIELD_BUMP_WIDTH)
    field = bumps @ organ.field_weights / np.linalg.norm(bumps, axis=-1)  # standard normal in every direction
    bulge = organ.bulge_height * _bumps(unit_vectors, organ.bulge_direction, BULGE_WIDTH)
    return mean + std * (field + bulge)


def _bumps(unit_vectors: NDArray, centres: NDArray, width: float) -> NDArray:
    """Bells of height 1 on the sphere, exp((cos(angle) - 1) / width²): (..., K) for centres (K, 3), (...) for one."""
    return np.exp((unit_vectors @ centres.T - 1) / width**2)


def _surface_points(organ: _Organ, unit_vectors: NDArray) -> NDArray:
    """The surface (M, 3) in the image, along unit vectors (M, 3) in the organ's own axes."""
    unposed = unit_vectors * _radii(organ, unit_vectors)[:, None]
    return CENTRE + organ.shift + unposed @ organ.rotation.T


class _ImageGrid:
    """The voxels that all images share, and a coarser grid over the same cube."""

    def __init__(self) -> None:
        fine_axis = np.arange(SIDE)
        coarse_axis = np.linspace(0, SIDE - 1, COARSE_SIDE)
        self.voxels = self._from_centre(fine_axis)
        self.coarse_nodes = self._from_centre(coarse_axis)
        # (COARSE_SIDE, SIDE): the weight of each coarse node in each voxel, along one axis
        self.upsampling = CubicSpline(coarse_axis, np.eye(COARSE_SIDE))(fine_axis).T

    @staticmethod
    def _from_centre(axis: NDArray) -> NDArray:
        """The nodes (n, n, n, 3) of a cubic grid, as vectors from the image's centre."""
        return np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), axis=-1) - CENTRE

    def solid(self, organ: _Organ) -> NDArray:
        """About how much of each voxel (SIDE, SIDE, SIDE) lies inside the organ."""
        rays = (self.coarse_nodes - organ.shift) @ organ.rotation
        coarse_radii = _radii(organ, rays / np.linalg.norm(rays, axis=-1, keepdims=True))
        weights = self.upsampling
        radii = np.einsum("abc,ai,bj,ck->ijk", coarse_radii, weights, weights, weights, optimize=True)
        return share_inside(radii, np.linalg.norm(self.voxels - organ.shift, axis=-1))
