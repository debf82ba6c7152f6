"""Choosing the rings of a polar dictionary so that they cover every source beyond a given range.

A wavefront's bend is what remains of its phase once the constant and linear terms over the aperture are removed. A ring
is the set of atoms that share one bend.
"""

from functools import lru_cache
from math import prod

import numpy as np

from .aperture import Aperture, positive
from .arrays import Array
from .budget import tiles
from .memory import require_memory
from .waves import ANGLES, NO_PARAMETERS, path_lengths, point_sources

_SAMPLES = 9  # bends are compared on this many elements along each axis
_AXIS_SAMPLES = 1 << 13  # the number of candidate bends from which their principal axes are estimated


def ring_count(aperture: Aperture, min_range_m: float) -> float:
    """The number of `covering_rings`, to within a factor of about two, without computing them.

    It is a product with one factor for each term of the bend: the two quadratic terms, the cross term, the cubic term
    and, on a curved aperture, the depth. Each factor is 1 plus the term's largest RMS phase in radians.
    """
    short, long = sorted((aperture.sides_m * (aperture.elements > 1)).tolist())
    per_square_m = 0.0745 * np.pi / (aperture.wavelength_m * min_range_m)
    terms = long**2, short**2, 1.12 * long * short, 0.15 * long**3 / min_range_m
    return prod(1 + per_square_m * term for term in terms) * (1 + _depth_rad(aperture))


@lru_cache(maxsize=32)
def _depth_rad(aperture: Aperture) -> float:
    """The RMS phase difference between broadside and endfire plane waves that is due to the elements' depths."""
    if not aperture.curved or not aperture.elements:
        return 0.0
    return residual_rad(aperture, point_sources(aperture, 1.0, np.inf))


def residual_rad(aperture: Aperture, wavefront: Array) -> float:
    """The RMS phase difference of a wave (1 × 5) from a broadside plane wave, without its constant and linear terms."""
    plane = _plane(aperture, samples := spread_elements(aperture))
    flat, own = path_lengths(aperture, np.r_[np.zeros((1, 5)), wavefront], NO_PARAMETERS, elements=samples)[0]
    return 2 * np.pi * float(np.std(own - flat - (own - flat) @ plane @ plane.T)) / aperture.wavelength_m


def spread_elements(aperture: Aperture) -> Array:
    """A few dozen elements from all over the aperture."""
    if not aperture.uniform:  # golden-ratio steps avoid a pattern that repeats with the row length
        count = min(aperture.elements, 2 * _SAMPLES ** (1 + aperture.planar))
        places = (np.arange(count) + (0.5 + np.arange(count) * 0.6180339887) % 1) * (aperture.elements / count)
        return np.arange(aperture.elements)[aperture.order][places.astype(int)]
    rows, columns = (np.unique(((np.arange(_SAMPLES) + 0.5) * side / _SAMPLES).astype(int)) for side in aperture.shape)
    return (rows[:, None] * aperture.shape[1] + columns).ravel()


def _plane(aperture: Aperture, samples: Array) -> Array:
    """An orthonormal basis of the constant and linear phases on these elements."""
    return np.linalg.qr(np.c_[np.ones(len(samples)), aperture.positions_m[: 1 + aperture.planar, samples].T])[0]


def nearest_covered_m(aperture: Aperture, rings: float, min_range_m: float) -> float:
    """`min_range_m`, raised if necessary until about `rings` rings cover all sources beyond it."""
    most = max(rings, 1.5 * (1 + _depth_rad(aperture)))
    while ring_count(aperture, min_range_m) > most:
        min_range_m *= 1.1
    return min_range_m


@lru_cache(maxsize=32)
def covering_rings(aperture: Aperture, min_range_m: float, step_rad: float = 1.0) -> Array:
    """Rings (count × 5, with zero angles, least curved first) that cover every source beyond `min_range_m`.

    The distance between two bends is their RMS phase difference. The space of bends is divided into cubes of side
    `step_rad`, and one bend is kept in each. On a line beyond the Fresnel distance the rings differ only in curvature.
    They also differ in bearing at shorter ranges (for the cubic term), on a plane (for the cross term), and on a curved
    aperture.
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
    if not aperture.uniform:  # some layouts, such as a circle, see no bend from a source at broadside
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
