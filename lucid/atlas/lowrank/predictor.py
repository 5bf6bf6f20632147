"""A function of covariates and position that is a short sum of products: f(c, x) = sum_r a_r(c) b_r(x)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lucid.atlas.lowrank.splines import Basis
from lucid.atlas.rows import Rows

ROWS_AT_ONCE = 2**14  # keeps the functions and weights of a batch within the processor's cache


@dataclass(frozen=True, eq=False)
class Predictor:
    """The functions a_r, and the values of the b_r at the nodes: those of the fit, and of its bootstrap ensemble."""

    basis: Basis
    weights: NDArray  # (nodes, R)
    ensemble: NDArray  # (members, nodes, R)

    def term(self, i: int, values: NDArray, interpolation: sparse.csr_array, weights: NDArray) -> NDArray:
        """Covariate i's part (values, places), under the fit's `weights` or a member's."""
        weights_at_places = interpolation @ weights[:, self.basis.covariate == i]
        return self.basis.functions[i](values) @ weights_at_places.T


def at_rows(functions: NDArray, weights: NDArray, rows: Rows) -> NDArray:
    """Each row's sum over r, from functions (scans, R) and weights (places, R)."""
    result = np.empty(len(rows.scan))
    for start in range(0, len(result), ROWS_AT_ONCE):
        batch = slice(start, start + ROWS_AT_ONCE)
        result[batch] = np.einsum("nr,nr->n", functions[rows.scan[batch]], weights[rows.place[batch]])
    return result
