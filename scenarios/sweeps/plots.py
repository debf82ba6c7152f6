"""A folder's summary, LaTeX table and plots, all made from its `results.csv`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import ceil
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from fresnelops.solvers.channel.validation import did_you_mean

from ..figures import STYLES, saved_figure
from ..files.writing import FORMAT_VERSION, StrPath, atomic
from ..legends import add_legend, add_legend_inside
from .columns import BUILT_IN_METRICS
from .curves import Curve, describe_panel, distinct_values, metric_curves, value_text
from .folder import read_record
from .latex import latex_table
from .method_styles import Style
from .quantities import Quantity, quantity, setting_label
from .summary import convergence, describe_skipped, load_results, summarise
from .table import cell, write_table
from .tidy import figure_columns, tidied

_COLUMN_INCHES = 3.5
_PANELS_ON_A_PAGE = {"default": 24, "ieee": 3}

Panel = dict[str, Any]
"""The values of the settings that are fixed within one pair of axes."""


def plot_sweep(folder: StrPath, metric: str = "nmse", style: str = "default") -> pd.DataFrame:
    """Write the folder's `summary.csv`, and a plot and a LaTeX table of `metric`. Return the summary.

    `metric` is any numeric column of `results.csv`. The plot is `METRIC.png` and `METRIC.pdf`. The table is
    `summary.tex` for the NMSE, and otherwise `summary-METRIC.tex`. The setting with the most values runs along the
    horizontal axis, and each combination of the others gets a panel. If the NMSE of each iteration was recorded,
    `convergence.csv` and its plot are written too.

    With `style="ieee"` the plot is 3.5 inches wide, in serif type, with the legend inside and without a title.
    """
    if style not in STYLES:
        raise ValueError(f"no style is named {style!r}; choose {' or '.join(STYLES)}")
    folder, results = Path(folder), load_results(folder)
    if results.empty:
        raise ValueError(f"{folder} has no results yet; run the sweep")
    _check_metric(metric, results)
    record, summary = read_record(folder), summarise(results, results.attrs["varied"])
    _write(folder / "summary.csv", summary)

    values = {name: distinct_values(summary[name]) for name in record["vary"]}
    along = max(values, key=lambda name: len(values[name]), default=None)
    panels = _panels({name: each for name, each in values.items() if name != along})
    curves, shown, notes = metric_curves(results, summary, metric, record), quantity(metric), describe_skipped(summary)
    stem = re.sub(r"[^\w-]+", "_", metric)
    with atomic(folder / ("summary.tex" if metric == "nmse" else f"summary-{stem}.tex")) as temporary:
        temporary.write_text(latex_table(curves, shown, along, values.get(along, []), panels, notes), "utf-8")

    pages = _Pages(folder, style, record["title"], "".join(notes))
    if along:
        draw = partial(_draw_curves, shown=shown, along=along, values=values[along], bands=style != "ieee")
        pages.save(stem, curves, panels, draw)
    else:
        pages.save(stem, curves, panels, partial(_draw_dots, shown=shown), legend=False)
    if "nmse_by_iteration" in results and len(steps := convergence(results)):
        _write(folder / "convergence.csv", steps)
        draw = partial(_draw_convergence, steps=steps)
        pages.save("convergence", metric_curves(results, summary, "nmse", record), _panels(values), draw)
    return summary


def _check_metric(metric: str, results: pd.DataFrame) -> None:
    names = figure_columns(tidied(results))
    if metric in names:
        if metric != "nmse" and results[metric].isna().all():
            raise ValueError(f"no method of this sweep has a value of {metric}; choose another metric")
    elif metric in BUILT_IN_METRICS:
        raise ValueError(f'this sweep did not record {metric}; add metrics = ["{metric}"] to it, and run it again')
    elif metric in results:
        raise ValueError(f"the column {metric} does not hold numeric results; choose from {', '.join(names)}")
    else:
        raise ValueError(f"no metric is named {metric!r}; {did_you_mean(metric, names)} Choose from {', '.join(names)}")


def _write(path: Path, frame: pd.DataFrame) -> None:
    frame = frame.assign(format_version=FORMAT_VERSION)
    rows = (
        {name: value if isinstance(value, str) else cell(value) for name, value in row.items()}
        for row in frame.to_dict("records")
    )
    write_table(path, list(frame.columns), rows)


def _panels(values: dict[str, list[Any]]) -> list[Panel]:
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


@dataclass(frozen=True)
class _Pages:
    """Lays out panels and their legend, on as many pages as they need. `note` counts the skipped trials."""

    folder: Path
    style: str
    title: str
    note: str

    def save(
        self,
        stem: str,
        curves: Sequence[Curve],
        panels: list[Panel],
        draw: Callable[[Axes, Sequence[Curve], Panel], None],
        legend: bool = True,
    ) -> None:
        most, ieee = _PANELS_ON_A_PAGE[self.style], self.style == "ieee"
        entries = [(curve.label, curve.style) for curve in curves] if legend else []
        for page, start in enumerate(range(0, len(panels), most), 1):
            shown, name = panels[start : start + most], f"{stem}-{page}" if page > 1 else stem
            columns = 1 if ieee else len(shown) if len(shown) <= 3 else ceil(np.sqrt(len(shown)))
            rows = ceil(len(shown) / columns)
            size = (_COLUMN_INCHES, 0.2 + 2.4 * rows) if ieee else (2.3 + 3.9 * columns, 0.7 + 3.2 * rows)
            paths = (self.folder / f"{name}.{suffix}" for suffix in ("png", "pdf"))
            with saved_figure(size, *paths, style=self.style) as figure:
                for index, panel in enumerate(shown, 1):
                    axes = figure.add_subplot(rows, columns, index, sharey=next(iter(figure.axes), None))
                    draw(axes, curves, panel)
                    axes.set_title(describe_panel(panel))
                if not ieee:
                    (figure.suptitle if panels[0] else axes.set_title)(self.title)
                if not entries:
                    axes.set_title(self.note, loc="right", fontsize=8)
                elif ieee:
                    add_legend_inside(figure, figure.axes[0], entries, self.note)
                else:
                    add_legend(figure, entries, title=self.note, loc="outside right center")


def _draw_curves(
    axes: Axes, curves: Sequence[Curve], panel: Panel, shown: Quantity, along: str, values: list[Any], bands: bool
) -> None:
    numeric = all(isinstance(value, float | np.number) and np.isfinite(value) for value in values)
    places = dict(zip(values, values if numeric else range(len(values)), strict=True))
    for curve in curves:
        points = curve.at(panel)
        points = points.assign(place=points[along].map(places)).sort_values("place")
        style = curve.style
        if len(values) == 1 and not style["marker"]:  # a line through one point would be invisible
            style = style | {"marker": "_", "markersize": 14}
        axes.plot(points["place"], points["value"], zorder=2.1 if style["marker"] else 2, **style)
        if bands and curve.style["marker"]:
            band = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
            axes.fill_between(points["place"], points["low"], points["high"], **band)
        failed = points[points["failures"] > 0]
        _circle(axes, failed["place"], failed["value"])
    if numeric and not along.endswith("_db") and values[-1] >= 16 * values[0] > 0:
        axes.set_xscale("log")
        axes.set_xticks([], minor=True)
    if len(values) <= 12 or axes.get_xscale() == "log" or not numeric:
        axes.set_xticks(list(places.values()), [re.sub("^-", "−", value_text(value)) for value in values])
    axes.set_xlabel(setting_label(along))
    _set_scale(axes.yaxis, axes.set_yscale, curves, shown)


def _draw_dots(axes: Axes, curves: Sequence[Curve], panel: Panel, shown: Quantity) -> None:
    """If nothing is varied, each method has one dot."""
    for place, curve in enumerate(curves):
        point = curve.points.iloc[0]
        axes.plot([point["low"], point["high"]], [-place, -place], color=curve.style["color"])
        style: Style = curve.style | {"marker": curve.style["marker"] or "|"}
        axes.plot(point["value"], -place, **style)
        if point["failures"]:
            _circle(axes, point["value"], -place)
    axes.set_yticks(-np.arange(len(curves)), [fill(curve.label, 30) for curve in curves])
    axes.set_ylim(0.5 - max(len(curves), 1), 0.5)
    _set_scale(axes.xaxis, axes.set_xscale, curves, shown)


def _draw_convergence(axes: Axes, curves: Sequence[Curve], panel: Panel, steps: pd.DataFrame) -> None:
    last = max(2, steps["iteration"].max())
    for curve in curves:
        if len(points := replace(curve, points=steps).at(panel | {"method": curve.name})):
            levels = np.pad(points["nmse_db"], (0, last - len(points)), mode="edge")
            axes.plot(np.arange(1, last + 1), levels, markevery=0.08, **curve.style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if last > 60:
        axes.set_xscale("log")
        _label_logarithmic(axes.xaxis, (1, 2, 5))
    axes.set(xlabel="Iteration", ylabel=quantity("nmse").label)


def _circle(axes: Axes, across: Any, up: Any) -> None:
    """Mark the points at which some trials failed."""
    axes.plot(across, up, "o", markersize=11, fillstyle="none", color="red")


def _set_scale(axis: Axis, set_scale: Callable[[str], None], curves: Sequence[Curve], shown: Quantity) -> None:
    """The metric's axis is logarithmic only if that hides no value, and the values span more than a factor of 4."""
    axis.set_label_text(shown.label)
    values = np.array([value for curve in curves for value in curve.points["value"] if np.isfinite(value)])
    if shown.logarithmic and len(values) and values.max() > 4 * values.min() > 0:
        set_scale("log")
        _label_logarithmic(axis, (1, 2, 5) if values.max() < 100 * values.min() else (1,))


def _label_logarithmic(axis: Axis, multiples: tuple[int, ...]) -> None:
    """With plain numbers, since Matplotlib's powers of ten need its parsing of mathematics, which is off."""
    axis.set(major_locator=LogLocator(subs=multiples), minor_formatter=NullFormatter())
    axis.set_major_formatter("{x:g}")
