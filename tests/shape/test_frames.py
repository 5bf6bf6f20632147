"""Between images and the network's grid."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from lucid.shape.frames import frame
from lucid.surfaces import to_world


def test_framing_moves_image_and_points_together(train):
    spot, size = np.array([22.0, 12.0, 9.0]), np.array([32, 28, 24])
    image = np.exp(-np.sum((np.moveaxis(np.indices((36, 30, 20)), 0, -1) - spot) ** 2, axis=-1) / 8)
    framed = frame([image], train.affine, size)
    found = np.array(ndimage.center_of_mass((framed.voxels[0] - 1).clip(0)))
    assert_allclose((2 * found + 1) / size - 1, framed.inside(to_world(train.affine, spot))[0, 0], atol=0.01)
