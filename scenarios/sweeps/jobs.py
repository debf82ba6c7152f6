"""The unit of work: one trial of one point, drawn once and given to each method."""

from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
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
        trial, rows = self.scenario.draw(self.seed, self.trial), []
        for entry in self.entries:
            try:
                outcome = self._outcome(entry, trial)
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

    def _outcome(self, entry: Entry, trial: Trial) -> Row:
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
        seconds = perf_counter() - start
        if not np.isfinite(result.channel).all():
            raise FloatingPointError("the estimate holds NaN or Inf")
        outcome: Row = {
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
        return outcome | ({"nmse_by_iteration": " ".join(f"{value:.6g}" for value in history)} if history else {})
