"""Each scan's basis functions, with its empty covariates integrated out.

The mean a(c) . w is linear in the functions a, and the variance h(c) . v in the functions h. So for a scan with empty
covariates, the laws of total expectation and variance give

    mean = E[a] . w,    variance = E[h] . v + w' Cov(a) w.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lucid.atlas.lowrank.covariates import CovariateModel
from lucid.atlas.lowrank.splines import Basis


class Unknown(NamedTuple):
    """The mean's functions that one scan's empty covariates leave uncertain."""

    functions: NDArray  # marks them among all R
    covariance: NDArray

    def variance_of_mean(self, weights: NDArray) -> NDArray:
        """w' Cov(a) w for the mean's weights (places, R)."""
        weights = weights[:, self.functions]
        return np.sum(weights @ self.covariance * weights, axis=1)


class Features(NamedTuple):
    """The expected functions of each scan."""

    mean: NDArray  # E[a], (scans, R)
    variance: NDArray  # E[h], (scans, R)
    unknown: dict[int, Unknown]  # for each scan that has an empty covariate


def complete_features(c: NDArray, mean_basis: Basis, variance_basis: Basis) -> Features:
    """The functions of covariates (scans, N), with empty ones at 0: the mean, or the first category."""
    filled = np.nan_to_num(c)
    return Features(mean_basis(filled), variance_basis(filled), unknown={})


def expected_features(c: NDArray, mean_basis: Basis, variance_basis: Basis, covariates: CovariateModel) -> Features:
    """The functions of covariates (scans, N), averaged over what the empty ones may be."""
    mean, variance, unknown = complete_features(c, mean_basis, variance_basis)
    for scans, draws in covariates.fillings(c):
        functions = mean_basis(draws)
        mean[scans] = functions.mean(1)
        variance[scans] = variance_basis(draws).mean(1)
        for scan, drawn in zip(scans.tolist(), functions, strict=True):
            uncertain = mean_basis.depends_on(np.isnan(c[scan]))
            centred = (drawn - mean[scan])[:, uncertain]
            unknown[scan] = Unknown(uncertain, covariance=centred.T @ centred / len(centred))
    return Features(mean, variance, unknown)
