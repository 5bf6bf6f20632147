"""From a user's table to a fitted model of either architecture."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from lucid.atlas.family import FAMILIES
from lucid.atlas.lowrank.model import LowRankModel
from lucid.atlas.lowrank.screening import odd_covariates
from lucid.atlas.paper.model import PaperModel
from lucid.atlas.paper.training import Schedule
from lucid.atlas.schema import Rows, Schema, check_table, response
from lucid.atlas.tables import as_names
from lucid.checks import check_between, check_choice, check_count, listing, warn
from lucid.device import resolve_device, seeded
from lucid.splits import hold_back

if TYPE_CHECKING:
    from lucid.atlas.estimator import Atlas

ARCHITECTURES = ("lowrank", "paper")
MIN_PER_LABEL = 5

Model = LowRankModel | PaperModel


def build(schema: Schema, design: dict[str, Any], device: torch.device) -> Model:
    """An untrained model. `design` is saved with it, whatever `set_params` does later."""
    if design["architecture"] == "lowrank":
        return LowRankModel(schema, design["signs"], design["splines"])
    with seeded(design["seed"]):
        return PaperModel(schema, design["signs"], design["ties"], design["seed"]).to(device)


def _check_settings(atlas: "Atlas") -> None:
    check_choice("architecture", atlas.architecture, ARCHITECTURES)
    check_choice("family", atlas.family, FAMILIES)
    check_count("n_members", atlas.n_members, least=0)
    check_count("max_epochs", atlas.max_epochs)
    check_count("patience", atlas.patience)
    check_count("batch_size", 1 if atlas.batch_size is None else atlas.batch_size)
    check_between("learning_rate", atlas.learning_rate)
    check_between("validation_fraction", atlas.validation_fraction, 0, 1)
    if atlas.architecture == "paper" and atlas.family not in ("auto", "normal"):
        raise ValueError(f"architecture='paper' has only the normal family. Use the default for {atlas.family!r}.")


def _design(atlas: "Atlas", schema: Schema, rows: Rows, seed: int) -> dict[str, Any]:
    design = {
        "architecture": atlas.architecture,
        "seed": seed,
        "signs": schema.directions(atlas.monotonic, "monotonic"),
    }
    ties = atlas.monotonic_dependence or {}
    if not isinstance(ties, Mapping):
        raise ValueError(f"monotonic_dependence must look like {{'age': {{'height': +1}}}}, not {ties!r}.")
    schema.directions(dict.fromkeys(ties, 0), "monotonic_dependence")
    tied = [schema.directions(ties.get(name), "monotonic_dependence") for name in schema.names]
    if atlas.architecture == "lowrank":
        if ties:
            raise ValueError("monotonic_dependence constrains the paper's networks, so it needs architecture='paper'.")
        return design | {"splines": int(np.clip(round(2 * (rows.subject.max() + 1) ** 0.25), 6, 12))}
    if not schema.covariates or len(schema.positions) > 1 or any(x.levels for x in schema.positions):
        raise ValueError("architecture='paper' needs a covariate and at most one numeric position. Use the default.")
    return design | {"ties": tied}


def _check_spread(schema: Schema, rows: Rows, y: NDArray) -> None:
    """The response must vary. Labels share no scale, so it must vary at each of them."""
    if y.min() == y.max():
        raise ValueError("The response is constant throughout, so there is no spread to learn.")
    if schema.positions and schema.positions[0].levels:
        by_label = pd.DataFrame({"subject": rows.subject[rows.scan], "y": y}).groupby(rows.place)
        poor = (by_label["subject"].nunique() < MIN_PER_LABEL) | (by_label["y"].min() == by_label["y"].max())
        if poor.any():
            raise ValueError(
                f"Position {listing(schema.positions[0].decode(rows.x[poor, 0]))} has a constant response or fewer "
                f"than {MIN_PER_LABEL} subjects. Leave those rows out."
            )


def _encode(atlas: "Atlas", X: pd.DataFrame) -> tuple[Schema, Rows]:
    schema = Schema.learn(X, as_names(atlas.position), atlas.subject, atlas.visit, as_names(atlas.categorical))
    return schema, schema.rows(X, atlas.subject, atlas.visit, fitting=True)


def _without_odd_covariates(atlas: "Atlas", X: pd.DataFrame, schema: Schema, rows: Rows) -> tuple[Schema, Rows]:
    odd = odd_covariates(schema, rows)
    for k in np.flatnonzero(odd.any(0)):
        name, cells = schema.names[k], odd[rows.scan, k]
        warn(
            f"Column {name!r} holds {listing(X[name][cells].unique())} in row {listing(X.index[cells], 3)}, far from "
            f"all other people. It looks mistyped, and the fit treats those {cells.sum()} cells as empty."
        )
        X = X.assign(**{name: X[name].mask(cells)})
    return _encode(atlas, X) if odd.any() else (schema, rows)


def with_response(X: pd.DataFrame, target: Any) -> tuple[pd.DataFrame, NDArray]:
    """The rows that have a response, with a warning that counts the others."""
    if (empty := np.isnan(y := response(target, X))).all():
        raise ValueError("The response is empty throughout.")
    if not empty.any():
        return X, y
    warn(f"{empty.sum()} of {len(y)} rows have no response, and are left out of the fit.")
    return X[~empty], y[~empty]


class Fitted(NamedTuple):
    """What a fit leaves."""

    schema: Schema
    design: dict[str, Any]
    model: Model
    history: pd.DataFrame
    rows: Rows


def fit(atlas: "Atlas", X: pd.DataFrame, target: Any, seed: int) -> Fitted:
    """Check an atlas's settings and data, and fit its architecture."""
    _check_settings(atlas)
    check_table(X)
    (X, y), device = with_response(X, target), resolve_device(atlas.device)
    if atlas.family == "lognormal" and y.min() <= 0:
        raise ValueError(f"family='lognormal' needs a positive response, unlike in row {listing(X.index[y <= 0], 3)}.")
    schema, rows = _encode(atlas, X)
    if atlas.architecture == "lowrank":
        schema, rows = _without_odd_covariates(atlas, X, schema, rows)
    _check_spread(schema, rows, y)
    design = _design(atlas, schema, rows, seed)
    model = build(schema, design, device)
    if isinstance(model, PaperModel):
        size = atlas.batch_size or (1024 if schema.positions else 32)
        schedule = Schedule(atlas.max_epochs, atlas.patience, atlas.learning_rate, size, atlas.progress, seed)
        held = hold_back(rows.subject, atlas.validation_fraction, seed)
        return Fitted(schema, design, model, model.fit(rows, y, held, schedule), rows)
    if (odd := model.odd_responses(rows, y, seed, device)).any():
        warn(
            f"The response is {listing(y[odd], 3)} in row {listing(X.index[odd], 3)}, far from all others like it. "
            f"It looks mistyped, and is left out of the fit ({odd.sum()} of {len(y)} rows)."
        )
        rows, y = rows.select(~odd), y[~odd]
        _check_spread(schema, rows, y)
    return Fitted(schema, design, model, model.fit(rows, y, atlas.family, atlas.n_members, seed, device), rows)
