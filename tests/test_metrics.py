import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lucid import metrics


def test_nll_against_scipy():
    y, mean, std = np.random.default_rng(0).uniform(1, 2, (3, 50))
    assert metrics.gaussian_nll(y, mean, std) == pytest.approx(-stats.norm.logpdf(y, mean, std).mean())


@pytest.mark.parametrize("spread", [0.5, 1, 2])
def test_ece_against_the_exact_coverage(spread):
    z = spread * stats.norm.ppf(np.linspace(0, 1, 20_001)[1:-1])
    levels = np.linspace(0, 1, 100)
    exact = 2 * stats.norm.cdf(stats.norm.ppf((1 + levels) / 2) / spread) - 1
    assert metrics.ece(z) == pytest.approx(np.abs(exact - levels).mean(), abs=1e-3)


def test_summary_by_group():
    scores = pd.DataFrame({"y": [1, 2], "mean": [3, 2], "log_prob": [-4, -2], "z": [2, 0]}, index=[5, 5])
    table = metrics.summary(scores, {"first": [True, False], "nobody": [False, False]})
    assert table[["MARPD", "NLL", "rows"]].T.to_dict("list") == {"overall": [50, 3, 2], "first": [100, 4, 1]}


@pytest.mark.parametrize("mean", [[[1], [2]], [1, np.nan], [1]])
def test_arguments_that_would_mislead_are_refused(mean):
    with pytest.raises(ValueError, match="shape|empty"):
        metrics.marpd([1, 2], mean)
