"""`by`, `site`, `bounds` and the adaptive family: saved, and refused by the paper's architecture."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lucid
from lucid import Atlas

OPTIONS = {
    "adaptive": {"family": "adaptive"},
    "by": {"by": "sex", "monotonic": {"age": +1}},
    "site": {"site": "site"},
    "two bounds": {"bounds": (0, 34)},
    "upper bound": {"bounds": (-np.inf, 34)},
    "all": {"family": "adaptive", "by": "sex", "site": "site", "bounds": (0, 34)},
}


def answers(atlas, X, y):
    at = X["x"].unique()[:2]
    return [
        atlas.z_score(X, y),
        atlas.log_prob(X, y),
        atlas.predict(X.assign(sex=None, site=None), return_std=True),
        atlas.quantile_band(X, [0.1, 0.9]),
        atlas.effect("age", [3, 9], at, band=0.9, given={"sex": "F"}).select_dtypes("number"),
        atlas.marginal("age", [3, 9], at, given={"sex": "M"}).select_dtypes("number"),
        atlas.extrapolated(X),
    ]


@pytest.mark.filterwarnings("ignore:.*(bounds=|training range|few training subjects)")
@pytest.mark.parametrize(("name", "labelled"), [*((name, False) for name in OPTIONS), ("all", True)])
def test_a_saved_or_pickled_atlas_gives_the_same_answers(simulate, tmp_path, name, labelled):
    def cohort(seed):
        X, y = simulate(n=50, positions=3, seed=seed)
        return X.assign(x=X["x"].astype(str) if labelled else X["x"]).drop(columns="size"), y.clip(upper=34)

    X, y = cohort(seed=0)
    atlas = Atlas(position="x", subject="id", n_members=4, device="cpu", random_state=0, **OPTIONS[name]).fit(X, y)
    controls, values = cohort(seed=1)
    if atlas.site:
        atlas = atlas.adapt(controls.assign(site=20), values)
        X = X.assign(site=X["site"].replace(3, 20))
    atlas.save(tmp_path / "atlas.lucid")
    expected = answers(atlas, X, y)
    for copy in (lucid.load(tmp_path / "atlas.lucid"), pickle.loads(pickle.dumps(atlas))):
        pd.testing.assert_frame_equal(copy.families_, atlas.families_)
        for found, wanted in zip(answers(copy, X, y), expected, strict=True):
            assert_allclose(found, wanted, atol=1e-10, equal_nan=False)
        if atlas.site:
            assert_allclose(copy.harmonize(X, y), atlas.harmonize(X, y))
            further = controls.assign(site=21)
            z = atlas.adapt(further, values).z_score(further, values)
            assert_allclose(copy.adapt(further, values).z_score(further, values), z, atol=1e-10)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"by": "sex"}, "by="),
        ({"site": "site"}, "site="),
        ({"bounds": (0, 99)}, "bounds="),
        ({"family": "adaptive"}, "'adaptive'"),
    ],
)
def test_the_papers_architecture_names_the_option_that_it_lacks(study, setting, message):
    with pytest.raises(ValueError, match=f"architecture='paper'.*{message}"):
        Atlas(position="x", subject="id", architecture="paper", **setting).fit(*study)


def test_the_papers_architecture_refuses_given_and_harmonize(study):
    atlas = Atlas(position="x", subject="id", architecture="paper", max_epochs=1, progress=False, random_state=0)
    atlas.fit(*study)
    for method in (atlas.effect, atlas.marginal):
        with pytest.raises(ValueError, match="architecture='paper' has no given="):
            method("age", [5], [0.5], given={"sex": "F"})
    with pytest.raises(ValueError, match="site="):
        atlas.harmonize(*study)
