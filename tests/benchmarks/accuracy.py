"""Cross-validated accuracy of the atlas on OASIS and the spinal cord. docs/results.md gives the protocol.

python tests/benchmarks/accuracy.py oasis --architecture paper
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from lucid import Atlas, metrics
from lucid.data import load_cohort
from lucid.evaluation.cross_validation import cross_fit, marginal_nll, row_scores
from lucid.splits import subject_folds


def nll_alone(cohort, covariate, seed):
    """The yardstick for a marginal: a normal atlas of that one covariate, on the same folds and rows."""
    folds, names = subject_folds(cohort.table[cohort.subject]), [covariate, *cohort.scan_keys]
    prior = {name: sign for name, sign in cohort.monotonic.items() if name == covariate}
    atlas, log_probs = Atlas(**cohort.roles, monotonic=prior, family="normal", random_state=seed), []
    for k in range(5):
        train, test = cohort[(folds != k) & cohort.table[covariate].notna()], cohort[folds == k].complete()
        log_probs.append(atlas.fit(train.X[names], train.y).log_prob(test.X, test.y))
    return -np.concatenate(log_probs).mean()


def one_seed(name, architecture, family, seed):
    cohort = load_cohort(name)
    atlas = Atlas(
        **cohort.roles, monotonic=cohort.monotonic, architecture=architecture, family=family, random_state=seed
    )
    start = time.perf_counter()
    folds = [(model, fold.complete()) for model, fold in cross_fit(atlas, cohort)]
    seconds = (time.perf_counter() - start) / len(folds)
    shift = np.log(cohort.y.std()) if name == "oasis" else 0  # puts the NLL on the paper's scale
    scores = pd.concat(row_scores(*pair) for pair in folds)
    result = metrics.summary(scores).loc["overall"].to_dict() | {"seconds a fit": seconds}
    result["NLL"] -= shift

    forecasts = []
    for model, fold in folds:
        before, after = fold.visit_pairs()
        keep = after.table["study"] == "longitudinal" if name == "oasis" else after.table["wave"] == 2
        before, after = before[keep], after[keep]
        forecasts.append(model.individualize(before.X, before.y, after.X).assign(y=after.y, last=before.y))
    visits = pd.concat(forecasts)
    result["next visit rows"] = len(visits)
    result["last value MARPD"] = metrics.marpd(visits["y"], visits["last"])
    result["next visit MARPD"] = metrics.marpd(visits["y"], visits["mean"])
    result["next visit 90% coverage"] = visits["y"].between(visits["lower"], visits["upper"]).mean()

    for covariate in cohort.covariates if name == "oasis" else ():
        parts = [marginal_nll(model, fold, covariate)["overall"] * len(fold.table) for model, fold in folds]
        result[f"marginal NLL, {covariate}"] = sum(parts) / len(scores) - shift
        if architecture == "lowrank":
            result[f"NLL of an atlas of {covariate} alone"] = nll_alone(cohort, covariate, seed) - shift
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=["oasis", "spinal_cord"])
    parser.add_argument("--architecture", default=Atlas().architecture)
    parser.add_argument("--family", default=Atlas().family)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*outside the training range")
    name = options.architecture if options.family == "auto" else options.family
    results = {}
    for seed in range(options.seeds):
        results[f"seed {seed}"] = one_seed(options.dataset, options.architecture, options.family, seed)
        table = pd.DataFrame(results).assign(mean=lambda t: t.mean(axis=1)).round(4)
        table.to_csv(Path("outputs/reference") / f"accuracy_{options.dataset}_{name}.csv")
    print(table)
