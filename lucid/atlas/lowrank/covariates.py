"""What the default architecture knows of the covariates alone: how to draw them, and what an empty one may be."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import qmc

from lucid.atlas.columns import Column
from lucid.atlas.lowrank.mixture import Components, Encoding, Mixture, RankCurve
from lucid.atlas.lowrank.mixture_fitting import fit_mixture

# Sobol points are evenly spread in powers of two. A marginal is one curve, and can afford more of them than each scan.
MARGINAL_POINTS = 1024
FILLING_POINTS = 128
SMALLEST_PROBABILITY = 1e-9  # keeps a normal quantile finite
OFTEN_EMPTY = 0.05  # the share of scans beyond which those that have a covariate may differ from the rest
SCANS_AT_ONCE = 256  # bounds the memory of their fillings


def sobol_normal(count: int, dimensions: int) -> NDArray:
    """Standard normal points (count, dimensions) that are evenly spread, and the same on every call."""
    uniform = qmc.Sobol(dimensions, rng=0).random(count)
    return ndtri(uniform.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))


class Fillings(NamedTuple):
    """Scans with empty cells, each filled in L ways."""

    scans: NDArray  # (n,)
    c: NDArray  # (n, L, N)


@dataclass(frozen=True, eq=False)
class CovariateModel:
    """The covariates' joint distribution, and the fixed points at which it is integrated.

    Attributes:
        among_those_with: A marginal describes the people who have that covariate. Where many lack it, those people get
            a mixture of their own, by the covariate's number.
    """

    mixture: Mixture
    among_those_with: dict[int, Mixture]
    marginal_points: NDArray  # (L, N + 2)
    filling_points: NDArray  # (L, N + 1)

    @classmethod
    def fit(cls, columns: Sequence[Column], c: NDArray) -> Self:
        """Learn from the training scans (scans, N)."""
        encoding = Encoding.of(columns)
        often_empty = np.flatnonzero(np.isnan(c).mean(0) > OFTEN_EMPTY).tolist()
        return cls(
            mixture=fit_mixture(encoding, c),
            among_those_with={i: fit_mixture(encoding, c[np.isfinite(c[:, i])]) for i in often_empty},
            marginal_points=sobol_normal(MARGINAL_POINTS, len(columns) + 2),
            filling_points=sobol_normal(FILLING_POINTS, len(columns) + 1),
        )

    @property
    def columns(self) -> Sequence[Column]:
        """The covariates."""
        return self.mixture.encoding.columns

    def draw(self, i: int, values: NDArray, normal: NDArray, given: Mapping[int, float]) -> NDArray:
        """Covariates (K, L, N), at K values of c_i and those `given`, from normal numbers (K or 1, L, N + 1)."""
        c = np.full((len(values), len(self.columns)), np.nan)
        c[:, list(given)] = list(given.values())
        c[:, i] = values
        return self.among_those_with.get(i, self.mixture).sample(c, normal)

    def fillings(self, c: NDArray) -> Iterator[Fillings]:
        """The scans of c that have empty cells, some at a time."""
        incomplete = np.flatnonzero(np.isnan(c).any(1))
        for start in range(0, len(incomplete), SCANS_AT_ONCE):
            scans = incomplete[start : start + SCANS_AT_ONCE]
            yield Fillings(scans, self.mixture.sample(c[scans], self.filling_points[None]))

    def impute(self, c: NDArray) -> NDArray:
        """Fill each empty cell with its expectation given all the others, or with its likeliest category."""
        filled = c.copy()
        for scans, draws in self.fillings(c):
            for k, column in enumerate(self.columns):
                if column.levels:
                    counts = (draws[..., k, None] == np.arange(column.width)).sum(1)
                    guess = counts.argmax(1)
                else:
                    guess = column.snap(draws[..., k].mean(1))
                filled[scans, k] = np.where(np.isnan(c[scans, k]), guess, c[scans, k])
        return filled

    def export(self) -> dict[str, NDArray]:
        """The arrays, by their names in a saved file."""
        arrays = {"marginal_points": self.marginal_points, "filling_points": self.filling_points}
        for k, curve in self.mixture.encoding.curves.items():
            arrays[f"ranks.{k}"] = np.stack(curve)
        for key, mixture in [("all", self.mixture), *self.among_those_with.items()]:
            for name, array in mixture.components._asdict().items():
                arrays[f"mixture.{key}.{name}"] = array
        return arrays

    @classmethod
    def restore(cls, columns: Sequence[Column], arrays: dict[str, NDArray]) -> Self:
        """The reverse of `export`."""
        numbers = range(len(columns))
        curves = {k: RankCurve(*arrays[f"ranks.{k}"]) for k in numbers if f"ranks.{k}" in arrays}
        encoding = Encoding(columns, curves)

        def mixture(key: int | str) -> Mixture:
            parameters = [arrays[f"mixture.{key}.{name}"] for name in Components._fields]
            return Mixture(encoding, Components(*parameters))

        among_those_with = {i: mixture(i) for i in numbers if f"mixture.{i}.weights" in arrays}
        return cls(mixture("all"), among_those_with, arrays["marginal_points"], arrays["filling_points"])
