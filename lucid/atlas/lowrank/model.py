"""The default model: terms that are short sums of products, and a mixture for the covariates.

The functions of the covariates are evaluated once a scan, and their weights once a position. Arrays come and go as
numpy. Covariates and positions are in the model's units, and means and variances on the family's scale.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import qmc

from lucid.atlas.family import FAMILIES, Family
from lucid.atlas.lowrank.bases import Basis, Nodes
from lucid.atlas.lowrank.mixture import Mixture
from lucid.atlas.lowrank.regression import FOLDS, Panel
from lucid.atlas.lowrank.screening import odd_residuals
from lucid.atlas.lowrank.smoother import Smoother
from lucid.atlas.schema import Rows, Schema

CONVINCING = 0.95  # how often a richer family must beat the plainer one, over resampled subjects
FILLINGS = 128  # the points at which a scan's empty covariates are integrated out


def sobol(count: int, size: int) -> NDArray:
    """Standard normal points (count, size) that are evenly spread, and the same on every call."""
    return ndtri(qmc.Sobol(size, rng=0).random(count).clip(1e-9, 1 - 1e-9))


class LowRankModel:
    """`mean` and `variance` hold weights (1 + members, nodes, R): the fit, followed by its bootstrap ensemble."""

    def __init__(self, schema: Schema, signs: Sequence[int], size: int) -> None:
        self.positions, columns = schema.positions, schema.covariates
        self.bases = Basis(columns, size, signs), Basis(columns, size // 2 + 1, None)
        self.mixture, self.family = Mixture(columns), Family()
        # A marginal describes the people who have that covariate. Where many lack it, they get a mixture of their own.
        self.among: dict[int, Mixture] = {}
        self.points, self._fill = sobol(1024, len(columns) + 2), sobol(FILLINGS, len(columns) + 1)[None]

    # Empty covariates

    def _fillings(self, c: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """The scans with empty cells, some at a time, each filled in many ways: (scans, FILLINGS, N)."""
        incomplete = np.flatnonzero(np.isnan(c).any(1))
        for start in range(0, len(incomplete), 256):
            scans = incomplete[start : start + 256]
            yield scans, self.mixture.sample(c[scans], self._fill)

    def _features(self, c: NDArray) -> tuple[NDArray, NDArray, dict[int, NDArray]]:
        """Each scan's expected functions under both bases, and for incomplete scans the covariance of the mean's."""
        (a, h), covariances = (basis(np.nan_to_num(c)) for basis in self.bases), {}
        for scans, filled in self._fillings(c):
            draws = self.bases[0](filled)
            a[scans], h[scans] = draws.mean(1), self.bases[1](filled).mean(1)
            for scan, centred in zip(scans, draws - a[scans, None], strict=True):
                centred = centred[:, np.isnan(np.r_[c[scan], 0])[self.bases[0].owner]]
                covariances[int(scan)] = centred.T @ centred / FILLINGS
        return a, h, covariances

    def _doubt(self, scan: NDArray, covariance: NDArray, weights: NDArray) -> NDArray:
        """The variance of one scan's mean that its empty covariates cause, for weights (places, R)."""
        weights = weights[:, np.isnan(np.r_[scan, 0])[self.bases[0].owner]]
        return np.sum(weights @ covariance * weights, axis=1)

    def impute(self, c: NDArray) -> NDArray:
        """Fill each empty cell with its expectation given all the others, or with its likeliest category."""
        result = c.copy()
        for scans, filled in self._fillings(c):
            for k, column in enumerate(self.mixture.columns):
                guess = column.snap(filled[..., k].mean(1))
                if column.levels:
                    guess = (filled[..., k, None] == np.arange(column.width)).sum(1).argmax(1)
                result[scans, k] = np.where(np.isnan(c[scans, k]), guess, c[scans, k])
        return result

    def draw(self, i: int, values: NDArray, normal: NDArray) -> NDArray:
        """Covariates (K, L, N), given K values of c_i and standard normal numbers (K or 1, L, N + 1)."""
        c = np.where(np.arange(len(self.mixture.columns)) == i, values[:, None], np.nan)
        return self.among.get(i, self.mixture).sample(c, normal)

    # Fitting

    def _smoother(self, rows: Rows, features: Any, panel: Panel, most: int | None = None) -> tuple[Smoother, Nodes]:
        a, h, covariances = features
        nodes = Nodes.covering(self.positions, rows.x, most)

        def doubt(weights: NDArray) -> NDArray:
            grid = np.zeros((len(a), len(nodes)))
            for scan, covariance in covariances.items():
                grid[scan] = self._doubt(rows.c[scan], covariance, weights)
            return grid

        cell = rows.scan * len(nodes) + nodes.nearest(rows.x)[rows.place]
        return Smoother(self.bases, (a, h), doubt, nodes, cell, panel), nodes

    def odd_responses(self, rows: Rows, y: NDArray, seed: int, device: torch.device) -> NDArray:
        """Mark rows whose held-out residual stands alone, as it is or, for a positive response, in logarithms."""
        plain = replace(rows, c=np.nan_to_num(rows.c))
        smoother, _ = self._smoother(plain, self._features(plain.c), Panel(rows.subject, 0, seed, device))
        odd, _ = odd_residuals(smoother.rough_residuals(y))
        if y.min() <= 0:
            return odd
        odd_in_logs, size = odd_residuals(smoother.rough_residuals(np.log(y)))
        return odd_in_logs | (odd & (size > 4))

    def _choose_power(self, rows: Rows, y: NDArray, family: str, seed: int, device: torch.device) -> float:
        """Try each power on a part of the data, and keep the plain one unless another is convincingly better."""
        powers, shaped = FAMILIES[family]
        if len(powers) == 1 or y.min() <= 0:
            return powers[0]
        rng, keep = np.random.default_rng(seed), np.ones(len(y), dtype=bool)
        if len(rows.c) > 2000:
            keep &= (rng.random(rows.subject.max() + 1) < 2000 / len(rows.c))[rows.subject[rows.scan]]
        if len(y) > 0.5 * len(rows.c) * len(rows.x):  # on a shared grid, a few positions speak for the rest
            keep &= (rng.permutation(len(rows.x)) < 32)[rows.place]
        rows, y = rows.select(keep), y[keep]
        panel = Panel(rows.subject, 0, seed, device)
        smoother, losses = self._smoother(rows, self._features(rows.c), panel, most=64)[0], []
        for power in powers:
            candidate = Family.of(y, power)
            *_, fit = smoother.rounds(u := candidate.transform(y), [False, False])
            gap, std = smoother.residuals(u, fit)
            candidate = candidate.shaped(gap / std) if shaped else candidate
            losses.append(np.bincount(rows.scan, np.log(std / candidate.slope(y)) - candidate.log_density(gap / std)))
        best = int(np.argmin(np.sum(losses, axis=1)))
        return powers[best] if panel.votes(panel.tensor(np.array(losses)[[0, best]]))[1] >= CONVINCING else 1.0

    def fit(self, rows: Rows, y: NDArray, family: str, members: int, seed: int, device: torch.device) -> pd.DataFrame:
        """Learn the covariates' distribution, the family, the terms and the correlation between visits.

        Returns the NLL after each round, in the response's units and before the shape is applied.
        """
        self.mixture.fit(rows.c)
        for i in np.flatnonzero(np.isnan(rows.c).mean(0) > 0.05).tolist():
            self.among[i] = Mixture(self.mixture.columns)
            self.among[i].fit(rows.c[np.isfinite(rows.c[:, i])])
        self.family = Family.of(y, self._choose_power(rows, y, family, seed, device))
        panel, u, history = Panel(rows.subject, members, seed, device), self.family.transform(y), []
        smoother, self.nodes = self._smoother(rows, self._features(rows.c), panel)
        for fit in smoother.rounds(u, [False, True, False], ensemble=True):
            history.append(fit.losses)
        self.mean, self.variance = (weights[FOLDS:].cpu().numpy().copy() for weights in (fit.mean, fit.variance))
        e = np.divide(*smoother.residuals(u, fit))
        if FAMILIES[family][1]:
            shaped = self.family.shaped(e)
            losses = np.array([np.bincount(rows.scan, -one.log_density(e)) for one in (self.family, shaped)])
            if family != "auto" or panel.votes(panel.tensor(losses))[1] >= CONVINCING:
                self.family = shaped
        self.correlation = smoother.visit_correlation(self.family.z(e), rows.subject, rows.visit)
        losses = np.array(history) - np.log(self.family.slope(y)).mean()
        return pd.DataFrame(losses, columns=["training", "validation"]).rename_axis("round")

    # Reading

    def moments(self, rows: Rows, members: Sequence[int] = (0,)) -> NDArray:
        """The mean and variance (2, members, rows). Empty covariates are integrated out, by the total variance."""
        (a, h, covariances), read = self._features(rows.c), self.nodes.interpolation(rows.x)
        result, mean = np.empty((2, len(members), len(rows.scan))), read @ self.mean[0]
        for k, member in enumerate(members):
            for out, functions, weights in ((result[0, k], a, self.mean), (result[1, k], h, self.variance)):
                weights = read @ weights[member]
                for part in (slice(start, start + 2**14) for start in range(0, len(out), 2**14)):
                    out[part] = np.einsum("nr,nr->n", functions[rows.scan[part]], weights[rows.place[part]])
        if covariances:
            rows_of = pd.Series(rows.scan).groupby(rows.scan).indices
            for scan, covariance in covariances.items():
                result[1][:, rows_of[scan]] += self._doubt(rows.c[scan], covariance, mean[rows.place[rows_of[scan]]])
        return result

    def term(self, i: int, values: NDArray, x: NDArray, member: int = 0) -> NDArray:
        """f_i^m and f_i^v, stacked as (2, values, places)."""
        read, pairs = self.nodes.interpolation(x), zip(self.bases, (self.mean, self.variance), strict=True)
        return np.stack([basis.part(i, values) @ (read @ w[member][:, basis.owner == i]).T for basis, w in pairs])

    def constant(self, x: NDArray) -> NDArray:
        """The part (2, places) of the mean and variance that belongs to no covariate."""
        return (self.nodes.interpolation(x) @ np.c_[self.mean[0, :, 0], self.variance[0, :, 0]]).T

    def marginal(self, i: int, values: NDArray, draws: NDArray, x: NDArray) -> NDArray:
        """The mean, expected variance and variance of the mean (3, K, places) of y over draws (K or 1, L, N)."""
        read, result = self.nodes.interpolation(x), np.empty((3, len(values), len(x)))
        mean, variance = (read @ self.mean[0]).T, (read @ self.variance[0]).T
        for k, value in enumerate(values):
            c = draws[k % len(draws)].copy()
            c[:, i] = value
            means, variances = self.family.moments(self.bases[0](c) @ mean, np.sqrt(self.bases[1](c) @ variance))
            result[:, k] = means.mean(0), variances.mean(0), means.var(0)
        return result

    def visit_correlation(self, x: NDArray) -> NDArray | None:
        """The correlation between consecutive visits at each place, if there were enough to learn it."""
        return None if self.correlation is None else self.nodes.interpolation(x) @ self.correlation

    def export(self) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        """All that was learned."""
        arrays = {"mean": self.mean, "variance": self.variance, "nodes": self.nodes.points}
        arrays |= {} if self.correlation is None else {"correlation": self.correlation}
        for key, mixture in [("all", self.mixture), *self.among.items()]:
            arrays |= {f"mixture.{key}.{name}": array for name, array in mixture.state.items()}
        return asdict(self.family), {name: torch.tensor(array) for name, array in arrays.items()}

    def restore(self, state: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
        """The reverse of `export`."""
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        self.family, self.nodes = Family(**state), Nodes(self.positions, arrays["nodes"])
        self.mean, self.variance, self.correlation = arrays["mean"], arrays["variance"], arrays.get("correlation")
        for _, key, name in (name.split(".") for name in arrays if name.startswith("mixture.")):
            mixture = self.mixture if key == "all" else self.among.setdefault(int(key), Mixture(self.mixture.columns))
            mixture.state[name] = arrays[f"mixture.{key}.{name}"]
