"""The table of centiles on a grid of covariates, by which an atlas can be used without Python."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.atlas.columns import Column
from lucid.atlas.estimator import Atlas
from lucid.study.report.layout import Layout, values_to_show

CENTILES = [2.5, 10, 25, 50, 75, 90, 97.5]
MOST_ROWS = 200_000  # so that a spreadsheet opens the table
MOST_AXIS_VALUES = 40
TYPICAL_VALUES = ["lower", "mean", "upper"]  # the columns of `Atlas.conditional` at which a further number is listed
ROWS_FOR_A_NUMBER = 1 + len(TYPICAL_VALUES)  # one more has it empty


def centiles_at(atlas: Atlas, layout: Layout, rows: pd.DataFrame) -> NDArray:
    """The `CENTILES` of the rows, as (rows, centiles), averaged over the covariates that the rows lack."""
    absent = {column.name: np.nan for column in layout.covariates if column.name not in rows}
    return atlas.quantile(rows.assign(**absent), np.array(CENTILES) / 100)


def lookup_table(atlas: Atlas, layout: Layout) -> pd.DataFrame:
    """The centiles at each position, for a grid of covariates. An empty covariate is averaged over."""
    grid = _covariate_grid(atlas, layout, most_rows=MOST_ROWS // len(layout.places))
    if layout.position:
        grid = grid.merge(pd.DataFrame({layout.position.name: layout.places}), how="cross")
    names = [f"centile_{level:g}" for level in CENTILES]
    return grid.join(pd.DataFrame(centiles_at(atlas, layout, grid), columns=names))


def _covariate_grid(atlas: Atlas, layout: Layout, most_rows: int) -> pd.DataFrame:
    """Round values of the axis, crossed with each category and then each further number, as far as there is room."""
    axis = layout.axis
    grid = pd.DataFrame(index=[0])
    if axis:
        count = min(MOST_AXIS_VALUES, most_rows // ROWS_FOR_A_NUMBER)
        grid = pd.DataFrame({axis.name: values_to_show(axis, count)})
    for column in layout.covariates:
        if column.levels and len(grid) * (1 + len(column.levels)) <= most_rows:
            grid = grid.merge(pd.DataFrame({column.name: [np.nan, *column.levels]}), how="cross")
    if not axis:
        return grid
    further_numbers = [column for column in layout.covariates if not column.levels and column.name != axis.name]
    for column in further_numbers:
        if len(grid) * ROWS_FOR_A_NUMBER <= most_rows:
            grid = grid.merge(_typical_values(atlas, column, axis, grid[axis.name].unique()))
    return grid


def _typical_values(atlas: Atlas, column: Column, axis: Column, axis_values: NDArray) -> pd.DataFrame:
    """At each value of the axis, another number as empty, low, typical and high, to three significant digits."""
    conditional = atlas.conditional(column.name, axis.name, axis_values)
    empty = np.full(len(conditional), np.nan)
    values = np.concatenate([empty, *(conditional[name] for name in TYPICAL_VALUES)])
    table = pd.DataFrame(
        {
            axis.name: np.tile(axis_values, ROWS_FOR_A_NUMBER),
            column.name: [float(f"{value:.3g}") for value in values],
        }
    )
    return table.drop_duplicates()
