"""Forwards released names, which now live in `lucid.atlas.lowrank.splines`."""

from lucid.atlas.columns import Column
from lucid.atlas.lowrank import splines


def Spline(column: Column, size: int, ramps: bool) -> splines.Functions:
    """One covariate's ramps or B-splines."""
    return splines.ramps(column, size) if ramps else splines.b_splines(column, size)
