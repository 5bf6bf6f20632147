"""The atlas's centiles, beside gamlss and PCNtoolkit on their own examples. Run it on an otherwise idle machine.

python tests/benchmarks/centiles.py growth       # three growth tables, against gamlss
python tests/benchmarks/centiles.py fcon1000     # 181 brain measures, against PCNtoolkit
python tests/benchmarks/centiles.py sites        # coverage at a site that is left out, then adapted to
python tests/benchmarks/centiles.py bands        # how often the bands of the simulated airway hold the true centiles
python tests/benchmarks/centiles.py covariates   # the time for 40 covariates, against 10

The growth tables are read from LUCID_DATA (docs/data.md). Set OMP_NUM_THREADS=1, so that no method's CPU seconds
include threads that wait. The peers are installed apart from lucid: gamlss in R, and pcntoolkit in any Python.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from lucid import Atlas
from lucid.data import airway_truth, load_cohort, simulate_airway
from lucid.data.simulated.airway_anatomy import CM_PER_M, median_bmi, median_height
from lucid.io.download import local_folder

HERE = Path(__file__).parent
N_FOLDS = 5  # a row's fold is its number modulo this
Z_95 = special.ndtri(0.975)

GROWTH_TABLES = ("Dutch boys' BMI", "NHANES weight", "NHANES height")
N_AGE_BANDS = 6  # within each sex

SMALLEST_SITE = "Pittsburgh"  # its three people are left out
THICKNESS_STRIDE = 4  # every fourth thickness is scored, which keeps the peer's run short
BLR_SETUPS = (  # as centiles_pcntoolkit.py names them
    "BLR",
    "warped BLR",
    "BLR, one variance for all batches",
    "warped BLR, one variance for all batches",
    "warped BLR of the tutorial",
)

MIN_SITE_SIZE = 40
N_CONTROLS = 20

BAND_CENTILES = (0.05, 0.5, 0.95)
BAND_AGES = np.linspace(0.5, 18, 40)
N_BAND_SEEDS = 20

COVARIATE_COUNTS = (10, 40)
N_PEOPLE = 200


def make_atlas(family, by=None, site=None, **settings):
    """Under any family but "adaptive", `by` and `site` are given no role, and are categorical covariates."""
    if family == "adaptive":
        settings |= {"by": by, "site": site}
    return Atlas(family=family, device="cpu", random_state=0, **settings)


def timed_fit(atlas, X, y):
    """Fit the atlas, and return the CPU seconds."""
    start = time.process_time()
    atlas.fit(X, y)
    return time.process_time() - start


def warm_up(family):
    """The first fit loads libraries, which is timed for no method."""
    age = np.linspace(0, 1, 50)
    make_atlas(family).fit(pd.DataFrame({"age": age}), np.random.default_rng(0).normal(age))


# Growth tables


def growth_table(name):
    """Age in years, sex, the response y, and fold."""
    folder = local_folder("growth")
    if folder is None:
        sys.exit("Set LUCID_DATA to a folder that has the growth tables in growth/, as docs/data.md says.")
    if name == "Dutch boys' BMI":
        boys = pd.read_csv(folder / "dutch_boys_bmi.csv")
        table = pd.DataFrame({"age": boys["age"], "sex": "M", "y": boys["bmi"]})
    else:
        children = pd.read_csv(folder / "nhanes_children.csv")
        age = (children["age_months"] + 0.5) / 12
        table = pd.DataFrame({"age": age, "sex": children["sex"], "y": children[name.removeprefix("NHANES ")]})
    table = table.dropna(subset=["age", "y"], ignore_index=True)
    return table.assign(fold=table.index % N_FOLDS)


def growth_by_lucid(table, family):
    """Each row's held-out log density and z-score, and the CPU seconds of all the fits."""
    by = "sex" if table["sex"].nunique() > 1 else None
    X = table[["age", by]] if by else table[["age"]]
    scores = pd.DataFrame(np.nan, index=table.index, columns=["log_prob", "z"])
    seconds = 0
    for fold in range(N_FOLDS):
        held_out = table["fold"] == fold
        atlas = make_atlas(family, by=by)
        seconds += timed_fit(atlas, X[~held_out], table["y"][~held_out])
        scores.loc[held_out, "log_prob"] = atlas.log_prob(X[held_out], table["y"][held_out])
        scores.loc[held_out, "z"] = atlas.z_score(X[held_out], table["y"][held_out])
    return scores, seconds


def growth_by_gamlss(table, rscript):
    """As `growth_by_lucid`."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / name for name in ("table.csv", "scores.csv", "seconds.csv")]
        table_file, scores_file, seconds_file = files
        table.to_csv(table_file, index=False)
        subprocess.run([rscript, HERE / "centiles_gamlss.R", *files], check=True)
        return pd.read_csv(scores_file), pd.read_csv(seconds_file)["seconds"].item()


def growth_summary(table, scores, seconds):
    if scores.isna().any(axis=None):
        raise ValueError("A method has left rows without a score.")
    sixth = table.groupby("sex")["age"].transform(pd.qcut, N_AGE_BANDS, labels=False)
    z = scores["z"]
    bands = pd.DataFrame({"z": z, "below": z < -Z_95, "above": z > Z_95}).groupby([table["sex"], sixth]).mean()
    shares = bands[["below", "above"]].to_numpy()
    return {
        "NLL": -scores["log_prob"].mean(),
        "largest mean z of a band": bands["z"].abs().max(),
        "least share beyond a centile": shares.min(),
        "greatest share beyond a centile": shares.max(),
        "CPU seconds": seconds,
    }


def growth(options):
    """Five folds of each table. The shares are those below the 2.5th centile, and above the 97.5th, in each band."""
    for name in GROWTH_TABLES:
        table = growth_table(name)
        scores, lucid_seconds = growth_by_lucid(table, options.family)
        yield {"table": name, "method": "lucid"} | growth_summary(table, scores, lucid_seconds)
        if options.peers:
            scores, seconds = growth_by_gamlss(table, options.rscript)
            speed = {"times lucid's seconds": seconds / lucid_seconds}
            yield {"table": name, "method": "gamlss"} | growth_summary(table, scores, seconds) | speed


# Brain measures from many sites


def load_brains():
    cohort = load_cohort("fcon1000")
    return cohort[cohort.table["site"] != SMALLEST_SITE]


def brain_atlas(family):
    return make_atlas(family, by="sex", site="site", position="measure", subject="subject")


def scored_measures(table):
    """The kind of each measure that is scored."""
    kinds = table.groupby("measure", sort=False)["kind"].first()
    return pd.concat([kinds[kinds == "volume"], kinds[kinds == "thickness"].iloc[::THICKNESS_STRIDE]])


def brains_by_lucid(cohort, held_out, family):
    """For each measure of one atlas: the held-out NLL in its own units, and an equal share of the fit's CPU seconds."""
    train = cohort[~held_out]
    test = cohort[held_out]
    atlas = brain_atlas(family)
    seconds = timed_fit(atlas, train.X, train.y)
    log_prob = pd.Series(atlas.log_prob(test.X, test.y), index=test.table["measure"])
    nll = -log_prob.groupby("measure").mean(skipna=False)
    return pd.DataFrame({"NLL": nll, "CPU seconds": seconds / len(nll)})


def brains_by_pcntoolkit(table, python, setup):
    """As `brains_by_lucid`, with a model for each measure."""
    with tempfile.TemporaryDirectory() as folder:
        table_file = Path(folder) / "table.csv"
        scores_file = Path(folder) / "scores.csv"
        table.to_csv(table_file, index=False)
        subprocess.run([python, HERE / "centiles_pcntoolkit.py", table_file, scores_file, setup], check=True)
        return pd.read_csv(scores_file, index_col=0)


def brain_summary(scores, kinds, training_std):
    scores = scores.loc[kinds.index]
    nll = scores["NLL"] - np.log(training_std[kinds.index])
    return {
        "NLL of volumes": nll[kinds == "volume"].mean(skipna=False),
        "NLL of thicknesses": nll[kinds == "thickness"].mean(skipna=False),
        "CPU seconds a measure": scores["CPU seconds"].mean(),
    }


def fcon1000(options):
    """Every fifth person, in order of id, is held out. NLL is in each measure's training standard deviations."""
    cohort = load_brains()
    table = cohort.table
    held_out = table["subject"].isin(sorted(cohort.scans["subject"])[::N_FOLDS])
    training_std = table[~held_out].groupby("measure")["value"].std()
    kinds = scored_measures(table)

    lucid = brain_summary(brains_by_lucid(cohort, held_out, options.family), kinds, training_std)
    yield {"method": "lucid"} | lucid
    if not options.peers:
        return
    scored_rows = table.assign(held_out=held_out)[table["measure"].isin(kinds.index)]
    for setup in BLR_SETUPS:
        peer = brain_summary(brains_by_pcntoolkit(scored_rows, options.python, setup), kinds, training_std)
        speed = {"times lucid's seconds": peer["CPU seconds a measure"] / lucid["CPU seconds a measure"]}
        yield {"method": setup} | peer | speed


def sites(options):
    """Each large site is left out of fcon1000, adapted to with 20 of its people at random, and scored on the rest."""
    cohort = load_brains()
    # Under the other families a category that the fit has not seen is refused, so their atlas is not told the site.
    X = cohort.X if options.family == "adaptive" else cohort.X.drop(columns="site")
    rng = np.random.default_rng(0)
    coverages = []
    for site, people in cohort.scans.groupby("site"):
        if len(people) < MIN_SITE_SIZE:
            continue
        at_site = cohort.table["site"] == site
        is_control = cohort.table["subject"].isin(rng.choice(people["subject"], N_CONTROLS, replace=False))
        is_scored = at_site & ~is_control
        atlas = brain_atlas(options.family).fit(X[~at_site], cohort.y[~at_site])
        adapted = atlas.adapt(X[is_control], cohort.y[is_control])
        is_covered = np.abs(adapted.z_score(X[is_scored], cohort.y[is_scored])) <= Z_95
        kind = cohort.table["kind"][is_scored]
        coverage = {
            "95% coverage": is_covered.mean(),
            "of thicknesses": is_covered[kind == "thickness"].mean(),
            "of volumes": is_covered[kind == "volume"].mean(),
        }
        coverages.append(coverage)
        yield {"site": site, "people scored": len(people) - N_CONTROLS} | coverage
    yield {"site": "mean"} | pd.DataFrame(coverages).mean().to_dict()


# Simulations


def typical_children(landmarks):
    """A child of median height and body mass index at each age, at each landmark."""
    height = median_height(BAND_AGES)
    weight = median_bmi(BAND_AGES) * (height / CM_PER_M) ** 2
    children = pd.DataFrame({"age": BAND_AGES, "height": height, "weight": weight})
    return children.merge(pd.DataFrame({"depth": list(landmarks.values())}), how="cross")


def bands(options):
    """The share of the 95% bands that hold the true centile, for each seed of the simulator."""
    shares = []
    for seed in range(N_BAND_SEEDS):
        cohort = simulate_airway(seed=seed)
        atlas = make_atlas(options.family, **cohort.roles, monotonic=cohort.monotonic).fit(cohort.X, cohort.y)
        children = typical_children(cohort.landmarks)
        truth = np.column_stack([airway_truth(children).ppf(q) for q in BAND_CENTILES])
        lower, upper = atlas.quantile_band(children, BAND_CENTILES, level=0.95)
        holds = (lower <= truth) & (truth <= upper)
        by_centile = {f"centile {100 * q:g}": holds[:, k].mean() for k, q in enumerate(BAND_CENTILES)}
        shares.append({"all": holds.mean()} | by_centile)
        yield {"seed": seed} | shares[-1]
    yield {"seed": "mean"} | pd.DataFrame(shares).mean().to_dict()


def covariates(options):
    """Independent normal covariates, of which the first three act on the response."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N_PEOPLE, max(COVARIATE_COUNTS)))).add_prefix("c")
    y = X["c0"] + np.sin(2 * X["c1"]) + X["c2"] ** 2 / 2 + rng.normal(size=N_PEOPLE)
    seconds = []
    for count in COVARIATE_COUNTS:
        seconds.append(timed_fit(make_atlas(options.family), X.iloc[:, :count], y))
        yield {"covariates": count, "CPU seconds": seconds[-1], "times the first": seconds[-1] / seconds[0]}


EXPERIMENTS = {function.__name__: function for function in (growth, fcon1000, sites, bands, covariates)}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--family", default="adaptive", help="lucid's family (default: adaptive)")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="run lucid alone")
    parser.add_argument("--rscript", default="Rscript", help="the Rscript of an R that has gamlss (default: on PATH)")
    parser.add_argument(
        "--python",
        default=os.environ.get("PCNTOOLKIT_PYTHON", sys.executable),
        help="a Python that has pcntoolkit (default: PCNTOOLKIT_PYTHON, or else this one)",
    )
    parser.add_argument("--output", type=Path, default=HERE.parents[1] / "outputs" / "reference", help="a folder")
    options = parser.parse_args()
    if options.peers and options.experiment == "growth" and not succeeds(options.rscript, "-e", "library(gamlss)"):
        parser.error(f"{options.rscript} cannot load gamlss. Give --rscript, or --no-peers.")
    if options.peers and options.experiment == "fcon1000" and not succeeds(options.python, "-c", "import pcntoolkit"):
        parser.error(f"{options.python} cannot import pcntoolkit. Give --python, or --no-peers.")
    return options


def succeeds(program, *arguments):
    return bool(shutil.which(program)) and subprocess.run([program, *arguments], capture_output=True).returncode == 0


def main():
    options = parse_options()
    # A run without the peers has a file of its own, so that it replaces no comparison.
    is_alone = not options.peers and options.experiment in ("growth", "fcon1000")
    suffix = "_alone" if is_alone else ""
    path = options.output / f"centiles_{options.experiment}_{options.family}{suffix}.csv"
    options.output.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", ".*outside the training range")
    warm_up(options.family)
    rows = []
    for row in EXPERIMENTS[options.experiment](options):
        rows.append(row)
        pd.DataFrame(rows).round(4).to_csv(path, index=False)
    print(pd.DataFrame(rows).round(4).to_string(index=False))


if __name__ == "__main__":
    main()
