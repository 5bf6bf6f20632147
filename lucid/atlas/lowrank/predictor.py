"""A fitted predictor, a short sum of products f(c, x) = sum_r a_r(c) b_r(x), and the rows at which it is read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.atlas.lowrank.features import Unknown
from lucid.atlas.lowrank.terms import Design
from lucid.atlas.rows import Rows

ROWS_AT_ONCE = 2**14  # keeps the functions and weights of a batch within the processor's cache


class Pairing(ABC):
    """Which scans are read at which places."""

    @abstractmethod
    def dot(self, by_scan: NDArray, by_place: NDArray) -> NDArray:
        """For each pair, the sum over r of by_scan (scans, R) times by_place (places, R)."""

    @abstractmethod
    def pick(self, both: NDArray) -> NDArray:
        """Each pair's entry of an array (scans, places)."""

    @abstractmethod
    def of_place(self, by_place: NDArray) -> NDArray:
        """Each pair's entry of an array (places,), or what broadcasts to that."""

    @abstractmethod
    def of_scan(self, by_scan: NDArray) -> NDArray:
        """Likewise for an array (scans,)."""


class AllPairs(Pairing):
    """Every scan at every place, as (scans, places)."""

    def dot(self, by_scan: NDArray, by_place: NDArray) -> NDArray:
        return by_scan @ by_place.T

    def pick(self, both: NDArray) -> NDArray:
        return both

    def of_place(self, by_place: NDArray) -> NDArray:
        return by_place

    def of_scan(self, by_scan: NDArray) -> NDArray:
        return by_scan[:, None]


class TableRows(Pairing):
    """The pairs that a table has, as (rows,)."""

    def __init__(self, rows: Rows) -> None:
        self.scan = rows.scan
        self.place = rows.place

    def _batches(self) -> Iterator[slice]:
        return (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(self.scan), ROWS_AT_ONCE))

    def dot(self, by_scan: NDArray, by_place: NDArray) -> NDArray:
        if len(by_scan) * len(by_place) <= 2 * len(self.scan):  # a nearly full grid is quicker as one product
            return self.pick(by_scan @ by_place.T)
        sums = [np.einsum("nr,nr->n", by_scan[self.scan[k]], by_place[self.place[k]]) for k in self._batches()]
        return np.concatenate(sums)

    def pick(self, both: NDArray) -> NDArray:
        return both[self.scan, self.place]

    def of_place(self, by_place: NDArray) -> NDArray:
        return by_place[self.place]

    def of_scan(self, by_scan: NDArray) -> NDArray:
        return by_scan[self.scan]

    @cached_property
    def _rows_of_scan(self) -> dict[int, NDArray]:
        return pd.Series(self.scan).groupby(self.scan).indices

    def variance_of_mean(self, unknown: list[Unknown], weights: NDArray) -> NDArray:
        """The variance that each row's empty covariates add, for the location's weights (places, R)."""
        variance = np.zeros(len(self.scan))
        for scans, functions, covariances in unknown:
            for scan, covariance in zip(scans.tolist(), covariances, strict=True):
                rows = self._rows_of_scan[scan]
                uncertain = weights[self.place[rows]][:, functions]
                variance[rows] = np.sum(uncertain @ covariance * uncertain, axis=1)
        return variance


class Uncertainty(NamedTuple):
    """The posterior covariance of a predictor's weights: one for each node, or K that the nodes `blend`."""

    covariance: NDArray  # (K, R, R)
    blend: NDArray | None  # (nodes, K)


@dataclass(frozen=True, eq=False)
class Predictor:
    """The functions a_r, and the values of the b_r at the nodes.

    Attributes:
        weights: Those of the fit, (nodes, R).
        ensemble: Draws from their posterior, (members, nodes, R).
        uncertainty: What widens the range where the fit is unsure, if anything.
        between_sites: The variance of a site's shift, (nodes,).
    """

    design: Design
    weights: NDArray
    ensemble: NDArray
    uncertainty: Uncertainty | None = None
    between_sites: NDArray | None = None

    def shifted(self, shift: NDArray, member_errors: NDArray | float = 0.0) -> "Predictor":
        """With a shift (nodes,) added to the constant, and to each member's an error (members, nodes) as well."""
        weights = self.weights.copy()
        weights[:, 0] += shift
        ensemble = self.ensemble.copy()
        ensemble[:, :, 0] += shift + member_errors
        return replace(self, weights=weights, ensemble=ensemble)

    def scaled(self, factor: NDArray) -> "Predictor":
        """Multiplied by a factor at each node."""
        return replace(
            self.with_uncertainty_times(factor**2),
            weights=self.weights * factor[:, None],
            ensemble=self.ensemble * factor[:, None],
            between_sites=None if self.between_sites is None else self.between_sites * factor**2,
        )

    def with_uncertainty_times(self, factor: NDArray) -> "Predictor":
        """With its posterior variance multiplied by a factor at each node."""
        if self.uncertainty is None:
            return self
        covariance, blend = self.uncertainty
        if blend is None:
            return replace(self, uncertainty=Uncertainty(covariance * factor[:, None, None], None))
        return replace(self, uncertainty=Uncertainty(covariance, blend * factor[:, None]))

    def export(self) -> dict[str, NDArray]:
        """The arrays, by their names in a saved file."""
        arrays = {"weights": self.weights, "ensemble": self.ensemble, "between_sites": self.between_sites}
        if self.uncertainty is not None:
            arrays |= self.uncertainty._asdict()
        return {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def restore(cls, design: Design, arrays: dict[str, NDArray]) -> "Predictor":
        """The reverse of `export`."""
        uncertainty = Uncertainty(arrays["covariance"], arrays.get("blend")) if "covariance" in arrays else None
        return cls(design, arrays["weights"], arrays["ensemble"], uncertainty, arrays.get("between_sites"))
