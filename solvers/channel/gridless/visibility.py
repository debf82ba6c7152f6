"""Hard visible regions: which elements each of the user's paths lights."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel

from ...sparse.markov import chain_log_odds
from .fit import Fit
from .link import Link
from .memo import remembered
from .search import echo
from .zoom import EDGE_NATS

_SLIVER = 1 / 32  # of the aperture
_UNHINTED_EDGE_NATS = 2.0  # beyond the log of the number of places; twice that where a hint names other places


def log_odds(fit: Fit) -> Array:
    """Paths × N: the log-likelihood ratio of an element being lit, with the others as they are.

    It leaves out the cross-talk between elements through the pilots, which averages out.
    """
    field, exposure = echo(fit)
    users = fit.users
    odds = np.zeros(users.visibility.shape)
    _add_odds(users.responses, users.gains[:, None] * users.spectra, users.visibility, field, exposure, odds)
    return odds


def with_outlines(fit: Fit) -> Fit:
    """Take the most probable visible regions, made of rectangles, where they help: all at once, or path by path."""
    users = fit.users
    visibility, outline_nats = _outlines(fit.link, log_odds(fit))
    changed = (visibility != users.visibility).any(axis=1)
    if not changed.any():
        recosted = abs(outline_nats - users.outline_nats).sum() > 0.1
        return fit.but(users=users.but(outline_nats=outline_nats)) if recosted else fit

    def taking(fit: Fit, paths: Array) -> Fit:
        return min(fit, _outlined(fit, paths, visibility, outline_nats), key=_nats)

    best = taking(fit, changed)
    if best is fit and changed.sum() > 1:
        for path in np.eye(len(users), dtype=bool)[changed]:
            best = taking(best, path)
    # Cross-talk can both open a narrow false gap and spoil every proposal that would close it.
    for path in np.eye(len(users), dtype=bool)[(users.outline_nats > 0) & (users.visibility.mean(axis=1) > 0.9)]:
        best = min(best, unmasked(best, path), key=_nats)
    return best


def without_slivers(fit: Fit) -> Fit:
    """Close all narrow gaps at once, and place the edges anew, if that helps.

    Two paths that cancel along a stretch can both go dark there, and neither gains by lighting it alone.
    """
    link, users = fit.link, fit.users
    dearest = edge_nats(link)[1].max()
    if users.outline_nats.max(initial=0) < 2 * dearest:
        return fit
    odds = (2 * users.visibility - 1) * (2 * dearest / (_SLIVER * link.aperture.elements))
    visibility, outline_nats = _outlines(link, odds)
    simpler = outline_nats < users.outline_nats - 1.5 * dearest
    if not simpler.any():
        return fit
    return min(fit, with_outlines(_outlined(fit, simpler, visibility, outline_nats)), key=_nats)


def _outlined(fit: Fit, paths: Array, visibility: Array | float, outline_nats: Array | float) -> Fit:
    """With other visible regions for these of the user's paths (one flag each)."""
    users = fit.users
    lit, nats = (
        np.where(paths[:, None], visibility, users.visibility),
        np.where(paths, outline_nats, users.outline_nats),
    )
    return fit.but(users=users.but(visibility=lit, outline_nats=nats))


def _outlines(link: Link, odds: Array) -> tuple[Array, Array]:
    """The visible regions that these log odds (paths × N) favour, and what each costs."""
    visibility, nats, shape = np.empty(odds.shape), np.empty(len(odds)), (len(odds), *link.aperture.shape)
    _outline(odds.reshape(shape), *edge_nats(link), visibility.reshape(shape), nats)
    return visibility, nats


def _nats(fit: Fit) -> float:
    return fit.cost + fit.users.outline_nats.sum()


def unmasked(fit: Fit, paths: Array) -> Fit:
    """With these of the user's paths (one flag each) visible everywhere again."""
    return _outlined(fit, paths, 1.0, 0.0)


def softened(fit: Fit) -> Fit:
    """On a line, with each element's visibility at its posterior mean under a Markov chain over the same edges."""
    switch = np.exp(-edge_nats(fit.link)[1][1:-1])
    return fit.but(users=fit.users.but(visibility=expit(chain_log_odds(log_odds(fit), switch, switch, first=0.8))))


@remembered
def edge_nats(link: Link) -> tuple[Array, Array]:
    """What an edge costs before each row, and before each column. The aperture's own borders are free."""
    labels, costs = link.measurement.subarray_labels, []
    for axis, side in enumerate(link.aperture.shape):
        cost = np.full(side + 1, np.log(side) + _UNHINTED_EDGE_NATS * (1 if labels is None else 2))
        if labels is not None:
            cost[1:-1][np.diff(labels.reshape(link.aperture.shape), axis=axis).all(axis=1 - axis)] = EDGE_NATS
        cost[[0, -1]] = 0
        costs.append(cost)
    return costs[0], costs[1]


@kernel
def _add_odds(responses: Array, weights: Array, visibility: Array, field: Array, exposure: Array, odds: Array) -> None:
    for path in range(len(odds)):
        for f in range(len(field)):
            weight = weights[path, f]
            own = weight.real**2 + weight.imag**2
            for n in range(odds.shape[1]):
                pull = (weight * responses[path, f, n] * np.conj(field[f, n])).real
                odds[path, n] += 2 * pull + (2 * visibility[path, n] - 1) * own * exposure[f, n]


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
def _outline(odds: Array, row_nats: Array, column_nats: Array, visibility: Array, nats: Array) -> None:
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
