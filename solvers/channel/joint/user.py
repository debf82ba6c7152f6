"""One user's measurement and single-user estimate, and its estimate given a known hop."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import sqrt

import numpy as np

from fresnelops.operators.arrays import Array, energy, like

from ..direct_path import contrasted
from ..measurement import Measurement, RisMeasurement
from ..result import Estimate
from .hop import Hop

_BAND_ROUNDS = 2  # additional rounds if the hop has a frequency-dependent remainder
_BOUND = 2.5  # the factor with which the error due to the hop enters `nmse_bound`


class User:
    """One user of a site.

    Attributes:
        alone: The estimate from this user's measurement only.
        plain: The measurement without the phase drift and direct path that `alone` found.
    """

    def __init__(self, measurement: Measurement, alone: Estimate) -> None:
        self.alone = alone
        self._steady = measurement if alone.pilot_phases is None else measurement.turned(-alone.pilot_phases)
        self.plain = self._steady
        if alone.direct_path is not None and isinstance(self._steady, RisMeasurement):
            self.plain = contrasted(self._steady)

    @cached_property
    def energy(self) -> float:
        return energy(self.plain.observations)

    def left_by(self, cube: Array) -> float:
        """The energy of the residual for this channel (F × M × N)."""
        return energy(self.plain.observations - self.plain.observe(cube))

    def estimate(self, hop: Hop, hop_nmse: float, estimator: Callable[[Measurement], Estimate]) -> Estimate:
        """The estimate given a hop with this expected NMSE, averaged with `alone` by their expected errors."""
        return self._best(self._behind(hop, hop_nmse, estimator)) if self.energy else self.alone

    def _behind(self, hop: Hop, hop_nmse: float, estimator: Callable[[Measurement], Estimate]) -> Estimate:
        """The estimate given the hop. `hop_nmse`, or the residual above the noise if larger, adds to its error."""
        plain, field = self.plain, None
        for _ in range(1 + _BAND_ROUNDS * (hop.rest is not None)):
            problem = hop.user_problem(plain, field)
            field = problem.to_cube((own := estimator(problem)).channel)
        assert field is not None
        cube, samples = hop.cube * field, plain.observations.size
        noise = min(self.alone.noise_variance, max(own.noise_variance, self.left_by(cube) / samples))
        excess = max(self.left_by(cube) - noise * (samples + 3 * sqrt(samples)), 0) / self.energy
        added = max(hop_nmse, excess)
        parts = {**own.bound_parts, "unexplained": own.bound_parts.get("unexplained", 0.0) + _BOUND * added}
        return replace(
            self.alone,
            channel=plain.from_cube(cube),
            paths=own.paths,
            spectrum=None,
            noise_variance=noise,
            expected_nmse=own.expected_nmse + added,
            nmse_bound=own.nmse_bound + _BOUND * added,
            bound_parts=parts,
            diffuse_share=own.diffuse_share,
            converged=own.converged,
        )

    def _best(self, behind: Estimate) -> Estimate:
        """The mean of `alone` and the estimate given the hop, with weights proportional to 1/expected_nmse²."""
        alone, pair = self.alone, (self.alone, behind)
        weights = np.array([behind.expected_nmse, alone.expected_nmse]) ** 2 + 1e-300
        weights /= weights.sum()
        channel = like(weights[0] * alone.channel + weights[1] * behind.channel, alone.channel)
        result = replace(pair[weights.argmax()], channel=channel)
        if alone.direct_path is None:
            return result
        left = self._steady.observations - self._steady.observe(self._steady.to_cube(channel))
        return replace(result, direct_path=like(left.mean(axis=2).T, channel).reshape(alone.direct_path.shape))
