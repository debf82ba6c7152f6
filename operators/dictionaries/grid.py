"""The fast transform that the far-field and polar dictionaries share."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from functools import lru_cache
from math import lcm, prod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import fft

from ..algebra import Operator
from ..aperture import Aperture, counted, positive
from ..arrays import Array, complex_dtype
from ..budget import CACHED_ENTRIES, TILE_ENTRIES, tiles
from ..jit import kernel
from ..threads import MOST_SHARES, shares, thread_count, threaded_map
from ..waves import ANGLES, BEARINGS, within_horizon
from .nonuniform import from_modes, to_modes

_LANES = 4  # the FFT runs this many transforms in one SIMD vector, and this many columns fill one cache line


class GridDictionary(Operator):
    """Unit-modulus atoms on a uniform grid of angles, ring by ring.

    Atom (s, m) is the first atom of ring s, times column m of a DFT, times a constant phase. A subclass supplies the
    first atoms and those phases. Away from the carrier the DFT becomes a chirp-z transform. Elements on a lattice with
    gaps use a subset of the DFT's rows, and elements on no lattice use a non-uniform FFT. If `on_the_fly` is set, the
    atoms have no such form: they are computed in each product, at O(N) each.
    """

    unit_modulus = True
    _sign: ClassVar[int]  # of the DFT's exponent

    def __init__(self, aperture: Aperture, rings: int, oversampling: int, dtype: DTypeLike, on_the_fly: bool) -> None:
        self.aperture, self.frequency_hz, self.on_the_fly = aperture, aperture.carrier_hz, on_the_fly
        self.oversampling, self._ring_count = counted("oversampling", oversampling), rings
        rows, columns = aperture.beams
        self.grid_shape = (rows * self.oversampling if aperture.planar else 1, columns * self.oversampling)
        self.angles = self.grid_shape[0] * self.grid_shape[1]
        self._tables: dict[np.dtype[Any], tuple[Array | None, Array]] = {}
        super().__init__((aperture.elements, self.angles * rings), complex_dtype(dtype))

    def wavefronts(self, indices: ArrayLike) -> Array:
        raise NotImplementedError

    def _waves(self, wavefronts: Array, dtype: np.dtype[Any]) -> Array:
        raise NotImplementedError

    def _first_atoms(self, rings: slice, dtype: np.dtype[Any]) -> Array:
        raise NotImplementedError

    def _angle_phases(self, dtype: np.dtype[Any]) -> Array:
        raise NotImplementedError

    def at_frequency(self, frequency_hz: float) -> Self:
        """The same sources at another subcarrier, with beam squint. A product takes about four times as long."""
        shifted = copy(self)
        shifted.frequency_hz, shifted._tables = positive("frequency_hz", frequency_hz), {}
        return shifted

    def matches(self, y: ArrayLike) -> Iterator[tuple[slice, Array]]:
        """Yield the correlations Qᴴ Y a few rings at a time, so that a search need not store them all.

        Each item is a slice of the rings, and their correlations as rings × angles × batch.
        """
        y = np.ascontiguousarray(self._operand(y, self.shape[0]))
        each = self.angles * y.shape[1]
        # If the rings are large or numerous, take enough at a time to keep every thread busy.
        shared = each >= CACHED_ENTRIES or (each * self._ring_count > TILE_ENTRIES and thread_count() > 1)
        entries = max(TILE_ENTRIES, thread_count() * _step_entries(self.grid_shape, 1)) if shared else CACHED_ENTRIES
        if not self.aperture.on_lattice:  # each non-uniform FFT is planned anew
            entries = max(entries, TILE_ENTRIES // 4)
        for rings in tiles(self._ring_count, each, entries):
            yield rings, self._match(y, rings)

    def unitary_scale(self) -> float | None:
        square = self.shape[0] == self.shape[1] and self.frequency_hz == self.aperture.carrier_hz
        return self.shape[0] ** 0.5 if square and self.aperture.fills_grid else None

    def _grid_angles(self, cells: Array) -> Array:
        """The direction cosines (cells × 2) of the grid."""
        rows, columns = self.grid_shape
        row, column = np.divmod(cells, columns)
        angles, (across, up) = np.empty((len(cells), 2)), self.aperture.spans.tolist()
        angles[:, 0] = (column - (columns - 1) / 2) * (across / columns)
        angles[:, 1] = (row - (rows - 1) / 2) * (up / rows)
        return angles

    def _facing(self, wavefronts: Array) -> Array:
        """Set each bearing to the atom's own angles, in place, if `on_the_fly`. A curved aperture needs that."""
        if self.on_the_fly:
            wavefronts[:, BEARINGS] = within_horizon(wavefronts[:, ANGLES])
        return wavefronts

    def _moved(self, *offsets: ArrayLike) -> tuple[Array, Array]:
        """The atoms that have any offset, and their offsets (kinds × atoms)."""
        table = np.empty((len(offsets), self.shape[1]))
        for row, offset in zip(table, offsets, strict=True):
            if np.shape(offset) not in ((), row.shape):
                raise ValueError(f"an offset is one number or one per atom ({len(row)}), and got {np.shape(offset)}")
            row[:] = offset
        moved = np.flatnonzero(table.any(axis=0))
        return moved, table[:, moved]

    # Products

    def _factors(self, dtype: np.dtype[Any]) -> tuple[Array | None, Array]:
        """Every ring's first atom, unless they are too many to keep, and the angles' phases."""
        if dtype not in self._tables:
            fits = self._ring_count * self.shape[0] <= 4 * TILE_ENTRIES
            self._tables[dtype] = self._chirps(slice(None), dtype) if fits else None, self._angle_phases(dtype)
        return self._tables[dtype]

    def _chirps(self, rings: slice, dtype: np.dtype[Any]) -> Array:
        """The rings' first atoms as the transform needs them. On a lattice they have an entry for every grid point."""
        first, aperture = self._first_atoms(rings, dtype), self.aperture
        return aperture.cells.summed(first).reshape(len(first), -1) if aperture.on_lattice else first

    def _steps(self, rings: slice, columns: slice, dtype: np.dtype[Any]) -> Iterator[tuple[slice, Array, Array]]:
        """Yield a few rings at a time, with their first atoms and a buffer in which to transform them."""
        stored, width, room = self._factors(dtype)[0], columns.stop - columns.start, None
        for step in tiles(rings.stop, self.angles * width, _step_entries(self.grid_shape, width), start=rings.start):
            first = self._chirps(step, dtype) if stored is None else stored[step]
            room = np.empty((len(first), *self.grid_shape, width), dtype) if room is None else room[: len(first)]
            yield step, first, room

    def _forward(self, x: Array) -> Array:
        if not self.aperture.on_lattice:
            return self._forward_off_lattice(x)
        batch, phases = x.shape[1], self._factors(x.dtype)[1]
        x = np.ascontiguousarray(x).reshape(self._ring_count, self.angles, batch)
        groups, ring_shares = _tasks(self.grid_shape, self._ring_count, batch)
        sums = np.zeros((len(ring_shares), *self.aperture.shape, batch), x.dtype)

        def synthesise(task: tuple[int, slice]) -> None:
            share, columns = task
            for rings, first, room in self._steps(ring_shares[share], columns, x.dtype):
                _rephase(x[rings], columns.start, phases, 1.0, room.reshape(len(room), self.angles, -1), 0)
                self._transform(room, to_angles=False)
                _sum_rings(room, first, sums[share], columns.start)

        threaded_map(synthesise, [(share, columns) for share in range(len(sums)) for columns in groups])
        total = (sums[0] if len(sums) == 1 else sums.sum(axis=0)).reshape(prod(self.aperture.shape), batch)
        return total if self.aperture.uniform else total[self.aperture.cells.index]

    def _backward(self, y: Array) -> Array:
        return self._match(np.ascontiguousarray(y), slice(0, self._ring_count)).reshape(self.shape[1], y.shape[1])

    def _match(self, y: Array, chosen: slice) -> Array:
        if not self.aperture.on_lattice:
            return self._match_off_lattice(y, chosen)
        batch, phases = y.shape[1], self._factors(y.dtype)[1]
        if not self.aperture.uniform:
            y, own = np.zeros((prod(self.aperture.shape), batch), y.dtype), y
            np.add.at(y, self.aperture.cells.index, own)  # type: ignore[arg-type]
        y = y.reshape(*self.aperture.shape, batch)
        x = np.empty((chosen.stop - chosen.start, self.angles, batch), y.dtype)
        groups, ring_shares = _tasks(self.grid_shape, len(x), batch)

        def analyse(task: tuple[slice, slice]) -> None:
            share, columns = task
            own = slice(chosen.start + share.start, chosen.start + share.stop)
            for rings, first, room in self._steps(own, columns, y.dtype):
                if self.oversampling > 1:
                    room.fill(0)
                _dechirp(y, columns.start, first, room)
                self._transform(room, to_angles=True)
                target = x[rings.start - chosen.start : rings.stop - chosen.start]
                _rephase(room.reshape(len(room), self.angles, -1), 0, phases, -1.0, target, columns.start)

        threaded_map(analyse, [(share, columns) for share in ring_shares for columns in groups])
        return x

    def _forward_off_lattice(self, x: Array) -> Array:
        y = np.zeros((self.shape[0], x.shape[1]), x.dtype)
        if self.on_the_fly:
            for tile in tiles(len(x), len(y)):
                y += self._atoms_at(tile, x.dtype) @ x[tile]
            return y
        (stored, phases), x = self._factors(x.dtype), x.reshape(self._ring_count, self.angles, x.shape[1])
        for rings in tiles(len(x), max(self.angles, len(y)) * x.shape[2]):
            modes = (x[rings].mT * phases).reshape(len(x[rings]), x.shape[2], *self.grid_shape)
            first = self._chirps(rings, x.dtype) if stored is None else stored[rings]
            y += (from_modes(self._turns, modes, self._sign) * first[:, None]).sum(axis=0).T
        return y

    def _match_off_lattice(self, y: Array, chosen: slice) -> Array:
        x = np.empty((chosen.stop - chosen.start, self.angles, y.shape[1]), y.dtype)
        if self.on_the_fly:
            flat, skipped = x.reshape(len(x) * self.angles, y.shape[1]), chosen.start * self.angles
            for tile in tiles(skipped + len(flat), len(y), start=skipped):
                flat[tile.start - skipped : tile.stop - skipped] = (self._atoms_at(tile, y.dtype).T @ y.conj()).conj()
            return x
        stored, phases = self._factors(y.dtype)
        for rings in tiles(chosen.stop, max(self.angles, len(y)) * y.shape[1], start=chosen.start):
            first = self._chirps(rings, y.dtype) if stored is None else stored[rings]
            modes = to_modes(self._turns, first.conj()[:, None] * y.T, self.grid_shape, -self._sign)
            target = x[rings.start - chosen.start : rings.stop - chosen.start]
            np.multiply(modes.reshape(len(first), y.shape[1], self.angles).mT, phases.conj()[:, None], out=target)
        return x

    def _atoms_at(self, columns: slice, dtype: np.dtype[Any]) -> Array:
        return self._waves(self.wavefronts(np.arange(columns.start, columns.stop)), dtype).T

    @property
    def _turns(self) -> Array:
        """Each element's phase step in cycles (2 × N) from one angle of the grid to the next."""
        return self.aperture.turns(self.oversampling) * (self.frequency_hz / self.aperture.carrier_hz)

    def _transform(self, room: Array, to_angles: bool) -> None:
        """In place. Elements take the first rows and columns, so the horizontal pass skips the other rows."""
        (rows, columns), sign = self.aperture.shape, -self._sign if to_angles else self._sign
        passes = [(room[:, :rows].swapaxes(1, 2), columns), (room, rows)] if rows > 1 else [(room[:, 0], columns)]
        for lanes, side in passes if to_angles else reversed(passes):
            if self.frequency_hz == self.aperture.carrier_hz:
                dft, norm = (fft.ifft, "forward") if sign > 0 else (fft.fft, "backward")
                transformed = dft(lanes, axis=1, norm=norm, overwrite_x=True)
                if not np.may_share_memory(transformed, lanes):  # another FFT backend need not work in place
                    lanes[:] = transformed
            else:
                angles = lanes.shape[1]
                inputs, outputs = (side, angles) if to_angles else (angles, side)
                step = -sign * self.frequency_hz / self.aperture.carrier_hz / angles
                lanes[:, :outputs] = _chirp_z(inputs, outputs, step)(lanes[:, :inputs], axis=1)


def _step_entries(grid_shape: tuple[int, int], width: int) -> int:
    """The entries to transform at once: a cache's worth, but at least one ring and enough to fill the SIMD lanes."""
    rows, columns = grid_shape
    return max(CACHED_ENTRIES, rows * columns * width, lcm(_LANES, width) * columns)


@lru_cache(maxsize=64)
def _tasks(grid_shape: tuple[int, int], rings: int, batch: int) -> tuple[list[slice], list[slice]]:
    """Groups of the batch's columns, and groups of rings. Each pair of groups is one thread's task."""
    angles = grid_shape[0] * grid_shape[1]
    groups = list(tiles(batch, angles, max(CACHED_ENTRIES, _LANES * angles)))
    width = groups[0].stop if groups else 0
    # Each share of the rings needs a sum of its own, so they are shared out only where the groups are few.
    most = min(MOST_SHARES // 2 // max(len(groups), 1) ** 2, rings * angles * width // _step_entries(grid_shape, width))
    return groups, shares(rings, angles * width, most)


@lru_cache(maxsize=64)
def _chirp_z(inputs: int, outputs: int, step: float) -> Any:
    """The transform with entries exp(−j2π · step · n m)."""
    from scipy.signal import ZoomFFT

    return ZoomFFT(inputs, (0, step * outputs), outputs, fs=1)


# The kernels work on some columns of a wider block, from `start` on. A single column has a loop of its own, because
# the compiler vectorises only the innermost one. Unsigned indices spare it the test for negative ones.


@kernel
def _rephase(values: Array, start: int, phases: Array, sign: float, out: Array, out_start: int) -> None:
    width = min(values.shape[2] - start, out.shape[2] - out_start)
    for ring in range(len(values)):
        source, target = values[ring], out[ring]
        if values.shape[2] == out.shape[2] == 1:
            column, out_column = source.ravel(), target.ravel()
            for m in range(len(phases)):
                out_column[m] = (phases[m] if sign > 0 else np.conj(phases[m])) * column[m]
            continue
        for m in range(len(phases)):
            phase = phases[m] if sign > 0 else np.conj(phases[m])
            for b in range(width):
                target[m, np.uintp(out_start + b)] = phase * source[m, np.uintp(start + b)]


@kernel
def _sum_rings(waves: Array, first_atoms: Array, out: Array, start: int) -> None:
    rows, columns, batch = out.shape
    for ring in range(len(waves)):
        for row in range(rows):
            chirp, source, target = first_atoms[ring, row * columns :], waves[ring, row], out[row]
            if batch == 1:
                column, out_column = source.ravel(), target.ravel()
                for n in range(columns):
                    out_column[n] += chirp[n] * column[n]
                continue
            for n in range(columns):
                factor = chirp[n]
                for b in range(source.shape[1]):
                    target[n, np.uintp(start + b)] += factor * source[n, b]


@kernel
def _dechirp(y: Array, start: int, first_atoms: Array, out: Array) -> None:
    rows, columns, batch = y.shape
    for ring in range(len(out)):
        for row in range(rows):
            chirp, source, target = first_atoms[ring, row * columns :], y[row], out[ring, row]
            if batch == 1:
                column, out_column = source.ravel(), target.ravel()
                for n in range(columns):
                    out_column[n] = np.conj(chirp[n]) * column[n]
                continue
            for n in range(columns):
                factor = np.conj(chirp[n])
                for b in range(target.shape[1]):
                    target[n, b] = factor * source[n, np.uintp(start + b)]
