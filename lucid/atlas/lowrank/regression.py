"""Penalised regression with signs, on a grid of scans by nodes, for many weightings of the subjects at once.

Subjects are dealt into blocks, and a weighting is a row of `Panel.weights`, with one weight a block. The first rows
each leave out a fold, for validation; the next takes everyone, and is the fit; any further rows are bootstrap draws.
So cross-validation and the ensemble are one batched solve.
"""

import copy
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from lucid.atlas.lowrank.priors import PenalisedBasis

FOLDS, BLOCKS, VOTERS, JURORS = 10, 100, 500, 1000
SIZES = np.array([0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0])  # of an effect, in standard deviations of the response
# The nats that each size must gain on held-out subjects, as a trend and as a bend. A few hundred people say little
# about smoothness, so the mean's bends lean towards a moderate size, and the variance's towards none.
MEAN_COSTS, VARIANCE_COSTS = (SIZES, 1.5 * np.log(SIZES / 0.3) ** 2), (SIZES, 6 * SIZES)

Loss = Callable[[Tensor, Tensor], Tensor]


class Panel:
    """The subjects behind the scans: their folds, their bootstrap weights, and their vote between candidates."""

    def __init__(self, subject: NDArray, members: int, seed: int, device: torch.device) -> None:
        rng, self.device = np.random.default_rng(seed), device
        visits = np.bincount(subject)
        order = rng.permutation(len(visits))[subject]
        self.fold = torch.tensor(order % FOLDS, device=device)
        self.in_fold = [torch.tensor(np.flatnonzero(order % FOLDS == k), device=device) for k in range(FOLDS)]
        self.voter = torch.tensor(order % VOTERS, device=device)
        self.ballots = self.tensor(rng.exponential(size=(min(len(visits), VOTERS), 400)))
        folds = np.arange(BLOCKS) % FOLDS != np.arange(FOLDS + 1)[:, None]
        self.weights = self.tensor(np.vstack([folds, rng.exponential(size=(members, BLOCKS))]))
        self.blocks = {count: self._padded(order % count, count) for count in (FOLDS, BLOCKS)}
        self.worth = self.tensor(2 / (1 + visits[subject]))  # a repeat scan is partly the same information again
        # Comparing candidates at every node is the costliest step, and a large cohort can leave it to a sample.
        large = len(visits) > JURORS
        self.jurors = torch.tensor(np.flatnonzero(order < JURORS), device=device) if large else slice(None)
        self.jury = copy.copy(self)
        self.jury.fold, self.jury.voter = self.fold[self.jurors], self.voter[self.jurors]
        self.jury.in_fold = [torch.nonzero(self.jury.fold == k)[:, 0] for k in range(FOLDS)]

    def _padded(self, block: NDArray, count: int) -> Tensor:
        """The scans of each block as a row, padded with -1."""
        place = pd.Series(block).groupby(block).cumcount().to_numpy()
        table = np.full((count, place.max() + 1), -1)
        table[block, place] = np.arange(len(block))
        return torch.tensor(table, device=self.device)

    def tensor(self, array: NDArray) -> Tensor:
        """An array in double precision on the device."""
        return torch.as_tensor(array, dtype=torch.float64, device=self.device)

    def votes(self, losses: Tensor, handicap: Tensor | float = 0.0) -> Tensor:
        """From held-out losses (candidates, scans), how often each candidate is best when subjects are resampled.

        Averaging by these shares is steadier than taking the best. Ties go to the earlier candidate.
        """
        totals = losses.new_zeros(len(losses), len(self.ballots)).index_add_(1, self.voter, losses)
        winners = (totals @ self.ballots + handicap).nan_to_num(torch.inf).argmin(0)
        return torch.bincount(winners, minlength=len(losses)).double() / len(winners)

    def held_out(self, features: Tensor, weights: Tensor) -> Tensor:
        """Each scan's predictions (scans, nodes) by the weights (folds, nodes, R) that were fitted without it."""
        result = features.new_empty(len(features), weights.shape[1])
        for rows, own in zip(self.in_fold, weights, strict=False):
            result[rows] = features[rows] @ own.T
        return result

    def sums(self, count: int, weight: Tensor, features: Tensor, outer: bool = False) -> Tensor:
        """For the first `count` weightings, sums over scans of weight (scans, J) times features or their products."""
        blocks, size = self.blocks[FOLDS if count <= FOLDS + 1 else BLOCKS], features.shape[1]
        total = features.new_zeros(len(blocks), weight.shape[1], size ** (1 + outer))
        for scans in blocks.split(max(2**21 // (len(blocks) * max(total.shape[1:])), 1), dim=1):
            a = features[scans] * (scans >= 0)[..., None]
            total.baddbmm_(weight[scans].mT, (a[..., None] * a[..., None, :]).flatten(2) if outer else a)
        mixed = self.weights[:count, : len(blocks)] @ total.flatten(1)
        return mixed.reshape(count, weight.shape[1], *[size] * (1 + outer))

    def totals(self, count: int, values: Tensor) -> Tensor:
        """For the first `count` weightings, the sums over scans of values (scans, nodes)."""
        return self.sums(count, values, values.new_ones(len(values), 1))[..., 0]


def solve_bounded(matrix: Tensor, vector: Tensor, bounded: Tensor) -> Tensor:
    """Minimise w'Hw / 2 - b'w with the bounded entries of w not negative, for a batch of problems.

    An active-set method: pin the entries that go negative, free those that want to rise, and solve again.

    >>> solve_bounded(torch.eye(2), torch.tensor([-1.0, -1.0]), torch.tensor([True, False])).tolist()
    [0.0, -1.0]
    """
    shape, size = vector.shape, vector.shape[-1]
    matrix, vector = matrix.reshape(-1, size, size), vector.reshape(-1, size)
    solution, pinned = torch.empty_like(vector), torch.zeros_like(vector, dtype=torch.bool)
    open_ = torch.arange(len(vector), device=vector.device)
    for turn in range(4 * size):
        free = (~pinned).to(vector.dtype)
        system = matrix * (free[:, :, None] * free[:, None])
        system.diagonal(dim1=1, dim2=2).add_(1 - free)
        w = torch.linalg.solve_ex(system, vector * free).result
        solution[open_] = w
        negative = bounded & (w < 0)
        pull = (vector - (matrix @ w[:, :, None])[:, :, 0]) * pinned
        rising = pull > 1e-9 * vector.abs().amax(1, keepdim=True)
        if turn >= 2:  # from here on, free one at a time and only from a feasible point, which keeps cycles rare
            rising &= (pull == pull.amax(1, keepdim=True)) & ~negative.any(1, keepdim=True) & (turn < 3 * size)
        going = (negative | rising).any(1)
        if not going.any():
            break
        open_, matrix, vector, pinned = (
            open_[going],
            matrix[going],
            vector[going],
            ((pinned | negative) & ~rising)[going],
        )
    return torch.where(bounded, solution.clamp(min=0), solution).reshape(shape)


class Regression:
    """Fits target(scan, node) = features(scan) . weights(node), in two levels.

    The first finds one set of weights for all nodes. The second lets them vary over bumps, shrunk towards the first:
    freely in overall strength, which is cheap to learn, and more cautiously in shape. Tuning chooses how smooth each
    covariate's curve is, how fine the bumps are and how far they may stray, all by held-out loss.
    """

    def __init__(
        self, basis: PenalisedBasis, features: Tensor, centre: Tensor, loss: Loss, bumps: list[Tensor], panel: Panel
    ) -> None:
        self.basis, self.features, self.centre, self.loss = basis, features, centre, loss
        self.bumps, self.panel = bumps, panel
        self.bounded = torch.tensor(basis.bounded, device=panel.device)
        self.sizes = np.tile([0.5, 0.2], (len(basis.columns), 1))  # of each covariate's trend and bends
        # The mean's trends share one size. Tuned one by one, the first of two dependent covariates would be shrunk
        # to nothing, with a band that looks sure of it.
        self.steps: list[tuple[int | slice, int]] = [(i, j) for i in range(len(self.sizes)) for j in (0, 1)]
        self.costs = VARIANCE_COSTS
        if basis.columns and basis.are_ramps:
            self.steps, self.costs = [(slice(None), 0), *self.steps[1::2]], MEAN_COSTS
        self.local = [(min(1, len(bumps) - 1), 0.5, 0.1, 1.0)] if bumps else []  # bumps, strength, shape, share

    def _equations(self, count: int, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The normal equations for weights and weighted targets (scans, J)."""
        return self.panel.sums(count, weight, self.features, outer=True), self.panel.sums(count, target, self.features)

    def _solve(self, equations: tuple[Tensor, Tensor], prior: Tensor, centre: Tensor) -> Tensor:
        """Priors (C, R, R) around centres (weightings, 1, R) give weights (C, weightings, J, R)."""
        precision = torch.linalg.inv(prior)[:, None, None]
        return solve_bounded(
            equations[0] + precision, equations[1] + (precision @ centre[..., None])[..., 0], self.bounded
        )

    def _shared(self, count: int, target: Tensor, weight: Tensor, judge: Tensor | None) -> Tensor:
        total, weighted = weight.mean(1, keepdim=True), (weight * target).mean(1, keepdim=True)
        matrix, vector = self._equations(count, weighted, total)

        def solve(candidates: NDArray, count: int) -> Tensor:
            priors = self.panel.tensor(np.array([self.basis.prior(sizes, 3.0) for sizes in candidates]))
            return self._solve((matrix[:count], vector[:count]), priors, self.centre)

        for k in self.steps if judge is not None else ():
            candidates = np.tile(self.sizes, (len(SIZES), 1, 1))
            candidates.T[k[::-1]] = SIZES
            held = self.panel.held_out(self.features, solve(candidates, FOLDS)[:, :, 0].transpose(0, 1))
            losses = judge.mean(1, keepdim=True) * self.loss(held, weighted / total.clamp(min=1e-300))  # type: ignore[union-attr]
            votes = self.panel.votes(losses.T, self.panel.tensor(self.costs[k[1]][:, None]))
            self.sizes[k] = np.exp(votes.cpu().numpy() @ np.log(SIZES))
        weights = solve(self.sizes[None], count)[0]
        if count > FOLDS + 1 and self.costs is MEAN_COSTS:
            # Shrunken effects all agree on zero, however few the people. Members are shrunk less, for honest bands.
            floors = [(1, 1 if column.levels else 0.1) for column in self.basis.columns]
            weights[FOLDS + 1 :] = solve(np.maximum(self.sizes, floors)[None], count)[0, FOLDS + 1 :]
        return weights

    def fit(self, count: int, target: Tensor, weight: Tensor, judge: Tensor | None = None) -> Tensor:
        """The weights (count, nodes, R) under the first `count` weightings.

        `judge` (scans, nodes) turns each cell's loss into nats. With it, the smoothness is tuned first.
        """
        shared, weighted = self._shared(count, target, weight, judge), weight * target
        effect = shared[FOLDS, 0].clone()
        effect[0] -= self.features.mean(0) @ effect

        def solve(level: int, options: list[tuple[float, float]], count: int) -> Tensor:
            averaging = self.bumps[level] / self.bumps[level].sum(0)
            shape = self.panel.tensor(self.basis.prior(np.tile([1, 0.3], (len(self.sizes), 1)), 0))
            priors = torch.stack([strength**2 * effect.outer(effect) + size**2 * shape for strength, size in options])
            priors.diagonal(dim1=1, dim2=2).add_(1e-9)
            return self._solve(self._equations(count, weighted @ averaging, weight @ averaging), priors, shared[:count])

        if judge is not None and self.bumps and self.basis.columns:
            options = [(0.1, 0.003), (0.5, 0.01), (0.2, 0.03), (0.5, 0.1), (1.0, 0.3), (1.0, 1.0)]
            jury, candidates, losses = self.panel.jury, [], []
            features, truth, nats = (part[jury.jurors] for part in (self.features, target, judge))
            for level, bumps in enumerate(self.bumps):
                for option, weights in zip(options, solve(level, options, FOLDS), strict=True):
                    candidates.append((level, *option))
                    losses.append((nats * self.loss(jury.held_out(features, bumps @ weights), truth)).sum(1))
            votes, best = jury.votes(torch.stack(losses)).topk(3)
            shares = (votes / votes.sum()).tolist()
            self.local = [(*candidates[k], share) for k, share in zip(best.tolist(), shares, strict=True) if share]
        parts = [
            share * self.bumps[k] @ solve(k, [(strength, size)], count)[0] for k, strength, size, share in self.local
        ]
        return torch.stack(parts).sum(0) if parts else shared
