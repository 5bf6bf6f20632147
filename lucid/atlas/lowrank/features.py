"""Each scan's design functions, with its empty covariates integrated out.

A predictor a(c) . w is linear in the functions a. So for a scan with empty covariates, the laws of total expectation
and variance give

    location = E[a] . w,    variance = the spread's own + w' Cov(a) w.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lucid.atlas.lowrank.covariates import CovariateModel
from lucid.atlas.lowrank.designs import Specification
from lucid.atlas.lowrank.terms import Design


class Unknown(NamedTuple):
    """The location's functions that are uncertain in some scans, which have the same empty covariates."""

    scans: NDArray  # (n,)
    functions: NDArray  # marks u of them among all R
    covariances: NDArray  # (n, u, u)

    def variance_of_mean(self, weights: NDArray) -> NDArray:
        """w' Cov(a) w as (n, places), for the location's weights (places, R)."""
        weights = weights[:, self.functions]
        return np.sum(weights @ self.covariances * weights, axis=2)


class Features(NamedTuple):
    """Each design's expected functions (scans, R), by the predictor's name."""

    functions: dict[str, NDArray]
    unknown: list[Unknown]


def with_site(c: NDArray, site: NDArray | None) -> NDArray:
    """Covariates (scans, ..., N) followed by the scans' site, as terms read them. No site is the average site."""
    inputs = np.full((*c.shape[:-1], c.shape[-1] + 1), np.nan)
    inputs[..., :-1] = c
    if site is not None:
        inputs.T[-1] = site
    return inputs


def expected_features(
    designs: Mapping[str, Design], c: NDArray, site: NDArray | None, covariates: CovariateModel
) -> Features:
    """The functions of covariates (scans, N), averaged over what the empty ones may be."""
    inputs = with_site(np.nan_to_num(c), site)
    functions = {name: design(inputs) for name, design in designs.items()}
    unknown = []
    for scans, draws in covariates.fillings(c):
        inputs = with_site(draws, None if site is None else site[scans])
        drawn = {name: design(inputs) for name, design in designs.items()}
        for name in designs:
            functions[name][scans] = drawn[name].mean(1)
        centred = drawn["location"] - functions["location"][scans, None]
        patterns, pattern_of_scan = np.unique(np.isnan(c[scans]), axis=0, return_inverse=True)
        for number, empty in enumerate(patterns):
            alike = pattern_of_scan.ravel() == number
            uncertain = designs["location"].depends_on(np.flatnonzero(empty))
            deviations = centred[alike][..., uncertain]
            covariances = deviations.swapaxes(1, 2) @ deviations / draws.shape[1]
            unknown.append(Unknown(scans[alike], uncertain, covariances))
    return Features(functions, unknown)


@dataclass(frozen=True)
class Scans:
    """The predictors to fit, and their functions at the training scans."""

    specifications: dict[str, Specification]
    functions: dict[str, NDArray]
    unknown: list[Unknown]

    @classmethod
    def of(
        cls, specifications: dict[str, Specification], c: NDArray, site: NDArray | None, covariates: CovariateModel
    ) -> Self:
        """Evaluate each predictor's design."""
        designs = {name: specification.design for name, specification in specifications.items()}
        return cls(specifications, *expected_features(designs, c, site, covariates))

    def variance_of_mean(self, weights: NDArray) -> NDArray:
        """The variance (scans, K) that empty covariates add, for the location's weights (K, R)."""
        variance = np.zeros((len(self.functions["location"]), len(weights)))
        for unknown in self.unknown:
            variance[unknown.scans] = unknown.variance_of_mean(weights)
        return variance
