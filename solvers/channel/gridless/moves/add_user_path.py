"""Adding user paths, found by a scan of the residual."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product
from math import hypot

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel
from fresnelops.operators.waves import ANGLES, BEARINGS, CURVATURE

from ....model import SINGLE, Fit, PathSet, PathSpace
from ..follow import Waves
from ..search import Proposal, Search
from ..windows import Corner, occupied, window_peaks
from .near_paths import nearer_path
from .zoom import Zoom


def candidates(fit: Fit, search: Search, masks: bool = True, clear: bool = False) -> Iterator[tuple[PathSet, float]]:
    """Well-separated candidate paths, strongest first, each with its margin in nats.

    With `masks`, a path on a line may be visible on only some blocks. With `clear`, the candidates stop at the first
    whose margin in the scan is small, absolutely or relative to the first candidate's.
    """
    plan, tuning, space = search.plan, search.tuning, fit.model.user_paths.space
    field, sensing_gain = fit.matched_field
    least, total_gain = -np.inf, sensing_gain.sum() + 1e-300
    for index, (_, geometry, match) in enumerate(plan.scanner.peaks(space.band, field[:, :, None])):
        if (margin := abs(match) ** 2 / total_gain - plan.score.user_path) < least:
            return
        least = max(least, tuning.clear_nats, margin / tuning.batch_ratio) if clear else least
        path = scanned_path(space, space.scanned(geometry, space.aperture))
        if plan.cells and (masks or plan.scarce):
            zoom = Zoom(plan.cells, path, sensing_gain)
            path = zoom.best(field) if masks else path
            path = path + zoom.nearby() if plan.scarce else path
        path, nats = _best_matched(fit, path, field, exactly=plan.scarce)
        nearer = None if index else nearer_path(fit, search, nats)
        path, nats = nearer or (path, nats)
        yield path, nats - plan.score.user_path
        if nearer and clear:  # the scan's other peaks may be pieces of the same wave
            return
        field = field - sensing_gain * path.values[0]


def add_user_paths(fit: Fit, search: Search) -> Iterator[Proposal]:
    """Propose the best candidate, and also several clear ones together, since joint refinement saves most steps."""
    tuning, model = search.tuning, fit.model
    path, first = next(found := candidates(fit, search, clear=True))
    yield Proposal(model.but(paths := model.user_paths + path), total := first)
    room = min(tuning.batch_paths, search.plan.most_paths - len(model)) - 1
    if fit.data.subcarriers > 1:  # correlated subcarriers repeat a spurious match, so they count as one
        room = min(room, int(fit.residual.independent_samples / tuning.batch_samples) - 1)
    for path, margin in islice(found, max(room, 0) * (first > 2 * tuning.clear_nats and not search.plan.scarce)):
        if margin < max(2 * tuning.clear_nats, first / tuning.batch_ratio):
            break
        paths, total = paths + path, total + margin
    if total > first:
        yield Proposal(model.but(paths), total)


def add_partly_visible_path(fit: Fit, search: Search, parts: int) -> Iterator[Proposal]:
    """Propose the best path that is visible on only one window, of 1 / `parts` of each side."""
    plan, space, (field, sensing_gain) = search.plan, fit.model.user_paths.space, fit.matched_field
    aperture, edges = space.aperture, 2 * plan.tuning.named_edge_nats
    window, corners = _windows(aperture, parts, plan.tuning.window_elements)
    if not corners:
        return
    peaks = map(next, window_peaks(plan.scanner._replace(aperture=window), corners, space, field))
    energy, corner, geometry = max(peaks, key=lambda peak: peak.energy)
    wave = Waves(window, np.array([corner]), geometry[None], np.zeros(1))
    lit = wave.lit(0, aperture)
    least = (plan.score.user_path + edges - plan.tuning.window_loss_nats) * (sensing_gain @ lit).sum()
    if energy * lit.sum() > least * window.elements:
        if not aperture.uniform:  # the bearing must change with the tilt
            geometry = wave.resized(aperture, space).geometry[0]
        else:
            centre_m = aperture.corner_m + aperture.pitches_m * corner[::-1] - window.corner_m
            geometry[ANGLES] += geometry[CURVATURE] * centre_m
        path = scanned_path(space, geometry).but(visibility=lit[None], shape_nats=np.array([edges]))
        path, nats = _best_matched(fit, Zoom(plan.cells, path, sensing_gain).best(field) if plan.cells else path, field)
        yield Proposal(fit.model.but(fit.model.user_paths + path), nats - plan.score.user_path)


def scanned_path(space: PathSpace, geometry: Array) -> PathSet:
    if space.point_sources and space.aperture.uniform:
        across, up = geometry[ANGLES].tolist()
        inward = min(1, 0.99 / (hypot(across, up) + 1e-9))
        geometry[BEARINGS] = across * inward, up * inward
    return space.paths(geometry[None])


def _best_matched(fit: Fit, paths: PathSet, field: Array, exactly: bool = False) -> tuple[PathSet, float]:
    """The best match to a field among paths of unit gain, with its least-squares gain, and the nats that it explains.

    Matches are normalised by the average sensing gain, or if `exactly` by each path's own energy through the pilots.
    """
    matches, norms = _matches(paths.responses, paths.visibility, field, fit.matched_field[1])
    if exactly:
        carried = paths.values[:, :, None] * fit.model.departures.values.transpose(1, 0, 2)
        seen = fit.whiten_pilots(fit.data.modes.observe(carried.astype(SINGLE)))
        norms = (seen.conj() * (fit.beam_gram @ seen)).real.sum(axis=(1, 2, 3))
        norms += 0.1 * norms.mean() + 1e-300  # a wave that the pilots hardly observe would need an implausible gain
    best, gain, nats = _best_match(matches, norms, paths.shape_nats)
    return (paths if len(matches) == 1 else paths[[best]]).but(gains=np.array([gain])), nats


@lru_cache(maxsize=8)
def _windows(aperture: Aperture, parts: int, smallest: int) -> tuple[Aperture, list[Corner]]:
    """A window, and its corners in steps of half its width."""
    rows, columns = (max(side // parts, min(side, smallest)) for side in aperture.shape)
    rooms = np.subtract(aperture.shape, (rows, columns))
    tops, lefts = (np.unique(np.linspace(0, room, 2 * parts - 1).round().astype(int)).tolist() for room in rooms)
    corners = occupied(aperture, (rows, columns), list(product(tops, lefts)))
    return Aperture((rows, columns), aperture.carrier_hz, aperture.spacing_m), corners


@kernel
def _matches(responses: Array, visibility: Array, field: Array, sensing_gain: Array) -> tuple[Array, Array]:
    """Each path's correlation with a field, and the sum of the sensing gain over its visibility region."""
    matches, norms = np.empty(len(responses), np.complex128), np.empty(len(responses))
    for path in range(len(responses)):
        real = imaginary = norm = 0.0
        for f in range(len(field)):
            for n in range(field.shape[1]):
                lit, match = visibility[path, n], np.conj(responses[path, f, n]) * field[f, n]
                real, imaginary, norm = (
                    real + lit * match.real,
                    imaginary + lit * match.imag,
                    norm + lit * sensing_gain[f, n],
                )
        matches[path], norms[path] = complex(real, imaginary), max(norm, 1e-300)
    return matches, norms


@kernel
def _best_match(matches: Array, norms: Array, shape_nats: Array) -> tuple[int, complex, float]:
    """The index, gain and nats of the path that explains the most after subtracting the penalty of its visibility."""
    best = (0, 0j, -np.inf)
    for path in range(len(matches)):
        gain = complex(matches[path].real / norms[path], matches[path].imag / norms[path])
        nats = (gain.real**2 + gain.imag**2) * norms[path] - shape_nats[path]
        if nats > best[2]:
            best = (path, gain, nats)
    return best
