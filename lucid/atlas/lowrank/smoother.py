"""The fit of the default architecture: the mean and the variance in turn, on a grid of scans by nodes.

The variance is fitted to held-out residuals. It therefore includes the error of the fitted mean, and z-scores of
new people keep a standard deviation of one however few the subjects are.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from torch import Tensor

from lucid.atlas.lowrank.features import Features
from lucid.atlas.lowrank.nodes import Nodes, median_spacing
from lucid.atlas.lowrank.priors import PenalisedBasis
from lucid.atlas.lowrank.regression import FOLDS, Loss, Panel, Regression

MIN_RETURNING = 5
FLOOR = 0.02  # no variance falls below this share of what is typical at its node


class Fit(NamedTuple):
    """Weights (weightings, nodes, R), and each cell's mean and variance (scans, nodes) without its own fold."""

    mean: Tensor
    variance: Tensor
    held_mean: Tensor
    held_variance: Tensor
    losses: tuple[float, float]  # the NLL of a row in training, and held out


def _squared(prediction: Tensor, target: Tensor) -> Tensor:
    return (prediction - target).square_()


def _of_scale(prediction: Tensor, target: Tensor) -> Tensor:
    """The loss for a positive target whose spread grows with its size."""
    return (target / prediction).add_(prediction.log())


def _kernels(nodes: Nodes) -> list[NDArray]:
    """Gaussian kernels between the nodes, from wide to so narrow that they smooth nothing."""
    if nodes.are_labels:
        return [np.eye(len(nodes))]
    distance = cdist(*[nodes.in_one_unit(nodes.points)] * 2)
    widths = np.geomspace(distance.max() / 4, max(median_spacing(distance), distance.max() / 2000) / 5, 9)
    return [np.exp(-np.minimum(0.5 * (distance / width) ** 2, 200)) for width in widths]


class Smoother:
    """Fits responses at rows (scan, node). `features` are each scan's expected functions under both bases."""

    def __init__(
        self,
        bases: tuple[PenalisedBasis, PenalisedBasis],
        features: Features,
        nodes: Nodes,
        cell: NDArray,
        panel: Panel,
    ) -> None:
        self.panel, self.nodes, self.cell, self.labels = panel, nodes, cell, nodes.are_labels
        self.a, self.h, self.unknown = panel.tensor(features.mean), panel.tensor(features.variance), features.unknown
        self.shape = len(self.a), len(nodes)
        self.count = self._total(None)
        self.worth = self.count * panel.worth[:, None] / self.count.mean()
        self.kernels, bumps = ([panel.tensor(matrix) for matrix in part] for part in (_kernels(nodes), nodes.bumps()))
        flat = torch.full_like(self.h[0], (1 - FLOOR) / (len(bases[1].columns) + 1))
        self.mean = Regression(bases[0], self.a, 0 * self.a[0], _squared, bumps, panel)
        self.variance = Regression(bases[1], self.h, flat, lambda v, t: _of_scale(v + FLOOR, t + FLOOR), bumps, panel)

    def _variance_of_mean(self, weights: NDArray) -> NDArray:
        """The variance (scans, nodes) that empty covariates add, for the mean's weights (nodes, R)."""
        grid = np.zeros(self.shape)
        for scan, unknown in self.unknown.items():
            grid[scan] = unknown.variance_of_mean(weights)
        return grid

    def _total(self, values: NDArray | None) -> Tensor:
        return self.panel.tensor(np.bincount(self.cell, values, np.prod(self.shape)).reshape(self.shape))

    def _curve(self, top: Tensor, bottom: Tensor, target: Tensor, weight: Tensor, loss: Loss) -> Tensor:
        """Smooth the ratio of sums (weightings, nodes) along the anatomy, as widely as held-out targets allow."""

        def smooth(kernel: Tensor) -> Tensor:
            total = bottom @ kernel + 1e-200
            curve = top @ kernel / total
            if loss is _squared:  # smoothing the residual again restores the peaks that the first pass flattened
                return curve + (top - curve * bottom) @ kernel / total
            return curve.clamp(min=1e-6 * curve.mean(1, keepdim=True) * (not self.labels) + 1e-200)

        curves = torch.stack([smooth(kernel) for kernel in self.kernels])
        if len(curves) == 1:
            return curves[0]
        jury = self.panel.jury
        weight, target = weight[jury.jurors], target[jury.jurors]
        losses = [(weight * loss(curve[jury.fold], target)).sum(1) for curve in curves]
        return torch.tensordot(jury.votes(torch.stack(losses)), curves, 1)

    def _average(self, values: Tensor, loss: Loss) -> Tensor:
        total = partial(self.panel.totals, FOLDS + 1)
        return self._curve(total(self.worth * values), total(self.worth), values, self.worth, loss)[FOLDS]

    def _standardise(self, y: NDArray) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each cell's mean and inner variance, and each node's centre and scale, so that one prior suits them all."""
        occupied = self.count.clamp(min=1)
        cells = self._total(y) / occupied
        within = self._total((y - self._at_rows(cells)) ** 2) / occupied if occupied.max() > 1 else cells.new_zeros(())
        base = self._average(cells, _squared)
        return cells, within, base, 1.25 * self._average((cells - base).abs() + within.sqrt(), _of_scale)

    def _at_rows(self, grid: Tensor) -> NDArray:
        return grid.cpu().numpy().ravel()[self.cell]

    def rough_residuals(self, y: NDArray) -> NDArray:
        """Each row's held-out residual in its node's units, from one untuned fit of the mean."""
        cells, _, base, scale = self._standardise(y)
        held = self.panel.held_out(self.a, self.mean.fit(FOLDS + 1, (cells - base) / scale, self.worth))
        return (y - self._at_rows(base + scale * held)) / self._at_rows(scale.expand(self.shape))

    def rounds(self, y: NDArray, plan: list[bool], ensemble: bool = False) -> Iterator[Fit]:
        """Yield the fit after each round. `plan` says which rounds tune the smoothness."""
        panel, (cells, within, base, scale) = self.panel, self._standardise(y)
        relative = level = known = torch.ones_like(scale)  # the variance is scale^2 * level * relative
        for turn, tune in enumerate(plan):
            count = len(panel.weights) if ensemble and turn == len(plan) - 1 else FOLDS + 1
            total, weight = partial(panel.totals, count), self.worth * known / relative

            mean = scale[:, None] * self.mean.fit(
                count, (cells - base) / scale, weight / level, weight / level / 2 if tune else None
            )
            explained = (panel.sums(count, weight, self.a) * mean).sum(2)
            held = panel.held_out(self.a, mean)
            bases = self._curve(
                total(weight * cells) - explained, total(weight), cells - held, weight / scale**2, _squared
            )
            mean[:, :, 0] += bases
            base, held = bases[FOLDS], held + bases[panel.fold]

            extra = panel.tensor(self._variance_of_mean(mean[FOLDS].cpu().numpy())) / scale**2
            squares = ((cells - held).square() + within) / scale**2
            if not turn:
                level = self._average(squares, _of_scale).clamp(min=1e-12)
            known = 1 / (1 + extra / (level * relative))  # the share of a residual that is not due to empty cells
            own, weight = squares * known, self.worth * known**2 / relative
            variance = self.variance.fit(
                count, own / level - FLOOR, weight / relative / 2, weight * relative / 2 if tune else None
            )
            variance[:, :, 0] += FLOOR
            expected, held_relative = (
                (panel.sums(count, weight, self.h) * variance).sum(2),
                panel.held_out(self.h, variance),
            )
            levels = self._curve(total(weight * own), expected, own / held_relative, self.worth, _of_scale).clamp(
                min=1e-12
            )
            level, relative = levels[FOLDS], self.h @ variance[FOLDS].T

            # One last factor gives the held-out z-scores a variance of exactly one.
            held_variance = levels[panel.fold] * held_relative
            factor = (self.worth * own / held_variance.maximum(0.25 * level * relative)).sum() / self.worth.sum()
            held_variance = (factor * held_variance + extra) * scale**2
            fitted = (factor * level * relative + extra) * scale**2
            losses = (
                self._nll((cells - self.a @ mean[FOLDS].T).square() + within, fitted),
                self._nll(squares * scale**2, held_variance),
            )
            yield Fit(mean, variance * (factor * levels * scale**2)[:, :, None], held, held_variance, losses)

    def _nll(self, squares: Tensor, variance: Tensor) -> float:
        return float(0.5 * ((self.count * _of_scale(variance, squares)).sum() / self.count.sum() + np.log(2 * np.pi)))

    def residuals(self, y: NDArray, fit: Fit) -> tuple[NDArray, NDArray]:
        """Each row's held-out residual and standard deviation."""
        return y - self._at_rows(fit.held_mean), np.sqrt(self._at_rows(fit.held_variance))

    def visit_correlation(self, z: NDArray, subject: NDArray, visit: NDArray) -> NDArray | None:
        """At each node, the correlation of held-out z-scores between a subject's consecutive visits.

        None if too few subjects came back.
        """
        order = np.lexsort((visit, subject))
        again = (np.diff(subject[order]) == 0) & (np.diff(visit[order]) > 0)
        first, second = order[:-1][again], order[1:][again]
        both = torch.zeros_like(self.count)
        both[second] = ((self.count[first] > 0) & (self.count[second] > 0)).double()
        if len(np.unique(subject[both.sum(1).cpu().numpy() > 0])) < MIN_RETURNING:
            return None
        later = self._total(z) / self.count.clamp(min=1)
        earlier = torch.zeros_like(later)
        earlier[second] = later[first]
        # 1 - r is the mean squared change over the summed squares, a ratio that can't leave [0, 2].
        change, size = both * (later - earlier) ** 2, both * (later**2 + earlier**2)
        total, pooled = partial(self.panel.totals, FOLDS + 1), change.sum() / size.sum()
        # Each node also gets five average pairs, so that one with few of its own leans on the rest.
        return (
            1
            - self._curve(total(change) + 10 * pooled, total(size) + 10, change / 2, both, _of_scale)[FOLDS]
            .cpu()
            .numpy()
        )
