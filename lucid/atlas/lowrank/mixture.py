"""The joint distribution of the covariates in the default architecture, from which any can be drawn given any others.

Numbers become normal scores of their ranks, so draws that are mapped back can't leave the support. The scores follow
a mixture of normal distributions. Categories, and numbers with few values, have their own shares in each component.
It is fitted by EM with empty cells, which are assumed to be missing at random.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator
from scipy.special import logsumexp, ndtr, ndtri, softmax

from lucid.atlas.columns import Column

FEW = 8
COMPONENTS = (1, 2, 3, 5, 8, 12)
MOST_SCANS = 3000


def _ranks(column: Column) -> tuple[NDArray, NDArray]:
    """Values, and their normal scores."""
    values, shares = np.array(column.values), np.array(column.shares)
    scores = ndtri(np.cumsum(shares) - shares / 2)
    if column.discrete:
        return values, scores
    # A smooth curve through a few quantiles. All of them would copy the sample's jitter into every marginal.
    knots, fine = (np.linspace(scores[0] - 0.5, scores[-1] + 0.5, count) for count in (13, 385))
    quantiles = np.r_[column.low, np.interp(knots[1:-1], scores, values), column.high]
    return PchipInterpolator(knots, quantiles)(fine), fine


class Mixture:
    """`state` holds weights (K,), means (K, d), covariances (K, d, d) and shares (K, levels)."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.few = [k for k, c in enumerate(columns) if c.levels or (c.discrete and len(c.values) <= FEW)]
        self.numeric = [k for k in range(len(columns)) if k not in self.few]
        self.owner = np.repeat(self.few, [len(columns[k].values) for k in self.few])
        self.ranks = [_ranks(columns[k]) for k in self.numeric]
        self.state: dict[str, NDArray] = {}

    def encode(self, c: NDArray) -> tuple[NDArray, NDArray]:
        """Normal scores (n, d), NaN where empty, and indicators (n, levels), all zero where empty."""
        scores, indicators = np.empty((len(c), len(self.numeric))), [np.empty((len(c), 0))]
        for j, k in enumerate(self.numeric):
            values, ranks = self.ranks[j]
            distinct, tie = np.unique(values, return_inverse=True)
            scores[:, j] = np.interp(c[:, k], distinct, np.bincount(tie, ranks) / np.bincount(tie))
        for k in self.few:
            indicators.append(
                (self.columns[k].snap(c[:, k, None]) == self.columns[k].values) & ~np.isnan(c[:, k, None])
            )
        return scores, np.hstack(indicators)

    def _given(self, scores: NDArray, indicators: NDArray) -> Iterator[tuple[NDArray, NDArray, NDArray, NDArray]]:
        """For each pattern of empty scores: its rows, and by component their log joint, mean and covariance."""
        means, covariances = self.state["means"], self.state["covariances"]
        known = np.isfinite(scores)
        prior = np.log(self.state["weights"]) + indicators @ np.log(self.state["shares"]).T
        pattern = known @ np.sqrt(np.arange(known.shape[1]) + np.pi)  # one number a pattern
        for value in np.unique(pattern):
            rows = np.flatnonzero(pattern == value)
            seen = known[rows[0]]
            block = covariances[:, seen][:, :, seen]
            precision, gap = np.linalg.inv(block), scores[rows][:, seen] - means[:, None, seen]
            distance, slopes = np.sum(gap @ precision * gap, axis=2), precision @ covariances[:, seen]
            joint = prior[rows] - 0.5 * (distance + np.linalg.slogdet(block)[1][:, None]).T
            yield rows, joint, means[:, None] + gap @ slopes, covariances - covariances[:, :, seen] @ slopes

    def _em(self, c: NDArray, count: int, overall: NDArray) -> float:
        """Fit `count` components, each shrunk a little towards the `overall` covariance. Returns the AIC."""
        scores, indicators = self.encode(c)
        (n, d), filled = scores.shape, np.nan_to_num(scores)
        typical = np.concatenate([[], *(self.columns[k].shares for k in self.few)])
        # Start from slices along the first principal axis, which needs no random numbers.
        joined = np.c_[filled, 2 * (indicators - typical * np.isfinite(c[:, self.owner.astype(int)]))]
        axis = np.linalg.eigh(joined.T @ joined)[1][:, -1]
        order = np.argsort(np.argsort(np.round(joined @ axis * np.sign(axis.sum()), 9), kind="stable"))
        belief = 0.98 * (order[:, None] * count // n == np.arange(count)) + 0.02 / count
        expected, unsure = np.tile(filled, (count, 1, 1)), np.zeros((count, d, d))
        # Tied values stand for a stretch of scores. Its variance keeps a component from collapsing onto one value.
        ties = np.diag(1e-5 + 4 * np.array([np.sum(np.power(self.columns[k].shares, 3)) for k in self.numeric]) / 12)
        likelihood = -np.inf
        for _ in range(40):
            size = belief.sum(0) + 1e-9
            means = np.einsum("nk,knd->kd", belief, expected) / size[:, None]
            gap = expected - means[:, None]
            scatter = (gap * belief.T[:, :, None]).transpose(0, 2, 1) @ gap + unsure + 2 * overall
            shares = belief.T @ indicators + 0.5 * typical
            self.state = {
                "weights": size / n,
                "means": means,
                "covariances": scatter / (size[:, None, None] + 2) + ties,
                "shares": shares / (shares @ (self.owner[:, None] == self.owner)),
            }
            before, likelihood, unsure = likelihood, 0.0, np.zeros((count, d, d))
            for rows, joint, expected[:, rows], covariance in self._given(scores, indicators):
                total = logsumexp(joint, axis=1, keepdims=True)
                belief[rows], likelihood = np.exp(joint - total), likelihood + total.sum()
                unsure += belief[rows].sum(0)[:, None, None] * covariance
            if abs(likelihood - before) < 2e-4 * n:
                break
        return 2 * count * (1 + d * (d + 3) / 2 + len(self.owner) - len(self.few)) - 2 * likelihood

    def fit(self, c: NDArray) -> None:
        """Add components for as long as Akaike's criterion improves."""
        c, d = c[:: len(c) // MOST_SCANS + 1], len(self.numeric)
        if not self.columns:
            return
        best, state = self._em(c, 1, 1e-3 * np.eye(d)), self.state
        overall = state["covariances"][0]
        for count in (count for count in COMPONENTS[1:] if 15 * count <= len(c) and len(self.columns) > 1):
            if (criterion := self._em(c, count, overall / count)) < best:
                best, state = criterion, self.state
            elif count > 2:
                break
        self.state = state

    def sample(self, c: NDArray, normal: NDArray) -> NDArray:
        """Fill the empty cells of c (n, N) in L ways, (n, L, N), from standard normal numbers (n or 1, L, N + 1)."""
        normal = np.broadcast_to(normal, (len(c), *normal.shape[1:]))
        draws, scores = np.empty((*normal.shape[:2], c.shape[1])), np.empty((*normal.shape[:2], len(self.numeric)))
        component = np.empty(normal.shape[:2], dtype=int)
        for rows, joint, mean, covariance in self._given(*self.encode(c)):
            belief = softmax(joint, axis=1)
            chosen = (ndtr(normal[rows, :, -1, None]) > belief.cumsum(1)[:, None, :-1]).sum(2)
            roots = np.linalg.cholesky(covariance + 1e-10 * np.eye(len(self.numeric)))
            noise = np.einsum("nlij,nlj->nli", roots[chosen], normal[rows][:, :, self.numeric])
            component[rows], scores[rows] = chosen, mean[chosen, np.arange(len(rows))[:, None]] + noise
        for j, k in enumerate(self.numeric):
            draws[..., k] = self.columns[k].snap(np.interp(scores[..., j], *self.ranks[j][::-1]))
        for k in self.few:
            edges = self.state["shares"][:, self.owner == k].cumsum(1)[:, :-1]
            draws[..., k] = np.array(self.columns[k].values)[(ndtr(normal[..., k, None]) > edges[component]).sum(2)]
        return np.where(np.isnan(c)[:, None], draws, c[:, None])
