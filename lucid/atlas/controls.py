"""The checks of a new site's healthy controls, before an atlas is adapted to them."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.checks import LISTED_ROWS, listing

MIN_CONTROLS = 5  # fewer say next to nothing about a spread
# A control's value is a slip if its z-score is this far from the median one, on both scales: 15 median absolute
# deviations are ten standard deviations of the new site, and the limit in z guards a site whose values barely vary.
SLIP_IN_MEDIAN_DEVIATIONS = 15
SLIP_IN_Z = 8


def check_enough(n_controls: int) -> None:
    """Refuse too few controls."""
    if n_controls < MIN_CONTROLS:
        raise ValueError(
            f"Adapting needs at least {MIN_CONTROLS} controls, and X has {n_controls}. Aim for 25 or more."
        )


def check_no_slips(z: NDArray, row_labels: pd.Index) -> None:
    """Refuse a value that is far from all the others, since among few controls it would decide the spread."""
    deviation = np.abs(z - np.median(z))
    is_slip = deviation > max(SLIP_IN_MEDIAN_DEVIATIONS * np.median(deviation), SLIP_IN_Z)
    if is_slip.any():
        rows = listing(row_labels[is_slip], LISTED_ROWS)
        raise ValueError(f"The response in row {rows} looks mistyped. Correct or empty it.")
