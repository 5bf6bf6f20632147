"""The networks and the training loop of `architecture="paper"`."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from torch.utils._python_dispatch import TorchDispatchMode

from lucid import Atlas
from lucid.atlas.columns import Column
from lucid.atlas.paper.dependence import Dependence
from lucid.atlas.paper.networks import AdditiveTerms, Monotone, Term, gaussian_nll
from lucid.atlas.paper.training import Schedule, train
from lucid.device import seeded

NUMBER = Column.learn(pd.Series([0.0, 1.0], name="number"), False)
LABEL = Column.learn(pd.Series(list("abc"), name="label"), False)


def paper(**changes):
    roles = {"position": "x", "subject": "id", "categorical": ["site"]}
    return Atlas(**roles | {"architecture": "paper", "max_epochs": 10, "random_state": 0} | changes)


@given(st.integers(0, 10_000), st.sampled_from([0.1, 1.0, 30.0]), st.floats(-100, 100))
def test_monotone_for_any_weights(seed, size, position):
    with seeded(seed), torch.no_grad():
        network = Monotone(2, [1, -1]).double()
        for weights in network.h.parameters():
            weights.normal_(0, size)
        c = torch.cat([torch.linspace(-3, 3, 200), 1000 * torch.randn(50)]).sort().values.double()
        steps = network(torch.stack([c, torch.full_like(c, position)], 1)).diff(dim=0)
    assert (steps * torch.tensor([1, -1]) >= -1e-9).all()


def test_dependence_likelihood_integrates_empty_cells_out():
    with seeded(0):
        g = Dependence([NUMBER] * 4, 0, [0] * 4).requires_grad_(False)
    c = torch.tensor([[0.3, 1.0, -0.5, 0.2], [0.3, 1.0, np.nan, 0.2], [0.3, np.nan, np.nan, np.nan]])
    mean, factor, _ = g(c[:1, 0])
    normal = stats.multivariate_normal(mean[0], factor[0] @ factor[0].T)
    part = stats.multivariate_normal(normal.mean[::2], normal.cov[::2, ::2])
    assert_allclose(g.nll(c), [-normal.logpdf(c[0, 1:]), -part.logpdf([1.0, 0.2]), 0], atol=1e-4)


def test_dependence_draws_have_the_stated_moments():
    with seeded(0):
        g = Dependence([NUMBER, NUMBER, LABEL], 0, [0] * 3).requires_grad_(False)
        g.shift.normal_()
        draws = g.sample(torch.zeros(40_000), torch.randn(40_000, 3))
    guess, doubt = g.guess(torch.zeros(1))
    assert_allclose([draws[:, 1].mean(), draws[:, 1].var()], [guess[0, 1], doubt[0, 1]], atol=0.03)
    assert_allclose(draws[:, 2].long().bincount() / len(draws), g(torch.zeros(1))[2][0][0], atol=0.01)


@pytest.mark.filterwarnings("ignore:.*outside the training range")
def test_a_dependence_prior_holds_against_the_data(study):
    fitted = paper(monotonic_dependence={"age": {"size": -1}}).fit(*study)
    ages = pd.DataFrame({"age": np.linspace(-50, 50, 101), "size": np.nan, "sex": None, "site": np.nan})
    assert (np.diff(fitted.impute(ages)["size"]) <= 1e-4).all()


def test_imputation_uses_the_surest_predictor():
    rng = np.random.default_rng(0)
    target = rng.normal(size=600)
    X = pd.DataFrame(
        {"target": target, "sharp": target + rng.normal(0, 0.1, 600), "vague": target + rng.normal(size=600)}
    )
    X.loc[::3, "target"] = np.nan
    fitted = Atlas(architecture="paper", max_epochs=20, random_state=0).fit(X, target + rng.normal(size=600))
    asked = pd.DataFrame({"target": np.nan, "sharp": [1, 1, np.nan], "vague": [-1, 2, -1]})
    assert_allclose(fitted.impute(asked)["target"], [1, 1, -0.5], atol=0.2)


def test_early_stopping_restores_the_best_epoch():
    weight = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(weight.weight)
    targets = torch.tensor([1.0, 0.3])  # training pulls the weight past what the held-back row wants
    schedule = Schedule(max_epochs=500, patience=5, learning_rate=0.01, batch_size=1, progress=False, seed=0)
    history = train(weight, lambda k: (weight.weight[0] - targets[k]) ** 2, *torch.arange(2).split(1), schedule, "")
    assert weight.weight.item() == pytest.approx(0.3, abs=0.01)
    assert len(history) == np.argmin(np.array(history)[:, 1]) + 6


def test_a_training_step_reads_nothing_back_to_the_host():
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.count += any(name in str(function) for name in ("_local_scalar_dense", "nonzero", "check_errors"))
            return function(*args, **(kwargs or {}))

    f, g = (
        AdditiveTerms([Term(NUMBER, 1, 1), Term(LABEL, 1, 0)]),
        Dependence([NUMBER, LABEL, NUMBER], 0, [0] * 3),
    )
    c, rows = torch.ones(40, 3), torch.arange(40)

    def reads(batch_size):
        with Reads() as mode:
            schedule = Schedule(1, 1, 0.01, batch_size, False, 0)
            both = torch.nn.ModuleList([f, g])
            train(
                both,
                lambda k: gaussian_nll(c[k, 2], *f(c[k], c[k, :1])) + g.nll(c[k]),
                rows,
                rows,
                schedule,
                "",
            )
        return mode.count

    assert reads(4) == reads(40) > 0
