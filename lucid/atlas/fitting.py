"""From an atlas's settings and a user's table to a fitted model of either architecture."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import torch
from numpy.typing import NDArray

from lucid.atlas.architecture import Architecture
from lucid.atlas.lowrank import fitting as lowrank
from lucid.atlas.lowrank.model import LowRankModel
from lucid.atlas.paper import fitting as paper
from lucid.atlas.paper.model import PaperModel
from lucid.atlas.paper.training import Schedule
from lucid.atlas.rows import Rows
from lucid.atlas.schema import Schema
from lucid.atlas.screening import odd_covariates
from lucid.atlas.tables import as_names, with_response
from lucid.checks import LISTED_ROWS, check_between, check_choice, check_count, listing, warn
from lucid.device import resolve_device
from lucid.splits import hold_back

if TYPE_CHECKING:
    from lucid.atlas.estimator import Atlas

ARCHITECTURES: dict[str, type[Architecture]] = {LowRankModel.name: LowRankModel, PaperModel.name: PaperModel}
MIN_SUBJECTS_PER_LABEL = 5  # each label has a level and a spread of its own to learn


class Fitted(NamedTuple):
    """What a fit leaves."""

    schema: Schema
    rows: Rows
    model: Architecture
    history: pd.DataFrame


def _check_settings(atlas: "Atlas") -> None:
    check_choice("architecture", atlas.architecture, ARCHITECTURES)
    check_choice("family", atlas.family, lowrank.FAMILIES)
    check_count("n_members", atlas.n_members, least=0)
    check_count("max_epochs", atlas.max_epochs)
    check_count("patience", atlas.patience)
    if atlas.batch_size is not None:
        check_count("batch_size", atlas.batch_size)
    check_between("learning_rate", atlas.learning_rate)
    check_between("validation_fraction", atlas.validation_fraction, 0, 1)
    if atlas.architecture == "paper" and atlas.family not in ("auto", "normal"):
        raise ValueError(f"architecture='paper' has only the normal family. Use the default for {atlas.family!r}.")


def _dependence_signs(atlas: "Atlas", schema: Schema) -> list[list[int]]:
    """`monotonic_dependence` as a matrix, whose entry [i][k] is the prior on c_k given c_i."""
    priors = atlas.monotonic_dependence or {}
    if not isinstance(priors, Mapping):
        raise ValueError(f"monotonic_dependence must look like {{'age': {{'height': +1}}}}, not {priors!r}.")
    schema.directions(dict.fromkeys(priors, 0), "monotonic_dependence")  # checks the names of the given covariates
    return [schema.directions(priors.get(name), "monotonic_dependence") for name in schema.names]


def _check_spread(schema: Schema, rows: Rows, y: NDArray) -> None:
    """The response must vary. Labels share no scale, so it must vary at each of them."""
    if y.min() == y.max():
        raise ValueError("The response is constant throughout, so there is no spread to learn.")
    if not schema.has_labels:
        return
    by_label = pd.DataFrame({"subject": rows.subject[rows.scan], "y": y}).groupby(rows.place)
    is_rare = by_label["subject"].nunique() < MIN_SUBJECTS_PER_LABEL
    is_constant = by_label["y"].min() == by_label["y"].max()
    labels = schema.positions[0].decode(rows.x[is_rare | is_constant, 0])
    if len(labels):
        raise ValueError(
            f"Position {listing(labels)} has a constant response or fewer "
            f"than {MIN_SUBJECTS_PER_LABEL} subjects. Leave those rows out."
        )


def _encode(atlas: "Atlas", X: pd.DataFrame) -> tuple[Schema, Rows]:
    schema = Schema.learn(X, as_names(atlas.position), atlas.subject, atlas.visit, as_names(atlas.categorical))
    return schema, schema.rows(X, atlas.subject, atlas.visit, fitting=True)


def _encode_without_odd_covariates(atlas: "Atlas", X: pd.DataFrame) -> tuple[Schema, Rows]:
    schema, rows = _encode(atlas, X)
    odd = odd_covariates(schema, rows)
    if not odd.any():
        return schema, rows
    for name, odd_scans in zip(schema.names, odd.T, strict=True):
        if odd_scans.any():
            cells = odd_scans[rows.scan]
            warn(
                f"Column {name!r} holds {listing(X[name][cells].unique())} in row "
                f"{listing(X.index[cells], LISTED_ROWS)}, far from all other people. "
                f"It looks mistyped, and the fit treats those {cells.sum()} cells as empty."
            )
            X = X.assign(**{name: X[name].mask(cells)})
    return _encode(atlas, X)


def _fit_lowrank(atlas: "Atlas", X: pd.DataFrame, y: NDArray, seed: int, device: torch.device) -> Fitted:
    if atlas.family == "lognormal" and y.min() <= 0:
        faulty = listing(X.index[y <= 0], LISTED_ROWS)
        raise ValueError(f"family='lognormal' needs a positive response, unlike in row {faulty}.")
    schema, rows = _encode_without_odd_covariates(atlas, X)
    _check_spread(schema, rows, y)
    signs = schema.directions(atlas.monotonic, "monotonic")
    _dependence_signs(atlas, schema)
    if atlas.monotonic_dependence:
        raise ValueError("monotonic_dependence constrains the paper's networks, so it needs architecture='paper'.")

    fitter = lowrank.Fitter(schema, signs, rows.n_subjects, seed, device)
    odd = fitter.odd_responses(rows, y)
    if odd.any():
        warn(
            f"The response is {listing(y[odd], LISTED_ROWS)} in row {listing(X.index[odd], LISTED_ROWS)}, far from all "
            f"others like it. It looks mistyped, and is left out of the fit ({odd.sum()} of {len(y)} rows)."
        )
        rows = rows.select(~odd)
        y = y[~odd]
        _check_spread(schema, rows, y)
    model, history = fitter.fit(rows, y, atlas.family, atlas.n_members)
    return Fitted(schema, rows, model, history)


def _fit_paper(atlas: "Atlas", X: pd.DataFrame, y: NDArray, seed: int, device: torch.device) -> Fitted:
    schema, rows = _encode(atlas, X)
    _check_spread(schema, rows, y)
    priors = paper.Priors(schema.directions(atlas.monotonic, "monotonic"), _dependence_signs(atlas, schema))
    if not schema.covariates or len(schema.positions) > 1 or schema.has_labels:
        raise ValueError("architecture='paper' needs a covariate and at most one numeric position. Use the default.")

    default_batch_size = paper.BATCH_SIZE_WITH_POSITION if schema.positions else paper.BATCH_SIZE
    schedule = Schedule(
        max_epochs=atlas.max_epochs,
        patience=atlas.patience,
        learning_rate=atlas.learning_rate,
        batch_size=atlas.batch_size or default_batch_size,
        progress=atlas.progress,
        seed=seed,
    )
    is_validation = hold_back(rows.subject, atlas.validation_fraction, seed)
    model, history = paper.fit(schema, priors, rows, y, is_validation, schedule, device)
    return Fitted(schema, rows, model, history)


def fit(atlas: "Atlas", X: pd.DataFrame, target: Any, seed: int) -> Fitted:
    """Check an atlas's settings and data, and fit its architecture."""
    _check_settings(atlas)
    X, y = with_response(X, target)
    device = resolve_device(atlas.device)
    if atlas.architecture == "paper":
        return _fit_paper(atlas, X, y, seed, device)
    return _fit_lowrank(atlas, X, y, seed, device)
