"""Two readings of one covariate: its own effect (LucidAtlas, section 3.2.2), and its marginal (section 3.4).

They differ by what the covariate says about the others (Eq. 6).
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from lucid.atlas.architecture import Architecture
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

    @classmethod
    def of(cls, schema: Schema, name: str, values: ArrayLike) -> Self:
        """Check and encode what the user asked for."""
        i = schema.index(name)
        column = schema.covariates[i]
        table = pd.DataFrame({name: np.ravel(values)})
        if table.empty or table[name].isna().any():
            raise ValueError(f"Give at least one value of {name!r}, and no empty ones.")
        return cls(i, column, table, encode([column], table)[:, 0])


def _centred(term: NDArray, column: Column) -> NDArray:
    """A term (..., values, places) minus its average over the training scans. It ends in the column's own values."""
    n_asked = term.shape[-2] - len(column.values)
    average = np.array(column.shares) @ term[..., n_asked:, :]
    return term[..., :n_asked, :] - average[..., None, :]


def effect(model: Architecture, sweep: Sweep, x: NDArray, band: float | None) -> dict[str, NDArray]:
    """The centred terms f_i^m and f_i^v, each as (values, places), and the ends of their confidence bands if asked."""
    column = sweep.column
    values = np.concatenate([sweep.values, column.values])
    term = model.term(sweep.i, values, x)
    results = {name: _centred(part, column) for name, part in term._asdict().items()}
    if band is None:
        return results
    ensemble = model.ensemble_term(sweep.i, values, x)
    for name, members in ensemble._asdict().items():
        standard_error = _centred(members, column).std(0, ddof=1)
        half_width = central_z(band) * standard_error
        results[f"{name}_lower"] = results[name] - half_width
        results[f"{name}_upper"] = results[name] + half_width
    return results


def intercept(model: Architecture, columns: list[Column], x: NDArray) -> Moments:
    """What the centred effects are added to: the constant, plus each term's average over the training scans."""
    mean, variance = model.constant(x)
    for i, column in enumerate(columns):
        term = model.term(i, np.array(column.values), x)
        shares = np.array(column.shares)
        mean = mean + shares @ term.mean
        variance = variance + shares @ term.variance
    return Moments(mean, variance)


def draw_covariates(model: Architecture, sweep: Sweep, dependence: bool, normal: NDArray) -> NDArray:
    """The covariates of L people at each value of c_i, as (values, L, N), from standard normal numbers (L, N + 2).

    All values share those numbers, which keeps curves smooth. Without `dependence` the people are drawn from the whole
    population whatever the value, so the result is (1, L, N).
    """
    for_the_others = normal[:, :-1]
    if dependence:
        return model.draw(sweep.i, sweep.values, for_the_others[None])
    # p(c) = p(c_i) p(c | c_i): first a value of c_i from its training distribution, and then the others given that.
    edges = ndtri(np.cumsum(sweep.column.shares)[:-1])
    drawn_values = np.array(sweep.column.values)[np.searchsorted(edges, normal[:, -1])]
    return model.draw(sweep.i, drawn_values, for_the_others[:, None]).swapaxes(0, 1)
