"""Forwards released names to `lucid.shape_atlas`."""

from lucid.shape_atlas import ShapeAtlas

__all__ = ["ShapeAtlas"]
