"""The data sets that have names."""

import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from lucid.data import load_cohort
from lucid.data.named import DATA_SETS

LUCID_DATA = os.environ.get("LUCID_DATA")


def test_every_data_set_has_its_source_and_terms_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
    documented = re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)
    assert set(DATA_SETS) <= set(documented)


def test_the_shipped_tracts():
    als = load_cohort("als").table
    means = als.groupby(["node", "group"])["FA"].mean().unstack()
    assert 28 <= means.diff(axis=1).iloc[:, 1].abs().idxmax() <= 44
    assert len(load_cohort("tracts", tract="Left Corticospinal").scans) == 77
    with pytest.raises(ValueError, match="Did you mean 'Left Arcuate'"):
        load_cohort("tracts", tract="left arcuate")


@pytest.mark.real_data
def test_oasis_from_workbooks_and_from_csv(tmp_path, monkeypatch):
    oasis = load_cohort("oasis")
    assert (len(oasis.table), len(oasis.complete().table), round(oasis.y.std(), 4)) == (809, 570, 0.0594)
    assert len(oasis.complete().visit_pairs()[0].table) == 212
    shutil.copytree(Path(LUCID_DATA) / "oasis_kaggle", tmp_path / "oasis")
    monkeypatch.setenv("LUCID_DATA", str(tmp_path))
    pd.testing.assert_frame_equal(load_cohort("oasis").table, oasis.table, atol=6e-4)


@pytest.mark.real_data
def test_spinal_cord():
    cord = load_cohort("spinal_cord")
    assert (len(cord.table), len(cord.scans), cord.scans["subject"].nunique()) == (64_806, 679, 457)
    assert 160 < cord.scans["height"].mean() < 175


@pytest.mark.real_data
def test_fcon1000():
    brains = load_cohort("fcon1000")
    assert brains.table.groupby("kind")["measure"].nunique().to_dict() == {"thickness": 148, "volume": 33}
    assert (len(brains.table), brains.scans["site"].nunique()) == (1078 * 181, 23)
    assert list(brains.X) == ["measure", "subject", "site", "age", "sex"]
    assert "37 of 218 measures" in brains.notes[1]

    published = pd.read_csv(Path(LUCID_DATA) / "fcon1000" / "fcon1000.csv", index_col="sub_id").sort_index()
    wide = brains.table.pivot(index="subject", columns="measure", values="value")
    pd.testing.assert_frame_equal(wide, published[wide.columns], check_names=False)
    skull_volume = published["eTIV"].groupby(brains.scans["sex"].to_numpy()).mean()
    assert skull_volume["M"] > 1.1 * skull_volume["F"]
