"""The `lucid` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from lucid.teaching import course, runner
from lucid.version import __version__


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lucid", description="Run the lucid notebooks, or copy them out.")
    parser.add_argument("--version", action="version", version=f"lucid {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="run notebooks headless")
    run.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="a number or name (default: all that apply)")
    run.add_argument("-f", "--file", type=Path, action="append", help="a params file, such as params/oasis.yaml")
    run.add_argument(
        "-p",
        "--parameter",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set one parameter, or as study.NAME one setting of a study",
    )
    run.add_argument("-o", "--output", type=Path, metavar="DIR", help="where results go (default: under outputs/)")
    init = commands.add_parser("init", help="copy the notebooks and params files into a folder")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument("--student", action="store_true", help="leave out the solutions of the exercises")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        if options.command == "init":
            course.copy_to(options.folder, options.student)
            print(f"The course is in {options.folder}. There, open notebooks/ in JupyterLab.")
        else:
            file, *more = options.file or [None]
            if more:
                raise ValueError("Give one params file, and -p for what differs from it.")
            runner.run(options.notebooks, file, dict(options.parameter), options.output)
    except (ValueError, OSError, ImportError, runner.NotebookFailed) as error:
        print(f"lucid: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lucid: interrupted. Earlier results are unchanged.", file=sys.stderr)
        return 130
    return 0
