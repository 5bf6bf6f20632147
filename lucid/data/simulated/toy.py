"""The toy of LucidAtlas, sections 3.3 and S.2.2: y = sin(c1) + c2 + noise."""

import numpy as np
import pandas as pd

from lucid.checks import check_between, check_choice, check_count

TIES = ("independent", "loose", "exact")  # how closely c2 follows c1
LOOSENESS = 0.4  # the standard deviation of c2 given c1, under the loose tie
C1_RANGE = (-2, 2)


def simulate_toy(tie: str, *, n: int = 2000, noise: float = 0.1, seed: int = 0) -> pd.DataFrame:
    """Simulate n rows of c1, c2 and y = sin(c1) + c2, plus normal noise of standard deviation `noise`.

    c1 is uniform on [-2, 2], and `tie` says what c2 is:

    - "independent": exp(u), with u another uniform draw on [-2, 2]
    - "loose": exp(c1) plus normal noise of standard deviation 0.4
    - "exact": exp(c1)

    >>> toy = simulate_toy("exact", n=5)
    >>> bool(np.allclose(toy["c2"], np.exp(toy["c1"])))
    True
    """
    check_choice("tie", tie, TIES)
    check_count("n", n)
    check_between("noise", noise)
    # Every tie makes all four draws, so that one seed gives them the same c1 and the same noise in y.
    rng = np.random.default_rng(seed)
    c1 = rng.uniform(*C1_RANGE, n)
    u = rng.uniform(*C1_RANGE, n)
    c2_noise = rng.normal(0, LOOSENESS, n)
    y_noise = rng.normal(0, noise, n)

    if tie == "independent":
        c2 = np.exp(u)
    elif tie == "loose":
        c2 = np.exp(c1) + c2_noise
    else:
        c2 = np.exp(c1)
    return pd.DataFrame({"c1": c1, "c2": c2, "y": np.sin(c1) + c2 + y_noise})
