"""A row's log-likelihood on the family's scale, with its scores and information. This is `Family` in torch."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from lucid.atlas.family import SHAPE_NODES, normal_quadrature

STEP = 1e-6  # of the finite differences; double precision leaves them an error of about this size too
ROWS_AT_ONCE = 2**15  # on a CPU, a batch of rows then stays in the cache
LEAST_INFORMATION = 0.05  # of a row in a pile, as a share of a measured row's; keeps the steps finite
# The shapes that the information is tabulated for, which hold all that a predictor can give.
TABLE_SKEW = 1.5
TABLE_LOG_TAIL = 1.25
TABLE_POINTS = 41


class Parameters(NamedTuple):
    """Each row's distribution. A skew and log tail that all rows share are single numbers, and None is normal."""

    location: Tensor
    log_scale: Tensor
    skew: Tensor | None = None
    log_tail: Tensor | None = None

    def batch(self, rows: slice) -> "Parameters":
        """Those of some rows."""
        by_row = {name: part[rows] for name, part in self._asdict().items() if part is not None and part.ndim}
        return self._replace(**by_row)


def _sinh(x: Tensor) -> Tensor:
    """torch's own hyperbolic functions are several times slower on a CPU."""
    growth = x.exp()
    return (growth - 1 / growth) / 2


def _cosh(x: Tensor) -> Tensor:
    growth = x.exp()
    return (growth + 1 / growth) / 2


@dataclass(frozen=True)
class Likelihood:
    """Sinh-arcsinh residuals. With `about_median`, the location is the median and not the mean (see `Family`)."""

    about_median: bool

    def standardisation(self, skew: Tensor, tail: Tensor) -> tuple[Tensor, Tensor]:
        """The centre and width that turn a residual e into Jones and Pewsey's s = centre + width * e."""
        if self.about_median:
            return _sinh(skew / tail), _cosh(skew / tail) * _sinh(math.asinh(1) / tail)
        nodes, weights = (torch.tensor(part, device=skew.device) for part in normal_quadrature(SHAPE_NODES))
        s = _sinh((nodes.asinh() + skew[..., None]) / tail[..., None])
        mean = s @ weights
        return mean, ((s - mean[..., None]).square() @ weights).sqrt()

    def z_and_log_slope(self, u: Tensor, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """The z-score of u, and the logarithm of dz / du."""
        location, log_scale, skew, log_tail = parameters
        e = (u - location) / log_scale.exp()
        if skew is None or log_tail is None:
            return e, -log_scale
        tail = log_tail.exp()
        centre, width = self.standardisation(skew, tail)
        s = centre + width * e
        hypotenuse = (1 + s * s).sqrt()
        arcsinh = (s.abs() + hypotenuse).log().copysign(s)
        growth = (tail * arcsinh - skew).exp()
        z = (growth - 1 / growth) / 2
        return z, ((growth - z) * tail * width / hypotenuse).log() - log_scale

    def log_density(self, u: Tensor, side: Tensor | None, parameters: Parameters) -> Tensor:
        """Each row's log-likelihood. `side` is -1 or +1 where the response is only known to lie below or above u."""
        z, log_slope = self.z_and_log_slope(u, parameters)
        log_density = log_slope - (z * z + math.log(2 * math.pi)) / 2
        if side is None:
            return log_density
        return torch.where(side == 0, log_density, torch.special.log_ndtr(-side * z))

    def _difference(self, name: str, u: Tensor, side: Tensor | None, parameters: Parameters) -> Tensor:
        step = STEP * parameters.log_scale.exp() if name == "location" else STEP
        moved = parameters._replace(**{name: getattr(parameters, name) + step})
        return (self.log_density(u, side, moved) - self.log_density(u, side, parameters)) / step

    def score(self, name: str, u: Tensor, side: Tensor | None, parameters: Parameters) -> Tensor:
        """The derivative of each row's log-likelihood in one parameter.

        A finite difference costs no more than automatic differentiation, and also gives each row's own derivative in
        a parameter that all rows share.
        """
        size = ROWS_AT_ONCE if u.device.type == "cpu" else len(u)
        scores = []
        for start in range(0, len(u), size):
            rows = slice(start, start + size)
            scores.append(self._difference(name, u[rows], None if side is None else side[rows], parameters.batch(rows)))
        return torch.cat(scores)

    def score_and_information(
        self, name: str, u: Tensor, side: Tensor | None, parameters: Parameters
    ) -> tuple[Tensor, Tensor]:
        """Both, for each row. One in a pile says less than a measured one, and little if it was expected there."""
        information = self.information(name, parameters)
        if side is not None:
            z, _ = self.z_and_log_slope(u, parameters)
            surprise = torch.special.ndtr(side * z).sqrt().clamp(min=LEAST_INFORMATION)
            information = information * torch.where(side == 0, 1, surprise)
        return self.score(name, u, side, parameters), information

    def information(self, name: str, parameters: Parameters) -> Tensor:
        """Each row's expected squared score (Fisher's information), from a table over the shapes."""
        table = _information_table(self, name).to(parameters.location.device)
        middle = TABLE_POINTS // 2
        if parameters.skew is None or parameters.log_tail is None:
            information = table[middle, middle]
        else:
            i = (middle * (1 + parameters.skew / TABLE_SKEW)).round().long()
            j = (middle * (1 + parameters.log_tail / TABLE_LOG_TAIL)).round().long()
            information = table[i, j]
        if name == "location":
            return information * (-2 * parameters.log_scale).exp()
        return information.expand_as(parameters.location)


@cache
def _information_table(likelihood: Likelihood, name: str) -> Tensor:
    """The expected squared score at a scale of 1, by skew and log tail."""
    steps = torch.linspace(-1, 1, TABLE_POINTS, dtype=torch.float64)
    skew = TABLE_SKEW * steps[:, None, None].expand(-1, TABLE_POINTS, 1)
    log_tail = TABLE_LOG_TAIL * steps[None, :, None].expand(TABLE_POINTS, -1, 1)
    z, weights = (torch.tensor(part) for part in normal_quadrature(SHAPE_NODES))
    centre, width = likelihood.standardisation(skew, log_tail.exp())
    u = (_sinh((z.asinh() + skew) / log_tail.exp()) - centre) / width
    zero = torch.zeros((), dtype=torch.float64)
    return likelihood._difference(name, u, None, Parameters(zero, zero, skew, log_tail)).square() @ weights
