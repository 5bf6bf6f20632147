"""Downloads, from a server on the loopback address."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from lucid.data import load_cohort
from lucid.data.named import oasis, spinal_cord
from lucid.io.download import fetch

LUCID_DATA = os.environ.get("LUCID_DATA")


@pytest.mark.real_data
def test_oasis_downloads_with_its_pinned_hashes(server, monkeypatch):
    for path in oasis.WORKBOOKS:
        (server[0] / path).parent.mkdir(parents=True)
        shutil.copyfile(Path(LUCID_DATA) / "oasis" / Path(path).name, server[0] / path)
    monkeypatch.setattr(oasis, "URL", server[1])
    assert len(load_cohort("oasis").table) == 809


def test_a_download_is_cached_only_when_whole(server, tmp_path):
    served, url = server
    files = {"a.csv": (url + "a.csv", hashlib.sha256(b"whole").hexdigest())}
    (served / "a.csv").write_bytes(b"who")
    with pytest.raises(FileNotFoundError, match="not the published one"):
        fetch("study", files)
    assert not list((tmp_path / "cache").rglob("*.*"))
    (served / "a.csv").write_bytes(b"whole")
    fetch("study", files)
    (served / "a.csv").unlink()
    assert fetch("study", files)[0].read_bytes() == b"whole"


def test_without_the_data_a_message_says_what_to_put_where(server, monkeypatch, tmp_path):
    monkeypatch.setattr(spinal_cord, "URL", server[1])
    with pytest.raises(FileNotFoundError, match=r"(?s)LUCID_DATA.*spinal_cord/.*participants.tsv"):
        load_cohort("spinal_cord")
    (tmp_path / "oasis").mkdir()
    monkeypatch.setenv("LUCID_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="lacks 'oasis_cross-sectional"):
        load_cohort("oasis")
