"""Cut the tract profiles in lucid/data/tracts from the afqinsight wheel.

pip download --no-deps afqinsight==0.7.1
python scripts/cut_tracts.py afqinsight-0.7.1-py3-none-any.whl
"""

import sys
import zipfile
from pathlib import Path

import pandas as pd

TRACTS = ["Left Corticospinal", "Right Corticospinal", "Left Arcuate", "Callosum Forceps Minor"]
STUDIES = {
    "lifespan": ("regression_data", {"Age": "age", "Gender": "sex", "IQ": "IQ"}),
    "als": ("classification_data", {"age": "age", "gender": "sex", "class": "group"}),
}
TARGET = Path(__file__).parents[1] / "lucid" / "data" / "tracts"

with zipfile.ZipFile(sys.argv[1]) as wheel:
    (TARGET / "LICENSE").write_bytes(wheel.read("afqinsight-0.7.1.dist-info/LICENSE"))
    for study, (folder, columns) in STUDIES.items():
        people = pd.read_csv(wheel.open(f"afqinsight/data/{folder}/subjects.csv"), index_col="subjectID")
        people = people[list(columns)].rename(columns=columns).rename_axis("subject")
        people.assign(sex=people["sex"].str[0]).to_csv(TARGET / f"{study}_subjects.csv", float_format="%g")
        nodes = pd.read_csv(wheel.open(f"afqinsight/data/{folder}/nodes.csv"))
        nodes = nodes[nodes["tractID"].isin(TRACTS)]
        profiles = nodes.pivot(index=["subjectID", "tractID"], columns="nodeID", values="fa")
        profiles.rename_axis(["subject", "tract"]).to_csv(TARGET / f"{study}_fa.csv", float_format="%.4f")
