"""Whole brain volumes from OASIS: its cross-sectional and its longitudinal study, as one cohort."""

from pathlib import Path

import pandas as pd

from lucid.data.cohort import Cohort
from lucid.io.download import fetch, local_folder

URL = "https://sites.wustl.edu/oasisbrains/files/"
# Each workbook's path under the URL, and its SHA-256. The cross-sectional study comes first, here and below.
WORKBOOKS = {
    "2024/04/oasis_cross-sectional-5708aa0a98d82080.xlsx": (
        "e603a8fd45e10acd83371291784bcc2d7d4f183e58fc5fae724b3f62753c54d9"
    ),
    "2024/03/oasis_longitudinal_demographics-8d83e569fa2e2d30.xlsx": (
        "2298ed89718ffeb4131ee41ab22bada949542e028bda0c9356c6688c944f930e"
    ),
}
KAGGLE_FILES = ("oasis_cross-sectional.csv", "oasis_longitudinal.csv")  # the same tables, with rounded volumes
LOCAL_FOLDERS = ("oasis", "oasis_kaggle")
SUBJECT_ID_LENGTH = len("OAS1_0001")  # a session's id, such as OAS1_0001_MR2, is the subject's and then the visit


def load_oasis() -> Cohort:
    """The normalized whole brain volume (nWBV) of 809 sessions."""
    sessions = _join_studies(*_read_studies())
    covariates = ["age", "SES", "MMSE", "CDR"]
    return Cohort(
        title="OASIS brain volumes",
        table=sessions[["subject", "visit", "study", "sex", *covariates, "nWBV"]],
        response="nWBV",
        covariates=covariates,
        subject="subject",
        visit="visit",
        monotonic={"age": -1, "MMSE": 1, "CDR": -1},
        units={"nWBV": "share of skull volume", "age": "years", "SES": "class", "MMSE": "points", "CDR": "rating"},
        notes=[
            "Marcus et al. 2007 and 2010. The OASIS data use terms apply: https://sites.wustl.edu/oasisbrains/",
            "The two studies number their subjects separately, so one person may be in both unnoticed.",
        ],
    )


def _read_studies() -> list[pd.DataFrame]:
    """Both studies' tables, from the user's copies in either format, or else downloaded."""
    downloads = {Path(path).name: (URL + path, digest) for path, digest in WORKBOOKS.items()}
    formats = [(tuple(downloads), pd.read_excel), (KAGGLE_FILES, pd.read_csv)]
    for folder in map(local_folder, LOCAL_FOLDERS):
        if folder is None:
            continue
        for names, read in formats:
            paths = [folder / name for name in names]
            if all(path.is_file() for path in paths):
                return [read(path) for path in paths]
    return [pd.read_excel(path) for path in fetch("oasis", downloads)]


def _join_studies(cross_sectional: pd.DataFrame, longitudinal: pd.DataFrame) -> pd.DataFrame:
    """One row a session, with its study, subject and visit."""
    cross_sectional = cross_sectional.assign(study="cross-sectional")
    longitudinal = longitudinal.assign(ID=longitudinal["MRI ID"], study="longitudinal")
    sessions = pd.concat([cross_sectional, longitudinal], ignore_index=True)
    subject = sessions["ID"].str[:SUBJECT_ID_LENGTH]
    visit = sessions["ID"].str.split("MR").str[-1].astype(int)
    return sessions.rename(columns={"Age": "age", "M/F": "sex"}).assign(subject=subject, visit=visit)
