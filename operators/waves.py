"""Spherical wavefronts on an aperture, their steering vectors, and their derivatives.

A wavefront is a row of five numbers:

    ANGLE, VERTICAL_ANGLE       the tilt s: the slope of the phase, as direction cosines along the two axes
    CURVATURE                   c in 1/m, which is (1 − ϑ²)/r on a line, for angle ϑ and range r
    BEARING, VERTICAL_BEARING   the direction e of the source, which shapes the nonlinear part of the phase

The path to the element at x is longer than the path to the centre by −s·x + (|r e − x| − r + e·x). The term in brackets
is called the bend. The steering vector is exp(−j2π length/λ).

A point source has s = e. On a cascade the second hop adds to the tilt but not to the bend, so s and e are stored
separately. Curvature is used instead of range because the data determine it directly, and because it is finite in the
far field. On a wideband link a sixth number follows: the DELAY in seconds.

On a curved aperture x has a third coordinate, toward the front. Along it both s and e are √(1 − |e|²), since sources
lie in front.
"""

from math import factorial

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.constants import speed_of_light

from .aperture import Aperture
from .arrays import Array
from .jit import kernel
from .threads import in_shares, shares, threaded_map

ANGLE, VERTICAL_ANGLE, CURVATURE, BEARING, VERTICAL_BEARING, DELAY = range(6)
ANGLES, BEARINGS = slice(0, 2), slice(3, 5)
TURNING = 5  # add it to an angle's index in a list of parameters to move the bearing too, as for a point source
NO_PARAMETERS = np.zeros(0, dtype=np.intp)

_RUN = 512  # elements processed at a time, so that their path lengths stay in the L1 cache
_ENDFIRE = 0.9999  # the largest bearing: at 1 the curvature on a line is zero for every range
_GRAZING = 1e-4  # the least square of a direction cosine toward the front, whose derivative is infinite at 0
_SINE = tuple((-1) ** order / factorial(2 * order + 1) for order in reversed(range(8)))
_COSINE = tuple((-1) ** order / factorial(2 * order) for order in reversed(range(9)))


def as_wavefronts(wavefronts: ArrayLike) -> Array:
    """A copy of `wavefronts` in the layout that the kernels read."""
    wavefronts = np.array(wavefronts, dtype=float, order="C")
    if wavefronts.ndim != 2 or wavefronts.shape[1] != 5:
        raise ValueError(f"wavefronts must be count × 5, as from `point_sources`, and got shape {wavefronts.shape}")
    return wavefronts


def within_horizon(directions: Array) -> Array:
    """Directions (… × 2), scaled to lie just inside the unit circle if they are on or outside it."""
    length = np.hypot(directions[..., 0], directions[..., 1])
    return directions * (_ENDFIRE / np.maximum(length, _ENDFIRE))[..., None]


def depth_tilts(wavefronts: Array) -> Array:
    """The direction cosine toward the front."""
    return np.sqrt(np.maximum(1 - np.vecdot(wavefronts[..., BEARINGS], wavefronts[..., BEARINGS]), _GRAZING))


def chirps(angle: ArrayLike, curvature: ArrayLike = 0.0, vertical_angle: ArrayLike = 0.0) -> Array:
    """Wavefronts (count × 5) with these direction cosines and curvatures (1/m), and zero bearing.

    They are plane waves if the curvature is zero, and otherwise the atoms of a polar dictionary.
    """
    wavefronts = np.zeros((np.broadcast(angle, curvature, vertical_angle).size, 5))
    wavefronts[:, ANGLE], wavefronts[:, VERTICAL_ANGLE], wavefronts[:, CURVATURE] = angle, vertical_angle, curvature
    return wavefronts


def point_sources(aperture: Aperture, angle: ArrayLike, range_m: ArrayLike, vertical_angle: ArrayLike = 0.0) -> Array:
    """Wavefronts (count × 5) of point sources at these direction cosines and ranges from the aperture's centre.

    `angle`, `range_m` and `vertical_angle` are numbers or vectors of one length. An infinite range is a plane wave.
    """
    wavefronts = chirps(angle, 1 / np.asarray(range_m, dtype=float), vertical_angle)
    wavefronts[:, BEARINGS] = within_horizon(wavefronts[:, ANGLES])
    wavefronts[:, CURVATURE] *= foreshortening(aperture, wavefronts)
    return wavefronts


def foreshortening(aperture: Aperture, wavefronts: Array) -> Array:
    """The factor that converts 1/range to curvature, which is 1 − ϑ² on a line."""
    return 1 - wavefronts[..., BEARINGS] ** 2 @ aperture.axis_weights


def recentred(aperture: Aperture, wavefronts: Array, onto: Aperture, offsets_m: Array) -> tuple[Array, Array]:
    """The same waves (count × 5) as seen by the aperture `onto`, centred at `offsets_m` (count × 2) from `aperture`.

    It also returns how much longer each path is to the new centre than to the old one, in metres.
    """
    tilts, bearings = wavefronts[:, ANGLES], wavefronts[:, BEARINGS]
    inverse_range = wavefronts[:, CURVATURE] / foreshortening(aperture, wavefronts)
    projection = np.vecdot(bearings, offsets_m)
    along, across = 1 - inverse_range * projection, np.vecdot(offsets_m, offsets_m) - projection**2
    distance = np.sqrt(along**2 + inverse_range**2 * across)  # in units of the range
    moved = np.empty((len(wavefronts), 5))
    moved[:, BEARINGS] = within_horizon((bearings - inverse_range[:, None] * offsets_m) / distance[:, None])
    moved[:, ANGLES] = tilts - bearings + moved[:, BEARINGS]
    moved[:, CURVATURE] = inverse_range / distance * foreshortening(onto, moved)
    return moved, inverse_range * across / (along + distance + 1e-300) - np.vecdot(tilts, offsets_m)


def responses(
    aperture: Aperture,
    wavefronts: Array,
    *,
    exact: bool = True,
    frequency_hz: float | None = None,
    elements: slice | Array = slice(None),
    dtype: DTypeLike = np.complex128,
) -> Array:
    """Steering vectors exp(−j2π length/λ), wavefronts × elements, with zero phase at the aperture's centre.

    It costs O(1) per entry.

    Args:
        aperture: The element positions.
        wavefronts: Count × 5, from `point_sources` or `chirps`.
        exact: Use exact distances. If false, use the Fresnel approximation about the centre.
        frequency_hz: The frequency, by default the carrier.
        elements: The elements to compute, by default all.
        dtype: complex128 or complex64.
    """
    lengths, _ = path_lengths(aperture, wavefronts, NO_PARAMETERS, exact=exact, elements=elements)
    return phasors(lengths, (frequency_hz or aperture.carrier_hz) / speed_of_light, dtype)


def band_responses(aperture: Aperture, waves: Array, cycles_per_m: Array, offsets_hz: Array) -> Array:
    """Waves × F × elements: exp(−j2π (length · cycles_per_m[f] + delay · offsets_hz[f])), for `waves` of count × 6."""
    positions, weights, rows = aperture.positions_m, aperture.axis_weights, len(waves) * len(offsets_hz)
    out = np.empty((len(waves), len(offsets_hz), positions.shape[1]), complex)
    in_shares(_band_responses, positions.shape[1], rows, positions, weights, waves, cycles_per_m, offsets_hz, out)
    return out


def gradient_products(
    aperture: Aperture,
    waves: Array,
    parameters: Array,
    values: Array,
    partners: Array,
    dtype: DTypeLike,
    elements: slice | Array | None = None,
) -> Array:
    """Products of `values`, path-length derivatives and `partners`, from which a fit builds its Jacobian.

    `values` and `partners` are count × F × elements. For each wave, its values and then its values times each
    derivative are multiplied by every partner. The result is F × (waves · (1 + parameters) · partners) × elements.
    """
    positions, weights = aperture.positions_m, aperture.axis_weights
    if elements is not None:
        positions, values, partners = (np.ascontiguousarray(x[..., elements]) for x in (positions, values, partners))
    (count, subcarriers, size), each = values.shape, (1 + len(parameters)) * len(partners)
    out = np.empty((subcarriers, count * each, size), dtype)
    operands = positions, weights, waves, parameters, values, partners, out
    in_shares(_gradient_products, size, subcarriers * count * each, *operands)
    return out


def path_lengths(
    aperture: Aperture,
    wavefronts: Array,
    parameters: Array,
    *,
    exact: bool = True,
    elements: slice | Array = slice(None),
) -> tuple[Array, Array]:
    """Path lengths relative to the centre in metres (wavefronts × elements), and their derivatives.

    `parameters` lists the columns of a wavefront to differentiate by. The derivatives are wavefronts × parameters ×
    elements. Multiply them by −j2π/λ and the steering vector to get the steering vector's derivatives.
    """
    positions = np.ascontiguousarray(aperture.positions_m[:, elements])
    wavefronts, weights = as_wavefronts(wavefronts), aperture.axis_weights
    lengths = np.empty((len(wavefronts), positions.shape[1]))
    gradients = np.empty((len(wavefronts), len(parameters), positions.shape[1]))
    operands = positions, weights, wavefronts, parameters, exact, lengths, gradients
    in_shares(_path_lengths, positions.shape[1], len(wavefronts), *operands)
    return lengths, gradients


def phasors(lengths_m: Array, cycles_per_m: float, dtype: DTypeLike = np.complex128) -> Array:
    """exp(−j2π · lengths · cycles_per_m), to 1e-14 and about ten times as fast as `numpy.exp`."""
    out = np.empty(lengths_m.shape, dtype)
    lengths, flat = lengths_m.ravel(), out.reshape(-1)
    threaded_map(lambda share: _phasors(lengths[share], cycles_per_m, flat[share]), shares(len(flat), 1))
    return out


@kernel
def _coordinates(positions: Array, start: int, stop: int) -> tuple[Array, Array, Array]:
    """Horizontal, vertical and toward the front. A flat aperture has none of the last."""
    depths = positions[len(positions) - 1, start : stop if len(positions) > 2 else start]
    return positions[0, start:stop], positions[1, start:stop], depths


@kernel
def _trace(
    x: Array,
    z: Array,
    y: Array,
    weights: Array,
    wavefront: Array,
    exact: bool,
    length: Array,
    by_inverse_range: Array,
    by_projection: Array,
) -> float:
    """Fill in one wavefront's path lengths and their derivatives by 1/range and by e·x. Return its foreshortening."""
    tilt_x, tilt_z, bearing_x, bearing_z = wavefront[0], wavefront[1], wavefront[3], wavefront[4]
    shortening = 1 - weights[0] * bearing_x**2 - weights[1] * bearing_z**2
    inverse_range = wavefront[CURVATURE] / shortening
    forward = np.sqrt(max(1 - bearing_x**2 - bearing_z**2, _GRAZING))
    for n in range(len(x) - len(y)):  # each kind has its own loop, so that both vectorise
        projection = bearing_x * x[n] + bearing_z * z[n]
        bend, by_inverse_range[n], by_projection[n] = _bend(x[n] ** 2 + z[n] ** 2, projection, inverse_range, exact)
        length[n] = inverse_range * bend - tilt_x * x[n] - tilt_z * z[n]
    for n in range(len(y)):
        projection, square = bearing_x * x[n] + bearing_z * z[n] + forward * y[n], x[n] ** 2 + z[n] ** 2 + y[n] ** 2
        bend, by_inverse_range[n], by_projection[n] = _bend(square, projection, inverse_range, exact)
        length[n] = inverse_range * bend - tilt_x * x[n] - tilt_z * z[n] - forward * y[n]
    return shortening


@kernel
def _bend(square: float, projection: float, inverse_range: float, exact: bool) -> tuple[float, float, float]:
    """The bend's length times the range, and that length's derivatives by 1/range and by the projection."""
    across = square - projection**2
    # Distances in units of the range, arranged so that nothing cancels in the far field.
    along = 1 - inverse_range * projection if exact else 1.0
    distance = np.sqrt(along**2 + inverse_range**2 * across) if exact else 1.0
    bend = across / (along + distance + 1e-300)
    return bend, bend / distance, 1 - 1 / distance if exact else -inverse_range * projection


@kernel
def _gradient(
    x: Array,
    z: Array,
    y: Array,
    weights: Array,
    wavefront: Array,
    shortening: float,
    by_inverse_range: Array,
    by_projection: Array,
    parameter: int,
    out: Array,
) -> None:
    """The lengths' derivative by one column of the wavefront, from what `_trace` gave."""
    vertical = int(parameter in (VERTICAL_ANGLE, VERTICAL_BEARING, VERTICAL_ANGLE + TURNING))
    axis, bearing = z if vertical else x, wavefront[BEARING + vertical]
    tilt = -1.0 if parameter < CURVATURE or parameter >= TURNING else 0.0
    swing = 1.0 if parameter > CURVATURE else 0.0
    bending = 1 / shortening if parameter == CURVATURE else 0.0
    if parameter > CURVATURE:
        bending = 2 * wavefront[CURVATURE] * weights[vertical] * bearing / shortening**2
    for n in range(len(x)):
        out[n] = (tilt + swing * by_projection[n]) * axis[n] + bending * by_inverse_range[n]
    receding = swing * bearing / np.sqrt(max(1 - wavefront[BEARING] ** 2 - wavefront[BEARING + 1] ** 2, _GRAZING))
    for n in range(len(y)):
        out[n] += receding * (1 - by_projection[n]) * y[n]


@kernel
def _path_lengths(
    start: int,
    stop: int,
    positions: Array,
    weights: Array,
    wavefronts: Array,
    parameters: Array,
    exact: bool,
    lengths: Array,
    out: Array,
) -> None:
    x, z, y = _coordinates(positions, start, stop)
    by_inverse_range, by_projection = np.empty(len(x)), np.empty(len(x))
    for i in range(len(wavefronts)):
        shortening = _trace(
            x, z, y, weights, wavefronts[i], exact, lengths[i, start:stop], by_inverse_range, by_projection
        )
        for j in range(len(parameters)):
            gradient = out[i, j, start:stop]
            _gradient(
                x, z, y, weights, wavefronts[i], shortening, by_inverse_range, by_projection, parameters[j], gradient
            )


@kernel
def _gradient_products(
    start: int,
    stop: int,
    positions: Array,
    weights: Array,
    waves: Array,
    parameters: Array,
    values: Array,
    partners: Array,
    out: Array,
) -> None:
    traced, gradients, exact = np.empty((3, _RUN)), np.empty((len(parameters), _RUN)), bool(np.True_)
    for first in range(start, stop, _RUN):
        last = min(first + _RUN, stop)
        x, z, y = _coordinates(positions, first, last)
        for i in range(len(waves)):
            shortening = _trace(x, z, y, weights, waves[i], exact, traced[0], traced[1], traced[2])
            for j in range(len(parameters)):
                _gradient(x, z, y, weights, waves[i], shortening, traced[1], traced[2], parameters[j], gradients[j])
            for f in range(len(out)):
                for partner in range(len(partners)):
                    own = i * (1 + len(parameters)) * len(partners) + partner
                    a, b, product = values[i, f, first:last], partners[partner, f, first:last], out[f, own, first:last]
                    for n in range(len(x)):
                        product[n] = a[n] * b[n]
                    for j in range(len(parameters)):
                        gradient, row = gradients[j], out[f, own + (1 + j) * len(partners), first:last]
                        for n in range(len(x)):
                            row[n] = complex(product[n].real * gradient[n], product[n].imag * gradient[n])


@kernel
def _band_responses(
    start: int,
    stop: int,
    positions: Array,
    weights: Array,
    waves: Array,
    cycles_per_m: Array,
    offsets_hz: Array,
    out: Array,
) -> None:
    length, cycles, unused = np.empty(_RUN), np.empty(_RUN), np.empty((2, _RUN))
    exact = bool(np.True_)  # a literal True would have `_trace` compiled a second time
    for first in range(start, stop, _RUN):
        last = min(first + _RUN, stop)
        x, z, y = _coordinates(positions, first, last)
        for i in range(len(waves)):
            _trace(x, z, y, weights, waves[i], exact, length, unused[0], unused[1])
            for f in range(len(offsets_hz)):
                per_m, of_delay = cycles_per_m[f], waves[i, DELAY] * offsets_hz[f]
                for n in range(len(x)):
                    cycles[n] = length[n] * per_m + of_delay
                _phasors(cycles[: len(x)], 1.0, out[i, f, first:last])


@kernel
def _phasors(lengths: Array, cycles_per_m: float, out: Array) -> None:
    # Numba does not vectorise sin and cos, so: a series on a quarter of the reduced angle, squared twice.
    for n in range(len(lengths)):
        cycles = lengths[n] * cycles_per_m
        angle = (np.rint(cycles) - cycles) * (np.pi / 2)
        sine = cosine = 0.0
        for coefficient in _SINE:
            sine = sine * (angle * angle) + coefficient
        for coefficient in _COSINE:
            cosine = cosine * (angle * angle) + coefficient
        sine *= angle
        sine, cosine = 2 * sine * cosine, (cosine - sine) * (cosine + sine)
        out[n] = complex((cosine - sine) * (cosine + sine), 2 * sine * cosine)
