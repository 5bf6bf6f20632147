"""The networks g_i: how the other covariates are distributed, given c_i (section 3.4, Eq. 7, Fig. S.5).

    p(c | c_i) = Normal(g_i^m(c_i), g_i^v(c_i))

g_i^v is a full covariance matrix. Eq. 7 says that any two covariates then follow the normal distribution of their two
entries of the mean, and their 2 x 2 block of the covariance. `sample` draws all covariates together, so each pair of
its columns is a draw from Eq. 7. `nll` uses the same fact to leave out a row's empty cells.

Ours: g_i models the other N - 1 covariates, since c_i given itself has no variance. And categories, which the paper
lacks, get a softmax each. On a first reading, take `self.categorical` to be empty.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from lucid.atlas.columns import Column
from lucid.atlas.paper.networks import DEFAULT_SIZES, Monotone, Sizes, mlp, network_input

# The gain of `Monotone` at the start; it is learned from there. A monotone mean starts with about this slope, which for
# standardised covariates is that of a perfect correlation. Ours: section S.3 bounds a free mean's slope by 1. Here the
# bound starts at 16, which leaves room for steep ties, and the mean starts with a random slope of about 1 in size.
MONOTONE_GAIN = 1.0
FREE_GAIN = 16.0
TINY_PROBABILITY = 1e-12  # keeps a logarithm finite


class Conditional(NamedTuple):
    """p(c | c_i) at n values of c_i. The d numeric covariates have the covariance g_i^v = factor @ factor.T."""

    mean: Tensor  # g_i^m, (n, d)
    factor: Tensor  # lower triangular, (n, d, d)
    probabilities: list[Tensor]  # (n, levels) for each categorical covariate


class Guess(NamedTuple):
    """What g_i expects of each covariate, as (n, N)."""

    value: Tensor  # a mean, or the likeliest category
    uncertainty: Tensor  # a variance, or the chance that the category is wrong. Infinite for c_i itself


class Dependence(nn.Module):
    """g_i. `signs[k]` is a monotonic prior on the mean of c_k: height, say, rises with age."""

    numeric: Tensor  # the numbers k of the numeric covariates other than i

    def __init__(self, columns: Sequence[Column], i: int, signs: Sequence[int], sizes: Sizes = DEFAULT_SIZES) -> None:
        super().__init__()
        self.columns = list(columns)
        self.i = i
        self.std_floor = sizes.dependence_std_floor
        others = [k for k in range(len(columns)) if k != i]
        numeric = [k for k in others if not columns[k].levels]
        self.register_buffer("numeric", torch.tensor(numeric, dtype=torch.long), persistent=False)
        self.categorical = [k for k in others if columns[k].levels]
        self.n_levels = [columns[k].width for k in self.categorical]

        inputs = columns[i].width
        priors = [signs[k] for k in numeric]
        gains = [MONOTONE_GAIN if sign else FREE_GAIN for sign in priors]
        self.mean = Monotone(inputs, priors, gains, sizes.hidden_units) if numeric else None
        self.factor_and_logits = mlp(inputs, len(numeric) ** 2 + sum(self.n_levels), sizes.hidden_units)
        # Each category shifts the numeric covariates' mean, so that sex and height stay related at a given age.
        self.shift = nn.Parameter(torch.zeros(sum(self.n_levels), len(numeric)))

    def forward(self, c_i: Tensor) -> Conditional:
        """p(c | c_i) for values (n,)."""
        inputs = network_input(self.columns[self.i], c_i)
        d = len(self.numeric)
        entries, *logits = self.factor_and_logits(inputs).split([d * d, *self.n_levels], dim=1)
        # Any lower triangle with a positive diagonal is the Cholesky factor of a covariance matrix.
        square = entries.reshape(len(inputs), d, d)
        below_diagonal = square.tril(-1)
        diagonal = softplus(square.diagonal(dim1=1, dim2=2)) + self.std_floor
        factor = below_diagonal + torch.diag_embed(diagonal)
        mean = inputs[:, :0] if self.mean is None else self.mean(inputs)
        return Conditional(mean, factor, [part.softmax(1) for part in logits])

    def nll(self, c: Tensor) -> Tensor:
        """The loss of g_i for rows (n, N): the negative log density of the cells that are not empty, given c_i.

        Under an empty category the numbers' density is really a mixture, which one normal distribution stands in for.
        """
        conditional = self(c[:, self.i])
        target = c[:, self.numeric]
        observed = target.isfinite().to(c.dtype)
        residual = observed * (target.nan_to_num() - self._mean_given_categories(conditional, c))
        nll = _normal_nll(residual, conditional.factor, observed)
        for k, probabilities in zip(self.categorical, conditional.probabilities, strict=True):
            one_hot = network_input(self.columns[k], c[:, k])
            nll = nll - (one_hot * (probabilities + TINY_PROBABILITY).log()).sum(1)
        return nll

    def sample(self, c_i: Tensor, normal: Tensor) -> Tensor:
        """Draw covariates (n, N) from p(c | c_i), as mean + factor @ normal for standard normal numbers (n, N)."""
        conditional = self(c_i)
        c = torch.empty_like(normal)
        c[:, self.i] = c_i
        for k, probabilities in zip(self.categorical, conditional.probabilities, strict=True):
            uniform = torch.special.ndtr(normal[:, k, None])
            c[:, k] = (uniform > probabilities.cumsum(1)[:, :-1]).sum(1)
        noise = conditional.factor @ normal[:, self.numeric, None]
        c[:, self.numeric] = self._mean_given_categories(conditional, c) + noise[:, :, 0]
        return c

    def guess(self, c_i: Tensor) -> Guess:
        """The best guess of each other covariate, and its uncertainty: g_i^m and the diagonal of g_i^v."""
        conditional = self(c_i)
        value = c_i.new_zeros(len(c_i), len(self.columns))
        uncertainty = torch.full_like(value, math.inf)
        variance = (conditional.factor**2).sum(2)
        for k, probabilities, shift in zip(self.categorical, conditional.probabilities, self._shifts(), strict=True):
            value[:, k] = probabilities.argmax(1)
            uncertainty[:, k] = 1 - probabilities.amax(1)
            # The category is unknown too, so the variance of its shift adds.
            variance = variance + probabilities @ shift**2 - (probabilities @ shift) ** 2
        value[:, self.numeric] = conditional.mean
        uncertainty[:, self.numeric] = variance
        return Guess(value, uncertainty)

    def _shifts(self) -> Sequence[Tensor]:
        """For each categorical covariate, its levels' shifts of the numeric ones: (levels, d)."""
        return self.shift.split(self.n_levels) if self.categorical else ()

    def _mean_given_categories(self, conditional: Conditional, c: Tensor) -> Tensor:
        """The numeric covariates' mean, given the categories in c. Shifts average to 0, so a monotone mean stays so."""
        mean = conditional.mean
        for k, probabilities, shift in zip(self.categorical, conditional.probabilities, self._shifts(), strict=True):
            centred_one_hot = network_input(self.columns[k], c[:, k]) - probabilities
            observed = c[:, k, None].isfinite()
            mean = mean + (centred_one_hot * observed) @ shift
        return mean


def _normal_nll(residual: Tensor, factor: Tensor, observed: Tensor) -> Tensor:
    """The negative log density (n,) of the `observed` entries of residuals (n, d) with covariance factor @ factor.T.

    An empty entry gets a residual of 0, a variance of 1 and no covariance, so it adds nothing. That lets rows with
    different empty cells share one batch.
    """
    observed_factor = (observed[:, :, None] * factor).double()  # single precision fails where covariates are tied
    covariance = observed_factor @ observed_factor.mT + torch.diag_embed(1 - observed)
    cholesky = torch.linalg.cholesky_ex(covariance).L.to(residual.dtype)  # the _ex form doesn't wait for a GPU
    whitened = torch.linalg.solve_triangular(cholesky, residual[:, :, None], upper=False)[:, :, 0]
    half_squares = 0.5 * whitened**2
    log_std = cholesky.diagonal(dim1=1, dim2=2).log()
    return (half_squares + log_std + 0.5 * math.log(2 * math.pi) * observed).sum(1)
