"""Random deformations."""

import numpy as np
import torch
from numpy.testing import assert_allclose
from scipy import ndimage

from lucid.shape.augmentation import augment


def test_augmentation_moves_image_and_points_together():
    """Each voxel holds its own coordinates, so the moved image must show a point's old place at its new one."""
    size = np.array([32, 28, 24])
    places = (2 * np.indices(size) + 1) / size[:, None, None, None] - 1
    channels = torch.tensor(np.stack([*places, np.zeros(size), np.ones(size)])).float().expand(6, -1, -1, -1, -1)
    points = torch.rand(6, 20, 3, generator=torch.Generator().manual_seed(1)) - 0.5
    images, moved = augment(channels, points, 1, torch.Generator().manual_seed(0))
    for image, old, new in zip(images.numpy(), points.numpy(), moved.numpy(), strict=True):
        *seen, zero, one = (ndimage.map_coordinates(c, ((new + 1) * size - 1).T / 2, order=1) for c in image)
        assert_allclose((np.array(seen) - zero) / (one - zero), old.T, atol=0.005)
    assert (moved - points).abs().max() > 0.1
