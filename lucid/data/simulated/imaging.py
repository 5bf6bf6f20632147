"""What the simulators of images share: directions to place points in, and the way from a solid to its image."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

TEXTURE = 0.2  # the standard deviation of the voxels before the blur, as a share of the contrast
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def directions(count: int) -> NDArray:
    """Unit vectors (count, 3), spread evenly over the sphere on a Fibonacci spiral.

    >>> directions(4)[:, 2]
    array([ 0.75,  0.25, -0.25, -0.75])
    """
    steps = np.arange(count)
    z = 1 - (2 * steps + 1) / count
    longitude = GOLDEN_ANGLE * steps
    ring_radius = np.sqrt(1 - z**2)
    return np.stack([ring_radius * np.cos(longitude), ring_radius * np.sin(longitude), z], axis=1)


def share_inside(radius: NDArray, distance: NDArray) -> NDArray:
    """About how much of a voxel is filled, if it lies `distance` from the centre of a solid that reaches `radius`.

    Both are in voxels. The share falls from 1 to 0 over the one voxel that the surface passes through.

    >>> share_inside(np.array(5.0), np.array([4.0, 5.0, 5.25, 6.0]))
    array([1.  , 0.5 , 0.25, 0.  ])
    """
    return np.clip(0.5 + radius - distance, 0, 1)


def noisy_image(rng: np.random.Generator, solid: NDArray, blur: float, noise: float) -> NDArray:
    """The image, in float32, of a solid that is 1 inside and 0 outside: textured, blurred, and then made noisy.

    `blur` is the Gaussian's standard deviation in voxels, and `noise` that of the noise added after it.
    """
    texture = TEXTURE * rng.standard_normal(solid.shape, dtype=np.float32)
    blurred = ndimage.gaussian_filter(solid.astype(np.float32) + texture, blur)
    return blurred + noise * rng.standard_normal(solid.shape, dtype=np.float32)
