"""The sizes of the encoders."""

import torch

from lucid.shape.network import Network


def test_the_papers_encoder_keeps_its_features_at_60_voxels(draw):
    network = Network("paper", [60] * 3, 10, 12).eval()
    assert [layer.shared.out_channels for layer in network.convolutions] == [12, 24, 48, 96, 192]
    assert network.head.layers[0].inputs == 192
    with torch.no_grad():
        assert network(torch.randn(1, 1, 60, 60, 60), draw([0]))[0].shape == (1, 30, 12)
