"""Concurvity: how far the other covariates' curves can imitate one covariate's."""

import numpy as np
from numpy.typing import NDArray

from lucid.atlas.lowrank.bases import Basis
from lucid.atlas.schema import Schema

WORRYING = 0.8


def concurvity(schema: Schema, c: NDArray, filled: NDArray) -> list[float]:
    """For each covariate, the share of its splines' variance that the others' splines explain, from 0 to 1.

    It is an adjusted R^2 over the scans of c that have the covariate. `filled` is c with its empty cells imputed.
    """
    basis = Basis(schema.covariates, 5, [0] * len(schema.covariates))
    shares = []
    for i in range(len(schema.covariates)):
        functions = basis(filled[np.isfinite(c[:, i])])
        own, others = functions[:, basis.owner == i], functions[:, basis.owner != i]
        weights, _, rank, _ = np.linalg.lstsq(others, own, rcond=1e-8)
        left = np.sum((own - others @ weights) ** 2) / max(len(own) - rank, 1)
        shares.append(float(np.clip(1 - left / max(own.var(0, ddof=1).sum(), 1e-12), 0, 1)))
    return shares
