"""A tube's centreline, and its area on the planes normal to that (LucidAtlas, S.4.2.1)."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.linalg import null_space

from lucid.anatomy.flow import Flow, level_centres, solve
from lucid.surfaces import to_world

SLOW, STILL = 0.25, 0.005  # speeds, as shares of the mean speed through the same level set


def arc_length(points: NDArray) -> NDArray:
    """The distance along a line to each of its points.

    >>> arc_length(np.array([[0, 0], [3, 4], [3, 5]]))
    array([0., 5., 6.])
    """
    return np.r_[0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))]


def _evenly(points: NDArray, along: NDArray, step: float) -> NDArray:
    """Resample a line, or any values (n, k) along it."""
    even = np.linspace(0, along[-1], max(round(along[-1] / step), 20) + 1)
    return np.stack([np.interp(even, along, column) for column in points.T], axis=1)


def _straighten_start(line: NDArray, tip: NDArray, skip: int) -> NDArray:
    """Replace the first points by a straight run to the plane through the tip.

    From a tip near the wall, the centres first move across the tube, and planes normal to that would lie along it.
    """
    chord = line[skip + max(skip // 2, 1)] - line[skip]
    first = line[skip] - chord * max(chord @ (line[skip] - tip), 0) / (chord @ chord)
    return np.vstack([np.linspace(first, line[skip], skip, endpoint=False), line[skip:]])


def _centreline(centres: NDArray, radii: NDArray, step: float, voxel: float) -> NDArray:
    """Smooth evenly spaced centres, over half the typical radius or one thick slice."""
    reach, line = round(2 * np.median(radii) / step) + 1, centres
    for _ in range(2):
        skip = int(np.clip(radii[:reach].max() / step, 1, len(line) // 4))
        line, radii = _straighten_start(line, line[0], skip)[::-1], radii[::-1]
    width = max(np.median(radii) / 2, voxel) / step
    margin = int(4 * width) + 1
    padded = np.pad(line, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    once = ndimage.gaussian_filter1d(padded, width, axis=0)
    line = (2 * once - ndimage.gaussian_filter1d(once, width, axis=0))[margin:-margin]  # which doesn't cut bends
    return _evenly(line, arc_length(line), step)


def _side_branches(flow: Flow, area: NDArray, inner: NDArray) -> NDArray:
    """Mark the voxels of dead ends: slow regions that are deep enough to be largely still. Shallow recesses stay."""
    speed, inside = np.linalg.norm(flow.velocity, axis=1) * area, flow.number >= 0
    region = ndimage.label(inside & ((speed < SLOW) & inner)[flow.number])[0][inside]
    sizes = np.bincount(region)
    return ((np.bincount(region, speed < STILL) > sizes / 3) & (sizes > 27))[region] & (region > 0)


def _cut(flow: Flow, solid: NDArray, along: NDArray, centre: NDArray, normal: NDArray, seen: NDArray) -> float:
    """The area of one plane's cut, given the voxels `seen` near it and each voxel's distance `along` the tube from it.

    A plane may meet the tube several times. Pieces are taken, nearest first, until they carry the whole flow.
    """
    axes, pixel = null_space(normal[None]), np.linalg.norm(flow.affine[:3, :3], axis=0).min() * 0.6
    flat, margin = (seen - centre) @ axes, 2 * np.linalg.norm(flow.affine[:3, :3], axis=0).max()
    sides = [np.arange(side.min() - margin, side.max() + margin, pixel) for side in flat.T]
    points = centre + np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1) @ axes.T
    at = np.moveaxis(to_world(np.linalg.inv(flow.affine), points), -1, 0)
    share, voxel = (
        ndimage.map_coordinates(solid, at, order=1),
        ndimage.map_coordinates(flow.number, at, order=0, cval=-1),
    )
    pieces, count = ndimage.label(core := (voxel >= 0) & (share > 0.3), np.ones((3, 3)))
    if not count:
        return 0.0
    # The blurred rim, which makes the area unbiased, goes to the nearest piece.
    nearest = tuple(ndimage.distance_transform_edt(~core, return_distances=False, return_indices=True))
    areas = np.bincount(pieces[nearest].ravel(), share.ravel())[1:] * pixel**2
    pieces, voxel = pieces[core] - 1, voxel[core]
    fluxes = np.bincount(pieces, flow.velocity[voxel] @ normal) * pixel**2
    gaps = np.bincount(pieces, np.abs(along[voxel])) / np.bincount(pieces)
    order = np.argsort(gaps)
    carrying = order[fluxes[order] > STILL]
    taken = carrying[np.cumsum(fluxes[carrying]) < 1.25]
    return float(areas[taken].sum() if len(taken) else areas[(carrying if len(carrying) else order)[0]])


def measure(mask: NDArray, affine: NDArray, start: ArrayLike, end: ArrayLike) -> pd.DataFrame:
    """`lucid.cross_sections` for a mask in memory."""
    flow = solve(mask, affine, start, end)
    spacing = np.linalg.norm(flow.affine[:3, :3], axis=0)
    levels, centres, level_areas = level_centres(flow)
    distance = arc_length(centres)
    even = _evenly(np.c_[centres, np.sqrt(level_areas / np.pi)], distance, spacing.min())
    line, radius = _centreline(even[:, :3], even[:, 3], spacing.min(), spacing.max()), np.median(even[:, 3])

    along = np.interp(flow.potential, levels, distance)
    inner = np.minimum(along, distance[-1] - along) > 1.5 * radius  # beyond the end points all is still
    dead = _side_branches(flow, np.interp(flow.potential, levels, level_areas), inner)
    solid = ((flow.number >= 0) & ~dead[flow.number]).astype(np.float32)
    order = np.argsort(along)[~dead[np.argsort(along)]]
    voxels, ranked = to_world(flow.affine, np.argwhere(flow.number >= 0))[order], along[order]

    normals, depth, areas = np.gradient(line, axis=0), np.linspace(0, 1, len(line)), []
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    for centre, normal, here in zip(line, normals, depth * distance[-1], strict=True):
        near = voxels[slice(*np.searchsorted(ranked, here + 4 * max(radius, spacing.max()) * np.array([-1, 1])))]
        gap = np.abs((near - centre) @ normal)
        areas.append(_cut(flow, solid, along - here, centre, normal, near[gap <= gap.min() + spacing.max()]))
    table = pd.DataFrame({"depth": depth, "distance_mm": depth * arc_length(line)[-1], "area_mm2": areas})
    return table.assign(x=line[:, 0], y=line[:, 1], z=line[:, 2])
