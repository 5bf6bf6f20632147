# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 08 · Do the paper's tables hold, and how do other tools do?
#
# The LucidAtlas paper reports that it beats boosting and other neural models, and marks its best scores in bold.
# Many of the gaps are in the second decimal. We repeat its Tables 2, 3 and S.10, add the tools that statisticians
# use, and ask of each gap whether another sample of people would show it too.
#
# **You need** notebooks 02 to 04. **It runs** in a minute or two. The default cohort is **simulated**, and the run
# is small: few positions, short training and small ensembles. The full runs are in docs/results.md.

# %% tags=["parameters"]
dataset = "airway"
study = None  # your own table instead, as in params/my_study.yaml
tract = "Right Corticospinal"
stride = 10  # use every stride-th position
monotonic = None  # None: the cohort's own priors
max_epochs = 80
patience = 30
n_learners = 3  # in the NAM and EBM ensembles; the paper has 20
cross_validate = False  # True: pool five folds of subjects, instead of one split
device = "auto"
seed = 0
assert_claims = False
output_dir = "outputs/interactive"

# %%
import numpy as np
import pandas as pd

from lucid import metrics, plots
from lucid.data import simulate_airway
from lucid.splits import subject_folds
from lucid.study import reference_cohort
from lucid.teaching.lesson import Lesson

lesson = Lesson("08_comparisons", globals())
cohort = lesson.cohort(reference_cohort)

import atlas_baselines  # lies beside this notebook

# %% [markdown]
# ## The field
#
# | Method | Mean | Variance |
# |---|---|---|
# | EBM | explainable boosting machine: additive trees, with the priors | constant |
# | LightGBM | boosted trees, any interaction | constant |
# | NAM | neural additive model: an ensemble, of units that can learn steep steps | constant |
# | MLP+NLL | one network of everything | the same network |
# | NAMLSS | NAM for location, scale and shape; position is one more term | additive |
# | paper | section 3: no prior, complete rows only, or imputed rows too | additive |
# | default | notebook 02's splines, with a learned family, and with the normal one | additive |
# | mgcv, gamlss | penalised splines in R, if installed; mgcv also of log y, and with linear covariates | smooth |
#
# To be fair, all get the same training people and are scored on the same rows, those with every covariate. The neural
# baselines share the atlas's training loop. The paper gives no NLL for the first three; we lend them one constant
# variance, which shows what a learned spread is worth.

# %%
folds = subject_folds(cohort.table[cohort.subject])
splits = [(cohort[folds != k], cohort[folds == k]) for k in range(5)] if cross_validate else [cohort.split(seed)]

methods = atlas_baselines.methods(lesson.atlas(cohort, architecture="paper"), n_learners)
scores = {}
for name, method in methods.items():
    try:
        scores[name] = atlas_baselines.run(method, splits)
    except atlas_baselines.RFailed as error:
        print(f"Left out: {error}")
print("R packages found:", atlas_baselines.r_packages() or "none")

# %% [markdown]
# ## The paper's three tables
#
# MARPD (Table 2), NLL (Table 3) and ECE (Table S.10), overall and by landmark. Lower is better.

# %%
landmarks = atlas_baselines.by_landmark(scores, cohort)
for score in ["MARPD", "NLL", "ECE"]:
    table = landmarks[score].unstack(sort=False).loc[list(scores)]
    lesson.table(score.lower(), table.rename_axis(index=score, columns=None))

# %% [markdown]
# It is easy to pick a winner in each column, and mostly meaningless. To see why, we need error bars.
#
# ## Is a difference real?
#
# Take two methods, and their difference in NLL on each test row. The tempting standard error divides the spread of
# those differences by the root of the number of rows.

# %%
gap = scores["default"]["log_prob"] - scores["paper, imputed"]["log_prob"]  # positive where the default is better
by_rows = gap.sem()
print(f"difference {gap.mean():.4f}, standard error {by_rows:.4f}?")

# %% [markdown]
# But a new study would bring new *people*, each with all their rows. So we resample people: a **bootstrap** over
# subjects. It is paired, since both methods are scored on the same draw, and what makes a person hard for both cancels.

# %%
people = gap.groupby(cohort.table[cohort.subject]).agg(["sum", "count"]).to_numpy()
draws = people[np.random.default_rng(seed).integers(len(people), size=(4000, len(people)))].sum(1)
resampled = draws[:, 0] / draws[:, 1]
print(f"standard error over {len(people)} people: {resampled.std():.4f}")
lesson.claim(resampled.std() > 1.5 * by_rows, "counting rows understates the error by a third or more.")

# %%
overall = atlas_baselines.compare(scores, cohort)
interval = overall.loc["paper, imputed", ["ΔNLL low", "ΔNLL high"]]
agree = np.allclose(interval, np.quantile(resampled, [0.025, 0.975]), atol=0.5 * resampled.std())
lesson.claim(agree, "the table's interval is the one that we built, up to the luck of the draws.")
assert np.isclose(overall.loc["EBM", "MARPD"], metrics.marpd(scores["EBM"]["y"], scores["EBM"]["mean"]))
lesson.table("overall", overall)

# %% [markdown]
# The figure shows each method's difference from the default, with its 95% interval. To the right of the line is worse.
# An interval that crosses the line is a tie, as far as these people can tell.

# %%
others = overall.drop("default").iloc[::-1]
figure, [axes] = plots.grid(1, 2, size=(4.8, 3.8), sharey=True)
for ax, (score, unit) in zip(axes, {"MARPD": "percentage points", "NLL": "nats"}.items(), strict=True):
    ax.hlines(others.index, others[f"Δ{score} low"], others[f"Δ{score} high"])
    ax.scatter(others[f"Δ{score}"], others.index)
    ax.axvline(0, color="0.5", linewidth=1)
    ax.set_xlabel(f"{score} minus the default's ({unit})")
lesson.figure("differences", figure, cohort.title)

# %% [markdown]
# ## The paper's claims, one by one
#
# Each is a difference in NLL between two methods, and gets the same treatment.

# %%
claims = {
    "effects that vary with position help": ("NAMLSS", "paper, no prior"),
    "an additive model beats one network": ("MLP+NLL", "paper, no prior"),
    "monotonic priors help": ("paper, no prior", "paper, complete rows"),
    "imputed rows help": ("paper, complete rows", "paper, imputed"),
}
gains = pd.DataFrame(
    {
        claim: atlas_baselines.compare(scores, cohort, new).loc[old, ["ΔNLL", "ΔNLL low", "ΔNLL high"]]
        for claim, (old, new) in claims.items()
    }
).T.set_axis(["gain", "low", "high"], axis=1)
verdict = np.select([gains["low"] > 0, gains["high"] < 0], ["supported", "contradicted"], "undecided")
lesson.table("claims", gains.assign(verdict=verdict))

lesson.claim((overall.loc[["EBM", "LightGBM", "NAM"], "ΔNLL low"] > 0).all(), "one variance for all is clearly worse.")

# %% [markdown]
# ## Recap
#
# - Judge a distribution by its NLL and calibration. The MARPD sees only the mean, and not the spread.
# - Compare methods in pairs, on the same people, and resample the people.
# - Part of the default's lead on skewed data is its family, and not its splines. "default, normal" separates the
#   two, and so does "mgcv, log" where R is installed.
#
# **Limits.** The intervals cover the choice of test people, and not that of the training people or the seed. Short
# training handicaps the neural methods most. Of the pairs that truly tie, one in twenty looks different. And a
# simulated cohort can only show how methods behave on that simulation.
#
# Both papers are now told. Notebooks 09 and 10 join them into one chain, from a scan to a finding.
#
# ## Exercises
#
# **1. Predict.** Suppose that we had measured every scan at each position twice, with the same result. By what factor
# does the standard error over rows change, and the one over people?

# %%
# BEGIN SOLUTION
over_rows, over_people = 1 / np.sqrt(2), 1
# END SOLUTION

# %% tags=["check"]
once = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 20)))  # people by positions
twice = pd.concat([once, once], axis=1, ignore_index=True)
assert np.isclose(twice.stack().sem() / once.stack().sem(), over_rows, rtol=0.05)
assert np.isclose(twice.mean(axis=1).sem() / once.mean(axis=1).sem(), over_people, rtol=0.05)

# %% [markdown]
# **2. Break.** Say that $k$ methods are equally good, and each one's score has a standard error of 1. We report
# the highest. Simulate by how much that flatters on average, and try $k = 20$.


# %%
def flattery(k):
    # BEGIN SOLUTION
    return np.random.default_rng(0).normal(size=(10_000, k)).max(1).mean()  # so never tune on the test people
    # END SOLUTION


# %% tags=["check"]
assert np.allclose([flattery(k) for k in (1, 2, 3)], np.array([0, 1, 1.5]) / np.sqrt(np.pi), atol=0.05)

# %% [markdown]
# **3. Extend.** Add a method. It takes the training and test cohorts, and returns the test rows' `y`, `mean`,
# `log_prob` and `z`. Write the dullest: one normal distribution for everyone and everywhere.


# %%
def one_normal(train, test):
    # BEGIN SOLUTION
    z = (test.y - train.y.mean()) / train.y.std()
    log_prob = -0.5 * z**2 - np.log(np.sqrt(2 * np.pi) * train.y.std())
    return pd.DataFrame({"y": test.y, "mean": train.y.mean(), "log_prob": log_prob, "z": z})
    # END SOLUTION


# %% tags=["check"]
train, test = simulate_airway(n_depths=10).split()
dull = atlas_baselines.run(one_normal, [(train, test)])
assert 0.6 < dull["z"].std() < 1.4
assert np.isclose(-dull["log_prob"].mean(), metrics.gaussian_nll(dull["y"], train.y.mean(), train.y.std()), atol=0.01)
