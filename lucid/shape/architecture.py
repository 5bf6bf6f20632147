"""The layers of Fig. 1 and Appendix C, and their sizes. The paper's text gives no widths and no count of latent draws.

The encoder is 3D convolutions with batch normalisation, and then dense layers, its head. The decoder is three dense
layers with PReLU. `ENCODERS["paper"]` has the authors' five convolutions, which need a GPU.

Ours: two encoders of four small convolutions, which train on a CPU. "compact" ends in `Landmarks`, since on 200 real
images a dense layer barely beat ridge regression.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from lucid.shape.layers import TEMPERATURE, BayesianLayer, Draw

# Added to the variance of the decoded draws, so that the likelihood stays finite where they coincide. It is in units
# of the training shapes' variance about their mean.
VARIANCE_FLOOR = 1e-4


@dataclass(frozen=True)
class Convolution:
    """One convolution of an encoder, and the max pooling that follows it; a `pool` of 1 is none."""

    channels: int
    kernel: int
    stride: int = 1
    padding: int = 0
    pool: int = 1

    def output_side(self, side: int) -> int:
        """What is left of a side of the image.

        >>> Convolution(12, kernel=5, pool=2).output_side(64)
        30
        """
        convolved = (side + 2 * self.padding - self.kernel) // self.stride + 1
        return convolved // self.pool


@dataclass(frozen=True)
class Architecture:
    """The sizes and constants of a network that are not settings of `ShapeNet`. A saved model holds them all."""

    convolutions: Sequence[Convolution]
    landmarks: bool = False  # whether the head gets the `Landmarks` of the last convolution, or all its features
    signed: bool = False  # whether a batch ensemble's fast weights start with random signs
    head_widths: Sequence[int] = (256,)  # of the hidden layers
    decoder_widths: Sequence[int] = (128, 128)
    log_variance_shift: float = -3  # q(z | x) starts narrow, so that the first draws don't drown the signal
    log_variance_range: Sequence[float] = (-14, 4)  # keeps the variance of z from vanishing or overflowing
    latent_draws: int = 30  # of z, for each image and draw of the weights
    dropout_masks: int = 30  # for each member, in a prediction (Appendix B)
    temperature: float = TEMPERATURE
    variance_floor: float = VARIANCE_FLOOR

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values, for a file."""
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The reverse of `to_dict`."""
        convolutions = [Convolution(**sizes) for sizes in fields["convolutions"]]
        return replace(cls(**fields), convolutions=convolutions)


ENCODERS = {
    "compact": Architecture(
        convolutions=[
            Convolution(8, kernel=3, stride=2, padding=1),
            Convolution(16, kernel=3, stride=2, padding=1),
            Convolution(24, kernel=3, padding=1),
            Convolution(48, kernel=3, padding=1),
        ],
        landmarks=True,
        head_widths=(),  # landmarks are nearly linear in the shape, and need no hidden layer
    ),
    "strided": Architecture(
        convolutions=[Convolution(channels, kernel=3, stride=2, padding=1) for channels in (8, 16, 48, 96)],
    ),
    "paper": Architecture(
        convolutions=[
            Convolution(12, kernel=5, pool=2),
            Convolution(24, kernel=5),
            Convolution(48, kernel=5, pool=2),
            Convolution(96, kernel=5),
            Convolution(192, kernel=5, pool=2),
        ],
        signed=True,
    ),
}


def voxel_centres(side: int, device: torch.device) -> Tensor:
    """The centres of `side` voxels that fill [-1, 1].

    >>> voxel_centres(4, torch.device("cpu")).tolist()
    [-0.75, -0.25, 0.25, 0.75]
    """
    return (2 * torch.arange(side, device=device) + 1) / side - 1


class Landmarks(nn.Module):
    """Reads each channel of (batch, channels, *size) as a heat map, and gives where it is hot: (batch, 3 * channels).

        landmark = sum over voxels of softmax(channel) * the voxel's centre

    A dense layer on the same features would have to learn every position anew, which takes far more images.

    >>> Landmarks()(50 * torch.eye(8)[1].reshape(1, 1, 2, 2, 2)).round(decimals=1)
    tensor([[-0.5000, -0.5000,  0.5000]])
    """

    def forward(self, x: Tensor) -> Tensor:
        axes = [voxel_centres(side, x.device) for side in x.shape[2:]]
        heat_maps = x.float().flatten(2).contiguous()
        with torch.autocast(x.device.type, enabled=False):  # positions need more digits than half precision has
            landmarks = heat_maps.softmax(2) @ torch.cartesian_prod(*axes)
        return landmarks.flatten(1)


class Dense(nn.Module):
    """Dense layers of these widths, with PReLU between them.

    `input_dropout` is the initial dropout rate on the first layer's input, and `dropout` that on the others'.
    """

    def __init__(
        self, architecture: Architecture, widths: Sequence[int], members: int, input_dropout: float, dropout: float
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for depth, (inputs, outputs) in enumerate(pairwise(widths)):
            rate = input_dropout if depth == 0 else dropout
            linear = nn.Linear(inputs, outputs)
            self.layers.append(BayesianLayer(linear, members, rate, architecture.signed, architecture.temperature))
        self.prelu = nn.ModuleList(nn.PReLU() for _ in widths[1:-1])

    def forward(self, x: Tensor, draw: Draw) -> Tensor:
        *hidden_layers, last_layer = self.layers
        for layer, prelu in zip(hidden_layers, self.prelu, strict=True):
            x = prelu(layer(x, draw))
        return last_layer(x, draw)


def convolution_layers(architecture: Architecture, members: int, dropout: float) -> nn.ModuleList:
    """The encoder's convolutions. Each but the first, which gets the image itself, has dropout on its input."""
    layers = nn.ModuleList()
    inputs = 1
    for depth, sizes in enumerate(architecture.convolutions):
        rate = 0 if depth == 0 else dropout
        convolution = nn.Conv3d(inputs, sizes.channels, sizes.kernel, sizes.stride, sizes.padding)
        layers.append(BayesianLayer(convolution, members, rate, architecture.signed, architecture.temperature))
        inputs = sizes.channels
    return layers


def layers_after_convolutions(architecture: Architecture) -> nn.ModuleList:
    """What follows each convolution: batch normalisation, ReLU and any pooling, or in the end `Landmarks`."""
    blocks = nn.ModuleList()
    for sizes in architecture.convolutions:
        block = nn.Sequential(nn.BatchNorm3d(sizes.channels), nn.ReLU(inplace=True))
        if sizes.pool > 1:
            block.append(nn.MaxPool3d(sizes.pool))
        blocks.append(block)
    if architecture.landmarks:
        blocks[-1] = nn.Sequential(Landmarks(), nn.BatchNorm1d(3 * architecture.convolutions[-1].channels))
    return blocks


def count_features(architecture: Architecture, size: Sequence[int]) -> int:
    """How many numbers the convolutions hand to the head, for an image of this size.

    >>> count_features(ENCODERS["paper"], (64, 64, 64))
    192
    """
    channels = architecture.convolutions[-1].channels
    if architecture.landmarks:
        return 3 * channels
    for convolution in architecture.convolutions:
        size = [convolution.output_side(side) for side in size]
    return channels * math.prod(size)
