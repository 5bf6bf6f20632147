"""Laplace's equation in a mask, read as a flow from its start to its end."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, sparse
from scipy.sparse.linalg import cg

from lucid.checks import optional
from lucid.surfaces import to_world

MAX_MASK_VOXELS = 20_000_000


class Flow(NamedTuple):
    """One entry a voxel of the tube. The flow through every level set of the potential is 1."""

    number: NDArray  # a volume with each voxel's number, and -1 outside the tube
    affine: NDArray  # of that volume
    potential: NDArray  # 0 at the start, 1 at the end
    velocity: NDArray  # (voxels, 3), in 1 / mm²
    turn: NDArray  # (voxels, 3): how much d centre / d level changes as the level passes this voxel
    start: NDArray
    conductance: float  # of the whole tube, in mm


def _voxel(mask: NDArray, affine: NDArray, point: NDArray, name: str) -> NDArray:
    """The mask's voxel at a point, or right beside it."""
    at = np.rint(to_world(np.linalg.inv(affine), point)).astype(int)
    near = at + np.indices((3, 3, 3)).reshape(3, -1).T - 1
    near = near[((near >= 0) & (near < mask.shape)).all(1)]
    inside = near[mask[tuple(near.T)]]
    voxels = inside if len(inside) else np.argwhere(mask)
    gaps = np.linalg.norm(to_world(affine, voxels) - point, axis=1)
    if not len(inside):
        raise ValueError(
            f"The {name} point {point.round(1).tolist()} lies outside the mask, {gaps.min():.1f} mm from its nearest "
            f"voxel at {to_world(affine, voxels[gaps.argmin()]).round(1).tolist()}. Points are in RAS mm; for LPS, "
            "change the sign of x and y."
        )
    return voxels[gaps.argmin()]


def _tube(mask: NDArray, affine: NDArray, start: ArrayLike, end: ArrayLike) -> tuple[NDArray, NDArray, NDArray]:
    """Number the voxels that are connected to the ends. Returns that cropped volume, its affine, and the ends."""
    starts, last = np.atleast_2d(np.asarray(start, dtype=float)), np.asarray(end, dtype=float)
    if starts.shape[1:] != (3,) or last.shape != (3,) or not np.isfinite([*starts, last]).all():
        raise ValueError(f"start and end must each be three numbers in RAS mm, not {start!r} and {end!r}.")
    if not (solid := mask > 0).any():
        raise ValueError("The mask is empty: no voxel is above zero.")
    ends = np.array([*(_voxel(solid, affine, point, "start") for point in starts), _voxel(solid, affine, last, "end")])
    if np.abs(ends[:-1] - ends[-1]).max(1).min() < 3:
        raise ValueError("The start and end points are less than three voxels apart.")
    parts = ndimage.label(solid)[0]
    if len(np.unique(own := parts[tuple(ends.T)])) > 1:
        raise ValueError("The start and end points are not connected within the mask. Close the gap between them.")
    tube = parts == own[0]
    if tube.sum() > MAX_MASK_VOXELS:
        raise ValueError(f"The tube has {tube.sum():,} voxels, and the limit is {MAX_MASK_VOXELS:,}. Resample it.")
    (box,) = ndimage.find_objects(tube.view(np.uint8))
    corner, tube, moved = np.array([side.start - 1 for side in box]), np.pad(tube[box], 1), affine.astype(float)
    moved[:3, 3] = to_world(affine, corner)
    index = np.full(tube.shape, -1, dtype=np.int32)
    index[tube] = np.arange(tube.sum())
    return index, moved, ends - corner


def _solve_system(matrix: sparse.csr_array, vector: NDArray) -> NDArray:
    """Conjugate gradients, preconditioned by multigrid. They are SciPy's, since PyAMG 5.3's fail with SciPy 1.18."""
    multigrid = optional("pyamg", "shape").ruge_stuben_solver(sparse.csr_matrix(matrix))
    solution, unfinished = cg(matrix, vector, rtol=1e-11, maxiter=500, M=multigrid.aspreconditioner())
    if unfinished:
        raise ValueError("Laplace's equation did not converge in this mask. Smooth it, or resample it.")
    return solution


def solve(mask: NDArray, affine: NDArray, start: ArrayLike, end: ArrayLike) -> Flow:
    """Hold the start, which may be several points, at 0 and the end at 1, with walls that let nothing through.

    Two voxels that share a face conduct by its area over their distance, so thick slices need no resampling.
    """
    index, affine, ends = _tube(mask, affine, start, end)
    count, steps, size = index.max() + 1, affine[:3, :3].T, abs(np.linalg.det(affine[:3, :3]))
    pairs = [np.stack([index.ravel(), np.roll(index, -1, axis).ravel()]) for axis in range(3)]
    pairs = [pair[:, (pair >= 0).all(0)] for pair in pairs]
    conductances = size / np.sum(steps**2, axis=1)
    weights = np.repeat(conductances, [pair.shape[1] for pair in pairs])
    links = sparse.csr_array((weights, tuple(np.hstack(pairs))), shape=(count, count))
    laplacian = sparse.csr_array(sparse.csgraph.laplacian(links + links.T))

    fixed, potential = index[tuple(ends.T)], np.zeros(count)
    free, potential[fixed[-1]] = np.setdiff1d(np.arange(count), fixed), 1
    potential[free] = _solve_system(laplacian[free][:, free], -(laplacian @ potential)[free])

    sources = laplacian @ potential
    velocity, turn = np.zeros((2, count, 3))
    for (a, b), step, conductance in zip(pairs, steps, conductances / sources[fixed[-1]], strict=True):
        flux = conductance * (potential[b] - potential[a])
        velocity += np.outer(np.bincount(a, flux, count) + np.bincount(b, flux, count), step / (2 * size))
        turn += np.outer(np.bincount(a, minlength=count) - np.bincount(b, minlength=count), conductance * step)
    origin = np.average(to_world(affine, ends[:-1]), 0, -sources[fixed[:-1]])
    return Flow(index, affine, potential, velocity, turn, origin, sources[fixed[-1]])


def level_centres(flow: Flow) -> tuple[NDArray, NDArray, NDArray]:
    """For the level through each voxel, in order: its potential, its centre, and its area as seen along the flow.

    The centre is weighted by the flux, so dead ends don't pull at it. The flux between two voxels crosses a level at
    a point that moves linearly with it. The centre is therefore piecewise linear, and two running sums give it exactly.
    """
    order = np.argsort(flow.potential)
    levels, slope = flow.potential[order], np.cumsum(flow.turn[order], axis=0)
    centres = flow.start + np.cumsum(np.diff(levels, prepend=0)[:, None] * (slope - flow.turn[order]), axis=0)
    return levels, centres, np.linalg.norm(slope, axis=1) * flow.conductance
