"""Visible regions on eight blocks of a line, decided with the cross-talk that the element-wise odds leave out.

That matters with few pilots, and where the other parameters have bent to make up for a wrong region.
"""

from __future__ import annotations

import numpy as np

from .bundle import AMPLITUDE
from .fit import Fit
from .jacobian import Jacobian
from .refinement import free_covariance
from .search import Proposal
from .zoom import BLOCKS, EDGE_NATS, layout

_PATTERNS = (np.arange(1, 2**BLOCKS)[:, None] >> np.arange(BLOCKS) & 1).astype(float)
_PATTERN_NATS = EDGE_NATS * abs(np.diff(_PATTERNS, axis=1)).sum(axis=1)
_MOST_PATHS = 4


def with_other_blocks(fit: Fit) -> Proposal:
    """The best change to one of the strongest paths' blocks, with every parameter free to follow to first order."""
    users = fit.users
    paths = np.argsort(-users.energies)[:_MOST_PATHS]
    membership = (layout(fit.link).block_of == np.arange(BLOCKS)[:, None]).astype(float)
    lit = users.visibility[paths] @ membership.T / membership.sum(axis=1)

    # Each block of each path joins as a wave of its own, so that the Jacobian has a column for its amplitude.
    pieces = users[paths.repeat(BLOCKS)].but(visibility=np.tile(membership, (len(paths), 1)))
    jacobian = Jacobian(pieces + users, fit.departures, fit.arrivals, fit.incident)
    curvature, gradient = jacobian.normal_equations(fit.whitener, fit.white_residual)
    blocks, free = 8 * np.arange(len(pieces)) + AMPLITUDE, 8 * len(pieces) + fit.free
    coupling = curvature[np.ix_(blocks, free)]
    regression = coupling @ free_covariance(fit)
    stiffness = (curvature[np.ix_(blocks, blocks)] - regression @ coupling.T).reshape(len(paths), BLOCKS, -1, BLOCKS)
    pull = (gradient[blocks] - regression @ fit.normal_equations[1]).reshape(len(paths), BLOCKS, 1)

    changes = _PATTERNS - lit[:, None]
    nats = (2 * changes @ pull)[..., 0] - ((changes @ np.einsum("aiaj->aij", stiffness)) * changes).sum(axis=2)
    nats += users.outline_nats[paths, None] - _PATTERN_NATS
    # Losing most of a path looks free to first order, as its gain seems able to make up for it.
    nats[0.4 * lit.sum(axis=1, keepdims=True) > (_PATTERNS @ lit.T).T] = -np.inf
    path, pattern = divmod(int(nats.argmax()), len(_PATTERNS))
    visibility, outline_nats = users.visibility.copy(), users.outline_nats.copy()
    visibility[paths[path]], outline_nats[paths[path]] = _PATTERNS[pattern] @ membership, _PATTERN_NATS[pattern]
    return Proposal(fit.but(users=users.but(visibility=visibility, outline_nats=outline_nats)), nats.max() - 0.5)
