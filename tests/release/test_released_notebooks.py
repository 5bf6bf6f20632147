"""Users' copies of the notebooks of release 0.1.0, which course.zip holds, still run on today's library.

This is the quick check: what they import exists and takes their arguments, and the cheapest really run. It can't see
what the others do with the objects that they get back. scripts/run_released_notebooks.py runs them all.
"""

import ast
import importlib
import inspect
import sys
import warnings
import zipfile
from pathlib import Path

import jupytext
import matplotlib.pyplot as plt
import pytest
import yaml

from lucid.workflows.lesson import Lesson

COURSE = Path(__file__).parent / "course.zip"
with zipfile.ZipFile(COURSE) as archive:
    SOURCES = {Path(name).stem: archive.read(name).decode() for name in archive.namelist() if name.endswith(".py")}


def import_from(module, name):
    """What `from module import name` gives."""
    owner = importlib.import_module(module)
    return getattr(owner, name) if hasattr(owner, name) else importlib.import_module(f"{module}.{name}")


def imports(tree):
    """What a source imports from lucid, by the names that it uses, and the imports that fail."""
    found = {"lucid": importlib.import_module("lucid")}
    problems = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "lucid":
            for alias in node.names:
                try:
                    found[alias.asname or alias.name] = import_from(node.module, alias.name)
                except ImportError:
                    problems.append(f"line {node.lineno}: {alias.name} can't be imported from {node.module}")
    return found, problems


def resolve(node, known):
    """What an expression such as `plots.grid` stands for, or None if that takes running the notebook."""
    if isinstance(node, ast.Name):
        return known.get(node.id)
    if isinstance(node, ast.Attribute):
        owner = resolve(node.value, known)
        if inspect.ismodule(owner) or inspect.isclass(owner) or isinstance(owner, Lesson):
            return getattr(owner, node.attr)
    return None


def bind(call, function):
    """Raise a TypeError if the function does not take the arguments of this call."""
    positional = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
    named = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    is_complete = len(positional) == len(call.args) and len(named) == len(call.keywords)
    signature = inspect.signature(function)
    if is_complete:
        signature.bind(*positional, **named)
    else:
        signature.bind_partial(*positional, **named)


def problems_in(source, lesson):
    """The imports, attributes and calls in a source that today's library does not serve."""
    tree = ast.parse(source)
    known, problems = imports(tree)
    known["lesson"] = lesson
    for node in ast.walk(tree):
        try:
            if isinstance(node, ast.Attribute):
                resolve(node, known)
            elif isinstance(node, ast.Call) and resolve(node.func, known) is not None:
                bind(node, resolve(node.func, known))
        except (AttributeError, TypeError) as error:
            problems.append(f"line {node.lineno}: {ast.unparse(node)}: {error}")
    return problems


@pytest.fixture
def course(tmp_path, monkeypatch):
    """Work in a user's copy of the course, and undo what a lesson sets for its whole process."""
    with zipfile.ZipFile(COURSE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    with plt.rc_context():
        yield tmp_path


@pytest.fixture
def lesson(course):
    return Lesson("01_data_preparation", {"output_dir": "results"})


@pytest.mark.parametrize("name", SOURCES)
def test_what_a_released_notebook_imports_takes_its_calls(name, lesson):
    assert problems_in(SOURCES[name], lesson) == []


@pytest.mark.parametrize(
    "source",
    [
        "from lucid.nowhere import Atlas",
        "from lucid.data import nothing",
        "from lucid import plots; plots.nothing",
        "import lucid; lucid.deviation.nothing",
        "from lucid import metrics; metrics.marpd(y)",
        "from lucid import metrics; metrics.marpd(*pair, nothing=1)",
        "from lucid import Atlas; Atlas('depth')",
        "lesson.nothing",
        "lesson.claim(True)",
    ],
)
def test_the_check_finds_a_break(source, lesson):
    assert len(problems_in(source, lesson)) == 1


@pytest.mark.parametrize("name", ["01_data_preparation", "05_individualized_prediction"])
def test_a_cheap_released_notebook_runs(name, course):
    quick = yaml.safe_load((course / "params" / "quick.yaml").read_text(encoding="utf-8"))
    namespace = {}
    for cell in jupytext.read(course / "notebooks" / f"{name}.py").cells:
        if cell.cell_type == "code":
            exec(cell.source, namespace)
        if "parameters" in cell.metadata.get("tags", []):
            namespace |= {key: value for key, value in quick.items() if key in namespace}
    results = course / "outputs" / "interactive" / name
    assert len(list(results.glob("figures/*.png"))) == SOURCES[name].count("lesson.figure(")
    assert len(list(results.glob("tables/*.csv"))) == SOURCES[name].count("lesson.table(")
