"""Marginalization: the response among people of whom c_i alone is known (sections 3.3 and 3.4).

Older children are also taller, so the curve of y against age is age's own term plus what height brings with it:

    F_1(c_1) = f_1(c_1) + E[f_2(c_2) | c_1]                                                     Eq. 6

With N covariates the same holds for the mean. E, Var and Cov are over the other covariates given c_i, and k != i:

    mean              = f_i^m(c_i, x) + sum_k E[f_k^m(c_k, x)]                                  Eq. 9
    variance          = expected variance + variance of the mean                                Eq. 10
    expected variance = f_i^v(c_i, x) + sum_k E[f_k^v(c_k, x)]                                  Eq. 11
    variance of mean  = Var(sum_k f_k^m(c_k, x))
                      = sum_k Var(f_k^m) + sum over k1 != k2 of Cov(f_k1^m, f_k2^m)             Eq. 12
    Var(f_k^m)        = E[(f_k^m - E[f_k^m])^2]                                                 Eq. 13
    Cov(f_1^m, f_2^m) = E[f_1^m f_2^m] - E[f_1^m] E[f_2^m]                                      Eq. 14

Each expectation is an average over L draws from g_i.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lucid.atlas.architecture import Marginal
from lucid.atlas.family import Moments


@dataclass(frozen=True)
class TermTable:
    """A term f_k at a grid of values of c_k, read between them by linear interpolation.

    Ours: reading a table at thousands of draws is far quicker than running the network on them.
    """

    grid: NDArray  # (G,)
    term: Moments  # each (G, places)

    def _locate(self, c_k: NDArray) -> tuple[NDArray, NDArray]:
        """The grid point to the left of each draw, and how far the draw lies towards the next, from 0 to 1."""
        index = np.interp(c_k, self.grid, np.arange(len(self.grid)))
        left = np.minimum(index.astype(int), len(self.grid) - 2)
        return left, index - left

    def mean_term(self, c_k: NDArray) -> NDArray:
        """f_k^m at each draw, as (L, places)."""
        left, fraction = self._locate(c_k)
        steps = np.diff(self.term.mean, axis=0)
        return self.term.mean[left] + fraction[:, None] * steps[left]

    def expected_variance_term(self, c_k: NDArray) -> NDArray:
        """The average of f_k^v over the draws, as (places,). Each draw is shared between its two grid points."""
        left, fraction = self._locate(c_k)
        to_left = np.bincount(left, 1 - fraction, len(self.grid))
        to_right = np.bincount(left + 1, fraction, len(self.grid))
        return (to_left + to_right) @ self.term.variance / len(c_k)


def average_other_terms(others: Mapping[int, TermTable], draws: NDArray, n_places: int) -> tuple[NDArray, ...]:
    """The sums over k != i of Eq. 9, 11 and 12, each as (places,), from draws (L, N) at one value of c_i.

    With two covariates whose terms are f^m = c and f^v = 1, and which move together:

    >>> table = TermTable(np.array([0.0, 2.0]), Moments(mean=np.array([[0.0], [2.0]]), variance=np.ones((2, 1))))
    >>> draws = np.array([[9.0, 0.0, 0.0], [9.0, 2.0, 2.0]])
    >>> average_other_terms({1: table, 2: table}, draws, n_places=1)
    (array([2.]), array([2.]), array([4.]))

    Of the last, 2 is the terms' variances (Eq. 13) and 2 is their covariance, in both orders (Eq. 14).
    """
    sum_of_means = np.zeros((len(draws), n_places))  # sum_k f_k^m(c_k, x), for each draw
    expected_variance = np.zeros(n_places)
    for k, f_k in others.items():
        sum_of_means += f_k.mean_term(draws[:, k])
        expected_variance += f_k.expected_variance_term(draws[:, k])  # Eq. 11
    mean = sum_of_means.mean(0)  # Eq. 9
    # Eq. 12. Ours: the variance of the sum is taken directly. It equals each term's variance (Eq. 13) plus each
    # pair's covariance (Eq. 14), without a loop over the pairs.
    variance_of_mean = sum_of_means.var(0)
    return mean, expected_variance, variance_of_mean


def marginalize(f_i: Moments, others: Mapping[int, TermTable], draws: NDArray) -> Marginal:
    """Eq. 9 to 14 at K values of c_i. The result's `variance` is the sum of Eq. 10.

    Args:
        f_i: The covariate's own term at those values, each part as (K, places).
        others: The other covariates' terms, by their number k.
        draws: Covariates (K, L, N) from p(c | c_i). To ignore the dependence, give (1, L, N) from p(c).
    """
    n_places = f_i.mean.shape[1]
    averages = [average_other_terms(others, at_one_value, n_places) for at_one_value in draws]
    mean, expected_variance, variance_of_mean = np.stack(averages, axis=1)
    return Marginal(
        mean=f_i.mean + mean,
        expected_variance=f_i.variance + expected_variance,
        variance_of_mean=np.broadcast_to(variance_of_mean, f_i.mean.shape),  # f_i is the same in every draw
    )
