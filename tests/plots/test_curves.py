"""What the curves and their ranges show."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lucid import plots
from lucid.data import Cohort


@pytest.fixture
def cohort():
    """One person, scanned twice at two positions."""
    table = pd.DataFrame({"id": "a", "visit": [1, 1, 2, 2], "x": [0, 1, 0, 1], "y": [5, 6, 7, 8]})
    roles = {"subject": "id", "visit": "visit", "position": "x"}
    return Cohort(title="", table=table, response="y", covariates=[], landmarks={"end": 1}, units={"y": "mm"}, **roles)


def corners(filled):
    return {tuple(point) for point in filled.get_paths()[0].vertices.round(9).tolist()}


def test_a_band_reaches_two_standard_deviations(ax):
    assert plots.band(ax, [0, 1], [10, 20], [1, 3]) is ax
    assert corners(ax.collections[0]) == {(0, 8), (0, 12), (1, 14), (1, 26)}
    assert_array_equal(ax.lines[0].get_ydata(), [10, 20])


def test_centiles_pair_up_from_the_outside_in(ax):
    plots.centiles(ax, [0, 1], np.array([[1, 2, 3, 4, 5]] * 2))
    assert [{y for _, y in corners(filled)} for filled in ax.collections] == [{1, 5}, {2, 4}]
    assert_array_equal(ax.lines[0].get_ydata(), [3, 3])


def test_each_scan_is_a_line(ax, cohort):
    plots.profiles(ax, cohort, landmarks=True)
    assert_array_equal(ax.collections[0].get_segments(), [[[0, 5], [1, 6]], [[0, 7], [1, 8]]])
    assert ax.get_ylabel() == "y (mm)"
    assert [(text.get_text(), text.get_position()[0]) for text in ax.texts] == [("end", 1)]


def test_deviations_reach_two_standard_errors(ax, cohort):
    plots.deviations(ax, cohort, [0, 1, 2, 5], "patients")  # two values' standard error is half their difference
    assert corners(ax.collections[0]) == {(0, -1), (0, 3), (1, -1), (1, 7)}
