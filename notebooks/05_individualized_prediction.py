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
# # 05 · What will this person measure next time?
#
# A child was scanned a year ago, and is back today. We could predict the new scan from the old one, but the
# child has grown. We could predict it from the atlas, but this child has always been on the small side. The
# paper combines the two in one line. We build that line, test it, and find what it gets wrong.
#
# **You need** notebook 02. **It runs** in about half a minute. The default cohort is **simulated**.

# %% tags=["parameters"]
dataset = "airway"
study = None  # your own table instead, as in params/my_study.yaml
tract = "Right Corticospinal"
stride = 1  # use every stride-th position
monotonic = None  # None: the cohort's own priors
architecture = "lowrank"  # or "paper"
max_epochs = 500  # this and the next concern the paper's architecture
patience = 30
device = "auto"
seed = 0
assert_claims = False
output_dir = "outputs/interactive"

# %%
import numpy as np
import pandas as pd

from lucid import metrics, plots
from lucid.splits import subject_folds
from lucid.study import reference_cohort
from lucid.teaching.lesson import Lesson

lesson = Lesson("05_individualized_prediction", globals())
cohort = lesson.cohort(reference_cohort)
returning = (cohort.scans[cohort.subject].value_counts() > 1).sum()
lesson.require(returning >= 20, f"it needs 20 people with a repeat visit, and this cohort has {returning}.")

# %% [markdown]
# ## Pairs of visits
#
# We fit the atlas with the paper's normal family, and pair each test person's consecutive visits position by position.

# %%
train, test = cohort.split(seed)
atlas = lesson.atlas(cohort, family="normal").fit(train.X, train.y)

before, after = test.visit_pairs()
print(f"{len(after.scans)} pairs of visits, of {after.scans[cohort.subject].nunique()} people")

# %% [markdown]
# ## The paper's rule: stay on your centile
#
# Assumption 3.1 is that a person keeps their centile, and so their z-score. Take the z-score of the first visit,
# and turn it back into a measurement with the covariates of the second:
#
# $$z^t = \frac{y^t - f^m(c^t, x)}{\sqrt{f^v(c^t, x)}}, \qquad
# \hat y^{t+1} = f^m(c^{t+1}, x) + \sqrt{f^v(c^{t+1}, x)}\; z^t .$$

# %%
mean0, std0 = atlas.predict(before.X, return_std=True)
mean1, std1 = atlas.predict(after.X, return_std=True)
same_centile = mean1 + std1 * (before.y - mean0) / std0

assert np.allclose(same_centile, atlas.individualize(before.X, before.y, after.X, correlation=1)["mean"])

# %% [markdown]
# The paper's Table 5 holds it against the two simpler guesses, by MARPD.


# %%
def marpd_table(after, guesses):
    groups = {"overall": np.ones(len(after.y), dtype=bool)} | after.landmark_rows()
    scores = {
        name: {group: metrics.marpd(after.y[rows], guess[rows]) for group, rows in groups.items()}
        for name, guess in guesses.items()
    }
    return pd.DataFrame(scores).T


table = marpd_table(after, {"last value": before.y, "population mean": mean1, "same centile": same_centile})
lesson.table("next_visit", table, 2)

overall = table["overall"]
lesson.claim(overall["same centile"] < overall["last value"], "keeping the centile beats keeping the value.")

# %% [markdown]
# ## Do people stay on their centile?
#
# If they did, the z-scores of the two visits would lie on the diagonal.

# %%
z0, z1 = atlas.z_score(before.X, before.y), atlas.z_score(after.X, after.y)
slope = z0 @ z1 / (z0 @ z0)

figure, [[ax]] = plots.grid(size=(4.5, 4))
shown = np.random.default_rng(seed).permutation(len(z0))[:1500]
ax.scatter(z0[shown], z1[shown], s=6, alpha=0.4, color=plots.COLOURS["test"], linewidth=0)
ax.axline((0, 0), slope=1, color="k", linestyle="--", linewidth=1, label="same centile")
ax.axline((0, 0), slope=slope, label=f"best line, slope {slope:.2f}")
ax.set(xlabel="z at one visit", ylabel="z at the next")
ax.legend()
lesson.figure("regression_to_the_mean", figure, cohort.title)

lesson.claim(slope < 0.9, "extreme z-scores are followed by milder ones.")

# %% [markdown]
# A slope below one is **regression to the mean**. An extreme scan is partly an extreme person, and partly a
# passing accident of breathing, posture or noise. Only the first part returns. If the two z-scores are jointly
# normal with correlation $r$, then
#
# $$z^{t+1} \mid z^t \sim \mathcal N\big(r\, z^t,\; 1 - r^2\big).$$
#
# The paper's rule is the case $r = 1$, which also claims that the prediction has no error at all.
#
# ## A prediction with an interval
#
# We must not take $r$ from the pairs that we score. But the paper's split leaves no repeat visits to learn it
# from, so we split again, by folds, with repeat visitors on both sides. This atlas also learns its family, and has
# other test people, so its scores are not comparable with those above.

# %%
hidden = subject_folds(cohort.table[cohort.subject]) < 2
train, test = cohort[~hidden], cohort[hidden]
atlas = lesson.atlas(cohort).fit(train.X, train.y)

r = np.corrcoef([atlas.z_score(visit.X, visit.y) for visit in train.visit_pairs()])[0, 1]
print(f"Correlation between the visits of training subjects: {r:.2f}")

# %% [markdown]
# The formula is in z-scores, so it works under any family. The ends of the 90% interval are the values whose z-scores
# are $r z \pm 1.645 \sqrt{1 - r^2}$.

# %%
before, after = test.visit_pairs()
upper = atlas.individualize(before.X, before.y, after.X, correlation=r, level=0.9)["upper"]

by_hand = r * atlas.z_score(before.X, before.y) + 1.645 * np.sqrt(1 - r**2)
assert np.allclose(atlas.z_score(after.X, upper), by_hand, atol=1e-3)

# %% [markdown]
# The default architecture has already done this during `fit`, from the changes in z between visits and separately along
# the anatomy, since some places are steadier than others. A forecast says where its correlation came from.

# %%
correlation = r if architecture == "paper" else None
forecast = atlas.individualize(before.X, before.y, after.X, correlation)
print("The interval assumes {assumes}: {correlation:.2f} on average.".format(**forecast.attrs))

# %%
same_centile = atlas.individualize(before.X, before.y, after.X, correlation=1)["mean"]
guesses = {"last value": before.y, "population mean": atlas.predict(after.X), "same centile": same_centile}
table = marpd_table(after, guesses | {"with regression": forecast["mean"]})
lesson.table("next_visit_with_regression", table, 2)

covered = after.y.between(forecast["lower"], forecast["upper"]).mean()
print(f"The 90% intervals hold {covered:.0%} of the next visits' values.")
lesson.claim(table["overall"].idxmin() == "with regression", "allowing for regression to the mean predicts best.")

# %% [markdown]
# Here is what the forecast looks like.

# %%
figure, [[ax]] = plots.grid(size=(8, 3.4))
if cohort.position:
    scan = after.table.groupby(cohort.scan_keys).ngroup()
    rows = scan == scan.value_counts(sort=False).idxmax()
    plots.profiles(ax, before[rows], "light", "first visit", alpha=1)
    plots.profiles(ax, after[rows], "truth", "next visit", alpha=1)
    x, shown = after.table[cohort.position][rows], forecast[rows]
else:
    shown = forecast.sort_values("mean")
    x = np.arange(len(shown))
    ax.scatter(x, after.y[shown.index], s=8, color="k", label="next visit")
    ax.set(xlabel="pairs of visits, in order of their forecast", ylabel=cohort.label(cohort.response))
ax.fill_between(x, shown["lower"], shown["upper"], alpha=0.18, linewidth=0)
ax.plot(x, shown["mean"], label="forecast and its 90% interval")
ax.legend()
lesson.figure("forecast", figure, cohort.title)

# %% [markdown]
# ## Is a change alarming?
#
# Once the next scan is in, the same distribution says how surprising it is. This **change score** is standard normal
# for people who merely carry on as before:
#
# $$\frac{z^{t+1} - r\, z^t}{\sqrt{1 - r^2}} .$$
#
# It can catch a loss that leaves a person inside the normal range. We shrink every later measurement by a quarter, and
# count how often each score falls below its 5th centile.

# %%
alarms = {
    name: {
        "z-score": np.mean(atlas.z_score(after.X, y1) < -1.645),
        "change score": np.mean(atlas.change_score(before.X, before.y, after.X, y1, correlation) < -1.645),
    }
    for name, y1 in {"as measured": after.y, "a quarter smaller": 0.75 * after.y}.items()
}
lesson.table("alarms", pd.DataFrame(alarms).T, 2)
smaller = alarms["a quarter smaller"]
lesson.claim(smaller["change score"] > smaller["z-score"], "the change score notices the loss more often.")

# %% [markdown]
# ## Recap
#
# - The atlas moves a person along with their covariates, and their z-score carries over what is their own.
# - Keeping the centile assumes a correlation of 1 between visits. With the real one, predictions shrink towards
#   the mean and get an interval.
#
# **Limits.** The atlas compares different people of different ages, and takes that for growth; differences
# between generations would pass for ageing. The forecast needs the covariates of the later visit. Its
# correlation is that of the usual gap between visits in the cohort, and will be too high for a much longer one.
#
# That ends the first paper's own lessons. Notebook 06 turns to the second, and to where measurements come from.
#
# ## Exercises
#
# **1. Predict.** Visits correlate at $r = 0.6$. We pick the children below $z = -2$, whose mean is about $-2.4$, and
# give them a useless treatment. What is their mean z-score at the next visit?

# %%
first, second = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 200_000).T
# BEGIN SOLUTION
next_z = 0.6 * -2.4  # an apparent cure, which is why a trial needs a control group
# END SOLUTION

# %% tags=["check"]
assert abs(second[first < -2].mean() - next_z) < 0.1

# %% [markdown]
# **2. Derive.** Write the mean squared error, in z, of the paper's rule. Below which correlation is it worse than
# ignoring the first visit, whose error is 1?


# %%
def error_of_rule(r):
    # BEGIN SOLUTION
    return 2 * (1 - r)  # worse below one half
    # END SOLUTION


# %% tags=["check"]
assert np.isclose(np.mean((second - first) ** 2), error_of_rule(0.6), rtol=0.02)
assert error_of_rule(1) == 0

# %% [markdown]
# **3. Break.** From the healthy z-scores `first` and `second`, compute change scores as if $r$ were 0.95, as it might
# be for scans a week apart. How many now leave ±1.96?

# %%
# BEGIN SOLUTION
hasty = (second - 0.95 * first) / np.sqrt(1 - 0.95**2)  # about half
# END SOLUTION

# %% tags=["check"]
print(f"{1 - metrics.coverage(hasty):.0%} false alarms")
assert np.isclose(np.var(hasty), 7.82, rtol=0.02)
