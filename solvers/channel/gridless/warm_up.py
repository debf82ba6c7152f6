"""Compilation of all kernels at once, so that a rarely used one does not stall a later run."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from numba.core import event

from fresnelops.operators import Dense, SubsampledDft
from fresnelops.operators.posterior import gaussian_posterior

from ...model import SINGLE
from ..measurement import RisMeasurement
from .moves.close_paths import untangle_clusters
from .moves.fit_tapers import tapered
from .plan import Plan, observations_of
from .posterior import average
from .search import Search


@contextmanager
def compiling_together() -> Iterator[None]:
    """If anything inside had to be compiled, compile the rest. Also a decorator, as `@compiling_together()`."""
    with event.install_timer("numba:compile", lambda _: warm_up()):
        yield


@cache
def warm_up() -> None:
    """Run a small single-path link through every stage."""
    phases = SubsampledDft(64, 32).to_dense()
    measurement = RisMeasurement(y=np.ones((2, 64)) @ phases, ris_phases=phases, carrier_hz=28e9)
    search = Search(Plan(measurement, observations_of(measurement), 2, 0))
    paths = (fit := search.complete(search.start)).model.user_paths
    next(untangle_clusters(fit.with_model(fit.model.but(paths + paths + paths)), search), None)
    average(fit, search)
    tapered(fit, search, 2, rounds=2)
    for dtype in (complex, SINGLE):  # the tapers' posterior runs in either precision
        gaussian_posterior(Dense(np.eye(2, dtype=dtype)), np.ones((2, 1), dtype), np.ones(2), 1.0)
