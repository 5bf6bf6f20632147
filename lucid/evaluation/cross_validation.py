"""Score an atlas on people that it has not seen."""

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from lucid import metrics
from lucid.atlas import Atlas
from lucid.data import Cohort
from lucid.splits import subject_folds


def row_scores(atlas: Atlas, cohort: Cohort) -> pd.DataFrame:
    """Each row's y, mean, log_prob and z: what `metrics.summary` takes."""
    X, y = cohort.X, cohort.y
    return pd.DataFrame({"y": y, "mean": atlas.predict(X), "log_prob": atlas.log_prob(X, y), "z": atlas.z_score(X, y)})


def by_landmark(atlas: Atlas, cohort: Cohort) -> pd.DataFrame:
    """MARPD, NLL and ECE, overall and at each landmark."""
    return metrics.summary(row_scores(atlas, cohort), cohort.landmark_rows())


def _fit(atlas: Atlas, cohort: Cohort) -> Atlas:
    return atlas.fit(cohort.X, cohort.y)


def cross_fit(atlas: Atlas, cohort: Cohort, n_folds: int = 5, n_jobs: int | None = None) -> list[tuple[Atlas, Cohort]]:
    """For each fold of subjects, a copy of the atlas fitted to everyone else, and that fold. Runs on joblib."""
    folds = subject_folds(cohort.table[cohort.subject], n_folds)
    fitted = Parallel(n_jobs)(delayed(_fit)(clone(atlas), cohort[folds != k]) for k in range(n_folds))
    return [(model, cohort[folds == k]) for k, model in enumerate(fitted)]


def cross_scores(atlas: Atlas, cohort: Cohort, n_folds: int = 5, n_jobs: int | None = None) -> pd.DataFrame:
    """`row_scores` of every row, in order, from the atlas that was fitted without its subject."""
    scores = pd.concat(row_scores(*pair) for pair in cross_fit(atlas, cohort, n_folds, n_jobs))
    by_fold = np.argsort(subject_folds(cohort.table[cohort.subject], n_folds), kind="stable")
    return scores.iloc[np.argsort(by_fold)]


def marginal_nll(atlas: Atlas, cohort: Cohort, name: str, dependence: bool = True) -> pd.Series:
    """The NLL of the normal marginal given one covariate, overall and at each landmark (the paper's Table 4)."""
    cohort = cohort[cohort.table[name].notna()]
    curves = atlas.marginal(name, cohort.table[name].unique(), cohort.positions, dependence)
    keys = [name, cohort.position] if cohort.position else [name]
    fit = cohort.table[keys].merge(curves, how="left", on=keys)
    y, groups = cohort.y.to_numpy(), {"overall": np.ones(len(fit), dtype=bool)} | cohort.landmark_rows()
    return pd.Series({key: metrics.gaussian_nll(y[k], fit["mean"][k], fit["std"][k]) for key, k in groups.items()})
