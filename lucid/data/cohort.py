"""A table of measurements, with what its columns mean."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.checks import check_choice, check_count
from lucid.splits import hold_back, subject_folds

SUBJECTS_PER_TEST_SUBJECT = 5  # the paper tests on a fifth of the subjects


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """A long table, one row a measurement, and the roles of its columns.

    A scan is one subject at one visit, and has a row for each position. `cohort[mask]` is the cohort of those rows.

    >>> table = pd.DataFrame({"id": ["a", "a", "b"], "x": [0, 1, 0], "age": [4, 4, 9], "area": [51, 48, 80]})
    >>> cohort = Cohort(title="Two", table=table, response="area", covariates=["age"], subject="id", position="x")
    >>> list(cohort.X)
    ['x', 'id', 'age']
    >>> cohort[table["age"] > 5].y.tolist()
    [80]
    """

    title: str
    table: pd.DataFrame = field(repr=False)
    response: str
    covariates: list[str]
    subject: str
    position: str | None = None
    visit: str | None = None
    #: Priors: 1 if the response rises with a covariate, and -1 if it falls.
    monotonic: dict[str, int] = field(default_factory=dict)
    #: Likewise, for each given covariate, how the others follow it.
    monotonic_dependence: dict[str, dict[str, int]] = field(default_factory=dict)
    #: Positions that have names.
    landmarks: dict[str, float] = field(default_factory=dict)
    #: The unit of each column that has one.
    units: dict[str, str] = field(default_factory=dict)
    #: Sentences that give the source, and count what was left out.
    notes: list[str] = field(default_factory=list)
    simulated: bool = False
    #: The column that says where a scan was made. It is not one of the covariates.
    site: str | None = None

    def __getitem__(self, mask: Any) -> Self:
        return replace(self, table=self.table[np.asarray(mask)])

    @property
    def roles(self) -> dict[str, Any]:
        """The keyword arguments that tell `Atlas` which column is which. "site" is there only if there is one."""
        roles = {"position": self.position, "subject": self.subject, "visit": self.visit}
        if self.site:
            roles["site"] = self.site
        return roles

    @property
    def X(self) -> pd.DataFrame:
        """The role columns and the covariates."""
        role_columns = [name for name in self.roles.values() if name]
        return self.table[role_columns + self.covariates]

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
        """One row a scan, with its site, if there is one, and its covariates."""
        first_rows = self.table.drop_duplicates(self.scan_keys)
        site = [self.site] if self.site else []
        return first_rows[self.scan_keys + site + self.covariates]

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
        if positions is None:
            return self
        return self[self.table[self.position].isin(positions[::stride])]

    def locate(self, landmark: str | None) -> float | None:
        """The measured position nearest to a landmark; None for a cohort without positions."""
        positions = self.positions
        if positions is None:
            return None
        check_choice("landmark", landmark, self.landmarks)
        distances = np.abs(positions - self.landmarks[str(landmark)])
        return float(positions[distances.argmin()])

    def at(self, landmark: str | None) -> Self:
        """The rows at a landmark; all rows for a cohort without positions."""
        if not self.position:
            return self
        return self[self._is_at(landmark)]

    def landmark_rows(self) -> dict[str, NDArray]:
        """For each landmark, a mask of its rows."""
        return {name: self._is_at(name) for name in self.landmarks}

    def _is_at(self, landmark: str | None) -> NDArray:
        return (self.table[self.position] == self.locate(landmark)).to_numpy()

    def split(self, seed: int = 0) -> tuple[Self, Self]:
        """Four fifths of the subjects to train on, and a fifth to test on.

        As in the paper, everyone with repeat visits is in the test set, provided that they fit into it.
        Otherwise the test set is fold `seed` modulo 5 of `subject_folds`.
        """
        subjects = self.table[self.subject]
        visit_counts = self.scans[self.subject].value_counts()
        scanned_once = visit_counts.index[visit_counts == 1]
        n_repeated = len(visit_counts) - len(scanned_once)
        n_test = round(len(visit_counts) / SUBJECTS_PER_TEST_SUBJECT)

        if 0 < n_repeated < n_test:
            fills_test_set = hold_back(scanned_once, (n_test - n_repeated) / len(scanned_once), seed)
            is_test = ~subjects.isin(scanned_once[~fills_test_set]).to_numpy()
        else:
            folds = subject_folds(subjects, SUBJECTS_PER_TEST_SUBJECT)
            is_test = folds == seed % SUBJECTS_PER_TEST_SUBJECT
        return self[~is_test], self[is_test]

    def visit_pairs(self) -> tuple[Self, Self]:
        """Rows of consecutive visits at the same position: the earlier ones, and the later ones in step."""
        table = self.table.sort_values(self.scan_keys, kind="stable")
        # The scans are numbered in order of subject and visit, so a subject's next scan has the next number.
        scan_number = table.groupby(self.scan_keys, sort=False).ngroup()
        shared = [self.subject, self.position] if self.position else [self.subject]
        row_number = range(len(table))
        earlier = table[shared].assign(_later_scan=scan_number + 1, _earlier_row=row_number)
        later = table[shared].assign(_later_scan=scan_number, _later_row=row_number)
        pairs = earlier.merge(later, on=[*shared, "_later_scan"])

        earlier_rows = table.iloc[pairs["_earlier_row"]].reset_index(drop=True)
        later_rows = table.iloc[pairs["_later_row"]].reset_index(drop=True)
        return replace(self, table=earlier_rows), replace(self, table=later_rows)
