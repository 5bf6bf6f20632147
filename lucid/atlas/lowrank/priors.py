"""What is believed of a term's weights before the data are seen.

The weights are normal, and their covariance is a sum of variance components:

    weights = sum_m size_m * factor_m @ (standard normal numbers)

A factor says which curves a component can make, with a size of about 1. The sizes are learned, so a component that the
data don't need shrinks away. Each size has a log-normal prior of its own, which settles it where the data say little.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Component(NamedTuple):
    """One way in which a term's weights can vary."""

    kind: str  # looks up its `Belief`
    group: str  # components of one kind and group share their size
    factor: NDArray  # (weights, any)


class Belief(NamedTuple):
    """The log-normal prior of a size: its median, and the standard deviation of its logarithm. 0 fixes the size."""

    size: float
    spread: float = 1.0


class Beliefs(NamedTuple):
    """A predictor's beliefs by the kind of component: for the weights that all positions share, and for departures."""

    shared: Mapping[str, Belief]
    local: Mapping[str, Belief]


FREE = Belief(3.0, spread=0)  # wider than anything that standardised data can ask for

# In standard deviations of the response at each position.
LOCATION = Beliefs(
    shared={
        "constant": FREE,
        "trend": Belief(0.3, 0.7),
        "bends": Belief(0.2, 0.7),
        "end": Belief(0.01),
        "levels": Belief(0.3),
        "site": Belief(0.3),
        "trend by level": Belief(0.05),
        "bends by level": Belief(0.02),
        "end by level": Belief(0.003),
    },
    local={
        "constant": FREE,
        "strength": Belief(0.3),
        "trend": Belief(0.05),
        "bends": Belief(0.02),
        "end": Belief(0.003),
        "levels": Belief(0.1),
        "site": Belief(0.2),
        "trend by level": Belief(0.02),
        "bends by level": Belief(0.01),
    },
)
# In the logarithm of the variance.
SPREAD = Beliefs(
    shared={
        "constant": FREE,
        "trend": Belief(0.05),
        "bends": Belief(0.1, 0.7),
        "end": Belief(0.01),
        "levels": Belief(0.1),
        "site": Belief(0.3),
        "trend by level": Belief(0.03),
        "bends by level": Belief(0.02),
    },
    local={
        "constant": Belief(0.3, 0),
        "strength": Belief(0.2),
        "trend": Belief(0.04),
        "bends": Belief(0.02),
        "levels": Belief(0.05),
        "site": Belief(0.2),
    },
)
# In shares of the typical variance. A bend can take such a sum near 0, which costs dearly, so bends are smaller.
ADDITIVE_SPREAD = Beliefs(shared={**SPREAD.shared, "balance": FREE, "bends": Belief(0.05, 0.5)}, local=SPREAD.local)
# In the skew, or in the logarithm of the tail.
SHAPE = Beliefs(
    shared={
        "constant": Belief(0.1),
        "trend": Belief(0.02),
        "bends": Belief(0.01),
        "levels": Belief(0.02),
    },
    local={"constant": Belief(0.05), "trend": Belief(0.01)},
)
# A released family has one skew and one tail, which are not shrunk: they are taken or left as a whole.
FIXED_SHAPE = Beliefs(shared={"constant": Belief(1.0, spread=0)}, local={})


def unit_size(curves: NDArray) -> NDArray:
    """Scale curves (points, any), so that their sum with standard normal weights has a mean square of 1."""
    size = np.sqrt(np.sum(curves**2) / len(curves))
    return curves / size if size else curves


def trend(t: NDArray) -> NDArray:
    """The straight line over points t, as a factor (points, 1)."""
    return unit_size((t - t.mean())[:, None])


def without_line(curves: NDArray, t: NDArray) -> NDArray:
    """What is left of curves (points, any) after taking out their best straight lines in t."""
    line = np.column_stack([np.ones_like(t), t])
    return curves - line @ np.linalg.lstsq(line, curves, rcond=None)[0]


def bends(t: NDArray) -> NDArray:
    """Curves whose slope takes a random walk along rising points t, as a factor (points, points - 2).

    This is the prior of a cubic smoothing spline. On even points it is the P-spline's penalty on second differences.
    """
    hinges = (t[:, None] - t[1:-1]).clip(0)
    stretch = (t[2:] - t[:-2]) / 2  # a walk's variance grows with the distance that it covers
    return unit_size(without_line(hinges * np.sqrt(stretch), t))
