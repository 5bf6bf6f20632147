"""Weights with a normal prior and a quadratic log-likelihood: their posterior, their bounds, and the prior's sizes.

All is done for a batch of K problems that share one prior. Its covariance is never inverted, so it may be singular.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lucid.atlas.lowrank.priors import Belief, Component

PIN_STIFFNESS = 1e8  # how much more firmly a weight is held at its bound than its posterior holds it
STUDENT_FREEDOM = 4  # the usual choice for a robust fit
RELEASES = 3  # how often pinned weights are let go. After that pins are only added, so the search can't cycle


class Quadratic(NamedTuple):
    """The log-likelihood g . w - w' H w / 2."""

    information: Tensor  # H, (K, R, R)
    target: Tensor  # g, (K, R)

    def about(self, origin: Tensor) -> "Quadratic":
        """The same, as a function of w - origin."""
        return Quadratic(self.information, self.target - times(self.information, origin))

    def divided_by(self, dispersion: Tensor) -> "Quadratic":
        """The log-likelihood of data that count for less."""
        return Quadratic(self.information / dispersion, self.target / dispersion)

    def pooled(self, weights: Tensor) -> "Quadratic":
        """That of one w for all K problems, each of which counts with a weight."""
        return Quadratic(torch.tensordot(weights, self.information, 1)[None], (weights @ self.target)[None])


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Matrices (K, R, R) times vectors (K or 1, R)."""
    return (matrices @ vectors[..., None])[..., 0]


class Posterior:
    """The normal posterior under the prior Normal(0, C), where C is `prior` times each problem's `scale`.

    With A = (I + H C)^-1, it is Normal(C A g, C A).

    >>> one = torch.ones(1, 1, 1)
    >>> Posterior(Quadratic(information=3 * one, target=6 * one[0]), prior=one[0]).mean  # 3 values with the mean 2
    tensor([[1.5000]])
    """

    def __init__(self, data: Quadratic, prior: Tensor, scale: Tensor | None = None) -> None:
        self.data = data
        self.prior = prior
        self.scale = prior.new_ones(len(data.target)) if scale is None else scale
        self._information = data.information * self.scale[:, None, None]
        identity = torch.eye(len(prior), dtype=prior.dtype, device=prior.device)
        self.shrinkage = torch.linalg.inv_ex(identity + self._information @ prior).inverse
        self.residuals = times(self.shrinkage, data.target)  # C^-1 times the mean
        self.mean = self.scale[:, None] * self.residuals @ prior

    @cached_property
    def covariance(self) -> Tensor:
        """(K, R, R)."""
        return self.scale[:, None, None] * (self.prior @ self.shrinkage)

    def squared_sizes(self, factors: Tensor) -> Tensor:
        """How much the fit uses each column of factors (R, any), for each unit of its variance: (K, any)."""
        return self.scale[:, None] * (self.residuals @ factors).square()

    @cached_property
    def marginal_precision(self) -> Tensor:
        """(C + H^-1)^-1 = A H, times the scale: (K, R, R)."""
        return self.shrinkage @ self._information


def solve_bounded(mean: Tensor, covariance: Tensor, lowest: Tensor, pinned: Tensor) -> tuple[Tensor, Tensor]:
    """The likeliest weights (K, R) of normal distributions that are nowhere below `lowest`, and which rest there.

    An active-set method, starting from `pinned`. A weight is pinned by conditioning on a very precise observation of it
    at its bound. It then still ends a hair below the bound if the data press it down, and above if they would lift it.
    """
    identity = torch.eye(mean.shape[1], dtype=mean.dtype, device=mean.device)
    stiffness = PIN_STIFFNESS / covariance.diagonal(dim1=1, dim2=2).clamp(min=torch.finfo(mean.dtype).eps)
    shortfall = lowest.nan_to_num(neginf=0) - mean
    for turn in range(RELEASES + mean.shape[1]):
        pins = stiffness * pinned
        pull = torch.linalg.solve_ex(identity + pins[:, :, None] * covariance, (pins * shortfall)[..., None]).result
        weights = mean + (covariance @ pull)[..., 0]
        below = weights < lowest
        if turn >= RELEASES:
            below = below | pinned
        if not (below != pinned).any():
            break
        pinned = below
    return weights.maximum(lowest), pinned


@dataclass(frozen=True)
class VarianceComponents:
    """A prior covariance sum_m variance_m factor_m factor_m', whose M variances are learned from the data."""

    names: list[tuple[str, str]]  # each variance's kind and group
    factors: Tensor  # all side by side, (R, columns)
    membership: Tensor  # which variance each column has, (columns, M)
    typical: Tensor  # the prior mean of each log variance
    prior_precision: Tensor  # and its precision
    log_variances: Tensor
    degrees_of_freedom: Tensor  # how many of each component's directions the data determine

    @classmethod
    def of(cls, components: Sequence[Component], beliefs: Mapping[str, Belief], device: torch.device) -> Self:
        """The components that there is a belief for, at their typical sizes."""
        components = [component for component in components if component.kind in beliefs]
        keys = [(component.kind, component.group) for component in components]
        names = list(dict.fromkeys(keys))
        numbers = [names.index(key) for key in keys]
        widths = [component.factor.shape[1] for component in components]
        size, spread = np.array([beliefs[kind] for kind, _ in names]).T

        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float64, device=device)

        typical = tensor(2 * np.log(size))
        return cls(
            names=names,
            factors=tensor(np.hstack([component.factor for component in components])),
            membership=tensor(np.eye(len(names))[np.repeat(numbers, widths)]),
            typical=typical,
            prior_precision=tensor(2 * spread) ** -2,
            log_variances=typical,
            degrees_of_freedom=torch.zeros_like(typical),
        )

    @property
    def covariance(self) -> Tensor:
        """(R, R)."""
        return self.factors * (self.membership @ self.log_variances.exp()) @ self.factors.T

    def with_factor(self, kind: str, factor: Tensor) -> Self:
        """With another factor (R,) for a component that has one column. Without such a component, nothing changes."""
        if (kind, "") not in self.names:
            return self
        is_its_column = self.membership[:, self.names.index((kind, ""))] > 0
        return replace(self, factors=torch.where(is_its_column, factor[:, None], self.factors))

    def variance_of(self, kind: str) -> float:
        """The variance of the component of this kind that has no group."""
        return float(self.log_variances[self.names.index((kind, ""))].exp())

    def updated(self, posterior: Posterior, independent_share: float = 1.0) -> Self:
        """One step towards the variances' posterior mode (MacKay 1992; Wood and Fasiolo 2017).

        Without their prior, each is multiplied by the squared size that the fit gives its component, over the degrees
        of freedom that the component uses. `independent_share` discounts problems that are tied to one another.
        """
        variances = self.log_variances.exp()
        squared_size = variances * (posterior.squared_sizes(self.factors).sum(0) @ self.membership)
        traces = (posterior.marginal_precision.sum(0) @ self.factors * self.factors).sum(0) @ self.membership
        freedom = independent_share * variances * traces.clamp(min=0)
        excess = self.log_variances - self.typical
        # Student's tails on the prior: a variance that the data have pulled far from typical is held back less.
        precision = (STUDENT_FREEDOM + 1) / (STUDENT_FREEDOM / self.prior_precision + excess.square())
        up = squared_size / 2 + precision * (1 + (-excess).clamp(min=0))
        down = freedom / 2 + precision * (1 + excess.clamp(min=0))
        step = torch.where(self.prior_precision.isinf(), 0, (up / down).log())
        return replace(self, log_variances=self.log_variances + step, degrees_of_freedom=freedom)

    def updated_scales(self, posterior: Posterior) -> Tensor:
        """The same step for each problem's own factor on the covariance, which gives the prior Student's tails.

        A position that is unlike the others then gets a wide prior, and does not widen theirs.
        """
        variances = self.membership @ (self.log_variances.exp() * self.prior_precision.isfinite())
        squared_size = posterior.squared_sizes(self.factors) @ variances
        freedom = posterior.marginal_precision.flatten(1) @ (self.factors * variances @ self.factors.T).flatten()
        return (STUDENT_FREEDOM + posterior.scale * squared_size) / (STUDENT_FREEDOM + freedom.clamp(min=0))

    @property
    def _standard_error(self) -> Tensor:
        """Of each log variance, whose posterior is taken to be normal."""
        return (self.degrees_of_freedom / 2 + self.prior_precision) ** -0.5

    def perturbed(self, normal: Tensor) -> Self:
        """Variances that the data allow as well, drawn by standard normal numbers."""
        return replace(self, log_variances=self.log_variances + self._standard_error * normal)

    def expected(self) -> Self:
        """The variances' posterior means. Where the data say little, these lie well above the modes."""
        return replace(self, log_variances=self.log_variances + self._standard_error**2 / 2)
