"""Figures of images and masks, with what was found in them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from numpy.typing import NDArray

from lucid.plots.style import COLOURS, LANDMARK_FONT_SIZE, ON_TOP
from lucid.surfaces import to_world

# The first set of points in a slice, and the second
POINT_STYLES: list[dict[str, Any]] = [
    {"color": COLOURS["light"], "marker": "o", "s": 14, "linewidth": 1},
    {"color": COLOURS["fit"], "marker": "x", "s": 14, "linewidth": 1},
]
NEAR_SHARE = 0.08  # a point is near a slice if within this share of the shape's thickness, or within one voxel

AXIS_DIRECTIONS = {"x": "right", "y": "anterior", "z": "superior"}
# A mask's shadow counts voxels in bins a voxel wide. The bins start this many voxels before the first voxel's centre,
# which puts centres in the middle of bins, and stop short of this many after the last.
BINS_BEFORE = 1.5
BINS_AFTER = 2
SHADOW_POWER = 0.5  # the grey follows this power of the count, so that thin parts show
SHADOW_ALPHA = 0.6
LANDMARK_POINT_SIZE = 16
LANDMARK_LINE_WIDTH = 0.6


def image_slice(ax: Axes, image: NDArray, affine: NDArray, **point_sets: NDArray) -> Axes:
    """A slice across the image's last axis, through the first set of points, with the points that lie near it.

    Up to two sets of corresponding points (M, 3), in world coordinates, are drawn and labelled with their keywords. The
    first decides which points are near, so that both show the same ones.
    """
    world_to_voxels = np.linalg.inv(affine)
    voxel_sets = {name: to_world(world_to_voxels, points) for name, points in point_sets.items()}
    if not voxel_sets:
        _show_slice(ax, image, affine, level=image.shape[2] / 2)
        return ax

    first_set, *_ = voxel_sets.values()
    levels = first_set[:, 2]
    plane = _show_slice(ax, image, affine, level=levels.mean())
    is_near = np.abs(levels - plane) < max(1, NEAR_SHARE * np.ptp(levels))
    for (name, points), style in zip(voxel_sets.items(), POINT_STYLES, strict=False):
        ax.scatter(points[is_near, 0], points[is_near, 1], label=name, **style)
    return ax


def _show_slice(ax: Axes, image: NDArray, affine: NDArray, level: float) -> int:
    """Show the slice nearest to a level on the last axis, in its true proportions. Returns the slice's index."""
    plane = int(np.clip(round(level), 0, image.shape[2] - 1))
    voxel_width, voxel_height, _ = np.linalg.norm(affine[:3, :3], axis=0)
    ax.imshow(image[:, :, plane].T, cmap="gray", origin="lower", aspect=voxel_height / voxel_width)
    ax.set(xticks=[], yticks=[], frame_on=False)
    return plane


def tube(axes: Sequence[Axes], mask: NDArray, affine: NDArray, sections: pd.DataFrame, marks: pd.DataFrame) -> Any:
    """On three axes: a mask from the side and from the front with its centreline and landmarks, and its areas.

    `sections` is a table from `lucid.cross_sections`. `marks` has each landmark's x, y and z, indexed by its name.
    """
    voxels = pd.DataFrame(to_world(affine, np.argwhere(mask > 0)), columns=list(AXIS_DIRECTIONS))
    voxel_extent = pd.Series(np.abs(affine[:3, :3]).sum(axis=1), index=list(AXIS_DIRECTIONS))
    for ax, across in zip(axes, ["y", "x"], strict=False):
        edges = [_bin_edges(voxels[name], voxel_extent[name]) for name in (across, "z")]
        ax.hist2d(voxels[across], voxels["z"], edges, cmap="Greys", norm=PowerNorm(SHADOW_POWER), alpha=SHADOW_ALPHA)
        _draw_centreline(ax, sections, marks, across)
    _draw_areas(axes[2], sections, marks)
    return axes


def _bin_edges(centres: pd.Series, voxel_extent: float) -> NDArray:
    start = centres.min() - BINS_BEFORE * voxel_extent
    stop = centres.max() + BINS_AFTER * voxel_extent
    return np.arange(start, stop, voxel_extent)


def _draw_centreline(ax: Axes, sections: pd.DataFrame, marks: pd.DataFrame, across: str) -> None:
    """The centreline and the landmarks, with z upwards and the coordinate `across` to the right."""
    ax.plot(sections[across], sections["z"], color=COLOURS["fit"])
    ax.scatter(marks[across], marks["z"], s=LANDMARK_POINT_SIZE, color=COLOURS["other"], zorder=ON_TOP)
    ax.set(xlabel=f"{AXIS_DIRECTIONS[across]} (mm)", ylabel=f"{AXIS_DIRECTIONS['z']} (mm)", aspect="equal")


def _draw_areas(ax: Axes, sections: pd.DataFrame, marks: pd.DataFrame) -> None:
    """The area along the centreline, with each landmark at its nearest section."""
    ax.plot(sections["distance_mm"], sections["area_mm2"], color=COLOURS["fit"])
    ax.set(xlabel="along the centreline (mm)", ylabel="area (mm²)", ylim=(0, None))
    for name, point in marks.iterrows():
        squared_distances = np.square(sections[point.index] - point).sum(axis=1)
        place = sections["distance_mm"][squared_distances.idxmin()]
        ax.axvline(place, color=COLOURS["other"], linewidth=LANDMARK_LINE_WIDTH)
        ax.text(place, 0, f" {name}", rotation=90, va="bottom", ha="right", size=LANDMARK_FONT_SIZE)
