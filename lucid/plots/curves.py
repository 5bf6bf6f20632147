"""Curves with ranges around them, drawn from arrays and tables. None of these needs a model."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike, NDArray

from lucid.data.cohort import Cohort
from lucid.plots.style import (
    BEHIND_DATA,
    COLOURS,
    CURVE_WIDTH,
    GUIDE_GREY,
    LANDMARK_FONT_SIZE,
    LANDMARK_GREY,
    LIMITS_GREY,
    NESTED_RANGE_ALPHA,
    ON_TOP,
    OVER_DATA,
    PROFILE_WIDTH,
    RANGE_ALPHA,
    THIN_WIDTH,
)


def band(ax: Axes, x: ArrayLike, mean: ArrayLike, std: ArrayLike, label: str = "atlas", colour: str = "fit") -> Axes:
    """A mean curve with two standard deviations on each side. `colour` is a key of `COLOURS`, here and throughout."""
    x = np.asarray(x)
    mean = np.asarray(mean)
    reach = 2 * np.asarray(std)
    shade = COLOURS[colour]
    ax.fill_between(x, mean - reach, mean + reach, color=shade, alpha=RANGE_ALPHA, linewidth=0, zorder=OVER_DATA)
    ax.plot(x, mean, color=shade, linewidth=CURVE_WIDTH, label=f"{label} ± 2 SD", zorder=ON_TOP)
    return ax


def centiles(ax: Axes, x: ArrayLike, quantiles: NDArray) -> Axes:
    """A centile chart: the median as a line, and nested ranges around it.

    `quantiles` has a row for each x, and an odd number of columns in rising order, as `Atlas.quantile` gives them.
    """
    x = np.asarray(x)
    middle = quantiles.shape[1] // 2
    for k in range(middle):
        lower = quantiles[:, k]
        upper = quantiles[:, -1 - k]
        ax.fill_between(x, lower, upper, color=COLOURS["fit"], alpha=NESTED_RANGE_ALPHA, linewidth=0)
    ax.plot(x, quantiles[:, middle], color=COLOURS["fit"], linewidth=CURVE_WIDTH, label="median")
    return ax


def profiles(
    ax: Axes,
    cohort: Cohort,
    colour: str = "train",
    label: str | None = None,
    alpha: float = 0.4,
    landmarks: bool = False,
) -> Axes:
    """One line a scan, along the position. With `landmarks`, the cohort's are marked and named."""
    columns = [cohort.position, cohort.response]
    lines = [scan[columns].to_numpy() for _, scan in cohort.table.groupby(cohort.scan_keys)]
    ax.add_collection(LineCollection(lines, color=COLOURS[colour], alpha=alpha, linewidth=PROFILE_WIDTH, label=label))
    ax.autoscale()
    ax.set(xlabel=cohort.label(str(cohort.position)), ylabel=cohort.label(cohort.response))
    if landmarks:
        for name, place in cohort.landmarks.items():
            _mark_landmark(ax, name, place)
    return ax


def _mark_landmark(ax: Axes, name: str, place: float) -> None:
    ax.axvline(place, color=LANDMARK_GREY, linewidth=THIN_WIDTH, zorder=BEHIND_DATA)
    height_from_0_to_1 = ax.get_xaxis_transform()
    ax.text(place, 1, name, transform=height_from_0_to_1, rotation=90, va="top", ha="right", size=LANDMARK_FONT_SIZE)


def deviations(ax: Axes, cohort: Cohort, z: ArrayLike, label: str, colour: str = "fit") -> Axes:
    """A group's mean z-score along the position, with two standard errors on each side. z has one value a row."""
    positions = cohort.table[cohort.position].to_numpy()
    by_position = pd.Series(np.asarray(z)).groupby(positions)
    mean = by_position.mean()
    reach = 2 * by_position.sem()
    ax.fill_between(mean.index, mean - reach, mean + reach, color=COLOURS[colour], alpha=RANGE_ALPHA, linewidth=0)
    ax.plot(mean, color=COLOURS[colour], linewidth=CURVE_WIDTH, label=label)
    ax.axhline(0, color=GUIDE_GREY, linewidth=THIN_WIDTH)
    ax.set(xlabel=cohort.label(str(cohort.position)), ylabel="mean z-score ± 2 SE")
    return ax


def worm(ax: Axes, table: pd.DataFrame) -> Axes:
    """A worm plot, from the table that `lucid.evaluation.calibration.worm` gives.

    A calibrated atlas's worm lies flat inside the grey limits. One that is shifted shows a wrong mean, one that
    slopes a wrong spread, and one that bends a wrong skew.
    """
    ax.fill_between(table["normal"], -table["limit"], table["limit"], color=LIMITS_GREY, linewidth=0)
    ax.axhline(0, color=GUIDE_GREY, linewidth=THIN_WIDTH)
    ax.plot(table["normal"], table["deviation"], color=COLOURS["fit"], linewidth=CURVE_WIDTH)
    ax.set(xlabel="normal quantile", ylabel="deviation (z)")
    return ax
