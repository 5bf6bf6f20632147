"""The paper's model as a whole: the terms f_i, the dependence networks g_i, and what is computed from them.

The networks see the response standardised. Arrays come and go as numpy, with the response in its own units.
"""

from dataclasses import asdict, dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lucid.atlas.architecture import Architecture, Given, Marginal
from lucid.atlas.columns import Column
from lucid.atlas.distribution import Distribution
from lucid.atlas.family import Family, Moments
from lucid.atlas.paper.dependence import Dependence
from lucid.atlas.paper.imputation import impute
from lucid.atlas.paper.marginal import TermTable, marginalize
from lucid.atlas.paper.networks import AdditiveTerms, Sizes, Term
from lucid.atlas.paper.training import EVALUATION_BATCH
from lucid.atlas.rows import Rows
from lucid.atlas.schema import Schema
from lucid.device import seeded
from lucid.storage import State, Tensors


class Priors(NamedTuple):
    """Monotonic priors: +1 rises, -1 falls, and 0 is free."""

    terms: list[int]  # [i] is the prior on f_i^m
    dependence: list[list[int]]  # [i][k] is the prior on the mean of c_k, given c_i


class Networks(nn.Module):
    """All that is trained: `f[i]` is f_i, and `g[i]` is g_i. A lone covariate has no g."""

    def __init__(self, schema: Schema, priors: Priors, sizes: Sizes, seed: int) -> None:
        super().__init__()
        columns = schema.covariates
        self.f = AdditiveTerms()
        self.g: list[Dependence] = []
        with seeded(seed):
            for i, column in enumerate(columns):
                self.f.append(Term(column, len(schema.positions), priors.terms[i], sizes))
            if len(columns) > 1:
                self.g = [Dependence(columns, i, priors.dependence[i], sizes) for i in range(len(columns))]
        self.dependence = nn.ModuleList(self.g)  # tells torch of their weights


@dataclass(eq=False)
class PaperModel(Architecture):
    """LucidAtlas. `Architecture` declares the methods that `Atlas` calls; those of this class need nothing from it."""

    name: ClassVar[str] = "paper"

    columns: list[Column]
    priors: Priors
    sizes: Sizes
    networks: Networks
    y_mean: float
    y_std: float
    integration_points: NDArray  # standard normal numbers, behind the Monte Carlo draws
    device: torch.device

    def __post_init__(self) -> None:
        self.families = [Family()]  # the normal distribution

    # The response: Eq. 3 and 8

    def distribution(self, rows: Rows) -> Distribution:
        """Eq. 8: y = f^m(c, x) + sqrt(f^v(c, x)) * noise, with standard normal noise. Empty covariates are imputed.

        Ours: the paper writes f^v without the root, but its Eq. 4 treats f^v as a variance.
        """
        c = self.impute(rows.c)
        f = self._evaluate(self.networks.f, c[rows.scan], rows.x[rows.place])
        return Distribution(Family(), location=self.y_mean + f.mean, scale=np.sqrt(f.variance))

    def term(self, i: int, values: NDArray, x: NDArray, given: Given | None = None) -> Moments:
        """f_i^m and f_i^v at every pair of a value of c_i and a position, each as (values, places)."""
        f_i = self._evaluate(self.networks.f[i], np.repeat(values, len(x)), np.tile(x, (len(values), 1)))
        shape = (len(values), len(x))
        return Moments(f_i.mean.reshape(shape), f_i.variance.reshape(shape))

    def constant(self, x: NDArray) -> Moments:
        """What belongs to no term: the mean that standardising took off the response."""
        return Moments(mean=np.full(len(x), self.y_mean), variance=np.zeros(len(x)))

    # One covariate alone: Eq. 7, and 9 to 14

    @torch.no_grad()
    def draw(self, i: int, values: NDArray, normal: NDArray, given: Given | None = None) -> NDArray:
        """Covariates (K, L, N) from g_i at K values of c_i, given standard normal numbers (K or 1, L, N or more)."""
        n_draws = normal.shape[1]
        n_covariates = len(self.columns)
        shape = (len(values), n_draws, n_covariates)
        c_i = np.repeat(values, n_draws)
        if n_covariates == 1:
            return c_i.reshape(shape)
        noise = np.broadcast_to(normal[..., :n_covariates], shape).reshape(-1, n_covariates)
        batches = [self.networks.g[i].sample(*batch) for batch in self._batches(c_i, noise)]
        c = torch.cat(batches).double().cpu().numpy()
        # Ours: a normal distribution also draws impossible values, such as a negative height, so draws are moved.
        for k, column in enumerate(self.columns):
            c[:, k] = c_i if k == i else column.snap(c[:, k])
        return c.reshape(shape)

    def marginal(self, i: int, values: NDArray, draws: NDArray, x: NDArray) -> Marginal:
        """Eq. 9 to 14 at K values of c_i, over the covariates (K or 1, L, N) that `draw` gave."""
        others = {k: self._tabulate(k, x) for k in range(len(self.columns)) if k != i}
        f_i = self.term(i, values, x)
        return marginalize(Moments(f_i.mean + self.y_mean, f_i.variance), others, draws)

    def _tabulate(self, k: int, x: NDArray) -> TermTable:
        column = self.columns[k]
        if column.discrete:
            grid = np.array(column.values)
        else:
            grid = np.linspace(column.low, column.high, self.sizes.table_points)
        return TermTable(grid, self.term(k, grid, x))

    def impute(self, c: NDArray) -> NDArray:
        """Section 3.4.1."""
        return impute(c, self.columns, self.networks.g, self.device)

    # Between numpy and the networks

    def _batches(self, *arrays: NDArray) -> list[tuple[Tensor, ...]]:
        """Arrays of one length, on the device and cut into batches."""
        tensors = [torch.tensor(array, dtype=torch.float32, device=self.device) for array in arrays]
        return list(zip(*(tensor.split(EVALUATION_BATCH) for tensor in tensors), strict=True))

    @torch.no_grad()
    def _evaluate(self, network: nn.Module, c: NDArray, x: NDArray) -> Moments:
        """A network's mean and variance for each row, on the response's scale."""
        batches = [torch.stack(network(*batch)) for batch in self._batches(c, x)]
        mean, variance = torch.cat(batches, dim=1).double().cpu().numpy()
        return Moments(self.y_std * mean, self.y_std**2 * variance)

    # Saving

    def export(self) -> tuple[State, Tensors]:
        """All that the answers depend on, beyond the schema."""
        state = {
            "priors": self.priors._asdict(),
            "sizes": asdict(self.sizes),
            "y_mean": self.y_mean,
            "y_std": self.y_std,
        }
        weights = {name: tensor.cpu() for name, tensor in self.networks.state_dict().items()}
        return state, weights | {"integration_points": torch.tensor(self.integration_points)}

    @classmethod
    def restore(cls, schema: Schema, state: State, tensors: Tensors, device: torch.device) -> Self:
        """The reverse of `export`."""
        priors = Priors(**state["priors"])
        sizes = Sizes(**state["sizes"])
        weights = dict(tensors)
        points = weights.pop("integration_points").numpy()
        networks = Networks(schema, priors, sizes, seed=0)  # the starting weights are replaced at once
        networks.load_state_dict(weights)
        return cls(
            schema.covariates, priors, sizes, networks.to(device), state["y_mean"], state["y_std"], points, device
        )
