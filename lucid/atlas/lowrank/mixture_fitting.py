"""Fit the covariates' mixture by expectation-maximisation. Empty cells are assumed to be missing at random."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from lucid.atlas.lowrank.mixture import Components, Encoded, Encoding, Mixture, posteriors

COMPONENT_COUNTS = (2, 3, 5, 8, 12)  # tried in turn after one, each about half as many again
SCANS_PER_COMPONENT = 15  # at least, to estimate its covariance
MAX_SCANS = 3000  # more would cost time, and change little
MAX_ITERATIONS = 40
TOLERANCE = 2e-4  # nats a scan

# Weak priors, so that a small component stays sensible: it is given two scans with a typical covariance, and half a
# scan with the typical categories.
COVARIANCE_PRIOR_SCANS = 2
SHARES_PRIOR_SCANS = 0.5
FIRST_PRIOR_VARIANCE = 1e-3  # the typical covariance before there is any fit: next to nothing
MIN_VARIANCE = 1e-5
TINY_SIZE = 1e-9  # an empty component divides by this
INITIAL_OVERLAP = 0.02  # the share of a scan that starts spread over all components
INDICATOR_SCALE = 2  # gives the indicator of an even split a variance of 1, as a score has
SCORES_PER_SHARE_SQUARED = 4  # a value with the share p spans about 2p of the normal scores
PROJECTION_DIGITS = 9  # equal scans must tie on every processor


class Expectation(NamedTuple):
    """What the E step knows of the hidden parts of n scans."""

    responsibilities: NDArray  # each component's probability: (n, K)
    scores: NDArray  # with the empty ones at their expectation under each component: (K, n, d)
    covariances: NDArray  # of the empty scores, summed over the scans by responsibility: (K, d, d)
    log_likelihood: float


def _typical_shares(encoding: Encoding) -> NDArray:
    return np.concatenate([[], *(encoding.columns[k].shares for k in encoding.categorical)])


def _tie_variances(encoding: Encoding) -> NDArray:
    """Tied values stand for a stretch of scores. Its variance keeps a component from collapsing onto one value.

    A uniform stretch of width w has the variance w^2 / 12, which is averaged over the values by their shares.
    """
    cubed_shares = np.array([np.sum(np.power(encoding.columns[k].shares, 3)) for k in encoding.numeric])
    return np.diag(MIN_VARIANCE + SCORES_PER_SHARE_SQUARED * cubed_shares / 12)


def _start(encoding: Encoding, c: NDArray, encoded: Encoded, count: int) -> Expectation:
    """Slices of the scans along their first principal axis, which needs no random numbers."""
    scores = np.nan_to_num(encoded.scores)
    n, d = scores.shape
    is_known = np.isfinite(c[:, encoding.covariate_of_indicator])
    centred_indicators = encoded.indicators - _typical_shares(encoding) * is_known
    features = np.column_stack([scores, INDICATOR_SCALE * centred_indicators])
    axis = np.linalg.eigh(features.T @ features)[1][:, -1]
    projection = np.round(features @ axis * np.sign(axis.sum()), PROJECTION_DIGITS)
    rank = np.argsort(np.argsort(projection, kind="stable"))
    in_slice = rank[:, None] * count // n == np.arange(count)
    responsibilities = (1 - INITIAL_OVERLAP) * in_slice + INITIAL_OVERLAP / count
    return Expectation(responsibilities, np.tile(scores, (count, 1, 1)), np.zeros((count, d, d)), -np.inf)


def _maximise(encoding: Encoding, encoded: Encoded, expectation: Expectation, prior_covariance: NDArray) -> Components:
    """The M step."""
    responsibilities = expectation.responsibilities
    sizes = responsibilities.sum(0) + TINY_SIZE
    means = np.einsum("nk,knd->kd", responsibilities, expectation.scores) / sizes[:, None]

    residual = expectation.scores - means[:, None]
    weighted = residual * responsibilities.T[:, :, None]
    scatter = weighted.swapaxes(1, 2) @ residual + expectation.covariances + COVARIANCE_PRIOR_SCANS * prior_covariance
    covariances = scatter / (sizes[:, None, None] + COVARIANCE_PRIOR_SCANS) + _tie_variances(encoding)

    counts = responsibilities.T @ encoded.indicators + SHARES_PRIOR_SCANS * _typical_shares(encoding)
    same_covariate = encoding.covariate_of_indicator[:, None] == encoding.covariate_of_indicator
    return Components(sizes / len(responsibilities), means, covariances, shares=counts / (counts @ same_covariate))


def _expect(components: Components, encoded: Encoded) -> Expectation:
    """The E step."""
    n, d = encoded.scores.shape
    count = len(components.weights)
    responsibilities = np.empty((n, count))
    scores = np.empty((count, n, d))
    covariances = np.zeros((count, d, d))
    log_likelihood = 0.0
    for posterior in posteriors(components, encoded):
        log_marginal = logsumexp(posterior.log_joint, axis=1, keepdims=True)
        probabilities = np.exp(posterior.log_joint - log_marginal)
        responsibilities[posterior.rows] = probabilities
        scores[:, posterior.rows] = posterior.means
        covariances += probabilities.sum(0)[:, None, None] * posterior.covariances
        log_likelihood += log_marginal.sum()
    return Expectation(responsibilities, scores, covariances, log_likelihood)


def _fit_components(encoding: Encoding, c: NDArray, count: int, prior_covariance: NDArray) -> tuple[Components, float]:
    """`count` components, and Akaike's criterion for them."""
    encoded = encoding(c)
    expectation = _start(encoding, c, encoded, count)
    for _ in range(MAX_ITERATIONS):
        components = _maximise(encoding, encoded, expectation, prior_covariance)
        previous = expectation.log_likelihood
        expectation = _expect(components, encoded)
        if abs(expectation.log_likelihood - previous) < TOLERANCE * len(c):
            break
    d = len(encoding.numeric)
    free_shares = len(encoding.covariate_of_indicator) - len(encoding.categorical)
    parameters_per_component = 1 + d + d * (d + 1) / 2 + free_shares
    return components, 2 * count * parameters_per_component - 2 * expectation.log_likelihood


def fit_mixture(encoding: Encoding, c: NDArray) -> Mixture:
    """Fit covariates (scans, N), adding components for as long as Akaike's criterion improves."""
    if not encoding.columns:
        return Mixture(encoding, Components(np.ones(1), np.empty((1, 0)), np.empty((1, 0, 0)), np.empty((1, 0))))
    c = c[:: len(c) // MAX_SCANS + 1]
    best, best_criterion = _fit_components(encoding, c, 1, FIRST_PRIOR_VARIANCE * np.eye(len(encoding.numeric)))
    if len(encoding.columns) == 1:  # its rank curve says everything
        return Mixture(encoding, best)
    overall_covariance = best.covariances[0]
    for count in COMPONENT_COUNTS:
        if SCANS_PER_COMPONENT * count > len(c):
            break
        components, criterion = _fit_components(encoding, c, count, overall_covariance / count)
        if criterion < best_criterion:
            best = components
            best_criterion = criterion
        elif count > COMPONENT_COUNTS[0]:  # three are tried even if two didn't help
            break
    return Mixture(encoding, best)
