"""What each move of `gridless` is worth: the mean error without it, on links that need it.

python -m benchmarks.ablation [--trials N]
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed

from fresnelops.scenarios import nmse
from fresnelops.solvers import Gridless, estimate

from .accuracy import ARRAY, PLANE, RIS, decibels
from .measure import table, write_into

STAGES = ("begin", "release", "settle", "repair", "finish", "restarts", "tapers", "runners_up", "aliases")


@dataclass(frozen=True, kw_only=True)
class Without(Gridless):
    """The default estimator, less the moves of these names."""

    moves: tuple[str, ...] = ()

    def plan(self, measurement, data):
        def kept(moves):
            return tuple(move for move in moves if getattr(move, "func", move).__name__ not in self.moves)

        plan = super().plan(measurement, data)
        return replace(plan, grow=tuple(map(kept, plan.grow)), **{name: kept(getattr(plan, name)) for name in STAGES})
