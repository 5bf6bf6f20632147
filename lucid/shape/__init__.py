"""Fully Bayesian VIB-DeepSSM (Adams and Elhabian): from a 3D image to a shape, with its uncertainty."""

from lucid.shape.estimator import ShapeNet
from lucid.shape.uncertainty import ShapePrediction

__all__ = ["ShapeNet", "ShapePrediction"]
