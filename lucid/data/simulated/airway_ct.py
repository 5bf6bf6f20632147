"""Simulated CT of a child's airway, built around a given area profile.

The lumen is one elliptical tube that runs back through the nose and down the neck. Around it lie soft tissue, a spine,
and other air that a threshold would take for airway: the outside, a sinus and the oesophagus.

x runs to the right, y to the front and z upwards. The anatomy is invented, and its lengths are in mm for a child of the
reference height. Another child has the same number of voxels, larger or smaller.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from lucid.data.simulated.airway_anatomy import LANDMARKS, REFERENCE_HEIGHT
from lucid.data.simulated.imaging import share_inside

SHAPE = (36, 84, 128)
SPACING = np.array([1.0, 1.0, 1.25])
AXES = [np.arange(side) * step for side, step in zip(SHAPE, SPACING, strict=True)]
x, y, z = np.ix_(*AXES)  # the voxels' coordinates, as arrays that broadcast to SHAPE
LENGTH_POWER = 0.8  # lengths grow with this power of height

# Intensities in Hounsfield units, and the scanner's blur in voxels
AIR = -1000
TISSUE = 40
BONE = 600
NOISE = 60
BLUR = 0.7

# The centreline is sampled at ARC_LENGTHS from the nasal spine. It goes on a little beyond both end landmarks.
AIRWAY_LENGTH = 170
OVERHANG = 6
STEP = 0.5
ARC_LENGTHS = np.arange(-OVERHANG, AIRWAY_LENGTH + OVERHANG + STEP, STEP)
NOSE_YZ = np.array([76, 143])  # where it starts
MIDLINE_X = 17.5
MIDLINE_JITTER = 1
LANDMARK_DEPTHS = np.array(list(LANDMARKS.values()))
LANDMARK_DEPTH_STDS = np.array([0, 0.015, 0.015, 0.005, 0.005, 0])  # the first and last define depth, and stay
LANDMARK_MOST_STDS = 2  # no landmark moves further than this, so that they keep their order
PHASE_RANGE = (0, 7)  # of a sine wave: a little over one period


class AirwayScan(NamedTuple):
    """An image, its true mask, their affine, and the landmarks' x, y and z in RAS mm."""

    image: NDArray
    mask: NDArray
    affine: NDArray
    landmarks: pd.DataFrame


class _Centreline(NamedTuple):
    """A curve in a plane of constant x, with y and z at each of `ARC_LENGTHS`."""

    x: float
    y: NDArray
    z: NDArray


def simulate_airway_ct(depth: ArrayLike, area: ArrayLike, height: float = 110.0, seed: int = 0) -> AirwayScan:
    """A scan of a child of `height` cm whose airway has these areas in mm² at these depths, from 0 to 1.

    The bend, the flattening and the landmarks' places along the tube vary from scan to scan.

    >>> simulate_airway_ct([0, 1], [80, 60]).landmarks.shape
    (6, 3)
    """
    rng = np.random.default_rng(seed)
    scale = (height / REFERENCE_HEIGHT) ** LENGTH_POWER
    path = _draw_path(rng)
    landmark_arc_lengths = _draw_landmark_arc_lengths(rng)
    widening = _draw_widening(rng)
    midline = MIDLINE_X + rng.uniform(-MIDLINE_JITTER, MIDLINE_JITTER)
    centreline = _Centreline(midline, *path.T)

    # Depth is linear in arc length between landmarks, so each landmark has its usual depth wherever it lies.
    centreline_depths = np.interp(ARC_LENGTHS, landmark_arc_lengths, LANDMARK_DEPTHS)
    areas = np.interp(centreline_depths, np.asarray(depth), np.asarray(area))
    radii = np.sqrt(areas / np.pi) / scale
    lumen = _lumen(centreline, radii, widening)

    sharp = _draw_surroundings(rng, centreline) * (1 - lumen) + AIR * lumen
    blurred = ndimage.gaussian_filter(sharp.astype(np.float32), BLUR)
    return AirwayScan(
        image=blurred + NOISE * rng.standard_normal(SHAPE, np.float32),
        mask=lumen > 0.5,
        affine=np.diag([*(SPACING * scale), 1]),
        landmarks=_landmark_table(centreline, landmark_arc_lengths) * scale,
    )


def _draw_path(rng: np.random.Generator) -> NDArray:
    """The centreline's y and z (samples, 2). It runs backwards, and then turns down by about a right angle."""
    bend_middle = rng.normal(41, 2)
    bend_half_length = rng.normal(19, 1)
    extra_turn = rng.normal(0.03, 0.03)  # radians
    share_turned = 0.5 + 0.5 * np.tanh((ARC_LENGTHS - bend_middle) / bend_half_length)
    angle = (np.pi / 2 + extra_turn) * share_turned
    back_and_down = np.column_stack([np.cos(angle), np.sin(angle)])
    return NOSE_YZ - np.cumsum(back_and_down, axis=0) * STEP


def _draw_landmark_arc_lengths(rng: np.random.Generator) -> NDArray:
    """How far along the centreline each landmark lies."""
    z_scores = rng.standard_normal(len(LANDMARKS)).clip(-LANDMARK_MOST_STDS, LANDMARK_MOST_STDS)
    return AIRWAY_LENGTH * (LANDMARK_DEPTHS + LANDMARK_DEPTH_STDS * z_scores)


def _draw_widening(rng: np.random.Generator) -> NDArray:
    """At each sample, the factor by which the section is wider than a circle, and thinner, which keeps its area."""
    mean_log = 0.1
    amplitude = 0.12
    mm_per_radian = 20
    phase = rng.uniform(*PHASE_RANGE)
    return np.exp(mean_log + amplitude * np.sin(ARC_LENGTHS / mm_per_radian + phase))


def _lumen(centreline: _Centreline, radii: NDArray, widening: NDArray) -> NDArray:
    """About how much of each voxel lies inside the tube. A voxel belongs to the section of the nearest sample."""
    samples = np.column_stack([centreline.y, centreline.z])
    voxels_in_plane = np.stack(np.broadcast_arrays(y[0], z[0]), axis=-1)
    distance_in_plane, nearest = KDTree(samples).query(voxels_in_plane)
    # Undoing the widening turns the ellipse into a circle.
    distance = np.hypot((x - centreline.x) / widening[nearest], distance_in_plane * widening[nearest])
    return share_inside(radii[nearest], distance)


def _draw_surroundings(rng: np.random.Generator, centreline: _Centreline) -> NDArray:
    """The image without the airway, in Hounsfield units."""
    right = x - centreline.x
    behind = np.interp(z, centreline.z[::-1], centreline.y[::-1]) - y  # how far behind the centreline, at that level
    sinus = _draw_sinus(rng)
    oesophagus = _draw_oesophagus(rng, right, behind)
    spine = _draw_spine(rng, right, behind)
    outside = _draw_outside(rng)
    return np.select([sinus | oesophagus | outside, spine], [AIR, BONE], default=TISSUE)


def _draw_sinus(rng: np.random.Generator) -> NDArray:
    """A ball beside the nasal passage."""
    centre_x = 3
    centre_y = rng.uniform(55, 68)
    centre_z = 122
    radius = rng.uniform(5, 8)
    return np.sqrt((x - centre_x) ** 2 + (y - centre_y) ** 2 + (z - centre_z) ** 2) < radius


def _draw_oesophagus(rng: np.random.Generator, right: NDArray, behind: NDArray) -> NDArray:
    """A thin tube behind the trachea and to one side, whose radius swings by 1 mm."""
    offset_right = 4
    offset_behind = 14
    top = 75
    mean_radius = 2
    mm_per_radian = 9
    radius = mean_radius + np.sin(z / mm_per_radian + rng.uniform(*PHASE_RANGE))
    return (np.hypot(right - offset_right, behind - offset_behind) < radius) & (z < top)


def _draw_spine(rng: np.random.Generator, right: NDArray, behind: NDArray) -> NDArray:
    """A stack of cylinders behind the oesophagus, with gaps for the discs."""
    offset_behind = 27
    radius = 8
    top = 110
    vertebra_height = 11
    period = 14
    column = (np.hypot(right, behind - offset_behind) < radius) & (z < top)
    is_vertebra = (z + rng.uniform(0, period)) % period < vertebra_height
    return column & is_vertebra


def _draw_outside(rng: np.random.Generator) -> NDArray:
    """The air in front of the neck and chin."""
    skin_at_bottom = 66
    slope = 0.1
    top = 120
    skin = skin_at_bottom + slope * z + rng.uniform(-3, 3)
    return (y > skin) & (z < top)


def _landmark_table(centreline: _Centreline, arc_lengths: NDArray) -> pd.DataFrame:
    coordinates = {
        "x": centreline.x,
        "y": np.interp(arc_lengths, ARC_LENGTHS, centreline.y),
        "z": np.interp(arc_lengths, ARC_LENGTHS, centreline.z),
    }
    return pd.DataFrame(coordinates, index=pd.Index(list(LANDMARKS), name="landmark"))
