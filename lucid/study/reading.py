"""From a study's files to one long table, whether they are long, wide, or come with subject tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lucid.checks import listing, suggestion, warn
from lucid.data.cohort import Cohort
from lucid.io.tables import Table
from lucid.study.settings import Study


def _open(file: str, study: Study) -> Table:
    path, _, sheet = (file, "", "") if Path(file).is_file() or "#" not in file else file.rpartition("#")
    return Table(path, sheet or None, study.decimal)


def _matches(table: Table, name: str, wanted: list[Any]) -> pd.Series:
    """Which rows hold one of the values, whatever their case. NaN for an empty cell, unless that is wanted."""
    numeric = all(isinstance(value, int | float | None) and not isinstance(value, bool) for value in wanted)
    try:
        cells = table.numbers(name) if numeric else table.categories(name)
    except ValueError:
        cells = table.categories(name)
    spelt = {True: ["true", "yes", "on"], False: ["false", "no", "off"]}  # YAML reads these words as flags
    words = [word for own in wanted for word in (spelt[own] if isinstance(own, bool) else [str(own).casefold()])]
    hits = cells.str.casefold().isin(words) if cells.dtype == object else cells.isin(wanted)
    if not (hits | (cells.isna() & (None in wanted))).any():
        seen = cells.dropna().unique()
        hint = suggestion(wanted[0], seen)
        raise ValueError(
            f"No row of {table.path} has {name!r} equal to {listing(wanted)}.{hint} It holds {listing(seen)}."
        )
    return hits.astype(float).mask(cells.isna(), 1.0 if None in wanted else np.nan)


def _visits(table: Table, name: str) -> pd.Series:
    """Numbers that put the visits in order."""
    labels = table.categories(name)
    if labels.dropna().str.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?").all():
        return (pd.to_datetime(labels, format="ISO8601") - pd.Timestamp(0)).dt.total_seconds()
    try:
        return table.numbers(name).astype(float)
    except ValueError as error:
        parts = labels.str.casefold().str.extract(r"^(\D+)(\d+)(\D*)$")
        if parts[1].count() == labels.count() and parts[0].nunique() == parts[2].nunique() == 1:
            return parts[1].astype(float)
        raise ValueError(
            f"{table.path}, column {name!r}: the order of visits such as {listing(labels.dropna().unique(), 3)} is "
            "unclear. Use numbers, labels like V1 and V2, or dates like 2024-03-31."
        ) from error


class _Source:
    """A file of measurements, with the columns that subject tables add to it."""

    def __init__(self, file: str, study: Study, subject_tables: list[Table]) -> None:
        self.table, self.study, self.others = _open(file, study), study, subject_tables
        self.ids = self.table.text(study.subject) if study.subject else self.table.rows.to_series().map("row {}".format)

    def _keys(self, table: Table, by_visit: bool) -> pd.Index:
        visits = [_visits(table, str(self.study.visit))] if by_visit else []
        return pd.MultiIndex.from_arrays([table.text(str(self.study.subject)), *visits])

    def get(self, name: str, read: Any) -> pd.Series:
        """`read(table, name)` for each row, from this file if it has the column, and else from the subject tables."""
        if name in self.table.columns or not self.others:
            return read(self.table, name)
        if not (holders := [table for table in self.others if name in table.columns]):
            known = [column for table in (self.table, *self.others) for column in table.columns]
            files = listing(table.path.name for table in (self.table, *self.others))
            raise ValueError(f"None of {files} has a column {name!r}.{suggestion(name, known)}")
        by_visit = all(self.study.visit in table.columns for table in holders)
        values = pd.concat(read(table, name).set_axis(self._keys(table, by_visit)) for table in holders)
        values = values[values.index.get_level_values(0).notna()]
        if (twice := values.groupby(level=list(range(1 + by_visit))).nunique() > 1).any():
            raise ValueError(
                f"{holders[0].path} gives subject {listing(twice.index[twice], 3)} two values of {name!r}."
            )
        keys = self._keys(self.table, by_visit)
        if by_visit and (alone := self.ids[~keys.isin(values.index)]).size:
            warn(f"{len(alone)} rows' id and visit are not in {holders[0].path.name}, as for {listing(alone[:1])}.")
        return values.dropna()[lambda own: ~own.index.duplicated()].reindex(keys).set_axis(self.table.rows)

    def selected(self, rule: Mapping[str, list[Any]]) -> pd.Series:
        """1 for the rows that meet every condition, 0 for those that fail one, and NaN if empty cells leave it open."""
        parts = [self.get(name, lambda table, name: _matches(table, name, rule[name])) for name in rule]
        met = pd.concat([pd.Series(1.0, self.table.rows), *parts], axis=1)
        return met.min(axis=1).mask(met.isna().any(axis=1) & (met.min(axis=1) > 0))

    def _wide(self) -> dict[str, Any]:
        """The columns that hold responses, with their positions: numbers if the names differ only by one."""
        taken = {
            self.study.subject,
            self.study.visit,
            *self.study.covariates,
            *self.study.only,
            *self.study.reference_if,
        }
        free, names = [name for name in self.table.columns if name not in taken], []
        for pattern in self.study.wide:
            if not (found := [pattern] if pattern in free else [name for name in free if fnmatchcase(name, pattern)]):
                raise ValueError(f"No column of {self.table.path} matches {pattern!r}.{suggestion(pattern, free)}")
            names += [name for name in found if name not in names]
        parts = pd.Series(names).str.replace(",", ".").str.extract(r"^(\D*?)((?:^-)?\d+(?:\.\d+)?)(\D*)$")
        numbered = parts[1].notna().all() and parts[0].nunique() == parts[2].nunique() == 1
        numbered = numbered and self.study.position not in self.study.categorical
        return dict(zip(names, pd.to_numeric(parts[1]) if numbered else names, strict=True))

    def rows(self, is_category: Mapping[str, bool]) -> pd.DataFrame:
        """One row a measurement, indexed by its row in the file."""
        study, columns = self.study, {self.study.subject or "subject": self.ids}
        for name in [*study.covariates, *([study.position] if study.position and not study.wide else [])]:
            read = {True: Table.categories, False: Table.numbers, None: partial(Table.column, ids=False)}[
                is_category.get(name)
            ]
            columns[name] = self.get(name, read)
        people = pd.DataFrame(columns).assign(
            **({study.visit: _visits(self.table, study.visit)} if study.visit else {})
        )
        if not study.wide:
            return people.assign(**{study.response: self.table.numbers(study.response)})
        wide = self._wide()
        values = np.column_stack([self.table.numbers(name) for name in wide]).ravel()
        long = people.loc[people.index.repeat(len(wide))]
        return long.assign(**{str(study.position): list(wide.values()) * len(people), study.response: values})


@dataclass(frozen=True, repr=False)
class StudyData:
    """Every measurement in the files' order. `about` has each row's role, file, row, visit label, and any reason why it
    can't be used. `files` describes what was read."""

    study: Study
    everyone: Cohort
    about: pd.DataFrame
    files: list[str]

    def group(self, role: str) -> Cohort:
        """The usable rows of the "reference" or of the "patient" role."""
        return self.everyone[(self.about["role"] == role) & (self.about["left_out"] == "")]


def _read_file(source: _Source, role: str, kinds: Mapping[str, bool]) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    study, name = source.study, source.table.path.name
    rows, kept = source.rows(kinds), source.selected(study.only) == 1
    facts = [f"{name}: {kept.sum():,} of {len(kept):,} rows meet the setting 'only'."] * bool(study.only)
    about = pd.DataFrame({"role": role, "file": name, "file_row": source.table.rows, "left_out": ""}, source.table.rows)
    about["visit"] = source.table.text(study.visit) if study.visit else None
    # A new site's controls need not say that they are controls, but if their file does, it counts.
    says = all(any(column in own.columns for own in (source.table, *source.others)) for column in study.reference_if)
    if role == "reference" and study.reference_if and (says or not study.saved_atlas):
        healthy = source.selected(study.reference_if)
        ill = (healthy == 0).groupby(source.ids).transform("any").astype("boolean").fillna(False)
        if mixed := source.ids[ill & (healthy == 1)].nunique():
            warn(f"{name}: {mixed} people meet 'reference_if' only in some rows, and count as patients throughout.")
        about.loc[ill, "role"] = "patient"
        for column in study.reference_if if ill[kept].any() else ():
            counts = source.ids[ill & kept].groupby(source.get(column, Table.text)).nunique().nlargest(8)
            facts.append(
                f"The patients, by {column}: " + ", ".join(f"{label} ({n})" for label, n in counts.items()) + "."
            )
        about.loc[healthy.isna() & ~ill, "left_out"] = f"no {' or '.join(study.reference_if)}"
    rows = rows[kept[rows.index].to_numpy()]
    about = about.loc[rows.index]
    for column in filter(None, (study.response, study.position, study.visit, study.subject)):
        about["left_out"] = np.where(rows[column].isna(), f"no {column}", about["left_out"])
    keys = [name for name in (study.subject or "subject", study.visit, study.position) if name]
    usable = rows[about["left_out"].to_numpy() == ""]
    if (twice := usable.duplicated(keys)).any():
        same = usable[(usable[keys] == usable[twice].iloc[0][keys]).all(axis=1)].index[:2]
        differ = [column for column in source.table.columns if source.table.text(column)[same].nunique() > 1]
        raise ValueError(
            f"{source.table.path}, row {same[1]} repeats the {' and '.join(keys)} of row {same[0]} ({twice.sum():,} "
            f"such rows). Those two differ in: {listing(differ, 5)}. Remove true copies; otherwise name "
            "the column that tells them apart as visit or position, or choose one of its values with 'only'."
        )
    return rows, about, facts


def read_study(study: Study, is_category: Mapping[str, bool] | None = None) -> StudyData:
    """Read a study's files. `is_category` says what a saved atlas took each column for."""
    others, kinds = [_open(file, study) for file in study.subjects], dict.fromkeys(study.categorical, True)
    files = {"reference": study.controls if study.saved_atlas else study.table, "patient": study.patients}
    sources = {role: _Source(file, study, others) for role, file in files.items() if file}
    kinds, parts = kinds | dict(is_category or {}), []
    for role, source in sources.items():
        parts.append(_read_file(source, role, kinds))
        kinds = {name: cells.dtype.kind not in "if" for name, cells in parts[0][0].items()} | kinds
    rows, about = (pd.concat([part[k] for part in parts], ignore_index=True) for k in (0, 1))
    subject = study.subject or "subject"
    ids = [set(own[subject].dropna()) for own, *_ in parts]
    if len(ids) > 1 and (both := ids[0] & ids[1]) and study.subject:
        warn(
            f"The ids {listing(sorted(both), 3)} are in both files. If those are the same people, they look too normal."
        )
    if others:
        measured, listed = set().union(*ids), {own for table in others for own in table.text(subject).dropna()}
        if not measured & listed:
            raise ValueError(
                f"No id is in both kinds of table: {listing(sorted(measured), 3)}; {listing(sorted(listed), 3)}."
            )
        for alone, what in (
            (measured - listed, "are in no subject table"),
            (listed - measured, "have no measurements"),
        ):
            if alone:
                warn(f"{len(alone)} ids {what}: {listing(sorted(alone), 5)}.")
    for name in (name for name in (*study.covariates, study.position) if name and rows[name].dtype.kind not in "if"):
        first = {label.casefold(): label for label in rows[name].dropna().unique()[::-1]}  # as the reference spells it
        rows[name] = rows[name].map({label: first[label.casefold()] for label in rows[name].dropna().unique()})
    places = np.unique(rows[study.position].dropna()) if study.position else np.array([])
    marks = places[np.unique((np.array([0.1, 0.35, 0.6, 0.85]) * len(places)).astype(int))] if len(places) else []
    everyone = Cohort(
        title=study.title,
        table=rows,
        response=study.response,
        covariates=list(study.covariates),
        subject=subject,
        visit=study.visit,
        position=study.position,
        units=dict(study.units),
        landmarks={f"{study.position} {mark:g}": mark for mark in marks if not isinstance(mark, str)},
    )
    tables = [*(source.table for source in sources.values()), *others]
    read = [f"{table.path.name}: {len(table.rows):,} rows, {len(table.columns)} columns" for table in tables]
    return StudyData(study, everyone, about, read + [fact for *_, facts in parts for fact in facts])
