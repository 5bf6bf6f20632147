"""Random small deformations of training images and their points. They are ours, since real cohorts are small.

Positions u are in the image's frame, [-1, 1] along each axis. The new image at u is the old one at

    source(u) = linear u + shift + bend(u)

where bend is a sum of Gaussian bumps on a lattice.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from lucid.shape.architecture import voxel_centres

# The standard deviations of the random numbers at strength 1.
ROTATION = 0.035  # of the entries of A, where A - Aᵀ is a small rotation
STRETCH = 0.025  # of each entry of the linear map
SHIFT = 0.03
BEND = 0.02  # of each bump's displacement
CONTRAST = 0.1
BRIGHTNESS = 0.1
NOISE_LIMIT = 2  # standard deviations, at which each number is clipped so that no deformation is extreme

BUMPS = 5  # along each axis
BUMP_WIDTH = 0.8  # a bump's standard deviation, as a share of the distance between bumps
INVERSE_STEPS = 6  # the bend is gentle, so this many fixed-point steps find a point's new place


class Deformation(NamedTuple):
    """The map source(u) for each image of a batch."""

    linear: Tensor  # (batch, 3, 3)
    shift: Tensor  # (batch, 1, 3)
    bend: Tensor  # (batch, BUMPS, BUMPS, BUMPS, 3): each bump's displacement


def _bumps(u: Tensor) -> Tensor:
    """The heights (..., BUMPS) of the bumps along one axis, at positions u on it."""
    offsets = u[..., None] - torch.linspace(-1, 1, BUMPS, device=u.device)
    standardised = offsets * (BUMPS - 1) / (2 * BUMP_WIDTH)  # bumps are 2 / (BUMPS - 1) apart
    return torch.exp(-0.5 * standardised**2)


def _source_grid(deformation: Deformation, size: torch.Size) -> Tensor:
    """source(u) at every voxel (batch, *size, 3), with the coordinates in reverse as `grid_sample` takes them.

    Building it axis by axis is several times faster than `affine_grid`.
    """
    linear = deformation.linear.flip(1)
    shift = deformation.shift.flip(2)
    bend = deformation.bend.flip(4)
    axes = [voxel_centres(side, linear.device) for side in size]

    # The bend is summed over the bumps of the first two axes, and then over those of the third.
    bumps_i, bumps_j, bumps_k = (_bumps(u) for u in axes)
    planes = torch.einsum("nabcd,ia,jb->nijcd", bend, bumps_i, bumps_j)
    third_axis = torch.kron(bumps_k.T.contiguous(), torch.eye(3, device=linear.device))
    grid = (planes.flatten(3) @ third_axis).unflatten(3, (-1, 3))

    # linear u is a sum of one term (batch, side, 3) for each axis.
    along_i, along_j, along_k = (u[:, None] * linear[:, None, :, axis] for axis, u in enumerate(axes))
    in_plane = along_i[:, :, None] + along_j[:, None] + shift[:, None]
    grid += in_plane[:, :, :, None]
    grid += along_k[:, None, None]
    return grid


def _bend_at(u: Tensor, bend: Tensor) -> Tensor:
    """bend(u) at points (batch, M, 3)."""
    bumps_i, bumps_j, bumps_k = _bumps(u).unbind(2)
    heights = bumps_i[..., :, None, None] * bumps_j[..., None, :, None] * bumps_k[..., None, None, :]
    return heights.flatten(2) @ bend.flatten(1, 3)


def _move_points(points: Tensor, deformation: Deformation) -> Tensor:
    """Where points (batch, M, 3) of the old image are in the new one: the u for which source(u) = points."""
    inverse = torch.linalg.inv_ex(deformation.linear).inverse  # unlike inv, it doesn't wait for a GPU
    u = points
    for _ in range(INVERSE_STEPS):
        u = (points - deformation.shift - _bend_at(u, deformation.bend)) @ inverse.mT
    return u


def augment(images: Tensor, points: Tensor, strength: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Move images (batch, 1, *size) and their points (batch, M, 3) by one random smooth map each.

    At strength 1 it rotates, stretches, shifts and bends by a few percent, and varies the contrast. It never mirrors.
    """

    def noise(*shape: int) -> Tensor:
        normal = torch.randn((len(images), *shape), generator=generator, device=images.device)
        return strength * normal.clamp(-NOISE_LIMIT, NOISE_LIMIT)

    rotation = ROTATION * noise(3, 3)
    shift = SHIFT * noise(1, 3)
    bend = BEND * noise(BUMPS, BUMPS, BUMPS, 3)
    stretch = STRETCH * noise(3, 3)
    contrast = 1 + CONTRAST * noise(1, 1, 1, 1)
    brightness = BRIGHTNESS * noise(1, 1, 1, 1)

    linear = torch.eye(3, device=images.device) + rotation - rotation.mT + stretch
    deformation = Deformation(linear, shift, bend)
    grid = _source_grid(deformation, images.shape[2:])
    moved = grid_sample(images, grid, padding_mode="border", align_corners=False)
    return moved * contrast + brightness, _move_points(points, deformation)
