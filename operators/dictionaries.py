"""Dictionaries of array responses: far-field and polar grids by FFT, and any wavefronts on the fly."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import fft
from scipy.constants import speed_of_light

from .aperture import Aperture
from .arrays import Array
from .base import Operator, Tiled
from .budget import TILE_ENTRIES, tiles
from .elementary import Diagonal, ReplacedColumns
from .jit import kernel
from .rings import covering_rings
from .waves import ANGLE, ANGLES, CURVATURE, VERTICAL_ANGLE, chirps, path_lengths, phasors, responses

Parameter = Literal["angle", "vertical_angle", "curvature"]
_PARAMETERS = {"angle": ANGLE, "vertical_angle": VERTICAL_ANGLE, "curvature": CURVATURE}
_CACHED_ENTRIES = 1 << 14  # rings are transformed in groups that stay in the processor's cache


def _parameter_column(parameter: str) -> int:
    if parameter not in _PARAMETERS:
        raise ValueError(f"an atom has no parameter {parameter!r}; choose from {', '.join(_PARAMETERS)}")
    return _PARAMETERS[parameter]


def _complex_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    if np.dtype(dtype).char not in "FD":
        raise ValueError(f"a dictionary is complex64 or complex128, and got {np.dtype(dtype)}")
    return np.dtype(dtype)


class WaveDictionary(Tiled):
    """One column per wavefront (count × 5, see `waves`), computed whenever a product needs it.

    Columns are exact spherical waves, or their Fresnel approximation without `exact`, at `frequency_hz` (by default
    the carrier). With `derivative_by` they are the derivatives by that parameter. A product costs O(elements × count)
    and stores one tile.
    """

    def __init__(
        self,
        aperture: Aperture,
        wavefronts: ArrayLike,
        *,
        exact: bool = True,
        frequency_hz: float | None = None,
        derivative_by: Parameter | None = None,
        dtype: DTypeLike = np.complex128,
    ) -> None:
        self.aperture, self.wavefronts, self.exact = aperture, np.asarray(wavefronts, dtype=float), exact
        if self.wavefronts.ndim != 2 or self.wavefronts.shape[1] != 5:
            raise ValueError(f"wavefronts are count × 5, as from `point_sources`, and got {self.wavefronts.shape}")
        self.frequency_hz = frequency_hz or aperture.carrier_hz
        self._by = np.array([_parameter_column(derivative_by)] if derivative_by else [], dtype=np.intp)
        self.unit_modulus = derivative_by is None
        super().__init__((aperture.elements, len(self.wavefronts)), _complex_dtype(dtype))

    def derivative(self, parameter: Parameter) -> WaveDictionary:
        """Each column's derivative by its own `parameter`, with the bearing held."""
        options: dict[str, Any] = {"exact": self.exact, "frequency_hz": self.frequency_hz, "dtype": self.dtype}
        return WaveDictionary(self.aperture, self.wavefronts, derivative_by=parameter, **options)

    def _entries(self, wavefronts: Array, rows: slice, dtype: np.dtype[Any]) -> Array:
        lengths, gradients = path_lengths(self.aperture, wavefronts, self._by, exact=self.exact, elements=rows)
        cycles_per_m = self.frequency_hz / self.aperture.carrier_hz / self.aperture.wavelength_m
        entries = phasors(lengths, cycles_per_m, dtype)
        if len(self._by):
            entries *= -2j * np.pi * cycles_per_m * gradients[:, 0]
        return entries.T

    def _rows(self, rows: slice, dtype: np.dtype[Any]) -> Array:
        return self._entries(self.wavefronts, rows, dtype)

    def columns(self, indices: ArrayLike) -> Array:
        return self._entries(self.wavefronts[np.asarray(indices, dtype=np.intp)], slice(None), self.dtype)


class PolarDictionary(Operator):
    """Q: unit-modulus chirps on a grid of angles, ring by ring. Shape N × (angles · rings).

    On a line, with x measured from the centre, the atom of ring s at angle ϑ is exp(j2π/λ · (x ϑ − x² cₛ/2)). Its
    curvature cₛ = (1 − ϑ²)/r = s/Z is the same all round the ring (`Aperture.first_ring_m` is Z). With A =
    `oversampling` · N angles, ϑₘ = (2m + 1 − A)/A times λ/2d. A plane has that grid along both axes, row by row.

    `rings` is a count, or untilted wavefronts (rings × 5) whose exact bends are used: see `covering`. A ring is a
    chirp times a DFT, so a product costs O(rings · A log A).
    """

    unit_modulus = True

    def __init__(
        self,
        elements: int | Aperture,
        *,
        carrier_hz: float | None = None,
        rings: int | Array = 2,
        oversampling: int = 1,
        dtype: DTypeLike = np.complex128,
    ) -> None:
        if isinstance(elements, Aperture) and carrier_hz in (None, elements.carrier_hz):
            self.aperture = elements
        elif isinstance(elements, Aperture) or carrier_hz is None:
            raise ValueError("give either an Aperture, which holds the carrier, or an element count and carrier_hz")
        else:
            self.aperture = Aperture(elements, carrier_hz)
        self.exact = isinstance(rings, np.ndarray)
        self.rings = (
            rings if isinstance(rings, np.ndarray) else chirps(0, np.arange(rings) / self.aperture.first_ring_m)
        )
        if not len(self.rings) or oversampling < 1:
            raise ValueError(f"rings and oversampling must be at least 1, and are {rings} and {oversampling}")
        self.oversampling, self.frequency_hz = oversampling, self.aperture.carrier_hz
        rows, columns = self.aperture.shape
        self.grid_shape = (rows * oversampling if self.aperture.planar else 1, columns * oversampling)
        self.angles = self.grid_shape[0] * self.grid_shape[1]
        self._tables: dict[np.dtype[Any], tuple[Array | None, Array]] = {}
        self._zooms: dict[tuple[int, bool], Any] = {}
        super().__init__((self.aperture.elements, self.angles * len(self.rings)), _complex_dtype(dtype))

    @classmethod
    def covering(
        cls, aperture: Aperture, min_range_m: float, *, oversampling: int = 1, dtype: DTypeLike = np.complex128
    ) -> PolarDictionary:
        """With rings for every source beyond `min_range_m`: the cross term on a plane, the cubic term close by."""
        return cls(aperture, rings=covering_rings(aperture, min_range_m), oversampling=oversampling, dtype=dtype)

    def at_frequency(self, frequency_hz: float) -> PolarDictionary:
        """The same wavefronts at another subcarrier. Beam squint turns each DFT into a chirp-z transform."""
        shifted = copy(self)
        shifted.frequency_hz, shifted._tables, shifted._zooms = frequency_hz, {}, {}
        return shifted

    def wavefronts(self, indices: ArrayLike) -> Array:
        """The wavefronts (count × 5) of these atoms."""
        ring, cell = np.divmod(np.asarray(indices, dtype=np.intp), self.angles)
        wavefronts = self.rings[ring]
        wavefronts[:, ANGLES] = self._grid_angles(cell)
        return wavefronts

    def off_grid(self, angle: ArrayLike = 0.0, curvature: ArrayLike = 0.0, vertical_angle: ArrayLike = 0.0) -> Operator:
        """Q(Δφ̄, Δr̄) of (17), from one offset per atom. Atoms that stay on the grid stay in the FFT."""
        moved, atoms = self._moved(angle, curvature, vertical_angle)
        return ReplacedColumns(self, moved, atoms)

    def derivative(
        self, parameter: Parameter, angle: ArrayLike = 0.0, curvature: ArrayLike = 0.0, vertical_angle: ArrayLike = 0.0
    ) -> Operator:
        """Each atom's derivative by its own `parameter`, on the grid or at these offsets."""
        column = np.array([_parameter_column(parameter)])
        if self.exact and parameter == "curvature":  # the only derivative that differs from ring to ring
            wavefronts = self.wavefronts(np.arange(self.shape[1])) + chirps(angle, curvature, vertical_angle)
            return self._atoms(wavefronts).derivative(parameter)
        gradient = path_lengths(self.aperture, chirps(0.0), column, exact=False)[1][0, 0]
        slope = (-2j * np.pi * self.frequency_hz / speed_of_light * gradient).astype(self.dtype)
        return Diagonal(slope) @ self.off_grid(angle, curvature, vertical_angle)

    def matches(self, y: Array) -> Iterator[tuple[slice, Array]]:
        """Qᴴ Y a few rings at a time, as (rings, rings × angles × batch), for searches that need not store it all."""
        y = self._operand(y, self.shape[0])
        for rings in tiles(len(self.rings), self.angles * y.shape[1], _CACHED_ENTRIES):
            out = np.empty((rings.stop - rings.start, self.angles, y.shape[1]), y.dtype)
            yield rings, self._match(rings, np.ascontiguousarray(y), out)

    def columns(self, indices: ArrayLike) -> Array:
        return self._responses(self.wavefronts(indices), self.dtype).T

    def unitary_scale(self) -> float | None:
        return float(np.sqrt(self.shape[0])) if self.shape[0] == self.shape[1] and not self._squinted else None

    def _moved(self, *offsets: ArrayLike) -> tuple[Array, Operator]:
        if any(np.shape(offset) not in ((), (self.shape[1],)) for offset in offsets):
            raise ValueError(f"an offset is one number or one per atom ({self.shape[1]})")
        shifts = np.broadcast_to(chirps(*offsets), (self.shape[1], 5))
        moved = np.flatnonzero(shifts.any(axis=1))
        return moved, self._atoms(self.wavefronts(moved) + shifts[moved]).stored(TILE_ENTRIES)

    def _atoms(self, wavefronts: Array) -> WaveDictionary:
        return WaveDictionary(
            self.aperture, wavefronts, exact=self.exact, frequency_hz=self.frequency_hz, dtype=self.dtype
        )

    def _responses(self, wavefronts: Array, dtype: np.dtype[Any]) -> Array:
        return responses(self.aperture, wavefronts, exact=self.exact, frequency_hz=self.frequency_hz, dtype=dtype)

    @property
    def _squinted(self) -> bool:
        return self.frequency_hz != self.aperture.carrier_hz

    def _transform(self, values: Array, to_angles: bool) -> Array:
        for axis in self._axes:
            if not self._squinted:
                along_axis, norm = (fft.fft, "backward") if to_angles else (fft.ifft, "forward")
                values = along_axis(values, axis=axis, norm=norm, overwrite_x=True)
                continue
            if (axis, to_angles) not in self._zooms:
                from scipy.signal import ZoomFFT

                side, angles = self.aperture.shape[axis - 1], self.grid_shape[axis - 1]
                step = self.frequency_hz / self.aperture.carrier_hz / angles * (1 if to_angles else -1)
                count = angles if to_angles else side
                self._zooms[axis, to_angles] = ZoomFFT(values.shape[axis], (0, step * count), count, fs=1)
            values = np.ascontiguousarray(self._zooms[axis, to_angles](values, axis=axis), dtype=values.dtype)
        return values

    def _grid_angles(self, cells: Array) -> Array:
        rows, columns = self.grid_shape
        row, column = np.divmod(cells, columns)
        angles = np.empty((len(cells), 2))
        angles[:, 0], angles[:, 1] = (2 * column + 1 - columns) / columns, (2 * row + 1 - rows) / rows
        return angles * (self.aperture.angle_period / 2)

    @cached_property
    def _axes(self) -> tuple[int, ...]:
        return (1, 2) if self.aperture.planar else (2,)

    def _factors(self, rings: slice, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        """Atom (s, m) is the ring's first atom, times DFT column m, times a phase that puts its zero at the centre."""

        def first_atoms(rings: slice) -> Array:
            first = self.wavefronts(np.arange(len(self.rings))[rings] * self.angles)
            return self._responses(first, dtype)

        if dtype not in self._tables:
            tilts = self._grid_angles(np.arange(self.angles))
            corner = self.aperture.positions_m[:, 0]
            centring = phasors((tilts[0] - tilts) @ corner, self.frequency_hz / speed_of_light, dtype)
            fits = len(self.rings) * self.shape[0] <= 4 * TILE_ENTRIES
            self._tables[dtype] = first_atoms(slice(None)) if fits else None, centring
        stored, centring = self._tables[dtype]
        return first_atoms(rings) if stored is None else stored[rings], centring

    def _forward(self, x: Array) -> Array:
        batch, (rows, columns) = x.shape[1], self.aperture.shape
        x = np.ascontiguousarray(x).reshape(len(self.rings), self.angles, batch)
        y = np.zeros((rows, columns, batch), x.dtype)
        for rings in tiles(len(self.rings), self.angles * batch, _CACHED_ENTRIES):
            first, centring = self._factors(rings, x.dtype)
            spectra = np.empty((len(first), *self.grid_shape, batch), x.dtype)
            _scale_rows(x[rings], centring, spectra.reshape(x[rings].shape))
            _sum_rings(self._transform(spectra, False), first, y)
        return y.reshape(self.shape[0], batch)

    def _backward(self, y: Array) -> Array:
        y = np.ascontiguousarray(y)
        x = np.empty((len(self.rings), self.angles, y.shape[1]), y.dtype)
        for rings in tiles(len(self.rings), self.angles * y.shape[1], _CACHED_ENTRIES):
            self._match(rings, y, x[rings])
        return x.reshape(self.shape[1], y.shape[1])

    def _match(self, rings: slice, y: Array, out: Array) -> Array:
        first, centring = self._factors(rings, y.dtype)
        padded = (np.zeros if self.oversampling > 1 else np.empty)((len(first), *self.grid_shape, y.shape[1]), y.dtype)
        _dechirp(y.reshape(*self.aperture.shape, y.shape[1]), first, padded)
        _scale_rows(self._transform(padded, True).reshape(out.shape), centring.conj(), out)
        return out


class FarFieldDictionary(Operator):
    """F with entries exp(−jπ n θₘ), n from 0, on the grid θₘ = (2m + 1 − A)/A with A = `oversampling` · N.

    This is the paper's far-field convention: the source of column m lies at direction cosine −θₘ λ/2d, which
    `wavefronts` reports. On a plane F is the Kronecker product of the two axes' matrices. O(A log A) a product.
    """

    unit_modulus = True

    def __init__(self, elements: int | Aperture, *, oversampling: int = 1, dtype: DTypeLike = np.complex128) -> None:
        # The entries do not depend on the carrier, so any will do for a bare count.
        self.aperture = elements if isinstance(elements, Aperture) else Aperture(elements, 1e9)
        self._centred = PolarDictionary(self.aperture, rings=1, oversampling=oversampling, dtype=dtype)
        self._from_corner = self._corner_phases(self.wavefronts(np.arange(self._centred.shape[1])))
        super().__init__(self._centred.shape, dtype)

    def at_frequency(self, frequency_hz: float) -> FarFieldDictionary:
        """The same plane waves at another subcarrier f, with entries exp(−jπ n θₘ f/f_c)."""
        shifted = copy(self)
        shifted._centred = self._centred.at_frequency(frequency_hz)
        shifted._from_corner = shifted._corner_phases(self.wavefronts(np.arange(self.shape[1])))
        return shifted

    def wavefronts(self, indices: ArrayLike) -> Array:
        """The plane waves (count × 5) that these columns equal, but for a constant phase."""
        return -self._centred.wavefronts(indices) + 0.0

    def off_grid(self, offsets: ArrayLike = 0.0, vertical_offsets: ArrayLike = 0.0) -> Operator:
        """F(Δθ) of (17), with entries exp(−jπ n (θₘ + Δθₘ)), from one offset per column."""
        scale = self.aperture.angle_period / 2
        shifts = scale * np.asarray(offsets), 0.0, scale * np.asarray(vertical_offsets)
        centred = self._centred.off_grid(*shifts).conj()
        moved = self.wavefronts(np.arange(self.shape[1])) - chirps(*shifts)
        return centred @ Diagonal(self._corner_phases(moved).astype(self.dtype))

    def derivative(
        self, offsets: ArrayLike = 0.0, vertical_offsets: ArrayLike = 0.0, vertical: bool = False
    ) -> Operator:
        """Each column's derivative by its own θ, or by its vertical θ, on the grid or at these offsets."""
        position = self.aperture.positions_m[int(vertical)]
        slope = -1j * np.pi * (position - position[0]) / self.aperture.spacing_m
        slope *= self._centred.frequency_hz / self.aperture.carrier_hz
        return Diagonal(slope.astype(self.dtype)) @ self.off_grid(offsets, vertical_offsets)

    def columns(self, indices: ArrayLike) -> Array:
        phases = self._from_corner[np.asarray(indices, dtype=np.intp)].astype(self.dtype)
        return self._centred.columns(indices).conj() * phases

    def unitary_scale(self) -> float | None:
        return self._centred.unitary_scale()

    def _corner_phases(self, wavefronts: Array) -> Array:
        return phasors(
            wavefronts[:, ANGLES] @ self.aperture.positions_m[:, 0], self._centred.frequency_hz / speed_of_light
        )

    def _forward(self, x: Array) -> Array:
        return self._centred._forward((self._from_corner.astype(x.dtype)[:, None] * x).conj()).conj()

    def _backward(self, y: Array) -> Array:
        return (self._from_corner.astype(y.dtype)[:, None] * self._centred._backward(y.conj())).conj()


@kernel
def _scale_rows(values: Array, factors: Array, out: Array) -> None:
    for ring in range(values.shape[0]):
        for m in range(values.shape[1]):
            factor, source, target = factors[m], values[ring, m], out[ring, m]
            for b in range(len(source)):
                target[b] = factor * source[b]


@kernel
def _sum_rings(waves: Array, ring_chirps: Array, out: Array) -> None:
    rows, columns, batch = out.shape
    for ring in range(len(waves)):
        for row in range(rows):
            for column in range(columns):
                chirp = ring_chirps[ring, row * columns + column]
                source, target = waves[ring, row, column], out[row, column]
                for b in range(batch):
                    target[b] += chirp * source[b]


@kernel
def _dechirp(y: Array, ring_chirps: Array, out: Array) -> None:
    rows, columns, batch = y.shape
    for ring in range(len(out)):
        for row in range(rows):
            for column in range(columns):
                chirp = np.conj(ring_chirps[ring, row * columns + column])
                source, target = y[row, column], out[ring, row, column]
                for b in range(batch):
                    target[b] = chirp * source[b]
