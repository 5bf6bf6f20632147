"""Between a user's images and the network's grid.

An image's frame is the box along the world's axes that just holds it, scaled to [-1, 1]. The network sees the image
resampled in that box and predicts points in it, so the way that a file orders its voxels makes no difference.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample

from lucid.surfaces import check_faces, share_outside
from lucid.volumes import check_affines, check_volume, resample, world_box

BUMPS = 5


class Framed(NamedTuple):
    """Standardised images on one grid, and each box's centre and half-widths in the world."""

    voxels: NDArray  # (n, *size)
    centre: NDArray  # (n, 1, 3)
    half: NDArray  # (n, 1, 3)

    def inside(self, points: NDArray) -> NDArray:
        """World points (n, M, 3) in their frames."""
        return (points - self.centre) / self.half

    def world(self, points: NDArray) -> NDArray:
        """Points (n, M, 3) in their frames back in the world."""
        return points * self.half + self.centre


def check_shapes(
    images: Sequence[NDArray], points: Any, affines: NDArray, faces: Any
) -> tuple[NDArray, NDArray | None]:
    """The points (n, M, 3) and the faces, once each image is seen to hold its points."""
    if len(points) != len(images):
        raise ValueError(f"There are {len(images)} images but {len(points)} sets of points.")
    for k, (image, own, affine) in enumerate(zip(images, points, affines, strict=True)):
        if np.ndim(own) != 2 or np.shape(own)[1] != 3 or not len(own) or not np.isfinite(own).all():
            raise ValueError(f"The points of image {k} must be finite, and of the shape (M, 3), not {np.shape(own)}.")
        if len(own) != len(points[0]):
            raise ValueError(f"Point counts differ: image {k} has {len(own)} and image 0 has {len(points[0])}.")
        if np.ndim(image) == 3 and (share := share_outside(np.asarray(own), np.shape(image), affine)) > 0.05:
            raise ValueError(
                f"{share:.0%} of the points of image {k} lie outside it. Points in mm need affines=, both in RAS; "
                "of ShapeWorks' particles, use the local ones and not the world ones."
            )
    return np.array(points, dtype=float), None if faces is None else check_faces(faces, len(points[0]))


def _resample(image: Any, affine: NDArray, size: NDArray, number: int) -> tuple[NDArray, NDArray, NDArray]:
    image = check_volume(image, number)
    low, high = world_box(image.shape, affine)
    grid = np.diag([*((high - low) / size), 1])
    grid[:3, 3] = low + (high - low) / size / 2
    voxels = resample(image, affine, grid, tuple(size))
    return ((voxels - voxels.mean()) / (voxels.std() or 1)).clip(-8, 8), (low + high)[None] / 2, (high - low)[None] / 2


def frame(images: Sequence[Any], affines: Any, size: Sequence[int], first: int = 0) -> Framed:
    """Resample images of any size, spacing and orientation. `first` is the first one's number in messages."""
    pairs = enumerate(zip(images, check_affines(affines, len(images)), strict=True), first)
    parts = zip(*(_resample(image, affine, np.array(size), k) for k, (image, affine) in pairs), strict=True)
    return Framed(*map(np.stack, parts))


def _bumps(u: Tensor) -> Tensor:
    """A few smooth bumps (..., BUMPS) along one axis of the frame."""
    return torch.exp(-0.5 * ((u[..., None] - torch.linspace(-1, 1, BUMPS, device=u.device)) * (BUMPS - 1) / 1.6) ** 2)


def augment(images: Tensor, points: Tensor, strength: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Move images (batch, 1, *size) and their points (batch, M, 3) by one random smooth map each.

    At strength 1 it rotates, stretches, shifts and bends by a few percent, and varies the contrast. It never mirrors.
    """

    def noise(*shape: int) -> Tensor:
        return strength * torch.randn((len(images), *shape), generator=generator, device=images.device).clamp(-2, 2)

    turn, shift, bend = 0.035 * noise(3, 3), 0.03 * noise(1, 3), 0.02 * noise(BUMPS, BUMPS, BUMPS, 3)
    linear = torch.eye(3, device=images.device) + turn - turn.mT + 0.025 * noise(3, 3)
    # The new image at u is the old one at linear u + shift + bend(u). Building that axis by axis is several times
    # faster than affine_grid. grid_sample lists the coordinates in reverse.
    axes = [(2 * torch.arange(side, device=images.device) + 1) / side - 1 for side in images.shape[2:]]
    i, j, k = (u[:, None] * linear.flip(1)[:, None, :, axis] for axis, u in enumerate(axes))
    planes = torch.einsum("nabcd,ia,jb->nijcd", bend.flip(4), _bumps(axes[0]), _bumps(axes[1]))
    grid = (
        planes.flatten(3) @ torch.kron(_bumps(axes[2]).T.contiguous(), torch.eye(3, device=images.device))
    ).unflatten(3, (-1, 3))
    grid += (i[:, :, None] + j[:, None] + shift.flip(2)[:, None])[:, :, :, None]
    grid += k[:, None, None]
    moved = grid_sample(images, grid, padding_mode="border", align_corners=False)

    inverse, u = torch.linalg.inv_ex(linear).inverse.mT, points
    for _ in range(6):  # the bend is gentle, so this converges to the point's new place
        x, y, z = _bumps(u).unbind(2)
        weights = (x[..., :, None, None] * y[..., None, :, None] * z[..., None, None, :]).flatten(2)
        u = (points - shift - weights @ bend.flatten(1, 3)) @ inverse
    return moved * (1 + 0.1 * noise(1, 1, 1, 1)) + 0.1 * noise(1, 1, 1, 1), u
