"""The hippocampus cohort, from a server on the loopback address."""

import hashlib
import tarfile

import numpy as np

from lucid.data import hippocampus, load_hippocampus, write_image


def test_the_archive_is_downloaded_and_unpacked(server, monkeypatch, tmp_path):
    served, url = server
    root = tmp_path / hippocampus.HIPPOCAMPUS
    cube = np.pad(np.ones((6, 6, 6), dtype=bool), 3)
    for folder in ("imagesTr", "labelsTr"):
        write_image(root / folder / "hippocampus_009.nii.gz", cube, np.eye(4))
    with tarfile.open(served / "all.tar", "w") as archive:
        archive.add(root, root.name)
    digest = hashlib.md5((served / "all.tar").read_bytes()).hexdigest()
    monkeypatch.setattr(hippocampus, "HIPPOCAMPUS_URL", url + "all.tar")
    monkeypatch.setattr(hippocampus, "HIPPOCAMPUS_MD5", f"md5:{digest}")
    monkeypatch.delattr(tarfile.TarFile, "extractall")  # Python 3.11.2 has no safe form of it

    cohort = load_hippocampus()
    assert cohort.subjects.tolist() == [5]
    assert np.array_equal(cohort.masks[0], cube)
