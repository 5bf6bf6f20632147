import pytest

from lucid import values
from lucid.io.params import load_params, read_params


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_notepad_reads_as_any_other(tmp_path, encoding):
    (tmp_path / "p.yaml").write_bytes("study:\r\n  title: Größe\r\n".encode(encoding))
    assert load_params(tmp_path / "p.yaml") == {"study": {"title": "Größe"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"study:\n\ttable: t.csv", "Line 2 has a tab"),
        ("seed:\xa01\nstride: 2".encode(), "Line 1 has a no-break space"),
        (b'seed: 1\nmasks: "C:\\Users\\me"', "Line 2 has a backslash"),
        ("title: Größe".encode("cp1252"), "in UTF-8"),
        (b"title: 2024-13-01", "month must be"),
        (b"study:\n  title: a\n  title: b", "'title' is given twice"),
        (b"", "name: value"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, content, message):
    (tmp_path / "p.yaml").write_bytes(content)
    with pytest.raises(ValueError, match=f"p.yaml .*{message}"):
        load_params(tmp_path / "p.yaml")


def test_each_value_passes_through_the_reader(tmp_path):
    (tmp_path / "p.yaml").write_text("a: '3'\nb: 1e2")
    assert read_params(tmp_path / "p.yaml", values.count()) == {"a": 3, "b": 100}
    with pytest.raises(ValueError, match="p.yaml: a must be true or false"):
        read_params(tmp_path / "p.yaml", values.flag)
