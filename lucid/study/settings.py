"""The settings of a user's own study, and how they are read. docs/your-data.md explains each."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from lucid import values
from lucid.checks import listing, suggestion

# What a params file for a study gives beside `study:`, and users indent by mistake.
OUTER_PARAMETERS = ("notebooks", "output_dir", "monotonic", "seed", "device")


@dataclass(frozen=True, kw_only=True)
class Study:
    """Which files to read, and what their columns mean. Settings that contradict each other are refused.

    >>> Study(table="healthy.csv", response="volume")
    Traceback (most recent call last):
    ValueError: In study: Give covariates, a position, or both.
    """

    response: str
    title: str = "Your study"
    table: str | None = None
    patients: str | None = None
    subjects: list[str] = field(default_factory=list)
    saved_atlas: str | None = None
    controls: str | None = None
    subject: str | None = None
    visit: str | None = None
    position: str | None = None
    wide: list[str] = field(default_factory=list)
    covariates: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    only: dict[str, list[Any]] = field(default_factory=dict)
    reference_if: dict[str, list[Any]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    decimal: str | None = None
    correlation: float | None = None

    def __post_init__(self) -> None:
        problem = self._problem_with_files() or self._problem_with_columns()
        if problem:
            raise ValueError(f"In study: {problem}")

    @property
    def id_column(self) -> str:
        """The name of the long table's column of ids, which are made up if the files have none."""
        return self.subject or "subject"

    @property
    def predictors(self) -> list[str]:
        """The covariates, and then the position if there is one."""
        if self.position:
            return [*self.covariates, self.position]
        return list(self.covariates)

    def _problem_with_files(self) -> str | None:
        if not self.table and not self.saved_atlas:
            return "Give table, the file of the healthy people, or else saved_atlas."
        if self.saved_atlas and not self.patients:
            return "saved_atlas needs patients, the file to score."
        if self.controls and not self.saved_atlas:
            return "controls adapt a saved atlas, so give saved_atlas too."
        return None

    def _problem_with_columns(self) -> str | None:
        keys = [name for name in (self.subject, self.visit, self.position) if name]
        names = [self.response, *keys, *self.covariates]
        has_position_column = self.position and not self.wide
        if not self.predictors:
            return "Give covariates, a position, or both."
        if self.wide and not self.position:
            return "wide needs position, a name for what its columns are, such as node or region."
        if not self.subject and (self.visit or self.subjects or has_position_column):
            return "Give subject, the column of ids."
        if len(set(names)) < len(names):
            return f"A column can have only one role, unlike in {listing(names)}."
        if set(self.categorical) - set(self.predictors):
            return f"categorical must be among the covariates, which are {listing(self.covariates)}."
        if set(self.units) - set(names):
            return f"units must name some of {listing(names)}."
        return None


def shipped_study() -> Study:
    """The shipped ALS study, as a wide table with a subject table."""
    folder = Path(__file__).parents[1] / "data" / "tracts"
    return Study(
        title="ALS study (Sarica et al. 2017): right corticospinal tract",
        table=str(folder / "als_fa.csv"),
        subjects=[str(folder / "als_subjects.csv")],
        only={"tract": ["Right Corticospinal"]},
        reference_if={"group": ["CTRL"]},
        subject="subject",
        wide=["[0-9]*"],
        position="node",
        response="FA",
        covariates=["age", "sex"],
        units={"FA": "fractional anisotropy", "age": "years"},
    )


READERS: dict[str, values.Reader] = {
    "title": values.one_name,
    "table": values.one_name,
    "patients": values.one_name,
    "saved_atlas": values.one_name,
    "controls": values.one_name,
    "response": values.one_name,
    "subject": values.one_name,
    "visit": values.one_name,
    "position": values.one_name,
    "subjects": values.file_names,
    "wide": values.column_names,
    "covariates": values.column_names,
    "categorical": values.column_names,
    "only": values.by_column(values.cell_values),
    "reference_if": values.by_column(values.cell_values),
    "units": values.by_column(values.one_name),
    "decimal": values.choice(".", ","),
    "correlation": values.between(-1, 1),
}


def as_plain(value: Any) -> Any:
    """A value as YAML would give it: paths become text, tuples and arrays lists, and numpy's numbers Python's.

    >>> as_plain({"table": Path("all.csv"), "only": {"site": (np.int64(1), 2)}})
    {'table': 'all.csv', 'only': {'site': [1, 2]}}
    """
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.number | np.bool_ | np.str_):
        return value.item()
    if isinstance(value, np.ndarray | pd.Index | pd.Series | ExtensionArray):
        return as_plain(value.tolist())
    if isinstance(value, Mapping):
        return {as_plain(key): as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):  # not a set, since the order of covariates matters
        return [as_plain(item) for item in value]
    return value


def read_settings(value: Any, outer_parameters: Collection[str] = OUTER_PARAMETERS) -> dict[str, Any]:
    """A study's settings, each in the type that `Study` takes, from a mapping or its text in YAML.

    A setting that is None is left out. `outer_parameters` are the names that belong beside `study:` and not under it.

    >>> read_settings("{table: healthy.csv, response: volume, covariates: age}")
    {'table': 'healthy.csv', 'response': 'volume', 'covariates': ['age']}
    """
    settings = as_plain(values.parse(value))
    if not isinstance(settings, dict):
        raise ValueError("study must hold indented lines of the form 'name: value', as in params/my_study.yaml.")
    for name, given in settings.items():
        if name not in READERS:
            hint = " Write it without indentation." if name in outer_parameters else suggestion(name, READERS)
            raise ValueError(f"study has no setting {name!r}.{hint}")
        if isinstance(given, pd.DataFrame):
            raise ValueError(f"{name} must be one name, not a DataFrame. Save the table, and give the file's name.")
    if settings.get("response") is None:
        raise ValueError("study needs response, the name of what was measured.")
    return {name: READERS[name](name, given) for name, given in settings.items() if given is not None}
