"""A measurement, prepared for the many small products of a fit."""

from __future__ import annotations

import numpy as np
from scipy import fft
from scipy.constants import speed_of_light

from fresnelops.operators import Dense, Operator
from fresnelops.operators.arrays import Array, energy, like, power
from fresnelops.operators.budget import TILE_ENTRIES

from ..measurement import Measurement
from .memo import derived
from .noise import NoiseModel

ROUGH = np.dtype(np.complex64)
"""The type of derivatives and searches, which need few digits and so run twice as fast."""

SMALLEST_WINDOW = 8


class _Centring(Operator):
    """Subtracts the mean."""

    def _forward(self, x: Array) -> Array:
        return x - x.mean(axis=0)

    def _backward(self, y: Array) -> Array:
        return self._forward(y)


class Link:
    """Observations `y` (F × M × P) scaled to unit power, with the pilots and the band that produced them.

    A `centred` link has the mean over the pilots removed from both, and with it any direct path. A `small` one
    stores its pilots, and a `zoomable` one is a line that is long enough to be cut into cells.
    """

    def __init__(self, measurement: Measurement, *, centred: bool) -> None:
        self.measurement, self.centred = measurement, centred
        self.aperture, self.bs_aperture = measurement.aperture, measurement.bs_aperture
        self.cascade = measurement.link == "ris"
        self.subcarriers, self.antennas, self.pilots = measurement.observations.shape

        self.offsets_hz = measurement.frequencies_hz - measurement.carrier_hz
        self.wideband = self.subcarriers > 1
        self._follow(squints=True)
        # How many beamwidths a path near endfire moves over the band.
        self.squint = np.ptp(self.offsets_hz) / speed_of_light * self.aperture.spacing_m * max(self.aperture.shape)

        y = measurement.observations
        self.scale = np.sqrt(energy(y) / y.size) or 1.0
        self.y = (y - y.mean(axis=-1, keepdims=True) if centred else y) / self.scale
        self.snapshots = self.subcarriers * (self.pilots - centred)

        # 1/(2 variance) of each of a wave's six geometric parameters. They matter only where the data say nothing.
        # The second row holds where a user path's parameter is negative: no source makes a wave converge.
        bearing, curvature = 2.0 if self.cascade else 0.0, measurement.nearest_range_m**2 / 4
        self.prior_weights = np.array([[0, 0, each * curvature, bearing, bearing, 0] for each in (1, 201)])

        self.zoomable = not self.aperture.planar and self.aperture.elements >= 64
        self.small = self.pilots * self.aperture.elements <= TILE_ENTRIES
        self.sensing = self._rough_sensing = measurement.sensing
        if self.small:
            matrix = np.ascontiguousarray(like(measurement.sensing.to_dense(), self.y))
            self.sensing = Dense(matrix - matrix.mean(axis=0) if centred else matrix)
            self._rough_sensing = Dense(like(self.sensing.matrix, np.empty(0, ROUGH)))
        elif centred:
            self.sensing = self._rough_sensing = _Centring((self.pilots, self.pilots), np.float32) @ measurement.sensing

        rounding = 1e-13 if measurement.y.dtype.char in "fF" else 1e-15  # the noise of noiseless data
        given = measurement.noise_variance
        given = None if given is None else max(given / self.scale**2, rounding)
        if given is None and self.antennas == 1 and self.small and self.pilots > 2 * self.aperture.elements:
            given = self._noise_of_spare_pilots() + rounding
        self.noise = NoiseModel(self.y, self.snapshots, given, rounding)

    def _noise_of_spare_pilots(self) -> float:
        """What no channel at all could explain."""
        basis, y = np.linalg.qr(self.sensing.to_dense())[0], self.y[:, 0].T
        spare = self.snapshots - self.subcarriers * self.aperture.elements
        return energy(y - basis @ (basis.conj().T @ y)) / max(spare, 1)

    def _follow(self, squints: bool) -> None:
        """Set the frequency that the array responses follow on each subcarrier: its own, or else the carrier."""
        frequencies_hz = self.measurement.carrier_hz + squints * self.offsets_hz
        self.squints, self.response_hz = squints, tuple(frequencies_hz.tolist())
        self.cycles_per_m = frequencies_hz / speed_of_light

    def with_other_squint(self) -> Link:
        """The link whose responses all follow the carrier, as many simulators make them; or back again."""
        other = object.__new__(Link)
        vars(other).update(vars(self))
        other._follow(not self.squints)
        return other

    @property
    def lends_derivatives(self) -> bool:
        """Whether the central subcarrier's derivatives, turned by each path's delay, can stand for the others'.

        The residual stays exact, so a slight squint that they leave out costs a fraction of a percent in variance.
        """
        return self.wideband and not self.cascade and (not self.squints or self.squint < 0.2)

    def observe(self, rows: Array) -> Array:
        """Rows over the elements (… × N) as the pilots see them (… × P)."""
        sensing = self._rough_sensing if rows.dtype == ROUGH else self.sensing
        return sensing.matmat(rows.reshape(-1, rows.shape[-1]).T).T.reshape(*rows.shape[:-1], self.pilots)

    def back_project(self, rows: Array) -> Array:
        """The adjoint of `observe`, to a few digits."""
        columns = rows.reshape(-1, self.pilots).T.astype(ROUGH)
        return self._rough_sensing.rmatmat(columns).T.reshape(*rows.shape[:-1], -1)

    @derived
    def sample(self) -> Array:
        """Enough elements to measure the channel's energy on."""
        count = self.aperture.elements
        if count <= 4096:
            return np.arange(count)
        return np.sort(np.random.default_rng(0).choice(count, 4096, replace=False))

    @derived
    def some_pilots(self) -> Array:
        """The pilots on a few elements, elements × P."""
        count = self.aperture.elements
        return self.sensing.columns(np.arange(count // 16, count, -(-count // 8))).T

    @derived
    def partitions(self) -> list[int]:
        """The searches for a path that lights little of the aperture try a third of each side, and an eighth."""
        return [parts for parts in (3, 8) if max(self.aperture.shape) >= SMALLEST_WINDOW * parts]

    @derived
    def beamformed(self) -> bool:
        """Whether the pilots are beams, as DFT rows are: they see some angles well, and others hardly."""
        if not (self.small and self.zoomable and isinstance(self.sensing, Dense)):
            return False

        def uneven(pilots: Array) -> bool:
            seen = power(fft.fft(pilots - pilots.mean(axis=0))).sum(axis=0)
            return bool(len(seen) * energy(seen) > seen.sum() ** 2 * (1.1 + 3 / len(pilots)))

        pilots = self.sensing.matrix
        return uneven(pilots[:: -(-self.pilots // 16)]) and uneven(pilots)  # a few that are even settle it

    @derived
    def scarce(self) -> bool:
        """Whether each path has so few observations that the shortcuts which average over pilots often mislead."""
        return self.snapshots <= (24 if self.noise.rank else 40) or self.beamformed

    @derived
    def untangling_pays(self) -> bool:
        """It tries only edges between blocks, and only a few paths: so where subarrays are named or hops are few."""
        return bool(self.measurement.subarrays) or self.scarce or 0 < self.noise.rank < 4

    @derived
    def total_exposure(self) -> float:
        return float(self.exposure.sum())

    @derived
    def exposure(self) -> Array:
        """The energy with which the pilots see each element."""
        if isinstance(self.sensing, Dense):
            return self.sensing.column_norms() ** 2
        # Large pilots light a large aperture evenly, and a few of them tell how strongly.
        some = self.sensing.H.columns(np.arange(0, self.pilots, -(-self.pilots // 4)))
        return np.full(self.aperture.elements, energy(some) / some.size * self.pilots)
