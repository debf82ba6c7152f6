"""Visible regions on eight blocks of a line, decided with the cross-talk that the element-wise odds leave out.

That matters with few pilots, and where the other parameters have bent to make up for a wrong region.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....model.fit import Fit
from ....model.jacobian import Jacobian
from ....model.paths import AMPLITUDE, PARAMETERS
from ..search import Proposal, Search
from .zoom import BLOCKS

_PATTERNS = (np.arange(1, 2**BLOCKS)[:, None] >> np.arange(BLOCKS) & 1).astype(float)
_EDGES = abs(np.diff(_PATTERNS, axis=1)).sum(axis=1)
_MOST_PATHS = 4


def change_lit_blocks(fit: Fit, search: Search) -> Iterator[Proposal]:
    """The best change to one of the strongest paths' blocks, with every parameter free to follow to first order."""
    model, cells, paths = fit.model, search.plan.cells, fit.model.user_paths
    careful = search.restarts is not None or search.plan.scarce
    if cells is None or not (careful and len(paths) and len(model) <= search.tuning.few_paths):
        return
    strongest = np.argsort(-paths.powers)[:_MOST_PATHS]
    membership = (cells.block_of == np.arange(BLOCKS)[:, None]).astype(float)
    lit = paths.visibility[strongest] @ membership.T / membership.sum(axis=1)

    # Each block of each path joins as a path of its own, so that the Jacobian has a column for its amplitude.
    count = len(strongest) * BLOCKS
    amplitudes = np.tile(np.arange(PARAMETERS) == AMPLITUDE, (count, 1))
    pieces = paths[strongest.repeat(BLOCKS)].but(visibility=np.tile(membership, (len(strongest), 1)), free=amplitudes)
    hessian, gradient = fit.linearised(Jacobian(model.but(user_paths=pieces + paths), model.incident))
    regression = hessian[:count, count:] @ fit.inverse_hessian
    reduced = (hessian[:count, :count] - regression @ hessian[count:, :count]).reshape(len(lit), BLOCKS, -1, BLOCKS)
    slopes = (gradient[:count] - regression @ fit.normal_equations[1]).reshape(len(lit), BLOCKS, 1)

    changes = _PATTERNS - lit[:, None]
    nats = (2 * changes @ slopes)[..., 0] - ((changes @ np.einsum("aiaj->aij", reduced)) * changes).sum(axis=2)
    nats += paths.shape_nats[strongest, None] - cells.edge_nats * _EDGES
    # Losing most of a path looks free to first order, as its gain seems able to make up for it.
    nats[0.4 * lit.sum(axis=1, keepdims=True) > (_PATTERNS @ lit.T).T] = -np.inf
    path, pattern = divmod(int(nats.argmax()), len(_PATTERNS))
    visibility, shape_nats = paths.visibility.copy(), paths.shape_nats.copy()
    visibility[strongest[path]] = _PATTERNS[pattern] @ membership
    shape_nats[strongest[path]] = cells.edge_nats * _EDGES[pattern]
    if (margin := nats.max() - 2 * search.tuning.refit_nats) > 0:
        yield Proposal(model.but(user_paths=paths.but(visibility=visibility, shape_nats=shape_nats)), margin)
