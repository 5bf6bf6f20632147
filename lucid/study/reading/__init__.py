"""From a study's files to one long table, whether they are long, wide, or come with subject tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from lucid.checks import listing, warn
from lucid.data.cohort import Cohort
from lucid.io.tables import Table
from lucid.study.reading.columns import holds_numbers
from lucid.study.reading.files import MeasurementFile, open_tables
from lucid.study.reading.rows import PATIENT, REFERENCE, FileRows, read_rows
from lucid.study.settings import Study

# The lessons look at a few places along an anatomy. A user's has no named ones, so these shares of the way stand in.
LANDMARK_SHARES = (0.1, 0.35, 0.6, 0.85)


@dataclass(frozen=True, repr=False)
class StudyData:
    """Every measurement of a study, in the files' order.

    Attributes:
        study: The settings.
        everyone: The long table, with the rows that can't be used.
        about: For each of those rows its role, file, file_row and visit as the file spells it, and as left_out the
            reason why it can't be used, or "".
        files: Sentences that say what was read.
    """

    study: Study
    everyone: Cohort
    about: pd.DataFrame
    files: list[str]

    def group(self, role: str) -> Cohort:
        """The usable rows of the "reference" or of the "patient" role."""
        is_usable = self.about["left_out"] == ""
        return self.everyone[is_usable & (self.about["role"] == role)]

    def with_column(self, name: str, cells: pd.Series) -> Self:
        """A copy with other cells in one column of the long table."""
        table = self.everyone.table.copy()
        table[name] = cells
        return replace(self, everyone=replace(self.everyone, table=table))


def read_study(study: Study, is_category: Mapping[str, bool] | None = None) -> StudyData:
    """Read a study's files. `is_category` says which columns a saved atlas took for labels, and which for numbers."""
    paths = _measurement_paths(study)
    tables = open_tables([*study.subjects, *paths.values()], study.decimal)
    subject_tables = [tables[path] for path in study.subjects]
    files = {role: MeasurementFile(tables[path], subject_tables, study) for role, path in paths.items()}
    declared = dict.fromkeys(study.categorical, True) | dict(is_category or {})
    parts = _read_alike(files, declared)

    ids_by_file = [set(part.table[study.id_column].dropna()) for part in parts]
    if study.subject:
        _warn_of_shared_ids(ids_by_file)
    if subject_tables:
        _check_listed_ids(set().union(*ids_by_file), subject_tables, study.id_column)

    table = pd.concat([part.table for part in parts], ignore_index=True)
    about = pd.concat([part.about for part in parts], ignore_index=True)
    sizes = [_describe_size(tables[path]) for path in (*paths.values(), *study.subjects)]
    facts = [fact for part in parts for fact in part.facts]
    return StudyData(study, _as_cohort(table, study), about, sizes + facts)


def _measurement_paths(study: Study) -> dict[str, str]:
    """The file of each role that has one. With a saved atlas, the only healthy people are a new site's controls."""
    healthy = study.controls if study.saved_atlas else study.table
    paths = {REFERENCE: healthy, PATIENT: study.patients}
    return {role: path for role, path in paths.items() if path}


def _read_alike(files: Mapping[str, MeasurementFile], declared: dict[str, bool]) -> list[FileRows]:
    """Each file's rows. Whether a column holds labels or numbers is as declared, or else as in the first file."""
    parts = []
    is_category = declared
    for role, file in files.items():
        part = read_rows(file, role, is_category)
        parts.append(part)
        as_read = {name: not holds_numbers(cells) for name, cells in part.table.items()}
        is_category = as_read | is_category
    return parts


def _warn_of_shared_ids(ids_by_file: list[set[str]]) -> None:
    if len(ids_by_file) < 2:
        return
    shared = sorted(set.intersection(*ids_by_file))
    if shared:
        warn(f"The ids {listing(shared, 3)} are in both files. If those are the same people, they look too normal.")


def _check_listed_ids(measured: set[str], subject_tables: list[Table], id_column: str) -> None:
    """Compare the ids that have measurements with those that the subject tables list."""
    listed = {person for table in subject_tables for person in table.text(id_column).dropna()}
    if not measured & listed:
        raise ValueError(
            f"No id is in both kinds of table: {listing(sorted(measured), 3)}; {listing(sorted(listed), 3)}."
        )
    unlisted = sorted(measured - listed)
    if unlisted:
        warn(f"{len(unlisted)} ids are in no subject table: {listing(unlisted, 5)}.")
    unmeasured = sorted(listed - measured)
    if unmeasured:
        warn(f"{len(unmeasured)} ids have no measurements: {listing(unmeasured, 5)}.")


def _describe_size(table: Table) -> str:
    return f"{table.path.name}: {len(table.rows):,} rows, {len(table.columns)} columns"


def _as_cohort(table: pd.DataFrame, study: Study) -> Cohort:
    labels = {name: _in_first_spelling(table[name]) for name in study.predictors if not holds_numbers(table[name])}
    table = table.assign(**labels)
    return Cohort(
        title=study.title,
        table=table,
        response=study.response,
        covariates=list(study.covariates),
        subject=study.id_column,
        visit=study.visit,
        position=study.position,
        units=dict(study.units),
        landmarks=_landmarks(table, study.position),
    )


def _in_first_spelling(labels: pd.Series) -> pd.Series:
    """Labels that differ only in case, spelt as the first of them is. The healthy people's file comes first.

    >>> _in_first_spelling(pd.Series(["F", "M", "f"])).tolist()
    ['F', 'M', 'F']
    """
    first: dict[str, str] = {}
    spelling = {}
    for label in labels.dropna().unique():
        first.setdefault(label.casefold(), label)
        spelling[label] = first[label.casefold()]
    return labels.map(spelling)


def _landmarks(table: pd.DataFrame, position: str | None) -> dict[str, float]:
    if not position or not holds_numbers(table[position]):
        return {}
    places = np.unique(table[position].dropna())
    if not len(places):
        return {}
    chosen = [places[int(share * len(places))] for share in LANDMARK_SHARES]
    return {f"{position} {place:g}": place for place in chosen}
