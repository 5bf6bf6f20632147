"""The response's distribution in each of some rows: what a model of either architecture returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_ndtr, ndtri, ndtri_exp

from lucid.atlas.family import Family, Moments
from lucid.checks import check_between


@dataclass(frozen=True)
class Distribution:
    """One distribution a row (LucidAtlas, Eq. 8):

        u = location + scale * e,    with location = f^m(c, x) and scale = sqrt(f^v(c, x))

    In the paper u is the response and e is standard normal. In general `family` makes u a power of the response, and
    gives e a skew and a tail. The methods take and return the response in its own units.

    >>> normal = Distribution(Family(), location=np.array([10.0]), scale=np.array([2.0]))
    >>> normal.z_score([13.0]).round(2), normal.quantile([0.5, 0.975]).round(2)
    (array([1.5]), array([[10.  , 13.92]]))
    """

    family: Family
    location: NDArray
    scale: NDArray

    @cached_property
    def _moments(self) -> Moments:
        return self.family.moments(self.location, self.scale)

    @property
    def mean(self) -> NDArray:
        """The expected response."""
        return self._moments.mean

    @property
    def variance(self) -> NDArray:
        """The variance of the response between people like this one."""
        return self._moments.variance

    def _residual(self, y: NDArray, scale: NDArray) -> NDArray:
        """e. A response in a pile stands for the pile's edge."""
        if self.family.bounds.any:
            y = np.clip(y, self.family.floor, self.family.ceiling)
        return (self.family.transform(y) - self.location) / scale

    def log_prob(self, y: ArrayLike) -> NDArray:
        """The log density of each row's response, or for one in a pile at a bound the pile's log probability."""
        y = np.asarray(y, dtype=float)
        e = self._residual(y, self.scale)
        de_dy = self.family.slope(y) / self.scale
        log_density = self.family.log_density(e) + np.log(de_dy)
        if not self.family.bounds.any:
            return log_density
        side = self.family.side(y)
        return np.where(side == 0, log_density, log_ndtr(-side * self.family.z(e)))

    def z_score(self, y: ArrayLike, measurement_variance: NDArray | None = None) -> NDArray:
        """The standard normal quantile of each response's centile. One in a pile gets the middle of the pile's.

        `measurement_variance` is error in y beyond what the training data had. It is carried to the family's scale by
        the slope at the location or, if that lies in a pile, at y.
        """
        scale = self.scale
        y = np.asarray(y, dtype=float)
        if measurement_variance is not None:
            typical = self.family.inverse(self.location)
            in_pile = self.family.side(typical) != 0
            typical = np.where(in_pile, np.clip(y, self.family.floor, self.family.ceiling), typical)
            scale = np.sqrt(scale**2 + measurement_variance * self.family.slope(typical) ** 2)
        z = self.family.z(self._residual(y, scale))
        if not self.family.bounds.any:
            return z
        side = self.family.side(y)
        half_of_pile = log_ndtr(-side * z) - np.log(2)
        return np.where(side == 0, z, -side * ndtri_exp(half_of_pile))

    def response_at(self, z: NDArray) -> NDArray:
        """The response that has this z-score in each row: the inverse of `z_score`."""
        return self.family.inverse(self.location + self.scale * self.family.residual(z))

    def quantile(self, q: ArrayLike) -> NDArray:
        """The response at the quantiles `q`, as (rows, quantiles)."""
        return self.family.inverse(self._transformed_quantile(q)).T

    def _transformed_quantile(self, q: ArrayLike) -> NDArray:
        """u as (quantiles, rows)."""
        for level in np.ravel(q).tolist():
            check_between("Each quantile", level, 0, 1)
        return self.location + self.scale * self.family.residual(ndtri(np.ravel(q))[:, None])

    def quantile_band(self, q: ArrayLike, ensemble: Sequence["Distribution"], level: float) -> tuple[NDArray, NDArray]:
        """A confidence band for `quantile`, from its scatter on the family's scale in an `ensemble` of fits."""
        centre = self._transformed_quantile(q)
        standard_error = np.std([member._transformed_quantile(q) for member in ensemble], axis=0, ddof=1)
        half_width = central_z(level) * standard_error
        return self.family.inverse(centre - half_width).T, self.family.inverse(centre + half_width).T

    def moments_given_z(self, z_mean: NDArray, z_std: NDArray) -> Moments:
        """The response's mean and variance for a person whose z-score is known to be about `z_mean`."""
        return self.family.moments(self.location, self.scale, (z_mean, z_std))


def central_z(level: float) -> float:
    """How many standard deviations a normal distribution's central interval of this level reaches to each side.

    >>> round(central_z(0.95), 2)
    1.96
    """
    return float(ndtri(0.5 + level / 2))
