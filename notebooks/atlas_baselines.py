"""The methods that notebook 08 compares. Each maps (train, test) cohorts to the test rows' scores.

Settings follow section S.5 and Table S.9 of the LucidAtlas paper. Like its baselines, these train on complete rows.
Those that predict only a mean get one constant variance from their validation subjects, so that they have an NLL too.
"""

import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from torch import Tensor, nn
from torch.nn.functional import dropout, softplus

from lucid import Atlas, metrics
from lucid.atlas.paper.networks import POSITION_GAIN, gaussian_nll, mlp
from lucid.atlas.paper.training import Schedule, train
from lucid.checks import optional
from lucid.data import Cohort
from lucid.device import resolve_device, seeded
from lucid.evaluation.cross_validation import row_scores
from lucid.splits import hold_back

Method = Callable[[Cohort, Cohort], pd.DataFrame]


def _scores(test: Cohort, mean: Any, std: Any) -> pd.DataFrame:
    y = test.y
    return pd.DataFrame({"y": y, "mean": mean, "log_prob": norm.logpdf(y, mean, std), "z": (y - mean) / std})


class Prepared:
    """Standardised inputs and response of the complete training rows, 15% of whose subjects are for validation."""

    def __init__(self, cohort: Cohort, test: Cohort, seed: int) -> None:
        cohort, self.test = cohort.complete(), test
        names = cohort.covariates + [cohort.position] * bool(cohort.position)
        table = pd.get_dummies(pd.concat([cohort.table[names], test.table[names]]), drop_first=True).astype(float)
        seen = table.iloc[: len(cohort.table)]
        self.x, self.new = np.split(((table - seen.mean()) / seen.std()).to_numpy(), [len(seen)])
        self.centre, self.scale = cohort.y.mean(), cohort.y.std()
        self.y = ((cohort.y - self.centre) / self.scale).to_numpy()
        self.subjects, self.held = cohort.table[cohort.subject], hold_back(cohort.table[cohort.subject], 0.15, seed)
        self.signs = [cohort.monotonic.get(name, 0) for name in table]
        self.gains = np.where(table.columns == cohort.position, POSITION_GAIN, 1.0)

    def scores(self, mean: Any, std: Any) -> pd.DataFrame:
        return _scores(self.test, self.centre + self.scale * mean, self.scale * std)

    def with_constant_variance(self, predict: Callable[[Any], Any]) -> pd.DataFrame:
        return self.scores(predict(self.new), np.sqrt(np.mean((self.y[self.held] - predict(self.x[self.held])) ** 2)))


def lightgbm(data: Prepared, seed: int) -> pd.DataFrame:
    """Default settings, with early stopping on the validation subjects."""
    lgb = optional("lightgbm", "compare")
    own, held = (lgb.Dataset(data.x[side], data.y[side]) for side in (~data.held, data.held))
    settings = {"objective": "l2", "seed": seed, "verbose": -1, "num_threads": 1, "early_stopping_round": 30}
    return data.with_constant_variance(lgb.train(settings, own, 1000, valid_sets=[held]).predict)


def ebm(data: Prepared, seed: int, bags: int) -> pd.DataFrame:
    """Additive, with the atlas's priors imposed afterwards by isotonic regression. Each bag validates by subject."""
    glassbox = optional("interpret.glassbox", "compare")
    sides = np.array([np.where(hold_back(data.subjects, 0.15, seed + k), -1, 1) for k in range(bags)])
    model = glassbox.ExplainableBoostingRegressor(interactions=0, outer_bags=bags, n_jobs=1, random_state=seed)
    model.fit(data.x, data.y, bags=sides.T.astype(np.int8))
    for k in np.flatnonzero(data.signs):
        model.monotonize(int(k), increasing=data.signs[k] > 0)
    return data.with_constant_variance(model.predict)


class ExuEnsemble(nn.Module):
    """Neural additive models side by side. Each input has 128 ExU units, which learn their slope in logarithms."""

    def __init__(self, inputs: int, learners: int) -> None:
        super().__init__()
        self.log_slope = nn.Parameter(4 + 0.5 * torch.randn(learners, 1, inputs, 128))
        self.knot = nn.Parameter(torch.empty(learners, 1, inputs, 128).uniform_(-2, 2))
        self.out = nn.Parameter(torch.zeros(learners, inputs * 128, 1))
        self.bias = nn.Parameter(torch.zeros(learners, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Each learner's predictions (learners, n)."""
        hidden = ((x[:, :, None] - self.knot) * self.log_slope.exp()).clamp(0, 1) - 0.5
        out = dropout(self.out, 0.1, torch.is_grad_enabled())
        return (hidden.flatten(2) @ out)[..., 0] / 16 + self.bias


class Additive(nn.ModuleList):
    """NAMLSS: a network for each input, the position included, so that no effect varies along the anatomy."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        terms = torch.stack([network(x[:, k, None]) for k, network in enumerate(self)])
        return terms[..., 0].sum(0), softplus(terms[..., 1]).sum(0) + 1e-5


class Joint(nn.Sequential):
    """MLP+NLL: one network for all the inputs."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw = self[0](x).T
        return mean, softplus(raw) + 1e-5


def neural(data: Prepared, kind: str, atlas: Atlas, learners: int = 0) -> pd.DataFrame:
    """The three neural baselines, with the training loop and the position scaling that the paper's atlas gets."""
    device, inputs, gains = resolve_device(atlas.device), data.x.shape[1], 1 if kind == "NAM" else data.gains
    x, y = (torch.tensor(array, dtype=torch.float32, device=device) for array in (data.x * gains, data.y))
    rows, held = (torch.tensor(np.flatnonzero(side), device=device) for side in (~data.held, data.held))
    size = 1024 if atlas.position else 32
    schedule = Schedule(atlas.max_epochs, atlas.patience, 0.01, size, False, atlas.random_state)

    def loss(k: Tensor) -> Tensor:
        return (model(x[k]) - y[k]).square().mean(0) if kind == "NAM" else gaussian_nll(y[k], *model(x[k]))

    @torch.no_grad()
    def run(new: Any) -> Any:
        chunks = torch.tensor(new * gains, dtype=torch.float32, device=device).split(1024)
        parts = [model(c) if kind == "NAM" else torch.stack(model(c)) for c in chunks]
        return torch.cat(parts, 1).double().cpu().numpy()

    with seeded(atlas.random_state):
        if kind == "NAM":
            model = ExuEnsemble(inputs, learners)
        else:
            model = Additive(mlp(1, 2) for _ in range(inputs)) if kind == "NAMLSS" else Joint(mlp(inputs, 2))
        train(model.to(device), loss, rows, held, schedule, kind)
    if kind == "NAM":
        return data.with_constant_variance(lambda new: run(new).mean(0))
    mean, variance = run(data.new)
    return data.scores(mean, np.sqrt(variance))


class RFailed(Exception):
    """A fit in R did not converge, or could not run."""


def r_packages() -> list[str]:
    """Which of mgcv and gamlss the R on the PATH has."""
    if not shutil.which("Rscript"):
        return []
    code = "cat(intersect(c('mgcv', 'gamlss'), rownames(installed.packages())))"
    return subprocess.run(["Rscript", "-e", code], capture_output=True, text=True, check=False).stdout.split()


def in_r(cohort: Cohort, test: Cohort, package: str, log: bool = False) -> pd.DataFrame:
    """A normal model with smooth mean and spread, of y or of log y. Columns reach R under names of ours."""
    cohort = cohort.complete()
    names = {name: f"c{k}" for k, name in enumerate(cohort.covariates)} | (
        {cohort.position: "x"} if cohort.position else {}
    )
    u = np.log(cohort.y) if log else cohort.y
    with tempfile.TemporaryDirectory() as folder:
        cohort.table[list(names)].rename(columns=names).assign(y=(u - u.mean()) / u.std()).to_csv(
            f"{folder}/train.csv", index=False
        )
        test.table[list(names)].rename(columns=names).to_csv(f"{folder}/test.csv", index=False)
        script = Path(__file__).with_name("atlas_baselines.R")
        done = subprocess.run(["Rscript", script, package, folder], capture_output=True, text=True, check=False)
        if done.returncode:
            raise RFailed(f"{package} failed: {done.stderr[-500:]}")
        mean, std = u.std() * pd.read_csv(f"{folder}/fit.csv").to_numpy().T
    mean = mean + u.mean()
    if not log:
        return _scores(test, mean, std)
    z = (np.log(test.y) - mean) / std
    log_prob = norm.logpdf(z) - np.log(std * test.y)
    return pd.DataFrame({"y": test.y, "mean": np.exp(mean + std**2 / 2), "log_prob": log_prob, "z": z})


def methods(atlas: Atlas, learners: int = 20) -> dict[str, Method]:
    """Every method by name. `atlas` gives the roles, priors, seed and epochs; `learners` sizes the ensembles."""
    seed = atlas.random_state

    def prepared(method: Callable[..., pd.DataFrame], *settings: Any) -> Method:
        return lambda train, test: method(Prepared(train, test, seed), *settings)

    def ours(complete: bool = False, **changes: Any) -> Method:
        def run(train: Cohort, test: Cohort) -> pd.DataFrame:
            train = train.complete() if complete else train
            return row_scores(Atlas(**atlas.get_params() | changes).fit(train.X, train.y), test)

        return run

    default = {"architecture": "lowrank", "monotonic_dependence": None}
    found = {
        "EBM": prepared(ebm, seed, min(learners, 14)),
        "LightGBM": prepared(lightgbm, seed),
        "NAM": prepared(neural, "NAM", atlas, learners),
        "MLP+NLL": prepared(neural, "MLP+NLL", atlas),
        "NAMLSS": prepared(neural, "NAMLSS", atlas),
        "paper, no prior": ours(True, architecture="paper", monotonic=None),
        "paper, complete rows": ours(True, architecture="paper"),
        "paper, imputed": ours(architecture="paper"),
        "default": ours(**default),
        "default, normal": ours(**default, family="normal"),
    }
    for package in r_packages():
        found[package] = lambda train, test, package=package: in_r(train, test, package)
    if "mgcv" in found:
        found["mgcv, log"] = lambda train, test: in_r(train, test, "mgcv", log=True)
        if atlas.position:
            found["mgcv, linear"] = lambda train, test: in_r(train, test, "mgcv, linear")
    return found


def run(method: Method, splits: list[tuple[Cohort, Cohort]]) -> pd.DataFrame:
    """A method's scores on the complete test rows of all the splits, with its seconds a split."""
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        scores = pd.concat(method(train, test.complete()) for train, test in splits)
    return scores.assign(seconds=(time.perf_counter() - start) / len(splits))


def compare(scores: dict[str, pd.DataFrame], cohort: Cohort, reference: str = "default") -> pd.DataFrame:
    """Each method's scores, and its difference from the reference with a 95% bootstrap interval over subjects."""
    base = scores[reference]
    subject = pd.factorize(cohort.table.loc[base.index, cohort.subject])[0]
    counts = np.random.default_rng(0).multinomial(
        subject.max() + 1, np.full(subject.max() + 1, 1 / (subject.max() + 1)), 2000
    )

    def losses(rows: pd.DataFrame) -> dict[str, Any]:
        return {
            "MARPD": metrics.relative_percent_difference(rows["y"], rows["mean"]),
            "NLL": -rows["log_prob"].to_numpy(),
        }

    table = {}
    for name, rows in scores.items():
        table[name] = metrics.summary(rows).loc["overall", ["MARPD", "NLL", "ECE"]].to_dict()
        for score, own in losses(rows).items():
            gap = own - losses(base)[score]
            low, high = np.quantile(
                counts @ np.bincount(subject, gap) / (counts @ np.bincount(subject)), [0.025, 0.975]
            )
            table[name] |= {f"Δ{score}": gap.mean(), f"Δ{score} low": low, f"Δ{score} high": high}
        table[name]["seconds"] = rows["seconds"].iloc[0]
    return pd.DataFrame(table).T.rename_axis("method")


def by_landmark(scores: dict[str, pd.DataFrame], cohort: Cohort) -> pd.DataFrame:
    """MARPD, NLL and ECE, with one row a method and landmark."""
    marks = pd.DataFrame(cohort.landmark_rows(), cohort.table.index)
    tables = {name: metrics.summary(rows, dict(marks.loc[rows.index].items())) for name, rows in scores.items()}
    return pd.concat(tables, names=["method", "landmark"])
