"""Figures. Each function draws on the matplotlib axes that it is given, and returns them."""

from lucid.plots.atlas import band, conditional, covariate_view, deviations, history, profiles, worm
from lucid.plots.shape import image_slice, surface
from lucid.plots.style import COLOURS, grid, use_style

__all__ = [
    "COLOURS",
    "band",
    "conditional",
    "covariate_view",
    "deviations",
    "grid",
    "history",
    "image_slice",
    "profiles",
    "surface",
    "use_style",
    "worm",
]
