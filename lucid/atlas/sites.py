"""The column that says where a scan was made. A site is no covariate: an atlas describes people at an average site."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lucid.atlas.columns import as_level, find_levels
from lucid.checks import listing, warn

MAX_SITES = 500  # the fit's time grows with the cube of their number
UNKNOWN = -1  # the code of a site that is empty, or that the atlas never saw


@dataclass(frozen=True)
class Sites:
    """The column's name, and the sites that the atlas has shifts for."""

    name: str
    levels: list[Any]

    @classmethod
    def learn(cls, cells: pd.Series) -> Self:
        """The sites of a training table."""
        sites = cls(str(cells.name), find_levels(cells, MAX_SITES))
        if len(sites.levels) == 1:
            warn(f"{sites.name!r} names only one site, so the spread between sites is a guess.")
        return sites

    def new_among(self, cells: pd.Series) -> list[Any]:
        """The sites in a column that the atlas never saw."""
        return [level for level in find_levels(cells, len(cells)) if level not in self.levels]

    def extended_by(self, cells: pd.Series) -> "Sites":
        """These sites, followed by the new ones in a column."""
        return Sites(self.name, self.levels + self.new_among(cells))

    def check_known(self, cells: pd.Series) -> None:
        """Refuse a site that is empty or new."""
        if cells.isna().any():
            raise ValueError(f"{cells.isna().sum()} rows have no {self.name!r}. Fill it, or leave those rows out.")
        unknown = cells[self.codes(cells) == UNKNOWN]
        if len(unknown):
            raise ValueError(
                f"{len(unknown)} rows have {self.name!r} {listing(unknown.unique())}, whose shifts the atlas doesn't "
                "know. First adapt() it to that site's controls, or leave those rows out."
            )

    def codes(self, cells: pd.Series) -> NDArray:
        """Each cell's place among the sites, or `UNKNOWN`."""
        index, distinct = pd.factorize(cells)
        code_of = {level: code for code, level in enumerate(self.levels)}
        codes = [code_of.get(as_level(cell), UNKNOWN) for cell in distinct]
        return np.array([*codes, UNKNOWN])[index]  # an empty cell has the index -1

    def encode(self, cells: pd.Series, repeats: NDArray) -> NDArray:
        """`codes`, with a warning for sites that are new. `repeats` says how many rows each cell stands for."""
        codes = self.codes(cells)
        is_new = (codes == UNKNOWN) & cells.notna().to_numpy()
        if is_new.any():
            warn(
                f"{repeats[is_new].sum()} rows have {self.name!r} {listing(self.new_among(cells))}, which the atlas "
                "never saw. Their range is widened by the spread between sites. Use adapt() with that site's controls."
            )
        return codes
