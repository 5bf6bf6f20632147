"""Work that goes through joblib also runs on a cluster."""

import numpy as np
from distributed import Client, LocalCluster
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from lucid import Atlas, ShapeNet
from lucid.data import simulate_airway
from lucid.evaluation import cross_validation as evaluation


def test_cross_validation_and_naive_ensembles_run_on_a_dask_cluster():
    cohort, rng = simulate_airway(n_children=60, n_depths=5), np.random.default_rng(0)
    atlas = Atlas(**cohort.roles, n_members=0, device="cpu", random_state=0)
    net = ShapeNet("ne", image_size=8, n_members=2, max_epochs=2, n_jobs=2, device="cpu", random_state=0)
    images, points = rng.random((12, 8, 8, 8)), rng.uniform(2, 5, (12, 4, 3))
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client, parallel_config("dask"):
        scores = evaluation.cross_scores(atlas, cohort, n_jobs=2)
        shapes = clone(net).fit(images, points).predict(images).points
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 3
    assert_array_equal(scores["y"], cohort.y)
    assert_allclose(scores, evaluation.cross_scores(atlas, cohort), rtol=1e-5, atol=1e-5)
    assert_allclose(shapes, net.set_params(n_jobs=1).fit(images, points).predict(images).points, atol=1e-2)
