"""The truth behind the simulated airways: how the area at each depth is distributed, given age, height and weight.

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

# Depth runs from 0 at the nose to 1 where the trachea divides. TVC is the true vocal cords.
LANDMARKS = {
    "nasal spine": 0.0,
    "choana": 0.2,
    "epiglottic tip": 0.45,
    "TVC": 0.56,
    "subglottis": 0.6,
    "carina": 1.0,
}

# The median child: age in years, height in cm, and body mass index in kg/m².
GROWTH = pd.DataFrame(
    columns=["age", "height", "bmi"],
    data=[
        (0, 50, 13.5),
        (0.5, 67, 17),
        (1, 75, 17),
        (2, 87, 16.3),
        (4, 102, 15.5),
        (7, 122, 15.6),
        (10, 138, 16.8),
        (13, 157, 18.6),
        (16, 168, 20.5),
        (19, 170, 22),
        (30, 170, 23),
    ],
)
median_height = PchipInterpolator(GROWTH["age"], GROWTH["height"])
median_bmi = PchipInterpolator(GROWTH["age"], GROWTH["bmi"])

# Along the airway: the area in mm² of a child of the reference height, the power of height that it grows with, and
# the coefficient of variation between children.
REFERENCE_HEIGHT = 110  # cm
PROFILE = pd.DataFrame(
    columns=["depth", "area", "power", "variation"],
    data=[
        (0, 75, 1.3, 0.3),
        (0.07, 135, 1.4, 0.28),
        (0.14, 160, 1.4, 0.28),
        (0.2, 175, 1.5, 0.33),
        (0.28, 140, 1.5, 0.36),
        (0.36, 70, 1.5, 0.4),
        (0.45, 105, 1.7, 0.27),
        (0.5, 120, 1.7, 0.25),
        (0.56, 42, 1.7, 0.24),
        (0.6, 56, 1.8, 0.18),
        (0.66, 66, 1.9, 0.16),
        (0.85, 70, 1.9, 0.16),
        (0.95, 76, 1.9, 0.16),
        (1, 98, 1.8, 0.2),
    ],
)
_reference_area = PchipInterpolator(PROFILE["depth"], PROFILE["area"])
_height_power = PchipInterpolator(PROFILE["depth"], PROFILE["power"])
_variation = PchipInterpolator(PROFILE["depth"], PROFILE["variation"])

CM_PER_M = 100
BMI_POWER = 0.15  # the area grows with this power of the body mass index, relative to the median at that age
PUBERTY_GAIN = 0.25  # the share by which puberty widens the airway below the epiglottis
PUBERTY_AGE = 13  # when half of that has happened
ADENOID_LOSS = 0.15  # the share of the area that the adenoids take, where and when they are largest
ADENOID_AGE = {"centre": 5, "width": 2.5}
ADENOID_DEPTH = {"centre": 0.28, "width": 0.05}
NEWBORN_EXTRA_VARIATION = 0.25  # newborns vary by this share more than older children
EXTRA_VARIATION_YEARS = 2  # the excess decays exponentially, with this time constant
STEP_WIDTH = 0.04  # in depth, of a smooth step from one part of the airway to the next


def bump(x: NDArray, centre: float | NDArray, width: float) -> NDArray:
    """A Gaussian bell of height 1."""
    return np.exp(-0.5 * ((x - centre) / width) ** 2)


def beyond(depth: NDArray, place: float) -> NDArray:
    """A smooth step from 0 above a place in the airway to 1 below it."""
    return special.expit((depth - place) / STEP_WIDTH)


def airway_truth(table: pd.DataFrame) -> Any:
    """The true distribution of each row's area, as a frozen `scipy.stats.gamma`.

    It has `.mean()`, `.var()`, `.ppf(q)` and `.logpdf(y)`. The table needs depth, age, weight and a height,
    which is read from the simulator's `true_height` where there is one. The mean is

        area(depth) * (height / 110)^power(depth) * (BMI / median BMI)^0.15 * puberty * adenoids,

    where the last two are factors near 1 that depend on age and depth together.

    >>> child = pd.DataFrame({"depth": [0.6], "age": [3.0], "height": [95.0], "weight": [14.3]})
    >>> airway_truth(child).mean().round()
    array([43.])
    """
    depth = table["depth"].to_numpy(float)
    age = table["age"].to_numpy(float)
    weight = table["weight"].to_numpy(float)
    height_column = "true_height" if "true_height" in table else "height"
    height = table[height_column].to_numpy(float)

    area_for_height = _reference_area(depth) * (height / REFERENCE_HEIGHT) ** _height_power(depth)
    relative_bmi = weight / (height / CM_PER_M) ** 2 / median_bmi(age)
    puberty = 1 + PUBERTY_GAIN * special.expit(age - PUBERTY_AGE) * beyond(depth, LANDMARKS["epiglottic tip"])
    adenoids = 1 - ADENOID_LOSS * bump(age, **ADENOID_AGE) * bump(depth, **ADENOID_DEPTH)
    mean = area_for_height * relative_bmi**BMI_POWER * puberty * adenoids

    infancy = 1 + NEWBORN_EXTRA_VARIATION * np.exp(-age / EXTRA_VARIATION_YEARS)
    variation = _variation(depth) * infancy
    # A gamma distribution of shape k has the coefficient of variation 1 / sqrt(k), and the mean k * scale.
    return stats.gamma(variation**-2, scale=mean * variation**2)
