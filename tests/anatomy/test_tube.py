"""Masks and end points between which there is no tube."""

import numpy as np
import pytest

import lucid
from lucid.anatomy.sections import measure
from lucid.data import write_image


def test_bad_masks_and_points(tmp_path):
    mask = np.zeros((9, 9, 30), dtype=bool)
    write_image(tmp_path / "empty.nii", mask, np.eye(4))
    with pytest.raises(ValueError, match="empty.nii: The mask is empty"):
        lucid.cross_sections(tmp_path / "empty.nii", (4, 4, 1), (4, 4, 28))
    mask[2:7, 2:7] = True
    for start, message in [
        ((-4, -4, 1), "start point .* outside the mask"),
        ((4, 4), "three numbers"),
        ((4, 4, 27), "apart"),
    ]:
        with pytest.raises(ValueError, match=message):
            measure(mask, np.eye(4), start, (4, 4, 28))
    mask[:, :, 15] = False
    with pytest.raises(ValueError, match="not connected"):
        measure(mask, np.eye(4), (4, 4, 1), (4, 4, 28))
