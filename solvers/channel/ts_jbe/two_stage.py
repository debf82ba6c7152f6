"""The two-stage baseline: paths first, then their visibility."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from fresnelops.operators import ColumnKhatriRao
from fresnelops.operators.arrays import Array

from ...sparse.sbl import SBL
from ...sparse.solver import Solver
from ..direct_path import removing_direct_path
from ..estimator import Callback
from ..measurement import Measurement
from ..reporting import run
from ..result import Estimate
from .algorithm import TsJbe, decided_visibility, penalised_misfit
from .free_atoms import FreeAtoms

_REACH = 8  # in beamwidths: how far from a partly hidden path the first stage adds atoms to fit its side lobes
_STEPS = 10  # Levenberg-Marquardt steps in the refit that ends the first stage
_ROUNDS_ALONE, _ROUNDS_TOGETHER = 2, 3  # of the second stage, without and with the weaker atoms of each cluster


@dataclass(frozen=True, kw_only=True)
class TwoStage(TsJbe):
    """A two-stage baseline: off-grid SBL with fully visible paths, then masks and gains in turn with the paths fixed.

    The first stage fits a partly hidden path with a cluster of atoms. It therefore ends by refitting only the strongest
    atom of each cluster. The second stage restores those of the other atoms that are still needed.
    """

    gain_solver: Solver = field(default_factory=lambda: SBL(max_iterations=4, false_alarms=0.01))

    @removing_direct_path
    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        start = FreeAtoms.empty(self.link(measurement))
        return run(start, self._stages(start), self.max_iterations + _ROUNDS_ALONE + _ROUNDS_TOGETHER + 1, callback)

    def _stages(self, start: FreeAtoms) -> Iterator[FreeAtoms]:
        first_stage, paths = replace(self, visibility_solver=None), start
        for paths in islice(first_stage.search(start), self.max_iterations):
            yield paths
        if not len(paths.gains) or not self.visibility_solver:
            return
        link, best, chosen = paths.link, paths, _leaders(paths)
        model = FreeAtoms(link, paths.geometry[:, chosen], paths.gains[chosen], paths.visible[chosen]).refined(_STEPS)
        geometry, gains = np.hstack([model.geometry, paths.geometry]), np.concatenate([model.gains, paths.gains])
        visible, kept = np.ones((len(gains), link.subarrays), bool), np.arange(len(chosen))
        for pool in _ROUNDS_ALONE * [kept] + _ROUNDS_TOGETHER * [np.arange(len(visible))]:
            visible[kept] = decided_visibility(model, self.visibility_solver)
            candidates = FreeAtoms(link, geometry[:, pool], gains[pool], visible[pool])
            operator = ColumnKhatriRao(candidates.seen.T, candidates.at_bs.T)
            solution = SBL(thorough=False).solve(operator, link.y, noise_variance=paths.noise_variance)
            kept = pool[solution.support]
            model = FreeAtoms(link, geometry[:, kept], solution.x[solution.support], visible[kept])
            best = min(best, model, key=penalised_misfit)
            yield best


def _leaders(paths: FreeAtoms) -> Array:
    """The atoms that have no stronger one nearby."""
    measurement, (angle, _, bs_angle), strength = paths.link.measurement, paths.geometry, abs(paths.gains)
    near = strength[:, None] < strength
    for aperture, values, reach in ((measurement.aperture, angle, _REACH), (measurement.bs_aperture, bs_angle, 0.5)):
        near &= abs(aperture.wrapped(values[:, None] - values)) < reach * aperture.angle_period / aperture.elements
    return np.flatnonzero(~near.any(axis=1))
