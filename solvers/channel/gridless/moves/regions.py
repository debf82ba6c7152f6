"""Hard visible regions: which elements each of the user's paths lights."""

from __future__ import annotations

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel

from ....model.channel import ChannelModel
from ....model.fit import Fit
from ..search import Search


def log_odds(fit: Fit) -> Array:
    """Paths × N: the log-likelihood ratio of an element being lit, with the others as they are.

    It leaves out the cross-talk between elements through the pilots, which averages out.
    """
    paths = fit.model.user_paths
    odds = np.zeros(paths.visibility.shape)
    _add_odds(paths.responses, paths.gains[:, None] * paths.spectra, paths.visibility, *fit.matched_field, odds)
    return odds


def redraw_regions(fit: Fit, search: Search) -> Fit:
    """Take the most probable visible regions, made of rectangles, where they help: all at once, or path by path."""
    paths = fit.model.user_paths
    visibility, nats = _regions(search, log_odds(fit))
    changed = (visibility != paths.visibility).any(axis=1)
    if not changed.any():
        repriced = abs(nats - paths.shape_nats).sum() > 0.1
        return fit.with_model(fit.model.but(user_paths=paths.but(shape_nats=nats))) if repriced else fit

    def taking(fit: Fit, chosen: Array) -> Fit:
        return _cheaper(fit, _with_regions(fit.model, chosen, visibility, nats))

    best = taking(fit, changed)
    if best is fit and changed.sum() > 1:
        for path in np.eye(len(paths), dtype=bool)[changed]:
            best = taking(best, path)
    # Cross-talk can both open a narrow false gap and spoil every proposal that would close it.
    for path in np.eye(len(paths), dtype=bool)[(paths.shape_nats > 0) & (paths.visibility.mean(axis=1) > 0.9)]:
        best = _cheaper(best, unmasked(best.model, path))
    return best


def close_slivers(fit: Fit, search: Search) -> Fit:
    """Close all narrow gaps at once, and place the edges anew, if that helps.

    Two paths that cancel along a stretch can both go dark there, and neither gains by lighting it alone.
    """
    paths, dearest = fit.model.user_paths, search.plan.edge_nats[1].max()
    if paths.shape_nats.max() < 2 * dearest:
        return fit
    odds = (2 * paths.visibility - 1) * (2 * dearest / (search.tuning.sliver * fit.data.elements))
    visibility, nats = _regions(search, odds)
    if not (simpler := nats < paths.shape_nats - 1.5 * dearest).any():
        return fit
    return min(
        fit, redraw_regions(fit.with_model(_with_regions(fit.model, simpler, visibility, nats)), search), key=_nats
    )


def unmasked(model: ChannelModel, chosen: Array) -> ChannelModel:
    """With these of the user's paths (one flag each) visible everywhere again."""
    return _with_regions(model, chosen, 1.0, 0.0)


def _with_regions(model: ChannelModel, chosen: Array, visibility: Array | float, nats: Array | float) -> ChannelModel:
    paths = model.user_paths
    lit = np.where(chosen[:, None], visibility, paths.visibility)
    return model.but(user_paths=paths.but(visibility=lit, shape_nats=np.where(chosen, nats, paths.shape_nats)))


def _regions(search: Search, odds: Array) -> tuple[Array, Array]:
    """The visible regions that these log odds (paths × N) favour, and what each costs."""
    visibility, nats, shape = (
        np.empty(odds.shape),
        np.empty(len(odds)),
        (len(odds), *search.plan.scanner.aperture.shape),
    )
    _draw(odds.reshape(shape), *search.plan.edge_nats, visibility.reshape(shape), nats)
    return visibility, nats


def _cheaper(fit: Fit, model: ChannelModel) -> Fit:
    return min(fit, fit.with_model(model), key=_nats)


def _nats(fit: Fit) -> float:
    return fit.cost + fit.model.user_paths.shape_nats.sum()


@kernel
def _add_odds(
    responses: Array, weights: Array, visibility: Array, field: Array, sensing_gain: Array, odds: Array
) -> None:
    for path in range(len(odds)):
        for f in range(len(field)):
            weight = weights[path, f]
            own = weight.real**2 + weight.imag**2
            for n in range(odds.shape[1]):
                slope = (weight * responses[path, f, n] * np.conj(field[f, n])).real
                odds[path, n] += 2 * slope + (2 * visibility[path, n] - 1) * own * sensing_gain[f, n]


@kernel
def _best_rectangle(gains: Array, row_nats: Array, column_nats: Array) -> tuple[float, int, int, int, int]:
    """Kadane's scan for the rectangle whose sum most exceeds the cost of its edges.

    On a tall plane the top and bottom are first tried a few rows apart, then row by row around the best pair.
    """
    rows, columns = gains.shape
    above = np.zeros((rows + 1, columns))
    for row in range(rows):
        for column in range(columns):
            above[row + 1, column] = above[row, column] + gains[row, column]
    best, stride = (0.0, 0, 0, 0, 0), (rows + 31) // 32
    for fine in range(1 + (stride > 1)):
        near_top, near_bottom = best[1], best[2]
        for top in range(rows):
            for bottom in range(top + 1, rows + 1):
                if fine and max(abs(top - near_top), abs(bottom - near_bottom)) > stride:
                    continue
                if not fine and (top % stride or (bottom % stride and bottom < rows)):
                    continue
                running, left = -np.inf, 0
                for column in range(columns):
                    if running < -column_nats[column]:
                        running, left = -column_nats[column], column
                    running += above[bottom, column] - above[top, column]
                    total = running - column_nats[column + 1] - row_nats[top] - row_nats[bottom]
                    if total > best[0]:
                        best = (total, top, bottom, left, column + 1)
    return best


@kernel
def _draw(odds: Array, row_nats: Array, column_nats: Array, visibility: Array, nats: Array) -> None:
    """From all lit and from all dark, flip the best rectangle while one pays for its edges; keep the better end."""
    paths, rows, columns = odds.shape
    gains, lit = np.empty((rows, columns)), np.empty((rows, columns))
    for path in range(paths):
        best = -np.inf
        for start in (1.0, 0.0):
            score, spent, count = 0.0, 0.0, start * rows * columns
            for row in range(rows):
                for column in range(columns):
                    lit[row, column], gains[row, column] = start, (1 - 2 * start) * odds[path, row, column]
                    score += start * odds[path, row, column]
            for _ in range(8):
                gain, top, bottom, left, right = _best_rectangle(gains, row_nats, column_nats)
                if gain <= 0:
                    break
                score += gain
                spent += row_nats[top] + row_nats[bottom] + column_nats[left] + column_nats[right]
                for row in range(top, bottom):
                    for column in range(left, right):
                        count += 1 - 2 * lit[row, column]
                        lit[row, column], gains[row, column] = 1 - lit[row, column], -gains[row, column]
            if best == -np.inf or (score > best and count > 0):
                best, nats[path] = score, spent if count > 0 else 0.0
                for row in range(rows):
                    for column in range(columns):
                        visibility[path, row, column] = lit[row, column] if count > 0 else 1.0
