"""Runs an iterative method, and converts its internal state to an `Estimate`."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from fresnelops.operators.arrays import Array

from ..sparse.problem import row_power
from .estimator import Callback
from .measurement import Measurement
from .progress import note
from .result import Estimate, describe_path


class Status(NamedTuple):
    noise_variance: float
    converged: bool
    iterations: int


class State(Protocol):
    def estimate(self, iterations: int, converged: bool) -> Estimate: ...


def run(state: State, states: Iterator[State], max_iterations: int, callback: Callback | None) -> Estimate:
    """Iterate from `state` until `states` ends, which means convergence, or for `max_iterations` at most."""
    for iterations in range(max_iterations):
        following = next(states, None)
        if following is None:
            return state.estimate(iterations, True)
        state = following
        note(f"iteration {iterations + 1} of at most {max_iterations}")
        if callback:
            callback(state.estimate(iterations + 1, False))
    return state.estimate(max_iterations, False)


def summarise(
    measurement: Measurement,
    cube: Array,
    status: Status,
    wavefronts: Array,
    gains: Array,
    visibility: Array | None = None,
    bs_wavefronts: Array | None = None,
    delays_s: Array | None = None,
) -> Estimate:
    """The estimate with these paths. `gains` is subcarriers × paths, and `visibility` paths × elements.

    A path is given its gain on the subcarrier that is nearest to the carrier.
    """
    central = gains[abs(measurement.frequencies_hz - measurement.carrier_hz).argmin()]
    strength = row_power(gains.T) * (1 if visibility is None else row_power(visibility))
    everywhere = np.broadcast_to(1.0, measurement.aperture.elements)
    paths = (
        describe_path(
            measurement,
            wavefronts[path],
            central[path],
            everywhere if visibility is None else visibility[path],
            bs_wavefront=None if bs_wavefronts is None else bs_wavefronts[path],
            delay_s=None if delays_s is None else float(delays_s[path]),
        )
        for path in np.argsort(-strength)
    )
    return Estimate(
        channel=measurement.from_cube(cube),
        paths=tuple(paths),
        noise_variance=status.noise_variance if measurement.noise_variance is None else measurement.noise_variance,
        converged=status.converged,
        iterations=status.iterations,
    )
