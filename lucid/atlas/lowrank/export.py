"""From a converged `Fit` to the predictors that a model keeps: in the family's units, and with their uncertainty."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lucid.atlas.lowrank.fisher_scoring import Fit
from lucid.atlas.lowrank.links import VARIANCE_FLOOR
from lucid.atlas.lowrank.predictor import Predictor, Uncertainty
from lucid.atlas.lowrank.regression import Regression
from lucid.atlas.lowrank.terms import SITE


def _array(tensor: Tensor) -> NDArray:
    return tensor.cpu().numpy().copy()


def _predictor(regression: Regression, n_members: int, generator: np.random.Generator) -> Predictor:
    ensemble = regression.at_nodes(regression.ensemble(n_members, generator))
    return Predictor(regression.design, _array(regression.at_nodes(regression.weights)), _array(ensemble))


def _uncertainty(regression: Regression, covariance: Tensor) -> Uncertainty:
    bumps = regression.grid.bumps
    return Uncertainty(_array(covariance), None if bumps is None else _array(bumps))


def _between_sites(regression: Regression) -> NDArray | None:
    """The variance of a new site's shift at each node: the mean square of the known ones', and the prior's as one more.

    The shifts are only estimates, so each square includes its posterior variance.
    """
    sites = np.flatnonzero(regression.design.effect_of(SITE))
    if not len(sites):
        return None
    variances = regression.covariance().diagonal(dim1=1, dim2=2)
    squares = _array(regression.grid.to_nodes((regression.weights.square() + variances).T))[sites]
    shared, local = regression.site_variances()
    return (squares.sum(0) + shared + local) / (len(sites) + 1)


def _additive(regression: Regression, covariance: Tensor) -> Tensor:
    """A covariance without entries between terms, so that each term has its own share of the variance.

    Dependent covariates' errors largely cancel, so the shares are scaled to keep the training scans' total.
    """
    numbers = regression.design.term_numbers
    within_terms = covariance * regression.grid.tensor(numbers[:, None] == numbers)
    total = regression.variance_by_scan(covariance).sum(0)
    return within_terms * (total / regression.variance_by_scan(within_terms).sum(0))[:, None, None]


def location_predictor(fit: Fit, n_members: int, generator: np.random.Generator) -> Predictor:
    """level + unit * predictor, as one predictor."""
    regression = fit.location
    covariance = regression.predictive_covariance()
    if fit.structure.variances_add:
        covariance = _additive(regression, covariance)
    relative = _predictor(regression, n_members, generator)
    relative = replace(
        relative, uncertainty=_uncertainty(regression, covariance), between_sites=_between_sites(regression)
    )
    level_errors = np.zeros((n_members, len(fit.level)))
    if fit.grid.roughness is not None:  # the bumps' constants already carry the error of its smoothest waves
        fine_variance = fit.grid.roughness.fine_variance(fit.smoothed_level, n_coarse=fit.grid.n_bumps)
        level_errors = generator.standard_normal(level_errors.shape) * np.sqrt(fine_variance)
    return relative.scaled(_array(fit.unit)).shifted(_array(fit.level), level_errors)


def spread_predictor(fit: Fit, n_members: int, generator: np.random.Generator) -> Predictor:
    """The variance where variances add, and otherwise its logarithm."""
    regression = fit.spread
    relative = _predictor(regression, n_members, generator)
    covariance = regression.predictive_covariance()
    if not fit.structure.variances_add:
        uncertainty = _uncertainty(regression, covariance)
        relative = replace(relative, uncertainty=uncertainty, between_sites=_between_sites(regression))
        return relative.shifted(_array(fit.log_variance))

    relative = relative.shifted(np.full(len(relative.weights), VARIANCE_FLOOR))
    typical = VARIANCE_FLOOR + regression.functions @ regression.weights.T
    log_variance_error = regression.variance_by_scan(covariance).mean(0) / typical.square().mean(0)
    widening = regression.grid.to_nodes(log_variance_error).clamp(max=1)  # as Student's t widens a normal distribution
    return relative.scaled(_array(torch.exp(fit.log_variance + widening)))


def shape_predictors(fit: Fit, n_members: int, generator: np.random.Generator) -> dict[str, Predictor]:
    """Those of the skew and the tail."""
    assert fit.skew is not None
    assert fit.tail is not None
    return {"skew": _predictor(fit.skew, n_members, generator), "tail": _predictor(fit.tail, n_members, generator)}
