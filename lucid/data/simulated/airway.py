"""A simulated cohort of children's airways, standing in for the private one of the LucidAtlas paper.

Sizes follow published values: a subglottis of about 38 mm² under four years (Children 2022, 9:1532) and 93 mm²
over childhood (ENT Updates 2022, 12:91), and a nasopharynx of about 137 mm² at three to six years
(Riechelmann et al. 1993). The truth is not an atlas's own form: effects multiply and interact, weight acts
through the body mass index, and areas are gamma distributed.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats
from scipy.interpolate import PchipInterpolator

from lucid.checks import check_count
from lucid.data.cohort import Cohort

LANDMARKS = {
    "nasal spine": 0.0,
    "choana": 0.2,
    "epiglottic tip": 0.45,
    "TVC": 0.56,
    "subglottis": 0.6,
    "carina": 1.0,
}
CHILDREN_BY_VISITS = {1: 230, 2: 12, 3: 6, 4: 8, 5: 3, 6: 2, 7: 1, 9: 1, 11: 1}  # Table S.7
WITHOUT_HEIGHT = 95 / 358

_AGES = [0, 0.5, 1, 2, 4, 7, 10, 13, 16, 19, 30]
_median_height = PchipInterpolator(_AGES, [50, 67, 75, 87, 102, 122, 138, 157, 168, 170, 170])
_median_bmi = PchipInterpolator(_AGES, [13.5, 17, 17, 16.3, 15.5, 15.6, 16.8, 18.6, 20.5, 22, 23])

# Along the airway: the area of a child of 110 cm, the power of height that it grows with, and the
# coefficient of variation between children.
_DEPTHS = [0, 0.07, 0.14, 0.2, 0.28, 0.36, 0.45, 0.5, 0.56, 0.6, 0.66, 0.85, 0.95, 1]
_area = PchipInterpolator(_DEPTHS, [75, 135, 160, 175, 140, 70, 105, 120, 42, 56, 66, 70, 76, 98])
_power = PchipInterpolator(_DEPTHS, [1.3, 1.4, 1.4, 1.5, 1.5, 1.5, 1.7, 1.7, 1.7, 1.8, 1.9, 1.9, 1.9, 1.8])
_spread = PchipInterpolator(_DEPTHS, [0.3, 0.28, 0.28, 0.33, 0.36, 0.4, 0.27, 0.25, 0.24, 0.18, *[0.16] * 3, 0.2])


def _bump(x: NDArray, centre: float | NDArray, width: float) -> NDArray:
    return np.exp(-0.5 * ((x - centre) / width) ** 2)


def airway_truth(table: pd.DataFrame) -> Any:
    """The true distribution of each row's area, as a frozen `scipy.stats.gamma`.

    It has `.mean()`, `.var()`, `.ppf(q)` and `.logpdf(y)`. The table needs depth, age, weight and a height,
    which is read from the simulator's `true_height` where there is one.

    >>> child = pd.DataFrame({"depth": [0.6], "age": [3.0], "height": [95.0], "weight": [14.3]})
    >>> airway_truth(child).mean().round()
    array([43.])
    """
    depth, age, weight = (table[name].to_numpy(float) for name in ("depth", "age", "weight"))
    height = table["true_height" if "true_height" in table else "height"].to_numpy(float)
    build = weight / (height / 100) ** 2 / _median_bmi(age)
    puberty = 1 + 0.25 * special.expit(age - 13) * special.expit((depth - 0.45) / 0.04)
    adenoids = 1 - 0.15 * _bump(age, 5, 2.5) * _bump(depth, 0.28, 0.05)
    mean = _area(depth) * (height / 110) ** _power(depth) * build**0.15 * puberty * adenoids
    spread = _spread(depth) * (1 + 0.25 * np.exp(-age / 2))
    return stats.gamma(spread**-2, scale=mean * spread**2)


def _smooth_noise(rng: np.random.Generator, count: int, depth: NDArray, length: float) -> NDArray:
    """Curves (count, depths) of unit variance that are smooth over `length`."""
    bumps = _bump(depth, np.arange(-0.3, 1.3, length / 2)[:, None], length)
    return rng.standard_normal((count, len(bumps))) @ (bumps / np.linalg.norm(bumps, axis=0))


def _scans(rng: np.random.Generator, visits: NDArray) -> pd.DataFrame:
    child = np.repeat(np.arange(len(visits)), visits)
    scans = pd.DataFrame({"child": child, "scan": pd.Series(child).groupby(child).cumcount() + 1})
    waited = pd.Series(rng.uniform(0.2, 1.2, len(child)) * (scans["scan"] > 1)).groupby(child).cumsum()
    first = 1 / 12 + rng.beta(0.85, 1.25, len(visits)) * (19 - 1 / 12 - waited.groupby(child).max().to_numpy())
    age = first[child] + waited.to_numpy()
    tall, heavy = rng.standard_normal((2, len(visits)))[:, child] + 0.2 * rng.standard_normal((2, len(child)))
    height = _median_height(age) * np.exp(0.045 * tall)
    weight = _median_bmi(age) * np.exp((0.08 + 0.005 * age) * heavy) * (height / 100) ** 2
    recorded = rng.permutation(len(child)) >= round(WITHOUT_HEIGHT * len(child))
    scans = scans.assign(age=age.round(2), true_height=height.round(1), weight=weight.round(1))
    return scans.assign(height=scans["true_height"].where(recorded))


def simulate_airway(
    *,
    n_children: int | None = None,
    n_depths: int = 500,
    stenosis: float = 0.0,
    crop: bool = True,
    seed: int = 0,
) -> Cohort:
    """Simulate area profiles from the nasal spine (depth 0) to the carina (depth 1).

    By default there are 358 scans of 264 children, with the paper's visit counts. `n_children` gives that
    many children with one scan each instead. `stenosis` is the share of the area that every airway loses
    at the subglottis; the same seed gives the same children with and without it. With `crop`, a third of
    the scans miss the nose or the lower trachea.

    >>> simulate_airway(n_depths=20).scans.shape
    (358, 5)
    """
    check_count("n_depths", n_depths, least=2)
    if not 0 <= stenosis < 1:
        raise ValueError(f"stenosis is the share of the area lost, from 0 up to 1, not {stenosis!r}.")
    rng = np.random.default_rng(seed)
    if n_children is None:
        visits = rng.permutation(np.repeat(list(CHILDREN_BY_VISITS), list(CHILDREN_BY_VISITS.values())))
    else:
        check_count("n_children", n_children)
        visits = np.ones(n_children, dtype=int)
    scans, depth = _scans(rng, visits), np.linspace(0, 1, n_depths)

    # A child's own anatomy persists. Breathing and posture change between scans, most above the larynx.
    own = 0.6 * rng.standard_normal((len(visits), 1)) + 0.8 * _smooth_noise(rng, len(visits), depth, 0.06)
    lasting = 0.5 + 0.3 * special.expit((depth - 0.5) / 0.04)
    z = np.sqrt(lasting) * own[scans["child"]]
    z += np.sqrt(0.98 - lasting) * _smooth_noise(rng, len(scans), depth, 0.03)
    z += np.sqrt(0.02) * rng.standard_normal(z.shape)

    table = scans.loc[scans.index.repeat(n_depths)].assign(depth=np.tile(depth, len(scans)))
    narrowing = 1 - stenosis * _bump(table["depth"].to_numpy(), LANDMARKS["subglottis"], 0.025)
    table["area"] = airway_truth(table).ppf(special.ndtr(z.ravel())) * narrowing
    if crop:
        start, end = rng.uniform([0.05, 0.68], [0.4, 0.95], (len(scans), 2)).T
        cut = rng.uniform(size=len(scans))
        start, end = np.where(cut < 0.15, start, 0), np.where(cut > 0.82, end, 1)
        table = table[((depth >= start[:, None]) & (depth <= end[:, None])).ravel()]
    names = np.array([f"child{number:03d}" for number in range(len(visits))], dtype=object)
    growth = ["age", "height", "weight"]
    return Cohort(
        title="Simulated airways",
        table=table.assign(child=names[table["child"]]).reset_index(drop=True),
        response="area",
        covariates=growth,
        subject="child",
        visit="scan",
        position="depth",
        monotonic=dict.fromkeys(growth, 1),
        monotonic_dependence={given: {other: 1 for other in growth if other != given} for given in growth},
        landmarks=dict(LANDMARKS),
        units={"area": "mm²", "age": "years", "height": "cm", "weight": "kg", "depth": "0 nose, 1 carina"},
        notes=["Simulated: no real child was scanned."],
        simulated=True,
    )
