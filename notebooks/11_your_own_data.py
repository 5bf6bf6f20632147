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
# # 11 · From my table to a report
#
# You have a table of healthy people and a table of patients. This notebook reads them, fits an atlas, checks whether
# it can be trusted, scores everyone, and writes a report that a colleague can open without Python. To use it, copy
# `params/my_study.yaml`, name your files and columns, and run `lucid report -f my_study.yaml`.
#
# **You need** no code for that. To follow what happens, you need notebook 02. **It runs** in under a minute. By default
# it reads the real ALS study of notebook 02; the new site at the end is **simulated**.

# %% tags=["parameters"]
study = None  # None: the ALS study that comes with lucid
monotonic = None
device = "auto"
seed = 0
assert_claims = False
output_dir = "outputs/interactive"

# %%
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import lucid
from lucid import metrics, plots
from lucid.data import simulate_airway
from lucid.study.analysis import analyse
from lucid.study.checks import prepare
from lucid.study.report import write_report
from lucid.study.settings import Study, read_settings, shipped_study
from lucid.teaching.lesson import Lesson

lesson = Lesson("11_your_own_data", globals())

# %% [markdown]
# ## Read, and say what was left out
#
# The ALS study is a wide table, with a column for each node, and a second table of the subjects. Whatever the layout,
# it becomes the long table of notebook 01. Every mistake that can be found without a fit is raised here.

# %%
prepared = prepare(Study(**read_settings(study)) if study else shipped_study(), monotonic)
print(*prepared.data.files, *prepared.notes, sep="\n")
prepared.data.everyone.table.head(3)

# %% [markdown]
# ## Fit, and score everyone
#
# Patients are scored by the atlas of all the healthy people. Each healthy person is scored by an atlas that was fitted
# without them, and those z-scores decide the verdict: it asks whether the 95% range holds 95% of their values, overall
# and in each third or category of each covariate, and whether there are enough people to tell.

# %%
analysis = analyse(prepared, {"monotonic": monotonic, "device": device, "random_state": seed})
print(*analysis.verdict, sep="\n")

# %% [markdown]
# Among many positions some z-score is always extreme, so each scan gets one overall score: the mean of its largest 1%
# of $|z|$, as in notebook 09. If $k$ of $n$ healthy people score as high, its p value is $(k + 1) / (n + 1)$.

# %%
analysis.scans.drop(columns="scan").head(5).round(3).reset_index(drop=True)

# %%
report = write_report(analysis, lesson.folder)
print(*sorted(path.name for path in report.parent.glob("*.*") if path.suffix in (".html", ".csv", ".safetensors")))

if study:
    lesson.finish("Open report.html in a browser. The rest of this notebook is a lesson on the default data.")

# %% [markdown]
# That is the whole job. The rest of the notebook looks at three places where it could have gone wrong unnoticed.
#
# ## A file is not yet a table
#
# Here is a small file as a German spreadsheet saves it, read the usual way.

# %%
with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True, action="always") as said:
    (file := Path(folder) / "export.csv").write_text("id;sex;volume\n007;M;1,25\n070;m;N/A\n7;F;1,5\n700;M;2,0\n")
    usual, careful = pd.read_csv(file, sep=";"), lucid.read_table(file)
usual.assign(numeric=usual["volume"].dtype.kind == "f")

# %% [markdown]
# No error, and three faults. Two people now share the id 7, there are three sexes, and the volumes are text, which a
# model would take for categories. `lucid.read_table` mends what has one reading, says so, and refuses the rest.

# %%
assert (careful["id"].nunique(), careful["sex"].nunique(), careful["volume"].sum()) == (4, 2, 4.75)
print(*(own.message for own in said), sep="\n")
careful

# %% [markdown]
# ## Healthy people must not grade their own atlas
#
# It would be quicker to score the healthy people with the atlas that we have. Compare the limits that the two ways give
# for the overall score.

# %%
healthy = prepared.data.group("reference")
ways = {"in sample": analysis.atlas.z_score(healthy.X, healthy.y)}
ways["out of sample"] = analysis.scores["z_score"][healthy.table.index].to_numpy()

scores = {name: lucid.deviation.overall_score(z, healthy.table["subject"]) for name, z in ways.items()}
limits = {name: {"SD of z": z.std(), "5% limit": lucid.deviation.threshold(scores[name])} for name, z in ways.items()}
limits, patients = pd.DataFrame(limits).T, analysis.scans.query("role == 'patient'")["overall_score"]
flagged = [(patients > limit).sum() for limit in limits["5% limit"]]
lesson.table("in_and_out_of_sample", limits.assign(**{"patients flagged": flagged}), 2)
lesson.claim((limits.diff().iloc[-1] > 0).all(), "in sample, healthy people look more normal than newcomers will.")

# %% [markdown]
# With the in-sample limit, healthy newcomers would be flagged too often. Note also how few patients the honest limit
# flags, although notebook 02 found a clear difference between the groups. A group effect is not yet a diagnosis.
#
# ## A new site
#
# Another scanner measures differently. We fit an atlas to simulated airways, and take it to a site whose areas are a
# fifth larger and noisier.

# %%
home = simulate_airway(n_children=300, n_depths=50, seed=20)
atlas = lesson.atlas(home, family="lognormal").fit(home.X, home.y)


def at_new_site(count, own_seed):
    cohort = simulate_airway(n_children=count, n_depths=50, seed=own_seed)
    return cohort.X, cohort.y * np.random.default_rng(own_seed).lognormal(np.log(1.2), 0.15, len(cohort.y))


warnings.filterwarnings("ignore", ".*outside the training range")  # among so many, a few children always are
X_new, y_new = at_new_site(1000, 21)
print(f"The 95% range holds {metrics.coverage(atlas.z_score(X_new, y_new)):.0%} of the new site's healthy values.")

# %% [markdown]
# The site has too few people for an atlas of its own. But growth is the same everywhere, so only two numbers need
# learning: the mean and the standard deviation of its controls' z-scores.

# %%
X_local, y_local = at_new_site(25, 22)
z_local = atlas.z_score(X_local, y_local)
by_hand = (atlas.z_score(X_new, y_new) - z_local.mean()) / z_local.std()

adapted = atlas.adapt(X_local, y_local)
assert np.sqrt(np.mean((adapted.z_score(X_new, y_new) - by_hand) ** 2)) < 0.25

# %% [markdown]
# `Atlas.adapt` does a little more, which is why the two agree only roughly. It shifts the response and not the z-score,
# lets both corrections vary by position as far as the controls show the need, and widens the range by its own error.
# What do 10, 25 and 100 controls buy? We draw each number twenty times, and score the same new people.


# %%
def judged(model):
    z = model.z_score(X_new, y_new)
    return {"NLL": -model.score(X_new, y_new), "95% coverage": metrics.coverage(z), "|mean z|": abs(z.mean())}


draws = {(n, k): judged(atlas.adapt(*at_new_site(n, 1000 * n + k))) for n in (10, 25, 100) for k in range(20)}
draws = pd.DataFrame({(0, 0): judged(atlas)} | draws).T.rename_axis(["controls", "draw"])
lesson.table("controls", bought := draws.groupby("controls").mean())
lesson.claim(bought["NLL"].is_monotonic_decreasing, "each larger set of controls lowers the NLL of new people.")

# %%
figure, [axes] = plots.grid(1, 2, size=(4.2, 3))
for ax, name in zip(axes, ["NLL", "95% coverage"], strict=True):
    ax.plot(draws.index.get_level_values("controls").astype(str), draws[name], "o", alpha=0.4)
    ax.set(
        xlabel="local controls", ylabel="NLL (nats)" if name == "NLL" else "share inside the 95% range", xmargin=0.15
    )
ax.axhline(0.95, color="k", linestyle="--", linewidth=1)
lesson.figure("controls", figure, "A simulated new site: one dot for each draw of controls")

# %% [markdown]
# The first ten buy most of the gain on average. More buy certainty that *your* draw is not an unlucky one.
#
# ## Recap
#
# - Read files suspiciously, and count what is left out.
# - Judge an atlas, and set its limits, on healthy people whom it has not seen.
# - At a new site, keep the covariates' effects and correct the level and the spread.
#
# **Limits.** The verdict speaks for people like the reference, measured in the same way. If the patients were scanned
# on another machine than the controls, the report finds the machine. Adapting can't mend a site where age acts
# differently.
#
# ## Exercises
#
# **1. Predict.** How many healthy people are needed before any patient can be flagged at 1%?

# %%
# BEGIN SOLUTION
needed = 99  # the smallest p value is 1 / (n + 1)
# END SOLUTION

# %% tags=["check"]
assert lucid.deviation.p_value(np.inf, np.arange(needed)) <= 0.01 + 1e-12
assert lucid.deviation.p_value(np.inf, np.arange(needed - 1)) > 0.01 + 1e-12

# %% [markdown]
# **2. Break.** Adapt the atlas to `X_local`, as if all those controls had two thirds of their areas. What does it
# say of healthy people, and would the report's calibration check have noticed?

# %%
# BEGIN SOLUTION
spoilt = atlas.adapt(X_local, y_local * 2 / 3)  # it would not: the controls agree with one another
# END SOLUTION

# %% tags=["check"]
assert spoilt.z_score(X_new, y_new).mean() > 1
assert abs(spoilt.z_score(X_local, y_local * 2 / 3).mean()) < 0.2

# %% [markdown]
# **3. Extend.** If you knew in advance where to look, you would not pay for a hundred nodes. Make `focused` a Series by
# subject: the negative of their mean `z_score` over nodes 28 to 44. Why is its success too good to be believed?

# %%
rows = analysis.table()
# BEGIN SOLUTION
focused = -rows[rows["node"].between(28, 44)].groupby("subject")["z_score"].mean()  # these data chose the stretch
# END SOLUTION

# %% tags=["check"]
people = analysis.scans.set_index("id").assign(focused=focused)
ranks = people[["focused", "overall_score"]].rank()[people["role"] == "patient"].mean()
assert ranks["focused"] > ranks["overall_score"]
