"""`Atlas`: the methods that users call. The mathematics is an architecture's, and the family's."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lucid.atlas import fitting
from lucid.atlas.columns import Column
from lucid.atlas.concurvity import WORRYING, concurvity
from lucid.atlas.family import Family
from lucid.atlas.lowrank.adaptation import MIN_CONTROLS, adapted
from lucid.atlas.lowrank.model import LowRankModel
from lucid.atlas.schema import Rows, Schema, check_table, encode, response
from lucid.atlas.tables import each_row, fill, long_table
from lucid.checks import check_between, check_count, listing, warn
from lucid.device import resolve_seed
from lucid.storage import Saveable


class Atlas(RegressorMixin, Saveable):
    """What is normal for a measurement, given a person's covariates c and a position x.

    mean = sum_i f_i^m(c_i, x),   variance = sum_i f_i^v(c_i, x)        (Jiao et al., LucidAtlas, Eq. 3)

    The sums hold on the scale that `family_` names. X has one row a measurement. Every column without a role is a
    covariate, and may have empty cells.

    Args:
        position: Where a row lies: a numeric column, a column of labels, or the coordinate columns of a surface.
            It needs `subject`.
        subject: The column that says whose row it is. Validation holds back whole subjects.
        visit: The column that tells a subject's scans apart, and orders them.
        categorical: Coded columns that are categories. Text and pandas categories always are.
        monotonic: Covariates whose term only rises (+1) or only falls (-1), at every position. This orders the mean
            on the family's scale, and so the median if that is a power or logarithm.
        monotonic_dependence: For the paper's architecture, such priors between covariates: {"age": {"height": +1}}.
        architecture: "lowrank", fast splines that choose their own smoothness, or the "paper" networks.
        family: "normal"; "lognormal"; "sinh-arcsinh", with skewed or heavy-tailed residuals; or "auto", which
            chooses a power of the response and a shape on held-out subjects. The paper's architecture is normal.
        n_members: The size of the bootstrap ensemble behind the bands of the default architecture.
        max_epochs, patience, learning_rate, batch_size, validation_fraction, progress: How the paper's architecture is
            trained (Table S.9). The batch size defaults to 1024 rows with a position, and 32 without.
        device: "auto", "cpu" or "cuda".
        random_state: The seed of the fit and of all that it later draws.

    Attributes:
        history_: The training and validation NLL after each epoch or round.
        concurvity_: For each covariate, the share of its curves that the others can imitate.
        family_: The transform of the response. Print it to see on which scale the effects add.
        metadata_: A dictionary that is saved with the atlas, for anything that JSON can hold. `fit` empties it.

    >>> X = pd.DataFrame({"age": np.linspace(0, 10, 200)})
    >>> y = 2 * X["age"] + np.random.default_rng(0).normal(size=200)
    >>> atlas = Atlas(monotonic={"age": +1}, random_state=0).fit(X, y)
    >>> atlas.predict(pd.DataFrame({"age": [5]})).round()
    array([10.])
    """

    def __init__(
        self,
        *,
        position: str | Sequence[str] | None = None,
        subject: str | None = None,
        visit: str | None = None,
        categorical: Sequence[str] | None = None,
        monotonic: Mapping[str, int] | None = None,
        monotonic_dependence: Mapping[str, Mapping[str, int]] | None = None,
        architecture: str = "lowrank",
        family: str = "auto",
        n_members: int = 32,
        max_epochs: int = 500,
        patience: int = 30,
        learning_rate: float = 0.01,
        batch_size: int | None = None,
        validation_fraction: float = 0.15,
        progress: bool = True,
        device: str = "auto",
        random_state: int | None = None,
    ) -> None:
        self.position = position
        self.subject = subject
        self.visit = visit
        self.categorical = categorical
        self.monotonic = monotonic
        self.monotonic_dependence = monotonic_dependence
        self.architecture = architecture
        self.family = family
        self.n_members = n_members
        self.max_epochs = max_epochs
        self.patience = patience
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.validation_fraction = validation_fraction
        self.progress = progress
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def fit(self, X: pd.DataFrame, y: ArrayLike) -> Self:
        """Learn the atlas afresh. Whatever is left out, being empty or mistyped, is counted in a warning."""
        schema, design, model, history, rows = fitting.fit(self, X, y, resolve_seed(self.random_state))
        c = rows.c[:: len(rows.c) // 5000 + 1]
        self.concurvity_ = pd.Series(concurvity(schema, c, model.impute(c)), schema.names, float)
        self.schema_, self.design_, self.model_, self.history_ = schema, design, model, history
        self.metadata_: dict[str, Any] = {}
        return self

    def adapt(self, X: pd.DataFrame, y: ArrayLike) -> Self:
        """A new atlas for a new site, from a few dozen of its healthy controls. This one stays as it is.

        The level and the spread are corrected on the family's scale, and by position as far as the controls show the
        need. The covariates' effects are kept.
        """
        check_is_fitted(self)
        if not isinstance(self.model_, LowRankModel):
            raise ValueError("Only the default architecture can be adapted.")
        check_table(X)
        X, values = fitting.with_response(X, y)
        rows = self.schema_.rows(X, self.subject, fitting=True)
        if (count := rows.subject.max() + 1) < MIN_CONTROLS:
            raise ValueError(f"Adapting needs at least {MIN_CONTROLS} controls, and X has {count}. Aim for 25 or more.")
        gaps = np.abs((z := self.z_score(X, values)) - np.median(z))
        if (odd := gaps > max(15 * np.median(gaps), 8)).any():
            raise ValueError(f"The response in row {listing(X.index[odd], 3)} looks mistyped. Correct or empty it.")
        result = copy.deepcopy(self)
        result.model_ = adapted(self.model_, rows, values, self.design_["seed"])
        return result

    @property
    def family_(self) -> Family:
        """The transform of the response."""
        return self.model_.family

    # Scoring

    def _rows(self, X: pd.DataFrame) -> Rows:
        check_is_fitted(self)
        return self.schema_.rows(X)

    def _additive(self, rows: Rows) -> tuple[NDArray, NDArray]:
        """The mean and standard deviation on the family's scale."""
        mean, variance = self.model_.moments(rows)[:, 0]
        return mean, np.sqrt(variance)

    def _ensemble(self, level: float) -> tuple[LowRankModel, range, float]:
        """The model, its members, and how many of their standard deviations a band of this level spans."""
        check_between("The level of a band", level, 0, 1)
        if not isinstance(self.model_, LowRankModel) or len(self.model_.mean) < 3:
            raise ValueError("Bands need an ensemble: fit the default architecture with n_members of at least 2.")
        return self.model_, range(1, len(self.model_.mean)), ndtri(0.5 + level / 2)

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Each row's mean, and with `return_std` also the standard deviation between people like this one."""
        additive = self._additive(self._rows(X))
        mean, variance = self.family_.moments(*additive)
        return (mean, np.sqrt(variance)) if return_std else mean

    def log_prob(self, X: pd.DataFrame, y: ArrayLike) -> NDArray:
        """Each row's log density, in the response's units."""
        (mean, std), y, family = self._additive(self._rows(X)), response(y, X), self.family_
        return family.log_density((family.transform(y) - mean) / std) + np.log(family.slope(y) / std)

    def score(self, X: pd.DataFrame, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean log density of the rows that have a response. Higher is better."""
        log_prob = self.log_prob(X, y)
        weights = each_row(1 if sample_weight is None else sample_weight, len(X), "sample_weight")
        return float(np.average(log_prob[known := ~np.isnan(log_prob)], weights=weights[known]))

    def z_score(self, X: pd.DataFrame, y: ArrayLike, measurement_variance: ArrayLike | None = None) -> NDArray:
        """The standard normal quantile of each row's centile; NaN where y is empty.

        `measurement_variance`, one number or one a row, is error in y beyond what the training data had. Under a
        power it is carried over by the slope at the expected value, which suits errors that are small beside that.
        """
        (mean, std), family = self._additive(self._rows(X)), self.family_
        if measurement_variance is not None:
            if ((extra := each_row(measurement_variance, len(X), "measurement_variance")) < 0).any():
                raise ValueError("measurement_variance cannot be negative.")
            std = np.sqrt(std**2 + extra * family.slope(family.inverse(mean)) ** 2)
        return family.z((family.transform(response(y, X)) - mean) / std)

    def _residuals_at(self, q: ArrayLike) -> NDArray:
        for level in np.ravel(q).tolist():
            check_between("Each quantile", level, 0, 1)
        return self.family_.residual(ndtri(np.ravel(q)))

    def quantile(self, X: pd.DataFrame, q: ArrayLike) -> NDArray:
        """The response at the quantiles `q`, as (rows, quantiles)."""
        mean, std = self._additive(self._rows(X))
        return self.family_.inverse(mean[:, None] + std[:, None] * self._residuals_at(q))

    def quantile_band(self, X: pd.DataFrame, q: ArrayLike, level: float = 0.95) -> tuple[NDArray, NDArray]:
        """How sure the atlas is of `quantile`: the lower and upper end of a confidence band, each (rows, quantiles)."""
        rows, (model, members, width) = self._rows(X), self._ensemble(level)
        mean, variance = model.moments(rows, [0, *members])[..., None]
        centiles = mean + np.sqrt(variance) * self._residuals_at(q)
        half = width * centiles[1:].std(0, ddof=1)
        return self.family_.inverse(centiles[0] - half), self.family_.inverse(centiles[0] + half)

    def impute(self, X: pd.DataFrame) -> pd.DataFrame:
        """A copy of X with its empty covariates filled. Other cells stay as they are.

        The default architecture uses all of a row's other covariates, and the paper's the best one (section 3.4.1).
        To score a row, leave it unfilled: the default then widens its interval.
        """
        check_is_fitted(self)
        rows = Schema(self.schema_.covariates, []).rows(X)
        guesses, filled = self.model_.impute(rows.c), X.copy()
        for column, guess in zip(self.schema_.covariates, guesses.T, strict=True):
            if (empty := X[column.name].isna().to_numpy()).any():
                filled[column.name] = fill(X[column.name], empty, column.decode(guess[rows.scan[empty]]))
        return filled

    # One person over time

    def _correlation(self, X0: pd.DataFrame, X1: pd.DataFrame, given: ArrayLike | None) -> tuple[NDArray, str]:
        """The correlation of each pair of rows, and where it comes from."""
        first, second = self._rows(X0), self._rows(X1)
        if len(X0) != len(X1):
            raise ValueError(f"Visits are paired row by row, but X0 has {len(X0)} rows and X1 has {len(X1)}.")
        if not np.allclose(first.x[first.place], second.x[second.place], atol=1e-3):
            raise ValueError("Visits are paired row by row, but some rows of X0 and X1 are at different positions.")
        if given is not None:
            if (np.abs(r := each_row(given, len(X1), "correlation")) > 1).any():
                raise ValueError("correlation must lie between -1 and 1.")
            return r, "the correlation between visits that was given"
        if (learned := self.model_.visit_correlation(second.x)) is not None:
            return learned[second.place], "the correlation between consecutive visits of the training subjects"
        return np.ones(len(X1)), "the paper's rule that a person's centile stays fixed, so it has no width"

    def individualize(
        self,
        X0: pd.DataFrame,
        y0: ArrayLike,
        X1: pd.DataFrame,
        correlation: ArrayLike | None = None,
        level: float = 0.9,
    ) -> pd.DataFrame:
        """Predict a later visit X1 from an earlier one, row by row (section 3.4.2).

        With correlation r between the visits, the later z-score has mean r z and variance 1 - r^2. Unless it is given,
        r is what the fit learned from repeat visits, or else the paper's 1. Returns the mean, std, and the lower and
        upper end of the central interval of `level`. `.attrs` holds the mean "correlation" and what it "assumes".
        """
        check_between("level", level, 0, 1)
        r, source = self._correlation(X0, X1, correlation)
        if correlation is None and (r == 1).all() and isinstance(self.model_, LowRankModel):
            warn(
                f"Too few subjects had repeat visits. The interval assumes {source}; give correlation= for a real one."
            )
        (mean, std), family = self._additive(self._rows(X1)), self.family_
        centre, spread = r * self.z_score(X0, y0), np.sqrt(1 - r**2)
        expected, variance = family.moments(mean, std, (centre, spread))
        half = ndtri(0.5 + level / 2) * spread
        lower, upper = (family.inverse(mean + std * family.residual(z)) for z in (centre - half, centre + half))
        table = pd.DataFrame({"mean": expected, "std": np.sqrt(variance), "lower": lower, "upper": upper}, X1.index)
        table.attrs = {"correlation": float(r.mean()), "assumes": source}
        return table

    def change_score(
        self, X0: pd.DataFrame, y0: ArrayLike, X1: pd.DataFrame, y1: ArrayLike, correlation: ArrayLike | None = None
    ) -> NDArray:
        """How surprising each later measurement is given the earlier one, as a z-score: (z1 - r z0) / sqrt(1 - r^2)."""
        r, _ = self._correlation(X0, X1, correlation)
        if (np.abs(r) == 1).any():
            raise ValueError(
                "With a correlation of 1 any change is impossible. Give correlation= below 1, or fit the default "
                "architecture, with visit=, to subjects who have repeat visits."
            )
        return (self.z_score(X1, y1) - r * self.z_score(X0, y0)) / np.sqrt(1 - r**2)

    # Reading the atlas

    def _covariate(self, name: str, values: ArrayLike) -> tuple[int, pd.DataFrame, NDArray]:
        """A covariate's number, and its values as a table and in the model's units."""
        check_is_fitted(self)
        i, table = self.schema_.index(name), pd.DataFrame({name: np.ravel(values)})
        if table.empty or table[name].isna().any():
            raise ValueError(f"Give at least one value of {name!r}, and no empty ones.")
        return i, table, encode([self.schema_.covariates[i]], table)[:, 0]

    def _places(self, at: Any) -> tuple[pd.DataFrame, NDArray]:
        check_is_fitted(self)
        places = self.schema_.places(at)
        return places, encode(self.schema_.positions, places)

    def effect(self, name: str, values: ArrayLike, at: Any = None, band: float | None = None) -> pd.DataFrame:
        """What a covariate adds to the mean and the variance, with the others held fixed (section 3.2.2).

        Both are on the scale of `family_`. A term is determined only up to a function of position, so they are
        differences from their average over the training scans, and `intercept` holds the rest. One row a value and
        position. `band`, a level such as 0.95, adds the lower and upper end of a confidence band for each.
        """
        (i, table, c), (places, x) = self._covariate(name, values), self._places(at)
        if (share := self.concurvity_[name]) > WORRYING:
            warn(
                f"The other covariates can imitate {share:.0%} of the curves of {name!r} (concurvity), so its separate "
                "effect can't be trusted. Its marginal, and predictions, can."
            )
        column = self.schema_.covariates[i]

        def centred(term: NDArray) -> NDArray:
            return term[:, : len(c)] - (np.array(column.shares) @ term[:, len(c) :])[:, None]

        mean, variance = centred(self.model_.term(i, np.r_[c, column.values], x))
        results = {"mean": mean, "variance": variance}
        if band is not None:
            model, members, width = self._ensemble(band)
            halves = width * np.std([centred(model.term(i, np.r_[c, column.values], x, k)) for k in members], 0, ddof=1)
            for key, half in zip(("mean", "variance"), halves, strict=True):
                results |= {f"{key}_lower": results[key] - half, f"{key}_upper": results[key] + half}
        return long_table(table, places, **results)

    def intercept(self, at: Any = None) -> pd.DataFrame:
        """The mean and variance at each position to which the effects are added, on the scale of `family_`."""
        places, x = self._places(at)
        columns = enumerate(self.schema_.covariates)
        averages = (np.array(column.shares) @ self.model_.term(i, np.array(column.values), x) for i, column in columns)
        mean, variance = sum(averages, self.model_.constant(x))
        return long_table(places, mean=mean, variance=variance)

    def _draws(self, i: int, c: NDArray, dependence: bool, normal: NDArray) -> NDArray:
        """Covariates (values or 1, L, N) from numbers (L, N + 2). All values share those, which keeps curves smooth."""
        if dependence:
            return self.model_.draw(i, c, normal[None, :, :-1])
        column = self.schema_.covariates[i]
        anyone = np.array(column.values)[np.searchsorted(ndtri(np.cumsum(column.shares)[:-1]), normal[:, -1])]
        return self.model_.draw(i, anyone, normal[:, None, :-1]).swapaxes(0, 1)

    def marginal(self, name: str, values: ArrayLike, at: Any = None, dependence: bool = True) -> pd.DataFrame:
        """The response, in its own units, among people of whom one covariate alone is known (Eq. 9 to 14).

        The others are averaged over their distribution given this one or, without `dependence`, over their
        unconditional one. `std` squared is `expected_variance` plus `variance_of_mean`. The default architecture
        averages over fixed points, and the paper's over random ones.
        """
        (i, table, c), (places, x) = self._covariate(name, values), self._places(at)
        mean, expected, between = self.model_.marginal(i, c, self._draws(i, c, dependence, self.model_.points), x)
        std = np.sqrt(expected + between)
        return long_table(table, places, mean=mean, std=std, expected_variance=expected, variance_of_mean=between)

    def sample_covariates(self, name: str, value: Any, n: int = 1000, dependence: bool = True) -> pd.DataFrame:
        """Draw at random the covariates of `n` people who have this value of one covariate."""
        check_count("n", n)
        i, _, c = self._covariate(name, [value])
        normal = np.random.default_rng([self.design_["seed"], 1]).standard_normal((n, self.model_.points.shape[1]))
        draws = zip(self.schema_.covariates, self._draws(i, c, dependence, normal)[0].T, strict=True)
        return pd.DataFrame({column.name: column.decode(v) for column, v in draws}).assign(**{name: value})

    def conditional(self, name: str, given: str, values: ArrayLike) -> pd.DataFrame:
        """p(c_k | c_i): one covariate's distribution at each value of another.

        For a number: its mean, std, and the lower and upper end of its central 95%. For a category: each level and
        its probability.
        """
        i, table, c = self._covariate(given, values)
        column = self.schema_.covariates[k := self.schema_.index(name)]
        if k == i:
            raise ValueError(f"name and given must be two covariates, not both {name!r}.")
        draws = self._draws(i, c, True, self.model_.points)[:, :, k]
        if column.levels:
            shares = (draws[:, :, None] == np.arange(column.width)).mean(1)
            return long_table(table, pd.DataFrame({name: column.levels}), probability=shares)
        draws = column.decode(draws)
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=1, method="nearest")
        return long_table(table, mean=draws.mean(1), std=draws.std(1), lower=lower, upper=upper)

    # Saving

    def _export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        model, tensors = self.model_.export()
        history = self.history_.reset_index().to_dict("list")
        state = {"schema": asdict(self.schema_), "design": self.design_, "model": model, "history": history}
        return state | {"concurvity": self.concurvity_.to_dict(), "metadata": self.metadata_}, tensors

    def _restore(self, state: dict[str, Any], tensors: dict[str, Tensor], device: torch.device) -> Self:
        self.schema_ = Schema(**{role: [Column(**c) for c in columns] for role, columns in state["schema"].items()})
        self.history_ = pd.DataFrame(state["history"]).set_index(next(iter(state["history"])))
        self.design_, self.concurvity_ = state["design"], pd.Series(state["concurvity"], dtype=float)
        self.metadata_ = state["metadata"]
        self.model_ = fitting.build(self.schema_, self.design_, device)
        self.model_.restore(state["model"], tensors)
        return self
