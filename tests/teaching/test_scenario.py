"""A params file with its changes, and the folder named after them."""

import hashlib
from pathlib import Path

from lucid.cli import read_parameter
from lucid.teaching.scenario import read_scenario


def test_the_default_folders_have_the_released_names(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("study: {response: y, saved_atlas: a.safetensors}")
    digest = hashlib.sha256(b'{"seed": 1, "stride": 2}').hexdigest()[:6]
    changed = read_scenario(None, {"stride": "2", "seed": "1"}, read_parameter)
    assert changed.default_folder == Path(f"outputs/default-{digest}")
    assert read_scenario(file, {}, read_parameter).default_folder == Path("outputs/mine-scored")


def test_a_setting_can_be_added_to_a_study_given_as_text():
    scenario = read_scenario(None, {"study": "{response: y}", "study.title": "Mine"}, read_parameter)
    assert scenario.parameters == {"study": {"response": "y", "title": "Mine"}}


def test_the_option_wins_over_output_dir_and_a_tilde_means_home():
    scenario = read_scenario(None, {"output_dir": "~/results"}, read_parameter)
    assert scenario.chosen_folder(None) == Path.home() / "results"
    assert scenario.chosen_folder(Path("here")) == Path("here")
