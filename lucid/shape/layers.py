"""Layers with uncertain weights: concrete dropout and batch ensemble (section 3.2).

Both come down to scaling a layer's channels, so one class serves dense and convolutional layers alike.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

TEMPERATURE = 0.1
LENGTH_SCALE = 1e-3  # of the prior on the weights (Table 1)


@dataclass(frozen=True)
class Draw:
    """Which weights a batch passes through.

    `member` (batch,) gives each image's ensemble member. Dropout masks come from `generator`, one an image or,
    if `shared`, one for the batch. Without a generator dropout is off; train and eval mode don't affect it.
    """

    member: Tensor
    generator: torch.Generator | None = None
    shared: bool = False

    def noise(self, *shape: int, normal: bool = False) -> Tensor:
        """Uniform or normal numbers (batch or 1, *shape) on the batch's device."""
        assert self.generator is not None
        size = (1 if self.shared else len(self.member), *shape)
        numbers = (torch.randn if normal else torch.rand)(size, generator=self.generator, device=self.generator.device)
        return numbers.to(self.member.device)


class ConcreteDropout(nn.Module):
    """Dropout whose rate p is learned, through a soft mask that has a gradient (Gal, Hron and Kendall 2017).

    drop = sigmoid((logit p + logit u) / temperature), with u uniform

    >>> ConcreteDropout(0.5)(torch.tensor([0.01, 0.99])).round().tolist()
    [2.0, 0.0]
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.logit = nn.Parameter(torch.tensor(math.log(rate / (1 - rate))))

    @property
    def rate(self) -> Tensor:
        """The chance p that a channel is dropped."""
        return self.logit.sigmoid()

    def forward(self, uniform: Tensor) -> Tensor:
        """The mask, scaled to a mean of about one."""
        return torch.sigmoid(-(self.logit + uniform.logit(1e-7)) / TEMPERATURE) / (1 - self.rate)

    def kl(self, weight: Tensor) -> Tensor:
        """KL[q || p] of the weights (outputs, inputs, ...) that the mask feeds, up to a constant."""
        entropy = -self.rate * logsigmoid(self.logit) - (1 - self.rate) * logsigmoid(-self.logit)
        return LENGTH_SCALE**2 * weight.square().sum() / (2 * (1 - self.rate)) - weight.shape[1] * entropy


def _fast_weights(members: int, size: int, signed: bool) -> nn.Parameter:
    """The authors' random signs make members very different, but a narrow network can't serve them all."""
    if not signed:
        return nn.Parameter(1 + 0.25 * torch.randn(members, size))
    signs = 2.0 * torch.randint(2, (members, size)) - 1
    return nn.Parameter(signs * (1 + 0.5 * torch.randn(members, size)))


class BayesianLayer(nn.Module):
    """A dense or 3D convolutional layer with dropout on its input channels, several members, both or neither.

    Member e has the weights W * outer(s_e, r_e) and its own bias (Wen, Tran and Ba 2020). Dense inputs are
    (batch, draws, channels), so that an image's latent draws all meet the same weights.
    """

    def __init__(
        self, shared: nn.Linear | nn.Conv3d, members: int = 1, dropout: float = 0.0, signed: bool = True
    ) -> None:
        super().__init__()
        outputs, self.inputs = shared.weight.shape[:2]
        nn.init.xavier_uniform_(shared.weight)
        shared.register_parameter("bias", None)
        self.shared = shared
        self.bias = nn.Parameter(torch.zeros(members, outputs))
        # With one input channel r adds nothing to s, and its gradient would be the costliest part of a step.
        self.r = _fast_weights(members, self.inputs, signed) if members > 1 and self.inputs > 1 else None
        self.s = _fast_weights(members, outputs, signed) if members > 1 else None
        self.dropout = ConcreteDropout(dropout) if dropout else None

    def _along_channels(self, values: Tensor) -> Tensor:
        return values[:, None] if isinstance(self.shared, nn.Linear) else values[:, :, None, None, None]

    def forward(self, x: Tensor, draw: Draw) -> Tensor:
        scale = None if self.r is None else self.r[draw.member]
        if self.dropout and draw.generator:
            mask = self.dropout(draw.noise(self.inputs))
            scale = mask if scale is None else scale * mask
        x = self.shared(x if scale is None else x * self._along_channels(scale))
        bias = self._along_channels(self.bias[draw.member])
        return x + bias if self.s is None else torch.addcmul(bias, x, self._along_channels(self.s[draw.member]))
