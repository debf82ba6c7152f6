"""A folder's summary and plots, drawn from its `results.csv`."""

from collections.abc import Callable
from functools import partial
from itertools import cycle, product
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from fresnelops.solvers.channel.validation import did_you_mean

from ..figures import COLOURS, saved_figure
from ..files.writing import FORMAT_VERSION, StrPath
from .folder import Record, read_record
from .summary import convergence, load_results, summarise
from .table import cell, write_table

METRICS = {
    "nmse": "NMSE (dB)",
    "seconds": "Time for an estimate (s)",
    "iterations": "Iterations",
    "visibility_error": "Share of elements with the wrong visibility",
    "beamforming_gain": "Beamforming gain (share of the ideal)",
}
_AXIS_LABELS = {
    "snr_db": "SNR (dB)",
    "pilots": "Pilots",
    "visible": "Visible share",
    "elements": "Elements",
    "users": "Users",
    "speed_m_s": "Speed (m/s)",
}
_REFERENCE_STYLES = {"oracle-ls": "--", "crb": ":", "crb alone": "-."}
_PANELS = 24

Styles = dict[str, dict[str, Any]]


def plot_sweep(folder: StrPath, metric: str = "nmse") -> pd.DataFrame:
    """Write the folder's `summary.csv` and a plot of `metric` (PNG and PDF), and return the summary.

    The setting with the most values runs along the axis, and the others make panels. Where NMSE per iteration was
    recorded, `convergence.csv` and its plot are written too.
    """
    if metric not in METRICS:
        raise ValueError(
            f"no metric is named {metric!r}; {did_you_mean(metric, METRICS)} Choose from {', '.join(METRICS)}"
        )
    folder, results = Path(folder), load_results(folder)
    if results.empty:
        raise ValueError(f"{folder} has no results yet; run the sweep")
    record, summary = read_record(folder), summarise(results)
    varied, title = list(record["vary"]), record["title"]
    _write(folder / "summary.csv", summary)
    styles, along = _styles(summary, record), max(varied, key=lambda name: summary[name].nunique(), default=None)

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        column = "nmse_db" if metric == "nmse" else metric
        _draw_curves(axes, rows, along, column, styles) if along else _draw_dots(axes, rows, column, styles)
        (axes.set_ylabel if along else axes.set_xlabel)(METRICS[metric])

    _save(folder / metric, title, summary, [name for name in varied if name != along], styles if along else {}, draw)
    if "nmse_by_iteration" in results and len(curves := convergence(results)):
        _write(folder / "convergence.csv", curves)
        draw_curves = partial(_draw_convergence, styles=styles, last=max(2, curves["iteration"].max()))
        _save(folder / "convergence", title, curves, varied, styles, draw_curves)
    return summary


def _write(path: Path, frame: pd.DataFrame) -> None:
    frame = frame.assign(format_version=FORMAT_VERSION)
    rows = (
        {name: cell(value) for name, value in row.items()} | {"method": row["method"]}
        for row in frame.to_dict("records")
    )
    write_table(path, list(frame.columns), rows)


def _styles(summary: pd.DataFrame, record: Record) -> Styles:
    """A line for each method, which can be told from the others in print too."""
    looks = zip(cycle(COLOURS), cycle("osD^vP<>X"))
    styles: Styles = {}
    for method, failures in summary.groupby("method", sort=False)["failures"].sum().items():
        styles[method] = {"label": f"{method} ({failures} failed)" if failures else method}
        if dashes := _REFERENCE_STYLES.get(record["methods"].get(method, {}).get("use")):
            styles[method] |= {"color": "black", "linestyle": dashes, "marker": ""}
        else:
            styles[method] |= dict(zip(("color", "marker"), next(looks), strict=True))
    return styles


def _save(
    stem: Path,
    title: str,
    frame: pd.DataFrame,
    panelled: list[str],
    legend: Styles,
    draw: Callable[[Axes, pd.DataFrame], None],
) -> None:
    """One panel for each combination of the `panelled` settings, and as many pages as they need."""
    panels = list(product(*(frame[name].unique() for name in panelled)))
    for page, start in enumerate(range(0, len(panels), _PANELS), 1):
        shown, name = panels[start : start + _PANELS], f"{stem}-{page}" if page > 1 else stem
        columns = len(shown) if len(shown) <= 3 else ceil(np.sqrt(len(shown)))
        rows = ceil(len(shown) / columns)
        size = (2.3 + 3.9 * columns, 0.7 + 3.2 * rows)
        with saved_figure(size, Path(f"{name}.png"), Path(f"{name}.pdf")) as figure:
            for index, values in enumerate(shown, 1):
                axes = figure.add_subplot(rows, columns, index, sharey=next(iter(figure.axes), None))
                draw(axes, frame[(frame[panelled] == list(values)).all(axis=1)])
                axes.set_title(", ".join(f"{key} = {cell(value)}" for key, value in zip(panelled, values, strict=True)))
            (figure.suptitle if panelled else axes.set_title)(title)
            if legend:
                lines = [Line2D([], [], **style) for style in legend.values()]
                figure.legend(lines, [style["label"] for style in legend.values()], loc="outside right center")


def _draw_curves(axes: Axes, rows: pd.DataFrame, along: str, column: str, styles: Styles) -> None:
    numeric = rows[along].dtype.kind in "if" and np.isfinite(rows[along]).all()
    values = np.sort(rows[along].unique()) if rows[along].dtype.kind in "if" else rows[along].unique()
    places = dict(zip(values, values if numeric else range(len(values)), strict=True))
    for method, group in rows.assign(place=rows[along].map(places)).sort_values("place").groupby("method"):
        axes.plot(group["place"], group[column], **styles[method])
        if column == "nmse_db" and styles[method]["marker"]:
            band = {"color": styles[method]["color"], "alpha": 0.15, "linewidth": 0}
            axes.fill_between(group["place"], group["low_db"], group["high_db"], **band)
        failed = group[group["failures"] > 0]
        axes.plot(failed["place"], failed[column], "o", markersize=11, fillstyle="none", color="red")
    if numeric and not along.endswith("_db") and values[-1] >= 16 * values[0] > 0:
        axes.set_xscale("log")
        axes.set_xticks([], minor=True)
    if len(values) <= 12 or axes.get_xscale() == "log" or not numeric:
        axes.set_xticks(list(places.values()), [f"{value:g}" if numeric else cell(value) for value in values])
    if column == "seconds" and (rows[column] > 0).any():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(_AXIS_LABELS.get(along, along))


def _draw_dots(axes: Axes, rows: pd.DataFrame, column: str, styles: Styles) -> None:
    """With nothing varied, a dot for each method."""
    for place, row in enumerate(rows.to_dict("records")):
        colour = styles[row["method"]]["color"]
        axes.plot(row[column], -place, "o", color=colour)
        if column == "nmse_db":
            axes.plot([row["low_db"], row["high_db"]], [-place, -place], color=colour)
    axes.set_yticks(-np.arange(len(rows)), [styles[method]["label"] for method in rows["method"]])
    axes.set_ylim(0.5 - len(rows), 0.5)


def _draw_convergence(axes: Axes, rows: pd.DataFrame, styles: Styles, last: int) -> None:
    for method, group in rows.groupby("method"):
        levels = np.pad(group["nmse_db"], (0, last - len(group)), mode="edge")
        axes.plot(np.arange(1, last + 1), levels, markevery=0.08, **styles[method])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if last > 60:
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Iteration", ylabel=METRICS["nmse"])
