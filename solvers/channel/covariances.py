"""A channel's covariance, from the user or from training channels."""

from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.budget import tiles

from .measurement import Measurement
from .validation import dimensions

_ROUNDING = 1e-5  # of the trace; a covariance may have been computed in single precision


class Separable(NamedTuple):
    """The Kronecker factors of a channel cube's covariance."""

    elements: Array
    subcarriers: Array
    antennas: Array


def checked_covariance(values: Array) -> Array:
    """A Hermitian matrix without negative eigenvalues, in double precision, or else a `ValueError`."""
    if values.ndim != 2 or len(values) != values.shape[1]:
        raise ValueError(f"covariance is {dimensions(values.shape)}, which is not square; channels go in training")
    values = values.astype(complex)
    if energy(values - values.conj().T) > _ROUNDING**2 * energy(values):
        raise ValueError("covariance is not Hermitian; it is the mean of h times its conjugate transpose")
    values = (values + values.conj().T) / 2
    try:
        np.linalg.cholesky(values + _ROUNDING * abs(values.trace()) * np.eye(len(values)))
    except np.linalg.LinAlgError:
        raise ValueError("covariance has a negative eigenvalue; give a positive semidefinite matrix") from None
    return values


def from_training(measurement: Measurement, channels: Array, equalised: bool) -> Separable:
    """The sample covariance along each axis; the elements' factor carries the power.

    If `equalised` is set, each channel is first scaled to norm 1.
    """
    shape = (*measurement.observations.shape[:2], measurement.aperture.elements)
    sums = [np.zeros((side, side), complex) for side in shape]
    for tile in tiles(len(channels), channels[0].size):
        cubes = np.stack([measurement.to_cube(channel) for channel in channels[tile]])
        if equalised:
            norms = np.linalg.norm(cubes.reshape(len(cubes), -1), axis=1)
            cubes /= np.where(norms > 0, norms, 1)[:, None, None, None]
        for axis, total in enumerate(sums, 1):
            samples = np.moveaxis(cubes, axis, 0).reshape(len(total), -1)
            total += samples @ samples.conj().T
    subcarriers, antennas = (total * len(total) / total.trace().real for total in sums[:2])
    return Separable(sums[2] / (len(channels) * shape[0] * shape[1]), subcarriers, antennas)
