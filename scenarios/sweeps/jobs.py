"""The unit of work: one trial of one point, drawn once and given to each method."""

from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from fresnelops.solvers import METHODS, Estimate, Estimator, estimate
from fresnelops.solvers.channel.methods import Method, require_applicable

from ..lookup import resolve_method
from ..metrics import beamforming_gain, nmse, visibility_error
from ..simulation.links import ArrayScenario, RisScenario
from ..simulation.references import UNRESOLVED, cramer_rao_bound, oracle_ls
from ..simulation.scenario import Scenario, Trial
from ..together import estimate_together
from .description import REFERENCES, Entry

Row: TypeAlias = dict[str, Any]

_warm: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class Job:
    """Everything that a worker needs. `folders` are where users' modules are looked for."""

    scenario: Scenario
    point: dict[str, Any]
    seed: int
    trial: int
    entries: tuple[Entry, ...]
    convergence: bool
    folders: tuple[Path, ...]

    def check(self) -> None:
        """Raise whatever would fail on every trial, and compile the kernels before the workers each would."""
        trial = self.scenario.draw(self.seed, self.trial)
        for entry in self.entries:
            if entry.use not in REFERENCES:
                self._prepared(entry, trial)
            elif trial.clusters:
                raise ValueError(f"{entry.use} needs {UNRESOLVED}; remove it")
            elif trial.propagation is None:
                raise ValueError(f"{entry.use} needs the true paths, which this scenario does not have; remove it")

    def run(self) -> list[Row]:
        """A row for each method. One that raises gets a row with the error."""
        trials, rows = self.scenario.draw_group(self.seed, self.trial), []
        for entry in self.entries:
            try:
                outcome = self._outcome(entry, trials)
            except (Exception, SystemExit) as error:
                outcome = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:500]}
            rows.append({"method": entry.name, **self.point, "trial": self.trial, **outcome})
        return rows

    def _prepared(self, entry: Entry, trial: Trial) -> Method:
        method, link = resolve_method(entry.use, entry.options, self.folders), trial.measurement.link
        estimator = METHODS[method] if isinstance(method, str) else method
        if isinstance(estimator, Estimator):
            require_applicable(estimator, entry.name, trial.measurement)
        if isinstance(entry.use, str) and ":" not in entry.use and (entry.use, link) not in _warm:
            # Loading kernels takes longer than many estimates, and must not count as the first one's time.
            estimate((RisScenario if link == "ris" else ArrayScenario)().draw().measurement, entry.use, progress=False)
            _warm.add((entry.use, link))
        return method

    def _outcome(self, entry: Entry, trials: list[Trial]) -> Row:
        """The mean over a trial's measurements; of a track, the last one."""
        relation = self.scenario.relation
        scored = trials[-1:] if relation == "track" else trials
        if not (relation and entry.together):
            return _mean([self._alone(entry, trial) for trial in scored])
        if entry.use != "crb":
            self._prepared(entry, trials[0])
        start = perf_counter()
        if entry.use == "crb":
            return {"nmse": cramer_rao_bound(trials, relation), "seconds": (perf_counter() - start) / len(trials)}
        results = estimate_together([replace(trial.measurement) for trial in trials], relation, False).estimates
        seconds = (perf_counter() - start) / len(trials)
        return _mean([_scores(*pair, seconds) for pair in zip(scored, results[-len(scored) :], strict=True)])

    def _alone(self, entry: Entry, trial: Trial) -> Row:
        history: list[float] = []

        def record(step: Estimate) -> None:
            history.append(nmse(step.channel, trial.channel))

        method = None if entry.use in REFERENCES else self._prepared(entry, trial)
        measurement = replace(trial.measurement)  # with nothing cached by the method before
        if not isinstance(method, str | None):
            measurement = deepcopy(measurement)  # in case it writes to its input
        start = perf_counter()
        if entry.use == "crb":
            return {"nmse": cramer_rao_bound(trial), "seconds": perf_counter() - start}
        callback = record if self.convergence else None
        result = (
            oracle_ls(trial) if method is None else estimate(measurement, method, callback=callback, progress=False)
        )
        outcome = _scores(trial, result, perf_counter() - start)
        return outcome | ({"nmse_by_iteration": " ".join(f"{value:.6g}" for value in history)} if history else {})


def _scores(trial: Trial, result: Estimate, seconds: float) -> Row:
    measurement = trial.measurement
    if not np.isfinite(result.channel).all():
        raise FloatingPointError("the estimate holds NaN or Inf")
    return {
        "nmse": nmse(result.channel, trial.channel),
        "seconds": seconds,
        "iterations": result.iterations,
        "converged": result.converged,
        "expected_nmse": result.expected_nmse,
        "nmse_bound": result.nmse_bound,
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


def _mean(rows: list[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    return {name: (all if name == "converged" else fmean)([row[name] for row in rows]) for name in rows[0]}
