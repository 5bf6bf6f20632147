"""The default atlas's speed, memory and distance from the truth. Run it on an otherwise idle machine.

python tests/benchmarks/speed.py airway      # against the paper's architecture, and mgcv if R has it
python tests/benchmarks/speed.py scaling     # ten times the scans or the positions, and ten million rows
python tests/benchmarks/speed.py responses   # 200 responses at once, against one by one
"""

import argparse
import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

from lucid import Atlas
from lucid.data import airway_truth, simulate_airway
from lucid.evaluation.cross_validation import row_scores

sys.path.append(str(Path(__file__).parents[2] / "notebooks"))
import atlas_baselines


def timed(function, *arguments):
    """The result, and the seconds of wall clock and of CPU that it took, child processes included."""

    def clocks():
        used = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return np.array([time.perf_counter(), sum(u.ru_utime + u.ru_stime for u in used)])

    start, result = clocks(), function(*arguments)
    return result, dict(zip(["seconds", "CPU seconds"], clocks() - start, strict=True))


def airway():
    """All methods get the same complete scans, and are scored on fresh children. Times include that scoring."""
    train, fresh = simulate_airway(n_children=210, seed=1), simulate_airway(n_children=400, seed=2).complete().thin(7)
    train.table["height"] = train.table["true_height"]
    methods = atlas_baselines.methods(Atlas(**train.roles, monotonic=train.monotonic, random_state=0))
    adaptive = Atlas(**train.roles, monotonic=train.monotonic, family="adaptive", random_state=0)
    best = airway_truth(fresh.table).logpdf(fresh.y).mean()
    methods["adaptive"] = lambda train, test: row_scores(clone(adaptive).fit(train.X, train.y), test)
    for name in ("default", "adaptive", "default, normal", "paper, no prior", "mgcv", "mgcv, log"):
        if name in methods:
            scores, cost = timed(methods[name], train, fresh)
            yield name, {"excess NLL": best - scores["log_prob"].mean(), **cost}


def profiles(scans, positions):
    rng = np.random.default_rng(0)
    age, x = rng.uniform(0, 18, scans), np.linspace(0, 1, positions)
    people = {
        "id": np.arange(scans),
        "age": age,
        "height": rng.normal(70 + 6 * age, 6),
        "weight": rng.normal(9 + 3 * age, 2),
    }
    X = pd.DataFrame({name: column.repeat(positions) for name, column in people.items()} | {"x": np.tile(x, scans)})
    level = 4 + np.sin(8 * x) / 2 + np.outer(people["height"] / 100, 1 + x) + rng.normal(0, 0.15, (scans, 1))
    return X, np.exp(rng.normal(level, 0.15)).ravel()


def fit_in_fresh_process(scans, positions):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)

    atlas = Atlas(position="x", subject="id", monotonic={"age": 1, "height": 1}, random_state=0)
    atlas.fit(*profiles(30, 5))  # the first call loads libraries
    idle = peak()
    _, cost = timed(atlas.fit, *profiles(scans, positions))
    return cost | {"peak GB": peak(), "GB above idle": peak() - idle}


def scaling():
    for scans, positions in [(210, 500), (2100, 500), (210, 5000), (20_000, 500)]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield (
                f"{scans} scans of {positions} positions",
                pool.submit(fit_in_fresh_process, scans, positions).result(),
            )


def responses():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {"age": rng.uniform(20, 80, 1000), "volume": rng.normal(size=1000), "sex": rng.choice(["F", "M"], 1000)}
    )
    trends = np.c_[(people["age"] / 60) ** 2, people["volume"] / 2, people["sex"] == "F"] @ rng.normal(size=(3, 200))
    Y = (10 + trends + rng.normal(size=trends.shape)) * rng.lognormal(0, 2, 200)
    X = people.reset_index().merge(pd.DataFrame({"region": [f"region {k}" for k in range(200)]}), how="cross")
    yield "at once", timed(Atlas(position="region", subject="index", random_state=0).fit, X, Y.ravel())[1]
    yield "one by one", timed(lambda: [Atlas(random_state=0).fit(people, y) for y in Y.T])[1]


if __name__ == "__main__":
    experiments = {function.__name__: function for function in (airway, scaling, responses)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    experiment, rows = parser.parse_args().experiment, {}
    warnings.filterwarnings("ignore", ".*outside the training range")
    for name, row in experiments[experiment]():
        rows[name] = row
        pd.DataFrame(rows).T.round(4).to_csv(f"outputs/reference/speed_{experiment}.csv")
    print(pd.DataFrame(rows).T.round(3))
