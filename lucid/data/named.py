"""The cohorts that the course knows by name. docs/data.md gives their sources and terms."""

from pathlib import Path

import pandas as pd

from lucid.checks import check_choice
from lucid.data.cohort import Cohort
from lucid.data.simulated.airway import simulate_airway
from lucid.io.download import fetch, local_folder

COHORTS = ("airway", "tracts", "als", "oasis", "spinal_cord")

OASIS_URL = "https://sites.wustl.edu/oasisbrains/files/"
OASIS_FILES = {
    "2024/04/oasis_cross-sectional-5708aa0a98d82080.xlsx": (
        "e603a8fd45e10acd83371291784bcc2d7d4f183e58fc5fae724b3f62753c54d9"
    ),
    "2024/03/oasis_longitudinal_demographics-8d83e569fa2e2d30.xlsx": (
        "2298ed89718ffeb4131ee41ab22bada949542e028bda0c9356c6688c944f930e"
    ),
}
OASIS_CSV = ("oasis_cross-sectional.csv", "oasis_longitudinal.csv")
SPINAL_URL = (
    "https://raw.githubusercontent.com/spinalcordtoolbox/PAM50-normalized-metrics/"
    "61c5a21cfc8bf284d0ce01c2bb3c9179445605fb/spinal_cord/DLBS/"
)


def load_cohort(name: str, *, tract: str = "Right Corticospinal") -> Cohort:
    """One of `COHORTS`. Only "airway" is simulated; "oasis" and "spinal_cord" may need a download.

    `tract` chooses the tract of "tracts" and "als".

    >>> load_cohort("als").scans.shape
    (48, 3)
    """
    check_choice("dataset", name, COHORTS)
    if name in ("tracts", "als"):
        return _tracts(name == "als", tract)
    return simulate_airway() if name == "airway" else _oasis() if name == "oasis" else _spinal_cord()


def _tracts(als: bool, tract: str) -> Cohort:
    stem = Path(__file__).parent / "tracts" / ("als" if als else "lifespan")
    profiles = pd.read_csv(f"{stem}_fa.csv")
    check_choice("tract", tract, profiles["tract"].unique())
    long = profiles[profiles["tract"] == tract].drop(columns="tract").melt("subject", None, "node", "FA")
    table = long.dropna().astype({"node": int}).merge(pd.read_csv(f"{stem}_subjects.csv"))
    return Cohort(
        title=f"{tract} tract, {'ALS' if als else 'lifespan'} study",
        table=table.sort_values(["subject", "node"], ignore_index=True),
        response="FA",
        covariates=["age", "sex"] if als else ["age", "sex", "IQ"],
        subject="subject",
        position="node",
        monotonic={} if als else {"age": 1},
        landmarks={f"node {node}": node for node in (10, 35, 60, 85)},
        units={"FA": "fractional anisotropy", "age": "years", "node": "along the tract"},
        notes=[
            f"{'Sarica et al. 2017' if als else 'Yeatman, Wandell and Mezer 2014'}, through AFQ-Insight (BSD).",
            f"Left out: {len(long) - len(table)} of {len(long)} nodes that have no value.",
        ],
    )


def _oasis_tables() -> list[pd.DataFrame]:
    workbooks = {Path(path).name: (OASIS_URL + path, digest) for path, digest in OASIS_FILES.items()}
    folders = [folder for name in ("oasis", "oasis_kaggle") if (folder := local_folder(name))]
    for folder in folders:
        for names, read in ((list(workbooks), pd.read_excel), (list(OASIS_CSV), pd.read_csv)):
            if all((folder / name).is_file() for name in names):
                return [read(folder / name) for name in names]
    return [pd.read_excel(path) for path in fetch("oasis", workbooks)]


def _oasis() -> Cohort:
    once, followed = _oasis_tables()
    rows = pd.concat(
        [once.assign(study="cross-sectional"), followed.assign(ID=followed["MRI ID"], study="longitudinal")],
        ignore_index=True,
    ).rename(columns={"Age": "age", "M/F": "sex"})
    rows = rows.assign(subject=rows["ID"].str[:9], visit=rows["ID"].str.split("MR").str[-1].astype(int))
    covariates = ["age", "SES", "MMSE", "CDR"]
    return Cohort(
        title="OASIS brain volumes",
        table=rows[["subject", "visit", "study", "sex", *covariates, "nWBV"]],
        response="nWBV",
        covariates=covariates,
        subject="subject",
        visit="visit",
        monotonic={"age": -1, "MMSE": 1, "CDR": -1},
        units={
            "nWBV": "share of skull volume",
            "age": "years",
            "SES": "class",
            "MMSE": "points",
            "CDR": "rating",
        },
        notes=[
            "Marcus et al. 2007 and 2010. The OASIS data use terms apply: https://sites.wustl.edu/oasisbrains/",
            "The two studies number their subjects separately, so one person may be in both unnoticed.",
        ],
    )


def _spinal_cord() -> Cohort:
    (listed,) = fetch("spinal_cord", {"participants.tsv": (SPINAL_URL + "participants.tsv", None)})
    everyone = pd.read_csv(listed, sep="\t")
    covariates = ["age", "height", "weight", "sex"]
    scans = everyone.dropna(subset=covariates).reset_index(drop=True)
    names = scans["participant_id"] + "_" + scans["session_id"] + "_T1w_PAM50.csv"
    paths = fetch("spinal_cord", {name: (SPINAL_URL + name, None) for name in names})
    slices = [pd.read_csv(path, usecols=["Slice (I->S)", "MEAN(area)"]).dropna() for path in paths]
    # The area falls towards zero in a scan's outermost slices.
    rows = pd.concat({scan: part.sort_values("Slice (I->S)").iloc[5:-5] for scan, part in enumerate(slices)})
    rows = rows.droplevel(1).join(scans).reset_index(drop=True)
    table = pd.DataFrame(
        {
            "subject": rows["participant_id"],
            "wave": rows["session_id"].str[-1].astype(int),
            "position": (984 - rows["Slice (I->S)"]) * 0.5,
            "age": rows["age"],
            "height": rows["height"] * 2.54,  # stored in inches and pounds, whatever the source's notes say
            "weight": rows["weight"] * 0.45359237,
            "sex": rows["sex"],
            "area": rows["MEAN(area)"],
        }
    )
    table = table[table["position"] <= 56.5].sort_values(["subject", "wave", "position"], ignore_index=True)
    return Cohort(
        title="Spinal cord areas",
        table=table,
        response="area",
        covariates=covariates,
        subject="subject",
        visit="wave",
        position="position",
        monotonic={"age": -1, "height": 1},
        landmarks={f"{mm} mm": mm for mm in (10, 25, 40, 55)},
        units={"area": "mm²", "age": "years", "height": "cm", "weight": "kg", "position": "mm down the cord"},
        notes=[
            "Valošek, Bédard et al. 2024 (MIT), from the Dallas Lifespan Brain Study (CC0).",
            f"Left out: {len(everyone) - len(scans)} of {len(everyone)} scans that lack a covariate, and "
            f"{sum(map(len, slices)) - len(table)} slices within five of a scan's end or beyond 56.5 mm.",
        ],
    )
