"""`Gridless`: plan the search, find the best fit, average over its rivals, and report the result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fresnelops.operators.threads import own_threads

from ...model.fit import Fit
from ...model.observations import Observations
from ..estimator import Callback, Estimator
from ..measurement import Measurement
from ..result import Estimate
from .plan import Plan, observations_of, plan_for
from .posterior import average
from .report import direct_path, report
from .search import Search
from .warm_up import compiling_together


@dataclass(frozen=True, kw_only=True)
class Gridless(Estimator):
    """Continuous paths with exact spherical waves, each with the visibility that the evidence gives it.

    It infers the number of paths, the noise and any direct path, and predicts its own error. Each step costs
    O(paths · hops · F N P) for the Jacobian and O(rings · F N log N) for the search.

    Attributes:
        most_paths: The most hard-edged paths, over both hops. Weaker ones join with the shadows.
        effort: The usual number of small trial fits that restarts may take; 0 keeps the greedy fit.
    """

    most_paths: int = 16
    effort: float = 120.0

    def __post_init__(self) -> None:
        if self.most_paths < 2 or not self.effort >= 0:
            raise ValueError(
                f"most_paths must be at least 2 and effort at least 0; got {self.most_paths}, {self.effort}"
            )

    def memory_bytes(self, measurement: Measurement) -> float:
        subcarriers, antennas, _ = measurement.observations.shape
        return 16.0 * subcarriers * measurement.aperture.elements * (antennas + 90)

    def plan(self, measurement: Measurement, data: Observations) -> Plan:
        """The moves for this measurement. A subclass may add or remove some."""
        return plan_for(measurement, data, self.most_paths, self.effort)

    @compiling_together()
    @own_threads()
    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        if not measurement.y.any():
            nothing = measurement.from_cube(np.zeros(measurement.channel_shape).reshape(-1, 1, 1))
            return Estimate(
                channel=nothing, noise_variance=measurement.noise_variance or 0.0, expected_nmse=1.0, nmse_bound=1.0
            )
        steps = 0

        def on_step(fit: Fit) -> None:
            nonlocal steps
            steps += 1
            if callback:
                channel = measurement.from_cube(fit.data.scale * fit.model.channel)
                callback(
                    Estimate(
                        channel=channel, direct_path=direct_path(measurement, fit), converged=False, iterations=steps
                    )
                )

        search = Search(self.plan(measurement, observations_of(measurement)), on_step)
        fit = search.complete(search.start)
        if fit.data.modes.can_be_refined and search.looks_diffuse(fit):  # only then do the pilots' modes matter
            search = Search(self.plan(measurement, observations_of(measurement, modes_needed=True)), on_step)
            fit = search.complete(search.start)
        fit = search.restarted(fit)
        posterior = average(fit, search)
        # Running out of effort matters only if hard edges had the last word and left something unexplained.
        converged = (
            search.finished or posterior.fit is not fit or not (search.misfits(fit) and len(fit.model.user_paths))
        )
        result = report(measurement, posterior, search.tuning.bound, converged=converged, iterations=steps + 1)
        if callback:
            callback(result)
        return result
