"""Principal component summaries."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from lucid.shape.statistics import outlier_degree


def test_outlier_degree_against_scikit_learn():
    items = np.random.default_rng(0).normal(size=(60, 20)) * np.geomspace(5, 0.1, 20)
    pca = PCA(0.95, whiten=True).fit(items)
    parts = [
        np.linalg.norm(p, axis=1) for p in (pca.transform(items), items - pca.inverse_transform(pca.transform(items)))
    ]
    assert_allclose(outlier_degree(items), sum(part / np.sqrt(np.mean(part**2)) for part in parts))
