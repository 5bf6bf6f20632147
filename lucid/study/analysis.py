"""A normative study from end to end: check the data, fit or open an atlas, score everyone, and judge the result."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from lucid import deviation, storage
from lucid.atlas import Atlas
from lucid.atlas.schema import Schema
from lucid.atlas.screening import odd_covariates
from lucid.checks import listing, warn
from lucid.data import Cohort
from lucid.evaluation.verdict import calibration_verdict
from lucid.splits import subject_folds
from lucid.study.reading import StudyData, read_study
from lucid.study.settings import Study

MIN_REFERENCE, MIN_CONTROLS, MIN_IN_GROUP = 15, 7, 3  # people; enough for every fold's fit
MIN_AT_LABEL = 8


@contextmanager
def collecting(notes: list[str]) -> Iterator[None]:
    """Turn lucid's warnings into notes for the report."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    said = (str(own.message) for own in caught or () if own.category is UserWarning)
    notes += [note for note in dict.fromkeys(said) if note not in notes]


@dataclass(frozen=True, repr=False)
class Prepared:
    """Data that have passed every check that needs no fit, the saved atlas if there is one, and what was noticed."""

    data: StudyData
    saved: Atlas | None
    notes: list[str]


def _open_saved(study: Study) -> Atlas:
    atlas = storage.load(str(study.saved_atlas), {"Atlas": Atlas}, "cpu")
    own = {"response": atlas.metadata_.get("response", study.response), "position": atlas.position}
    for name, value in (own | {"covariates": atlas.schema_.names}).items():
        if (given := sorted(study.covariates) if name == "covariates" else getattr(study, name)) != value:
            raise ValueError(f"The saved atlas has the {name} {value!r}, but the study gives {given!r}.")
    for name in ("only", "units"):
        if atlas.metadata_.get(name, given := getattr(study, name)) != given:
            warn(f"The saved atlas was made with {name}: {atlas.metadata_[name]}, and this study has {given}.")
    return atlas.set_params(subject=study.subject or "subject")


def _without_rare_groups(data: StudyData) -> None:
    """Cross-validation can't learn a category or a label from the one or two people who have it."""
    table, reference = data.everyone.table, data.group("reference")
    for name in (name for name in (*reference.covariates, reference.position) if name):
        if table[name].dtype.kind in "if":
            continue
        people = reference.table.groupby(name)[reference.subject].nunique()
        least = MIN_AT_LABEL if name == reference.position else MIN_IN_GROUP
        if len(people) <= 100 + 1900 * (name == reference.position) and (rare := people.index[people < least]).size:
            rows = table[name].isin(rare)
            if name == reference.position:
                data.about.loc[rows, "left_out"] = f"fewer than {least} reference people at this {name}"
            else:
                warn(f"{name!r} is {listing(rare)} in fewer than {least} reference people, and is treated as unknown.")
                table[name] = table[name].mask(rows)


def _without_odd_covariates(data: StudyData, schema: Schema) -> None:
    """Empty the reference's covariates that the fit would take for mistyped, so that they aren't scored either."""
    reference, table = data.group("reference"), data.everyone.table
    rows = schema.rows(reference.X, reference.subject, reference.visit, fitting=True)
    for name, odd in zip(schema.names, odd_covariates(schema, rows).T, strict=True):
        if (cells := reference.table.index[odd[rows.scan]]).size:
            warn(
                f"{name!r} is {listing(table[name][cells].unique())} in row "
                f"{listing(data.about['file_row'][cells].unique())}. That looks mistyped, and is treated as unknown."
            )
            table[name] = table[name].mask(table.index.isin(cells))


def prepare(study: Study, monotonic: Mapping[str, int] | None = None) -> Prepared:
    """Read a study, and raise now whatever would stop it later."""
    with collecting(notes := []):  # type: ignore[var-annotated]
        saved = _open_saved(study) if study.saved_atlas else None
        known = [*saved.schema_.covariates, *saved.schema_.positions] if saved else []
        data = read_study(study, {column.name: bool(column.levels) for column in known})
        for column in (column for column in known if column.levels):
            spelt, table = {str(level).casefold(): level for level in column.levels or ()}, data.everyone.table
            table[column.name] = table[column.name].map(lambda v, to=spelt: to.get(str(v).casefold(), v))
        if not saved:
            _without_rare_groups(data)
    reference, patients = data.group("reference"), data.group("patient")
    people, least = reference.table[reference.subject].nunique(), MIN_CONTROLS if saved else MIN_REFERENCE
    if people < least and (study.controls or not saved):
        raise ValueError(
            f"There are {people} healthy people with a {study.response!r}, and at least {least} are needed."
        )
    if study.patients and not len(patients.table):
        raise ValueError(f"No row of {study.patients} has a {study.response!r} to score.")
    position = [study.position] if study.position else []
    schema = saved.schema_ if saved else Schema.learn(reference.X, position, reference.subject, study.visit, [])
    if not saved:
        with collecting(notes):
            _without_odd_covariates(data, schema)
    schema.directions(monotonic, "monotonic")
    with warnings.catch_warnings(action="ignore"):
        for part in (part for part in (reference, patients) if len(part.table)):
            schema.rows(part.X)
    return Prepared(data, saved, notes)


def _row_scores(atlas: Atlas, cohort: Cohort, correlation: float | None) -> pd.DataFrame:
    """The expected range and the z-score of each row, and its change score against that person's previous visit."""
    X, y = cohort.X, cohort.y
    scores = pd.DataFrame(atlas.quantile(X, [0.025, 0.5, 0.975]), X.index, ["lower_limit", "median", "upper_limit"])
    scores["z_score"] = atlas.z_score(X, y)
    scores["extrapolated"] = np.any(
        [
            column.outside(column.encode(X[column.name]))
            for column in atlas.schema_.covariates + atlas.schema_.positions
        ],
        axis=0,
    )
    keys = [X[name] for name in (cohort.subject, cohort.position) if name]
    before = X.sort_values(cohort.scan_keys).index.to_series().groupby(keys).shift().dropna().astype(int)
    if len(before) and (
        correlation is not None or atlas.model_.visit_correlation(np.zeros((1, len(keys) - 1))) is not None
    ):
        pairs = X.loc[before], y[before], X.loc[before.index], y[before.index]
        with warnings.catch_warnings(action="ignore"):  # these rows were counted above
            scores["change_score"] = pd.Series(atlas.change_score(*pairs, correlation), before.index)
    elif len(before):
        warn("There are no change scores, since too few reference people came back. Set correlation to get them.")
    return scores


@dataclass(frozen=True, repr=False)
class Analysis:
    """`scores` has a row for each of the data's, and `scans` one for each scan, the most deviant first."""

    data: StudyData
    atlas: Atlas
    scores: pd.DataFrame
    scans: pd.DataFrame
    coverage: pd.DataFrame
    verdict: list[str]
    notes: list[str]

    def table(self) -> pd.DataFrame:
        """The user's columns and the scores, in the files' order."""
        own, about = self.data.everyone, self.data.about
        given = own.X.assign(**{own.response: own.y}, **({own.visit: about["visit"]} if own.visit else {}))
        ours = self.scores.join(about.drop(columns=["visit", "scan"]))
        return given.join(ours.rename(columns={name: f"{name}_lucid" for name in given}))


def _scans(data: StudyData, z: pd.Series, atlas: Atlas) -> pd.DataFrame:
    """Each scan's overall score and where it is worst. The reference's are kept in the atlas, to judge others by."""
    cohort, about = data.everyone[z.notna()], data.about[z.notna()]
    scan = cohort.table.groupby([about["file"], about["role"], *(cohort.table[k] for k in cohort.scan_keys)]).ngroup()
    overall, worst = deviation.overall_score(z.dropna(), scan), z.dropna().abs().groupby(scan, sort=False).idxmax()
    scans = about.loc[worst, ["role"]].assign(id=cohort.table[cohort.subject], visit=about["visit"], scan=worst.index)
    scans = scans.assign(overall_score=np.asarray(overall), worst_z=z)
    scans["worst_at"] = cohort.table[cohort.position] if cohort.position else None
    # A person's scans are alike, so each person gives one normal score: that of their first scan.
    healthy = scans["role"] == "reference"
    normal = scans[healthy].sort_values("scan").groupby("id")["overall_score"].first().round(4)
    if local := len(normal) >= 19 or not data.study.saved_atlas:
        atlas.metadata_["normal_scores"] = np.sort(normal).tolist()
    if known := atlas.metadata_.get("normal_scores"):
        # A healthy person is ranked among the others, without their own score.
        score, own = scans["overall_score"].round(4), healthy & local
        as_high = deviation.p_value(score, known) * (len(known) + 1) - (own & (scans["id"].map(normal) >= score))
        scans["p_value"] = as_high / (len(known) + 1 - own)
    data.about["scan"] = scan
    return scans.dropna(axis=1, how="all").sort_values("overall_score", ascending=False, kind="stable")


def analyse(prepared: Prepared, settings: Mapping[str, Any] | None = None) -> Analysis:
    """Fit an `Atlas` with these settings, or take the saved one and adapt it to any controls. Then score everyone.

    Reference people and controls are scored by an atlas that was made without them.
    """
    data, saved, notes, study = prepared.data, prepared.saved, list(prepared.notes), prepared.data.study
    reference, patients, parts = data.group("reference"), data.group("patient"), []

    def learn(cohort: Cohort) -> Atlas:
        X = cohort.X.set_axis(data.about["file_row"][cohort.table.index])  # so that warnings name the file's rows
        fit = saved.adapt if saved else Atlas(**cohort.roles, **settings or {}).fit
        return fit(X, cohort.y.to_numpy())

    with collecting(notes):
        atlas = learn(reference) if len(reference.table) or not saved else saved
        parts += [_row_scores(atlas, patients, study.correlation)] if len(patients.table) else []
    ids = reference.table[reference.subject]
    folds = subject_folds(ids, 10 if ids.nunique() < 200 else 5)
    with collecting(repeated := []):  # type: ignore[var-annotated]
        parts += [
            _row_scores(learn(reference[folds != k]), reference[folds == k], study.correlation) for k in set(folds)
        ]
    notes += [note for note in repeated if "change scores" in note and note not in notes]
    scores = pd.concat(parts).reindex(data.about.index)
    z, edge = scores["z_score"], ndtri(0.975)
    scores["extrapolated"] = scores["extrapolated"].map({True: "yes", False: "no"})
    scores.insert(4, "centile", 100 * ndtr(z))
    scores.insert(5, "out_of_range", np.select([z < -edge, z > edge, z.notna()], ["low", "high", "no"], ""))
    if wild := int((z.abs() > 10).sum()):
        notes.append(
            f"{wild:,} values lie over ten standard deviations out. Check them, and the units of {study.response}."
        )
    if saved and len(ids):
        with warnings.catch_warnings(action="ignore"):
            before = saved.z_score(reference.X, reference.y)
        notes.append(
            f"Before adapting, the controls' z-scores had mean {before.mean():z.2f} and SD {before.std():.2f}."
        )
    scans, coverage = _scans(data, z, atlas), pd.DataFrame()
    if len(ids):
        checked = calibration_verdict(reference, z[ids.index])
        coverage = checked.coverage
        verdict = [checked.headline, *checked.reasons]
    else:
        first, *rest = atlas.metadata_.get(
            "verdict", ["Unchecked", "It was saved without a record of its calibration."]
        )
        verdict = [first, *rest, "That holds at the site where the atlas was made. At another, give controls."]
    atlas.metadata_ |= {"response": study.response, "only": study.only, "units": study.units}
    atlas.metadata_["verdict"] = verdict if len(ids) else atlas.metadata_.get("verdict", verdict)
    return Analysis(data, atlas, scores, scans, coverage, verdict, notes)
