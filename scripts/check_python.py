"""Fail with a message if lucid does not run on this Python, or if the pinned torch has no build for its platform.

python scripts/check_python.py version|platform

The Pythons that it refuses must be able to run it, so it has no annotations and no f-strings.
"""

import platform
import sys

# As `requires-python` in pyproject.toml.
OLDEST_PYTHON = (3, 11)
NEWEST_PYTHON = (3, 13)

# For Macs, PyPI has the torch of constraints.txt only as macosx_14_0_arm64.
OLDEST_MACOS = 14


def version_problem():
    """Why lucid does not run on this Python, or None."""
    version = tuple(sys.version_info[:2])
    if OLDEST_PYTHON <= version <= NEWEST_PYTHON:
        return None
    message = "lucid needs Python %d.%d to %d.%d, and this is %d.%d. Name another with: make PYTHON=python3.12"
    return message % (OLDEST_PYTHON + NEWEST_PYTHON + version)


def platform_problem():
    """Why the pinned torch can't be installed here, or None."""
    if sys.platform != "darwin":
        return None
    if platform.machine() != "arm64":
        return (
            "This Python is built for Intel Macs, for which PyPI has no torch that lucid runs on. "
            "On Apple silicon, name an arm64 Python with make PYTHON=... Otherwise see README.md."
        )
    macos = int(platform.mac_ver()[0].split(".")[0])
    if macos < OLDEST_MACOS:
        message = "The torch that make installs needs macOS %d, and this is %d. Install with pip as README.md says."
        return message % (OLDEST_MACOS, macos)
    return None


if __name__ == "__main__":
    check = {"version": version_problem, "platform": platform_problem}[sys.argv[1]]
    sys.exit(check())
