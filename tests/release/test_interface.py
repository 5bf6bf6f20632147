"""Whatever could be called, typed or set in release 0.1.0 still can be, and means the same.

interface.json describes the release. Additions pass. Removals, new names, another order of positional arguments and
other defaults fail. That file is never edited: it is what this one prints when run as a script under the release.
"""

import ast
import contextlib
import dataclasses
import importlib.metadata
import inspect
import io
import json
import pkgutil
import re
import shutil
import tempfile
import tomllib
import zipfile
from inspect import Parameter
from pathlib import Path
from unittest import mock

import jupytext
import pandas as pd
import pytest

import lucid
from lucid.workflows.cli import main

HERE = Path(__file__).parent
RELEASE = {} if __name__ == "__main__" else json.loads((HERE / "interface.json").read_text(encoding="utf-8"))

# What docs/api.md listed in the release, and the settings of a study.
MODULES = [
    "lucid",
    "lucid.data",
    "lucid.deviation",
    "lucid.metrics",
    "lucid.plots",
    "lucid.workflows.diagnostics",
    "lucid.workflows.evaluation",
]
OTHER_NAMES = [
    "lucid.data.study.Study",
    "lucid.shape.ShapePrediction",
    "lucid.workflows.cli.main",
    "lucid.workflows.profiles.Profiles",
    "lucid.workflows.profiles.measure_folder",
]
TUPLES = ["lucid.workflows.profiles.Profiles"]  # a new field would break `table, depths, failed = ...`
COMMANDS = ["lucid", "lucid init", "lucid run"]
ATTRIBUTE = "attribute"


def arguments(function):
    """The arguments of a function or a class, as in ["X", "level=0.9", "*", "device='auto'", "**options"]."""
    factories = {}
    if dataclasses.is_dataclass(function):
        fields = dataclasses.fields(function)
        factories = {field.name: field.default_factory for field in fields if callable(field.default_factory)}
    words = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is Parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        if name == "self":
            continue
        if parameter.kind is Parameter.VAR_POSITIONAL:
            words.append("*values")
        elif parameter.kind is Parameter.VAR_KEYWORD:
            words.append("**options")
        elif parameter.kind is Parameter.POSITIONAL_ONLY:
            words.append(f"{name} (by position only)")
        elif parameter.default is Parameter.empty:
            words.append(name)
        else:
            default = factories[name]() if name in factories else parameter.default
            words.append(f"{name}={default!r}" if isinstance(default, str) else f"{name}={default}")
    return words


def name_of(word):
    return word.partition("=")[0]


def positional_names(words):
    names = [name_of(word) for word in words]
    stars = [k for k, name in enumerate(names) if name.startswith("*")]
    return names[: min(stars, default=None)]


def breaks(then, now):
    """The ways in which a call that suited the arguments `then` could fail, or mean something else, `now`."""
    old = {name_of(word): word for word in then if word != "*"}
    new = {name_of(word): word for word in now if word != "*"}
    found = [f"{name} is gone" for name in old if name not in new]
    for name, word in new.items():
        is_optional = "=" in word or word.startswith("*")
        if name not in old and not is_optional:
            found.append(f"{name} is new and has no default")
        if "=" in old.get(name, "") and word != old[name]:
            found.append(f"{old[name]} has become {word}")
    order = positional_names(then)
    if positional_names(now)[: len(order)] != order:
        found.append(f"the positional arguments no longer start with {order}")
    return found


def field_names(kind):
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", []))


def describe(name):
    """The arguments of what has this dotted name, or ATTRIBUTE if it is read and not called."""
    owner_name, _, last = name.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    if last in field_names(owner):
        return ATTRIBUTE
    value = getattr(owner, last)
    return arguments(value) if callable(value) else ATTRIBUTE


def public_names():
    """The dotted names of the modules' exports, and of the members of those that are classes."""
    names = [*OTHER_NAMES, "lucid.__version__"]
    for module in map(pkgutil.resolve_name, MODULES):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        exported = getattr(module, "__all__", [key for key in defined if not key.startswith("_")])
        names += [f"{module.__name__}.{key}" for key in exported]
    classes = {name: pkgutil.resolve_name(name) for name in names if inspect.isclass(pkgutil.resolve_name(name))}
    for name, kind in classes.items():
        members = [key for base in kind.__mro__ if base.__module__.startswith("lucid") for key in vars(base)]
        for member in [*field_names(kind), *members]:
            is_public = member in ("__getitem__", "__len__") or not member.startswith("_")
            if is_public and not re.fullmatch(r"set_\w+_request", member):  # scikit-learn adds those
                names.append(f"{name}.{member}")
    return sorted(set(names))


def printed_by(command, words):
    """What a command prints before it ends with status 0, as it does for --help."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit) as ending:
        command(words)
    assert not ending.value.code
    return printed.getvalue()


def flags(command):
    text = printed_by(main, [*command.split()[1:], "--help"])
    return sorted(set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text)))


def notebook_parameters(folder):
    """For each notebook that `lucid init` writes, its parameters and their defaults."""
    assert main(["init", str(folder)]) == 0
    found = {}
    for source in sorted(folder.glob("notebooks/[0-9]*.py")):
        [cell] = [cell for cell in jupytext.read(source).cells if "parameters" in cell.metadata.get("tags", [])]
        lines = [line for line in ast.parse(cell.source).body if isinstance(line, ast.Assign)]
        found[source.stem] = sorted(f"{line.targets[0].id}={ast.literal_eval(line.value)!r}" for line in lines)
    return found


def unpack_params(folder):
    """The release's params files, and the tables that my_study.yaml names."""
    with zipfile.ZipFile(HERE / "course.zip") as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith("params/")])
    people = pd.DataFrame({"id": range(40), "age": range(20, 60), "sex": ["F", "M"] * 20, "volume": range(40, 80)})
    people[:30].to_csv(folder / "healthy.csv", index=False)
    people[30:].to_csv(folder / "patients.csv", index=False)


def dry_run(folder, words):
    """What `lucid run` hands to papermill, as {notebook: parameters}. No notebook is executed."""
    handed = {}

    def execute_notebook(input_path, output_path, parameters, **_):
        handed[Path(output_path).stem] = parameters
        shutil.copyfile(input_path, output_path)

    with contextlib.chdir(folder), mock.patch("papermill.execute_notebook", execute_notebook):
        assert main(["run", *words]) == 0
    return handed


def delivered(folder, file):
    """Which of a params file's parameters reach which notebook."""
    handed = dry_run(folder, ["-f", f"params/{file}"])
    return sorted(f"{notebook[:2]} {name}" for notebook, parameters in handed.items() for name in parameters)


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    return folder, notebook_parameters(folder)


@pytest.mark.parametrize("name", RELEASE.get("names", []))
def test_a_released_name_takes_the_released_calls(name):
    then = RELEASE["names"][name]
    now = describe(name)
    if ATTRIBUTE in (then, now):
        assert now == then
    else:
        assert breaks(then, now) == []


@pytest.mark.parametrize("module", RELEASE.get("exports", []))
def test_a_package_exports_the_released_names(module):
    assert set(RELEASE["exports"][module]) - set(pkgutil.resolve_name(module).__all__) == set()


@pytest.mark.parametrize("name", TUPLES)
def test_a_named_tuple_unpacks_as_released(name):
    assert list(pkgutil.resolve_name(name)._fields) == RELEASE["tuples"][name]


def test_the_released_colours_have_their_names():
    assert set(RELEASE["colours"]) - set(pkgutil.resolve_name("lucid.plots.COLOURS")) == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_the_released_flags(command):
    assert set(RELEASE["flags"][command]) - set(flags(command)) == set()


@pytest.mark.parametrize(("file", "parameter", "output"), [("-f", "-p", "-o"), ("--file", "--parameter", "--output")])
def test_the_flags_of_run_mean_the_same(tmp_path, file, parameter, output):
    (tmp_path / "own.yaml").write_text("seed: 3\nstride: 4\n")
    changes = [parameter, "seed", "5", parameter, "monotonic", "{age: 1}"]
    handed = dry_run(tmp_path, ["2", "04_monotonic_priors", file, "own.yaml", *changes, output, "results"])
    assert list(handed) == ["02_atlas_training", "04_monotonic_priors"]
    assert {"seed": 5, "stride": 4, "monotonic": {"age": 1}}.items() <= handed["04_monotonic_priors"].items()
    assert (tmp_path / "results" / "02_atlas_training" / "02_atlas_training.ipynb").is_file()


def test_a_mistake_ends_the_command_with_status_one(capsys):
    assert main(["run", "02", "-p", "sead", "1"]) == 1
    assert "sead" in capsys.readouterr().err


def test_init_leaves_out_the_solutions_for_students(tmp_path, course):
    folder, _ = course
    assert main(["init", "--student", str(tmp_path)]) == 0
    notebook = Path("notebooks") / "02_atlas_training.py"
    assert "BEGIN SOLUTION" in (folder / notebook).read_text(encoding="utf-8")
    assert "BEGIN SOLUTION" not in (tmp_path / notebook).read_text(encoding="utf-8")


def test_the_released_declared_and_installed_entry_points_run():
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    installed = importlib.metadata.entry_points(group="console_scripts")["lucid"]
    for command in (main, pkgutil.resolve_name(project["scripts"]["lucid"]), installed.load()):
        assert printed_by(command, ["--version"]) == f"lucid {lucid.__version__}\n"


@pytest.mark.parametrize("notebook", RELEASE.get("notebooks", []))
def test_a_notebook_has_the_released_parameters_and_defaults(notebook, course):
    _, parameters = course
    assert set(RELEASE["notebooks"][notebook]) - set(parameters[notebook]) == set()


@pytest.mark.parametrize("file", RELEASE.get("params", []))
def test_a_released_params_file_is_shipped_and_a_users_copy_is_accepted(file, course, tmp_path):
    folder, _ = course
    assert (folder / "params" / file).is_file()
    unpack_params(tmp_path)
    assert set(RELEASE["params"][file]) - set(delivered(tmp_path, file)) == set()


def released(a, b=1, *, c="x", **options): ...


@pytest.mark.parametrize(
    ("function", "is_break"),
    [
        (lambda a, b=1, d=0, *, e=0, c="x", **others: None, False),
        (lambda a=0, b=1, c="x", **options: None, False),
        (lambda a, *, c="x", **options: None, True),
        (lambda z, b=1, *, c="x", **options: None, True),
        (lambda a, d=0, b=1, *, c="x", **options: None, True),
        (lambda a, *, b=1, c="x", **options: None, True),
        (lambda a, /, b=1, *, c="x", **options: None, True),
        (lambda a, b=2, *, c="x", **options: None, True),
        (lambda a, b="1", *, c="x", **options: None, True),
        (lambda a, b, *, c="x", **options: None, True),
        (lambda a, b=1, *, c="x", d, **options: None, True),
        (lambda a, b=1, *, c="x": None, True),
    ],
)
def test_the_comparison_tells_additions_from_breaks(function, is_break):
    assert bool(breaks(arguments(released), arguments(function))) == is_break


def describe_release(folder):
    unpack_params(folder)
    files = sorted(path.name for path in (folder / "params").iterdir())
    return {
        "names": {name: describe(name) for name in public_names()},
        "exports": {name: pkgutil.resolve_name(name).__all__ for name in ("lucid", "lucid.data", "lucid.plots")},
        "tuples": {name: pkgutil.resolve_name(name)._fields for name in TUPLES},
        "colours": list(pkgutil.resolve_name("lucid.plots.COLOURS")),
        "flags": {command: flags(command) for command in COMMANDS},
        "notebooks": notebook_parameters(folder / "course"),
        "params": {file: delivered(folder, file) for file in files},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, contextlib.redirect_stdout(io.StringIO()):
        description = describe_release(Path(temporary))
    print(json.dumps(description, indent=1))
