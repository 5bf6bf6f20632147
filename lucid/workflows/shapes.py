"""Forwards released names, which live in `lucid.evaluation` and `lucid.io.predictions`."""

from lucid.evaluation.shape_cohorts import fit, with_points
from lucid.evaluation.shapes import case_scores, outlier_degrees, outlier_sets, summarise
from lucid.io.predictions import write_predictions

__all__ = ["case_scores", "fit", "outlier_degrees", "outlier_sets", "summarise", "with_points", "write_predictions"]
