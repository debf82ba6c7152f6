"""Detects and removes a direct path from the user to the base station, which adds one vector to every pilot."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import TypeVar, cast

import numpy as np

from fresnelops.operators import Operator
from fresnelops.operators.arrays import Array, energy, like, power
from fresnelops.operators.budget import DENSE_ENTRIES
from fresnelops.operators.posterior import inverse_cholesky

from .estimator import Callback
from .measurement import Measurement, RisMeasurement
from .result import Estimate

Call = TypeVar("Call", bound=Callable[..., Estimate])

_FALSE_ALARMS = 1e-3
_FEWEST_PILOTS = 4
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_LOADING = 1e-4  # of the mean eigenvalue, so that directions without signal or noise do not decide


class Contrasts(Operator):
    """P × (P − 1): an orthonormal basis of the vectors that sum to zero, from one Householder reflection."""

    def __init__(self, pilots: int) -> None:
        self.root = pilots**0.5
        super().__init__((pilots, pilots - 1), float)

    def _forward(self, x: Array) -> Array:
        total = x.sum(axis=0, keepdims=True) / self.root
        return np.concatenate([-total, x - total / (self.root + 1)])

    def _backward(self, y: Array) -> Array:
        return y[1:] - (y[0] + y.sum(axis=0) / self.root) / (self.root + 1)


def removing_direct_path(call: Call) -> Call:
    """Decorates the `__call__` of an estimator whose model has no direct path.

    If the mean over the pilots is significant in y, or in the estimator's residual, the estimator is given P − 1
    orthonormal combinations of the pilots that cancel any constant. The noise stays white, and one pilot's worth of
    data is lost. The mean of the final residual is returned as `direct_path`.
    """

    @wraps(call)
    def decorated(estimator: object, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        if not isinstance(measurement, RisMeasurement) or measurement.pilots.shape[1] < _FEWEST_PILOTS:
            return call(estimator, measurement, callback)
        plain, excess = None, _excess_of_mean(measurement.sensing)
        if not _mean_is_significant(measurement.observations, excess):
            plain = call(estimator, measurement, callback)
            if not _mean_is_significant(_residual(measurement, plain), excess):
                return plain
        result = call(estimator, contrasted(measurement), callback)
        if not _mean_is_significant(residual := _residual(measurement, result), excess):
            return plain or call(estimator, measurement, callback)
        mean = like(residual.mean(axis=2).T, result.channel)
        return replace(result, direct_path=mean.reshape(len(mean), *measurement.y.shape[2:]))

    return cast(Call, decorated)


def contrasted(measurement: RisMeasurement) -> RisMeasurement:
    y, contrasts = np.moveaxis(measurement.y, 1, -1), Contrasts(measurement.pilots.shape[1])
    phases = (measurement.pilots @ contrasts).stored(DENSE_ENTRIES // 8)
    return replace(
        measurement, y=np.moveaxis(contrasts.rmatvec(y), -1, 1), ris_phases=phases, phase_bits=0, ris_states=None
    )


def _residual(measurement: Measurement, result: Estimate) -> Array:
    return measurement.observations - measurement.observe(measurement.to_cube(result.channel))


def _excess_of_mean(sensing: Operator) -> float:
    """The channel power in the pilots' mean over that in a contrast, at least 1. It is large for on/off pilots."""
    pilots = sensing.shape[0]
    signs = np.exp(2j * np.pi * _GOLDEN_RATIO * np.arange(pilots) ** 2)  # a chirp, which favours no pattern of pilots
    mean, contrast = power(sensing.rmatmat(np.c_[np.ones(pilots), signs - signs.mean()])).sum(axis=0)
    return float(max(1.0, mean / (contrast or np.inf)))


def _mean_is_significant(values: Array, excess: float) -> bool:
    """Hotelling's test: each coordinate over the pilots is whitened by the others, across antennas and subcarriers."""
    rows, pilots = values.reshape(-1, values.shape[2]), values.shape[2]
    columns = np.c_[rows.sum(axis=1) / (pilots * excess) ** 0.5, Contrasts(pilots).rmatmat(rows.T).T]
    if not (total := energy(columns)):
        return False
    wide = len(rows) < pilots
    gram = columns @ columns.conj().T if wide else columns.conj().T @ columns
    loading = _LOADING * total / len(gram)
    whitener = inverse_cholesky(gram + loading * np.eye(len(gram)))
    left = 1 - power(whitener @ columns).sum(axis=0) if wide else loading * power(whitener).sum(axis=0)
    sizes = 1 / left - 1
    # The threshold is exact for a single BS direction. With more, the contrasts show the scale.
    return bool(sizes[0] > max(sizes[1:].sum(), 1) * (_FALSE_ALARMS ** (-1 / (pilots - 1)) - 1))
