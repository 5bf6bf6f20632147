"""The bottleneck and Eq. 2 and 3, against torch and SciPy."""

import copy

import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from torch.testing import assert_close

from lucid.shape.layers import BayesianLayer, Draw
from lucid.shape.network import VARIANCE_FLOOR, bvib_loss, draws_nll, l2_loss, latent_kl, objective


def test_loss_terms_against_torch_and_scipy():
    mean, log_variance, draws, y = torch.randn(3, 4), torch.randn(3, 4), torch.randn(3, 30, 6), torch.randn(3, 6)
    q, p = torch.distributions.Normal(mean, log_variance.exp().sqrt()), torch.distributions.Normal(0, 1)
    assert_close(latent_kl(mean, log_variance), torch.distributions.kl_divergence(q, p).mean(1))
    expected = -stats.norm.logpdf(y, draws.mean(1), (draws.var(1) + VARIANCE_FLOOR).sqrt()).mean(1)
    assert_allclose(draws_nll(draws, y), expected, rtol=1e-5)


def test_eq_3_against_torchs_distributions(small_network, draw):
    network = small_network(dropout=0.2)
    y = torch.randn(2, 12)
    output = network(torch.randn(2, 1, 8, 8, 8), draw([0, 0]))
    likelihood = torch.distributions.Normal(output.draws.mean(1), (output.draws.var(1) + VARIANCE_FLOOR).sqrt())
    expected = -likelihood.log_prob(y).mean() + 5 * output.latent_kl.mean() + network.weight_kl() / (3 * 12)
    assert_close(bvib_loss(network, output, y, beta=5, n=3), expected, rtol=1e-4, atol=1e-4)


def test_only_errors_along_the_normals_count_again():
    normals = torch.tensor([[0, 0, 8**0.5]])
    across = l2_loss(torch.tensor([[0.0, 0, 1]]), torch.zeros(1, 3), normals)
    along = l2_loss(torch.tensor([[3.0, 0, 0]]), torch.zeros(1, 3), normals)
    assert_close(across, along)


def test_the_weights_kl_is_divided_by_the_number_of_images(small_network, draw):
    network, x, y = small_network(dropout=0.2), torch.randn(2, 1, 8, 8, 8), torch.randn(2, 12)
    few, many = (objective(network, x, y, draw([0, 0]), 1, 0.01, n) for n in (1, 2))
    assert_close(few - many, network.weight_kl() / 24, rtol=1e-3, atol=1e-3)


def test_latent_draws_have_the_encoders_standard_deviation(small_network, draw):
    network, x = small_network(), torch.randn(300, 1, 8, 8, 8)
    network.decode = lambda z, _: z
    mean, log_variance = network.encode(x, Draw(torch.zeros(300, dtype=int)))
    z = network(x, draw([0] * 300))[0]
    assert_close(z.mean(1), mean[:, 0])
    assert (z.var(1) / log_variance[:, 0].exp()).mean().item() == pytest.approx(1, abs=0.04)


def test_a_member_uses_no_other_members_weights(small_network, draw):
    network, x, member = small_network(members=3), torch.randn(3, 1, 8, 8, 8), [0, 1, 2]
    changed = copy.deepcopy(network).requires_grad_(False)
    for layer in changed.modules():
        if isinstance(layer, BayesianLayer):
            layer.s[1] += 1
    same = (network(x, draw(member))[0] == changed(x, draw(member))[0]).flatten(1).all(1)
    assert same.tolist() == [True, False, True]
