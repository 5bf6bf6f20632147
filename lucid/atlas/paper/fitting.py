"""Train the paper's model: first the g_i, which then impute the empty covariates, and then the f_i."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from lucid.atlas.paper.dependence import Dependence
from lucid.atlas.paper.imputation import impute
from lucid.atlas.paper.model import Networks, PaperModel, Priors
from lucid.atlas.paper.networks import DEFAULT_SIZES, AdditiveTerms, gaussian_nll
from lucid.atlas.paper.training import Losses, Schedule, train
from lucid.atlas.rows import Rows
from lucid.atlas.schema import Schema

BATCH_SIZE = 32  # section S.5, for OASIS
BATCH_SIZE_WITH_POSITION = 1024  # section S.5, for the airway
DEPENDENCE_STEPS_PER_EPOCH = 16  # a g_i is simple, so a large cohort gets larger batches instead of more steps
MONTE_CARLO_DRAWS = 4096  # L; an average's error is then 1/64 of the draws' standard deviation


def _indices(marked: NDArray, device: torch.device) -> Tensor:
    return torch.tensor(np.flatnonzero(marked), device=device)


def _train_dependence(
    g_i: Dependence, c: NDArray, is_validation: NDArray, schedule: Schedule, device: torch.device
) -> None:
    """Train g_i on the scans that have c_i."""
    has_c_i = np.isfinite(c[:, g_i.i])
    training = has_c_i & ~is_validation
    validation = has_c_i & is_validation
    # A covariate that is nearly always empty may have no scan on one side, which then takes them all.
    training_scans = _indices(training if training.any() else has_c_i, device)
    validation_scans = _indices(validation if validation.any() else has_c_i, device)
    covariates = torch.tensor(c, dtype=torch.float32, device=device)

    def loss(scans: Tensor) -> Tensor:
        return g_i.nll(covariates[scans])

    batch_size = max(BATCH_SIZE, len(training_scans) // DEPENDENCE_STEPS_PER_EPOCH)
    label = f"g({g_i.columns[g_i.i].name})"
    train(g_i, loss, training_scans, validation_scans, replace(schedule, batch_size=batch_size), label)


def _train_terms(
    f: AdditiveTerms, rows: Rows, y: NDArray, is_validation: NDArray, schedule: Schedule, device: torch.device
) -> list[Losses]:
    """Minimise Eq. 4 over all rows, whose empty covariates have been imputed."""
    c = torch.tensor(rows.c, dtype=torch.float32, device=device)
    x = torch.tensor(rows.x, dtype=torch.float32, device=device)
    response = torch.tensor(y, dtype=torch.float32, device=device)
    scan = torch.tensor(rows.scan, device=device)
    place = torch.tensor(rows.place, device=device)

    def loss(batch: Tensor) -> Tensor:
        mean, variance = f(c[scan[batch]], x[place[batch]])
        return gaussian_nll(response[batch], mean, variance)

    training_rows = _indices(~is_validation[rows.scan], device)
    validation_rows = _indices(is_validation[rows.scan], device)
    return train(f, loss, training_rows, validation_rows, schedule, "terms")


def fit(
    schema: Schema,
    priors: Priors,
    rows: Rows,
    y: NDArray,
    is_validation: NDArray,
    schedule: Schedule,
    device: torch.device,
) -> tuple[PaperModel, pd.DataFrame]:
    """The trained model, and the losses of its f_i by epoch. `is_validation` marks the scans that stop the training."""
    columns = schema.covariates
    networks = Networks(schema, priors, DEFAULT_SIZES, schedule.seed).to(device)
    for g_i in networks.g:
        _train_dependence(g_i, rows.c, is_validation, schedule, device)

    complete_rows = replace(rows, c=impute(rows.c, columns, networks.g, device))
    y_mean = float(y.mean())
    y_std = float(y.std())
    losses = _train_terms(networks.f, complete_rows, (y - y_mean) / y_std, is_validation, schedule, device)
    history = pd.DataFrame(losses).rename_axis("epoch") + np.log(y_std)  # as densities of y in its own units

    # A column for each covariate. The two further ones serve `Architecture`'s other ways to draw, and no equation here.
    points = np.random.default_rng(schedule.seed).standard_normal((MONTE_CARLO_DRAWS, len(columns) + 2))
    return PaperModel(columns, priors, DEFAULT_SIZES, networks, y_mean, y_std, points, device), history
