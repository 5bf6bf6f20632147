"""Figures of cohorts and atlases."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from lucid.atlas import Atlas
from lucid.checks import check_choice
from lucid.data import Cohort
from lucid.plots.style import COLOURS

VIEWS = {"effect": "own effect", "independent": "marginal, dependence ignored", "marginal": "marginal"}


def band(ax: Axes, x: ArrayLike, mean: ArrayLike, std: ArrayLike, label: str = "atlas", colour: str = "fit") -> Axes:
    """A mean curve with two standard deviations on each side."""
    x, mean, std = (np.asarray(part) for part in (x, mean, std))
    ax.fill_between(x, mean - 2 * std, mean + 2 * std, color=COLOURS[colour], alpha=0.18, linewidth=0, zorder=2)
    ax.plot(x, mean, color=COLOURS[colour], linewidth=2, label=f"{label} ± 2 SD", zorder=3)
    return ax


def centiles(ax: Axes, x: ArrayLike, quantiles: NDArray) -> Axes:
    """A centile chart from an odd number of columns, in order: the middle one as a line, and nested ranges."""
    x, middle = np.asarray(x), quantiles.shape[1] // 2
    for k in range(middle):
        ax.fill_between(x, quantiles[:, k], quantiles[:, -1 - k], color=COLOURS["fit"], alpha=0.13, linewidth=0)
    ax.plot(x, quantiles[:, middle], color=COLOURS["fit"], linewidth=2, label="median")
    return ax


def profiles(
    ax: Axes,
    cohort: Cohort,
    colour: str = "train",
    label: str | None = None,
    alpha: float = 0.4,
    landmarks: bool = False,
) -> Axes:
    """One line a scan, along the position."""
    lines = [scan[[cohort.position, cohort.response]].to_numpy() for _, scan in cohort.table.groupby(cohort.scan_keys)]
    ax.add_collection(LineCollection(lines, color=COLOURS[colour], alpha=alpha, linewidth=0.7, label=label))
    ax.autoscale()
    ax.set(xlabel=cohort.label(str(cohort.position)), ylabel=cohort.label(cohort.response))
    for name, place in cohort.landmarks.items() if landmarks else ():
        ax.axvline(place, color="0.8", linewidth=0.8, zorder=0)
        ax.text(place, 1, name, transform=ax.get_xaxis_transform(), rotation=90, va="top", ha="right", size=8)
    return ax


def history(ax: Axes, atlas: Atlas) -> Axes:
    """The loss by epoch, with the epoch that was kept, or by round."""
    losses = atlas.history_
    ax.plot(losses["training"], color=COLOURS["train"], label="training subjects")
    ax.plot(losses["validation"], color=COLOURS["test"], label="held-back subjects")
    if losses.index.name == "epoch":
        ax.axvline(losses["validation"].idxmin(), color="0.6", linestyle=":", label="kept")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=losses.index.name, ylabel="NLL (nats)")
    ax.legend()
    return ax


def _points(ax: Axes, train: Cohort, test: Cohort, x: str, y: str) -> Any:
    """Scatter both sets, and return a grid over the training range of x."""
    for cohort, colour, marker in ((train, "train", "o"), (test, "test", "^")):
        table = cohort.table.drop_duplicates(cohort.scan_keys)
        ax.scatter(
            table[x],
            table[y],
            s=9,
            color=COLOURS[colour],
            marker=marker,
            alpha=0.5,
            linewidth=0,
            label=colour,
        )
    ax.set(xlabel=train.label(x), ylabel=train.label(y))
    seen = np.unique(train.table[x].dropna())
    return seen if len(seen) <= 20 else np.linspace(seen[0], seen[-1], 40)


def covariate_view(
    ax: Axes,
    atlas: Atlas,
    train: Cohort,
    test: Cohort,
    name: str,
    landmark: str | None,
    view: str = "marginal",
) -> Axes:
    """The response against one covariate at a landmark, under one of the three `VIEWS` of the paper's Fig. 2.

    The own effect is drawn on top of the intercept, so that it can be held against the data.
    """
    check_choice("view", view, VIEWS)
    values, at = (
        _points(ax, train.at(landmark), test.at(landmark), name, train.response),
        train.locate(landmark),
    )
    if view == "effect":
        own, base = atlas.effect(name, values, at), atlas.intercept(at)
        mean, variance = (own[part].to_numpy() + base[part].item() for part in ("mean", "variance"))
        mean, variance = atlas.family_.moments(mean, np.sqrt(variance))
        std = np.sqrt(variance)
    else:
        mean, std = atlas.marginal(name, values, at, dependence=view == "marginal")[["mean", "std"]].to_numpy().T
    ax.set_title(VIEWS[view])
    return band(ax, values, mean, std)


def conditional(ax: Axes, atlas: Atlas, train: Cohort, test: Cohort, name: str, given: str) -> Axes:
    """p(name | given) for two numeric covariates: its mean and central 95%, over the scans."""
    curve = atlas.conditional(name, given, _points(ax, train, test, given, name))
    ax.fill_between(curve[given], curve["lower"], curve["upper"], color=COLOURS["fit"], alpha=0.18, linewidth=0)
    ax.plot(curve[given], curve["mean"], color=COLOURS["fit"], linewidth=2, label="mean and 95%")
    return ax


def deviations(ax: Axes, cohort: Cohort, z: ArrayLike, label: str, colour: str = "fit") -> Axes:
    """A group's mean z-score along the position, with two standard errors on each side."""
    by_place = pd.Series(np.asarray(z)).groupby(cohort.table[cohort.position].to_numpy())
    mean, error = by_place.mean(), by_place.sem()
    ax.fill_between(mean.index, mean - 2 * error, mean + 2 * error, color=COLOURS[colour], alpha=0.18, linewidth=0)
    ax.plot(mean, color=COLOURS[colour], linewidth=2, label=label)
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.set(xlabel=cohort.label(str(cohort.position)), ylabel="mean z-score ± 2 SE")
    return ax


def worm(ax: Axes, table: pd.DataFrame) -> Axes:
    """A worm plot, from the table that `lucid.evaluation.calibration.worm` gives."""
    ax.fill_between(table["normal"], -table["limit"], table["limit"], color="0.9", linewidth=0)
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.plot(table["normal"], table["deviation"], color=COLOURS["fit"], linewidth=2)
    ax.set(xlabel="normal quantile", ylabel="deviation (z)")
    return ax
