"""The settings of a user's own study. docs/your-data.md explains the settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lucid.checks import listing


@dataclass(frozen=True, kw_only=True)
class Study:
    """Which files to read, and what their columns mean."""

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
        names = [self.response, *filter(None, (self.subject, self.visit, self.position)), *self.covariates]
        problems = {
            "Give table, the file of the healthy people, or else saved_atlas.": not (self.table or self.saved_atlas),
            "saved_atlas needs patients, the file to score.": self.saved_atlas and not self.patients,
            "controls adapt a saved atlas, so give saved_atlas too.": self.controls and not self.saved_atlas,
            "Give covariates, a position, or both.": not (self.covariates or self.position),
            "wide needs position, a name for what its columns are, such as node or region.": self.wide
            and not self.position,
            "Give subject, the column of ids.": not self.subject
            and (self.visit or self.subjects or (self.position and not self.wide)),
            f"A column can have only one role, unlike in {listing(names)}.": len(set(names)) < len(names),
            f"categorical must be among the covariates, which are {listing(self.covariates)}.": set(self.categorical)
            - {*self.covariates, self.position},
            f"units must name some of {listing(names)}.": set(self.units) - set(names),
        }
        if found := [message for message, applies in problems.items() if applies]:
            raise ValueError(f"In study: {found[0]}")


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
