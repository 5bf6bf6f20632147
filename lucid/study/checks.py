"""All that can be checked or mended before a fit, so that a mistake is found in seconds."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from lucid import storage
from lucid.atlas.columns import MAX_LEVELS
from lucid.atlas.estimator import Atlas
from lucid.atlas.schema import MAX_LABELS, Schema
from lucid.atlas.screening import odd_covariates
from lucid.checks import listing, warn
from lucid.data.cohort import Cohort
from lucid.study.notes import collect_notes
from lucid.study.reading import StudyData, read_study
from lucid.study.reading.columns import holds_numbers
from lucid.study.reading.rows import PATIENT, REFERENCE
from lucid.study.settings import Study

# Each counts healthy people, and is above what `Atlas` needs, because cross-validation holds some of them back.
MIN_REFERENCE = 15  # to fit an atlas
MIN_CONTROLS = 7  # to adapt a saved one
MIN_IN_CATEGORY = 3  # to learn the effect of a covariate's category
MIN_AT_LABEL = 8  # to learn the level and spread at a labelled position


@dataclass(frozen=True, repr=False)
class Prepared:
    """Data that have passed every check that needs no fit, the saved atlas if there is one, and what was noticed."""

    data: StudyData
    saved: Atlas | None
    notes: list[str]


def prepare(study: Study, monotonic: Mapping[str, int] | None = None) -> Prepared:
    """Read a study, and raise now whatever would stop it later."""
    saved = None
    with collect_notes() as notes:
        if study.saved_atlas:
            saved = _open_saved(study.saved_atlas, study)
            schema = saved.schema_
            data = _read_like(study, schema)
            _check_sizes(data)
        else:
            data = _without_rare_groups(read_study(study))
            _check_sizes(data)
            schema = _learn_schema(data.group(REFERENCE))
            data = _without_odd_covariates(data, schema)
    schema.directions(monotonic, "monotonic")
    _check_encodable(data, schema)
    return Prepared(data, saved, notes)


def _open_saved(path: str, study: Study) -> Atlas:
    """The saved atlas, if it is about the study's columns."""
    atlas = storage.load(path, {"Atlas": Atlas}, "cpu")
    _require_same("response", atlas.metadata_.get("response", study.response), study.response)
    _require_same("position", atlas.position, study.position)
    _require_same("covariates", atlas.schema_.names, sorted(study.covariates))
    for name, given in {"only": study.only, "units": study.units}.items():
        recorded = atlas.metadata_.get(name, given)
        if recorded != given:
            warn(f"The saved atlas was made with {name}: {recorded}, and this study has {given}.")
    return atlas.set_params(subject=study.id_column)


def _require_same(name: str, recorded: object, given: object) -> None:
    if recorded != given:
        raise ValueError(f"The saved atlas has the {name} {recorded!r}, but the study gives {given!r}.")


def _read_like(study: Study, schema: Schema) -> StudyData:
    """Read a study with the kinds of column, and the spelling of labels, that a saved atlas has."""
    columns = [*schema.covariates, *schema.positions]
    data = read_study(study, is_category={column.name: bool(column.levels) for column in columns})
    for column in columns:
        if column.levels:
            data = data.with_column(column.name, _spelt_as(column.levels, data.everyone.table[column.name]))
    return data


def _spelt_as(levels: list[object], labels: pd.Series) -> pd.Series:
    """Each label as the level that it matches whatever its case. A label that matches none stays.

    >>> _spelt_as(["F", "M", 3], pd.Series(["m", "3", "x"])).tolist()
    ['M', 3, 'x']
    """
    by_text = {str(level).casefold(): level for level in levels}
    return labels.map(lambda label: by_text.get(str(label).casefold(), label))


def _without_rare_groups(data: StudyData) -> StudyData:
    """Cross-validation can't learn a category or a label from the one or two people who have it.

    So a rare category is treated as unknown, and the rows at a rare label are left out.
    """
    reference = data.group(REFERENCE)
    for name in reference.covariates:
        rare = _rare_levels(reference, name, MIN_IN_CATEGORY, MAX_LEVELS)
        if rare:
            warn(
                f"{name!r} is {listing(rare)} in fewer than {MIN_IN_CATEGORY} reference people, "
                "and is treated as unknown."
            )
            cells = data.everyone.table[name]
            data = data.with_column(name, cells.mask(cells.isin(rare)))
    if not reference.position:
        return data
    rare = _rare_levels(reference, reference.position, MIN_AT_LABEL, MAX_LABELS)
    is_rare = data.everyone.table[reference.position].isin(rare)
    reason = f"fewer than {MIN_AT_LABEL} reference people at this {reference.position}"
    return replace(data, about=data.about.assign(left_out=data.about["left_out"].mask(is_rare, reason)))


def _rare_levels(reference: Cohort, name: str, min_people: int, max_levels: int) -> list[str]:
    """The labels in a column that too few people have.

    A column with too many labels is left as it is, since the schema refuses it with better advice.
    """
    if holds_numbers(reference.table[name]):
        return []
    people = reference.table.groupby(name)[reference.subject].nunique()
    if len(people) > max_levels:
        return []
    return list(people.index[people < min_people])


def _check_sizes(data: StudyData) -> None:
    study = data.study
    people = data.group(REFERENCE).table[study.id_column].nunique()
    if study.controls:
        needed = MIN_CONTROLS
    elif study.saved_atlas:
        needed = 0
    else:
        needed = MIN_REFERENCE
    if people < needed:
        raise ValueError(
            f"There are {people} healthy people with a {study.response!r}, and at least {needed} are needed."
        )
    if study.patients and data.group(PATIENT).table.empty:
        raise ValueError(f"No row of {study.patients} has a {study.response!r} to score.")


def _learn_schema(reference: Cohort) -> Schema:
    """What the fit will take each column for."""
    position = [reference.position] if reference.position else []
    return Schema.learn(reference.X, position, reference.subject, reference.visit, categorical=[])


def _without_odd_covariates(data: StudyData, schema: Schema) -> StudyData:
    """Empty the reference's covariates that the fit would take for mistyped, so that they aren't scored either."""
    reference = data.group(REFERENCE)
    rows = schema.rows(reference.X, reference.subject, reference.visit, fitting=True)
    is_odd = odd_covariates(schema, rows)[rows.scan]  # (rows, covariates)
    for name, is_odd_here in zip(schema.names, is_odd.T, strict=True):
        odd_cells = reference.table[name][is_odd_here]
        if odd_cells.empty:
            continue
        file_rows = data.about["file_row"][odd_cells.index]
        warn(
            f"{name!r} is {listing(odd_cells.unique())} in row {listing(file_rows.unique())}. "
            "That looks mistyped, and is treated as unknown."
        )
        cells = data.everyone.table[name]
        data = data.with_column(name, cells.mask(cells.index.isin(odd_cells.index)))
    return data


def _check_encodable(data: StudyData, schema: Schema) -> None:
    """Refuse what the atlas could not score, such as a category that no healthy person has."""
    for role in (REFERENCE, PATIENT):
        group = data.group(role)
        if not group.table.empty:
            with warnings.catch_warnings(action="ignore"):  # scoring warns of rows outside the training range
                schema.rows(group.X)
