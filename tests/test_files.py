import os
from pathlib import Path

import pytest

from lucid.files import replacing, staging

EARLIER = {"a.csv": "old a", "figures/b.png": "old b", "tables/c.csv": "old c", "mine.txt": "mine"}
NEW = {"a.csv": "new a", "figures/b.png": "new b", "d.csv": "new d"}
OBSOLETE = ["tables", "tables/c.csv"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def stage(folder, files, obsolete=(), error=None):
    with staging(folder, obsolete) as staged:
        write(staged, files)
        if error:
            raise error


def fail_on_move(monkeypatch, number, error):
    """Have one move of a file fail, as that of an open file does on Windows."""
    moves = []
    replace = Path.replace

    def failing(source, target):
        moves.append(source)
        if len(moves) == number:
            raise error
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)


def test_a_file_is_replaced_only_by_a_whole_one(tmp_path):
    def interrupted():
        with replacing(tmp_path / "a.csv") as partial:
            partial.write_text("half")
            raise KeyboardInterrupt

    write(tmp_path, {"a.csv": "old"})
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert read(tmp_path) == {"a.csv": "old"}


def test_staged_files_make_a_new_folder_with_the_usual_permissions(tmp_path):
    stage(tmp_path / "deep" / "results", NEW)
    assert read(tmp_path / "deep" / "results") == NEW
    assert os.listdir(tmp_path / "deep") == ["results"]
    assert (tmp_path / "deep" / "results").stat().st_mode == (tmp_path / "deep").stat().st_mode


def test_staging_into_the_working_folder_leaves_the_users_files_where_they_are(tmp_path, monkeypatch):
    write(tmp_path, EARLIER)
    inode = (tmp_path / "mine.txt").stat().st_ino
    monkeypatch.chdir(tmp_path)
    stage(".", NEW, OBSOLETE)
    assert read(tmp_path) == NEW | {"mine.txt": "mine"}
    assert sorted(os.listdir()) == ["a.csv", "d.csv", "figures", "mine.txt"]
    assert (tmp_path / "mine.txt").stat().st_ino == inode


@pytest.mark.parametrize("name", [".", "absent"])
def test_an_error_in_the_block_changes_nothing(tmp_path, name):
    write(tmp_path, EARLIER)
    with pytest.raises(OSError, match=r"^disk full$"):
        stage(tmp_path / name, NEW, OBSOLETE, OSError("disk full"))
    assert read(tmp_path) == EARLIER
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "figures", "mine.txt", "tables"]


@pytest.mark.parametrize("number", range(1, 7))
def test_an_interruption_between_two_moves_restores_the_earlier_files(tmp_path, monkeypatch, number):
    write(tmp_path, EARLIER)
    fail_on_move(monkeypatch, number, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        stage(tmp_path, NEW, OBSOLETE)
    assert read(tmp_path) == EARLIER
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("number", range(1, 7))
def test_files_that_cannot_move_in_are_kept_under_another_name(tmp_path, monkeypatch, number):
    write(tmp_path, EARLIER)
    fail_on_move(monkeypatch, number, PermissionError("in use"))
    with pytest.raises(OSError, match="in use") as caught:
        stage(tmp_path, NEW, OBSOLETE)
    kept = Path(str(caught.value).split("The new ones are in ")[1])
    assert read(tmp_path) == EARLIER | {f"{kept.name}/{name}": text for name, text in NEW.items()}
    assert not list(tmp_path.glob(".*"))


def test_a_users_folder_with_the_name_of_a_result_is_not_replaced(tmp_path):
    write(tmp_path, {"a.csv/mine.txt": "mine"})
    with pytest.raises(OSError, match="The new ones are in"):
        stage(tmp_path, NEW)
    assert (tmp_path / "a.csv" / "mine.txt").read_text() == "mine"


def test_a_file_is_refused_as_a_folder(tmp_path):
    write(tmp_path, {"results": "mine"})
    with pytest.raises(ValueError, match="is a file"):
        stage(tmp_path / "results", NEW)
