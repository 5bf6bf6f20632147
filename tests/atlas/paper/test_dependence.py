"""The networks g_i, and imputation by them."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from lucid import Atlas
from lucid.atlas.columns import Column
from lucid.atlas.paper.dependence import Dependence
from lucid.device import seeded

NUMBER = Column.learn(pd.Series([0.0, 1.0], name="number"), False)


LABEL = Column.learn(pd.Series(list("abc"), name="label"), False)


def paper(**changes):
    roles = {"position": "x", "subject": "id", "categorical": ["site"]}
    return Atlas(**roles | {"architecture": "paper", "max_epochs": 10, "random_state": 0} | changes)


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
    guess, variance = g.guess(torch.zeros(1))
    assert_allclose([draws[:, 1].mean(), draws[:, 1].var()], [guess[0, 1], variance[0, 1]], atol=0.03)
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
