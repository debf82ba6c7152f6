"""The figures in a row of `results.csv`, from a trial and a method's estimates."""

import inspect
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, TypeAlias

import numpy as np

from fresnelops.solvers import Estimate

from ..lookup import imported
from ..metrics import beamforming_gain, nmse, visibility_error
from ..simulation.localisation import position_bound, position_error, require_positions
from ..simulation.rates import achievable_rate
from ..simulation.scenario import Trial
from ..together import Relation
from .columns import is_built_in, metric_name

Row: TypeAlias = dict[str, Any]

DIVERGED_NMSE = 1e30
"""Far above what a wrong unit or scale gives, and far below where a mean of such values would overflow."""


def standard_scores(trials: Sequence[Trial], results: Sequence[Estimate]) -> Row:
    """The figures that every sweep records, as means over these measurements."""
    rows = [_scores(trial, result) for trial, result in zip(trials, results, strict=True)]
    return {name: (all if name == "converged" else fmean)([row[name] for row in rows]) for name in rows[0]}


def check_metric(metric: Any, trial: Trial, folders: Sequence[Path]) -> None:
    """Raise the error of a metric that could not be evaluated on any trial."""
    if metric == "position_error":
        require_positions(trial)
    elif not is_built_in(metric):
        function = _function(metric, folders)
        try:
            inspect.signature(function).bind(trial, None)
        except TypeError:
            raise ValueError(
                f"the metric {metric_name(metric)} cannot be called with two arguments; define it as f(trial, result)"
            ) from None


@dataclass
class Scorer:
    """Evaluates metrics on the measurements of one trial, and computes their reference values once for all methods."""

    trials: list[Trial]
    relation: Relation | None
    folders: Sequence[Path]
    _bounds: dict[bool, float] = field(default_factory=dict)

    @property
    def scored(self) -> list[Trial]:
        """All measurements, or the last slot of a track."""
        return self.trials[-1:] if self.relation == "track" else self.trials

    def evaluate(self, metric: Any, results: Sequence[Estimate], together: bool) -> Row:
        """A metric's columns. Without `results`, as for "crb", only the reference value is given."""
        pairs = list(zip(self.scored, results, strict=False))
        if metric == "rate":
            return {"rate": _mean([achievable_rate(*pair) for pair in pairs]), "rate_true": self._true_rate}
        if metric == "position_error":
            error = _rms([position_error(*pair) for pair in pairs])
            return {"position_error": error, "position_bound": self._bound(together and bool(self.relation))}
        function = _function(metric, self.folders)
        # Copies, in case the function writes to its input.
        return {metric_name(metric): _mean([_real(function(*deepcopy(pair))) for pair in pairs])}

    @cached_property
    def _true_rate(self) -> float:
        return _mean([achievable_rate(trial) for trial in self.scored])

    def _bound(self, joint: bool) -> float:
        if joint not in self._bounds:
            self._bounds[joint] = (
                position_bound(self.trials, self.relation) if joint else _rms(list(map(position_bound, self.scored)))
            )
        return self._bounds[joint]


def _scores(trial: Trial, result: Estimate) -> Row:
    measurement = trial.measurement
    if not np.isfinite(result.channel).all():
        raise FloatingPointError("the estimate holds NaN or Inf")
    with np.errstate(over="ignore", invalid="ignore"):
        error = nmse(result.channel, trial.channel)
    if not error <= DIVERGED_NMSE:
        raise FloatingPointError(f"the estimate diverged: its NMSE is above {DIVERGED_NMSE:g}")
    return {
        "nmse": error,
        "converged": bool(result.converged),
        **{name: _real(getattr(result, name)) for name in ("iterations", "expected_nmse", "nmse_bound")},
        "visibility_error": visibility_error(measurement, result.paths, trial.paths if result.paths else ()),
        "beamforming_gain": beamforming_gain(
            measurement,
            result.channel,
            trial.channel,
            direct_path=result.direct_path,
            true_direct_path=trial.direct_path,
            true_states=trial.ris_states,
        ),
    }


def _function(metric: Any, folders: Sequence[Path]) -> Any:
    return imported(metric, folders) if isinstance(metric, str) else metric


def _real(value: Any) -> float:
    """A number that the user's code returned. None stands for NaN."""
    number = np.asarray(np.nan if value is None else value)
    if number.size != 1 or number.dtype.kind not in "biuf":
        raise TypeError(f"expected one real number, and got {value!r:.60}")
    return float(number.item())


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else np.nan


def _rms(values: Sequence[float]) -> float:
    return values[0] if len(values) == 1 else _mean([value * value for value in values]) ** 0.5
