"""A study's files: each is opened once, and a file of measurements is joined with the subject tables."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lucid.checks import listing, suggestion, warn
from lucid.io.tables import Table
from lucid.study.reading.columns import matches, visit_order, wide_columns, wide_positions
from lucid.study.settings import Study

ColumnReader = Callable[[Table, str], pd.Series]


class Location(NamedTuple):
    """Where a table is."""

    path: Path
    sheet: str | None


def locate(file: str) -> Location:
    """The path and the sheet that a setting names. A file whose own name has a # is taken whole.

    >>> locate("study.xlsx#Controls").sheet
    'Controls'
    """
    whole = Path(file).expanduser()
    if "#" not in file or whole.is_file():
        return Location(whole, None)
    path, _, sheet = file.rpartition("#")
    return Location(Path(path).expanduser(), sheet or None)


def open_tables(files: list[str], decimal: str | None) -> dict[str, Table]:
    """The table of each file. One that several settings name is read once."""
    locations = {file: locate(file) for file in files}
    distinct = dict.fromkeys(locations.values())
    tables = {location: Table(location.path, location.sheet, decimal) for location in distinct}
    return {file: tables[location] for file, location in locations.items()}


def _reader(is_category: bool | None) -> ColumnReader:
    """How to read a column that is known to hold labels, known to hold numbers, or not known."""
    if is_category is None:
        return partial(Table.column, ids=False)
    return Table.categories if is_category else Table.numbers


class MeasurementFile:
    """A file of measurements, with the columns that subject tables add to it.

    All that it returns is indexed by the rows' numbers in the file.
    """

    def __init__(self, table: Table, subject_tables: list[Table], study: Study) -> None:
        self.table = table
        self.subject_tables = subject_tables
        self.study = study
        if study.subject:
            self.ids = table.text(study.subject)
        else:
            self.ids = table.rows.to_series().map("row {}".format)

    @property
    def name(self) -> str:
        """The file's name, without its folder."""
        return self.table.path.name

    def has_column(self, name: str) -> bool:
        """Whether this file or a subject table has the column."""
        return any(name in table.columns for table in (self.table, *self.subject_tables))

    def column(self, name: str, read: ColumnReader) -> pd.Series:
        """A value for each row: from this file if it has the column, and otherwise from the subject tables."""
        if name in self.table.columns or not self.subject_tables:
            return read(self.table, name)
        if not self.has_column(name):
            tables = [self.table, *self.subject_tables]
            files = listing(table.path.name for table in tables)
            known = [column for table in tables for column in table.columns]
            raise ValueError(f"None of {files} has a column {name!r}.{suggestion(name, known)}")
        return self._from_subject_tables(name, read)

    def _from_subject_tables(self, name: str, read: ColumnReader) -> pd.Series:
        """Look each row up by its id, and by its visit too if the subject tables with this column have visits."""
        tables = [table for table in self.subject_tables if name in table.columns]
        path = tables[0].path
        by_visit = all(self.study.visit in table.columns for table in tables)
        listed = pd.concat(read(table, name).set_axis(self._keys(table, by_visit)) for table in tables)
        listed = listed[listed.index.get_level_values(0).notna()]
        _refuse_conflicts(listed, name, path)

        keys = self._keys(self.table, by_visit)
        unmatched = self.ids[~keys.isin(listed.index)]
        if by_visit and len(unmatched):
            warn(f"{len(unmatched)} rows' id and visit are not in {path.name}, as for {listing(unmatched[:1])}.")
        filled = listed.dropna()
        one_for_each_key = filled[~filled.index.duplicated()]
        return one_for_each_key.reindex(keys).set_axis(self.table.rows)

    def _keys(self, table: Table, by_visit: bool) -> pd.MultiIndex:
        levels = [table.text(self.study.id_column)]
        if by_visit and self.study.visit:
            levels.append(visit_order(table, self.study.visit))
        return pd.MultiIndex.from_arrays(levels)

    def meets(self, conditions: Mapping[str, list[Any]]) -> pd.Series:
        """1 for the rows that meet every condition, 0 for those that fail one, and NaN if empty cells leave it open."""
        fails = pd.Series(False, self.table.rows)
        is_open = pd.Series(False, self.table.rows)
        for name, wanted in conditions.items():
            result = self.column(name, partial(matches, wanted=wanted))
            fails |= result == 0
            is_open |= result.isna()
        return pd.Series(np.select([fails, is_open], [0.0, np.nan], default=1.0), self.table.rows)

    def long_table(self, is_category: Mapping[str, bool]) -> pd.DataFrame:
        """One row a measurement. A wide file's row gives a row for each of its positions.

        `is_category` says of some columns whether they hold labels. The others are what they seem to be.
        """
        study = self.study
        predictors = study.covariates if study.wide else study.predictors
        columns = {study.id_column: self.ids}
        for name in predictors:
            columns[name] = self.column(name, _reader(is_category.get(name)))
        if study.visit:
            columns[study.visit] = visit_order(self.table, study.visit)
        if study.wide:
            return self._with_wide_responses(pd.DataFrame(columns))
        columns[study.response] = self.table.numbers(study.response)
        return pd.DataFrame(columns)

    def _with_wide_responses(self, scans: pd.DataFrame) -> pd.DataFrame:
        study = self.study
        reserved = {study.subject, study.visit, *study.covariates, *study.only, *study.reference_if}
        names = wide_columns(self.table, study.wide, reserved)
        positions = names if study.position in study.categorical else wide_positions(names)
        responses = np.column_stack([self.table.numbers(name) for name in names])
        repeated = scans.loc[scans.index.repeat(len(names))]
        return repeated.assign(**{str(study.position): positions * len(scans), study.response: responses.ravel()})


def _refuse_conflicts(listed: pd.Series, name: str, path: Path) -> None:
    """A subject table may repeat a person, but not with another value."""
    counts = listed.groupby(level=list(range(listed.index.nlevels))).nunique()
    conflicting = counts.index[counts > 1]
    if len(conflicting):
        raise ValueError(f"{path} gives subject {listing(conflicting, 3)} two values of {name!r}.")
