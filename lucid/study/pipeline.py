"""A study as one call. The data pass once through these steps, each of which returns new values:

settings -> reading -> checks -> analysis, with scoring -> report
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lucid import values
from lucid.data.cohort import Cohort
from lucid.device import resolve_device
from lucid.files import staging
from lucid.study.analysis import Analysis, analyse
from lucid.study.checks import prepare
from lucid.study.folder import check_replaceable, write_record
from lucid.study.reading.rows import REFERENCE
from lucid.study.settings import Study, as_plain, read_settings


def run(
    settings: Mapping[str, Any],
    folder: str | os.PathLike[str],
    *,
    monotonic: Mapping[str, int] | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Analysis:
    """Read a study's tables, fit an atlas to its healthy people, score everyone, and write a report.

    The folder gets report.html, scores.csv, overall_scores.csv, centiles.csv, atlas.safetensors, summary.txt and
    record.json. They replace an earlier run's only once all are written, and no other file is touched. A file of one of
    those names that the study reads, or that lucid did not write, is a `ValueError`, as is any mistake in the settings.

    Args:
        settings: What a params file has under `study:`. docs/your-data.md explains each setting.
        folder: Where the results go. It is made if need be.
        monotonic: Covariates with which the response only rises (+1) or only falls (-1).
        seed: The seed of the fit.
        device: "auto", "cpu" or "cuda".

    Returns:
        The analysis, with the `atlas`, the `scores` of rows and of `scans`, the `verdict` and the `notes`.
    """
    from lucid.study.report import write_report  # here, because `import lucid` must load no plotting library

    settings = read_settings(settings)
    monotonic = _read_monotonic(monotonic)
    seed = values.count(least=0)("seed", as_plain(seed))
    resolved_device = resolve_device(device)
    study = Study(**settings)
    folder = Path(folder).expanduser()
    check_replaceable(folder, study)

    prepared = prepare(study, monotonic)
    with staging(folder) as staged:
        analysis = analyse(prepared, {"monotonic": monotonic, "device": device, "random_state": seed})
        write_report(analysis, staged)
        parameters = {"study": settings, "monotonic": monotonic, "device": device, "seed": seed}
        write_record(staged, parameters, str(resolved_device))
        check_replaceable(folder, study)  # again, since the user may have saved a file there meanwhile
    return analysis


def check(settings: Mapping[str, Any], monotonic: Mapping[str, int] | None = None) -> None:
    """Raise whatever would stop the study before a fit. Nothing is written.

    >>> check({"table": "healthy.csv", "response": "volume", "covariate": "age"})
    Traceback (most recent call last):
    ValueError: study has no setting 'covariate'. Did you mean 'covariates'?
    """
    prepare(Study(**read_settings(settings)), _read_monotonic(monotonic))


def reference_cohort(settings: Mapping[str, Any]) -> Cohort:
    """The healthy people of the study's `table`, with what was noticed in reading it as the cohort's notes."""
    table_alone: dict[str, Any] = read_settings(settings) | {"saved_atlas": None, "controls": None, "patients": None}
    prepared = prepare(Study(**table_alone))
    return replace(prepared.data.group(REFERENCE), notes=prepared.notes)


def _read_monotonic(value: Any) -> dict[str, int] | None:
    return values.optional(values.signs)("monotonic", as_plain(value))
