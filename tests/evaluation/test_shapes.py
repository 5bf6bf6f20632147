"""Scores of predicted shapes, and the outlier protocol."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from lucid.data import simulate_supershapes
from lucid.evaluation import shapes
from lucid.shape import ShapePrediction


def test_outlier_sets_keep_people_on_one_side():
    cohort = simulate_supershapes(n_images=100, side=16)
    cohort.subjects[:] = np.arange(100) // 2
    degrees = pd.DataFrame(np.random.default_rng(0).random((100, 2)), columns=["image degree", "shape degree"])
    sets = shapes.outlier_sets(cohort, degrees)
    assert set(np.flatnonzero(sets == "shape outlier")) == set(degrees["shape degree"].nlargest(4).index)
    assert not set(cohort.subjects[sets == "train"]) & set(cohort.subjects[sets != "train"])
    assert set(sets) == {"train", "inlier", "shape outlier", "image outlier", "unused"}


def test_scores_of_a_known_shift():
    cohort = simulate_supershapes(n_images=12, side=16)[:2]
    ones = np.ones_like(cohort.points)
    shift = np.array([0, 0.95, 1])  # an SD of 0.5 covers up to 0.98
    scores = shapes.case_scores(ShapePrediction(cohort.points + shift, 0.09 * ones, 0.16 * ones, None), cohort)
    assert_allclose(scores["RMSE"], np.linalg.norm(shift) / np.sqrt(3))
    assert_allclose(scores[["uncertainty", "aleatoric", "epistemic", "95% coverage"]], [[0.5, 0.3, 0.4, 2 / 3]] * 2)
