"""`Gridless`: search for hard-edged paths, give them shadows where the evidence asks, and report the result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.threads import own_threads

from ..estimator import Callback, Estimator
from ..measurement import Measurement
from ..result import Estimate
from .choice import Choice, choose
from .direct_path import direct_path_nats, has_constant, shows_direct_path
from .evidence import unexplained
from .fit import Fit
from .link import Link
from .refinement import descend
from .rehearsal import compiling_together
from .report import report_paths
from .verdict import explain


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

    @compiling_together()
    @own_threads()
    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        steps = 0

        def on_step(fit: Fit) -> None:
            nonlocal steps
            steps += 1
            if callback:
                cube = fit.link.scale * fit.channel
                channel, direct_path = measurement.from_cube(cube), _direct_path(fit.link, cube)
                callback(Estimate(channel=channel, direct_path=direct_path, converged=False, iterations=steps))

        link = Link(measurement, centred=False)
        if not link.y.any():
            return Estimate(channel=measurement.from_cube(np.zeros((*link.y.shape[:2], link.aperture.elements))))
        choice = self._choose(link, on_step)
        explanation = explain(choice)
        cube = replace(explanation, beams=link.scale * explanation.beams).channel()
        # Running out of effort matters only if hard edges had the last word and left something unexplained.
        result = Estimate(
            channel=measurement.from_cube(cube),
            paths=report_paths(explanation),
            noise_variance=measurement.noise_variance or link.scale**2 * explanation.noise,
            expected_nmse=_relative(link.scale**2 * explanation.error, energy(cube)),
            direct_path=_direct_path(choice.fit.link, cube),
            converged=choice.settled or explanation.fit is not choice.fit or not unexplained(choice.fit),
            iterations=steps + 1,
        )
        if callback:
            callback(result)
        return result

    def _choose(self, link: Link, on_step: Callable[[Fit], None]) -> Choice:
        """Search without the pilots' mean where a direct path may hide in it, or where it would drown the scan.

        The fit's link stays centred only if a direct path is there.
        """
        if not (link.cascade and has_constant(link, link.y)) and not has_constant(link, link.some_pilots):
            choice = choose(link, self.most_paths, self.effort, on_step)
            if not (link.cascade and shows_direct_path(choice.fit)):
                return choice
        choice = choose(Link(link.measurement, centred=True), self.most_paths, self.effort, on_step)
        fit = choice.fit
        if not len(fit.users):  # a constant alone says nothing of the channel; only a cascade can have one
            return choice if link.cascade and has_constant(link, link.y) else choice._replace(fit=fit.on(link))
        whole = descend(fit.on(link if fit.link.squints else link.with_other_squint()), 4, 1.0)
        if link.cascade and whole.but(whitener=fit.whitener).cost - fit.cost > direct_path_nats(link):
            return choice
        return choice._replace(fit=whole)


def _direct_path(link: Link, cube: Array) -> Array | None:
    """On a centred cascade, the mean over the pilots of what the channel leaves over, M (× F)."""
    if not (link.cascade and link.centred):
        return None
    measurement = link.measurement
    mean = (measurement.observations - measurement.observe(cube)).mean(axis=-1).T
    return mean.reshape(len(mean), *measurement.y.shape[2:])


def _relative(error: float, estimated: float) -> float:
    """A shrunken estimate is orthogonal to its error, so the channel's energy is the sum of theirs."""
    return error / (estimated + error) if estimated else 1.0
