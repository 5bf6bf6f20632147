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
# # 01 · What does a cohort look like, and how is it split without leaking?
#
# A child's CT scan shows an airway of 30 mm² just below the vocal cords. Is that narrow? For a teenager it is
# alarming, and for a toddler it is ordinary. An **atlas** answers such questions: it says what is normal at
# each place along an anatomy, for a person of a given age and size.
#
# Notebooks 01 to 05 build one, following *LucidAtlas* (Jiao et al.). This one looks at the data, and at the
# commonest way to fool yourself with them.
#
# **You need** some pandas. **It runs** in a few seconds.
#
# The paper's airway scans are private, so the default cohort is **simulated**. That has one advantage: we know
# the truth. Set `dataset` to `"tracts"`, `"oasis"` or `"spinal_cord"` to follow the lesson on real data.
#
# Every notebook has a `lesson`, which does the housekeeping. `lesson.figure` and `lesson.table` show a result and save
# it. `lesson.claim` tests a statement of the text against this run, and says if it does not hold for your data.

# %% tags=["parameters"]
dataset = "airway"
study = None  # your own table instead, as in params/my_study.yaml
tract = "Right Corticospinal"
stride = 1  # use every stride-th position
seed = 0
assert_claims = False
output_dir = "outputs/interactive"

# %%
import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor

from lucid import metrics, plots
from lucid.data import airway_truth, simulate_airway
from lucid.splits import subject_folds
from lucid.study import reference_cohort
from lucid.teaching.lesson import Lesson

lesson = Lesson("01_data_preparation", globals())  # checks the parameters, and keeps figures and tables

# %% [markdown]
# ## One row a measurement
#
# The course keeps the paper's notation:
#
# | Symbol | Name | In the airway cohort |
# |---|---|---|
# | $y$ | response | cross-sectional area |
# | $x$ | position | depth, from the nose (0) to where the trachea forks (1) |
# | $c = (c_1, \dots, c_N)$ | covariates | age, height, weight |
#
# Two more columns say whose row it is: the **subject**, and the **visit** for people who were scanned again.
# A cohort with one number a scan, such as the brain volumes of OASIS, has no position. **Landmarks** are named
# positions. The airway's are the nasal spine, the choana at the back of the nose, the tip of the epiglottis, the true
# vocal cords (TVC), the subglottis just below them, and the carina.
#
# A `Cohort` holds the table and these roles. It offers `.X` and `.y`, `.scans` with one row a scan, `.at(landmark)`,
# and `.complete()` for the rows that have every covariate.

# %%
cohort = lesson.cohort(reference_cohort)
cohort.X.assign(**{cohort.response: cohort.y}).head().round(3)

# %% [markdown]
# The rows are many, but the people are few. We count how often each was scanned (the paper's Table S.7), and
# how many scans lack each covariate.

# %%
visits = cohort.scans[cohort.subject].value_counts()
lesson.table("visits", visits.value_counts().sort_index().rename_axis("scans").to_frame("people").T)
lesson.table("missing", cohort.scans[cohort.covariates].isna().sum().to_frame("scans without it").T)

# %% [markdown]
# ## The profiles
#
# Each line below is one scan. We set the lowest and highest fifth of the first covariate side by side.

# %%
first = cohort.numeric[0]
low, high = cohort.scans[first].quantile([0.2, 0.8])
groups = {
    f"{first} ≤ {low:.1f}": cohort.table[first] <= low,
    f"{first} ≥ {high:.1f}": cohort.table[first] >= high,
}

figure, axes = plots.grid(1, 2, size=(5, 3.2), sharey=True, sharex=True)
for ax, (title, rows) in zip(axes[0], groups.items(), strict=True):
    if cohort.position:
        plots.profiles(ax, cohort[rows], landmarks=True)
    else:
        ax.hist(cohort[rows].y, bins=20, color=plots.COLOURS["train"])
        ax.set(xlabel=cohort.label(cohort.response), ylabel="scans")
    ax.set_title(title)
lesson.figure("profiles", figure, cohort.title)

# %% [markdown]
# In the simulated airways, look for four things that an atlas must cope with. The mean changes sharply along
# the airway, most of all at the vocal cords. Older children are larger *and differ more from one
# another*. Some lines stop early, where the scan did not cover the whole airway. And a line that is high at one
# depth is high next to it, so its rows are far from independent.
#
# ## The covariates move together
#
# Next, each pair of numeric covariates, with one dot a scan.

# %%
pairs = [(a, b) for k, a in enumerate(cohort.numeric) for b in cohort.numeric[k + 1 :]][:3]
if pairs:
    figure, axes = plots.grid(1, len(pairs))
    for ax, (a, b) in zip(axes[0], pairs, strict=True):
        ax.scatter(cohort.scans[a], cohort.scans[b], s=9, alpha=0.5, color=plots.COLOURS["train"])
        ax.set(xlabel=cohort.label(a), ylabel=cohort.label(b))
        ax.set_title(f"r = {cohort.scans[a].corr(cohort.scans[b]):.2f}")
    lesson.figure("covariates", figure, cohort.title)

# %% [markdown]
# Where the dots hug a curve, most combinations of the two never occur: there is no two-year-old of 160 cm.
# "The effect of age with height held fixed" is then a question about children who don't exist. Notebook 03 is
# about that.
#
# ## A split that looks fine
#
# To judge a model we hide some of the data from it. Let us hide a random fifth of the rows, and score a
# flexible off-the-shelf model by its mean absolute relative percent difference,
#
# $$\mathrm{MARPD} = \operatorname{mean} \frac{200\,|y - \hat y|}{|y| + |\hat y|}.$$

# %%
inputs = pd.get_dummies(cohort.X.drop(columns=cohort.scan_keys))


def error_on(hidden):
    trees = ExtraTreesRegressor(10, min_samples_leaf=3, random_state=seed).fit(inputs[~hidden], cohort.y[~hidden])
    return metrics.marpd(cohort.y[hidden], trees.predict(inputs[hidden]))


by_row = error_on(np.random.default_rng(seed).random(len(inputs)) < 0.2)
print(f"MARPD on hidden rows: {by_row:.1f}%")

# %% [markdown]
# For the simulated cohort we can ask how well the *true* mean does. No honest model beats it by much on new children.

# %%
if cohort.simulated:
    floor = metrics.marpd(cohort.y, airway_truth(cohort.table).mean())
    print(f"MARPD of the true mean: {floor:.1f}%")
    lesson.claim(by_row < floor, "the trees appear to beat the truth.")

# %% [markdown]
# That is a **leak**. A child's exact age and weight act as a name tag. The trees recognise the child, and read
# the hidden area off its neighbours in the same scan. No new patient will arrive with four fifths of the answer.
#
# ## Split people, not rows
#
# The remedy is to keep all of a person's rows, from all visits, on one side. We sort the ids and deal them into
# five folds like cards, which needs no seed and is easy to repeat in any language.

# %%
subjects = cohort.table[cohort.subject]
fold_of = {name: k % 5 for k, name in enumerate(sorted(subjects.astype(str).unique()))}
folds = subjects.astype(str).map(fold_of).to_numpy()
assert (folds == subject_folds(subjects)).all()  # lucid's own

# %%
by_subject = error_on(folds == 0)
print(f"MARPD on hidden rows: {by_row:.1f}%, on hidden people: {by_subject:.1f}%")
lesson.claim(by_subject > 1.25 * by_row, "the error on new people is well above what the leak suggested.")

# %% [markdown]
# The same holds inside a fit: one person's rows are not independent evidence. `lucid.Atlas` allows for that when it
# chooses how smooth to be, and any data that it holds back are whole people. So it asks for the subject column.
#
# ## The split of the next notebooks
#
# The paper tests on a fifth of the children, among them everyone with repeat visits, so that notebook 05 can
# predict their next scans. `Cohort.split` does the same, and takes one fold when the repeat visitors are too many.

# %%
train, test = cohort.split(seed)
assert not set(train.table[cohort.subject]) & set(test.table[cohort.subject])
sizes = {
    name: {"people": part.scans[cohort.subject].nunique(), "scans": len(part.scans), "rows": len(part.table)}
    for name, part in {"train": train, "test": test}.items()
}
lesson.table("split", pd.DataFrame(sizes).T)

# %% [markdown]
# ## What we hope to find
#
# The simulator can also narrow an airway. Here is one simulated child with and without a stenosis, a narrowing
# that takes half the area at the subglottis, against the true range for children like this one.

# %%
healthy, narrowed = (simulate_airway(n_children=1, stenosis=loss, crop=False, seed=2) for loss in (0, 0.5))
truth = airway_truth(healthy.table)

figure, [[ax]] = plots.grid(size=(8, 3.2))
ax.fill_between(healthy.positions, truth.ppf(0.025), truth.ppf(0.975), color="0.9", label="true 95% range")
plots.profiles(ax, narrowed, "fit", "with a stenosis", alpha=1)
plots.profiles(ax, healthy, "other", "healthy", alpha=1, landmarks=True)
figure.legend(loc="outside right center")
lesson.figure("stenosis", figure, f"A simulated child of {healthy.table['age'].iloc[0]:.0f} years")

# %% [markdown]
# The narrowing is smaller than the wiggles elsewhere in the same airway. It stands out only against the grey
# band, which is tight there. To find it we need the spread as much as the mean.
#
# ## Recap
#
# - A cohort is a long table: a response, a position, covariates, and whose row it is.
# - Its sample size is the number of people, however many rows they have.
# - Splitting by row leaks. Split by person, for testing and for validation alike.
#
# **Limits.** The simulator has plausible sizes, but says nothing about real children. A split by person can't
# protect you from one person under two ids, or tell you how a model does on another hospital's scanner.
#
# Next, notebook 02 learns the grey band from data.
#
# ## Exercises
#
# The exercises of the course use small simulations, so they work whatever the parameters. Run the check under each.
#
# **1. Predict.** A cohort has one row a person, and no repeat visits. Does a split by row leak?

# %%
# BEGIN SOLUTION
leaks = False  # each row is then a person
# END SOLUTION

# %% tags=["check"]
single = simulate_airway(n_children=600, n_depths=6, crop=False).at("subglottis").complete().table
trees = ExtraTreesRegressor(20, min_samples_leaf=3, random_state=0)
guess = trees.fit(single[::2][["age", "height", "weight"]], single["area"][::2]).predict(
    single[1::2][trees.feature_names_in_]
)
assert leaks == (
    metrics.marpd(single["area"][1::2], guess) < metrics.marpd(single["area"], airway_truth(single).mean())
)

# %% [markdown]
# **2. Break.** A hospital gives each visit a new id. Make such `new_ids` for the simulated `table`, so that
# `subject_folds` puts some child on both sides.

# %%
table = simulate_airway(n_depths=2).scans
# BEGIN SOLUTION
new_ids = table["child"] + "-" + table["scan"].astype(str)
# END SOLUTION

# %% tags=["check"]
assert table.assign(fold=subject_folds(new_ids)).groupby("child")["fold"].nunique().max() > 1

# %% [markdown]
# **3. Extend.** If the $m$ rows of each of $n$ people correlate at $\rho$, their mean is as precise as that of how many
# independent rows? Write `effective_rows`, and try it on 264 children of 500 depths with $\rho = 0.3$.


# %%
def effective_rows(n, m, rho):
    # BEGIN SOLUTION
    return n * m / (1 + (m - 1) * rho)
    # END SOLUTION


# %% tags=["check"]
rng = np.random.default_rng(0)
studies = np.sqrt(0.3) * rng.normal(size=(5000, 10, 1)) + np.sqrt(0.7) * rng.normal(size=(5000, 10, 50))
assert np.isclose(1 / studies.mean((1, 2)).var(), effective_rows(10, 50, 0.3), rtol=0.1)
