"""FFT scans of a field over angles, rings and delays. Rings pass through a few at a time and are never all stored."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fresnelops.operators import Aperture, PolarDictionary
from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel
from fresnelops.operators.rings import covering_rings
from fresnelops.operators.threads import shares, threaded_map
from fresnelops.operators.waves import ANGLES, DELAY

from ...model import SINGLE, Band

_SHORTLIST = 96  # the most cells, by their energy over the band, on which delays are tried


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

    (delays, steering), beams = delay_grid(band.offsets_hz.tobytes()), (grid.aperture.shape, grid.aperture.angle_period)
    least = np.partition(energies, -_SHORTLIST)[-_SHORTLIST] if len(field) > 1 and len(energies) > _SHORTLIST else 0
    while energies[strongest := int(energies.argmax())] >= 0:
        entry, delay, match = _take_peak(energies, spectra, steering, strongest, float(least), angles, beams)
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


@lru_cache(maxsize=4)
def delay_grid(packed_offsets_hz: bytes) -> tuple[Array, Array]:
    """Delays a third of the resolution apart, and the matrix (F × delays) that matches them."""
    offsets_hz = np.frombuffer(packed_offsets_hz)
    gaps = np.diff(np.unique(offsets_hz))
    if not len(gaps):
        return np.zeros(1), np.ones((len(offsets_hz), 1), SINGLE)
    finest, span = gaps.min(), gaps.sum()
    on_lattice = np.allclose(gaps / finest, np.rint(gaps / finest), atol=1e-3)
    # Off a lattice no delay is an alias of another, so cover every plausible one: 300 m either way.
    extent = 1 / finest if on_lattice else max(1 / finest, 2e-6)
    count = min(int(3 * span * extent) + 1, 8192)
    delays = (np.arange(count) - count // 2) / (3 * span)
    return delays, np.exp(2j * np.pi * np.outer(offsets_hz, delays)).astype(SINGLE)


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
    """The entry, delay and value of the best match over the band. Angles within four beamwidths are then struck out."""
    best, most, batch, ((rows, columns), period) = (first, 0, 0j), np.float32(-1), len(energies) // len(angles), beams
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
    horizontal, vertical = angles[best[0] // batch]
    for angle in range(len(angles)):
        across, down = (angles[angle, 0] - horizontal) / period, (angles[angle, 1] - vertical) / period
        if max(abs(across - np.rint(across)) * columns, abs(down - np.rint(down)) * rows) < 4:
            energies[angle * batch : (angle + 1) * batch] = -1
    return best
