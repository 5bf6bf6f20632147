"""Unpack a tar archive safely."""

import shutil
import tarfile
from pathlib import Path


def unpack_tar(archive: Path, destination: Path) -> None:
    """Copy an archive's files into an empty folder. A link, a device or a path that leads outside is an error."""
    # tarfile's own extractall(filter="data") exists only from Python 3.11.4, and without it any path can be written.
    destination = destination.resolve()
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isdir():
                continue
            target = (destination / member.name).resolve()
            content = tar.extractfile(member) if member.isfile() else None
            if content is None or not target.is_relative_to(destination):
                raise ValueError(f"{archive} is not unpacked: {member.name!r} is not a plain file within it.")
            target.parent.mkdir(parents=True, exist_ok=True)
            with content, target.open("wb") as file:
                shutil.copyfileobj(content, file)
