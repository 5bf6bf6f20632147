"""What a fitted model of either architecture offers to `Atlas`.

Arrays come and go as numpy. Covariates c and positions x are in the model's units (see `Column`), and the N covariates
are in the schema's order.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Self

import torch
from numpy.typing import NDArray

from lucid.atlas.distribution import Distribution
from lucid.atlas.family import Family, Moments
from lucid.atlas.rows import Rows
from lucid.atlas.schema import Schema
from lucid.storage import State, Tensors

Given = Mapping[int, float]  # the values of covariates that are known too, by their numbers

NO_ENSEMBLE = "Bands need an ensemble: fit the default architecture with n_members of at least 2."
NOT_ADAPTABLE = "Only the default architecture can be adapted."


class Marginal(NamedTuple):
    """The response given one covariate alone, each part as (values, places)."""

    mean: NDArray
    expected_variance: NDArray
    variance_of_mean: NDArray

    @property
    def variance(self) -> NDArray:
        """Eq. 10, the law of total variance."""
        return self.expected_variance + self.variance_of_mean


class Architecture(ABC):
    """A model of the response given covariates and position, and of the covariates given one of them.

    Attributes:
        families: The scale on which the terms add, and the shape of the residuals: one for all, or one for each label.
        integration_points: Standard normal numbers (L, N + 2), which become the covariates that a marginal averages
            over. `draw` takes the first N + 1 columns, and the last one picks a value of c_i where that is ignored.
    """

    name: ClassVar[str]
    adaptable: ClassVar[bool] = False
    learns_visit_correlation: ClassVar[bool] = False
    takes_given: ClassVar[bool] = False  # otherwise `given` is always empty

    families: list[Family]
    integration_points: NDArray

    # The response

    @abstractmethod
    def distribution(self, rows: Rows) -> Distribution:
        """The response's distribution in each row. Covariates may be empty."""

    @abstractmethod
    def term(self, i: int, values: NDArray, x: NDArray, given: Given) -> Moments:
        """f_i^m and f_i^v on the family's scale, each as (values, places)."""

    @abstractmethod
    def constant(self, x: NDArray) -> Moments:
        """The part of the mean and variance that belongs to no covariate, each as (places,)."""

    @abstractmethod
    def marginal(self, i: int, values: NDArray, draws: NDArray, x: NDArray) -> Marginal:
        """The response, in its own units, at K values of c_i, averaged over draws (K or 1, L, N) of the others."""

    # The covariates

    @abstractmethod
    def draw(self, i: int, values: NDArray, normal: NDArray, given: Given) -> NDArray:
        """Covariates (K, L, N) given K values of c_i, from standard normal numbers (K or 1, L, N + 1)."""

    @abstractmethod
    def impute(self, c: NDArray) -> NDArray:
        """A copy of c (scans, N) with its empty cells filled."""

    # Saving

    @abstractmethod
    def export(self) -> tuple[State, Tensors]:
        """All that the answers depend on, beyond the schema."""

    @classmethod
    @abstractmethod
    def restore(cls, schema: Schema, state: State, tensors: Tensors, device: torch.device) -> Self:
        """The reverse of `export`."""

    # What the paper's model lacks

    def ensemble_distributions(self, rows: Rows) -> list[Distribution]:
        """`distribution` for each member of an ensemble, whose scatter shows how sure the fit is."""
        raise ValueError(NO_ENSEMBLE)

    def ensemble_terms(self, i: int, values: NDArray, x: NDArray, given: Given) -> list[Moments]:
        """`term` for each member of that ensemble."""
        raise ValueError(NO_ENSEMBLE)

    def plain_distribution(self, rows: Rows) -> Distribution:
        """`distribution` without any allowance for the fit's own error."""
        return self.distribution(rows)

    def visit_correlation(self, x: NDArray) -> NDArray | None:
        """The correlation of z-scores between consecutive visits at each place, if it was learned."""
        return None

    def adapted(self, controls: Rows, y: NDArray, seed: int) -> Self:
        """A new model, with the level and spread of new sites' controls."""
        raise ValueError(NOT_ADAPTABLE)
