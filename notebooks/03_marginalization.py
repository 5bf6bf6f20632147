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
# # 03 · Why does a covariate's own curve mislead?
#
# An additive model hands us one curve for age, and it is tempting to read it as a growth chart. But that curve
# is what age adds *while height and weight stay fixed*, and no child grows like that. To get the chart we must
# average over the other covariates as they really occur at each age. This is **marginalization**.
#
# We meet it in a toy with exact answers, then in a cohort, and finally use it to fill empty cells.
#
# **You need** notebook 02, and conditional expectations. **It runs** in a minute or two. The toy and the default cohort
# are **simulated**.

# %% tags=["parameters"]
dataset = "airway"
study = None  # your own table instead, as in params/my_study.yaml
tract = "Right Corticospinal"
stride = 4  # use every stride-th position
landmark = None  # None: the cohort's last but one, the subglottis for the airway
monotonic = None  # None: the cohort's own priors
architecture = "lowrank"  # or "paper"
max_epochs = 500  # this and the next concern the paper's architecture
patience = 30
toy_size = 2000
toy_seeds = [0, 1, 2]
device = "auto"
seed = 0
assert_claims = False
output_dir = "outputs/interactive"

# %%
import numpy as np
import pandas as pd

import lucid
from lucid import plots
from lucid.data import airway_truth, simulate_airway, simulate_toy
from lucid.data.simulated.toy import LOOSENESS, TIES
from lucid.evaluation import cross_validation
from lucid.study import reference_cohort
from lucid.teaching.lesson import Lesson

lesson = Lesson("03_marginalization", globals())

# %% [markdown]
# ## A toy
#
# Let $y = \sin c_1 + c_2 + \epsilon$, with $c_1$ uniform on $[-2, 2]$ and noise of standard deviation 0.1. We
# keep that formula, and change only how $c_2$ is tied to $c_1$: not at all ($c_2 = e^u$ for a fresh uniform $u$),
# loosely ($c_2 = e^{c_1}$ plus noise), or exactly ($c_2 = e^{c_1}$).

# %%
toys = {tie: simulate_toy(tie, n=toy_size, seed=seed) for tie in TIES}


def fit_toy(toy, random_state, architecture=architecture):
    settings = {"max_epochs": 150, "patience": 150, "batch_size": 256} if architecture == "paper" else {}
    atlas = lucid.Atlas(
        architecture=architecture, family="normal", device=device, random_state=random_state, **settings
    )
    return atlas.fit(toy[["c1", "c2"]], toy["y"])


fits = {tie: fit_toy(toy, toy_seeds[0]) for tie, toy in toys.items()}

# %% [markdown]
# If we know only $c_1$, what should we expect of $y$? By Eq. 6, its own term plus the average of the other:
#
# $$\mathrm E[y \mid c_1] = f_1(c_1) + \int f_2(c_2)\, p(c_2 \mid c_1)\, dc_2 .$$
#
# Under independence the integral is a constant, $\mathrm E[c_2] = \sinh(2) / 2$. In the marginal of $c_2$ the constant
# is $\mathrm E[\sin c_1]$, which in general is not the $\sin \mathrm E[c_1]$ of the paper's Eq. S.19; here both happen
# to be zero. Under the exact tie we get $\sin c_1 + e^{c_1}$ and $c_2 + \sin \log c_2$ (S.22, S.23). The loose tie
# needs Bayes' rule on a grid.

# %%
grids = {"c1": np.linspace(-2, 2, 101), "c2": np.exp(np.linspace(-2, 2, 101))}
c1, c2 = grids.values()
posterior = np.exp(-0.5 * ((c2[:, None] - np.exp(c1)) / LOOSENESS) ** 2)  # p(c1 | c2), up to a factor

exact = {
    "independent": {"c1": np.sin(c1) + np.sinh(2) / 2, "c2": c2},
    "loose": {"c1": np.sin(c1) + np.exp(c1), "c2": c2 + posterior @ np.sin(c1) / posterior.sum(1)},
    "exact": {"c1": np.sin(c1) + np.exp(c1), "c2": c2 + np.sin(np.log(c2))},
}

# %%
figure, axes = plots.grid(2, 3, sharey=True)
errors = pd.DataFrame(index=list(grids), columns=TIES, dtype=float)
for column, (tie, fit) in zip(axes.T, fits.items(), strict=True):
    for ax, (name, values) in zip(column, grids.items(), strict=True):
        curve, own = fit.marginal(name, values), fit.effect(name, values)["mean"] + fit.intercept()["mean"][0]
        ax.scatter(toys[tie][name], toys[tie]["y"], s=2, color="0.75")
        plots.band(ax, values, curve["mean"], curve["std"], "learned marginal")
        ax.plot(values, own, color=plots.COLOURS["other"], label="own effect")
        ax.plot(values, exact[tie][name], "k--", linewidth=1, zorder=4, label="exact marginal")
        ax.set(xlabel=name, ylabel="y", title=f"tie: {tie}")
        errors.loc[name, tie] = np.sqrt(np.mean((curve["mean"] - exact[tie][name]) ** 2))
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
lesson.figure("toy", figure, "The simulated toy")

lesson.table("toy_rmse", errors.rename_axis("RMSE of the marginal"))
lesson.claim(errors["exact"].max() < 0.05, "under the exact tie, both marginals are within 0.05 of S.22 and S.23.")

# %% [markdown]
# In the left column the own effect runs through the data. In the others it doesn't, although the formula for $y$
# is the same. Only the marginal follows the dots.
#
# In JupyterLab, tighten the tie yourself. Here $c_2$ is $e^{c_1}$ times `dependence`, plus independent noise that makes
# up the rest. Watch the two curves part, and the own effect's confidence band open up as the tie nears 1.


# %%
def draw_tie(dependence):
    toy, rng = toys["independent"], np.random.default_rng(seed)
    X = toy[["c1"]].assign(c2=dependence * np.exp(toy["c1"]) + (1 - dependence) * toy["c2"])
    y = np.sin(X["c1"]) + X["c2"] + rng.normal(0, 0.1, len(X))
    fit = lucid.Atlas(family="normal", device=device, random_state=seed).fit(X, y)
    curve, own = (
        fit.marginal("c1", c1),
        fit.effect("c1", c1, band=0.95).filter(like="mean") + fit.intercept()["mean"][0],
    )
    figure, [[ax]] = plots.grid(size=(6, 3.2))
    ax.scatter(X["c1"], y, s=2, color="0.75")
    plots.band(ax, c1, curve["mean"], curve["std"], "marginal")
    ax.plot(c1, own["mean"], color=plots.COLOURS["other"], label="own effect, with 95% confidence")
    ax.fill_between(c1, own["mean_lower"], own["mean_upper"], color=plots.COLOURS["other"], alpha=0.25, linewidth=0)
    ax.set(xlabel="c1", ylabel="y", ylim=(-1.5, 9), title=f"The simulated toy, with dependence {dependence:.2f}")
    ax.legend(loc="upper left")
    return figure


lesson.sliders("dependence", draw_tie, dependence=(0, 0.6, 1))

# %% [markdown]
# ## Under an exact tie, the terms mean nothing
#
# The paper says that the network learns $\sin c_1$ and $c_2$. It can't know to. If $c_2 = e^{c_1}$, then for any
# function $h$ the terms $f_1 + h(c_1)$ and $f_2 - h(\log c_2)$ fit equally well. We refit the paper's
# networks with several seeds.

# %%
refits = [fit_toy(toys["exact"], own_seed, "paper") for own_seed in toy_seeds]
effects = np.array([fit.effect("c1", c1)["mean"] for fit in refits])
marginals = np.array([fit.marginal("c1", c1)["mean"] for fit in refits])

figure, [[left, right]] = plots.grid(1, 2, size=(4.2, 3))
for ax, curves, truth in ((left, effects, np.sin(c1)), (right, marginals, exact["exact"]["c1"])):
    ax.plot(c1, curves.T, label=[f"seed {s}" for s in toy_seeds])
    ax.plot(c1, truth, "k--", linewidth=1, label="truth")
left.set(xlabel="c1", ylabel="own effect on y")
right.set(xlabel="c1", ylabel="marginal mean of y")
right.legend()
lesson.figure("toy_seeds", figure, "The simulated toy with c2 = exp(c1)")

lesson.claim(np.abs(effects - np.sin(c1)).mean() > 0.1, "the own effects miss sin(c1), though the marginals agree.")

# %% [markdown]
# The default architecture gives the same terms for every seed, which makes them no truer: its smoothness penalty
# merely picks one of the equally good answers. **Concurvity** measures the problem directly, as the share of one
# covariate's curves that the others can imitate. Above 0.8, `effect` warns; these notebooks silence that warning.

# %%
lesson.table("concurvity", pd.DataFrame({tie: fit.concurvity_ for tie, fit in fits.items()}), 2)

# %% [markdown]
# ## How the covariates depend on one another
#
# Now the cohort. The integral needs $p(c_k \mid c_i)$, so the atlas learns that too. In the paper a network
# $g_i(c_i)$ gives the mean and full covariance of a normal distribution over the other $N - 1$ covariates. (Over
# all $N$, as its text has it, the distribution would be singular.) The default fits one mixture to the ranks of
# all the covariates instead, from which any can be drawn given any others. Both keep every draw within what was seen in
# training, so that no child has a negative weight.

# %%
cohort = lesson.cohort(reference_cohort)
landmark = lesson.landmark(cohort)
train, test = cohort.split(seed)
atlas = lesson.atlas(cohort).fit(train.X, train.y)

# %%
names = cohort.numeric
if len(names) > 1:
    figure, axes = plots.grid(len(names) - 1, len(names), size=(3.2, 2.4))
    for column, given in zip(axes.T, names, strict=True):
        for ax, name in zip(column, [other for other in names if other != given], strict=True):
            plots.conditional(ax, atlas, train, test, name, given)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    lesson.figure("conditionals", figure, f"{cohort.title}: each covariate given another")

# %% [markdown]
# These are the paper's Figs. S.11 and S.12. A narrow band means that one covariate nearly fixes the other.
#
# ## A marginal, by hand
#
# To know the response among, say, children of one age, invent many such children and ask the atlas about each.
# The mean is the mean of their means (Eq. 9). The variance has two parts (Eq. 10):
#
# $$\mathrm{Var}(y \mid c_i, x) = \underbrace{\mathrm E[f^v(c, x) \mid c_i]}_{\text{expected variance}}
# + \underbrace{\mathrm{Var}(f^m(c, x) \mid c_i)}_{\text{variance of the mean}} .$$
#
# Children of the same age, height and weight differ; and children of one age differ in height and weight. Under a
# learned family the same law holds, with each child's mean and variance taken in the response's own units.

# %%
first, at = names[0], cohort.locate(landmark)
value = train.scans[first].median()
people = atlas.sample_covariates(first, value, n=20_000)
mean, std = atlas.predict(people.assign(**({cohort.position: at} if cohort.position else {})), return_std=True)

by_hand = pd.Series({"mean": mean.mean(), "expected_variance": np.mean(std**2), "variance_of_mean": mean.var()})
by_lucid = atlas.marginal(first, [value], at).iloc[0][by_hand.index].astype(float)
total = by_hand["expected_variance"] + by_hand["variance_of_mean"]
assert np.allclose(by_hand, by_lucid, rtol=0, atol=0.05 * np.array([total**0.5, total, total]))  # sampling error
lesson.table("by_hand", pd.DataFrame({"by hand": by_hand, "atlas.marginal": by_lucid}), 5)

# %% [markdown]
# The paper expands the second part into variances and pairwise covariances (Eq. 12 to 14), which costs
# $O(LN^2)$ for $L$ draws. Taking the variance of the sum, as we did, is the same number at $O(LN)$. Any model
# can be averaged with $L$ draws like this; the paper's $O(L^N)$ for a black box is the cost of a grid. The default
# replaces random draws with fixed, evenly spread points, so its marginals carry no sampling noise.
#
# ## Three readings of one atlas
#
# For each covariate we draw its own effect, the marginal that ignores dependence by drawing the others from the
# whole cohort, and the proper marginal. This is the paper's Fig. 2; change `landmark` for Figs. S.7 to S.9.

# %%
figure, axes = plots.grid(len(names), 3, size=(3.4, 2.5), sharey=True)
for row, name in zip(axes, names, strict=True):
    for ax, view in zip(row, ["effect", "independent", "marginal"], strict=True):
        plots.covariate_view(ax, atlas, train, test, name, landmark, view)
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
lesson.figure("three_readings", figure, cohort.title + (f", at the {landmark}" if landmark else ""))

# %% [markdown]
# In the first two columns each covariate gets only its share of the simulated growth: height most of it, and age and
# weight little. The middle column is also too wide, since it pairs infants' ages with teenagers' weights.
# The NLL of the test scans under each marginal puts numbers on that (Tables 4 and S.11).

# %%
nll = pd.DataFrame(
    {
        (name, "considered" if dependence else "ignored"): cross_validation.marginal_nll(atlas, test, name, dependence)
        for name in cohort.covariates
        for dependence in (False, True)
    }
).T.rename_axis(["covariate", "dependence"])
lesson.table("marginal_nll", nll)

overall = nll["overall"].unstack()
lesson.claim((overall["considered"] < overall["ignored"]).all(), "considering dependence lowers every overall NLL.")

# %% [markdown]
# With the marginal we can draw the chart that we wanted, along the whole anatomy (Fig. S.6). Each panel shows
# the scans nearest to its value. For the simulator we get the truth by averaging over many fresh children.

# %%
if cohort.position:
    values = train.scans[first].quantile([0.1, 0.5, 0.9]).round(1)
    reach = 0.1 * train.scans[first].std()
    fresh = simulate_airway(n_children=5000, n_depths=2, crop=False, seed=1).scans.dropna()
    figure, axes = plots.grid(1, 3, size=(3.8, 3), sharey=True)
    for ax, value in zip(axes[0], values, strict=True):
        curve = atlas.marginal(first, [value], cohort.positions)
        plots.band(ax, cohort.positions, curve["mean"], curve["std"], "marginal")
        for part, name in ((train, "train"), (test, "test")):
            plots.profiles(ax, part[(part.table[first] - value).abs() <= reach], name, name)
        if cohort.simulated:
            alike = fresh[(fresh["age"] - value).abs() < 0.2].merge(curve["depth"], how="cross")
            true_mean = airway_truth(alike).mean().reshape(-1, len(curve)).mean(0)
            ax.plot(cohort.positions, true_mean, "k--", linewidth=1, zorder=4, label="true mean")
        ax.set_title(f"{first} {value:g}")
    axes[0, 0].legend()
    lesson.figure("growth_chart", figure, cohort.title)

# %% [markdown]
# ## Filling empty cells
#
# The same conditionals can fill a missing covariate. The paper's rule (section 3.4.1) asks each observed covariate for
# its prediction, and trusts the one with the smallest variance. We hide a covariate that we know, and apply that rule.

# %%
hidden = cohort.scans[names].isna().sum().idxmax()
known = test.complete().scans
others = [name for name in cohort.covariates if name != hidden]
if not others:
    lesson.finish("The rest of the lesson fills one covariate from the others, and this cohort has only one.")

offers = {name: atlas.conditional(hidden, name, known[name]) for name in others}
means, stds = (np.array([offer[part] for offer in offers.values()]) for part in ("mean", "std"))
best_single = np.take_along_axis(means, stds.argmin(0)[None], 0)[0]

# %% [markdown]
# `impute` does just that for the paper's architecture. The default uses all the observed covariates at once.

# %%
fillings = {
    "training mean": train.scans[hidden].mean(),
    "best single predictor": best_single,
    "atlas.impute": atlas.impute(known.assign(**{hidden: np.nan}))[hidden],
}
rmse = pd.Series({name: np.sqrt(np.mean((filled - known[hidden]) ** 2)) for name, filled in fillings.items()})
lesson.table("imputation", rmse.to_frame(f"RMSE of {cohort.label(hidden)}"), 2)
lesson.claim(rmse["atlas.impute"] < rmse["training mean"] / 3, "imputation has under a third of the mean's error.")

# %% [markdown]
# ## Better: don't fill at all
#
# A filled cell is treated as a known one, and the interval comes out too narrow. The default instead marginalizes over
# whatever is missing, exactly as above, so the variance of the mean joins the interval. We hide more and more from the
# test scans, and compare the two.

# %%
seen, rows = test.complete(), {}
for gone in ([], [hidden], cohort.covariates):
    holes = seen.X.assign(**dict.fromkeys(gone, np.nan))
    for how, X in {"left empty": holes, "filled in": atlas.impute(holes)}.items():
        covered = lucid.metrics.coverage(atlas.z_score(X, seen.y), 0.9)
        rows[", ".join(gone) or "nothing", how] = {"NLL": -atlas.score(X, seen.y), "90% coverage": covered}
missing = pd.DataFrame(rows).T.rename_axis(["hidden", "cells"])
lesson.table("missing", missing)
lesson.claim(missing["90% coverage"].iloc[-2] > 0.85, "left empty, even a row with no covariates is covered.")

# %% [markdown]
# The same goes for training: `fit` keeps incomplete scans. The common alternative is to drop them.

# %%
dropped = lesson.atlas(cohort).fit(train.complete().X, train.complete().y)
kept = {f"all {len(train.scans)} scans": atlas, f"the {len(train.complete().scans)} complete ones": dropped}
lesson.table(
    "dropping_rows", pd.Series({name: -fit.score(seen.X, seen.y) for name, fit in kept.items()}).to_frame("NLL")
)

# %% [markdown]
# Expect a small difference, which can go either way: an incomplete scan adds a person, but a blurred one.
#
# ## Recap
#
# - A covariate's own effect holds the others fixed. Under strong dependence it is barely determined.
# - Its marginal lets the others follow. That is the curve to hold against data, and to print as a chart.
# - The marginal's variance is the expected variance plus the variance of the mean.
#
# **Limits.** Neither curve is causal. A marginal depends on how the covariates go together in this cohort, and
# is summarised by two moments even where it is skewed. Imputation assumes that people with an empty cell
# resemble those without, given the rest; in OASIS they don't, since the young were never tested for dementia.
#
# If the data can't decide between the terms, prior knowledge might. That is notebook 04.
#
# ## Exercises
#
# **1. Predict.** Let $y = c_1 - 2 c_2$ plus noise, where $c_2 = c_1$ plus noise. What are the slopes of the own effect
# and of the marginal of $c_1$?

# %%
u, e1, e2 = np.random.default_rng(0).normal(size=(3, 2000))
pair = pd.DataFrame({"c1": u, "c2": u + 0.5 * e1})
simpson = lucid.Atlas(random_state=0).fit(pair, pair["c1"] - 2 * pair["c2"] + 0.3 * e2)
# BEGIN SOLUTION
own_slope, marginal_slope = 1, -1  # even the sign can differ: Simpson's paradox
# END SOLUTION

# %% tags=["check"]
slopes = [curve("c1", [-0.5, 0.5])["mean"].diff().iloc[1] for curve in (simpson.effect, simpson.marginal)]
assert np.allclose(slopes, [own_slope, marginal_slope], atol=0.15)

# %% [markdown]
# **2. Derive.** In that model the two noises have the standard deviations 0.3 (of $y$) and 0.5 (of $c_2$). Work out
# both parts of the marginal's variance, given $c_1$.

# %%
# BEGIN SOLUTION
expected_variance, variance_of_mean = 0.3**2, (2 * 0.5) ** 2
# END SOLUTION

# %% tags=["check"]
parts = simpson.marginal("c1", [0]).iloc[0]
assert np.allclose(parts[["expected_variance", "variance_of_mean"]], [expected_variance, variance_of_mean], rtol=0.2)

# %% [markdown]
# **3. Break.** Imputation assumes that cells are missing at random. Mark rows of `pair` whose $c_2$ to hide, so that
# `simpson.impute` comes out too low on average.

# %%
# BEGIN SOLUTION
gone = pair["c2"] > pair["c1"]  # hidden because of their own value, which nothing observed reveals
# END SOLUTION

# %% tags=["check"]
assert (simpson.impute(pair.assign(c2=pair["c2"].mask(gone)))["c2"] - pair["c2"])[gone].mean() < -0.1
