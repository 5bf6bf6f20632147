"""Unpacking stays within its folder."""

import tarfile

import pytest

from lucid.io.archives import unpack_tar


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../outside", tarfile.REGTYPE),
        ("{parent}/outside", tarfile.REGTYPE),
        ("link", tarfile.SYMTYPE),
        ("link", tarfile.LNKTYPE),
        ("pipe", tarfile.FIFOTYPE),
    ],
)
def test_only_plain_files_within_the_folder_are_unpacked(name, kind, tmp_path):
    member = tarfile.TarInfo(name.format(parent=tmp_path))
    member.type = kind
    member.linkname = "../outside"
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(member)
    with pytest.raises(ValueError, match="not a plain file within it"):
        unpack_tar(tmp_path / "a.tar", tmp_path / "unpacked")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tar"]
