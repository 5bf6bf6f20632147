"""Which terms each of the four predictors has, and what is believed of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lucid.atlas.columns import Column
from lucid.atlas.lowrank import priors
from lucid.atlas.lowrank.priors import Beliefs
from lucid.atlas.lowrank.splines import b_splines, ramps
from lucid.atlas.lowrank.terms import ByLevel, Constant, Design, Levels, RandomLevels, Smooth, Term

# A curve's B-splines only cap its detail, since its prior settles how smooth it is. The detail that data can show grows
# slowly with their number: this many B-splines for each fourth root of the subjects, between the two limits.
SPLINES_PER_FOURTH_ROOT = 3
MIN_SPLINES = 7
MAX_SPLINES = 30
SPLINES_IN_ALL = 160  # many covariates share these, as the fit's time grows with the cube of the weights' number
# The higher a moment, the less the data say of it, so its curves get a share of the location's B-splines.
SPREAD_SHARE = 1 / 2
SHAPE_SHARE = 1 / 4
FEWEST_SPLINES = 4  # one cubic


class Specification(NamedTuple):
    """A predictor before it is fitted."""

    design: Design
    beliefs: Beliefs


@dataclass(frozen=True)
class Structure:
    """What the user asked of the terms.

    Attributes:
        signs: Each covariate's monotonic prior on the location: +1, -1 or 0.
        by: The number of the category whose levels get a curve each, if any.
        adaptive: Whether skew and tail follow the covariates and the position.
        is_trial: Whether the fit only serves to compare powers, for which a constant skew and tail will do.
    """

    columns: Sequence[Column]
    signs: Sequence[int]
    by: int | None
    n_sites: int
    n_subjects: int
    adaptive: bool
    is_trial: bool = False

    @property
    def variances_add(self) -> bool:
        """Whether the variance is a sum of terms, as in the paper. Otherwise its logarithm is."""
        return not self.adaptive and not self.n_sites

    def _splines(self, share: float = 1) -> int:
        n_curves = max(sum(not column.levels for column in self.columns), 1)
        wanted = min(SPLINES_PER_FOURTH_ROOT * self.n_subjects**0.25, SPLINES_IN_ALL / n_curves)
        return max(round(share * np.clip(wanted, MIN_SPLINES, MAX_SPLINES)), FEWEST_SPLINES)

    def _by_level(self, smooth: Smooth) -> Term:
        if self.by is None:
            return smooth
        return ByLevel(smooth, self.by, self.columns[self.by].width)

    def _centred_levels(self, i: int) -> Term:
        return Levels(i, offset=np.array(self.columns[i].shares))

    def _sites(self) -> list[Term]:
        return [RandomLevels(self.n_sites)] if self.n_sites else []

    def specifications(self) -> dict[str, Specification]:
        """All of them, by name. Skew and tail have the same terms."""
        return {"location": self.location(), "spread": self.spread(), "shape": self.shape()}

    def location(self) -> Specification:
        """A curve or levels for each covariate, and a shift for each site."""
        terms: list[Term] = [Constant()]
        for i, (column, sign) in enumerate(zip(self.columns, self.signs, strict=True)):
            if column.levels:
                terms.append(self._centred_levels(i))
            else:
                terms.append(self._by_level(Smooth(i, ramps(column, self._splines(), sign or 1), positive=sign != 0)))
        return Specification(Design(terms + self._sites()), priors.LOCATION)

    def spread(self) -> Specification:
        """As the location, but with fewer splines that stay constant beyond the training range."""
        size = self._splines(SPREAD_SHARE)
        terms: list[Term] = [Constant(positive=self.variances_add)]
        for i, column in enumerate(self.columns):
            if column.levels and self.variances_add:
                terms.append(Levels(i, offset=np.zeros(column.width), positive=True))
            elif column.levels:
                terms.append(self._centred_levels(i))
            elif self.variances_add:
                terms.append(self._by_level(Smooth(i, b_splines(column, size), positive=True)))
            else:
                terms.append(self._by_level(Smooth(i, ramps(column, size, reach=0))))
        beliefs = priors.ADDITIVE_SPREAD if self.variances_add else priors.SPREAD
        return Specification(Design(terms + self._sites()), beliefs)

    def shape(self) -> Specification:
        """The skew, and likewise the tail."""
        terms: list[Term] = [Constant()]
        if not self.adaptive:
            return Specification(Design(terms), priors.FIXED_SHAPE)
        for i, column in enumerate([] if self.is_trial else self.columns):
            if column.levels:
                terms.append(self._centred_levels(i))
            else:
                terms.append(Smooth(i, ramps(column, self._splines(SHAPE_SHARE), reach=0)))
        return Specification(Design(terms), priors.SHAPE)
