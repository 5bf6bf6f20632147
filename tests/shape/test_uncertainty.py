"""Eq. 4 and 5."""

import numpy as np
import torch
from numpy.testing import assert_allclose

from lucid.shape.network import VARIANCE_FLOOR
from lucid.shape.uncertainty import decompose, weight_samples


def test_eq_5_against_numpy_far_from_the_origin():
    samples = 1000 + 0.05 * (torch.randn(7, 2, 30, 4, 3) + torch.randn(7, 2, 1, 4, 3))
    mean, aleatoric, epistemic = decompose(samples)
    point = samples[:, 1, :, 2].double().numpy()
    assert_allclose(mean[1, 2], point.mean((0, 1)))
    assert_allclose(aleatoric[1, 2], np.mean([np.cov(d.T) for d in point], 0) + VARIANCE_FLOOR * np.eye(3), atol=1e-5)
    assert_allclose(epistemic[1, 2], np.cov(point.mean(1).T, ddof=0), atol=1e-5)


def test_an_ensemble_with_dropout_is_sampled_with_dropout_on(small_network):
    network = small_network(members=4, dropout=0.3)
    network.head.layers[-1].bias.data[:, 4:] = -100  # no latent noise, so all the spread is the masks'
    samples = torch.stack(list(weight_samples([network], torch.randn(1, 1, 8, 8, 8), seed=0))).mean(2)
    assert len(samples) == 120
    assert samples[:30].std(0).mean() > 0.1 * samples.std(0).mean()
