"""What a command was asked to run with: a params file, the changes made with -p, and a folder named after both."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lucid.checks import listing
from lucid.io.params import read_params
from lucid.teaching import course
from lucid.values import Reader, parse

OUTPUTS = Path("outputs")
STUDY_PREFIX = "study."  # `-p study.title X` changes one setting of the study
COMMAND_PARAMETERS = ("notebooks", "output_dir")  # the command acts on these itself
DIGEST_LENGTH = 6  # hexadecimal digits: short to type, and two sets of changes share them once in 17 million


@dataclass(frozen=True)
class Scenario:
    """Checked parameters. `changes` are those of them that the command line gave.

    >>> Scenario(Path("params/oasis.yaml"), {"dataset": "oasis"}, {}).default_folder.as_posix()
    'outputs/oasis'
    """

    file: Path | None
    parameters: dict[str, Any]
    changes: dict[str, Any]

    @property
    def saved_atlas(self) -> str | None:
        """The file of the atlas that the study scores with, if it fits none."""
        study = self.parameters.get("study") or {}
        return study.get("saved_atlas")

    @property
    def default_folder(self) -> Path:
        """A folder under outputs/. Changed parameters get one of their own, so that they overwrite no other run."""
        name = self.file.stem if self.file else "default"
        if self.saved_atlas:
            name += "-scored"
        if self.changes:
            digest = hashlib.sha256(json.dumps(self.changes, sort_keys=True).encode()).hexdigest()
            name += f"-{digest[:DIGEST_LENGTH]}"
        return OUTPUTS / name

    def chosen_folder(self, option: Path | None) -> Path | None:
        """The folder that the user named, with the option -o or else with the parameter `output_dir`."""
        chosen = option or self.parameters.get("output_dir")
        return Path(chosen).expanduser() if chosen else None

    def select(self, names: Collection[str]) -> dict[str, Any]:
        """Those of the named parameters that were given."""
        return {name: value for name, value in self.parameters.items() if name in names}

    def refuse_unused_changes(self, used: Collection[str], users: Collection[str]) -> None:
        """A params file may serve several notebooks, but a -p that none of the `users` reads is a mistake."""
        unused = [name for name in self.changes if name not in used and name not in COMMAND_PARAMETERS]
        if unused:
            raise ValueError(f"{listing(unused)} is no parameter of {listing(users)}.")


def read_scenario(file: Path | None, overrides: Mapping[str, Any], reader: Reader) -> Scenario:
    """Read a params file and the values that override it, each with `reader`."""
    from_file = read_params(course.find_params(file), reader) if file else {}
    gathered = _gather_study(overrides, from_file.get("study"))
    changes = {name: reader(name, value) for name, value in gathered.items()}
    return Scenario(file, from_file | changes, changes)


def _gather_study(overrides: Mapping[str, Any], study_in_file: dict[str, Any] | None) -> dict[str, Any]:
    """The overrides, with those named study.NAME folded into one `study`.

    >>> _gather_study({"seed": "1", "study.title": "B"}, {"title": "A", "response": "volume"})
    {'seed': '1', 'study': {'title': 'B', 'response': 'volume'}}
    """
    gathered: dict[str, Any] = {}
    for name, value in overrides.items():
        if not name.startswith(STUDY_PREFIX):
            gathered[name] = value
            continue
        study = parse(gathered.get("study")) or study_in_file or {}
        if not isinstance(study, dict):
            raise ValueError(f"{name} can't be set, since study is {study!r} and not a mapping of settings.")
        gathered["study"] = study | {name.removeprefix(STUDY_PREFIX): value}
    return gathered
