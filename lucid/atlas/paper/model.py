"""The paper's model: a network for each term and each dependence, and marginals by Monte Carlo.

Arrays come and go as numpy, in the model's units.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lucid.atlas.family import Family
from lucid.atlas.paper.dependence import Dependence
from lucid.atlas.paper.networks import AdditiveTerms, Term, gaussian_nll
from lucid.atlas.paper.training import Schedule, train
from lucid.atlas.schema import Rows, Schema

CHUNK = 4096


class PaperModel(nn.Module):
    """The terms f_i and the dependence networks g_i. `ties[i][k]` is the prior on c_k given c_i."""

    family = Family()
    scaling: Tensor

    def __init__(self, schema: Schema, signs: Sequence[int], ties: Sequence[Sequence[int]], seed: int) -> None:
        super().__init__()
        self.columns = columns = schema.covariates
        self.f = AdditiveTerms(Term(c, len(schema.positions), s) for c, s in zip(columns, signs, strict=True))
        self.networks = [Dependence(columns, i, ties[i]) for i in range(len(columns)) if len(columns) > 1]
        self.g = nn.ModuleList(self.networks)
        self.points = np.random.default_rng(seed).standard_normal((4096, len(columns) + 2))  # of the Monte Carlo
        self.register_buffer("scaling", torch.tensor([0.0, 1.0], dtype=torch.float64))

    def _tensor(self, array: NDArray) -> Tensor:
        dtype = torch.float32 if array.dtype.kind == "f" else None
        return torch.tensor(array, dtype=dtype, device=self.scaling.device)

    def fit(self, rows: Rows, y: NDArray, held: NDArray, schedule: Schedule) -> pd.DataFrame:
        """Train the g_i, impute with them, and train the f_i. `held` marks the validation scans.

        Returns the losses of the f_i by epoch, in the response's units.
        """
        self.scaling[:] = torch.tensor([y.mean(), y.std()])
        c = self._tensor(rows.c)
        for g in self.networks:
            known = np.isfinite(rows.c[:, g.i])
            sides = [np.flatnonzero(known & side) for side in (~held, held)]
            own, other = (self._tensor(side if len(side) else np.flatnonzero(known)) for side in sides)
            steps = replace(schedule, batch_size=max(32, len(own) // 16))
            train(g, lambda k, g=g: g.nll(c[k]), own, other, steps, f"g({g.columns[g.i].name})")  # type: ignore[misc]
        c, x, scan, place = map(self._tensor, (self.impute(rows.c), rows.x, rows.scan, rows.place))
        u = self._tensor((y - y.mean()) / y.std())
        own, other = (self._tensor(np.flatnonzero(side[rows.scan])) for side in (~held, held))
        history = train(
            self.f,
            lambda k: gaussian_nll(u[k], *self.f(c[scan[k]], x[place[k]])),
            own,
            other,
            schedule,
            "terms",
        )
        return pd.DataFrame(np.array(history) + np.log(y.std()), columns=["training", "validation"]).rename_axis(
            "epoch"
        )

    @torch.no_grad()
    def _run(self, network: nn.Module, c: NDArray, x: NDArray) -> NDArray:
        """A network's two outputs as one array (2, n)."""
        chunks = zip(self._tensor(c).split(CHUNK), self._tensor(x).split(CHUNK), strict=True)
        return torch.cat([torch.stack(network(*chunk)) for chunk in chunks], dim=1).double().cpu().numpy()

    def moments(self, rows: Rows) -> NDArray:
        """The mean and variance (2, 1, rows) of Eq. 3, with empty covariates imputed."""
        centre, scale = self.scaling.tolist()
        mean, variance = self._run(self.f, self.impute(rows.c)[rows.scan], rows.x[rows.place])
        return np.stack([centre + scale * mean, scale**2 * variance])[:, None]

    def term(self, i: int, values: NDArray, x: NDArray) -> NDArray:
        """f_i^m and f_i^v, stacked as (2, values, places)."""
        scale = float(self.scaling[1])
        mean, variance = self._run(self.f[i], np.repeat(values, len(x)), np.tile(x, (len(values), 1)))
        both = np.stack([scale * mean, scale**2 * variance])
        return both.reshape(2, len(values), len(x))

    def constant(self, x: NDArray) -> NDArray:
        """The part (2, places) of the mean and variance that belongs to no covariate."""
        return np.outer([float(self.scaling[0]), 0], np.ones(len(x)))

    @torch.no_grad()
    def draw(self, i: int, values: NDArray, normal: NDArray) -> NDArray:
        """Covariates (K, L, N) on their support, given K values of c_i and normal numbers (K or 1, L, N + 1)."""
        shape = len(values), normal.shape[1], len(self.columns)
        values, normal = np.repeat(values, shape[1]), np.broadcast_to(normal[..., :-1], shape).reshape(-1, shape[2])
        if not self.networks:
            return values.reshape(shape)
        chunks = zip(self._tensor(values).split(CHUNK), self._tensor(normal).split(CHUNK), strict=True)
        c = torch.cat([self.networks[i].sample(*chunk) for chunk in chunks]).double().cpu().numpy()
        snapped = [values if k == i else column.snap(c[:, k]) for k, column in enumerate(self.columns)]
        return np.stack(snapped, 1).reshape(shape)

    def marginal(self, i: int, values: NDArray, draws: NDArray, x: NDArray) -> NDArray:
        """The mean, expected variance and variance of the mean (3, K, places) of y over draws (K or 1, L, N).

        These are the integrals of Eq. 9, 11 and 12. The variance of the sum is taken directly, which includes
        every covariance of Eq. 14. Each term is tabulated once, and read at the draws by interpolation.
        """
        tables = {}
        for k, column in enumerate(self.columns):
            if k != i:
                grid = np.array(column.values) if column.discrete else np.linspace(column.low, column.high, 512)
                tables[k] = grid, self.term(k, grid, x)
        result = np.empty((3, len(draws), len(x)))
        for j, c in enumerate(draws):
            means, variance = np.zeros((len(c), len(x))), np.zeros(len(x))
            for k, (grid, table) in tables.items():
                spot = np.interp(c[:, k], grid, np.arange(len(grid)))
                left = np.minimum(spot.astype(int), len(grid) - 2)
                right = spot - left
                means += table[0, left] + right[:, None] * np.diff(table[0], axis=0)[left]
                variance += np.bincount(np.r_[left, left + 1], np.r_[1 - right, right], len(grid)) @ table[1]
            result[:, j] = means.mean(0), variance / len(c), means.var(0)
        own = self.term(i, values, x) + self.constant(x)[:, None]
        return result + np.concatenate([own, 0 * own[:1]])

    @torch.no_grad()
    def impute(self, c: NDArray) -> NDArray:
        """Section 3.4.1: fill each empty cell from the one covariate that predicts it most surely.

        A row with no covariate at all gets the training means and the commonest categories.
        """
        empty = np.isnan(c)
        typical = [float(np.argmax(column.shares)) if column.levels else 0.0 for column in self.columns]
        filled, least = np.where(empty, typical, c), np.full(c.shape, np.inf)
        for g in self.networks:
            rows = np.flatnonzero(empty.any(1) & ~empty[:, g.i])
            guess, doubt = (part.double().cpu().numpy() for part in g.guess(self._tensor(c[rows, g.i])))
            better = empty[rows] & (doubt < least[rows])
            filled[rows], least[rows] = (
                np.where(better, guess, filled[rows]),
                np.where(better, doubt, least[rows]),
            )
        for k, column in enumerate(self.columns):
            filled[empty[:, k], k] = column.snap(filled[empty[:, k], k])
        return filled

    def visit_correlation(self, x: NDArray) -> None:
        """The paper learns none."""

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """All that was learned."""
        return {}, {name: tensor.cpu() for name, tensor in self.state_dict().items()}

    def restore(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """The reverse of `export`."""
        self.load_state_dict(tensors)
