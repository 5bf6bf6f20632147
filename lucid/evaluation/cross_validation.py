"""Score an atlas on people that it was not fitted to."""

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from lucid.atlas.estimator import Atlas
from lucid.atlas.tables import response
from lucid.data.cohort import Cohort
from lucid.metrics import gaussian_nll, summary
from lucid.splits import subject_folds


def row_scores(atlas: Atlas, cohort: Cohort) -> pd.DataFrame:
    """Each row's y, mean, log_prob and z, indexed as the cohort's table is: what `metrics.summary` takes.

    Any model with an atlas's `predict`, `log_prob` and `z_score` can be scored.
    """
    X = cohort.X
    y = cohort.y
    if type(atlas) is Atlas:  # not a subclass or a wrapper, whose three methods may differ from its distribution
        predicted = atlas.distribution(X)
        values = response(y, X)
        scores = {"mean": predicted.mean, "log_prob": predicted.log_prob(values), "z": predicted.z_score(values)}
    else:
        scores = {"mean": atlas.predict(X), "log_prob": atlas.log_prob(X, y), "z": atlas.z_score(X, y)}
    return pd.DataFrame({"y": y, **scores})


def by_landmark(atlas: Atlas, cohort: Cohort) -> pd.DataFrame:
    """MARPD, NLL and ECE, overall and at each landmark."""
    return summary(row_scores(atlas, cohort), cohort.landmark_rows())


def cross_fit(atlas: Atlas, cohort: Cohort, n_folds: int = 5, n_jobs: int | None = None) -> list[tuple[Atlas, Cohort]]:
    """For each fold of subjects, a copy of the atlas fitted to everyone else, and that fold.

    The folds are those of `lucid.splits.subject_folds`. The fits run on joblib, `n_jobs` at a time.
    """
    folds = subject_folds(cohort.table[cohort.subject], n_folds)
    jobs = (delayed(_fit)(clone(atlas), cohort[folds != fold]) for fold in range(n_folds))
    fitted = Parallel(n_jobs)(jobs)
    return [(model, cohort[folds == fold]) for fold, model in enumerate(fitted)]


def _fit(atlas: Atlas, cohort: Cohort) -> Atlas:
    return atlas.fit(cohort.X, cohort.y)


def cross_scores(atlas: Atlas, cohort: Cohort, n_folds: int = 5, n_jobs: int | None = None) -> pd.DataFrame:
    """`row_scores` of every row, in order, from the atlas that was fitted without its subject.

    >>> from lucid.data import simulate_toy
    >>> toy = simulate_toy("exact", n=200).assign(id=range(200))
    >>> cohort = Cohort(title="Toy", table=toy, response="y", covariates=["c1"], subject="id")
    >>> scores = cross_scores(Atlas(**cohort.roles, random_state=0), cohort, n_folds=2)
    >>> list(scores), scores["y"].equals(cohort.y)
    (['y', 'mean', 'log_prob', 'z'], True)
    """
    fits = cross_fit(atlas, cohort, n_folds, n_jobs)
    scores = pd.concat([row_scores(model, held_out) for model, held_out in fits])
    # The scores come fold by fold. They go back by position, since a table's index may repeat a label.
    folds = subject_folds(cohort.table[cohort.subject], n_folds)
    original_rows = np.argsort(folds, kind="stable")
    return scores.iloc[np.argsort(original_rows)]


def marginal_nll(atlas: Atlas, cohort: Cohort, name: str, dependence: bool = True) -> pd.Series:
    """The NLL of the normal marginal given one covariate, overall and at each landmark (the paper's Table 4).

    Each row is scored under the mean and std that `Atlas.marginal` gives for its value of `name`, at its position.
    Rows without that covariate are left out.
    """
    cohort = cohort[cohort.table[name].notna()]
    curves = atlas.marginal(name, cohort.table[name].unique(), cohort.positions, dependence)
    keys = [name, cohort.position] if cohort.position else [name]
    marginals = cohort.table[keys].merge(curves, how="left", on=keys)
    y = cohort.y.to_numpy()
    mean = marginals["mean"].to_numpy()
    std = marginals["std"].to_numpy()

    groups = {"overall": np.ones(len(y), dtype=bool), **cohort.landmark_rows()}
    return pd.Series({group: gaussian_nll(y[rows], mean[rows], std[rows]) for group, rows in groups.items()})
