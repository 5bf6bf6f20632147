"""Figures of a fitted atlas: its training, and what it has learned about each covariate."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from lucid.atlas.estimator import Atlas
from lucid.checks import check_choice
from lucid.data.cohort import Cohort
from lucid.plots.curves import band
from lucid.plots.style import COLOURS, CURVE_WIDTH, GUIDE_GREY, RANGE_ALPHA

# The views of a covariate, and their titles
VIEWS = {"effect": "own effect", "independent": "marginal, dependence ignored", "marginal": "marginal"}
MARKERS = {"train": "o", "test": "^"}
DATA_POINTS: dict[str, Any] = {"s": 9, "alpha": 0.5, "linewidth": 0}
MOST_DISCRETE_VALUES = 20  # a covariate with no more values than this, such as a rating, is drawn at those alone
GRID_SIZE = 40  # any other is drawn at this many, evenly spaced


def history(ax: Axes, atlas: Atlas) -> Axes:
    """The loss by epoch, with the epoch that was kept, or by round."""
    losses = atlas.history_
    ax.plot(losses["training"], color=COLOURS["train"], label="training subjects")
    by_epoch = losses.index.name == "epoch"
    label = "held-back subjects" if by_epoch else "estimate for new subjects"  # the default holds nobody back
    ax.plot(losses["validation"], color=COLOURS["test"], label=label)
    if by_epoch:
        ax.axvline(losses["validation"].idxmin(), color=GUIDE_GREY, linestyle=":", label="kept")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=losses.index.name, ylabel="NLL (nats)")
    ax.legend()
    return ax


def covariate_view(
    ax: Axes,
    atlas: Atlas,
    train: Cohort,
    test: Cohort,
    name: str,
    landmark: str | None,
    view: str = "marginal",
) -> Axes:
    """The response against one covariate at a landmark, under one of the three views of the paper's Fig. 2.

    - "effect": the covariate's effect alone, drawn on top of the intercept, so that it can be held against the data.
    - "independent": the marginal, as if the other covariates did not follow this one.
    - "marginal": the marginal, with the other covariates as they are at each value of this one.
    """
    check_choice("view", view, VIEWS)
    train_at_landmark = train.at(landmark)
    _scatter_scans(ax, train_at_landmark, test.at(landmark), name, train.response)
    values = _values_to_draw(train_at_landmark.table[name])
    position = train.locate(landmark)
    if view == "effect":
        curve = _effect_on_intercept(atlas, name, values, position)
    else:
        curve = atlas.marginal(name, values, position, dependence=view == "marginal")
    ax.set_title(VIEWS[view])
    return band(ax, values, curve["mean"], curve["std"])


def conditional(ax: Axes, atlas: Atlas, train: Cohort, test: Cohort, name: str, given: str) -> Axes:
    """p(name | given) for two numeric covariates: its mean and central 95%, over the scans."""
    _scatter_scans(ax, train, test, given, name)
    curve = atlas.conditional(name, given, _values_to_draw(train.table[given]))
    ax.fill_between(curve[given], curve["lower"], curve["upper"], color=COLOURS["fit"], alpha=RANGE_ALPHA, linewidth=0)
    ax.plot(curve[given], curve["mean"], color=COLOURS["fit"], linewidth=CURVE_WIDTH, label="mean and 95%")
    return ax


def _effect_on_intercept(atlas: Atlas, name: str, values: NDArray, position: float | None) -> pd.DataFrame:
    """The response's mean and std at each value, from the intercept and this covariate's effect alone."""
    effect = atlas.effect(name, values, position)
    intercept = atlas.intercept(position)
    # Means and variances add on the family's scale, from which `moments` leads back to the response's.
    additive_mean = effect["mean"].to_numpy() + intercept["mean"].item()
    additive_variance = effect["variance"].to_numpy() + intercept["variance"].item()
    mean, variance = atlas.family_.moments(additive_mean, np.sqrt(additive_variance))
    return pd.DataFrame({"mean": mean, "std": np.sqrt(variance)})


def _scatter_scans(ax: Axes, train: Cohort, test: Cohort, x: str, y: str) -> None:
    """One column against another, with a point for each scan of both sets."""
    for part, cohort in {"train": train, "test": test}.items():
        scans = cohort.table.drop_duplicates(cohort.scan_keys)
        ax.scatter(scans[x], scans[y], color=COLOURS[part], marker=MARKERS[part], label=part, **DATA_POINTS)
    ax.set(xlabel=train.label(x), ylabel=train.label(y))


def _values_to_draw(column: pd.Series) -> NDArray:
    """The values of a covariate at which to draw a curve, over the range that the column has."""
    distinct = np.unique(column.dropna())
    if len(distinct) <= MOST_DISCRETE_VALUES:
        return distinct
    return np.linspace(distinct[0], distinct[-1], GRID_SIZE)
