"""The choice of windows in which to search for sources too near for a scan of the whole aperture.

The number of rings on a plane grows as the sixth power of its side, so a window needs far fewer. But with few pilots, a
window with a tenth of the elements has a tenth of the detection SNR. The first window is therefore as small as the
pilots allow. Other positions and larger windows are scanned only until a path is found.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product, takewhile
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.rings import nearest_covered_m, ring_count
from fresnelops.operators.waves import ANGLES, CURVATURE

from ...model import Observations, PathSet, PathSpace
from ...model.paths import CLOSEST
from ..measurement import Measurement
from .follow import Waves, window_sizes
from .scan import Scanner
from .tuning import TUNING
from .windows import Corner, Peak, corners_over, element_counts, occupied, ring_cells, window_peaks


class Look(NamedTuple):
    """One scan of some windows of one size."""

    window: Aperture
    nearest_range_m: float
    corners: tuple[Corner, ...]

    def peaks(self, space: PathSpace, field: Array) -> Waves:
        """The best matches to a field (F × N) in any of the windows."""
        scanner = Scanner(self.window, self.nearest_range_m, not space.point_sources)
        peaks = [peak for found in window_peaks(scanner, self.corners, space, field) for peak in _strongest(found)]
        peaks.sort(key=lambda peak: -peak.energy)
        if self.window.shape == space.aperture.shape:  # no larger window follows, so the ranking is final
            starts = [peak[1:] for peak in peaks[:2]]
        else:
            starts = [(corner, each) for _, corner, own in peaks[: TUNING.followed] for each in _aliases(own, space)]
        places, geometries = map(np.array, zip(*starts, strict=True))
        return Waves(self.window, places, geometries, np.zeros(len(starts)))


class Looks:
    """The scanner of the whole aperture, the window scans for nearer sources, and their outcomes in this search."""

    def __init__(self, measurement: Measurement, data: Observations) -> None:
        aperture, self._data, self.hinted = measurement.aperture, data, measurement.min_range_m is not None
        expected_m = max(measurement.nearest_range_m, CLOSEST * aperture.diameter_m)
        self.scanner = _whole_scanner(aperture, expected_m, measurement.link == "ris", data.subcarriers)
        reach_m, self._nearest_m = self.scanner.nearest_range_m, min(expected_m, aperture.diameter_m)
        # The number of rings on which a source is expected, which enters the penalty of a path.
        self.rings = max(len(self.scanner.grid.rings), ring_count(aperture, expected_m) * (reach_m > expected_m))
        if not (aperture.uniform or self.hinted):  # with gaps, refinement cannot recover a source that the scan missed
            rings = TUNING.gapped_cells / (data.subcarriers * ring_cells(aperture))
            reach_m = min(reach_m, nearest_covered_m(aperture, rings, self._nearest_m))
            self.scanner = self.scanner._replace(nearest_range_m=reach_m)
        self.reach_nearer = reach_m > self._nearest_m
        # A spurious path stays below twice the last ring's curvature plus a phase of π at the edges.
        self._most_curvature = 2 / reach_m + 4 * aperture.wavelength_m / aperture.diameter_m**2
        self.found_near = self.hinted and reach_m > expected_m
        self.gave_up, self.false_doubts = False, 0
        self.fruitless_levels: list[float] = []  # residual variances at which no window scan found a path

    @property
    def may_doubt(self) -> bool:
        """Whether a weak peak of the `scanner` still justifies scanning all windows."""
        return self.reach_nearer and (self.found_near or not self.hinted) and self.false_doubts < TUNING.false_doubts

    def are_needed(self, paths: PathSet) -> bool:
        """Whether `min_range_m`, these paths or any earlier path indicate sources too near for the `scanner`."""
        if not self.found_near and self.reach_nearer:
            self.found_near = max(paths.geometry[:, CURVATURE].tolist(), default=0) > self._most_curvature
        return self.found_near

    def in_order(self, effort: float = 1.0) -> tuple[Look, ...]:
        """The scans in order: a central window, windows of that size elsewhere, then larger ones with fewer rings."""
        return _looks(self.scanner.aperture, self._nearest_m, self._data.subcarriers, self._data.snapshots, effort)


def scan_bytes(measurement: Measurement) -> float:
    """An estimate of the scans' peak memory: one ring's correlations, the best ones so far, and the cached grids."""
    aperture, subcarriers = measurement.aperture, len(measurement.frequencies_hz)
    aliases = 4 if subcarriers > 1 and measurement.link == "ris" else 1
    kept = min(ring_count(aperture, aperture.diameter_m) * ring_cells(aperture), TUNING.window_cells[0])
    return ring_cells(aperture) * subcarriers * (32.0 + 16 * aliases) + 64 * kept


def _allowed_cells(aperture: Aperture, subcarriers: int, limits: tuple[int, int]) -> float:
    """The most cells in a scan on each subcarrier, for `limits` of (cells in total, rings)."""
    return max(limits[0] / sqrt(subcarriers), limits[1] * ring_cells(aperture))


@lru_cache(maxsize=16)
def _whole_scanner(aperture: Aperture, nearest_range_m: float, cascade: bool, subcarriers: int) -> Scanner:
    """A scanner down to `nearest_range_m`, or to the range at which a scan costs about one step of the search."""
    rings = _allowed_cells(aperture, subcarriers, TUNING.scan_cells) / ring_cells(aperture)
    return Scanner(aperture, nearest_covered_m(aperture, rings, nearest_range_m), cascade)


@lru_cache(maxsize=16)
def _looks(aperture: Aperture, nearest_m: float, subcarriers: int, samples: int, effort: float) -> tuple[Look, ...]:
    allowed, sizes = effort * _allowed_cells(aperture, subcarriers, TUNING.window_cells), window_sizes(aperture)

    middles = [_middle(aperture, size) for size in sizes]
    parts = sizes if aperture.uniform else [aperture.part(middles[i], sizes[i].shape)[0] for i in range(len(sizes))]

    def cells(window: Aperture) -> float:
        return ring_count(window, nearest_m) * ring_cells(window)

    def look(size: int, corners: list[Corner]) -> Look:
        rings = allowed / (sqrt(len(corners)) * ring_cells(parts[size]))
        return Look(sizes[size], nearest_covered_m(parts[size], rings, nearest_m), tuple(corners))

    if cells(aperture) * subcarriers <= TUNING.cheap_cells:
        return (look(-1, [(0, 0)]),)
    least, enough = (
        next((i for i, part in enumerate(parts) if samples * part.elements >= need * aperture.elements), len(sizes) - 1)
        for need in TUNING.window_samples
    )
    least = max(least, next((i for i, part in enumerate(parts) if part.elements >= TUNING.window_elements), least))
    reaching = max((i for i, part in enumerate(parts) if cells(part) <= allowed), default=0)
    first = max(least, min(enough, reaching))
    found = [look(first, [middles[first]])]
    spread = occupied(aperture, sizes[first].shape, _spread(aperture, sizes[first], 3 * sqrt(effort)))
    if others := [each for each in spread if each != middles[first]]:
        found.append(look(first, others))
    # Each window has about twice the elements of the previous one, starting at the largest that covers `nearest_m`.
    stride = 2 if aperture.planar else 3
    larger = sorted({*range(max(reaching, first), len(sizes), stride), len(sizes) - 1} - {first})
    return (*found, *(look(i, [middles[i]]) for i in larger))


def _middle(aperture: Aperture, window: Aperture) -> Corner:
    """The corner of the most central window among those that hold nearly the most elements."""
    centre = np.subtract(aperture.shape, window.shape) // 2
    counts = element_counts(aperture, window.shape, corners := np.r_[[centre], corners_over(aperture, window.shape)])
    corners = corners[counts >= TUNING.full_window * counts.max()]
    top, left = corners[np.hypot(*(corners - centre).T).argmin()].tolist()
    return top, left


def _spread(aperture: Aperture, window: Aperture, most: float) -> list[Corner]:
    """The corners of evenly spread windows: at most `most` along the shorter side, and `most`² in total."""
    counts = [ceil(side / own + 0.5 * (side > own)) for side, own in zip(aperture.shape, window.shape, strict=True)]
    short = min(*counts, int(most))
    counts = [short if count == min(counts) else min(count, int(most**2 / short)) for count in counts]
    tops, lefts = (
        np.unique(np.linspace(0, side - own, count).astype(int)).tolist() if count > 1 else [(side - own) // 2]
        for side, own, count in zip(aperture.shape, window.shape, counts, strict=True)
    )
    return list(product(tops, lefts))


def _strongest(peaks: Iterator[Peak]) -> Iterator[Peak]:
    yield (first := next(peaks))
    least = TUNING.follow_share * first.energy
    yield from islice(takewhile(lambda peak: peak.energy >= least, peaks), TUNING.followed - 1)


def _aliases(geometry: Array, space: PathSpace) -> list[Array]:
    """A geometry and its aliases, if beam squint over the whole aperture distinguishes them and a window cannot."""
    aperture, band = space.aperture, space.band
    if not band.squints or band.squint_beamwidths(aperture) < TUNING.wide_squint / 2:
        return [geometry]
    moved = (geometry + np.array([*shift, 0, 0, 0, 0]) for shift in aperture.alias_shifts)
    return [each for each in moved if np.hypot(*each[ANGLES]) <= 2 - space.point_sources] or [geometry]
