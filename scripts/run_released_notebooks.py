"""Run the notebooks of release 0.1.0, unchanged and under its params/quick.yaml, on today's library.

Users hold copies of them from `lucid init`. All eleven take several minutes; `make test` has only a quick check, in
tests/release/test_released_notebooks.py.

    python scripts/run_released_notebooks.py [NOTEBOOK ...] [-o DIR]
"""

import argparse
import contextlib
import sys
import tempfile
import zipfile
from pathlib import Path

from lucid.workflows.cli import main as lucid_command

ROOT = Path(__file__).resolve().parents[1]
COURSE = ROOT / "tests" / "release" / "course.zip"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="a number or name (default: all)")
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "outputs" / "released", metavar="DIR")
    options = parser.parse_args()
    output = options.output.resolve()
    failed = []
    # `lucid run` prefers the notebooks and params files in the folder that it runs in.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with zipfile.ZipFile(COURSE) as archive:
            archive.extractall()
        for name in options.notebooks or sorted(path.stem for path in Path("notebooks").glob("[0-9]*.py")):
            if lucid_command(["run", name, "-f", "params/quick.yaml", "-o", str(output)]) != 0:
                failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else "The released notebooks ran.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
