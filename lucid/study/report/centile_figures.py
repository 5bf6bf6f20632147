"""Centile charts: along the position, and against the first numeric covariate."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from lucid import plots
from lucid.atlas.columns import Column
from lucid.study.analysis import Analysis
from lucid.study.report.drawing import Captioned, Group, describe, groups_of, legend_below, panels, response_label
from lucid.study.report.layout import Layout, values_to_show
from lucid.study.report.lookup import CENTILES, centiles_at

MEDIAN = 50
LABELLED_CENTILES = (CENTILES[0], MEDIAN, CENTILES[-1])
CURVE_POINTS = 60

# The charts along the position are for a low, a middle and a high one of about twenty round values of the axis.
ROUND_VALUES = 20
PANEL_QUANTILES = (0.15, 0.5, 0.85)

# A group's dots share this area, in square points, so that many of them don't hide the centiles.
AREA_OF_ALL_DOTS = 3000
SMALLEST_DOT = 2
LARGEST_DOT = 22


def centile_figures(analysis: Analysis, layout: Layout) -> Iterator[Captioned]:
    """A figure along the position if that is a number, and one against the axis for each place that is shown."""
    ranges = ", ".join(str(level) for level in CENTILES if level != MEDIAN)
    caption = f"The median, with the ranges between the centiles {ranges}."
    if layout.has_curves:
        figure = _along_position(analysis, layout)
        yield Captioned(f"{caption} Covariates that a title doesn't name are averaged over.", figure)
    if not layout.axis:
        return
    charted = 2 if layout.split else 1
    if len(layout.covariates) > charted:
        caption += " Other covariates are averaged over, so a person's own range differs."
    for place in layout.shown:
        yield Captioned(caption, _against_axis(analysis, layout, layout.axis, place))


def _along_position(analysis: Analysis, layout: Layout) -> Figure:
    conditions: list[dict[str, Any]] = [{}]
    if layout.axis:
        values = np.quantile(values_to_show(layout.axis, ROUND_VALUES), PANEL_QUANTILES, method="nearest")
        conditions = [{layout.axis.name: value} for value in values]
    figure, axes = panels(len(conditions), sharey=True)
    for ax, given in zip(axes, conditions, strict=True):
        _draw_centiles(ax, analysis, layout, str(analysis.data.study.position), layout.places, given)
    return figure


def _against_axis(analysis: Analysis, layout: Layout, axis: Column, place: Any) -> Figure:
    conditions = [layout.at(place)]
    if layout.split:
        conditions = [layout.at(place) | {layout.split.name: level} for level in layout.split.levels or ()]
    groups = groups_of(analysis.data)
    figure, axes = panels(len(conditions), sharey=True)
    for ax, given in zip(axes, conditions, strict=True):
        _draw_centiles(ax, analysis, layout, axis.name, values_to_show(axis, CURVE_POINTS), given)
        for group in groups:
            _draw_people(ax, group, axis.name, given)
    legend_below(figure, axes[-1], columns=3)
    return figure


def _draw_centiles(
    ax: Axes, analysis: Analysis, layout: Layout, name: str, values: NDArray, given: dict[str, Any]
) -> None:
    """The centiles over the values of one column, with the `given` columns held fixed."""
    cohort = analysis.data.everyone
    centiles = centiles_at(analysis.atlas, layout, pd.DataFrame({name: values} | given))
    plots.centiles(ax, values, centiles)
    place = given.get(str(cohort.position))
    ax.set(xlabel=cohort.label(name), ylabel=response_label(cohort, layout, place), title=describe(given))
    for level in LABELLED_CENTILES:
        right_end = (values[-1], centiles[-1, CENTILES.index(level)])
        ax.annotate(f"{level:g}", right_end, xytext=(2, 0), textcoords="offset points", va="center", size=7)


def _draw_people(ax: Axes, group: Group, name: str, given: dict[str, Any]) -> None:
    """A dot for each of a group's rows that has the `given` values."""
    table = group.cohort.table
    rows = table[(table[list(given)] == list(given.values())).all(axis=1)]
    if rows.empty:
        return
    area = float(np.clip(AREA_OF_ALL_DOTS / len(rows), SMALLEST_DOT, LARGEST_DOT))
    response = rows[group.cohort.response]
    ax.scatter(rows[name], response, area, group.colour, marker=group.marker, alpha=0.8, linewidth=0, label=group.label)
