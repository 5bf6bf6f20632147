"""Concrete dropout and the batch ensemble, against loops and closed forms."""

import pytest
import torch
from scipy import stats
from torch import nn
from torch.testing import assert_close

from lucid.shape.layers import BayesianLayer, ConcreteDropout, Draw

KINDS = {"dense": (lambda: nn.Linear(6, 5), (8, 2, 6)), "conv": (lambda: nn.Conv3d(6, 5, 3, 2, 1), (8, 6, 4, 5, 3))}


@pytest.mark.parametrize("kind", KINDS)
def test_batch_ensemble_equals_a_loop_over_members(kind):
    plain, shape = KINDS[kind]
    layer, x, member = BayesianLayer(plain(), members=4), torch.randn(shape), torch.tensor([2, 0, 1, 3, 3, 1, 0, 2])
    nn.init.normal_(layer.bias)
    together = layer(x, Draw(member))
    for k, e in enumerate(member):
        alone, rank_one = plain(), torch.outer(layer.s[e], layer.r[e])
        alone.weight.data = layer.shared.weight * rank_one.reshape(5, 6, *[1] * (alone.weight.ndim - 2))
        alone.bias.data = layer.bias[e]
        assert_close(together[k], alone(x[k : k + 1])[0])


def test_fast_weights_start_as_a_random_sign_times_a_normal():
    weights = BayesianLayer(nn.Linear(2000, 2), members=4).r.detach().ravel()
    assert stats.kstest(weights, lambda w: (stats.norm.cdf(w, 1, 0.5) + stats.norm.cdf(w, -1, 0.5)) / 2).pvalue > 0.01


def test_convolutional_dropout_drops_whole_channels_at_its_rate(draw):
    layer = BayesianLayer(nn.Conv3d(50, 50, 1), dropout=0.3).eval().requires_grad_(False)
    nn.init.dirac_(layer.shared.weight)
    out = layer(torch.ones(200, 50, 2, 2, 2), draw([0] * 200)).flatten(2)
    assert_close(out.amin(2), out.amax(2))
    assert (out < 0.5 / 0.7).float().mean() == pytest.approx(0.3, abs=0.02)
    assert out.mean() == pytest.approx(1, abs=0.03)


def test_the_dropout_regulariser_and_its_gradient():
    dropout, weight = ConcreteDropout(0.2), 1000 * torch.randn(5, 7, 3, 3, 3)
    expected = 1e-6 * float((weight**2).sum()) / (2 * 0.8) - 7 * stats.bernoulli(0.2).entropy()
    assert dropout.kl(weight).item() == pytest.approx(expected, rel=1e-4)
    dropout.kl(0 * weight).backward()
    assert dropout.logit.grad < 0  # entropy alone pulls the rate up, towards one half
