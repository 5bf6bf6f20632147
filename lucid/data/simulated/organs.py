"""Simulated organs whose form depends on age and sex, with their images, and with a bulge if asked.

An organ is a lumpy ellipsoid. It lengthens with age, most at one end, is wider in males, and has a smooth random field
of its own, which grows with age too. Each lies in its image in a slightly different pose.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from lucid.checks import check_between, check_count
from lucid.data.shape_cohort import ShapeCohort
from lucid.data.simulated.supershapes import NOISE, TEXTURE, directions
from lucid.surfaces import Mesh, triangulate

SIDE, BULGE_WIDTH = 32, 0.35  # voxels of 1 mm; radians


def _bumps(u: NDArray, centres: NDArray, width: float) -> NDArray:
    return np.exp((u @ centres.T - 1) / width**2)


def _radii(u: NDArray, age: float, male: bool, field: NDArray, site: NDArray, bulge: float) -> NDArray:
    """The distance in mm from the centre to the surface, in the directions u (..., 3)."""
    x, y, z = np.moveaxis(u, -1, 0)
    grown = np.sqrt(age / 20) - 0.7
    mean = 1 / np.sqrt((x / 9.5) ** 2 + (y / 8) ** 2 + (z / 7) ** 2) + 0.8 * x * z
    mean += grown * (1 + 2 * np.exp(3 * (x - 1))) + 0.8 * (male - 0.5) * y**2
    bumps = _bumps(u, directions(len(field)), 0.5)
    own = bumps @ field / np.linalg.norm(bumps, axis=-1)
    return mean + 0.45 * (1 + 0.3 * z) * (1 + 0.4 * grown) * (own + bulge * _bumps(u, site, BULGE_WIDTH))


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
    check_between("blur", 1 if blur is None else blur)
    rng, unit, centre = np.random.default_rng(seed), directions(256), (SIDE - 1) / 2
    coarse = np.linspace(0, SIDE - 1, 16)  # the radius changes slowly, so it is computed on a coarse grid
    lattice, voxels = (np.stack(np.meshgrid(*[a] * 3, indexing="ij"), -1) - centre for a in (coarse, np.arange(SIDE)))
    zoom = CubicSpline(coarse, np.eye(len(coarse)))(np.arange(SIDE)).T
    images, points, people, faces = [], [], [], triangulate(unit)
    for _ in range(n_images):
        age, male, own_blur, has_bulge = rng.uniform(1, 19), rng.random() < 0.5, rng.uniform(0.5, 3), rng.random()
        site, height = rng.integers(len(unit)), bulge * (has_bulge < bulge_share)
        form = age, male, rng.standard_normal(40), unit[site], height
        turn, shift = Rotation.from_rotvec(rng.normal(0, 0.03, 3)).as_matrix(), rng.normal(0, 0.4, 3)
        rays = (lattice - shift) @ turn
        radii = _radii(rays / np.linalg.norm(rays, axis=-1, keepdims=True), *form)
        radii = np.einsum("abc,ai,bj,ck->ijk", radii, zoom, zoom, zoom, optimize=True)
        solid = np.clip(0.5 + radii - np.linalg.norm(voxels - shift, axis=-1), 0, 1).astype(np.float32)
        texture, noise = rng.standard_normal((2, SIDE, SIDE, SIDE), dtype=np.float32)
        images.append(ndimage.gaussian_filter(solid + TEXTURE * texture, blur or own_blur) + 4 * NOISE * noise)
        points.append(centre + shift + (unit * _radii(unit, *form)[:, None]) @ turn.T)
        people.append((age, "M" if male else "F", blur or own_blur, site if height else -1))
    ids = np.array([f"organ{seed}-{number:04d}" for number in range(n_images)])
    return ShapeCohort(
        title="Simulated organs",
        ids=ids,
        subjects=ids,
        images=images,
        affines=np.tile(np.eye(4), (n_images, 1, 1)),
        surfaces=[Mesh(own, faces) for own in points],
        test=np.zeros(n_images, dtype=bool),
        points=np.array(points),
        faces=faces,
        people=pd.DataFrame(people, ids, ["age", "sex", "blur", "site"]),
        notes=["Simulated."],
    )
