"""The unit of work: one trial of one point, drawn once and given to each method."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import Any

from fresnelops.solvers import METHODS, Estimate, Estimator, estimate
from fresnelops.solvers.channel.methods import Method, require_applicable

from ..lookup import resolve_method, search_also
from ..metrics import nmse
from ..simulation.links import ArrayScenario, RisScenario
from ..simulation.references import UNRESOLVED, cramer_rao_bound, oracle_ls
from ..simulation.scenario import Scenario, Trial
from ..together import estimate_together
from .columns import BUILT_IN_METRICS, metric_name
from .description import REFERENCES, Entry
from .scores import Row, Scorer, check_metric, standard_scores

_KERNEL_LOADING_S = 60

_warm: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class Stage:
    """What a job does next, so that a failure of that step can be recorded even if the process does not survive it.

    Attributes:
        kind: "draw" for the trial; then for each method "load", "estimate", "score", and "metric" for each metric.
        scores: During a metric, the figures that the method has so far.
    """

    kind: str
    metric: str = ""
    scores: Row = field(default_factory=dict)

    def seconds_allowed(self, time_limit_s: float | None) -> float | None:
        """The time limit is meant for methods and users' metrics, and not for loading kernels."""
        if time_limit_s is None or self.kind in ("load", "score") or self.metric in BUILT_IN_METRICS:
            return None
        return time_limit_s + _KERNEL_LOADING_S * (self.kind == "draw")

    def failed(self, cause: str, methods: int = 1) -> list[Row]:
        """The rows that record a failure here: one, or one for each of the remaining `methods` if the draw failed."""
        if self.kind == "draw":
            return [{"error": f"the trial could not be drawn: {cause}"}] * methods
        if not self.metric:
            return [{"error": cause}]
        causes = (self.scores.get("metric_error"), f"{self.metric}: {cause}")
        return [self.scores | {"metric_error": " | ".join(filter(None, causes))}]


@dataclass(frozen=True)
class Job:
    """Everything that a worker needs. Users' modules are also looked for in `folders`."""

    scenario: Scenario
    seed: int
    trial: int
    entries: tuple[Entry, ...]
    convergence: bool
    folders: tuple[Path, ...]
    metrics: tuple[Any, ...] = ()

    def check(self) -> None:
        """Raise any error that every trial would have, and compile the kernels once for all workers."""
        trial = self.scenario.draw(self.seed, self.trial)
        for metric in self.metrics:
            check_metric(metric, trial, self.folders)
        for entry in self.entries:
            if entry.use not in REFERENCES:
                self._prepared(entry, trial)
            elif trial.clusters:
                raise ValueError(f"{entry.use} needs {UNRESOLVED}; remove it")
            elif trial.propagation is None:
                raise ValueError(f"{entry.use} needs the true paths, which this scenario does not have; remove it")

    def steps(self) -> Iterator[Stage | Row]:
        """Each stage before it starts, and each method's figures when complete. An exception goes into them."""
        search_also(self.folders)
        yield (stage := Stage("draw"))
        try:
            trials = self.scenario.draw_group(self.seed, self.trial)
        except (Exception, SystemExit) as error:
            yield from stage.failed(_described(error), len(self.entries))
            return
        scorer = Scorer(trials, self.scenario.relation, self.folders)
        for entry in self.entries:
            try:
                yield Stage("load")
                method = None if entry.use in REFERENCES else self._prepared(entry, trials[0])
                yield Stage("estimate")
                results, scores = self._estimated(entry, method, scorer)
                yield Stage("score")
                scores |= standard_scores(scorer.scored, results) if results else {}
            except (Exception, SystemExit) as error:
                yield {"error": _described(error)}
                continue
            for metric in self.metrics:
                yield (stage := Stage("metric", metric_name(metric), scores))
                try:
                    scores = scores | scorer.evaluate(metric, results, entry.together)
                except (Exception, SystemExit) as error:
                    (scores,) = stage.failed(_described(error))
            yield scores

    def run(self) -> list[Row]:
        """The figures of each method, computed in this process."""
        return [step for step in self.steps() if not isinstance(step, Stage)]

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

    def _estimated(self, entry: Entry, method: Method | None, scorer: Scorer) -> tuple[list[Estimate], Row]:
        """The estimates of the measurements that are scored, and their time. "crb" has its bound in their place."""
        trials, scored, relation = scorer.trials, scorer.scored, self.scenario.relation
        start = perf_counter()
        if entry.use == "crb":
            groups = [trials] if entry.together else [[trial] for trial in scored]
            bounds = [cramer_rao_bound(group, relation if entry.together else None) for group in groups]
            return [], {"nmse": sum(bounds) / len(bounds), "seconds": (perf_counter() - start) / sum(map(len, groups))}
        if relation and entry.together:
            results = estimate_together([replace(trial.measurement) for trial in trials], relation, False).estimates
            results, seconds = list(results[-len(scored) :]), (perf_counter() - start) / len(trials)
            return results, {"seconds": seconds}
        history: list[float] = []
        timed = [self._alone(method, trial, history) for trial in scored]
        results, seconds = [result for result, _ in timed], sum(seconds for _, seconds in timed) / len(timed)
        curve = {"nmse_by_iteration": " ".join(f"{value:.6g}" for value in history)} if history else {}
        return results, {"seconds": seconds} | curve

    def _alone(self, method: Method | None, trial: Trial, history: list[float]) -> tuple[Estimate, float]:
        """The estimate and its seconds. None stands for Oracle LS."""

        def record(step: Estimate) -> None:
            history.append(nmse(step.channel, trial.channel))

        measurement = replace(trial.measurement)  # with nothing cached by the method before
        if not isinstance(method, str | None):
            measurement = deepcopy(measurement)  # in case it writes to its input
        callback, start = record if self.convergence else None, perf_counter()
        result = (
            oracle_ls(trial) if method is None else estimate(measurement, method, callback=callback, progress=False)
        )
        return result, perf_counter() - start


def _described(error: BaseException) -> str:
    """On one line of printable text."""
    text = " ".join(f"{type(error).__name__}: {error}".split())[:500]
    return "".join(character if character.isprintable() else "?" for character in text)
