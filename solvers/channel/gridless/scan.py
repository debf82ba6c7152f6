"""FFT scans of a field over angles, rings and delays. Only a few rings are in memory at a time."""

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

_SHORTLIST = 96  # delays are tried only on this many cells, those with the most energy over the band
_KEPT_ELEMENTS = 1 << 15  # the largest aperture whose grid is cached between scans
_DIRECT_SUBCARRIERS = 40  # up to this many, direct sums over the delays are faster than an FFT


class Scanner(NamedTuple):
    """Finds the waves that best match a field, from `nearest_range_m` outward.

    With an infinite range it tries only plane waves. On a `cascade`, angles are sums over the two hops.
    """

    aperture: Aperture
    nearest_range_m: float
    cascade: bool
    oversampling: int = 2
    framed: bool = False  # whether a flat window uses the rings of its bounding grid, shared by windows of its size

    @property
    def grid(self) -> PolarDictionary:
        """The dictionary of the scan. A large one is not cached, so that its tables are freed after the scan."""
        make = _kept_grid if self.aperture.elements <= _KEPT_ELEMENTS else _grid
        return make(self.aperture, self.nearest_range_m, self.oversampling, self.framed)

    def peaks(self, band: Band, field: Array) -> Iterator[tuple[int, Array, complex]]:
        """The best matches to the columns of `field` (F × N × batch), at least four beamwidths apart, best first.

        Each is a tuple of the column, the atom's geometry (6), and atomᴴ field.
        """
        # Beam squint distinguishes the aliases of an angle, so a wideband scan covers them all.
        return _peaks(self.grid, band, field, 0.0 if len(field) == 1 else 1.0 + (self.cascade and band.squints))

    def energies(self, band: Band, field: Array) -> tuple[Array, Array]:
        """The angles (count × 2) of the flattest ring, and the energy of a field (F × N × batch) along each."""
        grid = PolarDictionary(self.aperture, rings=1, oversampling=2) if self.aperture.curved else self.grid
        down, across = _squint(grid.aperture, grid.grid_shape, band.response_hz, 0.0)
        energies = np.zeros(grid.grid_shape)
        for f, own in enumerate(field):
            matched = next(grid.matches(own.astype(SINGLE)))[1][0]
            energies += np.vecdot(matched, matched).real.reshape(energies.shape)[down.cells[:, [f]], across.cells[:, f]]
        return np.stack(np.meshgrid(across.angles, down.angles), axis=-1).reshape(-1, 2), energies.ravel()


class Axis(NamedTuple):
    """The angles along one side, the grid cell that each falls in on each subcarrier, and the sign of that alias."""

    angles: Array
    cells: Array
    signs: Array


def _grid(aperture: Aperture, nearest_range_m: float, oversampling: int, framed: bool) -> PolarDictionary:
    covered = aperture.frame if framed and not aperture.curved else aperture
    rings = 1 if np.isinf(nearest_range_m) and not aperture.curved else covering_rings(covered, nearest_range_m)
    return PolarDictionary(aperture, rings=rings, oversampling=oversampling)


_kept_grid = lru_cache(maxsize=16)(_grid)


def _peaks(grid: PolarDictionary, band: Band, field: Array, reach: float) -> Iterator[tuple[int, Array, complex]]:
    batch, aperture = field.shape[2], grid.aperture
    block = np.ascontiguousarray(field.transpose(1, 2, 0), dtype=SINGLE).reshape(field.shape[1], -1)
    down, across = _squint(aperture, grid.grid_shape, band.response_hz, reach)
    count, plain = len(down.angles) * len(across.angles), band.response_hz == (aperture.carrier_hz,)
    energies, rings = np.full(count * batch, -1, np.float32), np.zeros(count * batch, np.int32)
    spectra = np.empty((len(energies), len(field)), SINGLE)
    tables = down.cells * np.int32(grid.grid_shape[1]), down.signs, across.cells, across.signs

    def keep(first_ring: int, matched: Array, cut: slice) -> None:
        entries = slice(cut.start * batch, cut.stop * batch)
        kept = energies[entries], rings[entries], spectra[entries]
        _keep_strongest(matched, first_ring, cut.start, tables, plain, kept)

    for tile, matched in grid.matches(block):
        threaded_map(partial(keep, tile.start, matched), shares(count, matched.size // grid.angles))
    del block, matched

    packed, beams = band.offsets_hz.tobytes(), (down.angles, across.angles, aperture.beams, aperture.spans)
    delays, places = delay_lattice(packed)
    least = np.partition(energies, -_SHORTLIST)[-_SHORTLIST] if len(field) > 1 and len(energies) > _SHORTLIST else 0
    while energies[strongest := int(energies.argmax())] >= 0:
        if places is None or len(field) <= _DIRECT_SUBCARRIERS:
            entry, delay, match = _best_peak(energies, spectra, _delay_steering(packed), strongest, float(least))
        else:
            listed = np.flatnonzero(energies >= min(least, energies[strongest]))[:_SHORTLIST]
            best, delay, match = _best_delay(spectra[listed], band, delays)
            entry = int(listed[best])
        _strike_out(energies, entry, beams)
        (row, place), geometry = divmod(entry // batch, len(across.angles)), np.empty(6)
        geometry[:DELAY], geometry[DELAY] = grid.rings[rings[entry]], delays[delay]
        geometry[ANGLES] = across.angles[place], down.angles[row]
        yield entry % batch, geometry, match


@lru_cache(maxsize=16)
def _squint(aperture: Aperture, shape: tuple[int, int], frequencies_hz: tuple[float, ...], reach: float) -> list[Axis]:
    """Both axes of a grid of this `shape`. On a lattice they extend beyond one period if needed to cover `reach`."""
    axes = []
    for cells, side, span, period in zip(
        shape, aperture.shape, aperture.spans[::-1], aperture.periods[::-1], strict=True
    ):
        step, periodic = float(span) / cells, period < np.inf
        extra = max(0, int(np.ceil(reach / step - cells / 2 - 1e-9))) if periodic else 0
        angles = (np.arange(-extra, cells + extra) - (cells - 1) / 2) * step if side > 1 else np.zeros(1)
        position = np.outer(angles, frequencies_hz) / (aperture.carrier_hz * step) + (cells - 1) / 2
        position = position if periodic else position.clip(0, cells - 1)
        turns, cell = np.divmod(np.rint(position).astype(np.int32), cells)
        axes.append(Axis(angles, cell, (1 - 2 * (turns * (side - 1) % 2)).astype(np.int8)))
    return axes


def delay_matches(band: Band, spectra: Array) -> Array:
    """The correlation of each row of `spectra` (count × F) with each delay of a scan, up to a phase."""
    delays, places = delay_lattice(packed := band.offsets_hz.tobytes())
    if places is None or len(places) <= _DIRECT_SUBCARRIERS:
        return spectra @ _delay_steering(packed)
    lattice = np.zeros((len(spectra), 3 * places.max()), SINGLE)
    np.add.at(lattice.T, places, spectra.T)
    sums = fft.ifft(lattice, overwrite_x=True, norm="forward")
    return sums.take(np.arange(len(delays)) - len(delays) // 2, axis=1, mode="wrap")


def _best_delay(spectra: Array, band: Band, delays: Array) -> tuple[int, int, complex]:
    """The row of `spectra` (count × F) and the delay that match best, and their match."""
    sums = delay_matches(band, spectra)
    row, delay = divmod(int(abs(sums).argmax()), len(delays))
    return row, delay, complex(spectra[row] @ np.exp(2j * np.pi * band.offsets_hz * delays[delay]))


@lru_cache(maxsize=4)
def delay_lattice(packed_offsets_hz: bytes) -> tuple[Array, Array | None]:
    """Delays a third of the resolution apart, and each subcarrier's index on a uniform grid if they lie on one."""
    offsets_hz = np.frombuffer(packed_offsets_hz)
    gaps = np.diff(np.unique(offsets_hz))
    if not len(gaps):
        return np.zeros(1), None
    finest, span = gaps.min(), gaps.sum()
    on_lattice = np.allclose(gaps / finest, np.rint(gaps / finest), atol=1e-3)
    # Without a uniform grid, delays have no aliases, so cover all plausible ones: ±300 m of path length.
    extent = 1 / finest if on_lattice else max(1 / finest, 2e-6)
    count = min(int(3 * span * extent) + 1, 8192)
    places = np.rint((offsets_hz - offsets_hz.min()) / finest).astype(int)
    dense = on_lattice and places.max() < 200 * len(places)
    return (np.arange(count) - count // 2) / (3 * span), places if dense else None


@lru_cache(maxsize=4)
def _delay_steering(packed_offsets_hz: bytes) -> Array:
    """The matrix (F × delays) that matches the delays of a scan."""
    delays = delay_lattice(packed_offsets_hz)[0]
    return np.exp(2j * np.pi * np.outer(np.frombuffer(packed_offsets_hz), delays)).astype(SINGLE)


@kernel
def _keep_strongest(matched: Array, first_ring: int, first_angle: int, tables: Any, plain: bool, best: Any) -> None:
    """For each angle and column, keep the ring with the most energy over the band, and its values over the band.

    `plain` means one subcarrier at the carrier frequency. The cells are then in order, and the loop vectorises.
    """
    (energies, rings, spectra), (row_starts, row_signs, cells, signs) = best, tables
    subcarriers = cells.shape[1]
    batch = matched.shape[2] // subcarriers
    for ring in range(len(matched)):
        if plain:
            values, kept = matched[ring].ravel()[first_angle * batch :], spectra.ravel()
            for entry in range(len(energies)):
                total = values[entry].real ** 2 + values[entry].imag ** 2
                if total > energies[entry]:
                    energies[entry], rings[entry], kept[entry] = total, first_ring + ring, values[entry]
            continue
        row, place = divmod(first_angle, len(cells))
        for angle in range(len(energies) // batch):
            for column in range(batch):
                total, entry = np.float32(0), angle * batch + column
                for f in range(subcarriers):
                    value = matched[ring, np.uintp(row_starts[row, f] + cells[place, f]), column * subcarriers + f]
                    total += value.real * value.real + value.imag * value.imag
                if total > energies[entry]:
                    energies[entry], rings[entry] = total, first_ring + ring
                    for f in range(subcarriers):
                        value = matched[ring, np.uintp(row_starts[row, f] + cells[place, f]), column * subcarriers + f]
                        spectra[entry, f] = value if row_signs[row, f] == signs[place, f] else -value
            row, place = (row, place + 1) if place + 1 < len(cells) else (row + 1, 0)


@kernel
def _best_peak(energies: Array, spectra: Array, steering: Array, first: int, least: float) -> Any:
    """The entry, delay and value of the best match over the band."""
    best, most = (first, 0, 0j), np.float32(-1)
    for i in range(-1, len(energies) * (len(steering) > 1)):
        entry = first if i < 0 else i
        if i < 0 or (energies[entry] >= least and len(steering) * energies[entry] > most):  # Cauchy-Schwarz bound
            sums = np.zeros(steering.shape[1], np.complex64)
            for f, value in enumerate(spectra[entry]):
                for delay in range(len(sums)):
                    sums[delay] += value * steering[f, delay]
            for delay, total in enumerate(sums):
                if total.real**2 + total.imag**2 > most:
                    best, most = (entry, delay, complex(total)), total.real**2 + total.imag**2
    return best


@kernel
def _strike_out(energies: Array, entry: int, beams: Any) -> None:
    """Exclude every angle within four beamwidths of this entry's from later peaks."""
    vertical, horizontal, (rows, columns), spans = beams
    batch = len(energies) // (len(vertical) * len(horizontal))
    own_row, own_place = divmod(entry // batch, len(horizontal))
    for row in range(len(vertical)):
        down = (vertical[row] - vertical[own_row]) / spans[1]
        for place in range(len(horizontal) if abs(down - np.rint(down)) * rows < 4 else 0):
            across, first = (
                (horizontal[place] - horizontal[own_place]) / spans[0],
                (row * len(horizontal) + place) * batch,
            )
            if abs(across - np.rint(across)) * columns < 4:
                energies[first : first + batch] = -1
