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
# # 02 · What is normal here, for this person, and how much do people vary?
#
# To call a measurement abnormal we need two numbers: what people like this one measure on average, and how much
# they differ. LucidAtlas learns both, as sums of one term for each covariate. We build such a model by hand at
# one place, fit `lucid.Atlas` along the whole anatomy, and then use it on real patients.
#
# **You need** notebook 01, and to have seen a PyTorch training loop. **It runs** in under a minute.
# The default cohort is **simulated**; the ALS study at the end is real.

# %% tags=["parameters"]
dataset = "airway"
study = None  # your own table instead, as in params/my_study.yaml
tract = "Right Corticospinal"
stride = 1  # use every stride-th position
landmark = None  # None: the cohort's last but one, the subglottis for the airway
monotonic = None  # None: the cohort's own priors
architecture = "lowrank"  # or "paper"
max_epochs = 500  # this and the next concern the paper's architecture
patience = 30
als_study = True
device = "auto"
seed = 0
assert_claims = False
output_dir = "outputs/interactive"

# %%
import warnings

import numpy as np
import pandas as pd
import torch
from sklearn.neighbors import KNeighborsRegressor
from torch import nn

import lucid
from lucid import metrics, plots
from lucid.data import airway_truth, load_cohort
from lucid.evaluation import calibration, cross_validation
from lucid.splits import subject_folds
from lucid.study import reference_cohort
from lucid.teaching.lesson import Lesson

lesson = Lesson("02_atlas_training", globals())
cohort = lesson.cohort(reference_cohort)
landmark = lesson.landmark(cohort)
train, test = cohort.split(seed)

# %% [markdown]
# ## One spread for everyone?
#
# Start at a single landmark, with the usual recipe: regress $y$ on the covariates, and take the residuals'
# standard deviation as the spread. A 90% interval should then hold 90% of the people, of whatever age.

# %%
here = train.at(landmark).complete()
c = here.table[cohort.numeric].pipe(lambda t: (t - t.mean()) / t.std()).to_numpy()
y = ((here.y - here.y.mean()) / here.y.std()).to_numpy()

design = np.c_[np.ones(len(c)), c]
residual = y - design @ np.linalg.lstsq(design, y)[0]

first = cohort.numeric[0]
thirds = pd.qcut(here.table[first].rank(method="first"), 3, labels=["lowest", "middle", "highest"]).to_numpy()
covered = pd.DataFrame({"one spread": pd.Series(residual / residual.std()).groupby(thirds).agg(metrics.coverage, 0.9)})
covered.loc[["lowest", "middle", "highest"]].rename_axis(f"third of {first}").round(2)

# %% [markdown]
# For the simulated airways the interval is too wide for small children, whose narrowings it would miss, and too
# tight for large ones, who would get false alarms. The spread has to depend on the covariates as well.
#
# ## An additive mean and an additive variance
#
# LucidAtlas gives each covariate $c_i$ a small network with two outputs, and adds them up (Eq. 3):
#
# $$y \mid c, x \sim \mathcal N\big(f^m, f^v\big), \qquad f^m = \sum_i f_i^m(c_i, x), \qquad
# f^v = \sum_i f_i^v(c_i, x).$$
#
# A softplus keeps each $f_i^v$ positive. No network sees two covariates, so each can be drawn as a curve. At one
# landmark $x$ is fixed, and the model is this:

# %%
torch.manual_seed(seed)
f = nn.ModuleList(nn.Sequential(nn.Linear(1, 8), nn.GELU(), nn.Linear(8, 2)) for _ in cohort.numeric)


def moments(c):
    terms = torch.stack([f_i(c[:, [i]]) for i, f_i in enumerate(f)])
    return terms[..., 0].sum(0), nn.functional.softplus(terms[..., 1]).sum(0)


# %% [markdown]
# We train it on the negative log-likelihood, or NLL (Eq. 4). Its first part punishes a wide variance, and its
# second a residual that is large for the variance claimed. Its unit is the nat: 0.1 less is about 10% more density.
#
# $$\mathcal L = \tfrac12 \log(2\pi f^v) + \frac{(y - f^m)^2}{2 f^v}$$


# %%
def nll(y, f_m, f_v):
    return 0.5 * torch.log(2 * torch.pi * f_v) + (y - f_m) ** 2 / (2 * f_v)


c, y = torch.tensor(c).float(), torch.tensor(y).float()
optimizer = torch.optim.Adam(f.parameters(), lr=0.01)
for _ in range(200):
    optimizer.zero_grad()
    nll(y, *moments(c)).mean().backward()
    optimizer.step()

# %% [markdown]
# A **z-score**, $z = (y - f^m) / \sqrt{f^v}$, says how many of their own standard deviations a person lies from
# the mean. Read backwards it is $y = f^m + \sqrt{f^v}\,\epsilon$; the paper's Eq. 8 leaves out the square root.

# %%
f_m, f_v = (part.detach() for part in moments(c))
covered["learned spread"] = pd.Series((y - f_m) / f_v.sqrt()).groupby(thirds).agg(metrics.coverage, 0.9)
lesson.table("coverage", covered.loc[["lowest", "middle", "highest"]].rename_axis(f"third of {first}"), 2)

gap = (covered - 0.9).abs().mean()
lesson.claim(gap["learned spread"] < gap["one spread"], "a learned spread covers the thirds more evenly.")

# %% [markdown]
# Those figures are on the training data, and a longer run would overfit. Time for a model that guards against it.
#
# ## The whole anatomy
#
# In the paper each small network also takes the position, and so runs once for every row. That is
# `architecture="paper"`. What we call the default, `"lowrank"`, writes each term as a short sum of products instead:
#
# $$f_i(c_i, x) = \sum_r a_{ir}(c_i)\, b_{ir}(x).$$
#
# The $a_{ir}$ are a few fixed smooth curves, evaluated once a scan. Only the $b_{ir}$ are learned, by minimising the
# NLL plus a penalty on roughness. The penalty's strength is the one under which the data are likeliest, averaged over
# all the curves that it allows (**empirical Bayes**). Either way, `lucid.Atlas` copes with empty covariates
# (notebook 03), and takes prior knowledge such as "the area grows with age" (notebook 04).

# %%
atlas = lucid.Atlas(
    position=cohort.position,
    subject=cohort.subject,
    visit=cohort.visit,
    monotonic=cohort.monotonic,
    architecture=architecture,
    max_epochs=max_epochs,
    patience=patience,
    device=device,
    random_state=seed,
).fit(train.X, train.y)

figure, [[ax]] = plots.grid(size=(5, 3))
plots.history(ax, atlas)
lesson.figure("history", figure, cohort.title)

# %% [markdown]
# The training curve flatters the fit, and the other is what to expect of new people. The default holds nobody back: it
# estimates that curve, by adding how far the fit leans towards its own rows (their mean leverage). Each round improves
# the mean and the variance in turn, until they settle, and the variance that it predicts includes the fit's own
# uncertainty. The paper's architecture does hold people back, and stops where their curve stops falling.
#
# ## On which scale do effects add?
#
# An area can't be negative, and growth multiplies it more than it adds to it. A normal distribution around a sum suits
# neither fact. So the default also tries powers and the logarithm of $y$, and skewed or heavy-tailed residuals. It
# compares quick fits person by person, and keeps these only if they are convincingly better. The two choices together
# are the **family**.

# %%
print(atlas.family_)

# %% [markdown]
# On that scale it is the model that we built: an intercept plus each covariate's `effect` gives the mean and the
# variance. A term is only fixed up to a function of position, since one could add a curve to one term and take it from
# another. So `effect` is centred on the training scans, and `intercept` holds the rest.

# %%
row = test.at(landmark).complete().table.iloc[[0]]
at = cohort.locate(landmark)
parts = {"intercept": atlas.intercept(at)} | {name: atlas.effect(name, row[name], at) for name in cohort.covariates}
parts = pd.DataFrame({name: part.iloc[0][["mean", "variance"]] for name, part in parts.items()}).T.astype(float)
lesson.table("one_row", parts, 4)

f_m, f_v = parts.sum()
residual = (atlas.family_.transform(row[cohort.response].to_numpy()) - f_m) / np.sqrt(f_v)
assert np.allclose(atlas.family_.z(residual), atlas.z_score(row, row[cohort.response]), atol=1e-4)

# %% [markdown]
# ## Three people that it has not seen
#
# Each panel is a test scan, with the central 95% that the atlas predicts from the covariates alone.

# %%
if cohort.position:
    scans = test.complete().scans.sort_values(first)
    figure, axes = plots.grid(1, 3, size=(3.8, 3), sharey=True)
    for ax, share in zip(axes[0], [0.1, 0.5, 0.9], strict=True):
        scan = scans.iloc[[int(share * len(scans))]]
        along = scan.merge(pd.DataFrame({cohort.position: cohort.positions}), how="cross")
        ax.fill_between(cohort.positions, *atlas.quantile(along, [0.025, 0.975]).T, alpha=0.18, linewidth=0)
        ax.plot(cohort.positions, atlas.predict(along), linewidth=2, label="atlas mean and 95%")
        own = (test.table[cohort.scan_keys] == scan[cohort.scan_keys].iloc[0]).all(axis=1)
        plots.profiles(ax, test[own], "other", "this scan", alpha=1)
        if cohort.simulated:
            ax.plot(cohort.positions, airway_truth(along).mean(), "k--", linewidth=1, label="true mean")
        ax.set_title(f"{first} {scan[first].item():.1f}")
    axes[0, 0].legend()
else:
    figure, [[ax]] = plots.grid(size=(6, 3.5))
    ax.vlines(test.table[first], *atlas.quantile(test.X, [0.025, 0.975]).T, alpha=0.3, label="atlas 95%")
    ax.scatter(test.table[first], test.y, s=10, color=plots.COLOURS["other"], zorder=3, label="test scan")
    ax.set(xlabel=cohort.label(first), ylabel=cohort.label(cohort.response))
    ax.legend()
lesson.figure("test_scans", figure, cohort.title)

# %% [markdown]
# The atlas doesn't try to follow a scan's wiggles. It says how far such wiggles normally go.
#
# Now invent a person. In JupyterLab each covariate has a slider; elsewhere the figure stands still. Try one at a time,
# and then a combination that nobody has, such as a heavy infant: the atlas answers as calmly as ever.


# %%
def draw_person(**person):
    figure, [[ax]] = plots.grid(size=(6.5, 3))
    along = {cohort.position: cohort.positions} if cohort.position else {first: np.unique(train.scans[first].dropna())}
    X = pd.DataFrame(dict.fromkeys(cohort.covariates, np.nan) | person | along)
    plots.centiles(ax, *along.values(), atlas.quantile(X, [0.025, 0.25, 0.5, 0.75, 0.975]))
    ax.set(xlabel=cohort.label(*along), ylabel=cohort.label(cohort.response), ylim=cohort.y.quantile([0, 1]))
    figure.suptitle(f"{cohort.title}: central 50% and 95%\nat " + ", ".join(f"{k} {v:.3g}" for k, v in person.items()))
    return figure


movable = cohort.numeric if cohort.position else cohort.numeric[1:]
lesson.sliders("one_person", draw_person, **{name: train.scans[name].quantile([0, 0.5, 1]) for name in movable})

# %% [markdown]
# ## How good is it?
#
# The paper uses three scores, and lower is better for each. **MARPD** judges the mean. **NLL** judges mean and
# spread together, in the response's units. **ECE** is the average gap between the level of a central interval
# and the share of the rows that it holds.

# %%
scores = cross_validation.by_landmark(atlas, test)
lesson.table("scores", scores)

if cohort.simulated:
    true_nll = -airway_truth(test.table).logpdf(test.y).mean()
    print(f"NLL of the true model: {true_nll:.3f}")
    lesson.claim(scores.loc["overall", "NLL"] < true_nll + 0.1, "the atlas is within 0.1 nats of the truth.")

# %% [markdown]
# A landmark's row rests on one value a scan, from few people, so expect its ECE to be noisy. Most of the MARPD
# is real variation between people, which no model can remove.
#
# ## Is it calibrated for everyone?
#
# One good average can hide a bad subgroup. So `cross_scores` scores every person by an atlas fitted without them,
# and we look at groups. (From here on, `lesson.atlas` gives an unfitted atlas with the settings above.)
#
# A **worm plot** shows the quantiles of their z-scores minus those of a standard normal. It should lie flat
# in the grey band. A shifted worm means a biased mean, a tilted one a wrong spread, and a U shape missed skew.

# %%
with warnings.catch_warnings(action="ignore"):  # the most extreme person lies outside the range of the others
    z = cross_validation.cross_scores(lesson.atlas(cohort), train)["z"]

groups = z.groupby(calibration.bands(train.table[first]), observed=True)
figure, [axes] = plots.grid(1, len(groups), size=(3.3, 2.6), sharey=True)
for ax, (name, own) in zip(axes, groups, strict=True):
    plots.worm(ax, calibration.worm(own, train.table[cohort.subject][own.index])).set_title(f"{first} {name}")
lesson.figure("worms", figure, cohort.title)

# %%
columns = [name for name in [*cohort.covariates, cohort.position] if name]
coverage = pd.concat({name: calibration.coverage_by(train, z, name, level=0.9) for name in columns})
lesson.table("held_out_coverage", coverage.rename_axis(["by", "group"]))
lesson.claim(coverage["inside"].between(0.85, 0.95).all(), "90% intervals hold 85 to 95% in every group.")

# %% [markdown]
# ## How sure is the atlas of itself?
#
# A centile says how people vary. But the centile is itself an estimate, from a limited number of people. The default
# draws other atlases that the data allow as well, smoother and rougher ones among them. The spread of these draws from
# its **posterior** gives a confidence band.

# %%
if architecture == "lowrank":
    values = np.linspace(*train.scans[first].quantile([0.02, 0.98]), 40)
    typical = pd.DataFrame({first: values}).reindex(columns=cohort.covariates)
    typical = atlas.impute(typical) if cohort.simulated else typical  # the simulator's truth needs them all
    typical = typical.assign(**({cohort.position: at} if cohort.position else {}))
    levels = [0.95, 0.5, 0.05]
    centiles, (lower, upper) = atlas.quantile(typical, levels), atlas.quantile_band(typical, levels)

    figure, [[ax]] = plots.grid(size=(5.5, 3.4))
    for k, level in enumerate(levels):
        ax.fill_between(values, lower[:, k], upper[:, k], alpha=0.25, linewidth=0)
        ax.plot(values, centiles[:, k], label=f"{100 * level:.0f}th centile")
        if cohort.simulated:
            ax.plot(values, airway_truth(typical).ppf(level), "k--", linewidth=1, label="truth" if k == 2 else None)
    others = "typical of it" if cohort.simulated else "averaged over"
    ax.set(xlabel=f"{cohort.label(first)}, with the other covariates {others}", ylabel=cohort.label(cohort.response))
    ax.legend()
    lesson.figure("centile_bands", figure, cohort.title + (f", at the {landmark}" if landmark else ""))

# %% [markdown]
# The outer centiles, which clinics care about, are the least certain. The bands show what the data leave open, and not
# the bias of a model whose form is wrong.
#
# The atlas goes into one file, which holds no training rows and runs no code when it is opened.

# %%
atlas.save(lesson.folder / "atlas.safetensors")
reopened = lucid.load(lesson.folder / "atlas.safetensors", device=device)
assert np.allclose(reopened.z_score(test.X, test.y), atlas.z_score(test.X, test.y))

# %% [markdown]
# ## Real patients: where does ALS damage the motor tract?
#
# Amyotrophic lateral sclerosis destroys motor neurons, whose fibres run down the corticospinal tract. Sarica et
# al. (2017) measured fractional anisotropy (FA), which falls when fibres are lost, at 100 nodes along it in 24
# patients and 24 controls. We fit an atlas to the controls and score the patients.
#
# There is a trap. Controls scored by an atlas that was fitted to them look more normal than any newcomer would,
# which flatters the contrast. So we fit five atlases, each without one fold of the controls. Each scores that
# fold, and one fold of the patients.

# %%
if als_study:
    als = load_cohort("als", tract="Right Corticospinal")
    controls, patients = als[als.table["group"] != "ALS"], als[als.table["group"] == "ALS"]
    patient_fold = subject_folds(patients.table["subject"])
    z = pd.Series(np.nan, als.table.index)
    with warnings.catch_warnings(record=True) as doubts:  # with so few controls, some ages are extrapolated
        for k, (fitted, unseen) in enumerate(cross_validation.cross_fit(lesson.atlas(als), controls)):
            for people in (unseen, patients[patient_fold == k]):
                z[people.table.index] = fitted.z_score(people.X, people.y)
    print(*(doubt.message for doubt in doubts), sep="\n")

# %%
if als_study:
    figure, [[ax]] = plots.grid(size=(7, 3.2))
    plots.deviations(ax, controls, z[controls.table.index], "controls, out of sample", "other")
    plots.deviations(ax, patients, z[patients.table.index], "ALS")
    ax.legend()
    lesson.figure("als", figure, als.title)

    mean_z = z.groupby([als.table["node"], als.table["group"] == "ALS"]).mean().unstack()
    worst = (mean_z[True] - mean_z[False]).idxmin()
    of_patients = mean_z[True][worst]
    of_controls = mean_z[False][worst]
    print(f"At node {worst} the patients' mean z is {of_patients:z.1f}, the controls' {of_controls:z.1f}.")
    lesson.claim(25 <= worst <= 47, "the patients deviate most about a third of the way along the tract.")

# %% [markdown]
# The controls should stay near zero, and the patients dip below them over one stretch. The atlas never saw a
# patient: it finds a disease only as a departure from health. The bands hold for one node at a time, so a brief
# excursion somewhere among a hundred nodes means little.
#
# ## Positions without an order
#
# A position can also be a label, such as a brain region, or several coordinates on a surface. Labels have no
# neighbours: each keeps its own scale, and its effects lean towards those that all share. Here one fit covers the mean
# FA of four tracts.

# %%
if als_study:
    tracts = ["Left Corticospinal", "Right Corticospinal", "Left Arcuate", "Callosum Forceps Minor"]
    long = pd.concat(load_cohort("tracts", tract=name).table.assign(tract=name) for name in tracts)
    means = long.groupby(["subject", "tract", "age"], as_index=False)["FA"].mean()
    regions = lucid.Atlas(position="tract", subject="subject", random_state=seed)
    regions.fit(means.drop(columns="FA"), means["FA"])
    chart = regions.marginal("age", [8, 16, 40], at=tracts).pivot(index="tract", columns="age", values="mean")
    lesson.table("tract_means", chart)

# %% [markdown]
# ## Recap
#
# - An atlas predicts a distribution. Its mean and its variance are each a sum of one term a covariate.
# - The NLL trains both, and z-scores put every person and position on one scale.
# - Score people out of sample, the reference group included.
#
# **Limits.** The terms can't express an interaction between two covariates. Positions are scored one by one, and
# the atlas doesn't know that neighbours go together. It describes people like those it was fitted to.
#
# It is tempting to read a term as "how the airway changes with age". Notebook 03 shows why that is wrong.
#
# ## Exercises
#
# **1. Predict.** For a fixed residual $y - f^m = 3$, which variance makes `nll` smallest? What would an unchecked
# network therefore do with a row whose mean it can fit exactly?

# %%
# BEGIN SOLUTION
best_variance = 9  # the squared residual, so it would drive that row's variance to zero
# END SOLUTION

# %% tags=["check"]
candidates = torch.linspace(0.1, 20, 200)
assert abs(candidates[nll(3, 0, candidates).argmin()] - best_variance) < 0.1

# %% [markdown]
# **2. Break.** Make a response `tangled` of the two covariates in `square` that is free of noise, yet of which an
# additive model can explain nothing.

# %%
square = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (1000, 2)), columns=["a", "b"])
# BEGIN SOLUTION
tangled = square["a"] * square["b"]  # a pure interaction: its mean is zero given either one
# END SOLUTION

# %% tags=["check"]
additive = lucid.Atlas(random_state=0).fit(square, tangled)
assert np.var(tangled - additive.predict(square)) > 0.9 * np.var(tangled)
assert KNeighborsRegressor().fit(square[::2], tangled[::2]).score(square[1::2], tangled[1::2]) > 0.7  # no mere noise

# %% [markdown]
# **3. Extend.** Build the ECE yourself: the mean gap between level and coverage, at 100 levels from 0 to 1. Can a model
# that ignores every covariate have an ECE of zero?


# %%
def my_ece(z):
    # BEGIN SOLUTION
    return np.mean([abs(metrics.coverage(z, level) - level) for level in np.linspace(0, 1, 100)])  # it can
    # END SOLUTION


# %% tags=["check"]
too_wide = np.random.default_rng(0).normal(0, 0.7, 500)
assert np.isclose(my_ece(too_wide), metrics.ece(too_wide))
