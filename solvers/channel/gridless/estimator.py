"""`Gridless`: search for hard-edged paths, give them shadows where the evidence asks, and report the result."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fresnelops.operators.arrays import Array, energy

from ..estimator import Callback, Estimator
from ..measurement import Measurement
from ..result import Estimate
from .choice import Search
from .direct_path import direct_path_nats, has_constant, shows_direct_path
from .fit import Fit
from .link import Link
from .refinement import descend
from .report import report_paths
from .verdict import explain


@dataclass(frozen=True, kw_only=True)
class Gridless(Estimator):
    """Continuous paths with exact spherical waves, each with the visibility that the evidence gives it.

    It infers the number of paths, the noise and any direct path, and predicts its own error. Each step costs
    O(paths · hops · F N P) for the Jacobian and O(rings · F N log N) for the search.

    Attributes:
        most_paths: The most hard-edged paths, over both hops. Weaker ones join with the shadows.
        most_trials: The trial fits after which no further restart begins.
    """

    most_paths: int = 16
    most_trials: int = 60

    def memory_bytes(self, measurement: Measurement) -> float:
        subcarriers, antennas, _ = measurement.observations.shape
        return 16.0 * subcarriers * measurement.aperture.elements * (antennas + 80)

    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        steps = 0

        def on_step(fit: Fit) -> None:
            nonlocal steps
            steps += 1
            if callback:
                channel = measurement.from_cube(fit.link.scale * fit.channel)
                direct_path = (
                    _constant(measurement, fit.link.scale * fit.channel)
                    if fit.link.centred and fit.link.cascade
                    else None
                )
                callback(Estimate(channel=channel, direct_path=direct_path, converged=False, iterations=steps))

        link = Link(measurement, centred=False)
        if not link.y.any():
            return Estimate(channel=measurement.from_cube(np.zeros((*link.y.shape[:2], link.aperture.elements))))
        search, fit, direct = self._search(link, on_step)
        explanation = explain(search, fit)
        cube = replace(explanation, beams=link.scale * explanation.beams).channel()
        result = Estimate(
            channel=measurement.from_cube(cube),
            paths=report_paths(explanation),
            noise_variance=measurement.noise_variance or link.scale**2 * explanation.noise,
            expected_nmse=_relative(link.scale**2 * explanation.error, energy(cube)),
            direct_path=_constant(measurement, cube) if direct else None,
            converged=search.trials <= search.most_trials,
            iterations=steps + 1,
        )
        if callback:
            callback(result)
        return result

    def _search(self, link: Link, on_step: Callback) -> tuple[Search, Fit, bool]:
        """Search without the pilots' mean where a direct path may hide in it, or where it would drown the scan."""
        effort = round(min(8, max(1, (48 / link.snapshots) ** 2)))  # few pilots make trials cheap, and mistakes common
        if not (link.cascade and has_constant(link, link.y)) and not has_constant(link, link.some_pilots):
            search = Search(link, self.most_paths, self.most_trials * effort, on_step)
            fit = search.run()
            if not (link.cascade and shows_direct_path(fit)):
                return search, fit, False
        search = Search(Link(link.measurement, centred=True), self.most_paths, self.most_trials * effort, on_step)
        fit = search.run()
        whole = descend(fit.on(link if fit.link.squints else link.with_other_squint()), 4, 0.3)
        direct = link.cascade and whole.but(whitener=fit.whitener).cost - fit.cost > direct_path_nats(link)
        return search, fit if direct else whole, direct


def _constant(measurement: Measurement, cube: Array) -> Array:
    """The mean over the pilots of what the channel leaves over, M (× F)."""
    mean = (measurement.observations - measurement.observe(cube)).mean(axis=-1).T
    return mean.reshape(len(mean), *measurement.y.shape[2:])


def _relative(error: float, estimated: float) -> float:
    """A shrunken estimate is orthogonal to its error, so the channel's energy is the sum of theirs."""
    return error / (estimated + error) if error else error
