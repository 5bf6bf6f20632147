"""Figures. Each function draws on the matplotlib axes that it is given, and returns them."""

from lucid.plots.atlas import band, centiles, conditional, covariate_view, deviations, history, profiles, worm
from lucid.plots.shape import TOWARDS_VIEWER, image_slice, painted, surface, tube
from lucid.plots.style import COLOURS, grid, use_style

__all__ = [
    "COLOURS",
    "TOWARDS_VIEWER",
    "band",
    "centiles",
    "conditional",
    "covariate_view",
    "deviations",
    "grid",
    "history",
    "image_slice",
    "painted",
    "profiles",
    "surface",
    "tube",
    "use_style",
    "worm",
]
