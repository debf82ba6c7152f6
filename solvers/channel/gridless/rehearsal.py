"""Compiling every kernel of the estimator at once.

Some are needed by one measurement in ten. Left to Numba, each would stall a run long after the first.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from numba.core import event

from fresnelops.operators import SubsampledDft

from ..measurement import RisMeasurement
from .clusters import clusters
from .explanation import hard_edged
from .growth import Growth
from .link import Link
from .search import empty_fit
from .shadows import shade


@contextmanager
def compiling_together() -> Iterator[None]:
    """If anything inside had to be compiled, compile the rest. Also a decorator, as `@compiling_together()`."""
    with event.install_timer("numba:compile", lambda _: rehearse()):
        yield


@cache
def rehearse() -> None:
    """Take a small link with one plain path through every stage."""
    phases = SubsampledDft(64, 32).to_dense()
    link = Link(RisMeasurement(y=np.ones((2, 64)) @ phases, ris_phases=phases, carrier_hz=28e9), centred=False)
    growth = Growth(2)
    fit = growth.grow(empty_fit(link))
    twins = fit.but(users=fit.users + fit.users)
    list(growth.untangled(twins, clusters(twins)[0], range(1, 2), 1))
    hard_edged(fit, [])
    shade(fit, rounds=2)
