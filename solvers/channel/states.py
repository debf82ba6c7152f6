"""Reduces frequency-dependent RIS states to one pilot matrix for all subcarriers, as estimators require."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array, energy, like

from .measurement import Measurement, RisMeasurement
from .result import Estimate

_MOST_ROUNDS = 6
_SETTLED = 0.05  # stop when a round changes the data by this fraction of the noise and estimation error
_WIDEST_SCALING = 2.0  # the largest ratio between two subcarriers' noise amplitudes after the division


class Reduced(NamedTuple):
    """A `measurement` with frequency-independent states, and its `estimate`.

    `restored` converts an estimate of that measurement to one of the original measurement.
    """

    measurement: Measurement
    estimate: Estimate
    restored: Callable[[Estimate], Estimate]


def over_the_band(run: Callable[[Measurement], Estimate], measurement: Measurement) -> Estimate:
    """Estimate with `run`, which accepts only states that are the same on all subcarriers."""
    _, result, restored = reduced(run, measurement)
    return restored(result)


def states_vary(measurement: Measurement) -> bool:
    return isinstance(measurement, RisMeasurement) and measurement.states_vary


def reduced(run: Callable[[Measurement], Estimate], measurement: Measurement) -> Reduced:
    """Convert the measurement to states that are the same on all subcarriers, and estimate it with `run`.

    The states are split into offset[f] + gain[f] · typical[code] + rest[code, f]. The gain is divided out of the data,
    and the offset acts as a direct path. With two states the rest is zero. With more, its contribution is computed from
    the latest estimate and subtracted from the data, and the estimate is repeated until that converges.
    """
    if not states_vary(measurement):
        return Reduced(measurement, run(measurement), lambda result: result)
    assert isinstance(measurement, RisMeasurement)
    assert measurement.ris_states is not None
    gains, typical = _split(measurement.ris_states)
    sizes = np.maximum(abs(gains), abs(gains).max() / _WIDEST_SCALING)
    # Where the states hardly differ, the whole gain would amplify the noise. Part of it then stays in the channel.
    divisors, kept = sizes * np.exp(1j * np.angle(gains)), np.maximum(abs(gains) / sizes, 1e-3)
    noise_gain, given = float(np.mean(sizes**-2.0)), measurement.noise_variance
    plain = replace(measurement, ris_states=typical, noise_variance=None if given is None else given * noise_gain)
    y, removed = measurement.observations, np.zeros(1)
    for _ in range(_MOST_ROUNDS):
        data = ((y - removed) / divisors[:, None, None]).transpose(1, 2, 0)
        result = run(plain := replace(plain, y=data.astype(np.promote_types(measurement.y.dtype, np.complex64))))
        cube = plain.to_cube(result.channel) / kept[:, None, None]
        modelled = gains[:, None, None] * plain.observe(cube)
        change = (unmodelled := measurement.observe(cube) - modelled) - removed
        constant = change.mean(axis=2, keepdims=True) * (result.direct_path is not None)
        left = y - removed - modelled
        left -= left.mean(axis=2, keepdims=True) * (result.direct_path is not None)
        if energy(change - constant) <= _SETTLED * energy(left) / max(len(y), 10):
            break
        removed = unmodelled

    def restored(result: Estimate) -> Estimate:
        cube, direct = plain.to_cube(result.channel) / kept[:, None, None], result.direct_path
        direct = None if direct is None else like(direct * divisors - constant[..., 0].T, direct)
        spread = float(np.mean(kept**-2.0) * energy(result.channel) / (energy(cube) + 1e-300))
        return replace(
            result,
            channel=measurement.from_cube(cube),
            direct_path=direct,
            noise_variance=result.noise_variance / noise_gain if given is None else given,
            expected_nmse=result.expected_nmse * spread,
            nmse_bound=result.nmse_bound * spread,
            bound_parts={name: part * spread for name, part in result.bound_parts.items()},
        )

    return Reduced(plain, result, restored)


def _split(states: Array) -> tuple[Array, Array]:
    """The gains (F) and typical states of the best rank-one fit to `states` (codes × F), with the least offsets."""
    means = states.mean(axis=0)
    left, values, right = np.linalg.svd(states - means, full_matrices=False)
    gains = right[0] * np.sqrt(len(means))
    typical = left[:, 0] * values[0] / np.sqrt(len(means)) + np.vdot(gains, means) / len(means)
    return gains, typical
