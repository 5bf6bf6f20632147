"""The additive terms f_i and their loss (Eq. 3 to 5, section S.3, Fig. S.4)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from monotonicnetworks import GroupSort, LipschitzLinear
from torch import Tensor, nn
from torch.nn.functional import softplus

from lucid.atlas.columns import Column

HIDDEN_UNITS = 128  # Table S.9
POSITION_GAIN = 8.0  # Ours: positions are stretched, so that a narrow feature is within a network's reach
POSITION_RANGE = 1.8  # evenly spread positions, once standardised, end at sqrt(3) to each side
INITIAL_GAIN = 0.5  # the slope at which a monotone term starts, in standard deviations of y and c_i


@dataclass(frozen=True)
class Sizes:
    """The constants that a trained model's answers depend on. They are saved with it."""

    hidden_units: int = HIDDEN_UNITS
    position_gain: float = POSITION_GAIN
    variance_floor: float = 1e-5  # of each f_i^v; keeps Eq. 4 finite
    dependence_std_floor: float = 0.03  # of each g_i; keeps its likelihood finite if one covariate determines another
    table_points: int = 512  # the values of a covariate at which a marginal tabulates its term


DEFAULT_SIZES = Sizes()


def mlp(inputs: int, outputs: int, hidden_units: int = HIDDEN_UNITS) -> nn.Module:
    """A multilayer perceptron with one hidden layer of GELU units."""
    return nn.Sequential(nn.Linear(inputs, hidden_units), nn.GELU(), nn.Linear(hidden_units, outputs))


def network_input(column: Column, values: Tensor) -> Tensor:
    """Values (n,) as a network's input (n, width): the number itself, or a category one-hot.

    Ours: the paper has only numbers. An empty category is all zeros.
    """
    if not column.levels:
        return values[:, None]
    codes = torch.arange(column.width, device=values.device)
    return (values[:, None] == codes).to(values.dtype)


class Monotone(nn.Module):
    """Outputs that rise (+1), fall (-1) or are free (0) in the first input u_1. Eq. 5 asks that df / dc_j >= 0.

    Kitouni et al. (2023) meet that by construction:

        f(u) = gain * (h(u) + sign * u_1)

    h is a Lipschitz network: whatever its weights, |dh / du_1| <= 1. So with sign +1,

        df / du_1 = gain * (dh / du_1 + 1) >= 0.

    Ours: their gain is a fixed constant, which caps the slope. Here it is learned, and positive.

    >>> rising = Monotone(1, [+1])(torch.linspace(-50, 50, 101)[:, None])
    >>> bool((rising.diff(dim=0) >= 0).all())
    True
    """

    signs: Tensor

    def __init__(
        self,
        inputs: int,
        signs: Sequence[int],
        gain: float | Sequence[float] = INITIAL_GAIN,
        hidden_units: int = HIDDEN_UNITS,
    ) -> None:
        super().__init__()
        self.h = nn.Sequential(
            LipschitzLinear(inputs, hidden_units, kind="one-inf"),  # no weight exceeds 1 in size
            GroupSort(hidden_units // 2),  # sorts each pair of units, which bends without changing any slope's size
            LipschitzLinear(hidden_units, len(signs), kind="inf"),  # an output's weights sum to at most 1 in size
        )
        self.log_gain = nn.Parameter(torch.tensor(gain).log() + torch.zeros(len(signs)))
        self.register_buffer("signs", torch.tensor(signs, dtype=torch.float32))

    def forward(self, u: Tensor) -> Tensor:
        """Inputs (n, inputs) to outputs (n, len(signs))."""
        return self.log_gain.exp() * (self.h(u) + self.signs * u[:, :1])


@torch.no_grad()
def _spread_along_position(network: nn.Module, position_input: int, sizes: Sizes) -> None:
    """Ours: start each pair of hidden units with its bend at a random position. By default all bend near the middle."""
    first_layer = next(layer for layer in network.modules() if isinstance(layer, nn.Linear))
    pairs = torch.empty(sizes.hidden_units // 2).uniform_(-POSITION_RANGE, POSITION_RANGE)
    bends = sizes.position_gain * pairs.repeat_interleave(2)
    first_layer.bias.sub_(first_layer.weight[:, position_input] * bends)


class Term(nn.Module):
    """The subnetwork f_i: one covariate's share of the mean and of the variance (Fig. S.4).

    `sign` is the prior of Eq. 5 on f_i^m: +1, -1, or 0 for none. The variance's network also sees f_i^m.
    """

    def __init__(self, column: Column, n_positions: int, sign: int, sizes: Sizes = DEFAULT_SIZES) -> None:
        super().__init__()
        self.column = column
        self.sizes = sizes
        inputs = column.width + n_positions
        if sign:
            self.mean: nn.Module = Monotone(inputs, [sign], hidden_units=sizes.hidden_units)
        else:
            self.mean = mlp(inputs, 1, sizes.hidden_units)
        self.variance = mlp(inputs + 1, 1, sizes.hidden_units)
        if n_positions:
            _spread_along_position(self.mean, column.width, sizes)
            _spread_along_position(self.variance, column.width, sizes)

    def forward(self, c_i: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """c_i (n,) and x (n, n_positions) to f_i^m(c_i, x) and f_i^v(c_i, x), each (n,)."""
        inputs = torch.cat([network_input(self.column, c_i), self.sizes.position_gain * x], dim=1)
        mean = self.mean(inputs)
        unbounded = self.variance(torch.cat([inputs, mean], dim=1))
        variance = softplus(unbounded) + self.sizes.variance_floor
        return mean[:, 0], variance[:, 0]


class AdditiveTerms(nn.ModuleList):
    """Eq. 3: the mean and the variance are sums of one `Term` for each covariate.

    f^m(c, x) = sum_i f_i^m(c_i, x),    f^v(c, x) = sum_i f_i^v(c_i, x)
    """

    def forward(self, c: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """c (n, N) and x (n, n_positions) to f^m and f^v, each (n,)."""
        means = []
        variances = []
        for i, f_i in enumerate(self):
            mean, variance = f_i(c[:, i], x)
            means.append(mean)
            variances.append(variance)
        return torch.stack(means).sum(0), torch.stack(variances).sum(0)


def gaussian_nll(y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """Eq. 4, the loss of each row: log(2 pi f^v) / 2 + (y - f^m)^2 / (2 f^v).

    The second part rewards a close mean. A large variance would excuse any error, and the first part is its price.

    >>> gaussian_nll(torch.tensor(1.0), mean=torch.tensor(0.0), variance=torch.tensor(1.0))
    tensor(1.4189)
    """
    return 0.5 * (torch.log(2 * math.pi * variance) + (y - mean) ** 2 / variance)
