"""The two-stage baseline: paths first, then their visibility."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fresnelops.operators import Dense

from ...sparse.sbl import SBL
from ...sparse.solver import Solver
from ..estimator import Callback
from ..measurement import Measurement
from ..reporting import run
from ..result import Estimate
from .algorithm import TsJbe, penalised_misfit, with_visibility
from .free_atoms import FreeAtoms

_REACH = 8  # in beamwidths: how far the side lobes of a partly hidden path are patched with further atoms
_ROUNDS = 5


@dataclass(frozen=True, kw_only=True)
class TwoStage(TsJbe):
    """Off-grid SBL with everything visible; then, with the paths fixed, visibility and gains in turn.

    The first stage explains a hidden subarray with further atoms around the path. So the second starts from the
    strongest atom of each cluster, and `gain_solver` then takes back those of the others that are still needed.
    """

    gain_solver: Solver = field(default_factory=lambda: SBL(max_iterations=4, false_alarms=0.01))

    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        start = FreeAtoms.empty(self.link(measurement))
        return run(start, self._stages(start), self.max_iterations + _ROUNDS, callback)

    def _stages(self, paths: FreeAtoms) -> Iterator[FreeAtoms]:
        first_stage = TsJbe(
            gain_solver=self.gain_solver, visibility_solver=None, patience=self.patience, steps_after=self.steps_after
        )
        for _, paths in zip(range(self.max_iterations), first_stage.search(paths), strict=False):
            yield paths
        if not len(paths.gains) or not self.visibility_solver:
            return
        link, best, visible = paths.link, paths, paths.visible.copy()
        chosen = _leaders(paths)
        model = FreeAtoms(link, paths.geometry[:, chosen], paths.gains[chosen], visible[chosen])
        for _ in range(_ROUNDS):
            masked = with_visibility(model, self.visibility_solver)
            lit = np.isin(paths.geometry[0], masked.geometry[0])
            visible[lit] = masked.visible
            pool = FreeAtoms(link, paths.geometry, paths.gains, visible)
            columns = Dense(pool.gain_problem()[0].columns(np.arange(len(visible))))
            late = _ >= 2
            gains = np.zeros(len(visible), complex)
            use = np.arange(len(visible)) if late else chosen
            gains[use] = SBL().solve(columns.columns(use), link.y, noise_variance=paths.noise_variance).x
            kept = np.flatnonzero(gains)
            model = FreeAtoms(link, paths.geometry[:, kept], gains[kept], visible[kept])
            best = min(best, model, key=penalised_misfit)
            yield best


def _leaders(paths: FreeAtoms) -> np.ndarray:
    """The atoms that have no stronger one nearby."""
    measurement, (angle, _, bs_angle), strength = paths.link.measurement, paths.geometry, abs(paths.gains)
    near = strength[:, None] < strength
    for aperture, values, reach in ((measurement.aperture, angle, _REACH), (measurement.bs_aperture, bs_angle, 0.5)):
        near &= abs(aperture.wrapped(values[:, None] - values)) < reach * aperture.angle_period / aperture.elements
    return np.flatnonzero(~near.any(axis=1))
