"""`Atlas`: checks what the user gives, and leaves the mathematics to an architecture."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri
from scipy.stats import norm
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lucid.atlas.columns import Column
from lucid.atlas.paper import PaperModel
from lucid.atlas.schema import Rows, Schema, check_table, encode, response
from lucid.atlas.training import Schedule
from lucid.checks import check_between, check_choice, check_count, warn
from lucid.device import resolve_device, resolve_seed, seeded
from lucid.splits import hold_back
from lucid.storage import Saveable


class Atlas(RegressorMixin, Saveable):
    """The normal distribution of a measurement, given a person's covariates c and a position x.

    y | c, x ~ N(sum_i f_i^m(c_i, x), sum_i f_i^v(c_i, x))        (Jiao et al., LucidAtlas, Eq. 3)

    X has one row a measurement. Every column without a role is a covariate, and may have empty cells.

    Args:
        position: The column that says where along the anatomy a row lies. It needs `subject`.
        subject: The column that says whose row it is. Validation holds back whole subjects.
        visit: The column that tells a subject's scans apart, and orders them.
        categorical: Coded columns that are categories. Text and pandas categories always are.
        monotonic: Covariates in which the mean only rises (+1) or only falls (-1), at every position.
        monotonic_dependence: Such priors between covariates: {"age": {"height": +1}} says that the expected
            height rises with age.
        architecture: "paper", the networks of section S.3.
        max_epochs, patience, learning_rate, batch_size: The training of Table S.9. The batch size defaults to
            1024 rows with a position, and 32 without.
        validation_fraction: The share of the subjects held back for early stopping.
        progress: Whether a long fit shows a progress bar.
        device: "auto", "cpu" or "cuda".
        random_state: The seed of the fit and of all that it later draws.

    Attributes:
        history_: The training and validation loss of each epoch.

    >>> X = pd.DataFrame({"age": np.linspace(0, 10, 200)})
    >>> y = 2 * X["age"] + np.random.default_rng(0).normal(size=200)
    >>> atlas = Atlas(monotonic={"age": +1}, random_state=0).fit(X, y)
    >>> atlas.predict(pd.DataFrame({"age": [5]})).round()
    array([10.])
    """

    def __init__(
        self,
        *,
        position: str | None = None,
        subject: str | None = None,
        visit: str | None = None,
        categorical: Sequence[str] | None = None,
        monotonic: Mapping[str, int] | None = None,
        monotonic_dependence: Mapping[str, Mapping[str, int]] | None = None,
        architecture: str = "paper",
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
        self.max_epochs = max_epochs
        self.patience = patience
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.validation_fraction = validation_fraction
        self.progress = progress
        self.device = device
        self.random_state = random_state

    # Fitting

    def fit(self, X: pd.DataFrame, y: ArrayLike) -> Self:
        """Learn the atlas afresh. Rows without a response are left out, with a warning that counts them."""
        check_choice("architecture", self.architecture, ["paper"])
        seed = resolve_seed(self.random_state)
        schedule = self._schedule(seed)
        check_table(X)
        y = response(y, X)
        if (empty := np.isnan(y)).all() or np.nanmin(y) == np.nanmax(y):
            raise ValueError("The response is constant or empty throughout, so there is no spread to learn.")
        if empty.any():
            warn(f"{empty.sum()} of {len(y)} rows have no response, and are left out of the fit.")
            X, y = X[~empty], y[~empty]
        schema = Schema.learn(X, _names(self.position), self.subject, self.visit, _names(self.categorical))
        rows = schema.rows(X, self.subject, self.visit)
        design = self._design(schema)
        model = self._build(schema, design, seed)
        history = model.fit(rows, y, hold_back(rows.subject, self.validation_fraction, seed), schedule)
        self.schema_, self.design_, self.model_, self.seed_ = schema, design, model, seed
        self.history_ = pd.DataFrame(history, columns=["training", "validation"]).rename_axis("epoch")
        return self

    def _schedule(self, seed: int) -> Schedule:
        size = (1024 if self.position else 32) if self.batch_size is None else self.batch_size
        for name, count in {
            "max_epochs": self.max_epochs,
            "patience": self.patience,
            "batch_size": size,
        }.items():
            check_count(name, count)
        check_between("learning_rate", self.learning_rate)
        check_between("validation_fraction", self.validation_fraction, 0, 1)
        return Schedule(self.max_epochs, self.patience, self.learning_rate, size, self.progress, seed)

    def _design(self, schema: Schema) -> dict[str, Any]:
        """The settings that shape the model. They are saved with it, whatever `set_params` does later."""
        if not schema.covariates or len(schema.positions) > 1 or any(x.levels for x in schema.positions):
            raise ValueError("architecture='paper' needs a covariate, and takes at most one numeric position.")
        ties = self.monotonic_dependence or {}
        if not isinstance(ties, Mapping):
            raise ValueError(f"monotonic_dependence must look like {{'age': {{'height': +1}}}}, not {ties!r}.")
        schema.directions(dict.fromkeys(ties, 0), "monotonic_dependence")
        signs = schema.directions(self.monotonic, "monotonic")
        tied = [schema.directions(ties.get(name), "monotonic_dependence") for name in schema.names]
        return {"architecture": self.architecture, "signs": signs, "ties": tied}

    def _build(self, schema: Schema, design: dict[str, Any], seed: int) -> PaperModel:
        with seeded(seed):
            return PaperModel(schema, design["signs"], design["ties"]).to(resolve_device(self.device))

    # Scoring

    def _rows(self, X: pd.DataFrame) -> Rows:
        check_is_fitted(self)
        return self.schema_.rows(X)

    def _normal(self, X: pd.DataFrame) -> tuple[NDArray, NDArray]:
        rows = self._rows(X)
        mean, variance = self.model_.moments(rows)
        return mean, np.sqrt(variance)

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Each row's mean, and with `return_std` also the standard deviation between people like this one."""
        mean, std = self._normal(X)
        return (mean, std) if return_std else mean

    def log_prob(self, X: pd.DataFrame, y: ArrayLike) -> NDArray:
        """Each row's log density, in the response's units."""
        mean, std = self._normal(X)
        return norm.logpdf(response(y, X), mean, std)

    def score(self, X: pd.DataFrame, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean log density of the rows that have a response. Higher is better."""
        return float(np.ma.average(np.ma.masked_invalid(self.log_prob(X, y)), weights=sample_weight))  # type: ignore[arg-type]

    def z_score(self, X: pd.DataFrame, y: ArrayLike, measurement_variance: ArrayLike | None = None) -> NDArray:
        """The standard normal quantile of each row's centile; NaN where y is empty.

        `measurement_variance`, one number or one a row, is error in y beyond what the training data had.
        """
        mean, std = self._normal(X)
        extra = _each_row(0 if measurement_variance is None else measurement_variance, X, "measurement_variance")
        if (extra < 0).any():
            raise ValueError("measurement_variance cannot be negative.")
        return (response(y, X) - mean) / np.sqrt(std**2 + extra)

    def quantile(self, X: pd.DataFrame, q: ArrayLike) -> NDArray:
        """The response at the quantiles `q`, as (rows, quantiles)."""
        levels = np.ravel(q).tolist()
        for level in levels:
            check_between("Each quantile", level, 0, 1)
        mean, std = self._normal(X)
        return mean[:, None] + std[:, None] * ndtri(levels)

    def impute(self, X: pd.DataFrame) -> pd.DataFrame:
        """A copy of X with its empty covariates filled (section 3.4.1). Other cells stay as they are."""
        check_is_fitted(self)
        rows = Schema(self.schema_.covariates, []).rows(X)
        guesses, filled = self.model_.impute(rows.c), X.copy()
        for column, guess in zip(self.schema_.covariates, guesses.T, strict=True):
            if (empty := X[column.name].isna().to_numpy()).any():
                filled[column.name] = _filled(X[column.name], empty, column.decode(guess[rows.scan[empty]]))
        return filled

    def individualize(
        self,
        X0: pd.DataFrame,
        y0: ArrayLike,
        X1: pd.DataFrame,
        correlation: ArrayLike | None = None,
        level: float = 0.9,
    ) -> pd.DataFrame:
        """Predict a later visit X1 from an earlier one, row by row (section 3.4.2).

        With correlation r between the visits, the later z-score has mean r z and variance 1 - r^2. The default
        is the paper's rule that the centile stays fixed: r = 1, whose interval has no width. Returns the mean,
        std, and the lower and upper end of the central interval of `level`.
        """
        check_between("level", level, 0, 1)
        z, (mean, std) = self.z_score(X0, y0), self._normal(X1)
        if len(X0) != len(X1):
            raise ValueError(f"Visits are paired row by row, but X0 has {len(X0)} rows and X1 has {len(X1)}.")
        r = _each_row(1 if correlation is None else correlation, X1, "correlation")
        if (np.abs(r) > 1).any():
            raise ValueError("correlation must lie between -1 and 1.")
        mean, std = mean + std * r * z, std * np.sqrt(1 - r**2)
        half = ndtri(0.5 + level / 2) * std
        return pd.DataFrame({"mean": mean, "std": std, "lower": mean - half, "upper": mean + half}, X1.index)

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

    def _centre(self, i: int, x: NDArray) -> NDArray:
        column = self.schema_.covariates[i]
        return np.array(column.shares) @ self.model_.term(i, np.array(column.values), x)

    def effect(self, name: str, values: ArrayLike, at: Any = None) -> pd.DataFrame:
        """What a covariate adds to the mean and the variance, with the others held fixed (section 3.2.2).

        A term is determined only up to a function of position, so both are differences from their average
        over the training scans. `intercept` holds the rest. One row a value and position.
        """
        (i, table, c), (places, x) = self._covariate(name, values), self._places(at)
        mean, variance = self.model_.term(i, c, x) - self._centre(i, x)[:, None]
        return _long(table, places, mean=mean, variance=variance)

    def intercept(self, at: Any = None) -> pd.DataFrame:
        """The mean and variance at each position to which the effects are added."""
        places, x = self._places(at)
        mean, variance = np.sum([self._centre(i, x) for i in range(len(self.schema_.covariates))], axis=0)
        return _long(pd.DataFrame(index=[0]), places, mean=mean, variance=variance)

    def _draws(self, i: int, c: NDArray, dependence: bool, count: int) -> NDArray:
        """Covariates (values, count, N). Every value gets the same random numbers, which keeps curves smooth."""
        column, rng = self.schema_.covariates[i], np.random.default_rng(self.seed_)
        normal = rng.standard_normal((count, len(self.schema_.covariates)))
        if dependence:
            return np.stack([self.model_.draw(i, np.full(count, value), normal) for value in c])
        return self.model_.draw(i, rng.choice(column.values, count, p=column.shares), normal)[None]

    def marginal(self, name: str, values: ArrayLike, at: Any = None, dependence: bool = True) -> pd.DataFrame:
        """The response among people of whom one covariate alone is known (Eq. 9 to 14).

        The others are averaged over their distribution given this one or, without `dependence`, over their
        unconditional one. `std` squared is `expected_variance` plus `variance_of_mean`.
        """
        (i, table, c), (places, x) = self._covariate(name, values), self._places(at)
        mean, variance = self.model_.term(i, c, x)
        others = self.model_.average(i, self._draws(i, c, dependence, self.model_.n_draws), x)
        expected, between = variance + others[1], np.broadcast_to(others[2], mean.shape)
        parts = {"expected_variance": expected, "variance_of_mean": between}
        return _long(table, places, mean=mean + others[0], std=np.sqrt(expected + between), **parts)

    def sample_covariates(self, name: str, value: Any, n: int = 1000, dependence: bool = True) -> pd.DataFrame:
        """Draw the covariates of `n` people who have this value of one covariate, as `marginal` sees them."""
        check_count("n", n)
        i, _, c = self._covariate(name, [value])
        draws = zip(self.schema_.covariates, self._draws(i, c, dependence, n)[0].T, strict=True)
        return pd.DataFrame({column.name: column.decode(v) for column, v in draws} | {name: value})

    def conditional(self, name: str, given: str, values: ArrayLike) -> pd.DataFrame:
        """p(c_k | c_i): one covariate's distribution at each value of another.

        For a number: its mean, std, and the lower and upper end of its central 95%. For a category: each
        level and its probability.
        """
        i, table, c = self._covariate(given, values)
        column = self.schema_.covariates[k := self.schema_.index(name)]
        if k == i:
            raise ValueError(f"name and given must be two covariates, not both {name!r}.")
        draws = self._draws(i, c, True, self.model_.n_draws)[:, :, k]
        if column.levels:
            shares = (draws[:, :, None] == np.arange(column.width)).mean(1)
            return _long(table, pd.DataFrame({name: column.levels}), probability=shares)
        draws = column.decode(draws)
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=1, method="nearest")
        return _long(table, pd.DataFrame(index=[0]), mean=draws.mean(1), std=draws.std(1), lower=lower, upper=upper)

    # Saving

    def _export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        state = {
            "schema": asdict(self.schema_),
            "design": self.design_,
            "seed": self.seed_,
            "history": self.history_.to_dict("list"),
        }
        return state, {name: tensor.cpu() for name, tensor in self.model_.state_dict().items()}

    def _restore(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        self.schema_ = Schema(**{role: [Column(**c) for c in columns] for role, columns in state["schema"].items()})
        self.seed_, self.history_ = state["seed"], pd.DataFrame(state["history"]).rename_axis("epoch")
        self.design_ = state["design"]
        self.model_ = self._build(self.schema_, self.design_, self.seed_)
        self.model_.load_state_dict(tensors)
        return self


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str | int) else list(names)


def _each_row(values: ArrayLike, X: pd.DataFrame, name: str) -> NDArray:
    array = np.asarray(values, dtype=float)
    if array.shape not in ((), (len(X),)) or not np.isfinite(array).all():
        raise ValueError(f"{name} must be one finite number, or one for each of the {len(X)} rows.")
    return np.broadcast_to(array, len(X))


def _filled(cells: pd.Series, empty: NDArray, guesses: NDArray) -> pd.Series:
    """The cells with the empty ones replaced, in their own type if it can hold the guesses."""
    values = cells.to_numpy(dtype=object, copy=True)
    values[empty] = guesses
    filled = pd.Series(values, cells.index).infer_objects()
    if isinstance(cells.dtype, pd.CategoricalDtype):
        added = pd.Index(guesses).unique().difference(cells.cat.categories)
        return filled.astype(cells.cat.add_categories(added).dtype)
    return filled


def _long(first: pd.DataFrame, second: pd.DataFrame, **results: NDArray) -> pd.DataFrame:
    """Every row of `first` with every row of `second`, beside results of that shape."""
    values = pd.DataFrame({name: result.ravel() for name, result in results.items()})
    return pd.concat([first.merge(second, how="cross"), values], axis=1)
