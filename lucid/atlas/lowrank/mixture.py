"""The joint distribution of the covariates in the default architecture, from which any can be drawn given any others.

Numbers become normal scores of their ranks, so draws that are mapped back can't leave the support. The scores follow
a mixture of normal distributions. Categories, and numbers with few values, have their own shares in each component.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr, ndtri, softmax

from lucid.atlas.columns import Column

# A smooth curve through a few quantiles maps values to scores. All quantiles would copy the sample's jitter into
# every marginal. It is stored finely enough to be read by straight lines.
RANK_KNOTS = 13
RANK_POINTS = 385
END_MARGIN = 0.5  # how far beyond the outermost quantiles' scores the smallest and largest value are put
JITTER = 1e-10  # a known covariate has no variance left, and a Cholesky factor needs some


class RankCurve(NamedTuple):
    """A numeric covariate's values in rising order, and their normal scores."""

    values: NDArray
    scores: NDArray

    @classmethod
    def of(cls, column: Column) -> Self:
        """The curve of a column's training distribution."""
        values = np.array(column.values)
        shares = np.array(column.shares)
        scores = ndtri(np.cumsum(shares) - shares / 2)
        if column.discrete:
            return cls(values, scores)
        lowest = scores[0] - END_MARGIN
        highest = scores[-1] + END_MARGIN
        knots = np.linspace(lowest, highest, RANK_KNOTS)
        quantiles = np.r_[column.low, np.interp(knots[1:-1], scores, values), column.high]
        fine_scores = np.linspace(lowest, highest, RANK_POINTS)
        return cls(PchipInterpolator(knots, quantiles)(fine_scores), fine_scores)

    def to_scores(self, values: NDArray) -> NDArray:
        """A value that many people share gets the mean of its scores."""
        distinct, group = np.unique(self.values, return_inverse=True)
        mean_scores = np.bincount(group, self.scores) / np.bincount(group)
        return np.interp(values, distinct, mean_scores)

    def to_values(self, scores: NDArray) -> NDArray:
        """The inverse of `to_scores`."""
        return np.interp(scores, self.scores, self.values)


class Encoded(NamedTuple):
    """Covariates as the mixture sees them."""

    scores: NDArray  # (n, d) of the numeric covariates, NaN where empty
    indicators: NDArray  # (n, levels) of all the categorical ones, zero where empty


@dataclass(frozen=True, eq=False)
class Encoding:
    """How covariates become normal scores and indicators. Those without a rank curve are categorical."""

    columns: Sequence[Column]
    curves: dict[int, RankCurve]  # by the covariate's number

    @classmethod
    def of(cls, columns: Sequence[Column]) -> Self:
        """The encoding of these training columns."""
        curves = {k: RankCurve.of(column) for k, column in enumerate(columns) if not column.has_few_values}
        return cls(columns, curves)

    @cached_property
    def numeric(self) -> list[int]:
        """The covariates that have scores."""
        return sorted(self.curves)

    @cached_property
    def categorical(self) -> list[int]:
        """The covariates that have indicators."""
        return [k for k in range(len(self.columns)) if k not in self.curves]

    @cached_property
    def covariate_of_indicator(self) -> NDArray:
        """Which covariate each indicator belongs to."""
        counts = [len(self.columns[k].values) for k in self.categorical]
        return np.repeat(self.categorical, counts).astype(int)

    def __call__(self, c: NDArray) -> Encoded:
        """Encode covariates (n, N)."""
        scores = np.empty((len(c), len(self.numeric)))
        for j, k in enumerate(self.numeric):
            scores[:, j] = self.curves[k].to_scores(c[:, k])
        indicators = [np.empty((len(c), 0))]
        for k in self.categorical:
            cells = c[:, k, None]
            indicators.append((self.columns[k].snap(cells) == self.columns[k].values) & ~np.isnan(cells))
        return Encoded(scores, np.hstack(indicators))


class Components(NamedTuple):
    """The parameters of K components."""

    weights: NDArray  # (K,)
    means: NDArray  # (K, d)
    covariances: NDArray  # (K, d, d)
    shares: NDArray  # (K, levels)


class Posterior(NamedTuple):
    """What each component says of n rows that have the same empty scores."""

    rows: NDArray  # (n,)
    log_joint: NDArray  # of the component and the row's known cells, up to a constant: (n, K)
    means: NDArray  # of all the scores, given the known ones: (K, n, d)
    covariances: NDArray  # (K, d, d)


def posteriors(components: Components, encoded: Encoded) -> Iterator[Posterior]:
    """Condition each component's normal distribution on the known scores, for one pattern of empty ones at a time.

    With the known scores o:  mean + S[:, o] S[o, o]^-1 (scores[o] - mean[o]),  and  S - S[:, o] S[o, o]^-1 S[o, :].
    """
    means = components.means[:, None]
    covariances = components.covariances
    log_prior = np.log(components.weights) + encoded.indicators @ np.log(components.shares).T
    is_known = np.isfinite(encoded.scores)
    # One number a pattern, which sorts much faster than rows do. No two sums of these irrational roots are equal.
    patterns = is_known @ np.sqrt(np.arange(is_known.shape[1]) + np.pi)
    for pattern in np.unique(patterns):
        rows = np.flatnonzero(patterns == pattern)
        known = is_known[rows[0]]
        known_covariances = covariances[:, known][:, :, known]
        precision = np.linalg.inv(known_covariances)
        residual = encoded.scores[rows][:, known] - means[:, :, known]
        mahalanobis = np.sum(residual @ precision * residual, axis=2)
        log_determinant = np.linalg.slogdet(known_covariances)[1]
        slopes = precision @ covariances[:, known]
        yield Posterior(
            rows=rows,
            log_joint=log_prior[rows] - 0.5 * (mahalanobis + log_determinant[:, None]).T,
            means=means + residual @ slopes,
            covariances=covariances - covariances[:, :, known] @ slopes,
        )


def _choose(probabilities: NDArray, normal: NDArray) -> NDArray:
    """Turn standard normal numbers (...) into choices among options with these probabilities (..., options)."""
    edges = probabilities.cumsum(-1)[..., :-1]
    return (ndtr(normal)[..., None] > edges).sum(-1)


@dataclass(frozen=True, eq=False)
class Mixture:
    """p(c) = sum_K weight * Normal(scores | mean, covariance) * the product of the categories' shares."""

    encoding: Encoding
    components: Components

    def sample(self, c: NDArray, normal: NDArray) -> NDArray:
        """Fill the empty cells of c (n, N) in L ways, (n, L, N), from standard normal numbers (n or 1, L, N + 1).

        The last of the numbers chooses the component, and the others belong to one covariate each.
        """
        encoding = self.encoding
        normal = np.broadcast_to(normal, (len(c), *normal.shape[1:]))
        component, scores = self._sample_scores(c, normal)
        draws = np.empty((*component.shape, c.shape[1]))
        for j, k in enumerate(encoding.numeric):
            draws[..., k] = encoding.columns[k].snap(encoding.curves[k].to_values(scores[..., j]))
        for k in encoding.categorical:
            shares = self.components.shares[:, encoding.covariate_of_indicator == k]
            level = _choose(shares[component], normal[..., k])
            draws[..., k] = np.array(encoding.columns[k].values)[level]
        return np.where(np.isnan(c)[:, None], draws, c[:, None])

    def _sample_scores(self, c: NDArray, normal: NDArray) -> tuple[NDArray, NDArray]:
        """Each draw's component (n, L), and its normal scores (n, L, d)."""
        numeric = self.encoding.numeric
        component = np.empty(normal.shape[:2], dtype=int)
        scores = np.empty((*normal.shape[:2], len(numeric)))
        for posterior in posteriors(self.components, self.encoding(c)):
            rows = posterior.rows
            probabilities = softmax(posterior.log_joint, axis=1)
            chosen = _choose(probabilities[:, None], normal[rows, :, -1])
            factors = np.linalg.cholesky(posterior.covariances + JITTER * np.eye(len(numeric)))
            noise = np.einsum("nlij,nlj->nli", factors[chosen], normal[rows][:, :, numeric])
            component[rows] = chosen
            scores[rows] = posterior.means[chosen, np.arange(len(rows))[:, None]] + noise
        return component, scores
