"""A simulated cohort of children's airways, standing in for the private one of the LucidAtlas paper.

The simulator draws children and their visits, then a z-score for each scan at each depth. An area is the quantile of
the true distribution, `airway_truth`, that has this z-score.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from lucid.checks import check_count
from lucid.data.cohort import Cohort
from lucid.data.simulated.airway_anatomy import (
    CM_PER_M,
    LANDMARKS,
    airway_truth,
    beyond,
    bump,
    median_bmi,
    median_height,
)

# As in the paper's cohort
CHILDREN_BY_VISITS = {1: 230, 2: 12, 3: 6, 4: 8, 5: 3, 6: 2, 7: 1, 9: 1, 11: 1}  # Table S.7
WITHOUT_HEIGHT = 95 / 358  # the share of the scans

# Ages, in years
YOUNGEST = 1 / 12
OLDEST = 19
FIRST_AGE_BETA = (0.85, 1.25)  # the beta distribution of the first visit's age, which favours the young
YEARS_BETWEEN_VISITS = (0.2, 1.2)

# Height and body mass index are log-normal around their medians.
LOG_HEIGHT_STD = 0.045
LOG_BMI_STD_AT_BIRTH = 0.08
LOG_BMI_STD_PER_YEAR = 0.005
GROWTH_DRIFT = 0.2  # the standard deviation of a child's z-scores of both, from visit to visit

# The z-scores of the area. A child's anatomy lasts. Breathing and posture change between scans, most above the larynx.
CALIBRE_WEIGHT = 0.6  # the anatomy is an overall calibre plus a smooth curve; the weights' squares add up to 1
CURVE_WEIGHT = 0.8
ANATOMY_LENGTH = 0.06  # the lengths, in depth, over which the two are smooth
POSTURE_LENGTH = 0.03
LARYNX_DEPTH = 0.5
LASTING_SHARE_ABOVE = 0.5  # the share of the variance that is anatomy, above the larynx
LASTING_GAIN_BELOW = 0.3  # what is added to that below it
NOISE_SHARE = 0.02  # the share that is independent from one depth to the next
BUMP_SPAN = (-0.3, 1.3)  # smooth curves are sums of bumps that go on past both ends, so that the ends are like the rest

STENOSIS_WIDTH = 0.025  # in depth

# A uniform draw below the first of these crops a scan's top, and one above the second its bottom.
CROPS_TOP_BELOW = 0.15
CROPS_BOTTOM_ABOVE = 0.82
CROPPED_START = (0.05, 0.4)  # the range of depths at which such a scan starts, or ends
CROPPED_END = (0.68, 0.95)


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
    visit_counts = _draw_visit_counts(rng, n_children)
    scans = _draw_scans(rng, visit_counts)
    depths = np.linspace(0, 1, n_depths)
    z = _draw_z_scores(rng, scans["child"].to_numpy(), depths)

    table = scans.loc[scans.index.repeat(n_depths)].assign(depth=np.tile(depths, len(scans)))
    healthy_area = airway_truth(table).ppf(special.ndtr(z.ravel()))
    lost_share = stenosis * bump(table["depth"].to_numpy(), LANDMARKS["subglottis"], STENOSIS_WIDTH)
    table["area"] = healthy_area * (1 - lost_share)
    if crop:
        table = table[_draw_fields_of_view(rng, len(scans), depths).ravel()]

    names = np.array([f"child{number:03d}" for number in range(len(visit_counts))], dtype=object)
    return _as_cohort(table.assign(child=names[table["child"]]))


def _draw_visit_counts(rng: np.random.Generator, n_children: int | None) -> NDArray:
    """How many scans each child has."""
    if n_children is not None:
        check_count("n_children", n_children)
        return np.ones(n_children, dtype=int)
    counts = np.repeat(list(CHILDREN_BY_VISITS), list(CHILDREN_BY_VISITS.values()))
    return rng.permutation(counts)


def _draw_scans(rng: np.random.Generator, visit_counts: NDArray) -> pd.DataFrame:
    """One row a scan: child (a number from 0), scan (from 1), age, true_height, weight, and the recorded height."""
    child = np.repeat(np.arange(len(visit_counts)), visit_counts)
    scan = pd.Series(child).groupby(child).cumcount().to_numpy() + 1
    age = _draw_ages(rng, child, scan)
    height, weight = _draw_heights_and_weights(rng, child, age)
    n_without_height = round(WITHOUT_HEIGHT * len(child))
    has_height = rng.permutation(len(child)) >= n_without_height
    scans = pd.DataFrame(
        {"child": child, "scan": scan, "age": age.round(2), "true_height": height.round(1), "weight": weight.round(1)}
    )
    return scans.assign(height=scans["true_height"].where(has_height))


def _draw_ages(rng: np.random.Generator, child: NDArray, scan: NDArray) -> NDArray:
    """Each scan's age. A child starts early enough for the last visit to come before `OLDEST`."""
    gaps = rng.uniform(*YEARS_BETWEEN_VISITS, len(child))
    gaps[scan == 1] = 0
    since_first = pd.Series(gaps).groupby(child).cumsum()
    follow_up = since_first.groupby(child).max().to_numpy()
    first_age = YOUNGEST + rng.beta(*FIRST_AGE_BETA, len(follow_up)) * (OLDEST - YOUNGEST - follow_up)
    return first_age[child] + since_first.to_numpy()


def _draw_heights_and_weights(rng: np.random.Generator, child: NDArray, age: NDArray) -> tuple[NDArray, NDArray]:
    """Each scan's height in cm and weight in kg. A child stays near one centile of height, and one of BMI."""
    n_children = child.max() + 1
    lasting = rng.standard_normal((2, n_children))
    drift = GROWTH_DRIFT * rng.standard_normal((2, len(child)))
    height_z, bmi_z = lasting[:, child] + drift
    height = median_height(age) * np.exp(LOG_HEIGHT_STD * height_z)
    log_bmi_std = LOG_BMI_STD_AT_BIRTH + LOG_BMI_STD_PER_YEAR * age
    bmi = median_bmi(age) * np.exp(log_bmi_std * bmi_z)
    return height, bmi * (height / CM_PER_M) ** 2


def _draw_z_scores(rng: np.random.Generator, child: NDArray, depths: NDArray) -> NDArray:
    """Standard normal z-scores (scans, depths): anatomy, posture and noise, whose shares of the variance add to 1."""
    n_children = child.max() + 1
    calibre = rng.standard_normal((n_children, 1))
    curve = _draw_smooth_curves(rng, n_children, depths, ANATOMY_LENGTH)
    anatomy = CALIBRE_WEIGHT * calibre + CURVE_WEIGHT * curve
    posture = _draw_smooth_curves(rng, len(child), depths, POSTURE_LENGTH)
    noise = rng.standard_normal(posture.shape)

    lasting_share = LASTING_SHARE_ABOVE + LASTING_GAIN_BELOW * beyond(depths, LARYNX_DEPTH)
    posture_share = 1 - NOISE_SHARE - lasting_share
    return np.sqrt(lasting_share) * anatomy[child] + np.sqrt(posture_share) * posture + np.sqrt(NOISE_SHARE) * noise


def _draw_smooth_curves(rng: np.random.Generator, count: int, depths: NDArray, length: float) -> NDArray:
    """Curves (count, depths) that are standard normal at each depth, and smooth over `length`."""
    centres = np.arange(*BUMP_SPAN, length / 2)
    bumps = bump(depths, centres[:, None], length)
    unit_bumps = bumps / np.linalg.norm(bumps, axis=0)
    return rng.standard_normal((count, len(centres))) @ unit_bumps


def _draw_fields_of_view(rng: np.random.Generator, n_scans: int, depths: NDArray) -> NDArray:
    """Which depths each scan shows, as a mask (scans, depths)."""
    lowest, highest = np.transpose([CROPPED_START, CROPPED_END])
    cropped_start, cropped_end = rng.uniform(lowest, highest, (n_scans, 2)).T
    chance = rng.uniform(size=n_scans)
    start = np.where(chance < CROPS_TOP_BELOW, cropped_start, 0)
    end = np.where(chance > CROPS_BOTTOM_ABOVE, cropped_end, 1)
    return (depths >= start[:, None]) & (depths <= end[:, None])


def _as_cohort(table: pd.DataFrame) -> Cohort:
    """The table with its roles and priors: the area rises with each covariate, and so do the other covariates."""
    covariates = ["age", "height", "weight"]
    dependence = {}
    for given in covariates:
        dependence[given] = {other: 1 for other in covariates if other != given}
    return Cohort(
        title="Simulated airways",
        table=table.reset_index(drop=True),
        response="area",
        covariates=covariates,
        subject="child",
        visit="scan",
        position="depth",
        monotonic=dict.fromkeys(covariates, 1),
        monotonic_dependence=dependence,
        landmarks=dict(LANDMARKS),
        units={"area": "mm²", "age": "years", "height": "cm", "weight": "kg", "depth": "0 nose, 1 carina"},
        notes=["Simulated: no real child was scanned."],
        simulated=True,
    )
