"""Estimating the trials of one problem file, of which some may be all zeros."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import nan

import numpy as np

from fresnelops.solvers import Estimate, Measurement, Site, estimate
from fresnelops.solvers.channel.methods import Method
from fresnelops.solvers.channel.progress import note

from ..files.problems import Problem
from ..metrics import Holdout, holdout, nmse
from ..together import Relation, estimate_together
from .history import estimate_with_history


class Batch:
    """The trials of a file. Every list that it returns has an entry for each trial, so trials keep their numbers.

    Attributes:
        stacked: Whether the file has an axis of trials. If not, it holds one trial, which is never skipped.
        skipped: The trials whose `y` is all zeros, as ray tracers give for a blocked user. No method is run on them.
        kept: The other trials.
    """

    def __init__(self, problems: Sequence[Problem], *, stacked: bool) -> None:
        self.problems, self.stacked = problems, stacked
        self._is_skipped = [stacked and not problem.measurement.y.any() for problem in problems]
        self.skipped = [trial for trial, skipped in enumerate(self._is_skipped) if skipped]
        self.kept = [trial for trial, skipped in enumerate(self._is_skipped) if not skipped]

    @property
    def mask(self) -> list[bool]:
        """Whether each trial is skipped; empty if none is."""
        return self._is_skipped if self.skipped else []

    def estimate_each(
        self, method: Method, site: Site | None, *, record_history: bool
    ) -> tuple[list[Estimate], dict[str, list[float]]]:
        """The separate estimates, and on request the history of the first trial that is kept."""
        found: dict[int, Estimate] = {}
        history: dict[str, list[float]] = {}
        for trial, measurement in self._in_turn("estimate"):
            if record_history and not found:
                found[trial], history = estimate_with_history(measurement, method, self.problems[trial].truth, site)
            else:
                found[trial] = estimate(measurement, method, prior=site)
        return self._with_zeros(found), history

    def estimate_together(self, relation: Relation) -> tuple[list[Estimate], Site | None]:
        """The joint estimates and the site. A track needs evenly spaced slots, so it restarts after a skipped one."""
        groups = [self.kept]
        if relation == "track":
            runs = groupby(range(len(self.problems)), self._is_skipped.__getitem__)
            groups = [list(trials) for skipped, trials in runs if not skipped]
        found: dict[int, Estimate] = {}
        for trials in groups:
            joint = estimate_together([self.problems[trial].measurement for trial in trials], relation)
            found.update(zip(trials, joint.estimates, strict=True))
        return self._with_zeros(found), joint.site

    def holdouts(self, method: Method) -> list[Holdout]:
        checks = {trial: holdout(measurement, method) for trial, measurement in self._in_turn("holdout")}
        return [checks.get(trial, Holdout(nan, nan)) for trial in range(len(self.problems))]

    def errors(self, results: Sequence[Estimate]) -> list[float]:
        """Each NMSE, which is NaN if the trial is skipped or its truth is all zeros. Empty if there is no truth."""
        return [
            nan if skipped else nmse(result.channel, problem.truth)
            for problem, result, skipped in zip(self.problems, results, self._is_skipped, strict=True)
            if problem.truth is not None
        ]

    def _in_turn(self, task: str) -> Iterator[tuple[int, Measurement]]:
        for trial in self.kept:
            note(f"{task} {trial + 1} of {len(self.problems)}" if self.stacked else task)
            yield trial, self.problems[trial].measurement

    def _with_zeros(self, found: dict[int, Estimate]) -> list[Estimate]:
        zeros = Estimate(channel=np.zeros_like(found[self.kept[0]].channel), converged=False)
        return [found.get(trial, zeros) for trial in range(len(self.problems))]
