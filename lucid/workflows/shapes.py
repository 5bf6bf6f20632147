"""Forwards released names, which now live in `lucid.evaluation.shapes`."""

from lucid.evaluation.shapes import (
    case_scores,
    fit,
    outlier_degrees,
    outlier_sets,
    summarise,
    with_points,
    write_predictions,
)

__all__ = ["case_scores", "fit", "outlier_degrees", "outlier_sets", "summarise", "with_points", "write_predictions"]
