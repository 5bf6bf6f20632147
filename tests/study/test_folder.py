"""Which files a run may replace."""

import json
import shutil
from pathlib import Path

import pytest

from lucid.study.folder import RECORD, RESULTS, check_replaceable, write_record


@pytest.fixture
def folder(people):
    """A folder with an earlier run's results."""
    folder = Path("out")
    folder.mkdir()
    for name in RESULTS:
        (folder / name).write_text(name)
    write_record(folder, {}, "cpu")
    return folder


def test_a_result_is_replaced_until_the_user_has_edited_it(folder, study_of):
    (folder / "report.html").unlink()
    check_replaceable(folder, study_of())
    (folder / "scores.csv").write_text("with a column of mine")
    with pytest.raises(ValueError, match="scores.csv was not written by lucid for a study, or has been changed"):
        check_replaceable(folder, study_of())


@pytest.mark.parametrize("setting", ["table", "patients", "saved_atlas"])
def test_a_result_that_the_study_reads_is_not_replaced_however_it_is_named(setting, folder, study_of):
    study = study_of(**{"patients": "all.csv", setting: str(folder.resolve() / ".." / "out" / "scores.csv")})
    with pytest.raises(ValueError, match="scores.csv, which this study reads"):
        check_replaceable(folder, study)


@pytest.mark.parametrize("name", [*RESULTS, RECORD])
def test_a_users_file_or_folder_of_the_same_name_is_not_replaced(name, people, study_of):
    shutil.copy("all.csv", name)
    with pytest.raises(ValueError, match=f"{name} was not written by lucid"):
        check_replaceable(Path(), study_of())
    Path("other", name).mkdir(parents=True)
    with pytest.raises(ValueError, match=f"{name} was not written by lucid"):
        check_replaceable(Path("other"), study_of())


@pytest.mark.parametrize("record", [[], {"versions": 2}, {"notebook": "02_atlas_training", "versions": {"lucid": "0"}}])
def test_of_other_records_only_the_study_notebooks_vouches_for_results(record, folder, study_of):
    (folder / RECORD).write_text(json.dumps({"notebook": "11_your_own_data", "versions": {"lucid": "0.1.0"}}))
    check_replaceable(folder, study_of())
    (folder / RECORD).write_text(json.dumps(record))
    with pytest.raises(ValueError, match="was not written by lucid"):
        check_replaceable(folder, study_of())
