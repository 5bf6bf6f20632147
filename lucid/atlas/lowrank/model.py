"""The default model: a mean and a variance that are short sums of products, and a mixture for the covariates.

The functions of the covariates are evaluated once a scan, and their weights once a position.
"""

from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from lucid.atlas.architecture import NO_ENSEMBLE, Architecture, Marginal
from lucid.atlas.distribution import Distribution
from lucid.atlas.family import Family, Moments
from lucid.atlas.lowrank.adaptation import site_correction
from lucid.atlas.lowrank.covariates import CovariateModel
from lucid.atlas.lowrank.features import Features, expected_features
from lucid.atlas.lowrank.nodes import Nodes
from lucid.atlas.lowrank.predictor import Predictor, at_rows
from lucid.atlas.lowrank.splines import Basis
from lucid.atlas.rows import Rows
from lucid.atlas.schema import Schema
from lucid.storage import State, Tensors

MIN_MEMBERS = 2  # for a standard deviation


@dataclass(eq=False)
class LowRankModel(Architecture):
    """`mean` and `variance` are on the family's scale. `correlation` is that between visits, at each node."""

    name: ClassVar[str] = "lowrank"
    adaptable: ClassVar[bool] = True
    learns_visit_correlation: ClassVar[bool] = True

    family: Family
    covariates: CovariateModel
    nodes: Nodes
    mean: Predictor
    variance: Predictor
    correlation: NDArray | None

    def __post_init__(self) -> None:
        self.integration_points = self.covariates.marginal_points

    # The response

    def _features(self, rows: Rows) -> Features:
        return expected_features(rows.c, self.mean.basis, self.variance.basis, self.covariates)

    def _variance_of_mean(self, rows: Rows, features: Features) -> NDArray:
        """The variance that each row's empty covariates add."""
        variance = np.zeros(len(rows.scan))
        if features.unknown:
            weights = self.nodes.interpolation(rows.x) @ self.mean.weights
            rows_of_scan = pd.Series(rows.scan).groupby(rows.scan).indices
            for scan, unknown in features.unknown.items():
                selected = rows_of_scan[scan]
                variance[selected] = unknown.variance_of_mean(weights[rows.place[selected]])
        return variance

    def _moments(self, rows: Rows, mean_weights: NDArray, variance_weights: NDArray) -> Moments:
        """The mean and variance (sets, rows) under several sets of weights (sets, nodes, R)."""
        features = self._features(rows)
        interpolation = self.nodes.interpolation(rows.x)
        mean = np.stack([at_rows(features.mean, interpolation @ weights, rows) for weights in mean_weights])
        variance = np.stack([at_rows(features.variance, interpolation @ weights, rows) for weights in variance_weights])
        return Moments(mean, variance + self._variance_of_mean(rows, features))

    def distribution(self, rows: Rows) -> Distribution:
        """The response's distribution in each row. Empty covariates are integrated out."""
        mean, variance = self._moments(rows, self.mean.weights[None], self.variance.weights[None])
        return Distribution(self.family, location=mean[0], scale=np.sqrt(variance[0]))

    def term(self, i: int, values: NDArray, x: NDArray) -> Moments:
        """f_i^m and f_i^v, each as (values, places)."""
        interpolation = self.nodes.interpolation(x)
        return Moments(
            self.mean.term(i, values, interpolation, self.mean.weights),
            self.variance.term(i, values, interpolation, self.variance.weights),
        )

    def constant(self, x: NDArray) -> Moments:
        """The weights of the constant function, each as (places,)."""
        interpolation = self.nodes.interpolation(x)
        return Moments(interpolation @ self.mean.weights[:, 0], interpolation @ self.variance.weights[:, 0])

    def marginal(self, i: int, values: NDArray, draws: NDArray, x: NDArray) -> Marginal:
        """Eq. 9 to 12, with each draw's moments taken back to the response's units before they are averaged."""
        interpolation = self.nodes.interpolation(x)
        mean_weights = (interpolation @ self.mean.weights).T
        variance_weights = (interpolation @ self.variance.weights).T
        draws = np.broadcast_to(draws, (len(values), *draws.shape[1:]))
        averages = []
        for value, drawn in zip(values, draws, strict=True):
            c = drawn.copy()
            c[:, i] = value
            location = self.mean.basis(c) @ mean_weights
            scale = np.sqrt(self.variance.basis(c) @ variance_weights)
            mean, variance = self.family.moments(location, scale)
            averages.append([mean.mean(0), variance.mean(0), mean.var(0)])
        return Marginal(*np.stack(averages, axis=1))

    def visit_correlation(self, x: NDArray) -> NDArray | None:
        """The correlation between consecutive visits at each place, if there were enough to learn it."""
        if self.correlation is None:
            return None
        return self.nodes.interpolation(x) @ self.correlation

    # The covariates

    def draw(self, i: int, values: NDArray, normal: NDArray) -> NDArray:
        """Covariates (K, L, N) from the mixture, given K values of c_i."""
        return self.covariates.draw(i, values, normal)

    def impute(self, c: NDArray) -> NDArray:
        """Fill each empty cell from all of the scan's other covariates."""
        return self.covariates.impute(c)

    # The ensemble

    def _check_ensemble(self) -> None:
        if len(self.mean.ensemble) < MIN_MEMBERS:
            raise ValueError(NO_ENSEMBLE)

    def ensemble_distribution(self, rows: Rows) -> Distribution:
        """`distribution` for each member, as (members, rows)."""
        self._check_ensemble()
        mean, variance = self._moments(rows, self.mean.ensemble, self.variance.ensemble)
        return Distribution(self.family, location=mean, scale=np.sqrt(variance))

    def ensemble_term(self, i: int, values: NDArray, x: NDArray) -> Moments:
        """`term` for each member, as (members, values, places)."""
        self._check_ensemble()
        interpolation = self.nodes.interpolation(x)
        means = [self.mean.term(i, values, interpolation, member) for member in self.mean.ensemble]
        variances = [self.variance.term(i, values, interpolation, member) for member in self.variance.ensemble]
        return Moments(np.stack(means), np.stack(variances))

    # A new site

    def adapted(self, controls: Rows, y: NDArray, seed: int) -> Self:
        """A copy with a shifted constant and a scaled variance. Each member's shift has an error of its own."""
        typical_functions = self.variance.basis(np.nan_to_num(controls.c)).mean(0)
        typical_std = np.sqrt(self.variance.weights @ typical_functions)
        correction = site_correction(self.distribution(controls), y, controls, self.nodes, typical_std)

        mean_weights = self.mean.weights.copy()
        mean_weights[:, 0] += correction.shift
        mean_ensemble = self.mean.ensemble.copy()
        _, *errors = np.random.default_rng(seed).standard_normal(1 + len(mean_ensemble))  # the first is the fit's
        mean_ensemble[:, :, 0] += correction.shift + np.outer(errors, correction.shift_error)

        factor = correction.variance_factor[:, None]
        return replace(
            self,
            mean=Predictor(self.mean.basis, mean_weights, mean_ensemble),
            variance=Predictor(self.variance.basis, self.variance.weights * factor, self.variance.ensemble * factor),
        )

    # Saving

    def export(self) -> tuple[State, Tensors]:
        """All that the answers depend on, beyond the schema."""
        state = {"family": asdict(self.family), "n_neighbours": self.nodes.n_neighbours}
        arrays = {"nodes": self.nodes.points, **self.covariates.export()}
        for name, predictor in {"mean": self.mean, "variance": self.variance}.items():
            state[f"{name}_basis"] = predictor.basis.export()
            arrays[f"{name}.weights"] = predictor.weights
            arrays[f"{name}.ensemble"] = predictor.ensemble
        if self.correlation is not None:
            arrays["correlation"] = self.correlation
        return state, {name: torch.tensor(array) for name, array in arrays.items()}

    @classmethod
    def restore(cls, schema: Schema, state: State, tensors: Tensors, device: torch.device) -> Self:
        """The reverse of `export`. Scoring runs on the CPU, whatever the device."""
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}

        def predictor(name: str) -> Predictor:
            basis = Basis.restore(state[f"{name}_basis"])
            return Predictor(basis, arrays[f"{name}.weights"], arrays[f"{name}.ensemble"])

        return cls(
            family=Family(**state["family"]),
            covariates=CovariateModel.restore(schema.covariates, arrays),
            nodes=Nodes(schema.positions, arrays["nodes"], state["n_neighbours"]),
            mean=predictor("mean"),
            variance=predictor("variance"),
            correlation=arrays.get("correlation"),
        )
