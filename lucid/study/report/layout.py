"""Which columns a report's charts and lookup table are laid out by, and at which of their values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from lucid.atlas.columns import Column
from lucid.study.analysis import Analysis
from lucid.study.reading.rows import PATIENT

MOST_EXACT_VALUES = 12  # a number with no more values than this is shown at each, and not at round numbers
ROUND_STEPS = [1, 2, 5, 10]
GRID_DECIMALS = 10  # rounding to these turns 0.30000000000000004 into 0.3
MOST_SPLIT_LEVELS = 3  # a chart has a panel for each level, in one row

# A curve is drawn through the measured positions, unless they are too few for a curve or differ from scan to scan.
FEWEST_MEASURED_PLACES = 3
MOST_MEASURED_PLACES = 500
GRID_PLACES = 100

SHOWN_PLACES = 3  # how many positions get charts of their own
MOST_LABELS_ALL_SHOWN = 6


@dataclass(frozen=True)
class Layout:
    """How a study is charted.

    Attributes:
        covariates: In the order of the settings.
        axis: The first numeric covariate, which the centiles are drawn against.
        split: The first covariate with a few categories, which each get a panel.
        position: The position, if there is one.
        places: The positions of curves and of the lookup table. Without a position, just None.
        shown: The few of them that get charts of their own.
    """

    covariates: list[Column]
    axis: Column | None
    split: Column | None
    position: Column | None
    places: NDArray
    shown: NDArray

    @property
    def has_curves(self) -> bool:
        """Whether the positions are numbers, along which a scan is a curve."""
        return self.position is not None and not self.position.levels

    @property
    def has_labels(self) -> bool:
        """Whether the positions are labels, such as regions, each with a scale of its own."""
        return self.position is not None and bool(self.position.levels)

    def at(self, place: Any) -> dict[str, Any]:
        """A position as a column's name and value, or nothing if the study has no position."""
        return {self.position.name: place} if self.position else {}


def choose_layout(analysis: Analysis) -> Layout:
    """The layout that suits a study's columns."""
    schema = analysis.atlas.schema_
    cohort = analysis.data.everyone
    by_name = {column.name: column for column in schema.covariates}
    covariates = [by_name[name] for name in cohort.covariates]
    numbers = [column for column in covariates if not column.levels]
    categories = [column for column in covariates if column.levels and len(column.levels) <= MOST_SPLIT_LEVELS]
    position = _first(schema.positions)
    if position:
        places = _places(position, measured=cohort.table[position.name].dropna().to_numpy())
        shown = _shown_places(analysis, position, places)
    else:
        places = np.array([None])
        shown = places
    return Layout(covariates, _first(numbers), _first(categories), position, places, shown)


def _first(columns: list[Column]) -> Column | None:
    return columns[0] if columns else None


def values_to_show(column: Column, count: int) -> NDArray:
    """A column's categories, or its few values, or up to about `count` round numbers within its training range."""
    has_few_values = column.discrete and len(column.values) <= min(count, MOST_EXACT_VALUES)
    if column.levels or has_few_values:
        return column.decode(np.array(column.values))
    low, high = column.decode(np.array([column.low, column.high]))
    ticks = np.round(MaxNLocator(count, steps=ROUND_STEPS).tick_values(low, high), GRID_DECIMALS)
    return ticks[(ticks >= low) & (ticks <= high)]


def _places(position: Column, measured: NDArray) -> NDArray:
    if not position.levels:
        distinct = np.unique(measured)
        if FEWEST_MEASURED_PLACES <= len(distinct) <= MOST_MEASURED_PLACES:
            return distinct
    return values_to_show(position, GRID_PLACES)


def _shown_places(analysis: Analysis, position: Column, places: NDArray) -> NDArray:
    """All places if they are few. Otherwise the middle of each third, and among them where the patients differ most."""
    most = MOST_LABELS_ALL_SHOWN if position.levels else SHOWN_PLACES
    if len(places) <= most:
        return places
    shares = (np.arange(SHOWN_PLACES) + 0.5) / SHOWN_PLACES
    shown = places[(shares * len(places)).astype(int)]
    patients = analysis.data.group(PATIENT).table
    if patients.empty:
        return shown
    summed_z = analysis.scores["z_score"][patients.index].groupby(patients[position.name]).sum()
    most_deviant = summed_z.abs().idxmax()
    if most_deviant not in shown:
        replaced = 0 if position.levels else np.abs(shown - most_deviant).argmin()
        shown[replaced] = most_deviant
    return shown
