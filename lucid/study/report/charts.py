"""The report's figures and its lookup table. Each figure comes with a caption."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from lucid import plots
from lucid.atlas.columns import Column
from lucid.evaluation import calibration as diagnostics
from lucid.plots import COLOURS
from lucid.study.analysis import Analysis

CENTILES = [2.5, 10, 25, 50, 75, 90, 97.5]
MOST_LOOKUP_ROWS = 200_000
Captioned = Iterator[tuple[str, Figure]]


def _values(column: Column, count: int) -> NDArray:
    """Values to show a column at: its categories, its few values, or round numbers within its training range."""
    if column.levels or (column.discrete and len(column.values) <= min(count, 12)):
        return column.decode(np.array(column.values))
    low, high = column.decode(np.array([column.low, column.high]))
    ticks = np.round(MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(low, high), 10)
    return ticks[(ticks >= low) & (ticks <= high)]


def _panels(count: int, **options: Any) -> tuple[Figure, list[Axes]]:
    figure, axes = plots.grid(-(-count // 3), min(count, 3), size=(3.7, 3) if count > 1 else (6, 3.5), **options)
    for ax in axes.flat[count:]:
        ax.remove()
    return figure, list(axes.flat[:count])


class Charts:
    """The first numeric covariate is the charts' axis, and the first with a few categories splits them."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.atlas, self.cohort = analysis, analysis.atlas, analysis.data.everyone
        self.reference, self.patients = map(analysis.data.group, ("reference", "patient"))
        by_name = {column.name: column for column in self.atlas.schema_.covariates}
        self.columns = [by_name[name] for name in self.cohort.covariates]
        self.axis = next((column for column in self.columns if not column.levels), None)
        self.split = next((column for column in self.columns if 0 < len(column.levels or ()) <= 3), None)
        self.position = next(iter(self.atlas.schema_.positions), None)
        self.curve = self.position is not None and not self.position.levels
        self.places: Any = [None]
        if self.position:
            measured = np.unique(self.cohort.table[self.position.name].dropna())
            self.places = measured if self.curve and 3 <= len(measured) <= 500 else _values(self.position, 100)
        middles = ((np.arange(3) + 0.5) / 3 * len(self.places)).astype(int)
        self.shown = self.places if len(self.places) <= 3 + 3 * (not self.curve) else self.places[middles]
        if self.position and len(self.shown) < len(self.places) and len(rows := self.patients.table):
            # One of the places shown is where the patients differ most.
            z = analysis.scores["z_score"][rows.index].groupby(rows[self.position.name]).sum()
            nearest = np.abs(self.shown - z.abs().idxmax()).argmin() if self.curve else 0
            if z.abs().idxmax() not in self.shown:
                self.shown[nearest] = z.abs().idxmax()

    def _where(self, place: Any) -> dict[str, Any]:
        return {self.position.name: place} if self.position else {}

    def _title(self, given: dict[str, Any]) -> str:
        return ", ".join(
            f"{name} {value:g}" if isinstance(value, float) else f"{name}: {value}" for name, value in given.items()
        )

    def _y_label(self, place: Any = None) -> str:
        return self.cohort.label(self.cohort.response) if self.curve or place is None else str(place)

    def _quantiles(self, rows: pd.DataFrame) -> NDArray:
        """The centiles, averaged over the covariates that the rows lack."""
        absent = {column.name: np.nan for column in self.columns if column.name not in rows}
        return self.atlas.quantile(rows.assign(**absent), np.array(CENTILES) / 100)

    def _chart(self, ax: Axes, name: str, values: Any, given: dict[str, Any]) -> None:
        plots.centiles(ax, values, quantiles := self._quantiles(pd.DataFrame({name: values} | given)))
        ax.set(xlabel=self.cohort.label(name), ylabel=self._y_label(given.get(str(self.cohort.position))))
        ax.set_title(self._title(given))
        for level, end in zip(CENTILES[::3], quantiles[-1, ::3], strict=True):
            ax.annotate(f"{level:g}", (values[-1], end), (2, 0), textcoords="offset points", va="center", size=7)

    def cohort_figures(self) -> Captioned:
        """Each covariate's distribution in the two groups."""
        if self.columns:
            figure, axes = _panels(len(self.columns))
            groups = [(g, colour) for g, colour in ((self.reference, "train"), (self.patients, "test")) if len(g.table)]
            for ax, column in zip(axes, self.columns, strict=True):
                cells = [group.scans[column.name].dropna() for group, _ in groups]
                labels = ["healthy" if group is self.reference else "patients" for group, _ in groups]
                if column.levels:
                    counts = pd.concat([own.value_counts() for own in cells], axis=1, keys=labels).sort_index()
                    counts.plot.bar(ax=ax, color=[COLOURS[colour] for _, colour in groups], rot=0, legend=False)
                else:
                    values = np.unique(np.concatenate(cells))
                    step = np.diff(values).min() if len(values) > 1 else 1  # so that rounded values leave no false gaps
                    width = step * np.ceil(np.ptp(values) / step / 15 + 1e-9)
                    ax.hist(
                        cells,
                        np.arange(values[0] - step / 2, values[-1] + width, width).tolist(),
                        color=[COLOURS[colour] for _, colour in groups],
                        label=labels,
                    )
                ax.set(xlabel=self.cohort.label(column.name), ylabel="scans")
            figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
            yield "The atlas speaks only for people like the healthy ones.", figure

    def centile_figures(self) -> Captioned:
        """Centiles along the position, and against the first numeric covariate."""
        lines = f"The median, with the ranges between the centiles {', '.join(map(str, CENTILES[:3] + CENTILES[4:]))}"
        if self.curve:
            values = np.quantile(_values(self.axis, 20), [0.15, 0.5, 0.85], method="nearest") if self.axis else [None]
            figure, axes = _panels(len(values), sharey=True)
            for ax, value in zip(axes, values, strict=True):
                self._chart(ax, str(self.cohort.position), self.places, {self.axis.name: value} if self.axis else {})
            yield f"{lines}. Covariates that a title doesn't name are averaged over.", figure
        for place in self.shown if self.axis else ():
            assert self.axis
            levels = [{self.split.name: level} for level in self.split.levels or ()] if self.split else [{}]
            figure, axes = _panels(len(levels), sharey=True)
            for ax, level in zip(axes, levels, strict=True):
                self._chart(ax, self.axis.name, _values(self.axis, 60), given := self._where(place) | level)
                for group, colour, marker, label in (
                    (self.reference, "train", "o", "healthy"),
                    (self.patients, "test", "^", "patients"),
                ):
                    rows = group.table[(group.table[list(given)] == list(given.values())).all(axis=1)]
                    if len(rows):
                        size = float(np.clip(3000 / len(rows), 2, 22))
                        ax.scatter(
                            rows[self.axis.name],
                            rows[group.response],
                            size,
                            COLOURS[colour],
                            marker=marker,
                            alpha=0.8,
                            linewidth=0,
                            label=label,
                        )
            figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
            others = len(self.columns) > 1 + bool(self.split)
            yield f"{lines}." + " Other covariates are averaged over, so a person's own range differs." * others, figure

    def effect_figures(self) -> Captioned:
        """Each covariate's own effect beside its marginal."""
        for column in self.columns:
            values, name, separate = _values(column, 40), column.name, bool(self.position and not self.curve)
            figure, axes = plots.grid(len(self.shown) if separate else 1, 2, size=(4.6, 2.9))
            x, style = (np.arange(len(values)), "o") if column.levels else (values, "-")
            for k, place in enumerate(self.shown):
                own, whole = self.atlas.effect(name, values, place, self.band), self.atlas.marginal(name, values, place)
                left, right = axes[k * separate]
                sure = [own.get(f"mean_{end}", own["mean"]) for end in ("lower", "upper")]
                ranges = sure, [whole["mean"] + sign * 2 * whole["std"] for sign in (-1, 1)]
                for ax, mean, (low, high) in zip((left, right), (own["mean"], whole["mean"]), ranges, strict=True):
                    spot = x + 0.08 * (k - (len(self.shown) - 1) / 2) * bool(column.levels and not separate)
                    (line,) = ax.plot(spot, mean, style, label=self._title(self._where(place)))
                    (ax.vlines if column.levels else ax.fill_between)(
                        spot, low, high, color=line.get_color(), alpha=0.6 if column.levels else 0.15
                    )
                    ax.set_xlabel(self.cohort.label(name))
                    if column.levels:
                        ax.set_xticks(x, values)
                        ax.set_xlim(-0.5, len(x) - 0.5)
                power = self.atlas.family_.power
                scale = "" if power == 1 else "log " if power == 0 else f"power {power:g} of "
                left.axhline(0, color="0.6", linewidth=0.8)
                left.set(
                    title="own effect, with 95% confidence",
                    ylabel=f"change in {scale}{place if separate else self.cohort.response}",
                )
                right.set(title="marginal mean ± 2 SD of people", ylabel=self._y_label(place))
            if self.curve:
                figure.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=3)
            share = self.atlas.concurvity_[name]
            tangled = f" The others can imitate {share:.0%} of it, so don't rely on its own effect." * bool(share > 0.8)
            yield f"The effect of {name}.{tangled}", figure

    @property
    def band(self) -> float | None:
        """The level of confidence bands, if the atlas has an ensemble."""
        return 0.95 if self.atlas.architecture == "lowrank" and self.atlas.n_members > 1 else None

    def calibration_figures(self) -> Captioned:
        """Worm plots of the healthy people's held-out z-scores."""
        table = self.reference.table
        if len(table):
            z, groups = self.analysis.scores["z_score"][table.index], {}
            if self.axis:
                groups = dict(list(z.groupby(diagnostics.bands(table[self.axis.name]), observed=True))[:3])
            figure, axes = _panels(len(groups) or 1, sharey=True)
            for ax, (name, own) in zip(axes, (groups or {"all": z}).items(), strict=True):
                plots.worm(ax, diagnostics.worm(own, table[self.cohort.subject][own.index]))
                ax.set_title(f"{self.axis.name} {name}" if self.axis else "")
            yield "Each line should stay in the grey. Shifted means a wrong level, and tilted a wrong spread.", figure

    def patient_figures(self, count: int = 6) -> Captioned:
        """The patients as a group, and the most deviant ones."""
        analysis, cohort = self.analysis, self.cohort
        ranked = analysis.scans[analysis.scans["role"] == "patient"].drop_duplicates("id").head(count)
        if not len(ranked):
            return
        figure, [[ax]] = plots.grid(size=(7, 3))
        for group, label, colour in (
            (self.reference, "healthy, out of sample", "train"),
            (self.patients, "patients", "test"),
        ):
            if len(z := analysis.scores["z_score"][group.table.index]) and self.curve:
                plots.deviations(ax, group, z, label, colour)
            elif len(z):
                ax.hist(
                    z.clip(-6, 6), np.linspace(-6, 6, 37), density=True, alpha=0.5, color=COLOURS[colour], label=label
                )
                ax.set(xlabel="z-score, cut off at ±6", ylabel="density")
        ax.legend()
        yield "The groups as a whole.", figure
        figure, axes = _panels(len(ranked))
        for ax, (_, scan) in zip(axes, ranked.iterrows(), strict=True):
            rows = self.patients.table
            same = (
                analysis.data.about["scan"][rows.index] == scan["scan"]
                if self.position
                else rows[cohort.subject] == scan["id"]
            )
            along = cohort.position or cohort.visit
            rows = rows[same].sort_values(along) if along else rows[same]
            self._profile(ax, rows, analysis.scores.loc[rows.index])
            ax.set_title(f"{str(scan['id'])[:30]}: score {scan['overall_score']:.1f}")
        yield "The most deviant patients, each against the 95% range for people like them.", figure

    def _profile(self, ax: Axes, rows: pd.DataFrame, scores: pd.DataFrame) -> None:
        cohort = self.cohort
        if self.position and not self.curve:
            worst = scores["z_score"].abs().nlargest(12).index[::-1]
            ax.axvspan(-1.96, 1.96, color=COLOURS["fit"], alpha=0.15, linewidth=0)
            ax.plot(scores["z_score"][worst], rows[cohort.position][worst].astype(str), "o", color=COLOURS["other"])
            ax.set(xlabel="z-score", ymargin=0.2)
            return
        name = cohort.position or (self.axis.name if self.axis and rows[self.axis.name].notna().all() else None)
        x, limits = rows[name] if name else np.arange(1, len(rows) + 1), (scores["lower_limit"], scores["upper_limit"])
        if self.curve:
            ax.fill_between(x, *limits, color=COLOURS["fit"], alpha=0.15, linewidth=0)
        else:
            ax.vlines(x, *limits, color=COLOURS["fit"], alpha=0.25, linewidth=10)
        ax.plot(x, scores["median"], "-" if self.curve else "_", color=COLOURS["fit"], markersize=10)
        ax.plot(x, rows[cohort.response], "-" if self.curve else "o-", color=COLOURS["other"])
        ax.set(xlabel=cohort.label(name) if name else "visit", ylabel=cohort.label(cohort.response))

    def lookup(self) -> pd.DataFrame:
        """Centiles on a grid. An empty covariate is averaged over; further numeric ones come low, typical and high."""
        table, room = pd.DataFrame(index=[0]), MOST_LOOKUP_ROWS // len(self.places)
        if self.axis:
            table = pd.DataFrame({self.axis.name: _values(self.axis, min(40, room // 4))})
        for column in sorted(self.columns, key=lambda column: not column.levels):
            if column is self.axis or len(table) * (1 + len(column.levels or range(3))) > room:
                continue
            if column.levels:
                table = table.merge(pd.DataFrame({column.name: [np.nan, *column.levels]}), how="cross")
            elif self.axis:
                usual = self.atlas.conditional(column.name, self.axis.name, table[self.axis.name].unique())
                usual = usual.assign(none=np.nan).melt(self.axis.name, ["none", "lower", "mean", "upper"], None, "_")
                rounded = usual.assign(**{column.name: usual["_"].map(lambda value: float(f"{value:.3g}"))})
                table = table.merge(rounded[[self.axis.name, column.name]].drop_duplicates())
        table = table.merge(pd.DataFrame({self.position.name: self.places}), how="cross") if self.position else table
        return table.join(pd.DataFrame(self._quantiles(table), columns=[f"centile_{level:g}" for level in CENTILES]))
