"""Tracking waves from a window of the aperture out to the whole aperture.

Each step enlarges the window's sides by a quarter. The field is multiplied by the conjugate of the current wave. The
product varies slowly, so it is summed over a few cells, and Newton's method refines the wave on those sums alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import (
    ANGLES,
    BEARING,
    BEARINGS,
    DELAY,
    NO_PARAMETERS,
    path_lengths,
    phasors,
    recentred,
)

from ...model import PathSpace
from .tuning import TUNING

_CELLS = 32, 10  # along a line, and along each side of a plane
_NEWTON_STEPS = 4
_TURNS = np.pi / 4 * np.arange(4)
_OTHER_BEARINGS = 0.5 * np.c_[np.cos(_TURNS), np.sin(_TURNS)]


class Waves(NamedTuple):
    """Waves on windows of one size, each parametrised about the centre of its own window."""

    window: Aperture
    corners: Array  # count × 2: each window's first row and column
    geometry: Array  # count × 6
    nats: Array  # the log-likelihood gain of each wave on its window

    def take(self, chosen: Array | slice) -> "Waves":
        return Waves(self.window, self.corners[chosen], self.geometry[chosen], self.nats[chosen])

    def covered(self, index: int) -> tuple[slice, slice]:
        """The rows and columns of one wave's window."""
        (top, left), (rows, columns) = self.corners[index], self.window.shape
        return slice(top, top + rows), slice(left, left + columns)

    def lit(self, index: int, aperture: Aperture) -> Array:
        """Ones on the elements of that window, and zeros on the others."""
        lit = np.zeros(aperture.shape)
        lit[self.covered(index)] = 1
        return aperture.cells.at_elements(lit)

    def resized(self, window: Aperture, space: PathSpace) -> "Waves":
        """The same waves on windows of another size, with the same centres as far as the aperture allows."""
        corners = self.corners - np.subtract(window.shape, self.window.shape) // 2
        return self.on(window, corners.clip(0, np.subtract(space.aperture.shape, window.shape)), space)

    def on(self, window: Aperture, corners: Array, space: PathSpace) -> "Waves":
        """The same waves on any other windows."""
        shifts = corners - self.corners + np.subtract(window.shape, self.window.shape) / 2
        offsets_m = window.pitches_m * shifts[:, ::-1]
        wavefronts, longer_m = recentred(self.window, self.geometry[:, :DELAY], window, offsets_m)
        delays = self.geometry[:, DELAY] + space.band.squints * bool(space.band.width_hz) * longer_m / speed_of_light
        return Waves(window, corners, np.c_[wavefronts, delays], self.nats)


@lru_cache(maxsize=4)
def window_sizes(aperture: Aperture) -> tuple[Aperture, ...]:
    """Windows from the smallest up to the aperture itself, each as nearly square as the aperture allows."""
    sizes, longest = [aperture.frame], max(aperture.shape)
    while (longest := int(longest / TUNING.window_growth)) >= TUNING.window_elements:
        rows, columns = (min(side, longest) for side in aperture.shape)
        sizes.append(Aperture((rows, columns), aperture.carrier_hz, aperture.spacing_m))
    return tuple(reversed(sizes))


def followed(waves: Waves, space: PathSpace, field: Array, sensing_gain: Array, across_gaps: bool) -> Iterator[Waves]:
    """Enlarge the windows step by step, and yield at each size the wave that best matches a field (F × N).

    It stops at the whole aperture. Unless `across_gaps`, it also stops once the match has fallen far below its peak, as
    when a window is mostly shadowed. Each step costs O(F N) for each wave that is still a candidate.
    """
    sizes, gains = window_sizes(space.aperture), sensing_gain.sum(axis=0)
    size, most = sizes.index(waves.window.frame), 0.0
    while True:
        waves = (_refined if space.aperture.uniform else _refined_singly)(waves, space, field, gains)
        waves = waves.take(np.argsort(-waves.nats)[: np.sum(waves.nats >= TUNING.follow_share * waves.nats.max())])
        yield waves.take(slice(1))
        most = max(most, waves.nats[0])
        if size == len(sizes) - 1 or (waves.nats[0] < TUNING.follow_share**2 * most and not across_gaps):
            return
        size = min(size + 1 + (waves.nats[0] > TUNING.sure_nats and not across_gaps), len(sizes) - 1)
        waves = waves.resized(sizes[size], space)


@lru_cache(maxsize=64)
def _cells(shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """The first row of each row of cells, the first column of each column of cells, and the cells' central elements."""
    counts = (min(side, _CELLS[shape[0] > 1]) for side in shape)
    rows, columns = (np.arange(count + 1) * side // count for side, count in zip(shape, counts, strict=True))
    row, column = ((cuts[:-1] + cuts[1:] - 1) // 2 for cuts in (rows, columns))
    return rows[:-1], columns[:-1], (row[:, None] * shape[1] + column).ravel()


def _refined(waves: Waves, space: PathSpace, field: Array, gains: Array) -> Waves:
    """Refine each wave to its best match with the field on its own window."""
    field, gains = field.reshape(-1, *space.aperture.shape), gains.reshape(space.aperture.shape)
    space, (rows, columns, centres) = replace(space, aperture=waves.window), _cells(waves.window.shape)
    count, geometry = len(waves.nats), space.moved(waves.geometry, np.zeros((len(waves.nats), DELAY)))

    def summed(values: Array) -> Array:
        return np.add.reduceat(np.add.reduceat(values, columns, axis=-1), rows, axis=-2).reshape(-1, len(centres))

    sums, total_gains = np.empty((count, len(centres)), complex), np.empty(count)
    for index in range(count):
        product = space.responses(geometry[index : index + 1]).reshape(-1, *waves.window.shape)
        np.multiply(np.conj(product, out=product), field[:, *waves.covered(index)], out=product)
        sums[index], later_s = _over_band(summed(product), space)
        geometry[index, DELAY] += later_s
        total_gains[index] = gains[waves.covered(index)].sum() + 1e-300
    return Waves(waves.window, waves.corners, *_best(geometry, sums / np.sqrt(total_gains)[:, None], space, centres))


def _refined_singly(waves: Waves, space: PathSpace, field: Array, gains: Array) -> Waves:
    """`_refined` for a non-uniform layout, one window at a time. A wave on a nearly empty window is unchanged."""
    geometry, nats = waves.geometry.copy(), np.zeros(len(waves.nats))
    for index, corner in enumerate(waves.corners):
        part, elements = space.aperture.part(corner, waves.window.shape)
        if len(elements) < min(TUNING.window_elements, space.aperture.elements):
            continue
        own, (order, firsts, centres) = replace(space, aperture=part), _groups(part)
        wave = own.moved(geometry[[index]], np.zeros((1, DELAY)))
        product = own.responses(wave)[0].conj() * field[:, elements]
        sums, later_s = _over_band(np.add.reduceat(product[:, order], firsts, axis=1), own)
        wave[0, DELAY] += later_s
        scaled = sums[None] / np.sqrt(gains[elements].sum() + 1e-300)
        (geometry[index],), (nats[index],) = _best(wave, scaled, own, centres)
    return Waves(waves.window, waves.corners, geometry, nats)


def _groups(window: Aperture) -> tuple[Array, Array, Array]:
    """A window's elements sorted by cell, the index at which each cell starts, and each cell's most central element."""
    rows, columns, _ = _cells(window.shape)
    row, column = (np.searchsorted(*each, "right") for each in zip((rows, columns), window.cells.places, strict=True))
    _, cell, counts = np.unique(row * (len(columns) + 1) + column, return_inverse=True, return_counts=True)
    offsets = np.array([axis - (np.bincount(cell, axis) / counts)[cell] for axis in window.positions_m])
    order, firsts = np.lexsort((np.linalg.norm(offsets, axis=0), cell)), np.cumsum(counts) - counts
    return order, firsts, order[firsts]


def _best(geometry: Array, sums: Array, space: PathSpace, centres: Array) -> tuple[Array, Array]:
    """Refine each wave from several starts, and return the best geometries and their log-likelihood gains.

    `sums` holds the sums over each cell of the field times the conjugate wave.
    """
    lengths = path_lengths(space.aperture, geometry[:, :DELAY], NO_PARAMETERS, elements=centres)[0]
    starts = _starts(geometry, lengths, space, centres)
    count, each = len(geometry), len(starts) // len(geometry)
    ends, nats = climbed(starts, sums.repeat(each, axis=0), lengths.repeat(each, axis=0), space, centres)
    chosen = nats.reshape(count, each).argmax(axis=1) + each * np.arange(count)
    return ends[chosen], nats[chosen]


def _over_band(sums: Array, space: PathSpace) -> tuple[Array, float]:
    """Sums (F × cells) added over the band at the best delay within half the resolution, and that delay."""
    if not space.band.width_hz:
        return sums.sum(axis=0), 0.0
    delays = np.linspace(-0.5, 0.5, 17) / space.band.width_hz
    steering = np.exp(2j * np.pi * np.outer(delays, space.band.offsets_hz))
    best = power(steering @ sums.sum(axis=1)).argmax()
    return steering[best] @ sums, float(delays[best])


def _starts(geometry: Array, lengths: Array, space: PathSpace, centres: Array) -> Array:
    """Starting points: each wave, followed by its closest matches with other bearings.

    On a plane the cross term is equal for opposite bearings and flat at broadside, so Newton's method alone may stall.
    """
    if space.point_sources or not space.aperture.planar:
        return geometry
    starts = geometry[:, None].repeat(2 + len(_OTHER_BEARINGS), axis=1)
    starts[:, 1, BEARINGS], starts[:, 2:, BEARINGS] = -geometry[:, BEARINGS], _OTHER_BEARINGS
    if space.aperture.curved:  # the depth tilt already fixes the bearing's length
        starts[:, 2:, BEARINGS] *= 2 * np.hypot(*geometry[:, BEARINGS].T)[:, None, None]
    each, starts = starts.shape[1], starts.reshape(-1, 6)
    own, slopes = path_lengths(space.aperture, starts[:, :DELAY], np.arange(BEARING), elements=centres)
    slopes -= slopes.mean(axis=2, keepdims=True)
    misses = slopes @ (lengths.repeat(each, axis=0) - own)[..., None]
    gram = slopes @ slopes.mT * (1 + 1e-12 * np.eye(BEARING)) + 1e-30 * np.eye(BEARING)
    return space.moved(starts, np.linalg.solve(gram, misses)[..., 0])


def climbed(
    geometry: Array,
    sums: Array,
    reference: Array,
    space: PathSpace,
    centres: Array,
    free: Array | None = None,
    steps: int = _NEWTON_STEPS,
) -> tuple[Array, Array]:
    """The geometries that maximise |Σ sums · exp(jk (length − reference))|² minus a weak prior, and those maxima.

    Newton's method updates the `free` columns of the wavefront, by default all of them.
    """
    window, cycles_per_m = space.aperture, float(space.band.cycles_per_m.mean())
    # The priors constrain only what a small window cannot determine: the bearing, and ranges below its own size.
    precisions = np.array([0, 0, window.diameter_m**2, 1.0, 1.0]) * [1, 1, 1, *[not space.point_sources] * 2]
    precisions = precisions if free is None else precisions * free
    best, most = geometry.copy(), np.full(len(geometry), -np.inf)
    for step in range(steps + 1):
        lengths, slopes = path_lengths(window, geometry[:, :DELAY], np.arange(DELAY), elements=centres)
        turned = sums * phasors(reference - lengths, cycles_per_m)
        match = turned.sum(axis=1)
        with np.errstate(over="ignore", invalid="ignore"):  # a start that has diverged is never the better one
            nats = power(match) - geometry[:, :DELAY] ** 2 @ precisions
        better = nats > most
        best[better], most[better] = geometry[better], nats[better]
        if step == steps:
            break
        if space.point_sources:
            slopes[:, ANGLES] += slopes[:, BEARINGS]
            slopes[:, BEARINGS] = 0
        if free is not None:
            slopes[:, ~free] = 0
        # Weight each cell by its contribution to the match, so that shadowed cells do not inflate the Hessian.
        turned *= match.conj()[:, None]
        weights = turned.real.clip(1e-100)[:, None]
        slopes -= np.vecdot(weights, slopes)[..., None] / weights.sum(axis=2, keepdims=True)
        slopes *= 2 * np.pi * cycles_per_m
        hessian = (slopes * weights) @ slopes.mT + np.diag(precisions + 1e-6)
        hessian *= 1 + 1e-9 * np.eye(DELAY)
        gradient = -np.vecdot(slopes, turned.imag[:, None]) - precisions * geometry[:, :DELAY]
        change = np.linalg.solve(hessian, gradient[..., None])
        if not window.uniform:  # with few elements in a window the Hessian may be nearly singular, so limit the step
            change /= np.maximum((change.mT @ slopes).std(axis=2, keepdims=True) / TUNING.longest_step_rad, 1)
        geometry = space.moved(geometry, change[..., 0])
    return best, most.clip(0)
