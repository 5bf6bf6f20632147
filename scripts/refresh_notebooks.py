"""Execute notebooks with their defaults, and write the .ipynb half of each pair.

python scripts/refresh_notebooks.py [NOTEBOOK ...]
"""

import sys
from pathlib import Path

import jupytext
import nbformat

from lucid.teaching import course, runner

for source in map(course.find_notebook, sys.argv[1:] or course.notebooks()):
    result = runner.execute(source, {"assert_claims": True}, Path("outputs/default"))
    executed = nbformat.read(result / f"{source.stem}.ipynb", 4).cells
    executed = [cell for cell in executed if "injected-parameters" not in cell.metadata.get("tags", [])]
    notebook, count = jupytext.read(source), 0
    for number, (cell, run) in enumerate(zip(notebook.cells, executed, strict=True)):
        cell.id = f"cell-{number}"
        if cell.cell_type == "code":
            count += 1
            cell.outputs, cell.execution_count = run.outputs, count
            for output in cell.outputs:
                if "execution_count" in output:
                    output.execution_count = count
    nbformat.write(notebook, source.with_suffix(".ipynb"))
    print(f"{source.stem}: {source.with_suffix('.ipynb').stat().st_size // 1000} kB")
