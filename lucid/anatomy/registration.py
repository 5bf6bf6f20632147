"""Bring profiles to one depth axis, on which each landmark lies at the same place for everyone (S.4.2.1)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from lucid.checks import check_count, listing


def project(sections: pd.DataFrame, landmarks: pd.DataFrame) -> pd.Series:
    """Each landmark's distance along the centreline. The landmarks, with x, y and z, must come in order from the start.

    >>> line = pd.DataFrame({"x": 0, "y": 0, "z": [0, 10], "distance_mm": [0, 10], "area_mm2": 12})
    >>> project(line, pd.DataFrame({"x": 1, "y": 0, "z": [2.5, 7]}, ["a", "b"])).to_dict()
    {'a': 2.5, 'b': 7.0}
    """
    line, distances = sections[["x", "y", "z"]].to_numpy(float), []
    steps, reach = np.diff(line, axis=0), 4 * np.sqrt(sections["area_mm2"].quantile(0.9) / np.pi)
    for name, point in zip(landmarks.index, landmarks[["x", "y", "z"]].to_numpy(float), strict=True):
        share = np.sum((point - line[:-1]) * steps, axis=1) / np.sum(steps**2, axis=1)
        gaps = np.linalg.norm(line[:-1] + share.clip(0, 1)[:, None] * steps - point, axis=1)
        if gaps[k := gaps.argmin()] > reach:
            raise ValueError(f"The landmark {name!r} lies {gaps[k]:.0f} mm from the centreline. Is it in RAS mm?")
        # A landmark beyond an end, as the nasal spine may be, lies on the straight continuation.
        low, high = (-np.inf if k == 0 else 0), (np.inf if k == len(steps) - 1 else 1)
        first, last = sections["distance_mm"].iloc[[k, k + 1]]
        distances.append(first + (last - first) * share[k].clip(low, high))
    for (first, here), (second, there) in pairwise(zip(landmarks.index, distances, strict=True)):
        if there <= here:
            raise ValueError(
                f"The landmarks are out of order: {second!r} should come after {first!r}, but lies {there:.1f} mm "
                f"along the centreline, against {here:.1f} mm."
            )
    return pd.Series(distances, landmarks.index, float)


def mean_depths(cases: Sequence[pd.Series], order: Sequence[str]) -> pd.Series:
    """Each landmark's mean depth, from 0 at the first to 1 at the last, over the cases that have them all."""
    complete = pd.DataFrame(list(cases), columns=list(order)).dropna().to_numpy(float)
    if not len(complete):
        raise ValueError(f"No case has all the landmarks {listing(order)}, so their mean depths are unknown.")
    return pd.Series(((complete - complete[:, :1]) / np.ptp(complete, axis=1, keepdims=True)).mean(0), list(order))


def register(sections: pd.DataFrame, distances: pd.Series, depths: pd.Series, n_depths: int = 500) -> pd.DataFrame:
    """Resample a profile so that its landmarks, at `distances`, fall on `depths`: depth, distance_mm, area_mm2.

    The warp is linear between landmarks. Beyond the outermost it goes on at the case's own scale, for as far as there
    are sections. Depths that the scan doesn't reach get no row.
    """
    check_count("n_depths", n_depths, least=2)
    shared = [name for name in depths.index if name in distances.index]
    knots, along = depths[shared].to_numpy(float), distances[shared].to_numpy(float)
    if len(shared) < 2 or (np.diff(knots) <= 0).any() or (np.diff(along) <= 0).any():
        raise ValueError(f"Registration needs two or more of {listing(depths.index)}, in that order along the tube.")
    depth = np.linspace(0, 1, n_depths)
    beyond = (depth - depth.clip(knots[0], knots[-1])) * np.ptp(along) / np.ptp(knots)
    distance, measured = np.interp(depth, knots, along) + beyond, sections["distance_mm"].to_numpy()
    table = pd.DataFrame({"depth": depth, "distance_mm": distance})
    table["area_mm2"] = np.interp(distance, measured, sections["area_mm2"])
    slack = measured[1] - measured[0]  # a landmark that is an end point lies within a section of the end
    return table[(distance >= measured[0] - slack) & (distance <= measured[-1] + slack)].reset_index(drop=True)
