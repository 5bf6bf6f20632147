"""Find a data set's files in LUCID_DATA, or else download them into the user's cache."""

import os
from collections.abc import Mapping
from pathlib import Path

from lucid.checks import listing


def local_folder(name: str) -> Path | None:
    """The folder of that name in LUCID_DATA, if there is one."""
    root = os.environ.get("LUCID_DATA")
    folder = Path(root).expanduser() / name if root else None
    return folder if folder and folder.is_dir() else None


def fetch(name: str, files: Mapping[str, tuple[str, str | None]]) -> list[Path]:
    """The paths of a data set's files, given each one's address and hash.

    A folder `name` in LUCID_DATA is used as it is, and never written to. A download takes its place in
    the cache only once it is whole.
    """
    if folder := local_folder(name):
        if absent := [file for file in files if not (folder / file).is_file()]:
            raise FileNotFoundError(
                f"{folder} lacks {listing(absent, 3)}. Get the first from {files[absent[0]][0]} and put it there."
            )
        return [folder / file for file in files]
    import pooch  # not before it is needed, so that `import lucid` does without it

    cache = Path(os.environ.get("LUCID_CACHE") or pooch.os_cache("lucid")) / name
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel("WARNING")
    try:
        return [Path(pooch.retrieve(url, digest, file, cache)) for file, (url, digest) in files.items()]
    except (OSError, ValueError) as error:
        sources = "".join(f"\n  {file}  from  {url}" for file, (url, _) in list(files.items())[:3])
        more = f"\n  and {len(files) - 3} more from the same place" if len(files) > 3 else ""
        cause = "a file is not the published one" if isinstance(error, ValueError) else type(error).__name__
        raise FileNotFoundError(
            f"The {name} data could not be downloaded ({cause}). Set the environment variable LUCID_DATA to a "
            f"folder, and put these files in its subfolder {name}/:{sources}{more}"
        ) from error
    finally:
        logger.setLevel(level)
