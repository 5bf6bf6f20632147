"""The manual names what is public and what exists, and the README's code runs."""

import re
from pathlib import Path

import pytest

import lucid

ROOT = Path(__file__).parents[1]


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
