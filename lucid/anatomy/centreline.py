"""A smooth, evenly spaced line through the centres of a flow's level sets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lucid.anatomy.flow import LevelSets

MIN_SEGMENTS = 20  # so that even a short tube has a profile
END_RADII = 2  # an end's own radius is the largest within this many typical radii of it
MIN_LENGTH_IN_ENDS = 4  # the straight run at an end takes a quarter of the line at most
SMOOTHING_RADII = 0.5  # the standard deviation of the smoothing, in typical radii
KERNEL_REACH = 4  # in standard deviations: where SciPy's Gaussian filter stops


class Centreline(NamedTuple):
    """The line along a tube, with about one point a voxel."""

    points: NDArray  # (n, 3), in mm
    radius: float  # the tube's typical radius: the median of sqrt(area / π) along it

    @property
    def tangents(self) -> NDArray:
        """The line's direction at each point, as unit vectors (n, 3)."""
        differences = np.gradient(self.points, axis=0)
        return differences / np.linalg.norm(differences, axis=1, keepdims=True)


def arc_length(points: NDArray) -> NDArray:
    """The distance along a line to each of its points.

    >>> arc_length(np.array([[0, 0], [3, 4], [3, 5]]))
    array([0., 5., 6.])
    """
    segment_lengths = np.linalg.norm(np.diff(points, axis=0), axis=1)
    return np.r_[0, np.cumsum(segment_lengths)]


def _resample_values(values: NDArray, distances: NDArray, step: float) -> NDArray:
    """Values (n,) that are known at these distances along a line, at even distances about a step apart."""
    length = distances[-1]
    n_segments = max(round(length / step), MIN_SEGMENTS)
    return np.interp(np.linspace(0, length, n_segments + 1), distances, values)


def _resample_points(points: NDArray, distances: NDArray, step: float) -> NDArray:
    """The same for the line's points (n, 3)."""
    return np.stack([_resample_values(coordinate, distances, step) for coordinate in points.T], axis=1)


def _straighten_start(points: NDArray, radii: NDArray, step: float) -> NDArray:
    """Replace the first radius of a line by a straight run to the plane through its tip.

    From a tip near the wall, the centres first move across the tube, and planes normal to that would lie along it.
    """
    n_near_tip = round(END_RADII * np.median(radii) / step) + 1
    end_radius = radii[:n_near_tip].max()
    n_replaced = int(np.clip(end_radius / step, 1, len(points) // MIN_LENGTH_IN_ENDS))

    tip = points[0]
    joint = points[n_replaced]
    chord = points[n_replaced + max(n_replaced // 2, 1)] - joint  # the line's direction over the next half radius
    projection = max(chord @ (joint - tip), 0)
    new_tip = joint - chord * projection / (chord @ chord)
    straight_run = np.linspace(new_tip, joint, n_replaced, endpoint=False)
    return np.vstack([straight_run, points[n_replaced:]])


def _straighten_end(points: NDArray, radii: NDArray, step: float) -> NDArray:
    """The same for the last radius."""
    return _straighten_start(points[::-1], radii[::-1], step)[::-1]


def _smooth(points: NDArray, sigma: float) -> NDArray:
    """Smooth a line (n, 3) by a Gaussian filter G of `sigma` points, without cutting its bends.

    G alone pulls a bend inwards. Tukey's twicing puts that back, by adding the smoothed residual:
    G x + G (x - G x) = 2 G x - G G x. The line is mirrored through each end point, which keeps it from shortening.

    >>> straight = np.outer(np.arange(30), [1.0, 2, 3])
    >>> np.allclose(_smooth(straight, 2), straight, atol=0.01)
    True
    """
    margin = int(KERNEL_REACH * sigma) + 1
    padded = np.pad(points, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    once = ndimage.gaussian_filter1d(padded, sigma, axis=0)
    twice = ndimage.gaussian_filter1d(once, sigma, axis=0)
    return (2 * once - twice)[margin:-margin]


def trace(levels: LevelSets, spacing: NDArray) -> Centreline:
    """The centreline through level sets, in an image whose voxels are `spacing` (3,) mm apart.

    The centres are spaced evenly, straightened at both ends, and smoothed over half a radius or one thick slice.
    """
    step = spacing.min()
    distances = arc_length(levels.centres)
    points = _resample_points(levels.centres, distances, step)
    radii = _resample_values(np.sqrt(levels.areas / np.pi), distances, step)
    radius = np.median(radii)

    points = _straighten_start(points, radii, step)
    points = _straighten_end(points, radii, step)
    sigma_mm = max(SMOOTHING_RADII * radius, spacing.max())
    points = _smooth(points, sigma_mm / step)
    return Centreline(_resample_points(points, arc_length(points), step), radius)
