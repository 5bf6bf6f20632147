"""Simulated CT of a child's airway, built around a given area profile.

The lumen is one elliptical tube that runs back through the nose and down the neck. Around it lie soft tissue, a spine,
and other air that a threshold would take for airway: the outside, a sinus and the oesophagus.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from lucid.data.simulated.airway import LANDMARKS

SHAPE, SPACING = (
    (36, 84, 128),
    np.array([1.0, 1.0, 1.25]),
)  # in mm at a height of 110 cm; the field grows with the child
AIR, TISSUE, BONE, NOISE = -1000, 40, 600, 60  # Hounsfield units


class AirwayScan(NamedTuple):
    """An image, its true mask, their affine, and the landmarks' x, y and z in RAS mm."""

    image: NDArray
    mask: NDArray
    affine: NDArray
    landmarks: pd.DataFrame


def simulate_airway_ct(depth: ArrayLike, area: ArrayLike, height: float = 110.0, seed: int = 0) -> AirwayScan:
    """A scan of a child of `height` cm whose airway has these areas in mm² at these depths, from 0 to 1.

    The bend, the flattening and the landmarks' places along the tube vary from scan to scan.

    >>> simulate_airway_ct([0, 1], [80, 60]).landmarks.shape
    (6, 3)
    """
    rng, scale = np.random.default_rng(seed), (height / 110) ** 0.8
    x, y, z = np.ix_(*(np.arange(side) * step for side, step in zip(SHAPE, SPACING, strict=True)))
    along = np.linspace(-6, 176, 365)  # the tube goes on a little beyond both end landmarks
    corner, sweep, lean = rng.normal([41, 19, 0.03], [2, 1, 0.03])
    angle = (np.pi / 2 + lean) * (0.5 + 0.5 * np.tanh((along - corner) / sweep))
    path = np.array([76, 143]) - np.cumsum(np.c_[np.cos(angle), np.sin(angle)], axis=0) / 2
    marks = np.array(list(LANDMARKS.values()))
    places = 170 * (marks + np.array([0, 0.015, 0.015, 0.005, 0.005, 0]) * rng.standard_normal(6).clip(-2, 2))
    radius = np.sqrt(np.interp(np.interp(along, places, marks), np.asarray(depth), np.asarray(area)) / np.pi) / scale
    wide = np.exp(0.1 + 0.12 * np.sin(along / 20 + rng.uniform(0, 7)))

    off, near = KDTree(path).query(np.stack(np.broadcast_arrays(y[0], z[0]), axis=-1))
    middle = 17.5 + rng.uniform(-1, 1)
    reach = np.hypot((x - middle) / wide[near], off * wide[near])
    lumen = np.clip(0.5 + radius[near] - reach, 0, 1)
    sinus = np.sqrt((x - 3) ** 2 + (y - rng.uniform(55, 68)) ** 2 + (z - 122) ** 2) < rng.uniform(5, 8)
    behind = np.interp(z, path[::-1, 1], path[::-1, 0]) - y
    oesophagus = (np.hypot(x - middle - 4, behind - 14) < 2 + np.sin(z / 9 + rng.uniform(0, 7))) & (z < 75)
    spine = (np.hypot(x - middle, behind - 27) < 8) & (z < 110) & ((z + rng.uniform(0, 14)) % 14 < 11)
    outside = (y > 66 + 0.1 * z + rng.uniform(-3, 3)) & (z < 120)
    image = np.select([sinus | oesophagus | outside, spine], [AIR, BONE], TISSUE) * (1 - lumen) + AIR * lumen
    image = ndimage.gaussian_filter(image.astype(np.float32), 0.7) + NOISE * rng.standard_normal(SHAPE, np.float32)

    points = np.c_[np.full(6, middle), np.transpose([np.interp(places, along, axis) for axis in path.T])] * scale
    landmarks = pd.DataFrame(points, pd.Index(list(LANDMARKS), name="landmark"), ["x", "y", "z"])
    return AirwayScan(image, lumen > 0.5, np.diag([*(SPACING * scale), 1]), landmarks)
