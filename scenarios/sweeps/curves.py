"""One metric of a sweep as a curve for each method, from which both the plot and the LaTeX table are made."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..report import counted
from .columns import BUILT_IN_METRICS
from .folder import Record
from .method_styles import Style, method_styles, reference_style
from .quantities import quantity, setting_label
from .summary import trials_without
from .table import cell

_REFERENCE_DASHES = {"rate": "-", "position_error": ":"}


@dataclass(frozen=True, eq=False)
class Curve:
    """A method or a reference.

    Attributes:
        points: A row for each point, with its varied settings, its `value`, the interval from `low` to `high` (NaN if
            there is none), and the numbers of `failures` and of other trials in which the value is `missing`.
    """

    name: str
    style: Style
    points: pd.DataFrame

    @property
    def label(self) -> str:
        """The name, with a count of what the plotted values do not show."""
        failed, missing = self.points[["failures", "missing"]].sum()
        infinite = np.isinf(self.points["value"]).sum()
        counts = {
            f"{failed} failed": failed,
            f"{missing} without a value": missing,
            f"infinite at {counted(infinite, 'point')}": infinite,
        }
        notes = ", ".join(note for note, count in counts.items() if count)
        return f"{self.name} ({notes})" if notes else self.name

    def at(self, settings: dict[str, Any]) -> pd.DataFrame:
        """The points with these values of the settings."""
        return self.points[(self.points[list(settings)] == list(settings.values())).all(axis=1)]


def metric_curves(results: pd.DataFrame, summary: pd.DataFrame, metric: str, record: Record) -> list[Curve]:
    """The methods that have values of this metric or failures, followed by the metric's reference if it has one."""
    figures = {"value": summary.get(metric), "low": np.nan, "high": np.nan}
    if metric == "nmse":
        figures = {"value": summary["nmse_db"], "low": summary["low_db"], "high": summary["high_db"]}
    varied = list(record["vary"])
    points = summary[["method", *varied, "failures"]].assign(**figures, missing=trials_without(results, metric))
    shown = {
        method: rows
        for method, rows in points.groupby("method", sort=False)
        if rows["value"].notna().any() or rows["failures"].any()
    }
    styles = method_styles(shown, record["methods"])
    curves = [Curve(method, styles[method], rows) for method, rows in shown.items()]
    if (column := BUILT_IN_METRICS.get(metric, "")) in summary and summary[column].notna().any():
        # Each method has the reference of its own trials. Take the one over most trials, and of those the lowest,
        # since a joint estimate's bound is below that of separate ones.
        counts = summary["trials"] - summary["failures"] - trials_without(results, column)
        rows = points.assign(value=summary[column], fewer=-counts, failures=0, missing=0).dropna(subset="value")
        rows = rows.sort_values(["fewer", "value"])
        rows = rows.drop_duplicates(varied) if varied else rows[:1]
        curves.append(Curve(quantity(metric).reference, reference_style(_REFERENCE_DASHES[metric]), rows))
    return curves


def distinct_values(values: pd.Series) -> list[Any]:
    """Those of a varied setting: numbers in ascending order, and anything else in the order of the sweep."""
    return sorted(values.unique()) if values.dtype.kind in "if" else list(values.unique())


def value_text(value: Any) -> str:
    """A setting's value, to six digits."""
    return f"{value:g}" if isinstance(value, float) else cell(value)


def describe_panel(settings: dict[str, Any]) -> str:
    return ", ".join(f"{setting_label(name)} = {value_text(value)}" for name, value in settings.items())
