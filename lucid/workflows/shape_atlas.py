"""Forwards released names, which now live in `lucid.shape_atlas`."""

from lucid.shape_atlas import ShapeAtlas

__all__ = ["ShapeAtlas"]
