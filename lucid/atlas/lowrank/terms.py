"""The terms of which a predictor is the sum. Each gives a design, a prior and bounds.

A new kind of term is a subclass of `Term`, listed in `KINDS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from lucid.atlas.columns import Column
from lucid.atlas.lowrank import priors, splines
from lucid.atlas.lowrank.priors import Component
from lucid.atlas.lowrank.splines import Spline

SITE = -1  # the site is the last column of a term's input, after the covariates
END_BENDS = 0.3  # how much an end's curve may bend on its logarithmic scale, beside its trend there


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """A part of a predictor that is linear in its weights: f(c) = design(c) @ weights."""

    @property
    @abstractmethod
    def inputs(self) -> tuple[int, ...]:
        """The columns of c that it reads. It counts as the effect of the first."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many weights it has."""

    @abstractmethod
    def design(self, c: NDArray) -> NDArray:
        """Its functions (..., size) at covariates and site (..., N + 1)."""

    @abstractmethod
    def prior(self, columns: Sequence[Column]) -> list[Component]:
        """The variance components of its weights."""

    @property
    def bounded(self) -> bool:
        """Whether its weights must not be negative."""
        return False


@dataclass(frozen=True, eq=False)
class Constant(Term):
    """The function 1."""

    positive: bool = False

    @property
    def inputs(self) -> tuple[int, ...]:
        return ()

    @property
    def size(self) -> int:
        return 1

    @property
    def bounded(self) -> bool:
        return self.positive

    def design(self, c: NDArray) -> NDArray:
        return np.ones((*c.shape[:-1], 1))

    def prior(self, columns: Sequence[Column]) -> list[Component]:
        return [Component("constant", "", np.ones((1, 1)))]


@dataclass(frozen=True, eq=False)
class Smooth(Term):
    """A curve of one numeric covariate. With `positive` weights, ramps make it monotone, and B-splines positive."""

    covariate: int
    spline: Spline
    positive: bool = False

    @property
    def inputs(self) -> tuple[int, ...]:
        return (self.covariate,)

    @property
    def size(self) -> int:
        return len(self.spline.offset)

    @property
    def bounded(self) -> bool:
        return self.positive

    def design(self, c: NDArray) -> NDArray:
        return self.spline(c[..., self.covariate])

    def prior(self, columns: Sequence[Column]) -> list[Component]:
        """A trend, bends anywhere, and fast change at either end. They are laid out as the curve's heights."""
        column = columns[self.covariate]
        abscissae = self.spline.abscissae
        ranks = splines.rank_scale(column, abscissae)
        trends = np.hstack([priors.trend(abscissae), priors.trend(ranks)])
        heights = [Component("trend", column.name, priors.unit_size(trends))]
        if len(abscissae) > 2:
            heights.append(Component("bends", column.name, priors.bends(ranks)))
        if not column.discrete:
            for end, scale in {"low": splines.low_end_scale, "high": splines.high_end_scale}.items():
                t = scale(column, abscissae)
                curves = np.hstack([priors.trend(t), END_BENDS * priors.bends(t)])
                factor = priors.unit_size(priors.without_line(curves, ranks))
                heights.append(Component("end", f"{column.name}, {end}", factor))

        are_ramps = self.size < len(abscissae)
        if are_ramps:  # a ramp's weight is the step between two heights
            return [part._replace(factor=np.diff(part.factor, axis=0)) for part in heights]
        return [*heights, _balance(self.size)]


@dataclass(frozen=True, eq=False)
class Levels(Term):
    """A value for each level of a category: its indicators, minus `offset`."""

    covariate: int
    offset: NDArray  # (levels,)
    positive: bool = False

    @property
    def inputs(self) -> tuple[int, ...]:
        return (self.covariate,)

    @property
    def size(self) -> int:
        return len(self.offset)

    @property
    def bounded(self) -> bool:
        return self.positive

    def design(self, c: NDArray) -> NDArray:
        return _indicators(c[..., self.covariate], self.size) - self.offset

    def prior(self, columns: Sequence[Column]) -> list[Component]:
        levels = Component("levels", columns[self.covariate].name, np.eye(self.size))
        return [levels, _balance(self.size)] if self.positive else [levels]


@dataclass(frozen=True, eq=False)
class ByLevel(Term):
    """A curve for each level of a category. Each has weights of its own, so each is monotone if the `smooth` is."""

    smooth: Smooth
    category: int
    n_levels: int

    @property
    def inputs(self) -> tuple[int, ...]:
        return (self.smooth.covariate, self.category)

    @property
    def size(self) -> int:
        return self.n_levels * self.smooth.size

    @property
    def bounded(self) -> bool:
        return self.smooth.bounded

    def design(self, c: NDArray) -> NDArray:
        level = _indicators(c[..., self.category], self.n_levels)
        functions = level[..., :, None] * self.smooth.design(c)[..., None, :]
        return functions.reshape(*c.shape[:-1], self.size)

    def prior(self, columns: Sequence[Column]) -> list[Component]:
        """A curve that all levels share, plus each level's own departure from it."""
        components = []
        for kind, group, factor in self.smooth.prior(columns):
            components.append(Component(kind, group, np.tile(factor, (self.n_levels, 1))))
            components.append(Component(f"{kind} by level", group, block_diag(*[factor] * self.n_levels)))
        return components


@dataclass(frozen=True, eq=False)
class RandomLevels(Term):
    """A shift for each site, shrunk towards 0: the average site. A site that is unknown gets no shift."""

    n_sites: int

    @property
    def inputs(self) -> tuple[int, ...]:
        return (SITE,)

    @property
    def size(self) -> int:
        return self.n_sites

    def design(self, c: NDArray) -> NDArray:
        return _indicators(c[..., SITE], self.n_sites)

    def prior(self, columns: Sequence[Column]) -> list[Component]:
        return [Component("site", "", np.eye(self.n_sites))]


KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Constant, Smooth, Levels, ByLevel, RandomLevels, Spline)}


def _indicators(codes: NDArray, count: int) -> NDArray:
    return (codes[..., None] == np.arange(count)).astype(float)


def _balance(size: int) -> Component:
    """Positive terms can't be centred. So each may rise as a whole, and take over variance from the others."""
    return Component("balance", "", np.ones((size, 1)))


class Design:
    """A predictor's terms side by side, with R functions in all. The first term is the `Constant`."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = list(terms)
        self._sizes = [term.size for term in terms]
        self.size = sum(self._sizes)

    def __call__(self, c: NDArray) -> NDArray:
        """Covariates and site (..., N + 1) to functions (..., R)."""
        return np.concatenate([term.design(c) for term in self.terms], axis=-1)

    @property
    def bounded(self) -> NDArray:
        """Which of the R weights must not be negative."""
        return np.repeat([term.bounded for term in self.terms], self._sizes)

    @property
    def term_numbers(self) -> NDArray:
        """The term that each of the R functions belongs to."""
        return np.repeat(np.arange(len(self.terms)), self._sizes)

    def effect_of(self, covariate: int) -> NDArray:
        """Which of the R functions make up the effect of a covariate, or of the `SITE`."""
        return np.repeat([term.inputs[:1] == (covariate,) for term in self.terms], self._sizes)

    def depends_on(self, covariates: NDArray) -> NDArray:
        """Which of the R functions read one of the covariates with these numbers."""
        numbers = set(covariates.tolist())
        return np.repeat([not numbers.isdisjoint(term.inputs) for term in self.terms], self._sizes)

    def prior(self, columns: Sequence[Column]) -> list[Component]:
        """All the terms' components, with factors (R, any) that are zero outside their own term."""
        components = []
        for number, term in enumerate(self.terms):
            for component in term.prior(columns):
                factor = np.zeros((self.size, component.factor.shape[1]))
                factor[self.term_numbers == number] = component.factor
                components.append(component._replace(factor=factor))
        return components

    def export(self) -> list[dict[str, Any]]:
        """The terms as JSON can hold them."""
        return [_export(term) for term in self.terms]

    @classmethod
    def restore(cls, state: Sequence[dict[str, Any]]) -> Self:
        """The reverse of `export`."""
        return cls([_restore(term) for term in state])


def _export(value: Any) -> Any:
    if isinstance(value, Term | Spline):
        saved = {field.name: _export(getattr(value, field.name)) for field in fields(value)}
        return {"kind": type(value).__name__} | saved
    return value.tolist() if isinstance(value, np.ndarray) else value


def _restore(saved: Any) -> Any:
    if isinstance(saved, dict):
        return KINDS[saved["kind"]](**{name: _restore(value) for name, value in saved.items() if name != "kind"})
    return np.array(saved) if isinstance(saved, list) else saved
