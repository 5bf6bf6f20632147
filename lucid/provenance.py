"""The versions that a result's record.json names."""

import platform
from importlib.metadata import version

from lucid.version import __version__

RECORDED_PACKAGES = ("torch", "numpy", "pandas", "scipy", "scikit-learn", "monotonicnetworks")  # they do the computing


def versions() -> dict[str, str]:
    """The versions of lucid, of Python, and of the packages that the numbers depend on.

    >>> versions()["lucid"] == __version__
    True
    """
    packages = {package: version(package) for package in RECORDED_PACKAGES}
    return {"lucid": __version__, "python": platform.python_version(), **packages}
