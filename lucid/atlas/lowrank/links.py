"""Links: from a predictor, which may take any value, to a parameter of the distribution."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

VARIANCE_FLOOR = 0.05  # where variances add, none falls below this share of what is typical at its position


class Link(NamedTuple):
    """A function of the predictor, and its derivative."""

    value: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]


def between(low: float, high: float) -> Link:
    """A link that is the identity near 0, and levels off at `low` and `high`.

    >>> between(-1, 2).value(torch.tensor([-50.0, 0.01, 50.0]))
    tensor([-0.9998,  0.0100,  1.9984])
    """

    def limit(predictor: Tensor) -> Tensor:
        return low + (high - low) * (predictor > 0).to(predictor.dtype)

    def value(predictor: Tensor) -> Tensor:
        return predictor / (1 + (predictor / limit(predictor)).square()).sqrt()

    def slope(predictor: Tensor) -> Tensor:
        root = (1 + (predictor / limit(predictor)).square()).sqrt()
        return 1 / (root * root * root)

    return Link(value, slope)


class ShapeLimits(NamedTuple):
    """Where the skew and the logarithm of the tail level off."""

    skew: float
    lowest_log_tail: float
    highest_log_tail: float

    @property
    def skew_link(self) -> Link:
        """From its predictor to the skew."""
        return between(-self.skew, self.skew)

    @property
    def log_tail_link(self) -> Link:
        """From its predictor to the logarithm of the tail."""
        return between(self.lowest_log_tail, self.highest_log_tail)

    def skew_and_tail(self, skew_predictor: NDArray, tail_predictor: NDArray) -> tuple[NDArray, NDArray]:
        """Both links, for arrays."""
        skew = self.skew_link.value(torch.from_numpy(skew_predictor))
        log_tail = self.log_tail_link.value(torch.from_numpy(tail_predictor))
        return skew.numpy(), np.exp(log_tail.numpy())


# Beyond a skew of 1.5 the shape hardly changes. A tail of exp(-1.2) = 0.3 is heavier than Student's t with 3 degrees of
# freedom. A tail lighter than exp(0.3) would give a huge z-score to a value that is only slightly unusual.
SHAPE_LIMITS = ShapeLimits(skew=1.5, lowest_log_tail=-1.2, highest_log_tail=0.3)

# Both give the logarithm of the variance, relative to its position's.
ADDITIVE_VARIANCE = Link(lambda terms: (VARIANCE_FLOOR + terms).log(), lambda terms: 1 / (VARIANCE_FLOOR + terms))
LOG_VARIANCE = Link(lambda terms: terms, torch.ones_like)
