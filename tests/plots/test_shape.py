"""What the figures of surfaces show."""

import numpy as np

from lucid import plots
from lucid.data.simulated.imaging import directions
from lucid.surfaces import Mesh, triangulate


def test_near_faces_are_drawn_last_and_outwards_is_red(ax):
    ball = Mesh(directions(50), triangulate(directions(50)))
    plots.painted(ax, ball, ball.vertices @ plots.TOWARDS_VIEWER, "mm", limit=1)
    red, _, blue, _ = ax.collections[0].get_facecolor().T
    assert (blue > red)[:10].all()
    assert (red > blue)[-10:].all()
    np.testing.assert_array_equal(ax.figure.axes[1].get_ylim(), [-1, 1])
