"""Correct a fitted model's level and spread for a new site, from a few of its controls."""

import copy

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lucid.atlas.lowrank.model import LowRankModel
from lucid.atlas.schema import Rows

MIN_CONTROLS = 5


def _average(totals: NDArray, weights: NDArray) -> tuple[float, float, NDArray, NDArray]:
    """From sums (subjects, bumps): the mean and its sampling variance, and each bump's departure and its variance.

    Departures are shrunk by how far their scatter exceeds chance, so few controls move the whole profile as one.
    """
    n, own = len(totals), weights.sum(1)
    mean, people = totals.sum() / own.sum(), totals.sum(1) / own
    noise = np.sum((own * (people - mean)) ** 2) / own.sum() ** 2 * n / (n - 1)
    # A person's own level says nothing about departures, so it is taken out first.
    inner, support = totals - weights * people[:, None], weights.sum(0) + 1e-12
    departure, count = inner.sum(0) / support, support**2 / (np.sum(weights**2, axis=0) + 1e-12)
    scatter = np.sum((inner - weights * departure) ** 2 / (weights + 1e-12)) / support.sum() * n / (n - 1)
    chance = scatter / np.maximum(count, 1e-9)
    real = max(np.average(departure**2 - chance, weights=count), 0)
    kept = real / (real + chance + 1e-300)
    return mean, noise, kept * departure, kept * chance


def adapted(model: LowRankModel, rows: Rows, y: NDArray, seed: int) -> LowRankModel:
    """A copy with a shifted intercept and a scaled variance. The variance includes the error of the shift."""
    subject, read = rows.subject[rows.scan], model.nodes.interpolation(rows.x)
    bumps = [np.ones((len(model.nodes), 1)), *model.nodes.bumps()][-1]
    mean, variance = model.moments(rows)[:, 0]
    unit = np.sqrt(model.variance[0] @ model.bases[1](np.nan_to_num(rows.c)).mean(0))  # a typical SD at each node

    def sums(values: NDArray) -> NDArray:
        return sparse.csr_array((values, (subject, rows.place))) @ read @ bumps

    gap, scale = model.family.transform(y) - mean, (read @ unit)[rows.place]
    level, level_noise, local, local_noise = _average(sums(gap * scale / variance), sums(scale**2 / variance))
    shift, error = unit * (level + bumps @ local), level_noise + bumps @ local_noise

    n, squares = subject.max() + 1, (gap - (read @ shift)[rows.place]) ** 2 / variance
    ratio, noise, local, _ = _average(sums(squares), sums(np.ones(len(y))))
    if ratio < 1e-12:
        raise ValueError("The controls' responses don't vary, so they say nothing about the spread.")
    # The variance of a few people is a rough figure. A smaller one is believed only as far as it stands out from its
    # own error, and that error widens the range, much as Student's t would.
    change = np.log(ratio + error.mean())
    noise = max(noise / ratio**2, 2 / (n - 1) if len(model.nodes) == 1 else 0)
    change *= 1 if change > 0 else change**2 / (change**2 + noise + 1e-300)
    factor = np.exp(change) * (1 + noise) * (1 + bumps @ local / ratio).clip(0.2) + error

    result, members = copy.copy(model), np.random.default_rng(seed).standard_normal((len(model.mean), 1))
    members[0] = 0
    result.mean, result.variance = model.mean.copy(), model.variance * factor[:, None]
    result.mean[:, :, 0] += shift + members * unit * np.sqrt(error)
    return result
