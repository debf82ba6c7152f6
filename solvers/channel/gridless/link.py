"""A measurement, prepared for the many small products of a fit."""

from __future__ import annotations

from copy import copy
from functools import cached_property

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators import Dense, Operator
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.budget import TILE_ENTRIES

from ..measurement import Measurement
from .noise import NoiseModel

SMALLEST_WINDOW = 8


class _Centring(Operator):
    """Subtracts the mean."""

    def _forward(self, x: Array) -> Array:
        return x - x.mean(axis=0)

    _backward = _forward


class Link:
    """Observations `y` (F × M × P) scaled to unit power, with the pilots and the band that produced them.

    A `centred` link has the mean over the pilots removed from both, and with it any direct path.
    """

    def __init__(self, measurement: Measurement, *, centred: bool) -> None:
        self.measurement, self.centred = measurement, centred
        self.aperture, self.bs_aperture = measurement.aperture, measurement.bs_aperture
        self.cascade = measurement.link == "ris"
        self.subcarriers, self.antennas, self.pilots = measurement.observations.shape

        self.squints = True
        self.cycles_per_m = measurement.frequencies_hz / speed_of_light
        self.offsets_hz = measurement.frequencies_hz - measurement.carrier_hz
        self.wideband = self.subcarriers > 1

        y = measurement.observations
        self.scale = np.sqrt(energy(y) / y.size) or 1.0
        self.y = (y - y.mean(axis=-1, keepdims=True) if centred else y) / self.scale
        self.snapshots = self.subcarriers * (self.pilots - centred)
        rounding = 1e-13 if measurement.y.dtype.char in "fF" else 1e-15  # the noise of noiseless data
        given = measurement.noise_variance
        given = None if given is None else max(given / self.scale**2, rounding)
        self.noise = NoiseModel(self.y, self.snapshots, given, rounding)

        # 1/(2 variance) of each of a wave's six geometric parameters. They matter only where the data say nothing.
        bearing = 2.0 if self.cascade else 0.0
        self.prior_weights = np.array([0, 0, measurement.nearest_range_m**2 / 4, bearing, bearing, 0])

        self.zoomable = not self.aperture.planar and self.aperture.elements >= 32
        self.small = self.pilots * self.aperture.elements <= TILE_ENTRIES
        self.sensing = self._rough_sensing = measurement.sensing
        if self.small:
            matrix = measurement.sensing.to_dense().astype(complex, copy=False)
            self.sensing = Dense(matrix - matrix.mean(axis=0) if centred else matrix)
            self._rough_sensing = Dense(self.sensing.matrix.astype(np.complex64))
        elif centred:
            self.sensing = self._rough_sensing = _Centring((self.pilots, self.pilots), np.float32) @ measurement.sensing
        # Derivatives and searches need few digits, and single precision is twice as fast.
        self.rough_dtype = np.promote_types(self._rough_sensing.dtype, np.complex64)

    def with_other_squint(self) -> Link:
        """The link whose responses all follow the carrier, as many simulators make them; or back again."""
        other = copy(self)
        other.squints = not self.squints
        frequencies_hz = self.measurement.carrier_hz + other.squints * self.offsets_hz
        other.cycles_per_m = frequencies_hz / speed_of_light
        return other

    def observe(self, rows: Array) -> Array:
        """Rows over the elements (… × N) as the pilots see them (… × P)."""
        sensing = self._rough_sensing if rows.dtype == self.rough_dtype else self.sensing
        return sensing.matmat(rows.reshape(-1, rows.shape[-1]).T).T.reshape(*rows.shape[:-1], self.pilots)

    def back_project(self, rows: Array) -> Array:
        """The adjoint of `observe`, to a few digits."""
        columns = rows.reshape(-1, self.pilots).T.astype(self.rough_dtype)
        return self._rough_sensing.rmatmat(columns).T.reshape(*rows.shape[:-1], -1)

    @cached_property
    def sample(self) -> Array:
        """Enough elements to measure the channel's energy on."""
        count = self.aperture.elements
        return (
            np.arange(count) if count <= 4096 else np.sort(np.random.default_rng(0).choice(count, 4096, replace=False))
        )

    @cached_property
    def some_pilots(self) -> Array:
        """The pilots on a few elements, elements × P."""
        count = self.aperture.elements
        return self.sensing.columns(np.arange(count // 16, count, -(-count // 8))).T

    @cached_property
    def partitions(self) -> list[int]:
        """The searches for a path that lights little of the aperture try a third of each side, and an eighth."""
        return [parts for parts in (3, 8) if max(self.aperture.shape) >= SMALLEST_WINDOW * parts]

    @cached_property
    def exposure(self) -> Array:
        """The energy with which the pilots see each element."""
        if isinstance(self.sensing, Dense):
            return self.sensing.column_norms() ** 2
        # Large pilots light a large aperture evenly, and a few of them tell how strongly.
        some = self.sensing.H.columns(np.arange(0, self.pilots, -(-self.pilots // 4)))
        return np.full(self.aperture.elements, energy(some) / some.size * self.pilots)
