"""The dependence networks g_i of the paper (section 3.4, Fig. S.5)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from lucid.atlas.columns import Column
from lucid.atlas.paper.networks import Monotone, mlp, network_input

STD_FLOOR = 0.03  # keeps the likelihood finite when one covariate determines another


class Dependence(nn.Module):
    """g_i: the distribution of the other N - 1 covariates, given c_i.

    The numeric ones are jointly normal with full covariance. Each categorical one has a softmax, and
    shifts the normal's mean, so that sex and height stay related at a given age.
    """

    numeric: Tensor

    def __init__(self, columns: Sequence[Column], i: int, signs: Sequence[int]) -> None:
        super().__init__()
        self.columns, self.i = list(columns), i
        numeric = [k for k, column in enumerate(columns) if k != i and not column.levels]
        self.labelled = [k for k, column in enumerate(columns) if k != i and column.levels]
        self.widths = [columns[k].width for k in self.labelled]
        self.register_buffer("numeric", torch.tensor(numeric, dtype=torch.long), persistent=False)
        priors = [signs[k] for k in numeric]
        # A free mean starts flat and needs room for steep slopes; a monotone one starts at the slope of its gain.
        gains = [1.0 if sign else 16.0 for sign in priors]
        self.mean = Monotone(columns[i].width, priors, gains) if numeric else None
        self.rest = mlp(columns[i].width, len(numeric) ** 2 + sum(self.widths))
        self.shift = nn.Parameter(torch.zeros(sum(self.widths), len(numeric)))

    def forward(self, given: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The mean (n, d), a Cholesky factor (n, d, d) and each category's probabilities (n, levels)."""
        u, d = network_input(self.columns[self.i], given), len(self.numeric)
        square, *logits = self.rest(u).split([d * d, *self.widths], dim=1)
        square = square.reshape(len(u), d, d)
        factor = square.tril(-1) + torch.diag_embed(softplus(square.diagonal(dim1=1, dim2=2)) + STD_FLOOR)
        return self.mean(u) if self.mean else u[:, :0], factor, [part.softmax(1) for part in logits]

    def _shifted(self, mean: Tensor, shares: list[Tensor], c: Tensor) -> Tensor:
        """The mean, given the categories in c. The shift averages to zero, so a monotone mean stays so."""
        for k, share, shift in zip(self.labelled, shares, self.shift.split(self.widths or 1), strict=False):
            surprise = network_input(self.columns[k], c[:, k]) - share
            mean = mean + (surprise * c[:, k, None].isfinite()) @ shift
        return mean

    def nll(self, c: Tensor) -> Tensor:
        """Each row's negative log density of what it has, given its c_i. Empty cells are integrated out."""
        mean, factor, shares = self(c[:, self.i])
        target = c[:, self.numeric]
        seen = target.isfinite().to(c.dtype)
        gap = seen * (target.nan_to_num() - self._shifted(mean, shares, c))
        factor = (seen[:, :, None] * factor).double()
        root = torch.linalg.cholesky_ex(factor @ factor.mT + torch.diag_embed(1 - seen)).L.to(c.dtype)
        white = torch.linalg.solve_triangular(root, gap[:, :, None], upper=False)[:, :, 0]
        nll = (0.5 * white**2 + root.diagonal(dim1=1, dim2=2).log() + 0.5 * math.log(2 * math.pi) * seen).sum(1)
        for k, share in zip(self.labelled, shares, strict=True):
            nll = nll - (network_input(self.columns[k], c[:, k]) * (share + 1e-12).log()).sum(1)
        return nll

    def sample(self, given: Tensor, normal: Tensor) -> Tensor:
        """Turn standard normal numbers (n, N) into covariates (n, N) with c_i as given."""
        mean, factor, shares = self(given)
        c = torch.empty_like(normal)
        c[:, self.i] = given
        for k, share in zip(self.labelled, shares, strict=True):
            c[:, k] = (torch.special.ndtr(normal[:, k, None]) > share.cumsum(1)[:, :-1]).sum(1)
        c[:, self.numeric] = self._shifted(mean, shares, c) + (factor @ normal[:, self.numeric, None])[:, :, 0]
        return c

    def guess(self, given: Tensor) -> tuple[Tensor, Tensor]:
        """The best guess (n, N) of each other covariate and its doubt: a variance, or a chance of error."""
        mean, factor, shares = self(given)
        guess = given.new_zeros(len(given), len(self.columns))
        doubt = torch.full_like(guess, math.inf)
        variance = (factor**2).sum(2)
        for k, share, shift in zip(self.labelled, shares, self.shift.split(self.widths or 1), strict=False):
            guess[:, k], doubt[:, k] = share.argmax(1), 1 - share.amax(1)
            variance = variance + share @ shift**2 - (share @ shift) ** 2
        guess[:, self.numeric], doubt[:, self.numeric] = mean, variance
        return guess, doubt
