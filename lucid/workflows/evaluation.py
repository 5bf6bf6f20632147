"""Forwards released names, which live in `lucid.evaluation.cross_validation`."""

from lucid.evaluation.cross_validation import by_landmark, cross_fit, cross_scores, marginal_nll, row_scores

__all__ = ["by_landmark", "cross_fit", "cross_scores", "marginal_nll", "row_scores"]
