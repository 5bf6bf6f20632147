"""The additive terms f_i of the paper (section S.3, Fig. S.4, Table S.9)."""

import math
from collections.abc import Sequence

import torch
from monotonicnetworks import GroupSort, LipschitzLinear
from torch import Tensor, nn
from torch.nn.functional import softplus

from lucid.atlas.columns import Column

HIDDEN = 128
POSITION_GAIN = 8.0  # positions are stretched, so that a narrow feature is within a network's reach
VARIANCE_FLOOR = 1e-5


def mlp(inputs: int, outputs: int) -> nn.Module:
    """One hidden layer of GELU units."""
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, outputs))


def network_input(column: Column, values: Tensor) -> Tensor:
    """Values (n,) as a network's input (n, width): the number itself, or a category one-hot."""
    if not column.levels:
        return values[:, None]
    return (values[:, None] == torch.arange(column.width, device=values.device)).to(values.dtype)


class Monotone(nn.Module):
    """Outputs that rise (+1), fall (-1) or are free (0) in the first input (Kitouni et al. 2023).

    f(u) = gain * (h(u) + sign * u_1), where no partial derivative of h exceeds 1 in size. The paper's gain
    is 1, which caps the slope; here it is learned, and positive.

    >>> rising = Monotone(1, [+1])(torch.linspace(-50, 50, 101)[:, None])
    >>> bool((rising.diff(dim=0) >= 0).all())
    True
    """

    signs: Tensor

    def __init__(self, inputs: int, signs: Sequence[int], gain: float | Sequence[float] = 0.5) -> None:
        super().__init__()
        self.h = nn.Sequential(
            LipschitzLinear(inputs, HIDDEN, kind="one-inf"),
            GroupSort(HIDDEN // 2),
            LipschitzLinear(HIDDEN, len(signs), kind="inf"),  # the default kind would not bound h
        )
        self.log_gain = nn.Parameter(torch.tensor(gain).log() + torch.zeros(len(signs)))
        self.register_buffer("signs", torch.tensor(signs, dtype=torch.float32))

    def forward(self, u: Tensor) -> Tensor:
        return self.log_gain.exp() * (self.h(u) + self.signs * u[:, :1])


@torch.no_grad()
def _spread_along_position(network: nn.Module, position: int) -> None:
    """Start each pair of hidden units with its bend at a random position. By default all bend near the middle."""
    first = next(layer for layer in network.modules() if isinstance(layer, nn.Linear))
    places = POSITION_GAIN * torch.empty(HIDDEN // 2).uniform_(-1.8, 1.8).repeat_interleave(2)
    first.bias.sub_(first.weight[:, position] * places)


class Term(nn.Module):
    """One covariate's share of the mean and the variance: (c_i, x) -> f_i^m, f_i^v."""

    def __init__(self, column: Column, n_positions: int, sign: int) -> None:
        super().__init__()
        self.column = column
        inputs = column.width + n_positions
        self.mean = Monotone(inputs, [sign]) if sign else mlp(inputs, 1)
        self.variance = mlp(inputs + 1, 1)
        if n_positions:
            _spread_along_position(self.mean, column.width)
            _spread_along_position(self.variance, column.width)

    def forward(self, c: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        u = torch.cat([network_input(self.column, c), POSITION_GAIN * x], dim=1)
        mean = self.mean(u)
        variance = softplus(self.variance(torch.cat([u, mean], dim=1))) + VARIANCE_FLOOR
        return mean[:, 0], variance[:, 0]


class AdditiveTerms(nn.ModuleList):
    """Eq. 3: covariates (n, N) and positions (n, D) to the summed mean and variance, each (n,)."""

    def forward(self, c: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        means, variances = zip(*(term(c[:, i], x) for i, term in enumerate(self)), strict=True)
        return torch.stack(means).sum(0), torch.stack(variances).sum(0)


def gaussian_nll(y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """Eq. 4, for each row."""
    return 0.5 * (torch.log(2 * math.pi * variance) + (y - mean) ** 2 / variance)
