"""FFT scans of a field over angles, rings and delays. Rings pass through a few at a time and are never all stored."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from fresnelops.operators import Aperture, PolarDictionary
from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel
from fresnelops.operators.rings import covering_rings
from fresnelops.operators.threads import shares, threaded_map
from fresnelops.operators.waves import ANGLES, DELAY

from ...model import SINGLE, Band

_SHORTLIST = 96  # the most cells, by their energy over the band, on which delays are tried
_DIRECT_SUBCARRIERS = 48  # up to which a sum for each delay is quicker than an FFT


class Scanner(NamedTuple):
    """Finds the waves that match a field: plane ones alone at an infinite range. On a `cascade`, angles are sums."""

    aperture: Aperture
    nearest_range_m: float
    cascade: bool
    oversampling: int = 2

    @property
    def grid(self) -> PolarDictionary:
        return _grid(self.aperture, self.nearest_range_m, self.oversampling)

    def peaks(self, band: Band, field: Array) -> Iterator[tuple[int, Array, complex]]:
        """The best matches to the columns of `field` (F × N × batch), each four beamwidths from those before it.

        Each is its column, the atom's geometry (6), and atomᴴ field.
        """
        # Over a band, the aliases of an angle differ.
        return _peaks(self.grid, band, field, 0.0 if len(field) == 1 else 1.0 + (self.cascade and band.squints))

    def energies(self, band: Band, field: Array) -> tuple[Array, Array]:
        """The angles (count × 2) of the flattest ring, and the energy of a field (F × N × batch) along each."""
        angles, cells, _ = _squint(self.grid, band.response_hz, 0.0)
        spectra = (next(self.grid.matches(each.astype(SINGLE)))[1][0] for each in field)
        return angles, np.sum([np.vecdot(each, each).real[own] for each, own in zip(spectra, cells.T, strict=True)], 0)


@lru_cache(maxsize=16)
def _grid(aperture: Aperture, nearest_range_m: float, oversampling: int) -> PolarDictionary:
    rings = 1 if np.isinf(nearest_range_m) else covering_rings(aperture, nearest_range_m)
    return PolarDictionary(aperture, rings=rings, oversampling=oversampling)


def _peaks(grid: PolarDictionary, band: Band, field: Array, reach: float) -> Iterator[tuple[int, Array, complex]]:
    batch = field.shape[2]
    block = np.ascontiguousarray(field.transpose(1, 2, 0), dtype=SINGLE).reshape(field.shape[1], -1)
    angles, cells, signs = _squint(grid, band.response_hz, reach)
    energies, rings = np.full(len(angles) * batch, -1, np.float32), np.zeros(len(angles) * batch, np.int32)
    spectra = np.empty((len(energies), len(field)), SINGLE)
    plain = band.response_hz == (grid.aperture.carrier_hz,)

    def keep(first_ring: int, matched: Array, cut: slice) -> None:
        entries = slice(cut.start * batch, cut.stop * batch)
        kept = energies[entries], rings[entries], spectra[entries]
        _keep_strongest(matched, first_ring, cells[cut], signs[cut], plain, kept)

    for tile, matched in grid.matches(block):
        threaded_map(partial(keep, tile.start, matched), shares(len(angles), matched.size // grid.angles))

    packed, beams = band.offsets_hz.tobytes(), (grid.aperture.shape, grid.aperture.angle_period)
    delays, places = _delay_lattice(packed)
    least = np.partition(energies, -_SHORTLIST)[-_SHORTLIST] if len(field) > 1 and len(energies) > _SHORTLIST else 0
    while energies[strongest := int(energies.argmax())] >= 0:
        if places is None or len(field) <= _DIRECT_SUBCARRIERS:
            steering = _delays(packed)[1]
            entry, delay, match = _take_peak(energies, spectra, steering, strongest, float(least), angles, beams)
        else:
            listed = np.flatnonzero(energies >= min(least, energies[strongest]))[:_SHORTLIST]
            row, delay, match = _best_delay(spectra[listed], band, delays, places)
            _strike_out(energies, entry := int(listed[row]), angles, beams)
        (angle, column), geometry = divmod(entry, batch), np.empty(6)
        geometry[:DELAY], geometry[DELAY] = grid.rings[rings[entry]], delays[delay]
        geometry[ANGLES] = angles[angle]
        yield column, geometry, match


@lru_cache(maxsize=16)
def _squint(grid: PolarDictionary, frequencies_hz: tuple[float, ...], reach: float) -> tuple[Array, Array, Array]:
    """Angles (count × 2), the grid cell that each falls in on each subcarrier, and the sign of that alias.

    They cover one period, or more where that is short of `reach`.
    """
    aperture, axes = grid.aperture, []
    for cells, side in zip(grid.grid_shape, aperture.shape, strict=True):
        step = aperture.angle_period / cells
        extra = max(0, int(np.ceil(reach / step - cells / 2 - 1e-9)))
        angles = (np.arange(-extra, cells + extra) - (cells - 1) / 2) * step if side > 1 else np.zeros(1)
        position = np.outer(angles, frequencies_hz) / (aperture.carrier_hz * step) + (cells - 1) / 2
        turns, cell = np.divmod(np.rint(position).astype(np.int32), cells)
        axes.append((angles, cell, (1 - 2 * (turns * (side - 1) % 2)).astype(np.int8)))
    (vertical, row, row_sign), (horizontal, column, column_sign) = axes
    angles = np.stack(np.meshgrid(horizontal, vertical), axis=-1).reshape(-1, 2)
    cells = (row[:, None] * grid.grid_shape[1] + column).reshape(len(angles), -1)
    return angles, cells, (row_sign[:, None] * column_sign).reshape(len(angles), -1)


def _best_delay(spectra: Array, band: Band, delays: Array, places: Array) -> tuple[int, int, complex]:
    """The row of `spectra` (count × F) and the delay that match best, and their match. One FFT a row."""
    lattice = np.zeros((len(spectra), 3 * places.max()), SINGLE)
    np.add.at(lattice, (slice(None), places), spectra)
    sums = fft.ifft(lattice, overwrite_x=True).take(np.arange(len(delays)) - len(delays) // 2, axis=1, mode="wrap")
    row, delay = divmod(int(abs(sums).argmax()), len(delays))
    return row, delay, complex(spectra[row] @ np.exp(2j * np.pi * band.offsets_hz * delays[delay]))


@lru_cache(maxsize=4)
def _delay_lattice(packed_offsets_hz: bytes) -> tuple[Array, Array | None]:
    """Delays a third of the resolution apart, and each subcarrier's place on an even lattice, if there is one."""
    offsets_hz = np.frombuffer(packed_offsets_hz)
    gaps = np.diff(np.unique(offsets_hz))
    if not len(gaps):
        return np.zeros(1), None
    finest, span = gaps.min(), gaps.sum()
    on_lattice = np.allclose(gaps / finest, np.rint(gaps / finest), atol=1e-3)
    # Off a lattice no delay is an alias of another, so cover every plausible one: 300 m either way.
    extent = 1 / finest if on_lattice else max(1 / finest, 2e-6)
    count = min(int(3 * span * extent) + 1, 8192)
    places = np.rint((offsets_hz - offsets_hz.min()) / finest).astype(int)
    dense = on_lattice and places.max() < 8 * len(places)
    return (np.arange(count) - count // 2) / (3 * span), places if dense else None


@lru_cache(maxsize=4)
def _delays(packed_offsets_hz: bytes) -> tuple[Array, Array]:
    """The delays of a scan, and the matrix (F × delays) that matches them."""
    delays = _delay_lattice(packed_offsets_hz)[0]
    return delays, np.exp(2j * np.pi * np.outer(np.frombuffer(packed_offsets_hz), delays)).astype(SINGLE)


@kernel
def _keep_strongest(matched: Array, first_ring: int, cells: Array, signs: Array, plain: bool, best: Any) -> None:
    """For each angle and column, remember the ring with most energy over the band, and its spectrum.

    On the `plain` carrier the cells lie in order, and the loop over them vectorises.
    """
    (energies, rings, spectra), subcarriers = best, cells.shape[1]
    batch = matched.shape[2] // subcarriers
    for ring in range(len(matched)):
        if plain:
            values, kept = matched[ring].ravel()[cells[0, 0] * batch :], spectra.ravel()
            for entry in range(len(energies)):
                total = values[entry].real ** 2 + values[entry].imag ** 2
                if total > energies[entry]:
                    energies[entry], rings[entry], kept[entry] = total, first_ring + ring, values[entry]
            continue
        for angle in range(len(cells)):
            for column in range(batch):
                total, entry = np.float32(0), angle * batch + column
                for f in range(subcarriers):
                    value = matched[ring, cells[angle, f], column * subcarriers + f]
                    total += value.real * value.real + value.imag * value.imag
                if total > energies[entry]:
                    energies[entry], rings[entry] = total, first_ring + ring
                    for f in range(subcarriers):
                        spectra[entry, f] = signs[angle, f] * matched[ring, cells[angle, f], column * subcarriers + f]


@kernel
def _take_peak(
    energies: Array, spectra: Array, steering: Array, first: int, least: float, angles: Array, beams: Any
) -> Any:
    """The entry, delay and value of the best match over the band, which is then struck out."""
    best, most = (first, 0, 0j), np.float32(-1)
    for i in range(-1, len(energies) * (len(steering) > 1)):
        entry = first if i < 0 else i
        if i < 0 or (energies[entry] >= least and len(steering) * energies[entry] > most):  # or no delay could beat it
            sums = np.zeros(steering.shape[1], np.complex64)
            for f, value in enumerate(spectra[entry]):
                for delay in range(len(sums)):
                    sums[delay] += value * steering[f, delay]
            for delay, total in enumerate(sums):
                if total.real**2 + total.imag**2 > most:
                    best, most = (entry, delay, complex(total)), total.real**2 + total.imag**2
    _strike_out(energies, best[0], angles, beams)
    return best


@kernel
def _strike_out(energies: Array, entry: int, angles: Array, beams: Any) -> None:
    """Every angle within four beamwidths of this entry's."""
    batch, ((rows, columns), period) = len(energies) // len(angles), beams
    horizontal, vertical = angles[entry // batch]
    for angle in range(len(angles)):
        across, down = (angles[angle, 0] - horizontal) / period, (angles[angle, 1] - vertical) / period
        if max(abs(across - np.rint(across)) * columns, abs(down - np.rint(down)) * rows) < 4:
            energies[angle * batch : (angle + 1) * batch] = -1
