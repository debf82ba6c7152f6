"""The set of bends that a search must try so that it misses no source."""

from functools import lru_cache
from math import prod

import numpy as np

from .aperture import Aperture, positive
from .arrays import Array
from .budget import tiles
from .memory import require_memory
from .waves import ANGLES, NO_PARAMETERS, path_lengths, point_sources

_SAMPLES = 9  # elements along each axis on which two bends are compared
_AXIS_SAMPLES = 1 << 13  # bends from which their principal axes are taken


def ring_count(aperture: Aperture, min_range_m: float) -> float:
    """How many `covering_rings` there are, to within a factor of about two, without listing them.

    It is the product of the RMS phases in radians that the two squares, the cross term and the cubic term can have,
    and on a curved aperture the depth.
    """
    short, long = sorted((aperture.sides_m * (aperture.elements > 1)).tolist())
    per_square_m = 0.0745 * np.pi / (aperture.wavelength_m * min_range_m)
    terms = long**2, short**2, 1.12 * long * short, 0.15 * long**3 / min_range_m
    return prod(1 + per_square_m * term for term in terms) * (1 + _depth_rad(aperture))


@lru_cache(maxsize=32)
def _depth_rad(aperture: Aperture) -> float:
    """The RMS phase by which the elements' distances from their mean plane tell broadside from endfire."""
    if not aperture.curved or not aperture.elements:
        return 0.0
    return residual_rad(aperture, point_sources(aperture, 1.0, np.inf))


def residual_rad(aperture: Aperture, wavefront: Array) -> float:
    """The RMS phase between a wave (1 × 5) and a plane one from broadside, once piston and tilt are removed."""
    plane = _plane(aperture, samples := spread_elements(aperture))
    flat, own = path_lengths(aperture, np.r_[np.zeros((1, 5)), wavefront], NO_PARAMETERS, elements=samples)[0]
    return 2 * np.pi * float(np.std(own - flat - (own - flat) @ plane @ plane.T)) / aperture.wavelength_m


def spread_elements(aperture: Aperture) -> Array:
    """A few dozen elements from all over the aperture."""
    if not aperture.uniform:  # steps of the golden ratio fall in with no row length
        count = min(aperture.elements, 2 * _SAMPLES ** (1 + aperture.planar))
        places = (np.arange(count) + (0.5 + np.arange(count) * 0.6180339887) % 1) * (aperture.elements / count)
        return np.arange(aperture.elements)[aperture.order][places.astype(int)]
    rows, columns = (np.unique(((np.arange(_SAMPLES) + 0.5) * side / _SAMPLES).astype(int)) for side in aperture.shape)
    return (rows[:, None] * aperture.shape[1] + columns).ravel()


def _plane(aperture: Aperture, samples: Array) -> Array:
    """An orthonormal basis of piston and tilt on these elements."""
    return np.linalg.qr(np.c_[np.ones(len(samples)), aperture.positions_m[: 1 + aperture.planar, samples].T])[0]


def nearest_covered_m(aperture: Aperture, rings: float, min_range_m: float) -> float:
    """`min_range_m`, or where that takes more than about this many rings, the least range that does not."""
    most = max(rings, 1.5 * (1 + _depth_rad(aperture)))
    while ring_count(aperture, min_range_m) > most:
        min_range_m *= 1.1
    return min_range_m


@lru_cache(maxsize=32)
def covering_rings(aperture: Aperture, min_range_m: float, step_rad: float = 1.0) -> Array:
    """Untilted wavefronts (rings × 5), flattest first, that match every source beyond `min_range_m`.

    Bends are compared by their RMS phase difference once piston and tilt are removed, and one is kept in each cube of
    side `step_rad`. On a line beyond the Fresnel distance they differ in curvature alone. Nearer in they also differ
    in bearing, for the cubic term, and on a plane they always do, for the cross term. On a curved aperture they
    differ in bearing at any range.
    """
    if min_range_m != np.inf:
        positive("min_range_m", min_range_m)
    plane = _plane(aperture, samples := spread_elements(aperture))
    flat = path_lengths(aperture, np.zeros((1, 5)), NO_PARAMETERS, elements=samples)[0]

    def coordinates(wavefronts: Array) -> Array:
        lengths = path_lengths(aperture, wavefronts, NO_PARAMETERS, elements=samples)[0] - flat
        phases = 2 * np.pi * (lengths - lengths @ plane @ plane.T) / aperture.wavelength_m
        return phases / (np.sqrt(len(samples)) * step_rad)

    depth = float(np.linalg.norm(coordinates(point_sources(aperture, 0.0, min_range_m))))
    if not aperture.uniform:  # a ring of elements, for one, sees no bend at all from broadside
        depth = max(depth, residual_rad(aperture.frame, point_sources(aperture, 0.0, min_range_m)) / step_rad)
    ranges = int(3 * depth) + 3
    # The bearing acts through the cubic term, which is smaller by D/r, and the cross term, which needs a second side.
    crossed = 2.3 * aperture.planar * aperture.sides_m.min() / aperture.sides_m.max()
    bearings = 2 * int(3 * depth * min(1, max(crossed, aperture.diameter_m / min_range_m))) + 1
    bearings = max(bearings, 2 * int(4 * _depth_rad(aperture) / step_rad) + 1)
    require_memory(
        320.0 * ranges * bearings ** (1 + aperture.planar),
        f"Searching from {min_range_m:.3g} m with a {aperture.diameter_m:.3g} m aperture",
        "raise min_range_m",
    )
    cosines = (2 * np.arange(bearings) + 1 - bearings) / bearings
    angle, vertical, nearness = np.meshgrid(cosines, cosines if aperture.planar else 0, np.linspace(0, 1, ranges))
    inside = angle**2 + vertical**2 < 1
    with np.errstate(divide="ignore"):
        candidates = point_sources(aperture, angle[inside], min_range_m / nearness[inside], vertical[inside])
    candidates[:, ANGLES] = 0
    candidates = np.r_[np.zeros((1, 5)), candidates[(nearness[inside] > 0) | aperture.curved]]

    some = coordinates(candidates[:: len(candidates) // _AXIS_SAMPLES | 1])
    axes = np.linalg.eigh(some.T @ some)[1][:, -7:]
    points = np.concatenate([coordinates(candidates[tile]) @ axes for tile in tiles(len(candidates), len(samples))])
    cells = np.rint(points)
    central_first = np.argsort(np.linalg.norm(points - cells, axis=1), kind="stable")
    places = (cells - cells.min(axis=0)).astype(np.intp).T
    keys = np.ravel_multi_index(tuple(places), places.max(axis=1) + 1)
    kept = central_first[np.unique(keys[central_first], return_index=True)[1]]
    rings = candidates[kept[np.argsort(np.linalg.norm(points[kept], axis=1), kind="stable")]]
    rings.flags.writeable = False
    return rings
