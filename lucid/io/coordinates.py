"""The two conventions for world coordinates.

lucid's are RAS millimetres: the axes point to the patient's right, anterior and superior. ITK, ShapeWorks and Slicer's
files use LPS (left, posterior, superior), so the first two axes change sign on the way in and out.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

LPS_SIGNS = np.array([-1, -1, 1])


def swap_lps_and_ras(points: ArrayLike) -> NDArray:
    """Points or directions (..., 3) in the other convention.

    >>> swap_lps_and_ras([1, 2, 3]).tolist()
    [-1.0, -2.0, 3.0]
    """
    return np.asarray(points, dtype=float) * LPS_SIGNS
