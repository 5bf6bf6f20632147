"""A study's results as files: one HTML page that needs nothing else, its tables, and the atlas."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from lucid.files import replacing
from lucid.io.csv_writer import write_csv
from lucid.study.analysis import Analysis
from lucid.study.report.charts import Captioned, Charts
from lucid.version import __version__

MOST_RANKED = 50


def _embedded(figures: Captioned) -> list[tuple[str, str]]:
    images = []
    for caption, figure in figures:
        figure.savefig(png := io.BytesIO(), format="png", dpi=110)
        plt.close(figure)
        images.append((caption, base64.b64encode(png.getvalue()).decode()))
    return images


def _cohort(analysis: Analysis) -> pd.DataFrame:
    """One column a group, with its size and each covariate's median and range or its categories."""
    columns = {}
    for role, title in (("reference", "Healthy"), ("patient", "Patients")):
        if len((group := analysis.data.group(role)).table):
            own = {"people": f"{group.table[group.subject].nunique():,}", "scans": f"{len(group.scans):,}"}
            for name, cells in group.scans[group.covariates].items():
                if name in group.numeric:
                    text = "median {:.4g}, from {:.4g} to {:.4g}".format(*cells.quantile([0.5, 0, 1]))
                else:
                    text = ", ".join(f"{level}: {count}" for level, count in cells.value_counts().sort_index().items())
                own[group.label(name) + ", by scan" * bool(group.visit)] = (
                    text + f"; {cells.isna().sum()} unknown" * bool(cells.isna().any())
                )
            columns[title] = own
    return pd.DataFrame(columns).rename_axis("").reset_index()


def _context(analysis: Analysis, charts: Charts) -> dict[str, Any]:
    about, scores, study = analysis.data.about, analysis.scores, analysis.data.study
    scans = analysis.scans.drop(columns=["scan", *["overall_score"] * (not study.position)])
    scans = scans.rename(columns=lambda name: name.replace("_", " ") if study.position or name != "worst_z" else "z")
    patients, healthy = (scans[scans["role"] == role].drop(columns="role") for role in ("patient", "reference"))
    flagged = patients[patients.get("p value", pd.Series(1, patients.index)) <= 0.05]
    people = scores["z_score"].groupby([about["role"], analysis.data.everyone.table[charts.cohort.subject]]).mean()
    coverage = analysis.coverage.drop(columns="error", errors="ignore").reset_index()
    if len(coverage):
        shares = {name: coverage[name].map("{:.1%}".format) for name in ("below", "inside", "above")}
        check = np.select([coverage.pop("off"), coverage["subjects"] < 20], ["fails", "too few to tell"], "passes")
        coverage = coverage.assign(**shares, mean_z=coverage["mean_z"].map("{:z.2f}".format), off=check)
        coverage = coverage[(coverage.index < 40) | (coverage["off"] == "fails")]
    left_out = about[about["left_out"] != ""].groupby(["file", "left_out"]).size()
    changes = scores.get("change_score", pd.Series(dtype=float)).dropna()
    normal = len(analysis.atlas.metadata_.get("normal_scores", []))
    return {
        "study": study,
        "version": __version__,
        "analysis": analysis,
        "left_out": [f"{file}: {reason}, in {count:,} measurements." for (file, reason), count in left_out.items()],
        "cohort": _cohort(analysis),
        "coverage": coverage.rename(columns={"subjects": "people", "off": "check", "mean_z": "mean z"}),
        "ranked": patients.head(MOST_RANKED),
        "healthy": healthy.head(5),
        "means": people.groupby(level=0).agg(["mean", "sem"]).to_dict("index"),
        "patients": len(patients),
        "normal": normal,
        "flagged": (len(flagged), flagged["id"].nunique()) if normal >= 19 else None,
        "changes": changes.groupby(about["role"]).agg(["size", "mean", "std"]).to_dict("index"),
        "figures": {
            name: _embedded(getattr(charts, f"{name}_figures")())
            for name in ("cohort", "centile", "effect", "calibration", "patient")
        },
    }


def write_report(analysis: Analysis, folder: Path) -> Path:
    """Write report.html, its summary.txt, the three tables and the atlas. Returns the report's path."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True, trim_blocks=True)
    charts = Charts(analysis)
    with warnings.catch_warnings(action="ignore"):  # what they say is in the notes and captions already
        page, lookup = pages.get_template("report.html").render(_context(analysis, charts)), charts.lookup()
    write_csv(folder / "scores.csv", analysis.table(), index=False)
    write_csv(folder / "overall_scores.csv", analysis.scans.drop(columns="scan"), index=False)
    write_csv(folder / "centiles.csv", lookup, index=False)
    analysis.atlas.save(folder / "atlas.safetensors")
    with replacing(folder / "summary.txt") as path:
        path.write_text("".join(f"  {line}\n" for line in (*analysis.verdict, *analysis.notes)), encoding="utf-8")
    with replacing(folder / "report.html") as path:
        path.write_text(page, encoding="utf-8")
    return folder / "report.html"
