"""Splits by subject, so that nobody is on both sides.

A subject's side depends on the ids alone, and not on the order of the rows or how many each subject has.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray


def subject_folds(subjects: ArrayLike, n_folds: int = 5) -> NDArray:
    """Each row's fold: its subject's place among the ids sorted as text, modulo `n_folds`.

    >>> subject_folds([2, 10, 2, 1], n_folds=2)
    array([0, 1, 0, 0])
    """
    places, _ = pd.factorize(pd.Series(subjects).astype(str), sort=True)
    return places % n_folds


def hold_back(subjects: ArrayLike, fraction: float, seed: int) -> NDArray:
    """Mark the rows of a random `fraction` of the subjects: at least one, and never all.

    >>> int(hold_back(["a", "a", "b", "b", "c", "c"], 1 / 3, seed=0).sum())
    2
    """
    places, ids = pd.factorize(pd.Series(subjects), sort=True)
    n_held = max(round(fraction * len(ids)), 1)
    n_held = min(n_held, len(ids) - 1)
    shuffled = np.random.default_rng(seed).permutation(len(ids))
    return np.isin(places, shuffled[:n_held])
