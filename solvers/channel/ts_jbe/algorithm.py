"""Algorithm 1 of the TS-JBE paper."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import log
from typing import Literal, TypeVar

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import TILE_ENTRIES

from ...sparse.priors import BinaryMarkov
from ...sparse.problem import NOISE_FLOOR
from ...sparse.solver import Solver
from ...sparse.subspaces import EnergySubspace, NoiseSubspace
from ...sparse.turbo import TurboLMMSE
from ...sparse.vbi import VBI, ThreeLayerPrior
from ..direct_path import removing_direct_path
from ..estimator import Callback, Estimator
from ..grids import polar_grid, subarray_count
from ..measurement import Measurement
from ..reporting import run
from ..result import Estimate
from .free_atoms import FreeAtoms
from .model import Link, Model
from .printed_grid import PrintedGrid

AnyModel = TypeVar("AnyModel", bound=Model)

_STEADY_NATS = 50.0  # a grid update has converged if it lowers `penalised_misfit` by less than this
_PROGRESS_NATS = 25.0  # an iteration has stalled if it lowers `penalised_misfit` by less than this

_WORKING_GAINS = VBI(
    max_iterations=1,
    subspace=NoiseSubspace(false_alarms=1e-3, admissions=6, peak_share=0.2, coherence=0.25, keep_share=1.4),
)
_ONE_TURBO_PASS = TurboLMMSE(max_iterations=1, prior=BinaryMarkov())


@dataclass(frozen=True, kw_only=True)
class TsJbe(Estimator):
    """Turbo-structured joint Bayesian estimation (TS-JBE) of a RIS cascade.

    Each outer iteration estimates the gains by `VBI` on D̃₁, then the visibility masks by `TurboLMMSE` on D̃₂, then the
    atoms' offsets from the grid. The defaults are the modified algorithm `ts-jbe`, and `TsJbe.printed()` is the
    algorithm as printed. An outer iteration costs O(M (Q̄ log N + N P) + S N P + (S K)³) for M BS antennas, N elements,
    P pilots, Q̄ grid atoms, S active atoms and K subarrays.

    Attributes:
        gain_solver: Any `Solver`, for the gains. Its `max_iterations` is the paper's I_x.
        visibility_solver: Any `Solver`, for the masks. Its `max_iterations` is the paper's I_v. With None, every path
            is fully visible. A `BinaryMarkov` prior gets its length and activity from the current masks.
        offsets: "atom" gives each atom its own BS angle, and refines offsets and gains jointly by Levenberg-Marquardt.
            "row" gives each row of X one BS offset, and follows the paper's (65)-(67).
        steps_before, steps_after: The numbers of grid updates before and after the visibility module.
        patience: After this many iterations without a clearly better penalised likelihood, return to the best iterate
            and finish with its masks fixed. With None, the last iterate is returned.
        subarrays: K, if the measurement gives none.
        oversampling: Grid angles per RIS element.
        max_iterations: The most outer iterations, the paper's I_out.
    """

    links = ("ris",)
    searches_grid = True
    layouts = "uniform"
    takes_planar = False
    takes_wideband = False

    gain_solver: Solver = _WORKING_GAINS
    visibility_solver: Solver | None = _ONE_TURBO_PASS
    offsets: Literal["atom", "row"] = "atom"
    steps_before: int = 2
    steps_after: int = 2
    patience: int | None = 3
    subarrays: int = 8
    oversampling: int = 2
    max_iterations: int = 40

    def __post_init__(self) -> None:
        if self.offsets not in ("atom", "row"):
            raise ValueError(f"offsets must be 'atom' or 'row', and is {self.offsets!r}")

    @classmethod
    def printed(cls) -> TsJbe:
        """Algorithm 1 with only its misprints corrected. The priors and iteration counts are our choice."""
        return cls(
            gain_solver=VBI(
                max_iterations=5, prior=ThreeLayerPrior(rate=1.0), subspace=EnergySubspace(), gradient_steps=3
            ),
            visibility_solver=TurboLMMSE(max_iterations=5, prior=BinaryMarkov(), damping=0.0),
            offsets="row",
            steps_before=0,
            steps_after=1,
            patience=None,
            oversampling=1,
            max_iterations=25,
        )

    def memory_bytes(self, measurement: Measurement) -> float:
        unknowns = polar_grid(measurement, self.oversampling).shape[1] * measurement.bs_aperture.elements
        return super().memory_bytes(measurement) + 160.0 * unknowns + 16.0 * 6 * TILE_ENTRIES

    @removing_direct_path
    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        link = self.link(measurement)
        start = FreeAtoms.empty(link) if self.offsets == "atom" else PrintedGrid.on_grid(link)
        return run(start, self.search(start), self.max_iterations, callback)

    def link(self, measurement: Measurement) -> Link:
        return Link(measurement, subarray_count(measurement, self.subarrays), self.oversampling)

    def search(self, best: AnyModel) -> Iterator[AnyModel]:
        """The model to report after each outer iteration. It ends on convergence."""
        if self.patience is None:
            yield from self._iterations(best, self.visibility_solver)
            return
        for solver, patience in ((self.visibility_solver, self.patience), (None, 1)):
            stalled = 0
            for model in self._iterations(best, solver):
                gained = penalised_misfit(best) - penalised_misfit(model)
                best = model if gained > 0 else best
                stalled = 0 if gained > _PROGRESS_NATS else stalled + 1
                yield best
                if stalled >= patience:
                    break
            else:
                return

    def _iterations(self, model: AnyModel, visibility_solver: Solver | None) -> Iterator[AnyModel]:
        link, steady = model.link, False
        gain_solver = self.gain_solver.knowing(group_size=len(link.bs_angles))
        while link.y_energy:
            operator, start, noise = model.gain_problem()
            grown = model.with_gains(gain_solver.solve(operator, link.y, noise_variance=noise, start=start))
            if grown is model and steady:
                # Unconverged offsets inflate the residual and can hide a new atom, so they are refined before stopping.
                model = grown.refined(self.steps_after)
                if model is not grown:
                    yield model
                if penalised_misfit(grown) - penalised_misfit(model) < _STEADY_NATS:
                    return
                steady = False
                continue
            steps_before = 0 if grown is model else self.steps_before
            grown = grown.refined(steps_before)
            visible = decided_visibility(grown, visibility_solver) if visibility_solver else grown.visible
            masked = grown.with_visibility(visible)
            steady = masked is grown
            model = masked if steady and steps_before else masked.refined(self.steps_after)
            steady = steady and penalised_misfit(grown) - penalised_misfit(model) < _STEADY_NATS
            yield model


def penalised_misfit(model: Model) -> float:
    """The negative log-likelihood at the best noise variance, up to a constant, plus a penalty for each atom."""
    link = model.link
    price = len(model.visible) * link.atom_price
    return len(link.y) * log(max(model.misfit / link.y_energy, NOISE_FLOOR)) + price


def decided_visibility(model: Model, solver: Solver) -> Array:
    """The visibility module, on the real form (43), in which each part carries half the noise.

    A solver with a `BinaryMarkov` prior estimates the masks. Any other estimates their change, which is sparse.
    """
    if not len(model.visible) or not len(atoms := model.undecided()):
        return model.visible
    visible, (operator, y) = model.visible.copy(), model.visibility_problem(atoms)
    present, noise = visible[atoms].ravel() * 1.0, model.noise_variance / 2
    if isinstance(prior := getattr(solver, "prior", None), BinaryMarkov):
        activity = (visible.sum() + 4) / (visible.size + 8)  # as if one half-visible atom had been seen too
        solver = solver.knowing(prior=replace(prior, length=model.link.subarrays, activity=activity))
        estimate = solver.solve(operator, y, noise_variance=noise).x
    else:
        estimate = present + solver.solve(operator, y - operator.matvec(present), noise_variance=noise).x
    visible[atoms] = estimate.reshape(len(atoms), -1) > 0.5
    return visible
