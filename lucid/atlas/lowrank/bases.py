"""Forwards released names: `Spline`, with the knots that the release gave it."""

from collections.abc import Callable
from dataclasses import asdict

from numpy.typing import NDArray

from lucid.atlas import format1
from lucid.atlas.columns import Column
from lucid.atlas.lowrank.terms import Design


def Spline(column: Column, size: int, ramps: bool) -> Callable[[NDArray], NDArray]:
    """One covariate's ramps or B-splines, as a function of its values."""
    saved = asdict(column)
    term = format1.mean_term(0, saved, size, sign=0) if ramps else format1.variance_term(0, saved, size)
    design = Design.restore([term])
    return lambda values: design(values[..., None])
