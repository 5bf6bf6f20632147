"""Simulated brain measures over the lifespan, from sites that recruit different ages and have different scanners.

The sizes and courses are plausible, and are not fitted to any cohort. The truth is not an atlas's own form: sex and
scanner multiply, a scanner's noise adds to the variance between people, and values are generalised gamma distributed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats
from scipy.interpolate import PchipInterpolator

from lucid.checks import check_choice, check_count
from lucid.data.cohort import Cohort

AGES = (3, 8, 14, 20, 30, 45, 60, 75, 90)  # in years; each course below has a value for each
SEXES = ("F", "M")


class Measure(NamedTuple):
    """How a measure is distributed over the lifespan, and how scanners alter it. A single value holds at all ages."""

    kind: str
    median: Sequence[float]  # of females at an average site, in mm or mL
    male_ratio: Sequence[float]  # the males' median over the females'
    variation: Sequence[float]  # between people: nearly the standard deviation of the logarithm
    power: Sequence[float]  # value^power is gamma distributed: 3 is nearly normal, and lower skews to the right
    gain_std: float  # between sites, of the logarithm of the factor by which a scanner multiplies the measure
    noise: float  # an average scanner's, on the scale of `variation`
    loading: float  # the correlation of a person's z-score with the overall state of their brain


MEASURES = {
    # The cortex thins quickly until early adulthood, a little later in boys, and slowly from then on.
    "frontal thickness": Measure(
        kind="thickness",
        median=(3.25, 3.15, 2.96, 2.82, 2.72, 2.64, 2.57, 2.48, 2.37),
        male_ratio=(1, 1.005, 1.015, 1.005, 0.995, 0.99, 0.985, 0.98, 0.98),
        variation=(0.045, 0.045, 0.044, 0.04, 0.038, 0.038, 0.042, 0.048, 0.055),
        power=(3,),
        gain_std=0.03,
        noise=0.025,
        loading=0.75,
    ),
    "temporal thickness": Measure(
        kind="thickness",
        median=(3.1, 3.12, 3.04, 2.95, 2.89, 2.84, 2.78, 2.66, 2.48),
        male_ratio=(1, 1, 1.01, 1.015, 1.015, 1.01, 1.005, 0.995, 0.99),
        variation=(0.045, 0.045, 0.045, 0.043, 0.042, 0.043, 0.047, 0.056, 0.066),
        power=(4,),
        gain_std=0.03,
        noise=0.025,
        loading=0.75,
    ),
    "occipital thickness": Measure(
        kind="thickness",
        median=(2.45, 2.25, 2.08, 2, 1.95, 1.92, 1.9, 1.87, 1.83),
        male_ratio=(1.005,),
        variation=(0.055,),
        power=(2,),
        gain_std=0.04,
        noise=0.03,
        loading=0.55,
    ),
    # The hippocampus grows into the twenties, and shrinks after fifty, faster in men.
    "hippocampus volume": Measure(
        kind="volume",
        median=(3.05, 3.6, 3.9, 4, 4.02, 3.98, 3.8, 3.38, 2.85),
        male_ratio=(1.05, 1.05, 1.07, 1.09, 1.09, 1.085, 1.07, 1.05, 1.03),
        variation=(0.085, 0.08, 0.08, 0.08, 0.08, 0.082, 0.09, 0.105, 0.125),
        power=(2,),
        gain_std=0.03,
        noise=0.03,
        loading=0.4,
    ),
    # Few young people have large ventricles, and many old people do, so the long right tail shortens with age.
    "ventricle volume": Measure(
        kind="volume",
        median=(8, 8.5, 9.8, 11, 12.2, 15, 21, 34, 52),
        male_ratio=(1.08, 1.08, 1.1, 1.13, 1.15, 1.2, 1.27, 1.3, 1.27),
        variation=(0.42, 0.42, 0.42, 0.41, 0.4, 0.4, 0.41, 0.4, 0.37),
        power=(-0.9, -0.9, -0.9, -0.85, -0.8, -0.6, -0.4, -0.25, -0.2),
        gain_std=0.04,
        noise=0.04,
        loading=-0.35,
    ),
}

# The ages that sites recruit, taken in turn: the lifespan, students, the old, children, and people of working age.
AGE_RANGES = ((AGES[0], AGES[-1]), (18, 30), (55, AGES[-1]), (AGES[0], 18), (25, 65))
AGE_BETA = (1.2, 1.4)  # the beta distribution within a range: its ends are harder to recruit, the older one most
FEMALE_SHARES = (0.35, 0.65)  # the range over sites
LOG_SIZE_STD = 0.7  # between sites
LOG_NOISE_STD = 0.4  # between scanners
SHARED_GAIN = 0.7  # the correlation of a scanner's log gains between measures of one kind

# Separate streams of random numbers make a site the same whichever people are drawn.
SITE_STREAM = 0
PEOPLE_STREAM = 1


class Site(NamedTuple):
    """Whom a site recruits, and what its scanner does."""

    relative_size: float
    age_range: tuple[float, float]
    female_share: float
    gains: dict[str, float]  # for each measure
    relative_noise: float


def simulate_sites(*, n_people: int = 1500, sites: Sequence[int] = range(8), seed: int = 0) -> Cohort:
    """Simulate three cortical thicknesses and two volumes of people aged 3 to 90, shared unequally among sites.

    A site's number, from 0, decides its relative size, its ages and its scanner, and `seed` decides the people. So
    another seed gives new people of the same sites, and other numbers give new sites. `sites_truth` has the truth.

    >>> simulate_sites().scans.shape
    (1500, 4)
    >>> simulate_sites(n_people=30, sites=[8, 9]).table["site"].unique().tolist()
    ['site 8', 'site 9']
    """
    _check_site_numbers(sites)
    check_count("n_people", n_people, least=len(sites))
    sizes = _site_sizes(n_people, sites)
    tables = [_simulate_site(number, size, seed) for number, size in zip(sites, sizes, strict=True)]
    return Cohort(
        title="Simulated brain measures",
        table=pd.concat(tables, ignore_index=True),
        response="value",
        covariates=["age", "sex"],
        subject="subject",
        position="measure",
        site="site",
        units={"value": "mm for a thickness, mL for a volume", "age": "years"},
        notes=["Simulated: no real person was scanned."],
        simulated=True,
    )


def sites_truth(table: pd.DataFrame, *, average_site: bool = False) -> Any:
    """The true distribution of each row's value, as a frozen `scipy.stats.gengamma`.

    It has `.mean()`, `.ppf(q)`, `.cdf(y)` and `.logpdf(y)`. The table needs measure, age, sex and site. With
    `average_site` it needs no site, and the truth is that of a scanner with a gain of 1 and the median noise.

        median = females' median(age) * male ratio(age) * gain(site),    spread² = variation(age)² + noise(site)²,

    and value^power(age) is gamma distributed, with the shape 1 / (power * spread)².

    >>> woman = pd.DataFrame({"measure": ["hippocampus volume"], "age": [20], "sex": ["F"]})
    >>> sites_truth(woman, average_site=True).median().round(2)
    array([4.])
    """
    _check_people(table)
    median = _at_ages(table, "median") * np.where(table["sex"] == "M", _at_ages(table, "male_ratio"), 1)
    noise = np.array([MEASURES[name].noise for name in table["measure"]])
    if not average_site:
        gain, relative_noise = _scanner_effects(table)
        median = median * gain
        noise = noise * relative_noise
    spread = np.hypot(_at_ages(table, "variation"), noise)
    power = _at_ages(table, "power")
    shape = (power * spread) ** -2
    return stats.gengamma(shape, power, scale=median / stats.gengamma.median(shape, power))


def _check_site_numbers(sites: Sequence[int]) -> None:
    if np.ndim(sites) != 1 or len(sites) == 0 or len(set(sites)) < len(sites):
        raise ValueError(f"sites must list distinct site numbers, such as range(8) or [8, 9], not {sites!r}.")
    for number in sites:
        check_count("A site's number", number, least=0)


def _check_people(table: pd.DataFrame) -> None:
    for name in table["measure"].unique():
        check_choice("measure", name, MEASURES)
    for sex in table["sex"].unique():
        check_choice("sex", sex, SEXES)
    if not table["age"].between(AGES[0], AGES[-1]).all():
        raise ValueError(f"The truth is known for ages from {AGES[0]} to {AGES[-1]} years.")


def _at_ages(table: pd.DataFrame, course: str) -> NDArray:
    """One of the courses in `Measure`, at each row's measure and age."""
    age = table["age"].to_numpy(float)
    values = np.empty(len(table))
    for name, measure in MEASURES.items():
        rows = (table["measure"] == name).to_numpy()
        curve = PchipInterpolator(AGES, np.broadcast_to(getattr(measure, course), len(AGES)))
        values[rows] = curve(age[rows])
    return values


def _scanner_effects(table: pd.DataFrame) -> tuple[NDArray, NDArray]:
    """Each row's gain, and its noise relative to an average scanner's."""
    sites = {name: _site(_site_number(name)) for name in table["site"].unique()}
    gain = [sites[name].gains[measure] for name, measure in zip(table["site"], table["measure"], strict=True)]
    relative_noise = [sites[name].relative_noise for name in table["site"]]
    return np.array(gain), np.array(relative_noise)


def _site_number(name: str) -> int:
    digits = str(name).removeprefix("site ")
    if not digits.isdecimal():
        raise ValueError(f"A simulated site has a name such as 'site 3', not {name!r}.")
    return int(digits)


def _site(number: int) -> Site:
    """The site of that number, which is always the same."""
    rng = np.random.default_rng([SITE_STREAM, number])
    z_of_kind = {"thickness": rng.standard_normal(), "volume": rng.standard_normal()}
    gains = {}
    for name, measure in MEASURES.items():
        z = np.sqrt(SHARED_GAIN) * z_of_kind[measure.kind] + np.sqrt(1 - SHARED_GAIN) * rng.standard_normal()
        gains[name] = np.exp(measure.gain_std * z)
    return Site(
        relative_size=rng.lognormal(sigma=LOG_SIZE_STD),
        age_range=AGE_RANGES[number % len(AGE_RANGES)],
        female_share=rng.uniform(*FEMALE_SHARES),
        gains=gains,
        relative_noise=rng.lognormal(sigma=LOG_NOISE_STD),
    )


def _site_sizes(n_people: int, numbers: Sequence[int]) -> NDArray:
    """One person for each site, and the rest in proportion to the sites' relative sizes."""
    cumulative_size = np.cumsum([_site(number).relative_size for number in numbers])
    boundaries = np.round((n_people - len(numbers)) * cumulative_size / cumulative_size[-1])
    return 1 + np.diff(boundaries, prepend=0).astype(int)


def _simulate_site(number: int, n_people: int, seed: int) -> pd.DataFrame:
    """One row a person and measure. A subject's id holds the site and the seed, so that no two cohorts' ids clash."""
    site = _site(number)
    rng = np.random.default_rng([PEOPLE_STREAM, number, seed])
    youngest, oldest = site.age_range
    age = youngest + (oldest - youngest) * rng.beta(*AGE_BETA, n_people)
    sex = rng.choice(SEXES, n_people, p=[site.female_share, 1 - site.female_share])
    subjects = [f"{number}-{seed}-{person:04d}" for person in range(n_people)]
    people = pd.DataFrame({"subject": subjects, "site": f"site {number}", "age": age.round(2), "sex": sex})
    measures = pd.DataFrame({"measure": list(MEASURES), "kind": [measure.kind for measure in MEASURES.values()]})
    table = people.merge(measures, how="cross")
    z = _draw_z_scores(rng, n_people)
    return table.assign(value=sites_truth(table).ppf(special.ndtr(z.ravel())))


def _draw_z_scores(rng: np.random.Generator, n_people: int) -> NDArray:
    """Standard normal z-scores (people, measures), which are correlated through the overall state of a brain."""
    loadings = np.array([measure.loading for measure in MEASURES.values()])
    overall = rng.standard_normal((n_people, 1))
    specific = rng.standard_normal((n_people, len(MEASURES)))
    return loadings * overall + np.sqrt(1 - loadings**2) * specific
