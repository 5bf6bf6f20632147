"""Where the notebooks and params files are, and how to copy them."""

import ast
import re
import shutil
import textwrap
from pathlib import Path
from typing import Any

import jupytext

from lucid.checks import listing, suggestion

PATTERN = "[0-9][0-9]_*.py"
_SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION$.*?# END SOLUTION$", re.MULTILINE | re.DOTALL)


def shipped() -> Path:
    """The folder with notebooks/ and params/: inside an installed wheel, or else the checkout."""
    package = Path(__file__).parents[1]
    return package / "course" if (package / "course" / "notebooks").is_dir() else package.parent


def notebooks() -> dict[str, Path]:
    """The notebooks' sources by name: those in ./notebooks if it holds the course, else the shipped ones."""
    own = {path.stem: path for path in sorted((shipped() / "notebooks").glob(PATTERN))}
    local = {path.stem: path.resolve() for path in sorted(Path("notebooks").glob(PATTERN))}
    return local if local.keys() & own.keys() else own


def find_notebook(wanted: str) -> Path:
    """A notebook by its number, its name or the name of its file."""
    known, stem = notebooks(), Path(wanted).stem
    for name, path in known.items():
        if stem == name or stem.zfill(2) == name[:2]:
            return path
    raise ValueError(f"There is no notebook {wanted!r}. They are {listing(known)}.{suggestion(stem, known)}")


def find_params(path: Path) -> Path:
    """A params file. `params/NAME.yaml` means the shipped one if there is no such file here."""
    for candidate in [path, shipped() / path] if path.parent == Path("params") else [path]:
        if candidate.is_file():
            return candidate
    known = [f"params/{file.name}" for file in sorted((shipped() / "params").glob("*.yaml"))]
    raise FileNotFoundError(f"There is no params file {path}. These come with lucid: {listing(known)}.")


def defaults(source: Path) -> dict[str, Any]:
    """The literals in a notebook's parameters cell."""
    cells = [cell for cell in jupytext.read(source).cells if "parameters" in cell.metadata.get("tags", [])]
    if len(cells) != 1:
        raise ValueError(f"{source.name} must have exactly one cell tagged 'parameters'.")
    lines = [line for line in ast.parse(cells[0].source).body if isinstance(line, ast.Assign)]
    return {ast.unparse(line.targets[0]): ast.literal_eval(line.value) for line in lines}


def _gap(solution: re.Match[str]) -> str:
    """What stands in for a solution: the names that its last line sets, or an empty function body."""
    last = ast.parse(textwrap.dedent(solution[0])).body[-1]
    names = last.targets[0] if isinstance(last, ast.Assign) else None
    lines = [f"{ast.unparse(name)} = ..." for name in getattr(names, "elts", [names])] if names else ["..."]
    return "\n".join(f"{solution[1]}{line}  # your answer" for line in lines)


def _write_for_students(source: Path, target: Path) -> None:
    """Write both halves of a pair without the solutions, and without outputs, which could give them away."""
    notebook = jupytext.read(source)
    for cell in notebook.cells:
        cell.source = _SOLUTION.sub(_gap, cell.source)
    for ending in (".py", ".ipynb"):
        jupytext.write(notebook, target.with_suffix(ending), fmt="py:percent" if ending == ".py" else None)


def copy_to(target: Path, student: bool = False) -> None:
    """Copy notebooks/ and params/ into a folder. Nothing is copied if anything would be overwritten."""
    root = shipped()
    files = [path.relative_to(root) for name in ("notebooks", "params") for path in (root / name).glob("*.*")]
    files = [file for file in files if (root / file).is_file()]
    if taken := [str(file) for file in files if (target / file).exists()]:
        raise ValueError(f"{target} already holds {listing(sorted(taken), 3)}. Choose another folder.")
    for file in files:
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / file, target / file)
    for source in (root / "notebooks").glob(PATTERN) if student else ():
        _write_for_students(source, target / "notebooks" / source.name)
