"""3D images in world millimetres: checking and resampling them."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lucid.surfaces import to_world


def check_affines(affines: Any, count: int) -> NDArray:
    """One invertible 4 x 4 matrix an image. None means that coordinates are voxel indices."""
    if not count:
        raise ValueError("There are no images.")
    array = np.asarray(np.eye(4) if affines is None else affines, dtype=float)
    if array.shape not in ((4, 4), (count, 4, 4)):
        raise ValueError(f"affines must be one 4 x 4 matrix, or one for each of {count} images, not {array.shape}.")
    if not np.isfinite(array).all() or (np.linalg.matrix_rank(array) < 4).any():
        raise ValueError("Each affine must be finite and invertible.")
    return np.broadcast_to(array, (count, 4, 4))


def check_volume(image: Any, number: int) -> NDArray:
    """An image as float32. `number` names it in messages."""
    image = np.asarray(image, dtype=np.float32)
    if image.ndim != 3 or min(image.shape) < 2:
        raise ValueError(f"Give a list of 3D volumes. Image {number} has the shape {image.shape}.")
    if not np.isfinite(image).all():
        raise ValueError(f"Image {number} holds NaN or infinite voxels. Fill them first.")
    if np.ptp(image) == 0:
        raise ValueError(f"Image {number} is blank: all its voxels are equal.")
    return image


def world_box(shape: tuple[int, ...], affine: NDArray) -> tuple[NDArray, NDArray]:
    """The lowest and highest corner of the box along the world's axes that just holds an image."""
    corners = to_world(affine, np.array(list(product(*[(-0.5, side - 0.5) for side in shape]))))
    return corners.min(0), corners.max(0)


def resample(image: NDArray, affine: NDArray, grid: NDArray, shape: tuple[int, ...]) -> NDArray:
    """An image on the voxels of another affine, by linear interpolation."""
    to_image, image = np.linalg.inv(affine) @ grid, image.astype(np.float32, copy=False)
    if shape == image.shape and np.allclose(to_image, np.eye(4), atol=1e-4):
        return image
    step = np.linalg.norm(to_image[:3, :3], axis=1)
    smooth = ndimage.gaussian_filter(image, np.maximum(step - 1, 0) / 2)  # against aliasing
    return ndimage.affine_transform(smooth, to_image, output_shape=shape, order=1, mode="nearest")
