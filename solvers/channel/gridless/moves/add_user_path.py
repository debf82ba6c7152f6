"""One more path from the user, from a scan of the residual."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from math import hypot

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLES, BEARINGS, CURVATURE

from ....model.fit import Fit
from ....model.paths import PathSet, PathSpace
from ....model.pilots import SINGLE
from ..search import Proposal, Search
from .zoom import Zoom


def candidates(
    fit: Fit, search: Search, masks: bool = True, least_margin: float = -np.inf
) -> Iterator[tuple[PathSet, float]]:
    """Paths that are well apart, strongest first, each with its margin in nats.

    With `masks`, some blocks of a line may be dark. After the first, they end where the scan shows `least_margin`.
    """
    plan, space, (field, sensing_gain) = search.plan, fit.model.user_paths.space, fit.matched_field
    for count, peak in enumerate(plan.scanner.peaks(space.band, field[:, :, None])):
        if count and abs(peak.match) ** 2 < (plan.score.user_path + least_margin) * sensing_gain.sum():
            return
        path = _scanned_path(space, peak.geometry)
        if plan.cells and (masks or plan.scarce):
            zoom = Zoom(plan.cells, path, sensing_gain)
            path = zoom.best(field) if masks else path
            path = path + zoom.nearby() if plan.scarce else path
        path, nats = _best_seen(fit, path, field) if plan.scarce else _matched(path, field, sensing_gain)
        yield path, nats - plan.score.user_path
        field = field - sensing_gain * path.total()


def add_user_path(fit: Fit, search: Search, masks: bool = True) -> Iterator[Proposal]:
    path, margin = next(candidates(fit, search, masks))
    yield Proposal(fit.model.but(user_paths=fit.model.user_paths + path), margin)


def add_several_user_paths(fit: Fit, search: Search) -> Iterator[Proposal]:
    """Paths that clearly differ are refined together, which saves most of the steps."""
    tuning, model = search.tuning, fit.model
    found = candidates(fit, search, least_margin=tuning.clear_nats - tuning.grid_loss_nats)
    path, first = next(found)
    yield (single := Proposal(model.but(user_paths=model.user_paths + path), first))
    paths, total = single.model.user_paths, first
    room = min(tuning.batch_paths, search.plan.most_paths - len(model)) - 1
    for path, margin in islice(found, room * (first > tuning.clear_nats)):
        if margin < max(tuning.clear_nats, first / tuning.batch_ratio):
            break
        paths, total = paths + path, total + margin
    if total > first:
        yield Proposal(model.but(user_paths=paths), total)


def add_partly_visible_path(fit: Fit, search: Search, parts: int) -> Iterator[Proposal]:
    """The best path among those that light one of `parts` of each side."""
    plan, tuning, space, (field, sensing_gain) = (
        search.plan,
        search.tuning,
        fit.model.user_paths.space,
        fit.matched_field,
    )
    window, places = _windows(space.aperture, parts, tuning.window_elements)
    peak = next(replace(plan.scanner, aperture=window).peaks(space.band, field[:, places]))
    geometry, lit, edges = peak.geometry, places[:, peak.column], 2 * tuning.named_edge_nats
    if abs(peak.match) ** 2 <= (plan.score.user_path + edges - tuning.window_loss_nats) * sensing_gain[:, lit].sum():
        return
    geometry[ANGLES] += geometry[CURVATURE] * space.aperture.positions_m[:, lit].mean(axis=1)
    path = _scanned_path(space, geometry)
    if plan.cells:
        path = Zoom(plan.cells, path, sensing_gain).best(field)
    else:
        visibility = np.bincount(lit, minlength=space.aperture.elements)[None].astype(float)
        path = path.but(visibility=visibility, shape_nats=np.array([edges]))
    path, nats = _matched(path, field, sensing_gain)
    yield Proposal(fit.model.but(user_paths=fit.model.user_paths + path), nats - plan.score.user_path)


def _scanned_path(space: PathSpace, geometry: Array) -> PathSet:
    if space.point_sources:
        geometry[BEARINGS] = geometry[ANGLES] * min(1, 0.99 / (hypot(*geometry[ANGLES]) + 1e-9))
    return space.paths(geometry[None])


def _matched(path: PathSet, field: Array, sensing_gain: Array) -> tuple[PathSet, float]:
    """A path of unit gain with the gain that best matches a field, and the nats that it explains beyond its edges."""
    lit = path.visibility[0]
    match, norm = complex(np.vdot(path.responses, field * lit)), float((sensing_gain @ lit).sum()) + 1e-300
    return path.but(gains=np.array([match / norm])), abs(match) ** 2 / norm - path.shape_nats[0]


def _best_seen(fit: Fit, paths: PathSet, field: Array) -> tuple[PathSet, float]:
    """As `_matched` for the best of some paths, each weighed by how much of it the pilots really see."""
    carried = paths.values[:, :, None] * fit.model.departures.values.transpose(1, 0, 2)
    seen = fit.whiten_pilots(fit.data.modes.observe(carried.astype(SINGLE)))
    norms = (seen.conj() * (fit.beam_gram @ seen)).real.sum(axis=(1, 2, 3))
    norms += 0.1 * norms.mean() + 1e-300  # a wave that is hardly seen would need an implausible gain
    matches = paths.values.reshape(len(paths), -1).conj() @ field.ravel()
    nats = power(matches) / norms - paths.shape_nats
    best = nats.argmax(keepdims=True)
    return paths[best].but(gains=matches[best] / norms[best]), float(nats.max())


@lru_cache(maxsize=8)
def _windows(aperture: Aperture, parts: int, smallest: int) -> tuple[Aperture, Array]:
    """A smaller aperture, and the elements (its size × places) that it covers as it slides by half its width."""
    rows, columns = (max(side // parts, min(side, smallest)) for side in aperture.shape)
    numbers = np.arange(aperture.elements).reshape(aperture.shape)
    views = np.lib.stride_tricks.sliding_window_view(numbers, (rows, columns))
    starts = [np.unique(np.linspace(0, count - 1, 2 * parts - 1).round().astype(int)) for count in views.shape[:2]]
    window = Aperture((rows, columns), aperture.carrier_hz, aperture.spacing_m)
    return window, views[np.ix_(*starts)].reshape(-1, window.elements).T.copy()
