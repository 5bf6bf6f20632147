"""3D images in world millimetres: checking and resampling them."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lucid.surfaces import to_world

# Grids whose affines agree to this share of a voxel are the same: files keep affines in single precision.
SAME_GRID_TOLERANCE = 1e-4
# Before an image is shrunk by a factor f, it is blurred by a Gaussian of (f - 1) times this many voxels.
ANTIALIASING = 0.5


def check_affines(affines: Any, count: int) -> NDArray:
    """One invertible 4 x 4 matrix an image, as (count, 4, 4). None means that coordinates are voxel indices."""
    if not count:
        raise ValueError("There are no images.")
    if affines is None:
        affines = np.eye(4)
    matrices = np.asarray(affines, dtype=float)
    if matrices.shape not in ((4, 4), (count, 4, 4)):
        raise ValueError(f"affines must be one 4 x 4 matrix, or one for each of {count} images, not {matrices.shape}.")
    if not np.isfinite(matrices).all() or (np.linalg.matrix_rank(matrices) < 4).any():
        raise ValueError("Each affine must be finite and invertible.")
    return np.broadcast_to(matrices, (count, 4, 4))


def check_volume(image: Any, number: int) -> NDArray:
    """A 3D image as float32, which must be finite and not blank. `number` names it in messages."""
    image = np.asarray(image, dtype=np.float32)
    if image.ndim != 3 or min(image.shape) < 2:
        raise ValueError(f"Give a list of 3D volumes. Image {number} has the shape {image.shape}.")
    if not np.isfinite(image).all():
        raise ValueError(f"Image {number} holds NaN or infinite voxels. Fill them first.")
    if np.ptp(image) == 0:
        raise ValueError(f"Image {number} is blank: all its voxels are equal.")
    return image


def voxel_spacing(affine: NDArray) -> NDArray:
    """The distance in mm between neighbouring voxels, along each of an image's three axes.

    >>> voxel_spacing(np.diag([-0.5, 0.5, 2, 1]))
    array([0.5, 0.5, 2. ])
    """
    return np.linalg.norm(affine[:3, :3], axis=0)


def world_box(shape: tuple[int, ...], affine: NDArray) -> tuple[NDArray, NDArray]:
    """The lowest and highest corner of the box along the world's axes that just holds an image.

    >>> world_box((10, 10, 4), np.diag([1, 1, 2, 1]))
    (array([-0.5, -0.5, -1. ]), array([9.5, 9.5, 7. ]))
    """
    edges = [(-0.5, side - 0.5) for side in shape]  # an index is the centre of its voxel
    corner_indices = np.array(list(product(*edges)))
    corners = to_world(affine, corner_indices)
    return corners.min(axis=0), corners.max(axis=0)


def resample(
    image: NDArray, affine: NDArray, grid: NDArray, shape: tuple[int, ...], antialiasing: float = ANTIALIASING
) -> NDArray:
    """An image as float32 on other voxels, which have the affine `grid` and this shape, by linear interpolation.

    Beyond the image, its outermost voxels are repeated.

    >>> ramp = np.arange(3).reshape(1, 1, 3)
    >>> resample(ramp, np.eye(4), np.diag([1, 1, 0.5, 1]), (1, 1, 5)).ravel().tolist()
    [0.0, 0.5, 1.0, 1.5, 2.0]
    """
    image = image.astype(np.float32, copy=False)
    grid_to_image = np.linalg.inv(affine) @ grid
    if shape == image.shape and np.allclose(grid_to_image, np.eye(4), atol=SAME_GRID_TOLERANCE):
        return image
    shrink_factors = np.linalg.norm(grid_to_image[:3, :3], axis=1)
    blurred = ndimage.gaussian_filter(image, np.maximum(shrink_factors - 1, 0) * antialiasing)
    return ndimage.affine_transform(blurred, grid_to_image, output_shape=shape, order=1, mode="nearest")
