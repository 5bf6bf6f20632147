#!/bin/sh
# Leave a .venv that the pinned packages can be installed into, or say why not. The arguments are the Python to use.
set -e

advice="Name another with: make PYTHON=python3.12"

is_usable() {
    .venv/bin/python scripts/check_python.py version || return 1
    .venv/bin/python -m pip --version || .venv/bin/python -m ensurepip
}

if is_usable >/dev/null 2>&1; then
    exec .venv/bin/python scripts/check_python.py platform
fi

if [ -e .venv ]; then
    echo "Removing .venv, whose Python is gone, has no pip, or is not one that lucid runs on."
    rm -rf .venv
fi

if ! "$@" -c pass >/dev/null 2>&1; then
    echo "'$*' is not a Python that runs. $advice" >&2
    exit 1
fi
"$@" scripts/check_python.py version
"$@" scripts/check_python.py platform

if ! "$@" -m venv .venv; then
    rm -rf .venv
    echo "'$*' could not make .venv. On Debian and Ubuntu it needs the package python3-venv. $advice" >&2
    exit 1
fi
