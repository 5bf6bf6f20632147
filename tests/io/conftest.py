import pytest

from lucid import read_table


@pytest.fixture
def read(tmp_path):
    """Reads a table from its text."""

    def from_text(content, **options):
        (tmp_path / "t.csv").write_text(content, encoding="utf-8")
        return read_table(tmp_path / "t.csv", **options)

    return from_text
