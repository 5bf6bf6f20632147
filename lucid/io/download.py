"""Find a data set's files in LUCID_DATA, or else download them into the user's cache."""

import os
from collections.abc import Mapping
from pathlib import Path

from lucid.checks import listing
from lucid.progress import progress_bar

FILES_SHOWN = 3  # in a message

Sources = Mapping[str, tuple[str, str | None]]  # for each file's name, its address and its hash if that is known


def local_folder(name: str) -> Path | None:
    """The folder of that name in LUCID_DATA, if there is one."""
    root = os.environ.get("LUCID_DATA")
    if not root:
        return None
    folder = Path(root).expanduser() / name
    return folder if folder.is_dir() else None


def fetch(name: str, files: Sources) -> list[Path]:
    """The paths of a data set's files, given each one's address and hash.

    A folder `name` in LUCID_DATA is used as it is, and never written to. A download takes its place in
    the cache only once it is whole.
    """
    folder = local_folder(name)
    return _local_files(folder, files) if folder else _cached_files(name, files)


def _local_files(folder: Path, files: Sources) -> list[Path]:
    absent = [file for file in files if not (folder / file).is_file()]
    if absent:
        url, _ = files[absent[0]]
        raise FileNotFoundError(
            f"{folder} lacks {listing(absent, FILES_SHOWN)}. Get the first from {url} and put it there."
        )
    return [folder / file for file in files]


def _cached_files(name: str, files: Sources) -> list[Path]:
    # Not before they are needed, so that `import lucid` does without the libraries for HTTP.
    import pooch

    from lucid.io.transfer import describe_failure, retrieve

    cache = Path(os.environ.get("LUCID_CACHE") or pooch.os_cache("lucid")).expanduser() / name
    paths = []
    try:
        for file in progress_bar(files, f"Fetching {name}", show=len(files) > 1):
            url, digest = files[file]
            paths.append(retrieve(url, digest, cache / file))
    except (OSError, ValueError) as error:
        raise FileNotFoundError(
            f"The {name} data could not be downloaded ({describe_failure(error)}). Set the environment variable "
            f"LUCID_DATA to a folder, and put these files in its subfolder {name}/:\n{_list_sources(files)}"
        ) from error
    return paths


def _list_sources(files: Sources) -> str:
    lines = [f"  {file}  from  {url}" for file, (url, _) in files.items()]
    if len(lines) > FILES_SHOWN:
        lines = [*lines[:FILES_SHOWN], f"  and {len(lines) - FILES_SHOWN} more from the same place"]
    return "\n".join(lines)
