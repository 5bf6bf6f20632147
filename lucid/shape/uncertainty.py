"""From draws of the weights and the latent to a shape and its two uncertainties (Appendix B, Eq. 5)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from torch import Tensor

from lucid.shape.layers import Draw
from lucid.shape.network import VARIANCE_FLOOR, Network

MASKS = 30


@dataclass(frozen=True, repr=False)
class ShapePrediction:
    """Predicted points (n, M, 3), the two variances of each coordinate, and each point's total covariance.

    `aleatoric` is what the image leaves open, and `epistemic` what the training data leave open. Their sum is the
    diagonal of `covariance` (n, M, 3, 3).
    """

    points: NDArray
    aleatoric: NDArray
    epistemic: NDArray
    covariance: NDArray

    @property
    def variance(self) -> NDArray:
        """The total variance (n, M, 3)."""
        return self.aleatoric + self.epistemic


@torch.no_grad()
def weight_samples(networks: Sequence[Network], images: Tensor, masks: int, seed: int) -> Iterator[Tensor]:
    """For each of T = networks x members x masks sets of weights, the decoded latent draws (n, draws, M, 3).

    All images meet the same sets, so a prediction doesn't depend on what else is in the batch, or on the device.
    """
    for k, network in enumerate(networks):
        generator = torch.Generator().manual_seed(seed + k)
        for member in range(network.members):
            draw = Draw(torch.full((len(images),), member, device=images.device), generator, shared=True)
            for _ in range(masks):
                yield network(images, draw)[0].unflatten(2, (-1, 3))


def decompose(samples: Iterable[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Eq. 5: the mean (n, M, 3), the mean of the covariances and the covariance of the means (n, M, 3, 3).

    One pass, with Welford's centred update. The paper's difference of squares cancels badly in float32.

    >>> draws = torch.tensor([[0.0, 2.0], [4.0, 6.0]]).reshape(2, 1, 2, 1, 1).expand(-1, -1, -1, -1, 3)
    >>> [round(part.flatten()[0].item(), 2) for part in decompose(draws)]
    [3.0, 2.0, 4.0]
    """
    mean = aleatoric = epistemic = torch.zeros(())
    count = 0
    for count, draws in enumerate(samples, 1):
        own = draws.mean(1)
        centred, step = (draws - own[:, None]).movedim(3, 0).contiguous(), own.double() - mean
        within = torch.stack([(centred * axis).sum(2) for axis in centred]).permute(2, 3, 0, 1)
        aleatoric = aleatoric + within.double() / (draws.shape[1] - 1)
        epistemic = epistemic + step[..., None] * step[..., None, :] * (count - 1) / count
        mean = mean + step / count
    return mean, aleatoric / count + VARIANCE_FLOOR * torch.eye(3, device=mean.device), epistemic / count


def calibration(errors: NDArray, variance: NDArray) -> float:
    """The factor on the variances with which 95% intervals hold 95% of these errors."""
    return float(np.quantile(errors**2 / variance, 0.95) / ndtri(0.975) ** 2)


def joined(parts: list[ShapePrediction]) -> ShapePrediction:
    """The predictions of several batches as one."""
    return ShapePrediction(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})
