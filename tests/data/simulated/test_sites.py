"""The simulated sites, against their truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from lucid.data import simulate_sites, sites_truth


@pytest.fixture(scope="module")
def table():
    table = simulate_sites(n_people=8000).table
    return table.assign(z=special.ndtri(sites_truth(table).cdf(table["value"])))


def grid(measure, age, sex="F"):
    return pd.DataFrame({"measure": measure, "age": age, "sex": sex})


def test_the_values_follow_the_truth_in_every_group(table):
    assert (table["value"] > 0).all()
    for column in ("site", "sex", pd.qcut(table["age"], 4)):
        p_values = table.groupby(["measure", column], observed=True)["z"].agg(lambda z: stats.kstest(z, "norm").pvalue)
        assert p_values.min() > 0.01 / len(p_values)


def test_a_persons_measures_are_correlated(table):
    r = table.pivot(index="subject", columns="measure", values="z").corr()["frontal thickness"]
    assert r["temporal thickness"] == pytest.approx(0.75 * 0.75, abs=0.04)
    assert r["ventricle volume"] == pytest.approx(0.75 * -0.35, abs=0.04)


def test_sites_differ_in_size_age_level_and_spread(table):
    rows = table[table["measure"] == "frontal thickness"]
    rows = rows.assign(z=special.ndtri(sites_truth(rows, average_site=True).cdf(rows["value"])))
    sites = rows.groupby("site").agg(n=("z", "size"), age=("age", "mean"), level=("z", "mean"), spread=("z", "std"))
    assert sites["n"].max() > 3 * sites["n"].min()
    assert np.ptp(sites["age"]) > 50
    assert np.ptp(sites["level"]) > 0.5
    assert np.ptp(sites["spread"]) > 0.15


def test_the_average_site_is_the_median_of_many():
    people = grid("occipital thickness", [40] * 1000).assign(site=[f"site {k}" for k in range(1000)])
    at_sites = sites_truth(people)
    average = sites_truth(people[:1], average_site=True)
    assert np.median(at_sites.median()) == pytest.approx(average.median()[0], rel=0.005)
    assert np.median(at_sites.std()) == pytest.approx(average.std()[0], rel=0.02)


def test_thickness_is_nearly_normal_and_the_ventricles_skew_falls_with_age():
    assert np.abs(sites_truth(grid("frontal thickness", [5, 40, 85]), average_site=True).stats("s")).max() < 0.1
    young, old = sites_truth(grid("ventricle volume", [10, 85]), average_site=True).stats("s")
    assert young > old + 1 > 2


def test_the_sexes_curves_are_not_parallel():
    women, men = (sites_truth(grid("ventricle volume", [8, 75], sex), average_site=True).median() for sex in "FM")
    np.testing.assert_allclose(men / women, [1.08, 1.3])


def test_a_seed_gives_new_people_and_a_number_a_new_site():
    first = simulate_sites(n_people=50)
    pd.testing.assert_frame_equal(simulate_sites(n_people=50).table, first.table)
    assert len(first.scans) == 50
    again = simulate_sites(n_people=50, seed=1).table
    elsewhere = simulate_sites(n_people=50, sites=[8, 9]).table
    assert again["site"].equals(first.table["site"])
    assert set(elsewhere["site"]).isdisjoint(first.table["site"])
    for other in (again, elsewhere):
        assert set(other["subject"]).isdisjoint(first.table["subject"])
        assert set(other["value"]).isdisjoint(first.y)


@pytest.mark.parametrize(
    "arguments", [{"sites": 8}, {"sites": []}, {"sites": [1, 1]}, {"sites": [-1]}, {"n_people": 3}]
)
def test_impossible_cohorts_are_refused(arguments):
    with pytest.raises(ValueError, match="must"):
        simulate_sites(**arguments)


@pytest.mark.parametrize(("column", "value"), [("measure", "liver"), ("sex", "f"), ("age", 95), ("site", "Oulu")])
def test_the_truth_refuses_what_it_does_not_know(column, value):
    person = grid("ventricle volume", [30]).assign(site="site 0")
    with pytest.raises(ValueError, match=column):
        sites_truth(person.assign(**{column: value}))
