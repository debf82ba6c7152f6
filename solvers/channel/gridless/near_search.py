"""Finding sources that are nearer than a scan of the whole aperture reaches.

The rings of a plane grow as the sixth power of its side, so a window needs far fewer. But with few pilots a window of
a tenth of the elements shows a path only a tenth as clearly. So the first window is as small as the pilots allow, and
other places and larger windows follow only while no path has been found.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice, product, takewhile
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import tiles
from fresnelops.operators.rings import nearest_covered_m, ring_count
from fresnelops.operators.waves import ANGLES, CURVATURE

from ...model import Fit, Observations, PathSet, PathSpace
from ...model.channel import curvature_nats
from .follow import Waves, followed, window_sizes
from .scan import Scanner
from .tuning import TUNING


class Look(NamedTuple):
    """One scan of some windows of one size."""

    window: Aperture
    nearest_range_m: float
    corners: tuple[tuple[int, int], ...]  # each window's first row and column


def _ring_cells(aperture: Aperture) -> int:
    return aperture.elements * (4 if aperture.planar else 2)


def _allowed_cells(aperture: Aperture, subcarriers: int, limits: tuple[int, int]) -> float:
    """On each subcarrier."""
    return max(limits[0] / sqrt(subcarriers), limits[1] * _ring_cells(aperture))


@lru_cache(maxsize=16)
def affordable_scanner(aperture: Aperture, nearest_range_m: float, cascade: bool, subcarriers: int) -> Scanner:
    """Of the whole aperture, from `nearest_range_m` or from as near as costs about one step of the search."""
    rings = _allowed_cells(aperture, subcarriers, TUNING.scan_cells) / _ring_cells(aperture)
    return Scanner(aperture, nearest_covered_m(aperture, rings, nearest_range_m), cascade)


@lru_cache(maxsize=16)
def looks(aperture: Aperture, nearest_m: float, subcarriers: int, samples: int, effort: float) -> tuple[Look, ...]:
    """A central window sized to the pilots, the same in other places, and larger ones that reach less near."""
    allowed, sizes = effort * _allowed_cells(aperture, subcarriers, TUNING.window_cells), window_sizes(aperture)

    def cells(window: Aperture) -> float:
        return ring_count(window, nearest_m) * _ring_cells(window)

    def look(window: Aperture, corners: list[tuple[int, int]]) -> Look:
        rings = allowed * sqrt(len(corners)) / (len(corners) * _ring_cells(window))
        return Look(window, nearest_covered_m(window, rings, nearest_m), tuple(corners))

    if cells(aperture) * subcarriers <= TUNING.cheap_cells:
        return (look(aperture, [(0, 0)]),)
    least, enough = (
        next((i for i, size in enumerate(sizes) if samples * size.elements >= need * aperture.elements), len(sizes) - 1)
        for need in TUNING.window_samples
    )
    reaching = max((i for i, size in enumerate(sizes) if cells(size) <= allowed), default=0)
    first = max(least, min(enough, reaching))
    found = [look(sizes[first], _spread(aperture, sizes[first], 1))]
    if others := [each for each in _spread(aperture, sizes[first], 3 * sqrt(effort)) if each not in found[0].corners]:
        found.append(look(sizes[first], others))
    # Each has about twice the elements of the one before, from the largest that still reaches `nearest_m`.
    stride = 2 if aperture.planar else 3
    larger = sorted({*range(max(reaching, first), len(sizes), stride), len(sizes) - 1} - {first})
    return (*found, *(look(sizes[i], _spread(aperture, sizes[i], 1)) for i in larger))


def _spread(aperture: Aperture, window: Aperture, most: float) -> list[tuple[int, int]]:
    """The corners of windows that lie evenly over the aperture: at most `most` along a side, or its square in all."""
    counts = [ceil(side / own + 0.5 * (side > own)) for side, own in zip(aperture.shape, window.shape, strict=True)]
    short = min(*counts, int(most))
    counts = [short if count == min(counts) else min(count, int(most**2 / short)) for count in counts]
    starts = (
        np.unique(np.linspace(0, side - own, count).astype(int)).tolist() if count > 1 else [(side - own) // 2]
        for side, own, count in zip(aperture.shape, window.shape, counts, strict=True)
    )
    return list(product(*starts))  # type: ignore[arg-type]


class NearSearch:
    """Looks for a nearer path where the best peak of the `scanner` does not account for the residual."""

    def __init__(self, scanner: Scanner, expected_range_m: float, hinted: bool, data: Observations) -> None:
        self.scanner, self.hinted, self.data = scanner, hinted, data
        self.nearest_m = min(expected_range_m, scanner.aperture.diameter_m)
        self.needed = scanner.nearest_range_m > expected_range_m  # or once a nearer path has been found
        self.fruitless = [0, 0, 0]  # looks beside a peak that pays, beside one that does not, and last resorts

    def better_path(self, fit: Fit, nats: float, price: float) -> PathSet | None:
        """A path of unit gain that explains more than the scanner's best, which explains `nats` and costs `price`."""
        spent = self.fruitless[nats < price] >= TUNING.fruitless_looks and not self.needed
        if spent or self.scanner.nearest_range_m <= self.nearest_m:
            return None
        enough = TUNING.found_share * _unexplained_nats(fit)
        if self.needed or not self.hinted:
            enough = max(enough, price)
        if nats >= enough:
            return None
        best, most = None, max(nats, price - TUNING.grid_loss_nats) + TUNING.change_nats
        for look in chain(self._looks(1.0), self._last_resort(fit, lambda: most < 2 * price < enough)):
            path, own = _best_path(fit, self.scanner, look)
            if own > most:
                best, most = path, own
            if most >= max(enough, price + TUNING.clear_nats):
                break
        self.fruitless[nats < price] += best is None
        self.needed |= best is not None and most > max(price, 1.5 * nats)
        return best

    def _looks(self, effort: float) -> tuple[Look, ...]:
        return looks(self.scanner.aperture, self.nearest_m, self.data.subcarriers, self.data.snapshots, effort)

    def _last_resort(self, fit: Fit, is_lost) -> Iterator[Look]:
        """Costlier looks, where the residual is known to hold much more than the usual ones found."""
        if is_lost() and self.fruitless[2] < TUNING.fruitless_looks and (fit.data.shows_noise or len(fit.model) < 2):
            yield from (each for each in self._looks(TUNING.last_resort) if each not in self._looks(1.0))
            self.fruitless[2] += is_lost()


def _unexplained_nats(fit: Fit) -> float:
    """What further user paths could explain in all: the residual along the BS paths, as far as it may not be noise."""
    data, own, (share, information) = fit.data, fit.residual.covariance, fit.residual.diffuse_share
    weights = fit.covariance.kronecker_roots[0][: data.rank + 1, 0] ** 2
    if data.shows_noise:
        return data.snapshots * float((own.powers * weights)[: len(fit.model.departures)].sum())
    if not information and data.modes.basis is not None:
        share, information = own.powers[0] / own.levels[0], data.snapshots * data.modes.strengths.var()
    return data.snapshots * own.loudest * float(weights[0]) * (share if information > TUNING.sure_nats else 1.0)


def _best_path(fit: Fit, scanner: Scanner, look: Look) -> tuple[PathSet, float]:
    """The best that the peaks of one look lead to, and the nats that it explains beyond its curvature and edges."""
    space, (field, sensing_gain), window = fit.model.user_paths.space, fit.matched_field, look.window
    scanner, cube = scanner._replace(aperture=window, nearest_range_m=look.nearest_range_m), field.reshape(-1, *space.aperture.shape)
    peaks = []
    for tile in tiles(len(look.corners), len(field) * _ring_cells(window)):
        corners, (rows, columns) = look.corners[tile], window.shape
        fields = np.stack([cube[:, top : top + rows, left : left + columns] for top, left in corners], axis=-1)
        found = scanner.peaks(space.band, fields.reshape(len(field), window.elements, -1))
        peaks += [(abs(match) ** 2, corners[place], geometry) for place, geometry, match in _strongest(found)]
    peaks = sorted(peaks, key=lambda peak: -peak[0])[: TUNING.followed]
    starts = [(corner, alias) for _, corner, geometry in peaks for alias in _aliases(geometry, space)]
    waves = Waves(window, *map(np.array, zip(*starts, strict=True)), np.zeros(len(starts)))
    edge_nats = 2 * (1 + window.planar) * TUNING.named_edge_nats
    wave = followed(waves, space, field, sensing_gain, edge_nats)
    path = space.paths(space.moved(wave.widened(space.aperture, space).geometry, np.zeros((1, 5))))
    if wave.window != space.aperture:
        lit = np.zeros(space.aperture.shape)
        lit[wave.covered(0)] = 1
        path = path.but(visibility=lit.reshape(1, -1), shape_nats=np.array([edge_nats]))
    prior = curvature_nats(space.precisions, path.geometry[:, CURVATURE].copy())
    return path, float(wave.nats[0] - prior[0] - path.shape_nats[0])


def _strongest(peaks: Iterator[tuple[int, Array, complex]]) -> Iterator[tuple[int, Array, complex]]:
    yield (first := next(peaks))
    least = TUNING.follow_share * abs(first[2]) ** 2
    yield from islice(takewhile(lambda peak: abs(peak[2]) ** 2 >= least, peaks), TUNING.followed - 1)


def _aliases(geometry: Array, space: PathSpace) -> list[Array]:
    """A geometry, with those that a window cannot tell from it and the squint over the whole aperture can."""
    aperture, band = space.aperture, space.band
    if not band.squints or band.squint_beamwidths(aperture) < TUNING.wide_squint / 2:
        return [geometry]
    shifts = product((0, -1, 1), (0, -1, 1) if aperture.planar else (0,))
    moved = (geometry + aperture.angle_period * np.array([*shift, 0, 0, 0, 0]) for shift in shifts)
    return [each for each in moved if np.hypot(*each[ANGLES]) <= 2 - space.point_sources] or [geometry]
