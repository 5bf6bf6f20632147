"""Two readings of one covariate: its own effect (LucidAtlas, section 3.2.2), and its marginal (section 3.4).

They differ by what the covariate says about the others (Eq. 6).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from lucid.atlas.architecture import Architecture, Given
from lucid.atlas.columns import Column
from lucid.atlas.distribution import central_z
from lucid.atlas.family import Moments
from lucid.atlas.schema import Schema, encode


class Sweep(NamedTuple):
    """The values of one covariate at which the atlas is read."""

    i: int
    column: Column
    table: pd.DataFrame  # in the user's units
    values: NDArray  # in the model's
    given: Given

    @classmethod
    def of(cls, schema: Schema, name: str, values: ArrayLike, given: Mapping[str, Any] | None = None) -> Self:
        """Check and encode what the user asked for."""
        i = schema.index(name)
        column = schema.covariates[i]
        table = pd.DataFrame({name: np.ravel(values)})
        if table.empty or table[name].isna().any():
            raise ValueError(f"Give at least one value of {name!r}, and no empty ones.")
        return cls(i, column, table, encode([column], table)[:, 0], _encode_given(schema, name, given))


def _encode_given(schema: Schema, name: str, given: Mapping[str, Any] | None) -> Given:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or any(np.ndim(value) or pd.isna(value) for value in given.values()):
        raise ValueError(f"given must map other covariates to one value each, as in {{'sex': 'F'}}, not {given!r}.")
    if name in given:
        raise ValueError(f"given must name other covariates than {name!r}.")
    numbers = [schema.index(other) for other in given]
    (values,) = encode([schema.covariates[k] for k in numbers], pd.DataFrame([given]))
    return dict(zip(numbers, values.tolist(), strict=True))


def _average(model: Architecture, i: int, column: Column, x: NDArray) -> NDArray:
    """A term's mean and variance (2, places), averaged over the training scans."""
    return np.array(column.shares) @ np.stack(model.term(i, np.array(column.values), x, {}))


def effect(model: Architecture, sweep: Sweep, x: NDArray, band: float | None) -> dict[str, NDArray]:
    """The centred terms f_i^m and f_i^v, each as (values, places), and the ends of their confidence bands if asked."""
    column = sweep.column
    term = np.stack(model.term(sweep.i, sweep.values, x, sweep.given))
    centred = term - _average(model, sweep.i, column, x)[:, None]
    results = dict(zip(Moments._fields, centred, strict=True))
    if band is None:
        return results
    terms = np.array(model.ensemble_terms(sweep.i, sweep.values, x, sweep.given))
    averages = np.array(column.shares) @ np.array(model.ensemble_terms(sweep.i, np.array(column.values), x, {}))
    standard_errors = (terms - averages[:, :, None]).std(0, ddof=1)
    for name, standard_error in zip(Moments._fields, standard_errors, strict=True):
        results[f"{name}_lower"] = results[name] - central_z(band) * standard_error
        results[f"{name}_upper"] = results[name] + central_z(band) * standard_error
    return results


def intercept(model: Architecture, columns: list[Column], x: NDArray) -> Moments:
    """What the centred effects are added to: the constant, plus each term's average over the training scans."""
    averages = [_average(model, i, column, x) for i, column in enumerate(columns)]
    return Moments(*sum(averages, np.stack(model.constant(x))))


def draw_covariates(model: Architecture, sweep: Sweep, dependence: bool, normal: NDArray) -> NDArray:
    """The covariates of L people at each value of c_i, as (values, L, N), from standard normal numbers (L, N + 2).

    All values share those numbers, which keeps curves smooth. Without `dependence` the people are drawn from the whole
    population whatever the value, so the result is (1, L, N).
    """
    for_the_others = normal[:, :-1]
    if dependence:
        return model.draw(sweep.i, sweep.values, for_the_others[None], sweep.given)
    if sweep.given:
        return model.draw(sweep.i, np.array([np.nan]), for_the_others[None], sweep.given)
    # p(c) = p(c_i) p(c | c_i): first a value of c_i from its training distribution, and then the others given that.
    edges = ndtri(np.cumsum(sweep.column.shares)[:-1])
    drawn_values = np.array(sweep.column.values)[np.searchsorted(edges, normal[:, -1])]
    return model.draw(sweep.i, drawn_values, for_the_others[:, None], {}).swapaxes(0, 1)
