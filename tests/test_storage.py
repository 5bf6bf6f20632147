import hashlib
import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lucid
from lucid import storage

REPORT = """
def report(atlas):
    import numpy as np, pandas as pd
    X = pd.DataFrame({"age": [3, 9], "size": [np.nan, 130], "sex": ["F", None], "site": [7, 12], "x": 0.3})
    filled, marginal = atlas.impute(X), atlas.marginal("age", [4, 8], at=0.5)
    return [atlas.z_score(X, [25, 31]).tolist(), filled.to_dict("list"), marginal.to_dict("list")]
"""


def test_a_saved_atlas_gives_the_same_in_a_new_process(atlas, tmp_path):
    atlas.save(tmp_path / "atlas")
    script = f"{REPORT}\nimport json, lucid, sys\nprint(json.dumps(report(lucid.load(sys.argv[1], device='cpu'))))"
    printed = subprocess.run([sys.executable, "-c", script, tmp_path / "atlas"], capture_output=True, check=True)
    exec(REPORT, here := {})
    assert json.loads(printed.stdout) == here["report"](atlas)
    assert b"p0001" not in (tmp_path / "atlas").read_bytes()


def test_an_atlas_from_a_gpu_opens_without_one(atlas, study, tmp_path):
    atlas.save(tmp_path / "atlas")
    header, tensors = storage.read(tmp_path / "atlas")
    header["params"]["device"] = "cuda:7"
    storage.write(tmp_path / "atlas", header, tensors)
    assert_allclose(lucid.load(tmp_path / "atlas").predict(study[0]), atlas.predict(study[0]), rtol=1e-5)


def test_changing_a_setting_after_the_fit_does_not_change_what_is_saved(atlas, study, tmp_path):
    copy = pickle.loads(pickle.dumps(atlas)).set_params(monotonic=None)
    copy.save(tmp_path / "atlas")
    assert_array_equal(lucid.load(tmp_path / "atlas", device="cpu").predict(study[0]), atlas.predict(study[0]))


def test_files_that_cannot_be_opened(atlas, tmp_path):
    path = tmp_path / "atlas"
    with pytest.raises(FileNotFoundError, match="no saved model"):
        lucid.load(path)
    atlas.save(path)
    whole, (header, tensors) = path.read_bytes(), storage.read(path)
    for content in (
        b"",
        whole[:100],
        whole[:-1],
        pickle.dumps({}),
        safetensors.torch.save({"a": torch.ones(1)}),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short, or is not a model"):
            lucid.load(path)
    storage.write(path, header | {"format_version": 99}, tensors)
    with pytest.raises(ValueError, match="version 99.*Upgrade"):
        lucid.load(path)
    storage.write(path, header, {})
    with pytest.raises(ValueError, match="damaged"):
        lucid.load(path)


def test_an_interrupted_save_leaves_the_earlier_file(atlas, tmp_path, monkeypatch):
    (tmp_path / "atlas").write_bytes(b"earlier")

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        atlas.save(tmp_path / "atlas")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.gpu
def test_cuda_and_cpu_agree(make, atlas, study, tmp_path):
    X, y = study
    on_gpu = make(device="cuda").fit(X, y)
    assert on_gpu.score(X, y) == pytest.approx(atlas.score(X, y), abs=0.1)
    on_gpu.save(tmp_path / "atlas")
    on_cpu = lucid.load(tmp_path / "atlas", device="cpu")
    assert_allclose(on_cpu.z_score(X, y), on_gpu.z_score(X, y), atol=1e-3)
    assert np.allclose(on_cpu.marginal("age", [5], 0.5), on_gpu.marginal("age", [5], 0.5), rtol=1e-3)


def test_any_flipped_bit_is_refused(tmp_path):
    path = tmp_path / "model"
    storage.write(path, {"kind": "Atlas", "state": {"seed": 12}}, {"weights": torch.arange(3.0)})
    whole = path.read_bytes()
    assert storage.read(path)[0]["state"] == {"seed": 12}
    for bit in range(8 * len(whole)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="checksum|cut short|Upgrade"):
            storage.read(path)


def test_the_checksum_is_what_the_manual_says(atlas, tmp_path):
    atlas.save(tmp_path / "atlas")
    content = (tmp_path / "atlas").read_bytes()
    checksum = re.search(rb"sha256\W+([0-9a-f]{64})", content)[1]
    assert hashlib.sha256(content.replace(checksum, b"0" * 64)).hexdigest().encode() == checksum
