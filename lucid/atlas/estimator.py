"""`Atlas`: the methods that users call. They turn tables into arrays and back, and leave the mathematics to others."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from lucid.atlas import controls, effects, fitting, format1, visits
from lucid.atlas.architecture import NOT_ADAPTABLE
from lucid.atlas.bounds import Bounds
from lucid.atlas.concurvity import WORRYING, concurvity
from lucid.atlas.distribution import Distribution
from lucid.atlas.family import Family
from lucid.atlas.neighbours import Neighbours
from lucid.atlas.rows import Rows
from lucid.atlas.schema import Schema, encode
from lucid.atlas.tables import as_names, check_table, fill, long_table, response, with_response
from lucid.checks import check_between, check_count, each_row, warn
from lucid.device import resolve_seed
from lucid.storage import Saveable, State, Tensors

CENTRAL_95 = (0.025, 0.975)
SAMPLING_STREAM = 1  # keeps the numbers of `sample_covariates` apart from those that the fit drew with the same seed


class Atlas(RegressorMixin, Saveable):
    """What is normal for a measurement, given a person's covariates c and a position x.

    mean = sum_i f_i^m(c_i, x),   variance = sum_i f_i^v(c_i, x)        (Jiao et al., LucidAtlas, Eq. 3)

    The sums hold on the scale that `family_` names. With `site` or the adaptive family, it is the logarithm of the
    variance that is a sum. X has one row a measurement. Every column without a role is a covariate, and may have empty
    cells.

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
            chooses a power of the response and a shape for all rows. The paper's architecture is normal.
            Under "adaptive", which suits most data best, skew and tail follow the covariates and the position too, and
            each labelled position has a power of its own.
        n_members: How many draws from the fit's posterior the default architecture's bands are made of.
        max_epochs, patience, learning_rate, batch_size, validation_fraction, progress: How the paper's architecture is
            trained (Table S.9). The batch size defaults to 1024 rows with a position, and 32 without.
        device: "auto", "cpu" or "cuda".
        random_state: The seed of the fit and of all that it later draws.
        by: A category, such as sex, whose levels each get their own curves, shrunk towards shared ones.
        site: The column that says where a scan was made. Each site shifts the level and the spread. Effects and
            marginals are those of an average site. In scoring it may be empty or new, which widens the range.
        bounds: The lowest and highest value that the response can take; either may be infinite. Centiles stay between
            them, and many equal values at either are treated as a pile.

    Attributes:
        history_: The training and validation NLL after each epoch or round.
        concurvity_: For each covariate, the share of its curves that the others can imitate.
        family_: The transform of the response. Print it to see on which scale the effects add.
        families_: The same as a table, with a row for each labelled position.
        feature_names_in_, n_features_in_: The columns of the training table, those with a role included.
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
        by: str | None = None,
        site: str | None = None,
        bounds: tuple[float, float] | None = None,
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
        self.by = by
        self.site = site
        self.bounds = bounds

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags

    # Fitting

    def fit(self, X: pd.DataFrame, y: ArrayLike) -> Self:
        """Learn the atlas afresh. Whatever is left out, being empty or mistyped, is counted in a warning."""
        seed = resolve_seed(self.random_state)
        fitted = fitting.fit(self, X, y, seed)
        self.concurvity_ = concurvity(fitted.schema, fitted.rows.c, fitted.model)
        self.schema_ = fitted.schema
        self.model_ = fitted.model
        self.history_ = fitted.history
        self.neighbours_ = Neighbours.count(fitted.schema.covariates, fitted.rows)
        self.seed_ = seed
        self.feature_names_in_ = X.columns.to_numpy(dtype=object)
        self.metadata_: dict[str, Any] = {}
        return self

    def adapt(self, X: pd.DataFrame, y: ArrayLike) -> Self:
        """A new atlas for new sites, from a few dozen healthy controls of each. This one stays as it is.

        The level and the spread are corrected on the family's scale, and by position as far as the controls show the
        need. The covariates' effects are kept. With `site`, X may hold any number of new sites, and the new atlas
        serves them and the old ones. Without, X is one site, and the new atlas serves only that.
        """
        check_is_fitted(self)
        if not self.model_.adaptable:
            raise ValueError(NOT_ADAPTABLE)
        X, values = with_response(X, y)
        self._bounds.check(values, X.index)
        schema = self.schema_
        if schema.sites is not None:
            X, values = controls.of_new_sites(X, values, schema.sites)
            schema = replace(schema, sites=schema.sites.extended_by(X[schema.sites.name]))
        rows = schema.rows(X, self.subject, fitting=True)
        controls.check_enough(rows, schema.sites)
        z = self.model_.distribution(replace(rows, site=None)).z_score(values)
        controls.check_no_slips(z, X.index, rows)
        adapted = copy.deepcopy(self)
        adapted.schema_ = schema
        adapted.model_ = self.model_.adapted(rows, values, self.seed_)
        return adapted

    @property
    def family_(self) -> Family:
        """The transform of the response."""
        family, *others = self.model_.families
        if others:
            raise AttributeError("Each labelled position of this atlas has a family of its own. See families_.")
        return family

    @property
    def families_(self) -> pd.DataFrame:
        """The power, and the typical skew and tail, at each labelled position. Without labels there is one row."""
        check_is_fitted(self)
        table = pd.DataFrame(
            [(family.power, family.skew, family.tail, family.scale_name) for family in self.model_.families],
            columns=["power", "skew", "tail", "scale"],
        )
        if not self.schema_.has_labels:
            return table
        (position,) = self.schema_.positions
        labels = pd.Index(position.levels, name=position.name)
        return table.reindex(range(len(labels)), method="ffill").set_axis(labels)  # one family may serve them all

    @property
    def _bounds(self) -> Bounds:
        return self.model_.families[0].bounds

    @property
    def n_features_in_(self) -> int:
        """How many columns the training table had."""
        return len(self.feature_names_in_)

    # Scoring

    def _rows(self, X: pd.DataFrame) -> Rows:
        check_is_fitted(self)
        rows = self.schema_.rows(X)
        if self.model_.families[0].about_median:  # the released families keep to the warnings that they always gave
            self.neighbours_.warn_of_few(self.schema_.covariates, rows)
        return rows

    def _response(self, y: ArrayLike, X: pd.DataFrame) -> NDArray:
        values = response(y, X)
        self._bounds.check(values, X.index)
        return values

    def distribution(self, X: pd.DataFrame) -> Distribution:
        """The response's distribution in each row. Asking it several questions saves computing it for each."""
        rows = self._rows(X)
        return self.model_.distribution(rows)

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Each row's mean, and with `return_std` also the standard deviation between people like this one."""
        distribution = self.distribution(X)
        if return_std:
            return distribution.mean, np.sqrt(distribution.variance)
        return distribution.mean

    def log_prob(self, X: pd.DataFrame, y: ArrayLike) -> NDArray:
        """Each row's log density, in the response's units."""
        return self.distribution(X).log_prob(self._response(y, X))

    def score(self, X: pd.DataFrame, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean log density of the rows that have a response. Higher is better."""
        log_prob = self.log_prob(X, y)
        weights = each_row(1 if sample_weight is None else sample_weight, len(X), "sample_weight")
        has_response = ~np.isnan(log_prob)
        return float(np.average(log_prob[has_response], weights=weights[has_response]))

    def z_score(self, X: pd.DataFrame, y: ArrayLike, measurement_variance: ArrayLike | None = None) -> NDArray:
        """The standard normal quantile of each row's centile; NaN where y is empty.

        `measurement_variance`, one number or one a row, is error in y beyond what the training data had. Under a
        power it is carried over by the slope at the typical value, which suits errors that are small beside that.
        """
        distribution = self.distribution(X)
        if measurement_variance is None:
            return distribution.z_score(self._response(y, X))
        variance = each_row(measurement_variance, len(X), "measurement_variance")
        if (variance < 0).any():
            raise ValueError("measurement_variance cannot be negative.")
        return distribution.z_score(self._response(y, X), variance)

    def quantile(self, X: pd.DataFrame, q: ArrayLike) -> NDArray:
        """The response at the quantiles `q`, as (rows, quantiles)."""
        return self.distribution(X).quantile(q)

    def quantile_band(self, X: pd.DataFrame, q: ArrayLike, level: float = 0.95) -> tuple[NDArray, NDArray]:
        """How sure the atlas is of `quantile`: the lower and upper end of a confidence band, each (rows, quantiles)."""
        rows = self._rows(X)
        check_between("The level of a band", level, 0, 1)
        ensemble = self.model_.ensemble_distributions(rows)
        return self.model_.distribution(rows).quantile_band(q, ensemble, level)

    def extrapolated(self, X: pd.DataFrame) -> NDArray:
        """Which rows lie well beyond the training range, or have few training subjects near one of their covariates."""
        check_is_fitted(self)
        extrapolated = self.schema_.extrapolated(X)
        for column in self.schema_.covariates:
            extrapolated |= self.neighbours_.few(column, column.encode(X[column.name]))
        return extrapolated

    def harmonize(self, X: pd.DataFrame, y: ArrayLike) -> NDArray:
        """Each response as it would have been at an average site: the value that has the same centile there.

        A value at a bound stays there, and an empty one stays empty. One near a pile may be moved into it.
        Every row's site must be known to the atlas.
        """
        check_is_fitted(self)
        if self.schema_.sites is None:
            raise ValueError("harmonize needs an atlas that was fitted with site=.")
        check_table(X, [self.schema_.sites.name])
        self.schema_.sites.check_known(X[self.schema_.sites.name])
        rows = self._rows(X)
        values = self._response(y, X)
        z = self.model_.plain_distribution(rows).z_score(values)
        harmonized = self.model_.plain_distribution(replace(rows, site=None)).response_at(z)
        return np.where(self._bounds.inside(values), harmonized, values)

    def impute(self, X: pd.DataFrame) -> pd.DataFrame:
        """A copy of X with its empty covariates filled. Other cells stay as they are.

        The default architecture uses all of a row's other covariates, and the paper's the best one (section 3.4.1).
        To score a row, leave it unfilled: the default then widens its interval.
        """
        check_is_fitted(self)
        rows = Schema(self.schema_.covariates, positions=[]).rows(X)
        imputed = self.model_.impute(rows.c)
        filled = X.copy()
        for k, column in enumerate(self.schema_.covariates):
            empty = X[column.name].isna().to_numpy()
            if empty.any():
                guesses = column.decode(imputed[rows.scan[empty], k])
                filled[column.name] = fill(X[column.name], empty, guesses)
        return filled

    # One person over time

    def _learned_correlation(self, rows: Rows) -> NDArray | None:
        by_place = self.model_.visit_correlation(rows.x)
        return None if by_place is None else by_place[rows.place]

    def visit_correlation(self, X: pd.DataFrame) -> NDArray | None:
        """The correlation of z-scores between consecutive visits at each row's position. None if none was learned."""
        check_is_fitted(self)
        rows = Schema(covariates=[], positions=self.schema_.positions).rows(X)
        return self._learned_correlation(rows)

    def _pair(self, X0: pd.DataFrame, X1: pd.DataFrame, correlation: ArrayLike | None) -> visits.Pair:
        earlier = self._rows(X0)
        later = self._rows(X1)
        visits.check_paired(earlier, later)
        r, source = visits.choose_correlation(correlation, self._learned_correlation(later), len(X1))
        return visits.Pair(self.model_.distribution(earlier), self.model_.distribution(later), r, source)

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
        pair = self._pair(X0, X1, correlation)
        if correlation is None and self.model_.learns_visit_correlation and (pair.correlation == 1).all():
            warn(
                f"Too few subjects had repeat visits. The interval assumes {pair.source}; "
                "give correlation= for a real one."
            )
        z_earlier = pair.earlier.z_score(self._response(y0, X0))
        table = visits.forecast(pair.later, z_earlier, pair.correlation, level).set_axis(X1.index)
        table.attrs = {"correlation": float(pair.correlation.mean()), "assumes": pair.source}
        return table

    def change_score(
        self, X0: pd.DataFrame, y0: ArrayLike, X1: pd.DataFrame, y1: ArrayLike, correlation: ArrayLike | None = None
    ) -> NDArray:
        """How surprising each later measurement is given the earlier one, as a z-score: (z1 - r z0) / sqrt(1 - r^2)."""
        pair = self._pair(X0, X1, correlation)
        z_earlier = pair.earlier.z_score(self._response(y0, X0))
        z_later = pair.later.z_score(self._response(y1, X1))
        return visits.change_score(z_earlier, z_later, pair.correlation)

    # Reading the atlas

    def _sweep(self, name: str, values: ArrayLike, given: Mapping[str, Any] | None = None) -> effects.Sweep:
        check_is_fitted(self)
        if given and not self.model_.takes_given:
            raise ValueError("architecture='paper' has no given=: each g_i knows one covariate. Use the default.")
        return effects.Sweep.of(self.schema_, name, values, given)

    def _places(self, at: Any) -> tuple[pd.DataFrame, NDArray]:
        """Positions as a table, and in the model's units."""
        check_is_fitted(self)
        places = self.schema_.places(at)
        return places, encode(self.schema_.positions, places)

    def effect(
        self,
        name: str,
        values: ArrayLike,
        at: Any = None,
        band: float | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """What a covariate adds to the mean and the variance, with the others held fixed (section 3.2.2).

        Both are on the scale of `family_`. A term is determined only up to a function of position, so they are
        differences from their average over the training scans, and `intercept` holds the rest. One row a value and
        position. `band`, a level such as 0.95, adds the lower and upper end of a confidence band for each.
        With `by`, `given` chooses a level's curve, as in {"sex": "F"}; without it the levels' curves are averaged.
        The effect of that category itself is averaged over the other covariates, unless they are given too.
        """
        sweep = self._sweep(name, values, given)
        places, x = self._places(at)
        if self.concurvity_[name] > WORRYING:
            warn(
                f"The other covariates can imitate {self.concurvity_[name]:.0%} of the curves of {name!r} "
                "(concurvity), so its separate effect can't be trusted. Its marginal, and predictions, can."
            )
        if band is not None:
            check_between("The level of a band", band, 0, 1)
        return long_table(sweep.table, places, **effects.effect(self.model_, sweep, x, band))

    def intercept(self, at: Any = None) -> pd.DataFrame:
        """The mean and variance at each position to which the effects are added, on the scale of `family_`."""
        places, x = self._places(at)
        moments = effects.intercept(self.model_, self.schema_.covariates, x)
        return long_table(places, mean=moments.mean, variance=moments.variance)

    def marginal(
        self,
        name: str,
        values: ArrayLike,
        at: Any = None,
        dependence: bool = True,
        given: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """The response, in its own units, among people of whom one covariate alone is known (Eq. 9 to 14).

        The others are averaged over their distribution given this one or, without `dependence`, over their
        unconditional one. `std` squared is `expected_variance` plus `variance_of_mean`. The default architecture
        averages over fixed points, and the paper's over random ones. `given` fixes further covariates, as in
        {"sex": "F"}.
        """
        sweep = self._sweep(name, values, given)
        places, x = self._places(at)
        draws = effects.draw_covariates(self.model_, sweep, dependence, self.model_.integration_points)
        marginal = self.model_.marginal(sweep.i, sweep.values, draws, x)
        return long_table(
            sweep.table,
            places,
            mean=marginal.mean,
            std=np.sqrt(marginal.variance),
            expected_variance=marginal.expected_variance,
            variance_of_mean=marginal.variance_of_mean,
        )

    def sample_covariates(self, name: str, value: Any, n: int = 1000, dependence: bool = True) -> pd.DataFrame:
        """Draw at random the covariates of `n` people who have this value of one covariate."""
        check_count("n", n)
        sweep = self._sweep(name, [value])
        generator = np.random.default_rng([self.seed_, SAMPLING_STREAM])
        normal = generator.standard_normal((n, self.model_.integration_points.shape[1]))
        (c,) = effects.draw_covariates(self.model_, sweep, dependence, normal)
        people = pd.DataFrame({column.name: column.decode(c[:, k]) for k, column in enumerate(self.schema_.covariates)})
        people[name] = value
        return people

    def conditional(self, name: str, given: str, values: ArrayLike) -> pd.DataFrame:
        """p(c_k | c_i): one covariate's distribution at each value of another.

        For a number: its mean, std, and the lower and upper end of its central 95%. For a category: each level and
        its probability.
        """
        sweep = self._sweep(given, values)
        k = self.schema_.index(name)
        if k == sweep.i:
            raise ValueError(f"name and given must be two covariates, not both {name!r}.")
        column = self.schema_.covariates[k]
        draws = effects.draw_covariates(self.model_, sweep, True, self.model_.integration_points)[:, :, k]
        if column.levels:
            probability = (draws[:, :, None] == np.arange(column.width)).mean(1)
            return long_table(sweep.table, pd.DataFrame({name: column.levels}), probability=probability)
        draws = column.decode(draws)
        lower, upper = np.quantile(draws, CENTRAL_95, axis=1, method="nearest")
        return long_table(sweep.table, mean=draws.mean(1), std=draws.std(1), lower=lower, upper=upper)

    # Saving

    def _export(self) -> tuple[State, Tensors]:
        model, tensors = self.model_.export()
        state = {
            "schema": self.schema_.export(),
            "architecture": self.model_.name,
            "model": model,
            "neighbours": self.neighbours_.shortages,
            "seed": self.seed_,
            "feature_names": self.feature_names_in_.tolist(),
            "history": self.history_.reset_index().to_dict("list"),
            "concurvity": self.concurvity_.to_dict(),
            "metadata": self.metadata_,
        }
        return state, tensors

    def _restore(self, state: State, tensors: Tensors, device: torch.device) -> Self:
        self.schema_ = Schema.restore(state["schema"])
        architecture = fitting.ARCHITECTURES[state["architecture"]]
        self.model_ = architecture.restore(self.schema_, state["model"], tensors, device)
        self.neighbours_ = Neighbours(state["neighbours"])
        self.seed_ = state["seed"]
        self.feature_names_in_ = np.array(state["feature_names"], dtype=object)
        history = pd.DataFrame(state["history"])
        self.history_ = history.set_index(history.columns[0])
        self.concurvity_ = pd.Series(state["concurvity"], dtype=float)
        self.metadata_ = state["metadata"]
        return self

    def _from_format_1(self, state: State, tensors: Tensors) -> tuple[State, Tensors]:
        scan_keys = as_names(self.subject) + as_names(self.visit)
        return format1.migrate(state, tensors, scan_keys)
