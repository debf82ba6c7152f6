"""Hard visible regions: which elements each of the user's paths lights."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.jit import kernel

from ...sparse.markov import chain_log_odds
from .bundle import Bundle
from .fit import Fit
from .link import Link
from .search import echo

_HINTED_EDGE_NATS = 2.3
_UNHINTED_EDGE_NATS = 2.0  # beyond the log of the number of places; twice that where a hint names other places


def log_odds(fit: Fit) -> Array:
    """Paths × N: the log-likelihood ratio of an element being lit, with the others as they are.

    It leaves out the cross-talk between elements through the pilots, which averages out.
    """
    field, exposure = echo(fit)
    users = fit.users
    pull = np.einsum("kfn,fn->kn", users.unshaded, field.conj()).real
    own = power(users.gains[:, None] * users.spectra) @ exposure
    return 2 * pull + (2 * users.visibility - 1) * own


def outlined(fit: Fit) -> Bundle:
    """The user's paths with their most probable visible regions: unions and differences of rectangles."""
    link, users = fit.link, fit.users
    odds = log_odds(fit).reshape(len(users), *link.aperture.shape)
    visibility, nats = np.empty(odds.shape), np.empty(len(users))
    _outline(odds, *edge_nats(link), visibility, nats)
    return users.but(visibility=visibility.reshape(len(users), -1), outline_nats=nats)


def softened(fit: Fit) -> Fit:
    """On a line, with each element's visibility at its posterior mean under a Markov chain over the same edges."""
    switch = np.exp(-edge_nats(fit.link)[1][1:-1])
    return fit.but(users=fit.users.but(visibility=expit(chain_log_odds(log_odds(fit), switch, switch, first=0.8))))


def edge_nats(link: Link) -> tuple[Array, Array]:
    """What an edge costs before each row, and before each column. The aperture's own borders are free."""
    if "edge_nats" not in link.__dict__:
        labels, costs = link.measurement.subarray_labels, []
        for axis, side in enumerate(link.aperture.shape):
            cost = np.full(side + 1, np.log(side) + _UNHINTED_EDGE_NATS * (1 if labels is None else 2))
            if labels is not None:
                cost[1:-1][np.diff(labels.reshape(link.aperture.shape), axis=axis).all(axis=1 - axis)] = (
                    _HINTED_EDGE_NATS
                )
            cost[[0, -1]] = 0
            costs.append(cost)
        link.__dict__["edge_nats"] = tuple(costs)
    return link.__dict__["edge_nats"]


@kernel
def _best_rectangle(gains: Array, row_nats: Array, column_nats: Array) -> tuple[float, int, int, int, int]:
    """Kadane's scan for the rectangle whose sum most exceeds the cost of its edges."""
    rows, columns = gains.shape
    best = (0.0, 0, 0, 0, 0)
    sums = np.empty(columns)
    for top in range(rows):
        sums[:] = 0
        for bottom in range(top + 1, rows + 1):
            for column in range(columns):
                sums[column] += gains[bottom - 1, column]
            running, left = -np.inf, 0
            for column in range(columns):
                if running < -column_nats[column]:
                    running, left = -column_nats[column], column
                running += sums[column]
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
