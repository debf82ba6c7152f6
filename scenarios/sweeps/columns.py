"""The columns of `results.csv`: those that every sweep has, and those that its `metrics` add."""

from collections.abc import Iterable, Sequence
from typing import Any

from fresnelops.solvers.channel.validation import did_you_mean

FIGURES = (
    *("nmse", "seconds", "iterations", "converged", "expected_nmse", "nmse_bound"),
    *("visibility_error", "beamforming_gain"),
)
OUTCOMES = (*FIGURES, "error")
BUILT_IN_METRICS = {"rate": "rate_true", "position_error": "position_bound"}
"""Each with the column of its reference value."""

TEXT_COLUMNS = ("method", "error", "metrics", "metric_error", "nmse_by_iteration")
_SUMMARY = (
    *("trials", "failures", "nmse_db", "low_db", "high_db", "median_db"),
    *("metric_failures", "first_metric_error", "first_error", "convergence"),
)
RESERVED = (*TEXT_COLUMNS, *FIGURES, *BUILT_IN_METRICS, *BUILT_IN_METRICS.values(), "trial", "format_version")


def metric_name(metric: Any) -> str:
    """The name of a metric's column: that of the built-in metric or of the user's function."""
    if isinstance(metric, str):
        return metric.rpartition(":")[2].rpartition(".")[2]
    return getattr(metric, "__name__", type(metric).__name__)


def is_built_in(metric: Any) -> bool:
    return isinstance(metric, str) and metric in BUILT_IN_METRICS


def metric_columns(metrics: Sequence[Any]) -> list[str]:
    """The metrics' own columns, then the two that say which metrics were evaluated and which of them failed."""
    columns: list[str] = []
    for metric in metrics:
        columns += [metric, BUILT_IN_METRICS[metric]] if is_built_in(metric) else [metric_name(metric)]
    return [*columns, "metrics", "metric_error"] if metrics else []


def check_metrics(metrics: Sequence[Any], varied: Iterable[str]) -> None:
    """Refuse an unknown metric, and one whose name would overwrite another column."""
    names = [metric_name(metric) for metric in metrics]
    for metric, name in zip(metrics, names, strict=True):
        if names.count(name) > 1:
            raise ValueError(f"two metrics are called {name!r}; remove one, or rename its function")
        if is_built_in(metric):
            continue
        if not (callable(metric) or (isinstance(metric, str) and ":" in metric)):
            if metric in FIGURES:
                raise ValueError(f"{metric} is recorded by every sweep; remove it from metrics")
            raise ValueError(
                f"no metric is named {metric!r}; {did_you_mean(metric, BUILT_IN_METRICS)} Choose from "
                f"{', '.join(BUILT_IN_METRICS)}, or give your own as module:function"
            )
        if not name.isidentifier():
            raise ValueError(f"the metric {name!r} cannot name a column; give a function that is defined with def")
        if name.lower() in (*RESERVED, *_SUMMARY, *varied):
            raise ValueError(f"the metric {name!r} has the name of another column of the results; rename the function")
