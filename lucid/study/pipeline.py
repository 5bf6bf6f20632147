"""A study as one call."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lucid.data.cohort import Cohort
from lucid.study.analysis import Analysis, analyse, prepare
from lucid.study.settings import Study, read_settings


def check(settings: Mapping[str, Any], monotonic: Mapping[str, int] | None = None) -> None:
    """Raise whatever would stop the study before a fit."""
    prepare(Study(**read_settings(settings)), monotonic)


def reference_cohort(settings: Mapping[str, Any]) -> Cohort:
    """The healthy people of the study's `table`, with what was noticed in reading it as the cohort's notes."""
    table_alone = read_settings(settings) | {"saved_atlas": None, "controls": None, "patients": None}
    prepared = prepare(Study(**table_alone))
    return replace(prepared.data.group("reference"), notes=prepared.notes)


def run(
    settings: Mapping[str, Any],
    folder: str | os.PathLike[str],
    *,
    monotonic: Mapping[str, int] | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Analysis:
    """Run a study, and write its report, tables and atlas into `folder`."""
    from lucid.study.report import write_report

    prepared = prepare(Study(**read_settings(settings)), monotonic)
    analysis = analyse(prepared, {"monotonic": monotonic, "device": device, "random_state": seed})
    write_report(analysis, Path(folder))
    return analysis
