"""Scores of rows, and of people whom a model was not fitted to."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator

from lucid import Atlas
from lucid.data import Cohort, simulate_airway
from lucid.evaluation.cross_validation import cross_scores, row_scores


class Average(BaseEstimator):
    """Not an atlas, but it has the three methods."""

    def fit(self, X, y):
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)

    def z_score(self, X, y):
        return np.asarray(y) - self.mean_

    def log_prob(self, X, y):
        return -(self.z_score(X, y) ** 2)


class Shifted(Atlas):
    def z_score(self, X, y):
        return super().z_score(X, y) + 1


@pytest.fixture(scope="module")
def cohort():
    return simulate_airway(n_children=60, n_depths=2).complete()


def fitted(kind, cohort):
    return kind(**cohort.roles, n_members=0, device="cpu", random_state=0).fit(cohort.X, cohort.y)


@pytest.mark.parametrize("kind", [Atlas, Shifted])
def test_row_scores_are_the_models_answers_from_few_distributions(kind, cohort):
    atlas = fitted(kind, cohort)
    with_gaps = cohort.y.astype("Float64").mask(cohort.table.index % 5 == 0)
    cohort = replace(cohort, table=cohort.table.assign(area=with_gaps))
    with mock.patch.object(atlas, "distribution", wraps=atlas.distribution) as distribution:
        scores = row_scores(atlas, cohort)
    assert distribution.call_count == (1 if kind is Atlas else 3)
    assert_array_equal(scores["mean"], atlas.predict(cohort.X))
    assert_array_equal(scores["log_prob"], atlas.log_prob(cohort.X, cohort.y))
    assert_array_equal(scores["z"], atlas.z_score(cohort.X, cohort.y))


def test_each_row_is_scored_in_place_without_its_subject():
    table = pd.DataFrame({"id": list("cabca"), "y": [30.0, 1.0, 8.0, 50.0, 3.0]}, index=[7, 7, 7, 0, 0])
    cohort = Cohort(title="", table=table, response="y", covariates=[], subject="id")
    scores = cross_scores(Average(), cohort, n_folds=3)
    assert scores["y"].equals(cohort.y)
    assert scores["mean"].tolist() == pytest.approx([12 / 3, 88 / 3, 84 / 4, 12 / 3, 88 / 3])
