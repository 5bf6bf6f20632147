"""Concurvity: how far the other covariates' curves can imitate one covariate's."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.atlas.architecture import Architecture
from lucid.atlas.lowrank.splines import ramps
from lucid.atlas.lowrank.terms import Constant, Design, Levels, Smooth, Term
from lucid.atlas.schema import Schema

WORRYING = 0.8  # the usual rule of thumb; like a variance inflation factor of 5
N_SPLINES = 5  # enough for a trend and a bend or two
MAX_SCANS = 5000  # settles an R^2 to two digits
RANK_TOLERANCE = 1e-8  # a category's centred indicators sum to zero, so the design is singular
TINY_VARIANCE = 1e-12


def _share_explained(targets: NDArray, design: NDArray) -> float:
    """The adjusted R^2 of a regression of several targets (n, k) on a design (n, p), pooled over the targets."""
    weights, _, rank, _ = np.linalg.lstsq(design, targets, rcond=RANK_TOLERANCE)
    degrees_of_freedom = max(len(targets) - rank, 1)
    unexplained = np.sum((targets - design @ weights) ** 2) / degrees_of_freedom
    total = max(targets.var(0, ddof=1).sum(), TINY_VARIANCE)
    return float(np.clip(1 - unexplained / total, 0, 1))


def concurvity(schema: Schema, c: NDArray, model: Architecture) -> pd.Series:
    """For each covariate, the share of its splines' variance that the others' splines explain, from 0 to 1.

    It is taken over the scans of c that have the covariate. The model imputes the others.
    """
    c = c[:: len(c) // MAX_SCANS + 1]
    filled = model.impute(c)
    terms: list[Term] = [Constant()]
    for i, column in enumerate(schema.covariates):
        terms.append(Levels(i, np.array(column.shares)) if column.levels else Smooth(i, ramps(column, N_SPLINES)))
    design = Design(terms)
    all_functions = design(filled)
    shares = {}
    for i, name in enumerate(schema.names):
        functions = all_functions[np.isfinite(c[:, i])]
        shares[name] = _share_explained(functions[:, design.effect_of(i)], functions[:, ~design.effect_of(i)])
    return pd.Series(shares, dtype=float)
