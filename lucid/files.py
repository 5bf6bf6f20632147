"""Write a file, or a folder's files, so that a failure or an interruption leaves the earlier ones whole."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


def _random_tag() -> str:
    """Eight hexadecimal digits, which keep apart the temporary names of programs that run at once."""
    return uuid.uuid4().hex[:8]


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that takes the place of `path` only if the block ends without an error.

    The temporary name ends as `path` does, because writers choose a format by the ending.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{_random_tag()}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def staging(folder: str | os.PathLike[str], obsolete: Iterable[str] = ()) -> Iterator[Path]:
    """An empty hidden folder, whose files move into `folder` only if the block ends without an error.

    They replace the files of the same names, and the `obsolete` ones, named relative to `folder`, are removed. Nothing
    else in `folder` is moved or copied, so it may be the working folder or hold a user's own files. Either all files
    move or none does. If none can, they are kept in a visible folder, and an OSError says where.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with staging(folder) as staged:
    ...         (staged / "scores.csv").touch()
    ...     os.listdir(folder)
    ['scores.csv']
    """
    folder = Path(folder).expanduser()
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give the name of a folder.")
    # A file can be renamed only within its file system, and an existing folder may be on another than its parent.
    parent = folder if folder.exists() else folder.parent
    tag = _random_tag()
    staged = parent.absolute() / f".running-{tag}"
    try:
        staged.mkdir(parents=True)
        yield staged
    except BaseException:
        shutil.rmtree(staged, ignore_errors=True)
        raise
    try:
        _move_files(staged, folder, obsolete)
    except OSError as error:
        kept = _reveal(staged, parent / f"{folder.resolve().name}-new-{tag}")
        raise OSError(f"The results in {folder} can't be replaced: {error}\nThe new ones are in {kept}") from error
    except BaseException:
        shutil.rmtree(staged, ignore_errors=True)
        raise
    shutil.rmtree(staged, ignore_errors=True)


def _move_files(staged: Path, folder: Path, obsolete: Iterable[str]) -> None:
    """Move the earlier files aside and the staged ones in. If a move fails or is interrupted, undo them all."""
    if not folder.exists():
        staged.rename(folder)
        return
    new = [path.relative_to(staged) for path in staged.rglob("*") if not path.is_dir()]
    outdated = [Path(name) for name in obsolete]
    aside = folder / f".previous-{_random_tag()}"
    try:
        with ExitStack() as undo:
            for name in [*new, *outdated]:
                if (folder / name).is_file():
                    _move(folder / name, aside / name, undo)
            for name in new:
                _move(staged / name, folder / name, undo)
            undo.pop_all()
    except BaseException:
        _remove_empty_folders([aside, *aside.rglob("*")])  # a file that could not move back is never deleted
        raise
    shutil.rmtree(aside, ignore_errors=True)
    _remove_empty_folders(folder / name for name in outdated)


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    """Move a file. The way back is noted first, since an interruption can come between any two statements."""
    target.parent.mkdir(parents=True, exist_ok=True)
    undo.callback(_move_back, source, target)
    source.replace(target)


def _move_back(source: Path, target: Path) -> None:
    if not source.exists():
        target.replace(source)


def _remove_empty_folders(paths: Iterable[Path]) -> None:
    for path in sorted(paths, reverse=True):  # a folder comes after what it holds
        with suppress(OSError):
            path.rmdir()


def _reveal(hidden: Path, visible: Path) -> Path:
    """Rename a hidden folder if that is possible, and return where it is."""
    try:
        return hidden.rename(visible)
    except OSError:
        return hidden
