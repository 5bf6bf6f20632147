"""Downloads, from a server on the loopback address."""

import hashlib
import http.server
import os
import shutil
import time
from email.utils import formatdate
from pathlib import Path

import pytest

from lucid.data import load_cohort
from lucid.data.named import fcon1000, oasis, spinal_cord
from lucid.io.download import fetch

LUCID_DATA = os.environ.get("LUCID_DATA")
TABLE = b"id,age\na,1\n"
PAGE = b"\n<!DOCTYPE html><html><body>Please log in</body></html>"


@pytest.mark.real_data
def test_oasis_downloads_with_its_pinned_hashes(server, monkeypatch):
    for path in oasis.WORKBOOKS:
        (server[0] / path).parent.mkdir(parents=True)
        shutil.copyfile(Path(LUCID_DATA) / "oasis" / Path(path).name, server[0] / path)
    monkeypatch.setattr(oasis, "URL", server[1])
    assert len(load_cohort("oasis").table) == 809


@pytest.mark.real_data
def test_fcon1000_downloads_with_its_pinned_hash(server, monkeypatch):
    shutil.copyfile(Path(LUCID_DATA) / "fcon1000" / fcon1000.FILE, server[0] / fcon1000.FILE)
    monkeypatch.setattr(fcon1000, "URL", server[1])
    assert len(load_cohort("fcon1000").scans) == 1078


def test_another_file_in_place_of_fcon1000_is_refused(server, monkeypatch):
    (server[0] / fcon1000.FILE).write_bytes(TABLE)
    monkeypatch.setattr(fcon1000, "URL", server[1])
    with pytest.raises(FileNotFoundError, match=r"(?s)not the published one.*fcon1000/"):
        load_cohort("fcon1000")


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


@pytest.fixture
def pauses(monkeypatch):
    """The pauses that were asked for. None is taken."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def fetch_after(server, monkeypatch):
    """Fetches a table without a hash from a server that first gives other answers: (status, headers, body) each."""
    served, url = server
    (served / "a.csv").write_bytes(TABLE)
    serve_file = http.server.SimpleHTTPRequestHandler.do_GET
    waiting = []

    def answer(handler):
        if not waiting:
            serve_file(handler)
            return
        status, headers, body = waiting.pop(0)
        handler.send_response(status)
        for name, value in headers.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)

    def fetch_table(*answers):
        waiting.extend(answers)
        (path,) = fetch("study", {"a.csv": (url + "a.csv", None)})
        return path.read_bytes()

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", answer)
    return fetch_table


@pytest.mark.parametrize(
    "answer",
    [
        (429, {}, b""),
        (503, {"Retry-After": "soon"}, PAGE),
        (200, {}, PAGE),
        (200, {}, b""),
        (200, {"Content-Length": len(TABLE)}, TABLE[:5]),
    ],
)
def test_a_passing_fault_is_retried_after_a_growing_pause(answer, fetch_after, pauses, capsys):
    assert fetch_after(answer, answer) == TABLE
    assert pauses == [1, 2]
    assert "Trying again in 2 s" in capsys.readouterr().err


def test_the_pause_is_as_long_as_the_server_asks(fetch_after, pauses):
    date = formatdate(time.time() + 50, usegmt=True)
    assert fetch_after((429, {"Retry-After": 7}, b""), (503, {"Retry-After": date}, b"")) == TABLE
    assert pauses[0] == 7
    assert 7 < pauses[1] <= 50


@pytest.mark.parametrize(
    ("answer", "message", "expected_pauses"),
    [
        ((200, {}, PAGE), "a web page", [1, 2, 4, 8]),
        ((500, {}, b""), "status 500", [1, 2, 4, 8]),
        ((429, {"Retry-After": 3600}, b""), "try again in 3600 s", []),
        ((404, {}, PAGE), "status 404", []),
    ],
)
def test_a_lasting_fault_is_named_and_not_cached(answer, message, expected_pauses, fetch_after, pauses, tmp_path):
    with pytest.raises(FileNotFoundError, match=message):
        fetch_after(*[answer] * 10)
    assert pauses == expected_pauses
    assert list((tmp_path / "cache" / "study").iterdir()) == []


def test_a_page_in_the_cache_is_replaced(fetch_after, tmp_path):
    cached = tmp_path / "cache" / "study" / "a.csv"
    cached.parent.mkdir(parents=True)
    cached.write_bytes(PAGE)
    assert fetch_after() == TABLE
