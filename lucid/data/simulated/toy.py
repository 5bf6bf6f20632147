"""The toy of LucidAtlas, sections 3.3 and S.2.2: y = sin(c1) + c2 + noise."""

import numpy as np
import pandas as pd

from lucid.checks import check_between, check_choice, check_count

TIES = ("independent", "loose", "exact")
LOOSENESS = 0.4


def simulate_toy(tie: str, *, n: int = 2000, noise: float = 0.1, seed: int = 0) -> pd.DataFrame:
    """Simulate c1, c2 and y, with c1 uniform on [-2, 2].

    | tie         | c2                                                  |
    | independent | exp(u), with u another uniform draw on [-2, 2]      |
    | loose       | exp(c1) plus normal noise of standard deviation 0.4 |
    | exact       | exp(c1)                                             |

    >>> toy = simulate_toy("exact", n=5)
    >>> bool(np.allclose(toy["c2"], np.exp(toy["c1"])))
    True
    """
    check_choice("tie", tie, TIES)
    check_count("n", n)
    check_between("noise", noise)
    rng = np.random.default_rng(seed)
    c1, other = rng.uniform(-2, 2, (2, n))
    c2 = np.exp(other if tie == "independent" else c1) + (tie == "loose") * rng.normal(0, LOOSENESS, n)
    return pd.DataFrame({"c1": c1, "c2": c2, "y": np.sin(c1) + c2 + rng.normal(0, noise, n)})
