"""A study's results as files: one HTML page that needs nothing else, its tables, and the atlas."""

import warnings
from pathlib import Path

from lucid.files import replacing
from lucid.io.csv_writer import write_csv
from lucid.study.analysis import Analysis
from lucid.study.folder import ATLAS, CENTILES, OVERALL_SCORES, REPORT, SCORES, SUMMARY
from lucid.study.report.layout import choose_layout
from lucid.study.report.lookup import lookup_table
from lucid.study.report.page import render_page


def write_report(analysis: Analysis, folder: Path) -> Path:
    """Write report.html, its summary.txt, the three tables and the atlas. Returns the report's path."""
    layout = choose_layout(analysis)
    with warnings.catch_warnings(action="ignore"):  # what they say is in the notes and captions already
        page = render_page(analysis, layout)
        lookup = lookup_table(analysis.atlas, layout)
    summary = "".join(f"  {line}\n" for line in (*analysis.verdict, *analysis.notes))

    write_csv(folder / SCORES, analysis.table(), index=False)
    write_csv(folder / OVERALL_SCORES, analysis.scans.drop(columns="scan"), index=False)
    write_csv(folder / CENTILES, lookup, index=False)
    analysis.atlas.save(folder / ATLAS)
    _write_text(folder / SUMMARY, summary)
    _write_text(folder / REPORT, page)
    return folder / REPORT


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
