"""Hard-edged visibility regions: the elements that each user path reaches."""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import log, prod

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel

from ....model import AMPLITUDE, PARAMETERS, ChannelModel, Fit, PathSet
from ..search import Proposal, Search
from ..tuning import Tuning
from .zoom import BLOCKS

PATTERNS = (np.arange(1, 2**BLOCKS)[:, None] >> np.arange(BLOCKS) & 1).astype(float)
EDGES = abs(np.diff(PATTERNS, axis=1)).sum(axis=1)


def with_regions(model: ChannelModel, chosen: Array, lit: Array | float = 1, nats: Array | float = 0) -> ChannelModel:
    """The model with new regions for the user paths flagged in `chosen`; by default, the whole aperture."""
    paths = model.user_paths
    visibility = np.where(chosen[:, None], lit, paths.visibility)
    return model.but(paths.but(visibility=visibility, shape_nats=np.where(chosen, nats, paths.shape_nats)))


def with_likeliest_region(path: PathSet, field: Array, sensing_gain: Array, search: Search) -> tuple[PathSet, float]:
    """A new path with the region and gain that best match a field, and the nats that it explains minus its edges'.

    The iteration starts from the least-squares gain on the path's current region.
    """
    matched, norms = (path.responses[0].conj() * field).sum(axis=0), sensing_gain.sum(axis=0) + 1e-300
    lit, dark = path.visibility, np.zeros_like(path.visibility)
    for _ in range(2):
        gains = lit @ matched / (lit @ norms)
        lit, edges = _regions(_log_odds(path.responses, gains, path.spectra, dark, field, sensing_gain), search)
    gain = (match := np.vdot(lit, matched)) / np.vdot(lit, norms)
    nats = (gain.conjugate() * match).real - edges[0]
    return path.but(gains=np.array([gain]), visibility=lit, shape_nats=edges), float(nats)


def likeliest_regions(fits: Sequence[Fit], search: Search) -> tuple[Array, Array]:
    """The most probable regions (paths × N) given several fits of the same user paths, and each region's penalty."""
    parts = ((fit.model.user_paths, fit.matched_field) for fit in fits)
    odds = (_log_odds(own.responses, own.gains, own.spectra, own.visibility, *field) for own, field in parts)
    return _regions(reduce(np.add, odds), search)


def redraw_regions(fit: Fit, search: Search) -> Fit:
    """Replace the visibility regions by the most probable ones if that lowers the cost: together, or path by path."""
    paths, (visibility, nats) = fit.model.user_paths, likeliest_regions([fit], search)
    if not np.count_nonzero(differs := visibility != paths.visibility):
        repriced = abs(nats - paths.shape_nats).sum() > 0.1
        return fit.with_model(fit.model.but(paths.but(shape_nats=nats))) if repriced else fit
    changed, each = differs.any(axis=1), np.eye(len(paths), dtype=bool)
    best = _cheaper(fit, fit.with_model(with_regions(fit.model, changed, visibility, nats)))
    for path in each[changed] if best is fit and changed.sum() > 1 else ():
        best = _cheaper(best, best.with_model(with_regions(best.model, path, visibility, nats)))
    # Interference between elements can create a narrow false gap that the log odds never close, so try it closed.
    for path in each[(paths.shape_nats > 0) & (paths.visibility.mean(axis=1) > 0.9)]:
        best = _cheaper(best, best.with_model(with_regions(best.model, path)))
    return best


def close_slivers(fit: Fit, search: Search, narrower: float = 1.0) -> Fit:
    """Close all narrow gaps at once. Where two paths cancel, both can get a false gap that neither closes alone.

    On a large aperture a true shadow can also be this narrow, so a first call scales the width limit by `narrower`.
    """
    paths, dearest = fit.model.user_paths, search.plan.edge_nats[1].max()
    if paths.shape_nats.max() < 2 * dearest:
        return fit
    odds = (2 * paths.visibility - 1) * (2 * dearest * narrower / (search.tuning.sliver * fit.data.elements))
    visibility, nats = _regions(odds, search)
    if not (simpler := nats < paths.shape_nats - 1.5 * dearest).any():
        return fit
    return _cheaper(fit, redraw_regions(fit.with_model(with_regions(fit.model, simpler, visibility, nats)), search))


def edge_prices(aperture: Aperture, labels: Array | None, tuning: Tuning) -> list[Array]:
    """The penalty in nats of an edge before each row of elements, and before each column."""
    ranks, each = aperture.ranks, tuning.edge_nats * (1 + (labels is not None))
    prices = [np.full(side + 1, log(side) + each) for side in ranks.shape]
    for axis, costs in enumerate(prices):
        if labels is not None and aperture.uniform:
            costs[1:-1][np.diff(labels.reshape(ranks.shape), axis=axis).all(1 - axis)] = tuning.named_edge_nats
        elif labels is not None:  # boundaries that no subarray extends across
            ends = np.zeros(labels.max() + 1, int), np.zeros(ranks.shape[axis], int)
            np.maximum.at(ends[0], labels, ranks.places[axis])
            np.maximum.at(ends[1], ranks.places[axis], ends[0][labels])
            costs[1:][np.maximum.accumulate(ends[1]) == np.arange(len(ends[1]))] = tuning.named_edge_nats
        costs[[0, -1]] = 0
    return prices


def _regions(odds: Array, search: Search) -> tuple[Array, Array]:
    """The unions of rectangles that best match the log odds (paths × N), and their penalties."""
    ranks = search.plan.scanner.aperture.ranks
    if ranks.index is None:
        return _draw(odds, *search.plan.edge_nats)
    lit, nats = _draw(ranks.summed(odds).reshape(len(odds), prod(ranks.shape)), *search.plan.edge_nats)
    lit = lit.take(ranks.index, axis=1)
    dark = ~lit.any(axis=1)  # the region covered only cells without elements
    lit[dark], nats[dark] = 1, 0
    return lit, nats


def _cheaper(*fits: Fit) -> Fit:
    return min(fits, key=lambda fit: fit.cost + fit.model.user_paths.shape_nats.sum())


def change_lit_blocks(fit: Fit, search: Search) -> Iterator[Proposal]:
    """Propose the best change to the visibility of one strong path's eight blocks.

    Unlike `_log_odds`, it accounts for the coupling between elements through the pilots. This matters with few pilots,
    and where the other parameters are biased by a wrong region.
    """
    model, cells, paths = fit.model, search.plan.cells, fit.model.user_paths
    if not (
        cells and (search.restarts is not None or search.plan.scarce) and 1 < len(model) <= search.tuning.few_paths
    ):
        return
    strongest, blocks = np.argsort(-paths.powers)[:4], 1.0 * (cells.block_of == np.arange(BLOCKS)[:, None])
    lit, pieces = paths.visibility[strongest] @ blocks.T / blocks.sum(axis=1), paths[strongest.repeat(BLOCKS)]
    # Add each block of each path as a separate path, so that the Jacobian has a column for its amplitude.
    pieces = pieces.but(
        visibility=np.tile(blocks, (len(lit), 1)), free=pieces.free & (np.arange(PARAMETERS) == AMPLITUDE)
    )
    hessian, gradient = fit.score_test(
        model.but(pieces + paths), np.arange(len(pieces) + model.free.sum()) < len(pieces)
    )
    hessians, changes = np.einsum("aiaj->aij", hessian.reshape(lit.shape * 2)), PATTERNS - lit[:, None]
    nats = np.vecdot(2 * gradient.reshape(-1, 1, BLOCKS) - changes @ hessians, changes)
    nats += paths.shape_nats[strongest, None] - cells.edge_nats * EDGES - 2 * search.tuning.refit_nats
    # The linearisation wrongly lets the gain compensate for removing most of a path, so exclude such patterns.
    nats[0.4 * lit.sum(axis=1, keepdims=True) > lit @ PATTERNS.T] = -np.inf
    path, pattern = divmod(int(nats.argmax()), len(PATTERNS))
    if nats.max() > 0:
        chosen, visibility = np.arange(len(paths)) == strongest[path], PATTERNS[pattern] @ blocks
        yield Proposal(with_regions(model, chosen, visibility, cells.edge_nats * EDGES[pattern]), nats.max())


@kernel
def _log_odds(
    responses: Array, gains: Array, spectra: Array, visibility: Array, field: Array, sensing_gain: Array
) -> Array:
    """Paths × N: the log odds that each element is visible, with the others fixed.

    Interference from other elements is assumed to average out over the pilots. It does not average out over the
    subcarriers if it comes from a missing path of nearly the same delay. The log odds are therefore divided by the
    excess of the field's coherent sum over the band, relative to that of independent subcarriers.
    """
    odds: Array = np.zeros(visibility.shape)
    along, apart = np.empty(odds.shape[1], np.complex128), 0.0
    for f in range(len(field)):
        for n in range(len(along)):
            apart += field[f, n].real ** 2 + field[f, n].imag ** 2
    for path in range(len(odds)):
        together = strength = 0.0
        for n in range(len(along)):
            along[n] = 0
        for f in range(len(field)):
            weight = gains[path] * spectra[path, f]
            own = weight.real**2 + weight.imag**2
            strength += own / len(field)
            for n in range(len(along)):
                along[n] += weight * responses[path, f, n] * np.conj(field[f, n])
                odds[path, n] += (2 * visibility[path, n] - 1) * own * sensing_gain[f, n]
        for n in range(len(along)):
            together += along[n].real ** 2 + along[n].imag ** 2
        share = 1 / max(together / (strength * apart + 1e-300) - 1, 1.0)  # a ratio of up to two may be chance
        for n in range(len(along)):
            odds[path, n] = share * (odds[path, n] + 2 * along[n].real)
    return odds


@kernel
def _best_rectangle(gains: Array, row_nats: Array, column_nats: Array) -> tuple[float, int, int, int, int]:
    """Kadane's algorithm for the rectangle that maximises the sum of `gains` minus the penalties of its edges.

    On a tall plane, the top and bottom are first tried every few rows, and then row by row around the best pair.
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
def _draw(odds: Array, row_nats: Array, column_nats: Array) -> tuple[Array, Array]:
    """The regions that best match these log odds, and their penalties.

    Starting once from all visible and once from all invisible, flip the best rectangle as long as its log odds exceed
    the penalties of its edges. Keep the better of the two results.
    """
    visibility, nats, columns = np.ones(odds.shape), np.zeros(len(odds)), len(column_nats) - 1
    lit, gains = np.empty(odds.shape[1]), np.empty(odds.shape[1])
    for path in range(len(odds)):
        best = -np.inf
        for start in (1.0, 0.0):
            score, spent = 0.0, 0.0
            for n in range(len(lit)):
                lit[n], gains[n], score = start, (1 - 2 * start) * odds[path, n], score + start * odds[path, n]
            for _ in range(8):
                gain, top, bottom, left, right = _best_rectangle(gains.reshape(-1, columns), row_nats, column_nats)
                if gain <= 0:
                    break
                score += gain
                spent += row_nats[top] + row_nats[bottom] + column_nats[left] + column_nats[right]
                for row in range(top, bottom):
                    for n in range(row * columns + left, row * columns + right):
                        lit[n], gains[n] = 1 - lit[n], -gains[n]
            if score > best and sum(lit) > 0:
                best, nats[path] = score, spent
                for n in range(len(lit)):
                    visibility[path, n] = lit[n]
            best = score if start else best
    return visibility, nats
