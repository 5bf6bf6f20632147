"""Section 3.4.1: an empty covariate c_k is filled by the g_i that is surest of it.

s = argmin_i g_i^v(c_i)[k, k],    c_k = g_s^m(c_s)[k]

In that section the paper swaps the letters i and k.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from lucid.atlas.columns import Column
from lucid.atlas.paper.dependence import Dependence


def _typical(column: Column) -> float:
    """The commonest category, or a standardised number's mean."""
    return float(np.argmax(column.shares)) if column.levels else 0.0


@torch.no_grad()
def impute(c: NDArray, columns: Sequence[Column], g: Sequence[Dependence], device: torch.device) -> NDArray:
    """A copy of c (scans, N) with its empty cells filled. A scan with no covariate at all gets typical values."""
    empty = np.isnan(c)
    filled = np.where(empty, [_typical(column) for column in columns], c)
    least_uncertainty = np.full(c.shape, np.inf)
    for i, g_i in enumerate(g):
        scans = np.flatnonzero(empty.any(1) & ~empty[:, i])
        guess = g_i.guess(torch.tensor(c[scans, i], dtype=torch.float32, device=device))
        value = guess.value.double().cpu().numpy()
        uncertainty = guess.uncertainty.double().cpu().numpy()
        is_surest = empty[scans] & (uncertainty < least_uncertainty[scans])
        filled[scans] = np.where(is_surest, value, filled[scans])
        least_uncertainty[scans] = np.where(is_surest, uncertainty, least_uncertainty[scans])
    for k, column in enumerate(columns):
        filled[empty[:, k], k] = column.snap(filled[empty[:, k], k])
    return filled
