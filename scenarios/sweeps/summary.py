"""From a row per trial to a row per point and method."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..files.writing import StrPath
from ..metrics import decibels
from ..report import table
from .folder import read_record, read_results
from .table import cell

FAILED_NMSE = 1.0
"""A trial that failed counts as having estimated zero, so that failing on the hard ones cannot improve a mean."""

AVERAGED = ("seconds", "iterations", "visibility_error", "beamforming_gain")
_RESAMPLES = 1000


def load_results(folder: StrPath) -> pd.DataFrame:
    """The folder's `results.csv`, with rows that users added. `attrs["varied"]` names the varied settings."""
    record = read_record(Path(folder))
    columns, rows = read_results(Path(folder), record)
    results = pd.DataFrame(
        rows, columns=list(dict.fromkeys([*columns, *AVERAGED, "nmse_bound", "error"])), dtype=object
    ).fillna("")
    for name in results.columns.drop(["method", "error", "nmse_by_iteration"], errors="ignore"):
        numbers = pd.to_numeric(results[name], errors="coerce")
        if (numbers.notna() | (results[name] == "")).all():
            # Python's own parser, which unlike pandas' default is exact to the last digit.
            results[name] = (
                numbers if numbers.dtype.kind == "i" else results[name].map(lambda text: float(text or "nan"))
            )
    if "converged" in results:
        results["converged"] = results["converged"].map(cell).map({"true": True, "false": False}).astype("boolean")
    results.attrs["varied"] = list(record["vary"])
    return results


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """A row per point and method, from `load_results` or `run_sweep`.

    `nmse_db` is 10 log₁₀ of the mean linear NMSE, and `low_db` and `high_db` are its 95% bootstrap interval. A failure
    counts as an NMSE of 1; where every trial failed there is no figure.
    """
    rows = []
    for point, group in _groups(results):
        failed = group["error"] != ""
        errors = np.sort(np.where(failed, np.nan if failed.all() else FAILED_NMSE, group["nmse"]))
        rng = np.random.default_rng(0)
        means = [errors[rng.integers(len(errors), size=len(errors))].mean() for _ in range(_RESAMPLES)]
        low, high = np.quantile(means, (0.025, 0.975), method="nearest") if len(errors) > 1 else (np.nan, np.nan)
        levels = {"nmse_db": errors.mean(), "low_db": low, "high_db": high, "median_db": np.median(errors)}
        rows.append(
            point
            | {"trials": len(group), "failures": int(failed.sum())}
            | {name: float(decibels(value)) for name, value in levels.items()}
            | {name: group[name].mean() for name in AVERAGED}
            | {"first_error": next(iter(group["error"][failed]), "")}
        )
    return pd.DataFrame(rows)


def convergence(results: pd.DataFrame) -> pd.DataFrame:
    """The mean NMSE after each iteration, by point and method. A trial that has ended keeps its final value."""
    rows = []
    for point, group in _groups(results):
        if (group["error"] != "").all():
            continue
        finals = np.where(group["error"] != "", FAILED_NMSE, group["nmse"])
        histories = [np.array(text.split()[:-1], dtype=float) for text in group["nmse_by_iteration"]]
        curves = np.repeat(finals[:, None], 1 + max(map(len, histories)), axis=1)
        for curve, history in zip(curves, histories, strict=True):
            curve[: len(history)] = history
        levels = decibels(curves.mean(axis=0))
        rows += [point | {"iteration": step, "nmse_db": level} for step, level in enumerate(levels, 1)]
    return pd.DataFrame(rows)


def describe_summary(summary: pd.DataFrame) -> Iterator[str]:
    """The summary as a table for the terminal, then each method's failures."""
    varied = list(summary.columns[1 : summary.columns.get_loc("trials")])
    rows = [[*varied, "method", "NMSE (dB)", "95% interval", "median", "ms", "trials", "failed"]]
    for row in summary.to_dict("records"):
        mean, low, high, median = (f"{row[f'{name}_db']:.1f}" for name in ("nmse", "low", "high", "median"))
        figures = [mean, f"{low} to {high}", median, f"{1e3 * row['seconds']:.1f}", row["trials"], row["failures"]]
        shown = ["-" if "nan" in str(figure) else str(figure) for figure in figures]
        rows.append([*(cell(row[name]) for name in varied), row["method"], *shown])
    yield from table(rows, left=(len(varied),))
    for method, group in summary.groupby("method", sort=False):
        if failures := group["failures"].sum():
            first, trials = group["first_error"][group["failures"] > 0].iloc[0], group["trials"].sum()
            yield f"{method} failed in {failures} of {trials} trials, each counted as 0 dB. First: {first}"


def _groups(results: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    keys = ["method", *results.attrs["varied"]]
    for values, group in results.groupby(keys, sort=False):
        yield dict(zip(keys, values, strict=True)), group
