"""The shape of the library: which part may import which, what is public, and that the README's code runs."""

import ast
import re
from pathlib import Path

import pytest

import lucid

ROOT = Path(__file__).parents[1]
PARTS = {"atlas", "shape", "anatomy", "data", "plots", "workflows"}
MAY_IMPORT = {"plots": {"atlas", "data"}, "workflows": PARTS, "__init__": PARTS - {"plots"}}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("part", sorted({path.stem for path in (ROOT / "lucid").glob("*.py")} | PARTS))
def test_imports_run_one_way(part):
    paths = (ROOT / "lucid" / part).rglob("*.py") if part in PARTS else [ROOT / "lucid" / f"{part}.py"]
    names = [name.split(".") for path in paths for name in imported(path)]
    used = {name[1] for name in names if name[0] == "lucid" and len(name) > 1}
    assert used & PARTS <= {part} | MAY_IMPORT.get(part, set())
    if part not in ("plots", "workflows"):
        assert not {name[0] for name in names} & {"matplotlib", "seaborn", "IPython", "papermill"}
        assert not used & set(lucid.__all__) - {"metrics", "deviation"}  # no way round through the top


def test_the_public_names_are_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in lucid.__all__ if f":: lucid.{name}\n" not in reference] == []


def test_the_readmes_code_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(code, names := {})
    assert 0.7 < names["z"].std() < 1.4
    assert names["chart"]["age"].tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_links_and_named_files_exist(page):
    text = page.read_text(encoding="utf-8")
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    files = re.findall(r"`((?:\w+/)+\w+\.(?:py|yaml))`", text)
    assert [file for file in files if not ((ROOT / file).exists() or (ROOT / "lucid" / file).exists())] == []
