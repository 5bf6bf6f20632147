"""One look for the whole course."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = {
    "fit": "#D55E00",
    "other": "#0072B2",
    "train": "#009E73",
    "test": "#CC79A7",
    "accent": "#E69F00",
    "light": "#56B4E9",
    "truth": "#000000",
}


def use_style() -> None:
    """Apply the course's palette and sizes to matplotlib."""
    import seaborn as sns  # here, because it imports IPython, and a study's report draws without that

    sizes = {"figure.dpi": 80, "savefig.dpi": 130, "figure.constrained_layout.use": True, "font.size": 10}
    plain = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "text.parse_math": False}
    sns.set_theme("notebook", "ticks", list(COLOURS.values()), font_scale=0.85, rc=sizes | plain)


def grid(rows: int = 1, columns: int = 1, size: tuple[float, float] = (3.5, 2.8), **options: Any) -> tuple[Figure, Any]:
    """A figure and its axes as a (rows, columns) array, with panels of one size in inches."""
    return plt.subplots(rows, columns, figsize=(size[0] * columns, size[1] * rows), squeeze=False, **options)
