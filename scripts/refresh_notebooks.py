"""Execute notebooks with their defaults, and write the .ipynb half of each pair.

python scripts/refresh_notebooks.py [NOTEBOOK ...]
"""

import sys
from pathlib import Path

import jupytext
import nbformat
from nbformat import NotebookNode

from lucid.teaching import course, runner

RESULTS = Path("outputs/default")


def executed_cells(source: Path) -> list[NotebookNode]:
    """Run a notebook with its claims asserted, and return its cells without the one that papermill adds."""
    results = runner.execute(source, {"assert_claims": True}, RESULTS)
    cells = nbformat.read(results / f"{source.stem}.ipynb", as_version=4).cells
    return [cell for cell in cells if "injected-parameters" not in cell.metadata.get("tags", [])]


def renumber(notebook: NotebookNode) -> None:
    """Give the cells fixed ids, so that a refresh changes few lines, and count the code cells from 1 without a gap."""
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for count, cell in enumerate(code_cells, start=1):
        cell.execution_count = count
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count


def refresh(source: Path) -> None:
    """Write a source's .ipynb with the outputs of a run, and without papermill's paths and times."""
    notebook = jupytext.read(source)
    for cell, executed in zip(notebook.cells, executed_cells(source), strict=True):
        if cell.cell_type == "code":
            cell.outputs = executed.outputs
    renumber(notebook)
    target = source.with_suffix(".ipynb")
    nbformat.write(notebook, target)
    print(f"{source.stem}: {target.stat().st_size // 1000} kB")


if __name__ == "__main__":
    for name in sys.argv[1:] or course.notebooks():
        refresh(course.find_notebook(name))
