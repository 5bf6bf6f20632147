"""Fit the default model: the covariates' distribution, the family, the terms and the correlation between visits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize

from lucid.atlas.family import Family
from lucid.atlas.lowrank.covariates import CovariateModel
from lucid.atlas.lowrank.features import Features, complete_features, expected_features
from lucid.atlas.lowrank.model import LowRankModel
from lucid.atlas.lowrank.nodes import Nodes
from lucid.atlas.lowrank.predictor import Predictor
from lucid.atlas.lowrank.priors import PenalisedBasis
from lucid.atlas.lowrank.regression import FOLDS, Panel
from lucid.atlas.lowrank.smoother import Smoother
from lucid.atlas.rows import Rows
from lucid.atlas.schema import Schema
from lucid.atlas.screening import odd_residuals, robust_distance

CONVINCING = 0.95  # how often a richer family must beat the plainer one, over resampled subjects


class Choices(NamedTuple):
    """What a named family may choose from. Under a negative power the response would have no mean."""

    powers: list[float]
    learns_shape: bool


FAMILIES = {
    "auto": Choices([1.0, 0.5, 0.25, 0.0], learns_shape=True),
    "normal": Choices([1.0], learns_shape=False),
    "lognormal": Choices([0.0], learns_shape=False),
    "sinh-arcsinh": Choices([1.0], learns_shape=True),
}


def _shaped(family: Family, e: NDArray) -> Family:
    """This power, with the shape that is likeliest for the residuals e."""
    e = e[:: len(e) // 5000 + 1]

    def candidate(shape: NDArray) -> Family:
        return replace(family, skew=float(shape[0]), tail=float(shape[1]))

    bounds = [(-1, 1), (0.35, 1.3)]
    return candidate(minimize(lambda s: -candidate(s).log_density(e).mean(), [0, 1], bounds=bounds, tol=1e-8).x)


class Fitter:
    """The bases for one table, and the steps that fit them."""

    def __init__(self, schema: Schema, signs: Sequence[int], n_subjects: int, seed: int, device: torch.device) -> None:
        self.schema, self.seed, self.device = schema, seed, device
        size = int(np.clip(round(2 * n_subjects**0.25), 6, 12))
        self.mean = PenalisedBasis(schema.covariates, size, signs)
        self.variance = PenalisedBasis(schema.covariates, size // 2 + 1, None)

    def _smoother(self, rows: Rows, features: Features, members: int = 0, most: int | None = None) -> Smoother:
        nodes = Nodes.covering(self.schema.positions, rows.x, most)
        cell = rows.scan * len(nodes) + nodes.nearest(rows.x)[rows.place]
        panel = Panel(rows.subject, members, self.seed, self.device)
        return Smoother((self.mean, self.variance), features, nodes, cell, panel)

    def odd_responses(self, rows: Rows, y: NDArray) -> NDArray:
        """Mark rows whose held-out residual stands alone, as it is or, for a positive response, in logarithms."""
        smoother = self._smoother(rows, complete_features(rows.c, self.mean.basis, self.variance.basis))
        odd = odd_residuals(smoother.rough_residuals(y))
        if y.min() <= 0:
            return odd
        in_logs = smoother.rough_residuals(np.log(y))
        return odd_residuals(in_logs) | (odd & (robust_distance(in_logs) > 4))

    def _choose_power(self, rows: Rows, y: NDArray, choices: Choices, covariates: CovariateModel) -> float:
        """Try each power on a part of the data, and keep the plain one unless another is convincingly better."""
        if len(choices.powers) == 1 or y.min() <= 0:
            return choices.powers[0]
        rng, keep = np.random.default_rng(self.seed), np.ones(len(y), dtype=bool)
        if len(rows.c) > 2000:
            keep &= (rng.random(rows.n_subjects) < 2000 / len(rows.c))[rows.subject[rows.scan]]
        if len(y) > 0.5 * len(rows.c) * len(rows.x):  # on a shared grid, a few positions speak for the rest
            keep &= (rng.permutation(len(rows.x)) < 32)[rows.place]
        rows, y = rows.select(keep), y[keep]
        features = expected_features(rows.c, self.mean.basis, self.variance.basis, covariates)
        smoother, losses = self._smoother(rows, features, most=64), []
        for power in choices.powers:
            candidate = Family.of(y, power)
            *_, fit = smoother.rounds(u := candidate.transform(y), [False, False])
            gap, std = smoother.residuals(u, fit)
            candidate = _shaped(candidate, gap / std) if choices.learns_shape else candidate
            losses.append(np.bincount(rows.scan, np.log(std / candidate.slope(y)) - candidate.log_density(gap / std)))
        best, panel = int(np.argmin(np.sum(losses, axis=1))), smoother.panel
        return choices.powers[best] if panel.votes(panel.tensor(np.array(losses)[[0, best]]))[1] >= CONVINCING else 1.0

    def fit(self, rows: Rows, y: NDArray, family_name: str, members: int) -> tuple[LowRankModel, pd.DataFrame]:
        """The model, and its NLL after each round, in the response's units and before the shape is applied."""
        choices, covariates = FAMILIES[family_name], CovariateModel.fit(self.schema.covariates, rows.c)
        family = Family.of(y, self._choose_power(rows, y, choices, covariates))
        u, history = family.transform(y), []
        features = expected_features(rows.c, self.mean.basis, self.variance.basis, covariates)
        smoother = self._smoother(rows, features, members)
        for fit in smoother.rounds(u, [False, True, False], ensemble=True):
            history.append(fit.losses)
        mean, variance = (weights[FOLDS:].cpu().numpy().copy() for weights in (fit.mean, fit.variance))
        e = np.divide(*smoother.residuals(u, fit))
        if choices.learns_shape:
            shaped, panel = _shaped(family, e), smoother.panel
            losses = np.array([np.bincount(rows.scan, -one.log_density(e)) for one in (family, shaped)])
            if family_name != "auto" or panel.votes(panel.tensor(losses))[1] >= CONVINCING:
                family = shaped
        model = LowRankModel(
            family=family,
            covariates=covariates,
            nodes=smoother.nodes,
            mean=Predictor(self.mean.basis, mean[0], mean[1:]),
            variance=Predictor(self.variance.basis, variance[0], variance[1:]),
            correlation=smoother.visit_correlation(family.z(e), rows.subject, rows.visit),
        )
        losses = np.array(history) - np.log(family.slope(y)).mean()
        return model, pd.DataFrame(losses, columns=["training", "validation"]).rename_axis("round")
