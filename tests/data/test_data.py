import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lucid.data import airway_truth, load_cohort, simulate_airway

LUCID_DATA = os.environ.get("LUCID_DATA")


@pytest.fixture(scope="module")
def airway():
    return simulate_airway(n_depths=101)


def test_the_airway_cohort_is_shaped_like_the_papers(airway):
    visits = airway.scans["child"].value_counts().value_counts().to_dict()
    assert visits == {1: 230, 2: 12, 3: 6, 4: 8, 5: 3, 6: 2, 7: 1, 9: 1, 11: 1}
    assert len(airway.complete().scans) == 263
    assert airway.scans[airway.covariates].corr().min().min() > 0.85
    assert 0.2 < (airway.table.groupby(airway.scan_keys).size() < 101).mean() < 0.45
    assert 30 < airway.at("subglottis").table.query("age <= 4")["area"].mean() < 46  # published: 38 mm²


def test_the_stated_truth_is_what_is_drawn():
    cohort = simulate_airway(n_children=3000, n_depths=6, crop=False)
    centiles = pd.Series(airway_truth(cohort.table).cdf(cohort.y))
    for _, at_depth in centiles.groupby(cohort.table["depth"]):
        assert stats.kstest(at_depth, "uniform").pvalue > 0.001


def test_deviations_are_smooth_and_persist(airway):
    def z(part):
        return stats.norm.ppf(airway_truth(part.table).cdf(part.y))

    assert 0.5 < np.corrcoef([z(visit) for visit in airway.visit_pairs()])[0, 1] < 0.8
    assert pd.Series(z(airway)).autocorr() > 0.9


def test_a_stenosis_narrows_only_the_subglottis(airway):
    ratio = (simulate_airway(n_depths=101, stenosis=0.5).y / airway.y).groupby(airway.table["depth"].round(2)).mean()
    assert ratio[[0.3, 0.6, 0.9]].tolist() == pytest.approx([1, 0.5, 1])


def test_the_papers_split(airway):
    train, test = (part.scans["child"] for part in airway.split())
    assert (len(train), train.nunique(), test.nunique()) == (211, 211, 53)
    assert not set(train) & set(test)


def test_visit_pairs_are_consecutive_and_in_step(airway):
    before, after = airway[airway.table["scan"] != 2].visit_pairs()
    assert before.table[["child", "depth"]].equals(after.table[["child", "depth"]])
    assert (after.table["scan"] == before.table["scan"].replace(1, 2) + 1).all()
    assert len(after.scans) == 94 - 34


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
