"""The layers, the loss and Eq. 5, against loops and closed forms."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from torch import nn
from torch.testing import assert_close

from lucid.device import seeded
from lucid.shape.layers import BayesianLayer, ConcreteDropout, Draw
from lucid.shape.network import VARIANCE_FLOOR, Network, draws_nll, latent_kl, objective
from lucid.shape.uncertainty import calibration, decompose, weight_samples

KINDS = {"dense": (lambda: nn.Linear(6, 5), (8, 2, 6)), "conv": (lambda: nn.Conv3d(6, 5, 3, 2, 1), (8, 6, 4, 5, 3))}


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


def small(members=1, dropout=0.0):
    return Network("compact", [8, 8, 8], 4, 12, members, dropout).eval()


def draw(member, seed=0):
    return Draw(torch.as_tensor(member), torch.Generator().manual_seed(seed))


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


def test_convolutional_dropout_drops_whole_channels_at_its_rate():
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


def test_loss_terms_against_torch_and_scipy():
    mean, log_variance, draws, y = torch.randn(3, 4), torch.randn(3, 4), torch.randn(3, 30, 6), torch.randn(3, 6)
    q, p = torch.distributions.Normal(mean, log_variance.exp().sqrt()), torch.distributions.Normal(0, 1)
    assert_close(latent_kl(mean, log_variance), torch.distributions.kl_divergence(q, p).mean(1))
    expected = -stats.norm.logpdf(y, draws.mean(1), (draws.var(1) + VARIANCE_FLOOR).sqrt()).mean(1)
    assert_allclose(draws_nll(draws, y), expected, rtol=1e-5)


def test_the_weights_kl_is_divided_by_the_number_of_images():
    network, x, y = small(dropout=0.2), torch.randn(2, 1, 8, 8, 8), torch.randn(2, 12)
    few, many = (objective(network, x, y, draw([0, 0]), 1, 0.01, n) for n in (1, 2))
    assert_close(few - many, network.weight_kl() / 24, rtol=1e-3, atol=1e-3)


def test_latent_draws_have_the_encoders_standard_deviation():
    network, x = small(), torch.randn(300, 1, 8, 8, 8)
    network.decode = lambda z, _: z
    mean, log_variance = network.encode(x, Draw(torch.zeros(300, dtype=int)))
    z = network(x, draw([0] * 300))[0]
    assert_close(z.mean(1), mean[:, 0])
    assert (z.var(1) / log_variance[:, 0].exp()).mean().item() == pytest.approx(1, abs=0.04)


def test_a_member_uses_no_other_members_weights():
    network, x, member = small(members=3), torch.randn(3, 1, 8, 8, 8), [0, 1, 2]
    changed = copy.deepcopy(network).requires_grad_(False)
    for layer in changed.modules():
        if isinstance(layer, BayesianLayer):
            layer.s[1] += 1
    same = (network(x, draw(member))[0] == changed(x, draw(member))[0]).flatten(1).all(1)
    assert same.tolist() == [True, False, True]


def test_the_papers_encoder_keeps_its_features_at_60_voxels():
    network = Network("paper", [60] * 3, 10, 12).eval()
    assert [layer.shared.out_channels for layer in network.convolutions] == [12, 24, 48, 96, 192]
    assert network.head.layers[0].inputs == 192
    with torch.no_grad():
        assert network(torch.randn(1, 1, 60, 60, 60), draw([0]))[0].shape == (1, 30, 12)


def test_eq_5_against_numpy_far_from_the_origin():
    samples = 1000 + 0.05 * (torch.randn(7, 2, 30, 4, 3) + torch.randn(7, 2, 1, 4, 3))
    mean, aleatoric, epistemic = decompose(samples)
    point = samples[:, 1, :, 2].double().numpy()
    assert_allclose(mean[1, 2], point.mean((0, 1)))
    assert_allclose(aleatoric[1, 2], np.mean([np.cov(d.T) for d in point], 0) + VARIANCE_FLOOR * np.eye(3), atol=1e-5)
    assert_allclose(epistemic[1, 2], np.cov(point.mean(1).T, ddof=0), atol=1e-5)


def test_an_ensemble_with_dropout_is_sampled_with_dropout_on():
    network = small(members=4, dropout=0.3)
    network.head.layers[-1].bias.data[:, 4:] = -100  # no latent noise, so all the spread is the masks'
    samples = torch.stack(list(weight_samples([network], torch.randn(1, 1, 8, 8, 8), 30, 0))).mean(2)
    assert len(samples) == 120
    assert samples[:30].std(0).mean() > 0.1 * samples.std(0).mean()


def test_calibration_recovers_a_known_factor():
    rng = np.random.default_rng(0)
    variance = rng.uniform(1, 5, 100_000)
    assert calibration(rng.normal(0, np.sqrt(3 * variance)), variance) == pytest.approx(3, rel=0.03)
