"""A table of measurements, with what its columns mean."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.checks import check_choice, check_count
from lucid.splits import hold_back, subject_folds


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """A long table, one row a measurement, and the roles of its columns.

    `cohort[mask]` is the cohort of those rows. `notes` gives the source and counts what was left out.
    """

    title: str
    table: pd.DataFrame = field(repr=False)
    response: str
    covariates: list[str]
    subject: str
    position: str | None = None
    visit: str | None = None
    monotonic: dict[str, int] = field(default_factory=dict)
    monotonic_dependence: dict[str, dict[str, int]] = field(default_factory=dict)
    landmarks: dict[str, float] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    simulated: bool = False

    def __getitem__(self, mask: Any) -> Self:
        return replace(self, table=self.table[np.asarray(mask)])

    @property
    def roles(self) -> dict[str, Any]:
        """The keyword arguments that tell `Atlas` which column is which."""
        return {"position": self.position, "subject": self.subject, "visit": self.visit}

    @property
    def X(self) -> pd.DataFrame:
        """The role columns and the covariates."""
        return self.table[[name for name in self.roles.values() if name] + self.covariates]

    @property
    def y(self) -> pd.Series:
        """The response."""
        return self.table[self.response]

    @property
    def scan_keys(self) -> list[str]:
        """The columns that together identify a scan."""
        return [self.subject, self.visit] if self.visit else [self.subject]

    @property
    def scans(self) -> pd.DataFrame:
        """One row a scan, with its covariates."""
        return self.table.drop_duplicates(self.scan_keys)[self.scan_keys + self.covariates]

    @property
    def numeric(self) -> list[str]:
        """The covariates that are numbers."""
        return list(self.table[self.covariates].select_dtypes("number"))

    @property
    def positions(self) -> NDArray | None:
        """The distinct positions in order, if there is a position."""
        return np.unique(self.table[self.position]) if self.position else None

    def label(self, column: str) -> str:
        """A column's name and unit, for an axis."""
        return f"{column} ({self.units[column]})" if column in self.units else column

    def complete(self) -> Self:
        """The rows that have every covariate."""
        return self[self.table[self.covariates].notna().all(axis=1)]

    def thin(self, stride: int) -> Self:
        """Every `stride`-th position."""
        check_count("stride", stride)
        positions = self.positions
        return self if positions is None else self[self.table[self.position].isin(positions[::stride])]

    def locate(self, landmark: str | None) -> float | None:
        """The measured position nearest to a landmark; None for a cohort without positions."""
        positions = self.positions
        if positions is None:
            return None
        check_choice("landmark", landmark, self.landmarks)
        return float(positions[np.abs(positions - self.landmarks[str(landmark)]).argmin()])

    def at(self, landmark: str | None) -> Self:
        """The rows at a landmark; all rows for a cohort without positions."""
        return self[self.table[self.position] == self.locate(landmark)] if self.position else self

    def landmark_rows(self) -> dict[str, NDArray]:
        """For each landmark, a mask of its rows."""
        return {name: (self.table[self.position] == self.locate(name)).to_numpy() for name in self.landmarks}

    def split(self, seed: int = 0) -> tuple[Self, Self]:
        """Four fifths of the subjects to train on, and a fifth to test on.

        As in the paper, everyone with repeat visits is in the test set, provided that they fit into it.
        Otherwise the test set is fold `seed` modulo 5 of `subject_folds`.
        """
        subjects = self.table[self.subject]
        visits = self.scans[self.subject].value_counts()
        once = visits.index[visits == 1]
        room = round(len(visits) / 5) - (len(visits) - len(once))
        if room > 0 and len(once) < len(visits):
            test = ~subjects.isin(once[~hold_back(once, room / len(once), seed)]).to_numpy()
        else:
            test = subject_folds(subjects) == seed % 5
        return self[~test], self[test]

    def visit_pairs(self) -> tuple[Self, Self]:
        """Rows of consecutive visits at the same position: the earlier ones, and the later ones in step."""
        table = self.table.sort_values(self.scan_keys, kind="stable")
        scan = table.groupby(self.scan_keys, sort=False).ngroup()
        keys = table[[self.subject, *([self.position] if self.position else [])]].assign(_row=range(len(table)))
        pairs = keys.assign(_scan=scan + 1).merge(keys.assign(_scan=scan), on=[*keys.columns[:-1], "_scan"])
        before, after = (table.iloc[pairs[side]].reset_index(drop=True) for side in ("_row_x", "_row_y"))
        return replace(self, table=before), replace(self, table=after)
