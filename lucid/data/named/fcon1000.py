"""FreeSurfer's thicknesses and volumes at the 23 sites of the 1000 Functional Connectomes Project."""

import pandas as pd

from lucid.data.cohort import Cohort
from lucid.io.download import fetch

URL = (
    "https://raw.githubusercontent.com/predictive-clinical-neuroscience/PCNtoolkit-demo/"
    "81967c1e158feeaa3651aed6decee80f3018a563/data/"
)
FILE = "fcon1000.csv"
SHA256 = "6cff2415da82466f5b3cac197947fd30ab2891a2427adedc590fb403844c73fc"

PERSON_COLUMNS = ("subject", "site", "age", "sex")
SEXES = {0: "F", 1: "M"}  # as PCNtoolkit's own loader reads the codes
MEAN_THICKNESSES = ("lh_MeanThickness_thickness", "rh_MeanThickness_thickness")
# The volumes are the columns from the first to the last, and the lesions of the white matter.
FIRST_VOLUME = "Left-Lateral-Ventricle"
LAST_VOLUME = "Right-choroid-plexus"
LESION_VOLUME = "WM-hypointensities"


def load_fcon1000() -> Cohort:
    """148 cortical thicknesses and 33 volumes of 1,078 people.

    The rows are sorted by subject, and a subject's measures are in the file's order. `kind` is "thickness" or "volume".
    """
    (path,) = fetch("fcon1000", {FILE: (URL + FILE, SHA256)})
    people = pd.read_csv(path).rename(columns={"sub_id": "subject"})
    kinds = _kinds_of_measures(people)
    table = _long_table(people, kinds)
    n_left_out = people.shape[1] - len(PERSON_COLUMNS) - len(kinds)
    n_zeros = (table["value"] == 0).sum()
    return Cohort(
        title="fcon1000 brain measures",
        table=table,
        response="value",
        covariates=["age", "sex"],
        subject="subject",
        position="measure",
        site="site",
        units={"value": "mm for a thickness, mm³ for a volume", "age": "years"},
        notes=[
            "The 1000 Functional Connectomes Project, as prepared for PCNtoolkit. The project's terms apply: "
            "https://fcon_1000.projects.nitrc.org/",
            f"Left out: nobody, and {n_left_out} of {n_left_out + len(kinds)} measures: means and totals, measures of "
            "quality, the corpus callosum, the optic chiasm, and volumes that are all or mostly zero.",
            f"{n_zeros} values are zero, and are kept.",
        ],
    )


def _kinds_of_measures(people: pd.DataFrame) -> dict[str, str]:
    """The columns that are kept, in the file's order, each with its kind."""
    thicknesses = people.filter(regex="_thickness$").columns.drop(list(MEAN_THICKNESSES))
    volumes = [*people.loc[:, FIRST_VOLUME:LAST_VOLUME].columns, LESION_VOLUME]
    return dict.fromkeys(thicknesses, "thickness") | dict.fromkeys(volumes, "volume")


def _long_table(people: pd.DataFrame, kinds: dict[str, str]) -> pd.DataFrame:
    """One row a person and measure."""
    table = people.melt(id_vars=list(PERSON_COLUMNS), value_vars=list(kinds), var_name="measure")
    table = table.assign(sex=table["sex"].map(SEXES), kind=table["measure"].map(kinds))
    table = table.sort_values("subject", kind="stable", ignore_index=True)
    return table[[*PERSON_COLUMNS, "measure", "kind", "value"]]
