"""What the figures of images and masks show."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from lucid import plots


def test_a_slice_goes_through_the_first_set_and_shows_the_same_points_of_both(ax):
    image = np.arange(4 * 5 * 9.0).reshape(4, 5, 9)
    truth = np.array([[1, 2, 0], [3, 6, 6], [2, 4, 12]])
    plots.image_slice(ax, image, np.diag([1, 2, 2, 1]), truth=truth, found=truth + np.array([-1, 0, 9]))
    assert_array_equal(ax.images[0].get_array(), image[:, :, 3].T)
    assert ax.get_aspect() == 2
    assert_allclose([points.get_offsets() for points in ax.collections], [[[3, 3]], [[2, 3]]])


def test_a_tube_is_seen_from_two_sides_and_its_landmark_marks_the_nearest_section():
    sections = pd.DataFrame({"x": 1, "y": 2, "z": [0, 3, 6], "distance_mm": [0, 10, 20], "area_mm2": 15})
    marks = pd.DataFrame({"x": [1], "y": [2], "z": [4]}, index=["waist"])
    side, front, areas = plots.tube(Figure().subplots(1, 3), np.ones((3, 5, 7)), np.eye(4), sections, marks)
    assert (side.get_xlabel(), front.get_xlabel()) == ("anterior (mm)", "right (mm)")
    assert [ax.collections[0].get_array().max() for ax in (side, front)] == [3, 5]  # voxels along the line of sight
    assert [(text.get_text(), text.get_position()[0]) for text in areas.texts] == [(" waist", 10)]
