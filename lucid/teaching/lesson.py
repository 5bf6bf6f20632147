"""What every notebook does around its lesson: check its parameters, and keep its results."""

import ast
import json
import os
import platform
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ipywidgets
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure
from numpy.typing import NDArray

from lucid.atlas import Atlas
from lucid.data import Cohort, ShapeCohort, load_cohort, load_hippocampus, read_shape_folder, simulate_supershapes
from lucid.device import resolve_device
from lucid.evaluation import shape_cohorts, shapes
from lucid.files import replacing
from lucid.io.csv_writer import write_csv
from lucid.plots import use_style
from lucid.study.analysis import prepare
from lucid.study.settings import Study
from lucid.teaching import course
from lucid.teaching.parameters import READERS, read_value
from lucid.version import __version__

RECORD = "record.json"
SKIPPED = "skipped.txt"


def _injected(namespace: dict[str, Any]) -> list[str]:
    """The names that papermill's injected cell has set, from the kernel's history."""
    cells = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters\n")]
    nodes = (node for cell in cells for node in ast.walk(ast.parse(cell)))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _on_shared_positions(cohort: Cohort) -> Cohort:
    """An atlas takes any positions, but the lessons compare people at one place. So scattered ones are binned."""
    places, count = cohort.positions, int(cohort.table.groupby(cohort.scan_keys).size().median())
    if places is None or len(places) <= 3 * (count := max(count, 4)):
        return cohort
    step = np.ptp(places) / (count - 1)
    binned = places[0] + step * np.round((cohort.table[cohort.position] - places[0]) / step)
    groups = cohort.table.assign(**{str(cohort.position): binned}).groupby([*cohort.scan_keys, cohort.position])
    table = groups.agg(dict.fromkeys(cohort.covariates, "first") | {cohort.response: "mean"}).reset_index()
    note = f"The scans share few positions, so this lesson averages them at {count} evenly spaced ones."
    return replace(cohort, table=table, notes=[*cohort.notes, note])


class Lesson:
    """One run of one notebook.

    It checks the parameters among the notebook's `globals()`, replaces each with its value in the proper
    type, and records them in the folder `output_dir/name`, where the results go too.
    """

    def __init__(self, name: str, namespace: dict[str, Any]) -> None:
        declared = course.defaults(source) if (source := course.notebooks().get(name)) else READERS
        names = [*_injected(namespace), *(key for key in declared if key in namespace)]
        self.parameters = {key: read_value(key, namespace[key]) for key in names}
        namespace.update(self.parameters)
        # `lucid run` has the notebook write to a staging folder, and moves that into place once it is whole.
        self.folder = Path(os.environ.get("LUCID_STAGING") or self.parameters["output_dir"]) / name
        self.checkpoints = Path(self.parameters["output_dir"]) / ".checkpoints"  # outlives an interrupted run
        sys.path.append(str(course.find_notebook("01").parent))  # for the baselines beside the notebooks
        packages = ("torch", "numpy", "pandas", "scipy", "scikit-learn", "monotonicnetworks")
        record = {
            "notebook": name,
            "parameters": self.parameters,
            "device": str(resolve_device(self.parameters.get("device", "cpu"))),
            "versions": {"lucid": __version__, "python": platform.python_version()} | {p: version(p) for p in packages},
        }
        with replacing(self.folder / RECORD) as path:
            path.write_text(json.dumps(record, indent=2), encoding="utf-8")
        use_style()
        # The lessons read tangled effects on purpose, and notebook 03 shows this warning's diagnostic.
        warnings.filterwarnings("ignore", ".*concurvity")
        warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"

    def cohort(self) -> Cohort:
        """The cohort that the parameters name."""
        given = self.parameters
        if given["study"]:
            prepared = prepare(Study(**given["study"] | {"saved_atlas": None, "controls": None, "patients": None}))
            cohort = replace(prepared.data.group("reference"), notes=prepared.notes)
            self.require(cohort.numeric, "the lesson needs a numeric covariate.")
            self.require(cohort.landmarks or not cohort.position, "the lesson needs numbers as positions, not labels.")
            cohort = _on_shared_positions(cohort)
        else:
            cohort = load_cohort(given["dataset"], tract=given["tract"])
        if not given["study"] or len(cohort.table) > 20_000:  # a user's table is thinned only if it is large
            cohort = cohort.thin(given["stride"])
        if given.get("monotonic") is not None:
            cohort.monotonic.clear()
            cohort.monotonic.update(given["monotonic"])
        print(
            f"{cohort.title}: {len(cohort.table):,} rows in {len(cohort.scans)} scans.",
            *cohort.notes,
            sep="\n",
        )
        return cohort

    def landmark(self, cohort: Cohort) -> str | None:
        """The landmark that the parameters name, or else the cohort's last but one."""
        name = self.parameters["landmark"] or (list(cohort.landmarks)[-2] if cohort.landmarks else None)
        if name and not cohort.position:
            raise ValueError(f"landmark is {name!r}, but the cohort '{cohort.title}' has no positions.")
        cohort.locate(name)
        return name

    def atlas(self, cohort: Cohort, **changes: Any) -> Atlas:
        """An unfitted atlas with the cohort's roles and priors, and this run's settings."""
        names = ("architecture", "max_epochs", "patience", "device")
        settings = {key: value for key, value in self.parameters.items() if key in names}
        settings |= {"monotonic": cohort.monotonic, "random_state": self.parameters["seed"], **cohort.roles, **changes}
        if settings.get("architecture") == "paper":
            settings.setdefault("monotonic_dependence", cohort.monotonic_dependence)
        return Atlas(**settings)

    def real_shapes(self) -> ShapeCohort | None:
        """The real images that the parameters name, or None if the notebook is to simulate its own."""
        given = self.parameters
        own = {key: given[key] for key in ("images", "masks", "particles", "subject_pattern") if given.get(key)}
        if (given["shape_dataset"] == "folder") != ("images" in own) or (own and "images" not in own):
            raise ValueError(
                "For your own images, set shape_dataset to 'folder', and give images and masks or particles."
            )
        return (
            read_shape_folder(**own) if own else load_hippocampus() if given["shape_dataset"] == "hippocampus" else None
        )

    def shape_cohort(self) -> tuple[ShapeCohort, pd.DataFrame, NDArray]:
        """The images that the parameters name, with points; their outlier degrees; and each test image's set."""
        given = self.parameters
        cohort = self.real_shapes() or simulate_supershapes(n_images=given["n_images"])
        degrees, sets = shapes.outlier_degrees(cohort), np.where(cohort.test, "test", "train")
        if given["protocol"] == "outliers":
            sets = shapes.outlier_sets(cohort, degrees, given["seed"])
        used = sets != "unused"
        cohort = shape_cohorts.with_points(replace(cohort, test=sets != "train")[used], given["n_points"])
        counts = ", ".join(f"{count} {name}" for name, count in pd.Series(sets).value_counts().items())
        print(f"{cohort.title}: {counts}; {cohort.points.shape[1]} points each.", *cohort.notes, sep="\n")
        return cohort, degrees, sets[used][cohort.test]

    def figure(self, name: str, figure: Figure, title: str | None = None) -> None:
        """Save a figure, and show it."""
        if title:
            figure.suptitle(title)
        with replacing(self.folder / "figures" / f"{name}.png") as path:
            figure.savefig(path)
        display(figure)
        plt.close(figure)

    def sliders(self, name: str, draw: Callable[..., Figure], **ranges: tuple[float, float, float]) -> None:
        """A figure with a slider for each (lowest, first, highest). In a headless run it stands still."""
        # Jupyter's front ends allow input, and papermill and nbval don't.
        if not getattr(getattr(get_ipython(), "kernel", None), "_allow_stdin", False):
            self.figure(name, draw(**{key: first for key, (_, first, _) in ranges.items()}))
            return
        options = {"continuous_update": False, "style": {"description_width": "7em"}}
        controls = {
            key: ipywidgets.FloatSlider(first, min=low, max=high, step=(high - low) / 100, **options)
            for key, (low, first, high) in ranges.items()
        }
        display(ipywidgets.interactive(lambda **values: self.figure(name, draw(**values)), **controls))

    def table(self, name: str, table: pd.DataFrame, digits: int = 3, rows: int | None = None) -> None:
        """Save a table as CSV, and show it, or its first `rows`, rounded."""
        write_csv(self.folder / "tables" / f"{name}.csv", table)
        if rows != 0:
            display(table.iloc[:rows].round(digits))

    def claim(self, holds: Any, text: str) -> None:
        """Say whether a claim about the default data holds in this run. With `assert_claims`, it must."""
        if not holds and self.parameters["assert_claims"]:
            raise AssertionError(f"Does not hold: {text}")
        print(f"{'Holds' if holds else 'Does NOT hold in this run'}: {text}")

    def require(self, applies: Any, reason: str) -> None:
        """End the notebook here, without an error, if it does not apply to these data."""
        if not applies:
            (self.folder / SKIPPED).write_text(reason, encoding="utf-8")
            self.finish(f"This notebook does not apply: {reason}")

    def finish(self, message: str) -> None:
        """End the notebook here, without an error."""
        print(message)
        warnings.filterwarnings("ignore", "To exit")
        raise SystemExit(0)
