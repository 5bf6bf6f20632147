"""The one network behind all six variants (Fig. 1), and its loss."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from lucid.shape.layers import BayesianLayer, Draw

LATENT_DRAWS = 30
VARIANCE_FLOOR = 1e-4  # in units of the shapes' variance about their mean

# For each convolution: output channels, kernel, stride, padding, and whether pooling follows. The compact
# encoder ends in `Landmarks`, and the others hand all their features to a dense layer.
ENCODERS = {
    "compact": [(8, 3, 2, 1, False), (16, 3, 2, 1, False), (24, 3, 1, 1, False), (48, 3, 1, 1, False)],
    "strided": [(channels, 3, 2, 1, False) for channels in (8, 16, 48, 96)],
    "paper": [(channels, 5, 1, 0, k % 2 == 0) for k, channels in enumerate((12, 24, 48, 96, 192))],
}


class Landmarks(nn.Module):
    """Reads each channel as a heat map, and gives where its mass lies: (batch, 3 * channels).

    A dense layer on the same features would have to learn every position anew, which takes far more images.

    >>> Landmarks()(50 * torch.eye(8)[1].reshape(1, 1, 2, 2, 2)).round(decimals=1)
    tensor([[-0.5000, -0.5000,  0.5000]])
    """

    def forward(self, x: Tensor) -> Tensor:
        axes = [(2 * torch.arange(side, device=x.device) + 1) / side - 1 for side in x.shape[2:]]
        heat = x.float().flatten(2).contiguous()
        with torch.autocast(x.device.type, enabled=False):
            return (heat.softmax(2) @ torch.cartesian_prod(*axes)).flatten(1)


class Dense(nn.Module):
    """Dense layers with PReLU between them. `first` is the dropout rate on the input, and `rest` that on the others."""

    def __init__(self, widths: Sequence[int], members: int, first: float, rest: float, signed: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            BayesianLayer(nn.Linear(*pair), members, rest if k else first, signed)
            for k, pair in enumerate(pairwise(widths))
        )
        self.prelu = nn.ModuleList(nn.PReLU() for _ in widths[2:])

    def forward(self, x: Tensor, draw: Draw) -> Tensor:
        for layer, prelu in zip(self.layers, self.prelu, strict=False):
            x = prelu(layer(x, draw))
        return self.layers[-1](x, draw)


class Network(nn.Module):
    """Images (batch, 1, *size) to q(z | x), and latent draws to coordinates (batch, draws, outputs)."""

    def __init__(
        self, encoder: str, size: Sequence[int], latent: int, outputs: int, members: int = 1, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.members, self.latent = members, latent
        self.convolutions, self.after = nn.ModuleList(), nn.ModuleList()
        inputs, signed = 1, encoder == "paper"
        for channels, kernel, stride, padding, pool in ENCODERS[encoder]:
            convolution = nn.Conv3d(inputs, channels, kernel, stride, padding)
            self.convolutions.append(BayesianLayer(convolution, members, dropout if inputs > 1 else 0, signed))
            self.after.append(nn.Sequential(nn.BatchNorm3d(channels), nn.ReLU(True), *[nn.MaxPool3d(2)] * pool))
            inputs, size = channels, [((side + 2 * padding - kernel) // stride + 1) // (1 + pool) for side in size]
        widths = [inputs * math.prod(size), 256, 2 * latent]
        if encoder == "compact":  # landmarks are nearly linear in the shape, and need no hidden layer
            widths = [3 * inputs, 2 * latent]
            self.after[-1] = nn.Sequential(Landmarks(), nn.BatchNorm1d(widths[0]))
        # The image and the latent, which has its own noise, get no dropout. Every other layer's input does.
        self.head = Dense(widths, members, dropout, dropout, signed)
        self.decoder = Dense([latent, 128, 128, outputs], members, 0, dropout, signed)
        if encoder == "compact":  # torch's smaller initial weights, with which heat maps form sooner than with Xavier's
            for layer in self.modules():
                if isinstance(layer, BayesianLayer):
                    layer.shared.reset_parameters()
        self.convolutions.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def encode(self, x: Tensor, draw: Draw) -> tuple[Tensor, Tensor]:
        """The mean and log-variance of z, each (batch, 1, latent)."""
        # Half precision is safe for the convolutions in training. Variances and predictions stay in float32.
        with torch.autocast(
            x.device.type, torch.bfloat16, self.training and x.is_cuda and torch.cuda.is_bf16_supported()
        ):
            for convolution, after in zip(self.convolutions, self.after, strict=True):
                x = after(convolution(x, draw))
        mean, raw = self.head(x.float().flatten(1)[:, None], draw).chunk(2, dim=2)
        return mean, (raw - 3).clamp(-14, 4)  # start narrow, so that the first draws don't drown the signal

    def decode(self, z: Tensor, draw: Draw) -> Tensor:
        """Latents (batch, draws, latent) to coordinates, each by the member that encoded it."""
        return self.decoder(z, draw)

    def forward(self, x: Tensor, draw: Draw, sample: bool = True) -> tuple[Tensor, Tensor]:
        """The decoded latent draws, or just the decoded mean, and each image's latent KL."""
        mean, log_variance = self.encode(x, draw)
        z = mean
        if sample:
            noise = draw.noise(LATENT_DRAWS, self.latent, normal=True)
            z = mean + (0.5 * log_variance).exp() * (noise - noise.mean(1, keepdim=True))
        return self.decode(z, draw), latent_kl(mean[:, 0], log_variance[:, 0])

    def weight_kl(self) -> Tensor | float:
        """KL[q(weights) || p(weights)], summed over the layers with dropout."""
        layers = (layer for layer in self.modules() if isinstance(layer, BayesianLayer))
        return sum((layer.dropout.kl(layer.shared.weight) for layer in layers if layer.dropout), 0.0)


def latent_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL[q(z | x) || N(0, I)], averaged over the last dimension.

    >>> latent_kl(torch.ones(4), torch.zeros(4))
    tensor(0.5000)
    """
    return 0.5 * (mean**2 + log_variance.exp() - log_variance - 1).mean(-1)


def draws_nll(draws: Tensor, y: Tensor) -> Tensor:
    """The normal NLL of y (batch, outputs) at the mean and variance of the draws, averaged over outputs."""
    mean = draws.mean(1, keepdim=True)
    variance = (draws - mean).square().sum(1) / (draws.shape[1] - 1) + VARIANCE_FLOOR
    return 0.5 * (torch.log(2 * math.pi * variance) + (y - mean[:, 0]) ** 2 / variance).mean(-1)


def objective(
    network: Network, x: Tensor, y: Tensor, draw: Draw, blend: float, beta: float, n: int, normals: Tensor | None = None
) -> Tensor:
    """Eq. 3 for a batch out of n images, per coordinate, blended in on top of an L2 term.

    The L2 term stays, since the likelihood alone neglects hard images and can collapse to the mean shape. It
    enters as half its logarithm, the NLL under one common variance, which puts the two on one scale. Errors along
    `normals` (M, 3) count again, times their squared length.
    """
    draws, kl = network(x, draw, sample=blend > 0)
    error = (draws.mean(1) - y).unflatten(1, (-1, 3))
    across = 0 if normals is None else (error * normals).sum(2).square().mean() / 3
    loss = 0.5 * (error.square().mean() + across).log()
    if blend > 0:
        loss = loss + blend * ((draws_nll(draws, y) + beta * kl).mean() + network.weight_kl() / (n * y.shape[1]))
    return loss
