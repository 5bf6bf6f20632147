"""The cohorts that the course knows by name. docs/data.md gives their sources and terms.

To add one, write a function that returns a `Cohort`, in a module beside this one, and give it a line in `DATA_SETS`.
"""

from collections.abc import Callable
from typing import NamedTuple

from lucid.checks import check_choice
from lucid.data.cohort import Cohort
from lucid.data.named.fcon1000 import load_fcon1000
from lucid.data.named.oasis import load_oasis
from lucid.data.named.spinal_cord import load_spinal_cord
from lucid.data.named.tracts import load_als, load_lifespan
from lucid.data.simulated.airway import simulate_airway


class DataSet(NamedTuple):
    """The function that loads a data set. It takes a tract's name if `has_tracts`, and otherwise nothing."""

    load: Callable[..., Cohort]
    has_tracts: bool = False


DATA_SETS = {
    "airway": DataSet(simulate_airway),
    "tracts": DataSet(load_lifespan, has_tracts=True),
    "als": DataSet(load_als, has_tracts=True),
    "oasis": DataSet(load_oasis),
    "spinal_cord": DataSet(load_spinal_cord),
    "fcon1000": DataSet(load_fcon1000),
}
COHORTS = tuple(DATA_SETS)


def load_cohort(name: str, *, tract: str = "Right Corticospinal") -> Cohort:
    """The cohort of that name: "airway", "tracts", "als", "oasis", "spinal_cord" or "fcon1000".

    Only "airway" is simulated; the last three may need a download. `tract` chooses the tract of "tracts" and "als".

    >>> load_cohort("als").scans.shape
    (48, 3)
    """
    check_choice("dataset", name, COHORTS)
    data_set = DATA_SETS[name]
    if data_set.has_tracts:
        return data_set.load(tract)
    return data_set.load()
