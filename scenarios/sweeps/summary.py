"""A sweep's results, which have a row for each trial, summarised in a row for each point and method."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..files.writing import StrPath
from ..metrics import decibels
from ..report import counted, table
from .columns import FIGURES, TEXT_COLUMNS
from .folder import read_record, read_results
from .quantities import FAILED_NMSE, quantity
from .table import cell
from .tidy import figure_columns, tidied

AVERAGED = ("seconds", "iterations", "visibility_error", "beamforming_gain")
_RESAMPLES = 1000


def load_results(folder: StrPath) -> pd.DataFrame:
    """The folder's `results.csv`, including rows that users added.

    `attrs["varied"]` names the varied settings. `attrs["skipped_trials"]` counts the trials that have no rows because
    their channel is all zeros.
    """
    record = read_record(Path(folder))
    columns, rows = read_results(Path(folder), record)
    results = pd.DataFrame(
        rows, columns=list(dict.fromkeys([*columns, *AVERAGED, "nmse_bound", "error"])), dtype=object
    ).fillna("")
    for name in results.columns.drop(list(TEXT_COLUMNS), errors="ignore"):
        numbers = pd.to_numeric(results[name], errors="coerce")
        if (numbers.notna() | (results[name] == "")).all():
            # Python's own parser, which unlike pandas' default is exact to the last digit.
            results[name] = (
                numbers if numbers.dtype.kind == "i" else results[name].map(lambda text: float(text or "nan"))
            )
    if "converged" in results:
        results["converged"] = results["converged"].map(cell).map({"true": True, "false": False}).astype("boolean")
    results.attrs = {"varied": list(record["vary"]), "skipped_trials": record.get("skipped_trials", 0)}
    return results


def summarise(results: pd.DataFrame, varied: Sequence[str] | None = None) -> pd.DataFrame:
    """A row for each point and method, from `load_results`, `run_sweep`, `pandas.read_csv` or `pandas.concat`.

    `nmse_db` is 10 log₁₀ of the mean linear NMSE, `low_db` and `high_db` are its 95% bootstrap interval, and
    `median_db` is the median. Every other numeric column is averaged over the trials that have a value, with a root
    mean square for `position_error` and `position_bound`. A failed trial counts as an estimate of zero: an NMSE of 1,
    and a `rate` and `beamforming_gain` of 0. If every trial failed, the figures are NaN.

    `varied` names the columns that identify a point. By default they are the settings that the sweep varied, and any
    added column that has the name of a setting. Values that agree to 15 digits are the same point.
    """
    skipped = results.attrs.get("skipped_trials", 0)
    results, rows = tidied(results, varied), []
    numeric = figure_columns(results)
    averaged = [name for name in dict.fromkeys([*AVERAGED, *numeric]) if name in numeric and name != "nmse"]
    for point, group in _groups(results):
        failed, faults = group["error"] != "", group["metric_error"][group["metric_error"] != ""]
        rows.append(
            point
            | {"trials": len(group), "failures": int(failed.sum())}
            | _nmse_levels(_final_nmse(group))
            | {name: quantity(name).combine(group[name], failed) for name in averaged}
            | {"metric_failures": len(faults), "first_metric_error": next(iter(faults), "")}
            | {"first_error": next(iter(group["error"][failed]), "")}
        )
    summary = pd.DataFrame(rows)
    summary.attrs["skipped_trials"] = skipped
    return summary


def trials_without(results: pd.DataFrame, column: str) -> list[int]:
    """For each row of the summary, the number of trials that did not fail and yet have no value in this column."""
    return [int((group[column].isna() & (group["error"] == "")).sum()) for _, group in _groups(tidied(results))]


def convergence(results: pd.DataFrame) -> pd.DataFrame:
    """The mean NMSE after each iteration, by point and method. A trial that has ended keeps its final value."""
    rows = []
    for point, group in _groups(tidied(results)):
        if not len(finals := _final_nmse(group)):
            continue
        histories = [np.array(text.split()[:-1], dtype=float) for text in group["nmse_by_iteration"][finals.index]]
        curves = np.repeat(finals.to_numpy()[:, None], 1 + max(map(len, histories)), axis=1)
        for curve, history in zip(curves, histories, strict=True):
            curve[: len(history)] = history
        levels = decibels(curves.mean(axis=0))
        rows += [point | {"iteration": step, "nmse_db": level} for step, level in enumerate(levels, 1)]
    return pd.DataFrame(rows)


def describe_summary(summary: pd.DataFrame, metric: str = "nmse") -> Iterator[str]:
    """The summary as a table for the terminal, followed by the failed and skipped trials.

    The table has a column for `metric` and for each figure that not every sweep records.
    """
    columns = list(summary.columns)
    varied, figures = (
        columns[1 : columns.index("trials")],
        columns[columns.index("median_db") + 1 : columns.index("metric_failures")],
    )
    extra = [name for name in figures if name == metric or name not in FIGURES]
    rows = [[*varied, "method", "NMSE (dB)", "95% interval", "median", *extra, "ms", "trials", "failed"]]
    for row in summary.to_dict("records"):
        mean, low, high, median = (f"{row[f'{name}_db']:.1f}" for name in ("nmse", "low", "high", "median"))
        cells = [mean, f"{low} to {high}", median, *(f"{row[name]:{quantity(name).format}}" for name in extra)]
        cells += [f"{1e3 * row['seconds']:.1f}", str(row["trials"]), str(row["failures"])]
        shown = ["-" if "nan" in text else text.removesuffix(".") for text in cells]
        rows.append([*(cell(row[name]) for name in varied), row["method"], *shown])
    yield from table(rows, left=(len(varied),))
    for method, group in summary.groupby("method", sort=False):
        trials = group["trials"].sum()
        if failures := group["failures"].sum():
            first = group["first_error"][group["failures"] > 0].iloc[0]
            yield f"{method} failed in {failures} of {trials} trials, each counted as 0 dB. First: {first}"
        if failures := group["metric_failures"].sum():
            first = group["first_metric_error"][group["metric_failures"] > 0].iloc[0]
            yield f"A metric of {method} failed in {failures} of {trials} trials, which it leaves out. First: {first}"
    yield from describe_skipped(summary)


def describe_skipped(summary: pd.DataFrame) -> list[str]:
    """A line that counts the skipped trials over all points, if there are any."""
    skipped = summary.attrs.get("skipped_trials")
    return [f"{counted(skipped, 'trial')} skipped (channel of zeros)"] if skipped else []


def _groups(results: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each method and point of a tidied table, with its rows."""
    keys = ["method", *results.attrs["varied"]]
    for values, group in results.groupby(keys, sort=False, dropna=False):
        yield dict(zip(keys, values, strict=True)), group


def _final_nmse(group: pd.DataFrame) -> pd.Series:
    """That of each trial, with failures counted. Empty if no trial has a value of its own."""
    failed = group["error"] != ""
    errors = group["nmse"].mask(failed)
    return errors.mask(failed & errors.notna().any(), FAILED_NMSE).dropna()


def _nmse_levels(values: pd.Series) -> dict[str, float]:
    errors, rng = np.sort(values if len(values) else [np.nan]), np.random.default_rng(0)
    low = high = np.nan
    if len(errors) > 1:
        means = [errors[rng.integers(len(errors), size=len(errors))].mean() for _ in range(_RESAMPLES)]
        low, high = np.quantile(means, (0.025, 0.975), method="nearest")
    levels = {"nmse_db": errors.mean(), "low_db": low, "high_db": high, "median_db": np.median(errors)}
    return {name: float(decibels(value)) for name, value in levels.items()}
