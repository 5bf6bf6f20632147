"""Run notebooks headless through papermill, so that a failure leaves earlier results whole."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jupytext
import papermill
from nbclient.exceptions import DeadKernelError
from papermill.exceptions import PapermillExecutionError

from lucid.checks import listing
from lucid.study.analysis import prepare
from lucid.study.settings import Study
from lucid.teaching import course
from lucid.teaching.lesson import RECORD, SKIPPED
from lucid.teaching.parameters import read_file, read_value


class NotebookFailed(Exception):
    """A notebook stopped with an error."""


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    before = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _move_into_place(new: Path, target: Path) -> None:
    """Swap a finished folder in. Files that a user put into the old one move over to it."""
    if not target.exists():
        new.rename(target)
        return
    listed = target / ".written"
    ours = set(listed.read_text(encoding="utf-8").splitlines()) if listed.is_file() else set()
    for path in target.rglob("*"):
        name = path.relative_to(target)
        if path.is_file() and name.as_posix() not in ours and not (new / name).exists():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, new / name)
    old = target.rename(target.with_name(f"{target.name}.previous-{os.getpid()}"))
    new.rename(target)
    shutil.rmtree(old)


def execute(source: Path, parameters: dict[str, Any], folder: Path) -> Path:
    """Run one notebook, and return the folder with its results. A failed one is kept as NAME.failed.ipynb."""
    name = source.stem
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".running-", dir=folder) as temporary:
        staging = Path(temporary).resolve()
        # A kernel of our own, since a user's "python3" kernel may belong to another environment.
        kernel = staging / "kernels" / "python3" / "kernel.json"
        kernel.parent.mkdir(parents=True)
        command = [sys.executable, "-m", "ipykernel_launcher", "--log-level=CRITICAL", "-f", "{connection_file}"]
        kernel.write_text(json.dumps({"argv": command, "display_name": "Python 3", "language": "python"}))
        notebook = jupytext.read(source)
        notebook.metadata.pop("jupytext", None)  # the executed copy is not paired with anything
        jupytext.write(notebook, staging / "source.ipynb")
        executed, failed = staging / name / f"{name}.ipynb", folder / f"{name}.failed.ipynb"
        executed.parent.mkdir()
        try:
            with _environment(JUPYTER_PATH=str(staging), LUCID_STAGING=str(staging), TQDM_DISABLE="1"):
                values = parameters | {"output_dir": str(folder)}
                options = {"kernel_name": "python3", "language": "python", "progress_bar": False}
                papermill.execute_notebook(staging / "source.ipynb", executed, values, **options)
        except (PapermillExecutionError, DeadKernelError) as error:
            executed.replace(failed)
            reason = "the kernel died, perhaps for lack of memory."
            if not isinstance(error, DeadKernelError):
                reason = error.evalue or error.ename
            raise NotebookFailed(f"{name} failed: {reason}\nThe notebook up to there is in {failed}") from error
        written = [path.relative_to(executed.parent).as_posix() for path in executed.parent.rglob("*")]
        (executed.parent / ".written").write_text("\n".join(written), encoding="utf-8")
        _move_into_place(executed.parent, folder / name)
        failed.unlink(missing_ok=True)
    return folder / name


def run(wanted: list[str], file: Path | None, overrides: dict[str, Any], folder: Path | None) -> None:
    """Check everything, then run the notebooks in order. Each gets the parameters that it declares."""
    given = read_file(course.find_params(file)) if file else {}
    plain: dict[str, Any] = {}
    for name, value in overrides.items():
        if name.startswith("study."):
            name, value = "study", (plain.get("study") or given.get("study") or {}) | {name[6:]: value}
        plain[name] = value
    changed = {name: read_value(name, value) for name, value in plain.items()}
    given |= changed
    listed, chosen = given.pop("notebooks", list(course.notebooks())), given.pop("output_dir", None)
    sources = {source: course.defaults(source) for source in map(course.find_notebook, wanted or listed)}
    if unused := [name for name in changed if name in given and not any(name in d for d in sources.values())]:
        raise ValueError(f"{listing(unused)} is no parameter of {listing(source.stem for source in sources)}.")
    saved = (given.get("study") or {}).get("saved_atlas")
    if folder is None:
        # Changed parameters get a folder of their own, so that they overwrite no other run.
        digest = hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:6]
        scenario = (file.stem if file else "default") + "-scored" * bool(saved) + f"-{digest}" * bool(changed)
        folder = Path(chosen) if chosen else Path("outputs") / scenario
    for source in sources:
        if (target := folder / source.stem).exists() and not (target / RECORD).is_file():
            raise ValueError(f"{target} exists and was not written by lucid. Choose another folder with -o.")
        if saved and source.stem.startswith("11") and Path(saved).resolve().is_relative_to(target.resolve()):
            raise ValueError(f"The results would replace the saved atlas in {target}. Choose another folder with -o.")
    if given.get("study") and any("study" in declared for declared in sources.values()):
        prepare(Study(**given["study"]), given.get("monotonic"))
    for source, declared in sources.items():
        print(f"{source.stem} ...", end=" ", flush=True)
        start = time.perf_counter()
        result = execute(source, {name: value for name, value in given.items() if name in declared}, folder)
        if (result / SKIPPED).is_file():
            print(f"does not apply: {(result / SKIPPED).read_text(encoding='utf-8')}")
        else:
            print(f"done in {time.perf_counter() - start:.0f} s: {result}")
            if (result / "report.html").is_file():
                print(f"{(result / 'summary.txt').read_text(encoding='utf-8')}Open {result / 'report.html'}")
