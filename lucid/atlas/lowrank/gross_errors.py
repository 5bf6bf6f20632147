"""Find responses that are codes or slips before they bend the fit. A robust fit of the location says what is usual."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lucid.atlas import screening
from lucid.atlas.bounds import Bounds
from lucid.atlas.lowrank.designs import Structure
from lucid.atlas.lowrank.features import with_site
from lucid.atlas.lowrank.fisher_scoring import step_profile
from lucid.atlas.lowrank.grid import Grid
from lucid.atlas.lowrank.regression import Regression
from lucid.atlas.rows import Rows

ROUNDS = 3
CAUCHY_WIDTH = 2.4  # in standard deviations; weights of this width lose 5% of the efficiency on normal data
# The scale is a mean deviation in which each one is capped at this many standard deviations, as in Huber's proposal 2.
CAP = 2.5
CAPPED_DEVIATION_TO_STD = 1.26  # of a normal distribution
SCALE_STEPS = 2  # in each round. With a twentieth of the rows capped, each step leaves a sixth of the scale's excess
NEXT_TO_NOTHING = 1e-9  # the weight of a row that takes no part, and the least that a step leaves of a scale


class Residuals(NamedTuple):
    """Each row's residual, and the robust standard deviation around it."""

    residual: NDArray
    scale: NDArray


def _robust_residuals(regression: Regression, values: NDArray) -> Residuals:
    """By iteratively reweighted least squares. Rows that are NaN take no part."""
    grid = regression.grid
    takes_part = grid.tensor(np.isfinite(values))
    share = grid.local_mean(takes_part).clamp(min=NEXT_TO_NOTHING)
    u = grid.tensor(np.nan_to_num(values))

    def rescaled(scale: Tensor, residual: Tensor) -> Tensor:
        for _ in range(SCALE_STEPS):
            capped = residual.abs().minimum((CAP * scale)[grid.node])
            scale = (CAPPED_DEVIATION_TO_STD * grid.local_mean(capped) / share).maximum(NEXT_TO_NOTHING * scale)
        return scale

    def information_of(residual: Tensor, scale: Tensor) -> Tensor:
        return (takes_part + NEXT_TO_NOTHING) / (scale.square()[grid.node] + (residual / CAUCHY_WIDTH).square())

    # First a level that the errors have not dragged away, and the unit for the covariates' effects around it.
    level = grid.local_mean(u) / share
    residual = takes_part * (u - level[grid.node])
    scale = grid.local_mean(residual.abs()) / share
    scale = rescaled(torch.where(scale > 0, scale, 1), residual)
    information = information_of(residual, scale)
    level = grid.tensor(step_profile(grid, level, information * residual, information).values)
    around_level = u - level[grid.node]
    residual = takes_part * around_level
    scale = rescaled(scale, residual)
    unit = scale[grid.node]

    for _ in range(ROUNDS):
        information = information_of(residual, scale)
        regression.step(information * residual * unit, information * unit.square(), size_steps=1)
        residual = takes_part * (around_level - unit * regression.at_rows())
        scale = rescaled(scale, residual)
    return Residuals(np.where(np.isnan(values), np.nan, residual.cpu().numpy()), scale[grid.node].cpu().numpy())


def gross_errors(structure: Structure, rows: Rows, y: NDArray, bounds: Bounds, grid: Grid) -> NDArray:
    """Mark the rows whose response is far from all others like it, as it is or in logarithms. Piles never are."""
    specification = replace(structure, signs=[0] * len(structure.signs)).location()
    functions = specification.design(with_site(np.nan_to_num(rows.c), rows.site))

    def residuals(values: NDArray) -> Residuals:
        return _robust_residuals(Regression(specification, structure.columns, functions, grid), values)

    at_zero = y == 0 if bounds.lower == 0 else np.zeros(len(y), dtype=bool)
    y = np.where(bounds.inside(y), y, np.nan)
    positive = np.where(y > 0, y, np.nan)
    for group in grid.rows_by_label():
        y[group] = screening.without_common_value(y[group])
        if at_zero[group].any():  # values near 0 are then sound, and their logarithms must not stand out
            positive[group] += np.nanmedian(positive[group])
    is_error = np.zeros(len(y), dtype=bool)
    log_residual, log_scale = residuals(np.log(np.where(np.isnan(y), np.nan, positive)))
    if not (y <= 0).any() and not screening.has_outliers(log_residual / log_scale):
        return is_error
    residual, scale = residuals(y)
    for group in grid.rows_by_label():
        z = residual[group] / scale[group]
        is_error[group] = screening.gross_residuals(y[group], z, log_residual[group], log_scale[group])
    return is_error
