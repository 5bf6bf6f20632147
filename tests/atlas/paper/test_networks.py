"""The terms f_i."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from lucid.atlas.paper.networks import Monotone
from lucid.device import seeded


@given(st.integers(0, 10_000), st.sampled_from([0.1, 1.0, 30.0]), st.floats(-100, 100))
def test_monotone_for_any_weights(seed, size, position):
    with seeded(seed), torch.no_grad():
        network = Monotone(2, [1, -1]).double()
        for weights in network.h.parameters():
            weights.normal_(0, size)
        c = torch.cat([torch.linspace(-3, 3, 200), 1000 * torch.randn(50)]).sort().values.double()
        steps = network(torch.stack([c, torch.full_like(c, position)], 1)).diff(dim=0)
    assert (steps * torch.tensor([1, -1]) >= -1e-9).all()
