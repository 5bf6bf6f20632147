"""The spinal cord's area along the neck in the Dallas Lifespan Brain Study, on the slices of the PAM50 template."""

from pathlib import Path

import pandas as pd

from lucid.data.cohort import Cohort
from lucid.io.download import fetch

URL = (
    "https://raw.githubusercontent.com/spinalcordtoolbox/PAM50-normalized-metrics/"
    "61c5a21cfc8bf284d0ce01c2bb3c9179445605fb/spinal_cord/DLBS/"
)
COVARIATES = ("age", "height", "weight", "sex")
SLICE_COLUMN = "Slice (I->S)"  # numbered from the feet to the head
AREA_COLUMN = "MEAN(area)"

ORIGIN_SLICE = 984  # position is measured downwards from this slice
SLICE_MM = 0.5
LAST_POSITION_MM = 56.5  # positions further down are left out
END_SLICES = 5  # left out at each end of a scan, where the area falls towards zero
LANDMARKS_MM = (10, 25, 40, 55)  # evenly spaced

# Heights and weights are stored in inches and pounds, whatever the source's notes say.
CM_PER_INCH = 2.54
KG_PER_POUND = 0.45359237


def load_spinal_cord() -> Cohort:
    """The area profiles of the 679 scans that have all four covariates."""
    (participants_file,) = _fetch(["participants.tsv"])
    all_scans = pd.read_csv(participants_file, sep="\t")
    scans = all_scans.dropna(subset=list(COVARIATES)).reset_index(drop=True)
    names = scans["participant_id"] + "_" + scans["session_id"] + "_T1w_PAM50.csv"
    profiles = [_read_profile(path) for path in _fetch(names.tolist())]
    table = _long_table(scans, profiles)
    n_slices = sum(len(profile) for profile in profiles)
    return Cohort(
        title="Spinal cord areas",
        table=table,
        response="area",
        covariates=list(COVARIATES),
        subject="subject",
        visit="wave",
        position="position",
        monotonic={"age": -1, "height": 1},
        landmarks={f"{mm} mm": mm for mm in LANDMARKS_MM},
        units={"area": "mm²", "age": "years", "height": "cm", "weight": "kg", "position": "mm down the cord"},
        notes=[
            "Valošek, Bédard et al. 2024 (MIT), from the Dallas Lifespan Brain Study (CC0).",
            f"Left out: {len(all_scans) - len(scans)} of {len(all_scans)} scans that lack a covariate, and "
            f"{n_slices - len(table)} slices within five of a scan's end or beyond {LAST_POSITION_MM} mm.",
        ],
    )


def _fetch(names: list[str]) -> list[Path]:
    """The commit in the URL pins the files, so they have no hashes."""
    return fetch("spinal_cord", {name: (URL + name, None) for name in names})


def _read_profile(path: Path) -> pd.DataFrame:
    """One scan's measured slices, in order."""
    slices = pd.read_csv(path, usecols=[SLICE_COLUMN, AREA_COLUMN])
    return slices.dropna().sort_values(SLICE_COLUMN)


def _long_table(scans: pd.DataFrame, profiles: list[pd.DataFrame]) -> pd.DataFrame:
    """One row a kept slice, with its scan's covariates, in metric units. The profiles are in the scans' order."""
    trimmed = {scan: profile.iloc[END_SLICES:-END_SLICES] for scan, profile in enumerate(profiles)}
    slices_by_scan = pd.concat(trimmed).droplevel(1)
    rows = slices_by_scan.join(scans).reset_index(drop=True)
    table = pd.DataFrame(
        {
            "subject": rows["participant_id"],
            "wave": rows["session_id"].str[-1].astype(int),
            "position": (ORIGIN_SLICE - rows[SLICE_COLUMN]) * SLICE_MM,
            "age": rows["age"],
            "height": rows["height"] * CM_PER_INCH,
            "weight": rows["weight"] * KG_PER_POUND,
            "sex": rows["sex"],
            "area": rows[AREA_COLUMN],
        }
    )
    table = table[table["position"] <= LAST_POSITION_MM]
    return table.sort_values(["subject", "wave", "position"], ignore_index=True)
