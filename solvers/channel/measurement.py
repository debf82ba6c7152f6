"""The measurements of the two links, and the common linear model through which estimators read them."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import block_diag

from fresnelops.operators import Aperture, Diagonal, Operator, PhaseCodes, SelectedColumns, as_operator
from fresnelops.operators.aperture import subarray_runs
from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import DENSE_ENTRIES
from fresnelops.operators.posterior import inverse_cholesky

from . import validation

_aperture = lru_cache(maxsize=4)(Aperture)  # the trials of a sweep share theirs, with its positions


@dataclass(frozen=True, kw_only=True, eq=False)
class Measurement:
    """The base class of both links. Estimators read both as `observations[f] = cube[f] @ sensing.T + white noise`.

    `observations` is subcarriers × BS antennas × pilots and the channel cube is subcarriers × BS antennas × elements;
    an axis that a link lacks has length one.

    Attributes:
        y: The observations.
        carrier_hz: The carrier frequency.
        spacing_m: The element spacing, by default half a wavelength; or a pair, in the order of `array_shape`.
        positions_m: Elements × (horizontal, vertical[, toward the front]) from any origin, in place of `array_shape`
            and `spacing_m`. Ranges and phases then refer to the centre of their bounding box.
        subcarrier_hz: The absolute frequency along the last axis of `y`, for a wideband link.
        array_shape: (rows, columns) of a planar aperture; a line by default.
        element_order: "C" where elements are numbered row by row, and "F" for MATLAB's column by column.
        subarrays: The subarrays at whose borders visibility is likely to change: their number, or (rows, columns).
        min_range_m: The smallest possible range of a source. It only makes `gridless` faster. The methods with a
            fixed grid cover ranges down to this one, or by default down to the Fresnel distance.
        noise_variance: The noise power of one complex sample, linear. It is estimated if it is not given.
    """

    link: ClassVar[str]
    pilots_name: ClassVar[str]

    y: Array
    carrier_hz: float
    spacing_m: float | tuple[float, float] | None = None
    positions_m: Array | None = None
    subcarrier_hz: Array | None = None
    array_shape: tuple[int, int] | None = None
    element_order: str = "C"
    subarrays: int | tuple[int, int] | None = None
    min_range_m: float | None = None
    noise_variance: float | None = None

    def __new__(cls, *_: Any, **given: Any) -> Self:
        for name in given.keys() - cls.__dataclass_fields__.keys():
            hint = validation.did_you_mean(name, (field.name for field in fields(cls)))
            raise TypeError(f"{cls.__name__} takes no {name!r}; {hint}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, value in validation.cleaned(self).items():
            object.__setattr__(self, name, value)
        validation.check_sizes(self)

    @cached_property
    def pilots(self) -> Operator:
        """The RIS phases or the combiner, elements × pilots."""
        pilots = getattr(self, self.pilots_name)
        return Diagonal(np.ones(len(self.y), np.float32)) if pilots is None else as_operator(pilots)

    @cached_property
    def sensing(self) -> Operator:
        """Pilots × elements: maps a row of the channel to its `observations`, after any noise whitening."""
        raise NotImplementedError

    @cached_property
    def observations(self) -> Array:
        """`y` as subcarriers × BS antennas × pilots in complex128, after any noise whitening."""
        return self.to_cube(self.y)

    @cached_property
    def aperture(self) -> Aperture:
        """The RIS or the array, with its axes in the order in which elements are stored."""
        if self.positions_m is not None:
            return Aperture.from_positions(self.positions_m, self.carrier_hz, reach=2 if self.link == "ris" else 1)
        shape = self._as_stored(self.array_shape) or self.pilots.shape[0]
        return _aperture(shape, self.carrier_hz, self._as_stored(self.spacing_m))

    @cached_property
    def bs_aperture(self) -> Aperture:
        """The base station of a cascade; a single element on the array link."""
        return _aperture(1, self.carrier_hz)

    @cached_property
    def frequencies_hz(self) -> Array:
        """The subcarriers, or the carrier alone."""
        return np.array([self.carrier_hz]) if self.subcarrier_hz is None else self.subcarrier_hz

    @cached_property
    def subarray_labels(self) -> Array | None:
        """The subarray of each element, where `subarrays` is given."""
        return None if self.subarrays is None else self.aperture.subarray_labels(self._as_stored(self.subarrays))

    @property
    def nearest_range_m(self) -> float:
        return self.min_range_m or self.aperture.fresnel_distance_m

    @property
    def channel_shape(self) -> tuple[int, ...]:
        axis = self._pilot_axis
        return (*self.y.shape[:axis], self.aperture.elements, *self.y.shape[axis + 1 :])

    @property
    def pilots_per_slot(self) -> int:
        """How many consecutive pilots share their noise, and so are kept or left out together."""
        return 1

    def to_cube(self, values: Array) -> Array:
        """Reshape an array like `y` or the channel to subcarriers × BS antennas × (pilots or elements)."""
        stacked = values.reshape(self.bs_aperture.elements, -1, len(self.frequencies_hz))
        return np.ascontiguousarray(stacked.transpose(2, 0, 1), dtype=complex)

    def from_cube(self, cube: Array) -> Array:
        """Reshape a channel cube to `channel_shape`, in the precision of `y`."""
        dtype = np.promote_types(self.y.dtype, np.complex64)
        return cube.transpose(1, 2, 0).reshape(self.channel_shape).astype(dtype, copy=False)

    def observe(self, cube: Array) -> Array:
        """The noiseless `observations` of a channel cube, or of any stack of rows over the elements."""
        return self.sensing.matmat(cube.reshape(-1, cube.shape[-1]).T).T.reshape(*cube.shape[:-1], -1)

    def observe_subarrays(self, waves: Array, labels: Array) -> Array:
        """What each subarray of a line adds to the observation of each column of `waves`: P × waves × subarrays."""
        return self.sensing._partial_products(waves, subarray_runs(labels))

    def with_pilots(self, kept: Array) -> Self:
        """A copy of the measurement with only the pilots whose indices are in `kept`."""
        pilots = getattr(self, self.pilots_name)
        pilots = pilots[:, kept] if isinstance(pilots, np.ndarray) else SelectedColumns(self.pilots, kept)
        changes: dict[str, Any] = {self.pilots_name: pilots}
        if isinstance(self, RisMeasurement) and self.phase_bits is None:  # the columns that are kept may be all 0 or 1
            changes["phase_bits"] = validation.phase_bits_of_coefficients(pilots)
        return replace(self, y=self.y.take(kept, axis=self._pilot_axis), **changes)

    @property
    def unwhitened(self) -> Operator:
        """Pilots × elements: maps a row of the channel to its entries of `y`, without noise whitening."""
        return self.sensing if self.link == "ris" else self.pilots.H

    def with_observations(self, cube: Array) -> Self:
        """The measurement with another `y`, given as subcarriers × BS antennas × pilots."""
        values = cube.transpose(1, 2, 0).reshape(self.y.shape)
        return replace(self, y=values.astype(np.promote_types(self.y.dtype, np.complex64)))

    def turned(self, phases: Array) -> Self:
        """A copy in which the observations of pilot p are multiplied by exp(j · phases[p])."""
        turns = np.exp(1j * phases).reshape(-1, *[1] * (self.y.ndim - self._pilot_axis - 1))
        return replace(self, y=self.y * turns.astype(np.promote_types(self.y.dtype, np.complex64)))

    @property
    def _pilot_axis(self) -> int:
        return int(self.link == "ris")

    def _as_stored(self, shape: Any) -> Any:
        return shape[::-1] if self.element_order == "F" and isinstance(shape, tuple) else shape


@dataclass(frozen=True, kw_only=True, eq=False)
class RisMeasurement(Measurement):
    """The cascade user → RIS → base station: y = channel @ ris_phases + noise, with channel = H diag(h_u).

    `y` is M × P (× F) and the channel M × N (× F). With one antenna, `y` may lack its first axis, and the
    channel is still 1 × N (× F).

    Attributes:
        ris_phases: N × P reflection coefficients, as a matrix or an operator.
        phase_bits: With b from 1 to 16, `ris_phases` holds integer codes c, which stand for exp(j2π c / 2^b). With 0,
            it holds coefficients. It is required if `ris_phases` holds only non-negative whole numbers, unless no
            pilot turns on more than one element, or they are zeros and ones of a complex type.
        ris_states: The measured coefficient of each code, 2^b (× F), which replaces the ideal one.
        bs_position_m: (horizontal, vertical, toward the front) of the base station, from the surface's centre or from
            the origin of `positions_m`; a pair has no vertical. With it, paths get the user's direction and range.
        bs_shape: (rows, columns) of a planar base station, numbered as `element_order` says.
        bs_spacing_m: The base station's element spacing, by default half a wavelength; or a pair.
        bs_positions_m: The base station's antenna positions in its own axes, in the form of `positions_m`. They
            replace `bs_shape` and `bs_spacing_m`.
    """

    link = "ris"
    pilots_name = "ris_phases"

    ris_phases: Any
    phase_bits: int | None = None
    bs_shape: tuple[int, int] | None = None
    bs_spacing_m: float | tuple[float, float] | None = None
    bs_positions_m: Array | None = None
    ris_states: Array | None = None
    bs_position_m: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bs_offset_m is not None and np.linalg.norm(self.bs_offset_m) < self.aperture.wavelength_m:
            raise ValueError("bs_position_m is the centre of the surface; give where the base station is, in metres")

    @cached_property
    def bs_offset_m(self) -> Array | None:
        """`bs_position_m` from the centre of the surface."""
        positions = getattr(self, "positions_m", None)
        if self.bs_position_m is None or positions is None:
            return self.bs_position_m
        centre = (positions.min(axis=0) + positions.max(axis=0)) / 2
        return self.bs_position_m - np.pad(centre, (0, 3 - len(centre)))

    @cached_property
    def pilots(self) -> Operator:
        """The coefficients, elements × pilots. Frequency-dependent states are taken nearest to the carrier."""
        states = self.ris_states
        if states is not None and states.ndim == 2:
            states = states[:, abs(self.frequencies_hz - self.carrier_hz).argmin()]
        return (
            PhaseCodes(self.ris_phases, self.phase_bits, states=states)
            if self.phase_bits
            else as_operator(self.ris_phases)
        )

    @property
    def states_vary(self) -> bool:
        """Whether `ris_states` depends on the subcarrier."""
        return self.ris_states is not None and self.ris_states.ndim == 2

    @cached_property
    def sensing(self) -> Operator:
        if self.states_vary:
            raise ValueError("with ris_states that change over the band, run a method through estimate()")
        return self.pilots.T

    def observe(self, cube: Array) -> Array:
        if self.ris_states is None or not self.states_vary:
            return super().observe(cube)
        # The states are a sum of a few products of a value for each code and one for each subcarrier.
        by_code, values, by_subcarrier = np.linalg.svd(self.ris_states, full_matrices=False)
        rows, total = cube.reshape(-1, cube.shape[-1]).T, np.zeros((*cube.shape[:2], self.pilots.shape[1]), complex)
        for i in np.flatnonzero(values > 1e-12 * values[0]):
            codes = PhaseCodes(self.ris_phases, self.phase_bits or 1, states=by_code[:, i] * values[i])
            total += by_subcarrier[i, :, None, None] * codes.T.matmat(rows).T.reshape(total.shape)
        return total

    @cached_property
    def bs_aperture(self) -> Aperture:
        if self.bs_positions_m is not None:
            return Aperture.from_positions(self.bs_positions_m, self.carrier_hz)
        shape = self._as_stored(self.bs_shape) or len(self.y)
        return _aperture(shape, self.carrier_hz, self._as_stored(self.bs_spacing_m))


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayMeasurement(Measurement):
    """A large array behind an analog combiner: y = combiner.conj().T @ channel + noise.

    `y` is T (× F) and the channel N (× F).

    Attributes:
        combiner: N × T, as a matrix or an operator. A digital array has none, and its `y` is channel + noise.
        rf_chains: The number of outputs in one time slot. If it is given, noise is added at the antennas
            (`noise_variance` is per antenna) and passes through the combiner. Otherwise it is white in `y`.
    """

    link = "array"
    pilots_name = "combiner"

    combiner: Any = None
    rf_chains: int | None = None

    @property
    def pilots_per_slot(self) -> int:
        return self.rf_chains or 1

    @cached_property
    def sensing(self) -> Operator:
        if self.rf_chains is None:
            return self.pilots.H
        return (as_operator(self._whitener) @ self.pilots.H).stored(DENSE_ENTRIES // 8)

    @cached_property
    def observations(self) -> Array:
        cube = self.to_cube(self.y)
        return cube if self.rf_chains is None else cube @ self._whitener.T

    @cached_property
    def _whitener(self) -> Array:
        outputs = np.arange(self.pilots.shape[1])
        slots = np.split(outputs, outputs[self.pilots_per_slot :: self.pilots_per_slot])
        return block_diag(*(inverse_cholesky(self.pilots.gram(slot).astype(complex)) for slot in slots))
