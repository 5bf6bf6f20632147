"""The rows of one file of measurements: which the study takes, whose they are, and why some can't be used."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from lucid.checks import listing, warn
from lucid.io.tables import Table
from lucid.study.reading.files import MeasurementFile
from lucid.study.settings import Study

# The two roles, as scores.csv spells them.
REFERENCE = "reference"
PATIENT = "patient"

MOST_DIAGNOSES_LISTED = 8  # in the report's line on who the patients are


class FileRows(NamedTuple):
    """A file's long table, the `about` of its rows as `StudyData` describes it, and sentences for the report."""

    table: pd.DataFrame
    about: pd.DataFrame
    facts: list[str]


def read_rows(file: MeasurementFile, role: str, is_category: Mapping[str, bool]) -> FileRows:
    """The measurements that meet the setting `only`. They have this role, unless `reference_if` says otherwise."""
    study = file.study
    table = file.long_table(is_category)
    is_selected = file.meets(study.only) == 1
    facts = []
    if study.only:
        facts.append(f"{file.name}: {is_selected.sum():,} of {len(is_selected):,} rows meet the setting 'only'.")

    about = pd.DataFrame(
        {"role": role, "file": file.name, "file_row": file.table.rows, "left_out": ""}, file.table.rows
    )
    about["visit"] = file.table.text(study.visit) if study.visit else None
    if role == REFERENCE and _says_who_is_healthy(file):
        is_healthy = file.meets(study.reference_if)
        is_patient = _ever_a_patient(file, is_healthy)
        about.loc[is_patient, "role"] = PATIENT
        about.loc[is_healthy.isna() & ~is_patient, "left_out"] = f"no {' or '.join(study.reference_if)}"
        facts.extend(_describe_patients(file, is_patient & is_selected))

    table = table[is_selected[table.index].to_numpy()]
    about = _mark_empty_rows(about.loc[table.index], table, study)
    _refuse_repeats(file, usable=table[about["left_out"].to_numpy() == ""])
    return FileRows(table, about, facts)


def _says_who_is_healthy(file: MeasurementFile) -> bool:
    """A new site's controls need not say that they are controls, but if their file does, it counts."""
    study = file.study
    if not study.reference_if:
        return False
    if study.saved_atlas:
        return all(file.has_column(name) for name in study.reference_if)
    return True


def _ever_a_patient(file: MeasurementFile, is_healthy: pd.Series) -> pd.Series:
    """Mark all rows of the people who fail `reference_if` in any row: an illness starts before its diagnosis."""
    by_person = (is_healthy == 0).groupby(file.ids).transform("any")
    is_patient = by_person.astype("boolean").fillna(False)  # a row without an id is nobody's
    mixed = file.ids[is_patient & (is_healthy == 1)].nunique()
    if mixed:
        warn(f"{file.name}: {mixed} people meet 'reference_if' only in some rows, and count as patients throughout.")
    return is_patient


def _describe_patients(file: MeasurementFile, is_patient: pd.Series) -> list[str]:
    """For each column of `reference_if`, how many patients have each of its values."""
    if not is_patient.any():
        return []
    sentences = []
    for name in file.study.reference_if:
        people = file.ids[is_patient].groupby(file.column(name, Table.text)).nunique()
        counts = [f"{label} ({count})" for label, count in people.nlargest(MOST_DIAGNOSES_LISTED).items()]
        sentences.append(f"The patients, by {name}: {', '.join(counts)}.")
    return sentences


def _mark_empty_rows(about: pd.DataFrame, table: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Leave out the rows that lack a response, position, visit or id. Of several reasons, the last is given."""
    reasons = about["left_out"]
    for name in (study.response, study.position, study.visit, study.subject):
        if name:
            reasons = np.where(table[name].isna(), f"no {name}", reasons)
    return about.assign(left_out=reasons)


def _refuse_repeats(file: MeasurementFile, usable: pd.DataFrame) -> None:
    """A person has one value at a visit and position. The message shows how the first two rows that clash differ."""
    study = file.study
    keys = [name for name in (study.id_column, study.visit, study.position) if name]
    is_repeat = usable.duplicated(keys)
    if not is_repeat.any():
        return
    first_repeat = usable[is_repeat].iloc[0]
    is_alike = (usable[keys] == first_repeat[keys]).all(axis=1)
    original, repeat = usable.index[is_alike][:2]
    differing = [name for name in file.table.columns if file.table.text(name)[[original, repeat]].nunique() > 1]
    raise ValueError(
        f"{file.table.path}, row {repeat} repeats the {' and '.join(keys)} of row {original} ({is_repeat.sum():,} "
        f"such rows). Those two differ in: {listing(differing, 5)}. Remove true copies; otherwise name "
        "the column that tells them apart as visit or position, or choose one of its values with 'only'."
    )
