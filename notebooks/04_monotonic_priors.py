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
# # 04 · What does prior knowledge buy, and what does a wrong prior cost?
#
# Notebook 03 showed that dependent covariates can trade their effects. A model may then claim that airways shrink
# as children gain weight, and make up for it with height. We know better, and can build that knowledge in so
# that no data set and no optimiser can break it.
#
# **You need** notebooks 02 and 03. **It runs** in about half a minute. The default cohort is **simulated**.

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
device = "auto"
seed = 0
assert_claims = False
output_dir = "outputs/interactive"

# %%
import numpy as np
import pandas as pd
import torch
from scipy.optimize import nnls

from lucid import Atlas, plots
from lucid.atlas.columns import Column
from lucid.atlas.lowrank import splines
from lucid.atlas.paper.networks import Monotone
from lucid.evaluation import cross_validation
from lucid.splits import hold_back
from lucid.study import reference_cohort
from lucid.teaching.lesson import Lesson

lesson = Lesson("04_monotonic_priors", globals())
cohort = lesson.cohort(reference_cohort)
lesson.require(cohort.monotonic, "the cohort has no monotonic priors. Give some with the parameter `monotonic`.")
landmark = lesson.landmark(cohort)
train, test = cohort.split(seed)

# %% [markdown]
# ## A model that knows nothing
#
# We fit without priors, and check each term along every position for steps in the direction that we believe to
# be impossible.


# %%
def wrong_way(atlas):
    """For each prior, the share of the small steps in its covariate that move the mean against it."""
    shares = {}
    for name, sign in cohort.monotonic.items():
        values = np.linspace(train.scans[name].min(), train.scans[name].max(), 40)
        effect = atlas.effect(name, values, cohort.positions)["mean"].to_numpy().reshape(40, -1)
        shares[name] = np.mean(sign * np.diff(effect, axis=0) < -1e-5 * np.ptp(effect))
    return pd.Series(shares)


free = lesson.atlas(cohort, monotonic=None).fit(train.X, train.y)
wrong_way(free).to_frame("steps the wrong way").round(2)

# %% [markdown]
# ## Monotone by construction
#
# Since the mean is additive, it rises with $c_j$ exactly when that one term does (Eq. 5):
#
# $$\frac{\partial f^m}{\partial c_j} = \frac{\partial f_j^m(c_j, x)}{\partial c_j} \ge 0 .$$
#
# The paper gets there with a trick of Kitouni et al. (2023). Take a network $h$ whose slope in $c$ stays within
# $[-1, 1]$. Then $h(c, x) + c$ has a slope within $[0, 2]$, and is free in $x$. Three steps bound the slope:
#
# 1. No weight of the first layer exceeds 1 in size, so no hidden unit moves faster than $c$.
# 2. The activation only sorts pairs of units (GroupSort), which changes no speed.
# 3. The sizes of the second layer's weights sum to at most 1.


# %%
def monotone(u, W1, b1, W2, b2):
    hidden = u @ W1.clamp(-1, 1).T + b1
    hidden = hidden.unflatten(1, (-1, 2)).sort().values.flatten(1)
    h = hidden @ (W2 / W2.abs().sum().clamp(min=1)).T + b2
    return h + u[:, :1]


# %% [markdown]
# It holds for *any* weights, so we try it on wild random ones. It is also what `lucid` computes, whose raw
# weights, before any bound, PyTorch keeps under the name `original`.

# %%
torch.manual_seed(seed)
layer = Monotone(inputs=2, signs=[+1], gain=1.0).requires_grad_(False)
weights = [
    tensor.normal_(0, 3)
    for linear in (layer.h[0], layer.h[2])
    for tensor in (linear.parametrizations.weight.original, linear.bias)
]
c = torch.linspace(-10, 10, 400)
u = torch.stack([c, torch.full_like(c, 0.5)], dim=1)

assert torch.allclose(monotone(u, *weights), layer(u), atol=1e-4)
assert (monotone(u, *weights).diff(dim=0) >= 0).all()

# %% [markdown]
# A slope of at most 2 is too gentle for some anatomy, so `lucid` multiplies the result by a learned positive gain.
#
# The default architecture has a simpler way. In its $\sum_r a_r(c)\, b_r(x)$, every $a_r$ is a ramp that only rises.
# If no $b_r(x)$ is negative, the sum rises at every position, and the fit is a regression with that constraint.

# %%
first = next(iter(cohort.monotonic))
column, values = Column.learn(train.scans[first], False), np.linspace(*train.scans[first].agg(["min", "max"]), 100)
ramps = splines.ramps(column, size=7)(column.encode(values))
sums = ramps @ np.random.default_rng(seed).exponential(size=(6, 4))[: ramps.shape[1]] ** 2
assert (np.diff(sums, axis=0) >= -1e-12).all()

figure, [axes] = plots.grid(1, 2)
for ax, curves, title in zip(axes, [ramps, sums], ["the ramps", "sums with random positive weights"], strict=True):
    ax.plot(values, curves - curves[0])
    ax.set(xlabel=cohort.label(first), ylabel="value", title=title)
lesson.figure("ramps", figure)

# %% [markdown]
# At one landmark, and for one covariate, the fit is then non-negative least squares. The atlas adds a penalty on bends,
# and lets the weights vary smoothly with position, so its curve is the calmer of the two.

# %%
here, sign = train.at(landmark).complete(), cohort.monotonic[first]
basis = sign * splines.ramps(column, size=7)(column.encode(here.table[first]))
b, _ = nnls(basis - basis.mean(0), here.y - here.y.mean())
by_hand = here.y.mean() + (basis - basis.mean(0)) @ b

alone = Atlas(monotonic={first: sign}, family="normal", random_state=seed).fit(here.table[[first]], here.y)
gap = np.std(by_hand - alone.predict(here.table)) / here.y.std()
lesson.claim(gap < 0.3, f"the two curves are close, at {gap:.2f} standard deviations of the response.")

# %% [markdown]
# ## The same atlas, with the priors
#
# We fit it with the priors, and once more with each of them reversed, to see what a mistake costs.

# %%
reverse = {name: -sign for name, sign in cohort.monotonic.items()}
priors = {"no prior": None, "prior": cohort.monotonic, "wrong prior": reverse}
atlases = {"no prior": free} | {
    name: lesson.atlas(cohort, monotonic=priors[name]).fit(train.X, train.y) for name in ["prior", "wrong prior"]
}

violations = pd.DataFrame({name: wrong_way(atlas) for name, atlas in atlases.items()})
lesson.table("steps_the_wrong_way", violations, 2)
assert (violations["prior"] == 0).all()
lesson.claim(violations["no prior"].max() > 0, "without a prior, some term goes the wrong way somewhere.")

# %% [markdown]
# Here are the own effects and the marginals at one landmark, without and with the priors (the paper's Figs. 3
# and S.10).

# %%
panels = [(label, view) for label in ["no prior", "prior"] for view in ["effect", "marginal"]]
figure, axes = plots.grid(len(cohort.monotonic), 4, size=(2.9, 2.5), sharey=True)
for row, name in zip(axes, cohort.monotonic, strict=True):
    for ax, (label, view) in zip(row, panels, strict=True):
        plots.covariate_view(ax, atlases[label], train, test, name, landmark, view)
        ax.set_title(f"{label}: {ax.get_title()}")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
lesson.figure("priors", figure, cohort.title + (f", at the {landmark}" if landmark else ""))

# %% [markdown]
# Compare columns one and three, then two and four. The prior changes how the effect is shared out, and hardly
# touches the marginals, which the data had already settled.
#
# ## What it buys, and what it costs
#
# Prior knowledge should matter most when data are scarce. We score all three atlases on the test subjects, and
# again after fitting them to a quarter of the training subjects.

# %%
n_people = train.scans[cohort.subject].nunique()
few = train[hold_back(train.table[cohort.subject], max(0.25, 20 / n_people), seed)]
small = {name: lesson.atlas(cohort, monotonic=prior).fit(few.X, few.y) for name, prior in priors.items()}

scores = pd.DataFrame(
    {
        (len(part.scans), name): cross_validation.by_landmark(atlas, test).loc["overall", ["MARPD", "NLL", "ECE"]]
        for part, fitted in ((train, atlases), (few, small))
        for name, atlas in fitted.items()
    }
).T.rename_axis(["training scans", "atlas"])
lesson.table("scores", scores)

nll = scores["NLL"].unstack()
lesson.claim((nll["wrong prior"] > nll["prior"] + 0.1).all(), "the wrong prior costs more than 0.1 nats.")

# %% [markdown]
# These are single fits, so read differences of a few hundredths of a nat as noise. A right prior gains little in
# accuracy; what it buys is curves that can be believed. A wrong one can't be overruled: the best that its term
# can do is to go flat, and the variance swells to cover what the mean missed. So fit with and without a prior,
# and distrust one that clearly worsens the held-out NLL.
#
# ## What the prior does not promise
#
# The paper calls Eq. 5 a stochastic ordering, which would mean that every centile rises. It orders only the
# mean, with the other covariates fixed. If the spread grows faster than the mean, a low centile falls:

# %%
age = np.array([0.0, 1.0])
mean, std = 10 + age, 1 + 2 * age
print("mean:", mean, " 5th centile:", (mean - 1.645 * std).round(1))

# %% [markdown]
# Nor need the marginal be monotone, since the other covariates come along and may pull the other way. And
# when effects add on the scale of a logarithm, it is the mean logarithm that is ordered, and so the median.
#
# ## Recap
#
# - In an additive model a monotonic prior concerns one term, and an architecture can guarantee it.
# - It rules out senseless explanations that fit the data as well as the sensible ones.
# - A wrong prior is obeyed all the same. Check it on held-out people.
#
# **Limits.** A prior holds at every position and over the whole range. White matter that matures and then ages
# is not monotone over a lifetime. And a prior narrows the ways of sharing an effect without picking one.
#
# Notebook 05 turns from the population to one person over time.
#
# ## Exercises
#
# **1. Predict.** Let $y = |c|$ plus a little noise, with $c$ uniform on $[-1, 1]$, and insist that it rises. The left
# arm can only go flat. At about which height does the fit lie at $c = -0.9$: 0, 0.4 or 0.9?

# %%
# BEGIN SOLUTION
height = 0.4  # the flat part is the mean of all that it covers, which reaches into the right arm
# END SOLUTION

# %% tags=["check"]
rng = np.random.default_rng(0)
vee = pd.DataFrame({"c": rng.uniform(-1, 1, 1000)})
rising = Atlas(monotonic={"c": +1}, family="normal", random_state=0).fit(vee, vee["c"].abs() + rng.normal(0, 0.3, 1000))
assert abs(rising.predict(pd.DataFrame({"c": [-0.9]}))[0] - height) < 0.15

# %% [markdown]
# **2. Break.** Leave out step 3 of `monotone`, the bound on the second layer. Does the result still only rise?


# %%
def unbounded(u, W1, b1, W2, b2):
    # BEGIN SOLUTION
    hidden = (u @ W1.clamp(-1, 1).T + b1).unflatten(1, (-1, 2)).sort().values.flatten(1)
    return hidden @ W2.T + b2 + u[:, :1]  # no: h can now fall faster than c rises
    # END SOLUTION


# %% tags=["check"]
W1, b1, W2, b2 = weights
assert any((unbounded(u, W1, b1, sign * W2, b2).diff(dim=0) < 0).any() for sign in (1, -1))
assert torch.allclose(unbounded(u, W1, b1, W2 / W2.abs().sum(), b2), monotone(u, *weights), atol=1e-4)

# %% [markdown]
# **3. Extend.** Some effects rise ever more slowly. Write `concave_basis(c, knots)`, with one column a knot, so that
# every sum of its columns with positive weights rises and is concave.


# %%
def concave_basis(c, knots):
    # BEGIN SOLUTION
    return np.minimum(c[:, None], knots)
    # END SOLUTION


# %% tags=["check"]
curves = concave_basis(np.linspace(0, 1, 50), np.linspace(0.2, 1, 5)) @ np.random.default_rng(0).random((5, 20))
assert (np.diff(curves, axis=0) > 0).all()
assert np.diff(curves, 2, axis=0).max() < 1e-9 < -np.diff(curves, 2, axis=0).min()
