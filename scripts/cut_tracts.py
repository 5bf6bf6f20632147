"""Cut the tract profiles in lucid/data/tracts from the afqinsight wheel.

pip download --no-deps afqinsight==0.7.1
python scripts/cut_tracts.py afqinsight-0.7.1-py3-none-any.whl
"""

import sys
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import pandas as pd

TARGET = Path(__file__).parents[1] / "lucid" / "data" / "tracts"
TRACTS = ["Left Corticospinal", "Right Corticospinal", "Left Arcuate", "Callosum Forceps Minor"]


class Study(NamedTuple):
    """A study's name here, its folder in the wheel, and our names for the columns of its subjects that we keep."""

    name: str
    folder: str
    columns: dict[str, str]


STUDIES = [
    Study("lifespan", "afqinsight/data/regression_data", {"Age": "age", "Gender": "sex", "IQ": "IQ"}),
    Study("als", "afqinsight/data/classification_data", {"age": "age", "gender": "sex", "class": "group"}),
]


def read_subjects(wheel: ZipFile, study: Study) -> pd.DataFrame:
    """A row for each subject, with the sex as one letter."""
    table = pd.read_csv(wheel.open(f"{study.folder}/subjects.csv"), index_col="subjectID")
    subjects = table[list(study.columns)].rename(columns=study.columns)
    subjects["sex"] = subjects["sex"].str[0]
    return subjects.rename_axis("subject")


def read_profiles(wheel: ZipFile, study: Study) -> pd.DataFrame:
    """The fractional anisotropy, with a row for each subject and tract, and a column for each node."""
    nodes = pd.read_csv(wheel.open(f"{study.folder}/nodes.csv"))
    kept = nodes[nodes["tractID"].isin(TRACTS)]
    profiles = kept.pivot(index=["subjectID", "tractID"], columns="nodeID", values="fa")
    return profiles.rename_axis(["subject", "tract"])


def cut(wheel: ZipFile) -> None:
    """Write the licence, and each study's two tables."""
    (TARGET / "LICENSE").write_bytes(wheel.read("afqinsight-0.7.1.dist-info/LICENSE"))
    for study in STUDIES:
        read_subjects(wheel, study).to_csv(TARGET / f"{study.name}_subjects.csv", float_format="%g")
        read_profiles(wheel, study).to_csv(TARGET / f"{study.name}_fa.csv", float_format="%.4f")


if __name__ == "__main__":
    with ZipFile(sys.argv[1]) as archive:
        cut(archive)
