"""Landmarks and the warp to a shared depth, on a straight tube."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lucid.anatomy.registration import mean_depths, project, register


def straight(length=100):
    along = np.linspace(0, length, 101)
    return pd.DataFrame({"distance_mm": along, "area_mm2": 50 + along, "x": 0.0, "y": 0.0, "z": along})


def landmarks_with(gaps):
    """Four landmarks from 0 to 1, with gaps in these proportions."""
    return pd.Series(np.r_[0, np.cumsum(gaps)] / sum(gaps), list("abcd"))


@given(st.lists(st.floats(0.05, 1), min_size=6, max_size=6))
def test_the_warp_is_strictly_monotone_and_hits_the_landmarks(gaps):
    along = landmarks_with(gaps[:3])
    depths = landmarks_with(gaps[3:])
    table = register(straight(), 100 * along, depths, n_depths=2001)
    assert len(table) == 2001
    assert (np.diff(table["distance_mm"]) > 0).all()
    assert_allclose(np.interp(depths, table["depth"], table["area_mm2"]), 50 + 100 * along, atol=0.5)


def test_incomplete_airways_stay_incomplete():
    depths = mean_depths(
        [pd.Series({"a": 10, "b": 30, "c": 110}), pd.Series({"a": 0, "b": 20, "c": 50}), pd.Series({"a": 0, "b": 9})],
        "abc",
    )
    assert_allclose(depths, [0, 0.3, 1])
    table = register(straight(40), pd.Series({"a": 0.0, "b": 30}), depths)
    assert table["depth"].max() == pytest.approx(0.4, abs=0.003)


def test_landmarks_beyond_the_ends_keep_their_distance():
    along = project(straight(), pd.DataFrame({"x": 1.0, "y": 0.0, "z": [-10, 50, 110]}, list("abc")))
    assert_allclose(along, [-10, 50, 110])
    table = register(straight(), along, pd.Series([0, 0.5, 1], list("abc")))
    assert table["depth"].min() == pytest.approx(1 / 12, abs=0.01)


def test_bad_landmarks():
    points = pd.DataFrame({"x": 0.0, "y": 0.0, "z": [10, 60, 40]}, list("abc"))
    with pytest.raises(ValueError, match="out of order: 'c' should come after 'b'"):
        project(straight(), points)
    with pytest.raises(ValueError, match="'a' lies 80 mm from the centreline"):
        project(straight(), points.assign(x=80))
