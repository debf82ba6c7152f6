"""The two ways of running ASSBL's EM: on a growing set of blocks, or on one block for every angle."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from fresnelops.operators import PolarDictionary, SubarrayDictionary
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import TILE_ENTRIES
from fresnelops.operators.waves import ANGLE, CURVATURE

from ...sparse.hierarchical import HierarchicalPrior, HierarchicalSBL
from ...sparse.problem import Problem, Solution, largest
from ...sparse.solver import Solver
from ..estimator import Callback, Estimator
from ..free_gains import FreeGains
from ..grids import polar_grid, subarray_count
from ..measurement import Measurement
from ..reporting import run
from ..result import Estimate
from .blocks import Blocks

_DOMINANT = 8  # in `Assbl.full()`, only this many of the strongest blocks have their range refined
_PATIENT = 2.0  # a retry with fewer subarrays stops when its log evidence is this many block penalties short
# In log evidence: a retry is kept if it gains the first, and is the last if it loses the second.
_LEAD_NATS, _LOST_NATS = 15.0, 3.0
_POOR = 0.06  # a fit is poor if its residual holds more than this share of the power of y
_TOLERANCE = 1e-3  # the relative change of the gains at which EM has converged


@dataclass(frozen=True, kw_only=True)
class Assbl(Estimator):
    """Adaptive structured SBL (ASSBL) for a line array: h = D(r) z, with a hierarchical prior on z.

    Each block of D(r) is one spherical wave split into G subarrays, so z has a gain for every path on every subarray.
    By default blocks are added one at a time from a search of the polar dictionary, and EM runs only on those. An
    iteration then costs O(S N T + (S G)³) for S blocks, N elements and T outputs. `Assbl.full()` is the paper's form.

    Attributes:
        solver: Any `Solver`, which learns the variances of z and of the noise. Its `blocks` are set to ASSBL's. The
            default is the paper's EM: `HierarchicalSBL` with `prior`.
        prior: The hierarchical prior on z.
        active_set: If false, there is a block for each of the N grid angles, and an iteration costs O(T² N G).
        least_evidence: A block is added only if it raises the log evidence, ln p(y), by more than this.
        em_steps: The number of EM steps in each iteration of the active-set form.
        subarrays: G, if the measurement gives none.
    """

    links = ("array",)
    searches_grid = True
    layouts = "uniform"
    takes_planar = False
    takes_wideband = False

    solver: Solver | None = None
    prior: HierarchicalPrior = field(default_factory=HierarchicalPrior)
    active_set: bool = True
    least_evidence: float = 8.0
    em_steps: int = 3
    subarrays: int = 8
    max_iterations: int = 40

    @classmethod
    def full(cls) -> Assbl:
        """The paper's form: every grid angle has a block, and the rates λ and ζ are learned."""
        prior = HierarchicalPrior(block_rate=1.0, local_rate=1.0, learn_rates=True)
        return cls(prior=prior, active_set=False, max_iterations=300)

    def memory_bytes(self, measurement: Measurement) -> float:
        subarrays, (elements, outputs) = subarray_count(measurement, self.subarrays), measurement.pilots.shape
        blocks = self.max_iterations if self.active_set else elements
        scan = polar_grid(measurement, 2).shape[1] * subarrays
        return 16.0 * (
            6 * outputs * blocks * subarrays + 3 * scan + 10 * self.max_iterations * elements + 4 * TILE_ENTRIES
        )

    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        polar, y = polar_grid(measurement, 2 if self.active_set else 1), measurement.observations[0].T
        problem = Problem(measurement.sensing @ polar, y, measurement.noise_variance)
        if not problem.y_energy:
            return Estimate(channel=measurement.from_cube(np.zeros((1, 1, polar.shape[0]))), noise_variance=0.0)
        subarrays = subarray_count(measurement, self.subarrays)
        # A unit-modulus atom keeps, on average, the energy of the whole combiner.
        unit = problem.y_energy / energy(measurement.sensing.H.column_norms())
        fit = FreeGains(measurement, y, np.zeros((2, 0)), np.zeros((0, subarrays)))
        nothing = Solution(np.zeros((0, 1), complex), np.zeros(0), problem.noise(problem.y_energy))
        empty, search = Blocks(problem, unit, fit, nothing), self._adaptive if self.active_set else self._everywhere
        return run(empty, search(empty, polar), self.max_iterations, callback)

    def _solver(self, state: Blocks, em_steps: int) -> Solver:
        solver = self.solver or HierarchicalSBL(prior=self.prior, max_iterations=em_steps, tolerance=0.0)
        return solver.knowing(blocks=state.fit.ridge.shape[1])

    def _adaptive(self, empty: Blocks, polar: PolarDictionary) -> Iterator[Blocks]:
        """Add blocks, and retry a poor fit with fewer subarrays: weak paths cannot each support G free gains."""
        best, (outputs, subarrays) = empty, (len(empty.problem.y), empty.fit.ridge.shape[1])
        for best in self._grown(empty, polar):
            yield best
        while (subarrays := subarrays // 2) and _is_poor(best, outputs):
            coarse = replace(empty, fit=replace(empty.fit, ridge=np.zeros((0, subarrays))))
            *_, grown = coarse, *replace(self, least_evidence=self.least_evidence / 2)._grown(coarse, polar, _PATIENT)
            lead = grown.posterior.log_evidence - best.posterior.log_evidence
            lead -= _price(polar) * (len(grown.gains) - len(best.gains))
            if lead < -_LOST_NATS:  # the data need the finer subarrays
                return
            if lead > _LEAD_NATS:
                yield (best := grown)

    def _grown(self, state: Blocks, polar: PolarDictionary, patience: float = 0.7) -> Iterator[Blocks]:
        # Paths that are not yet found inflate the noise estimate, so a true block may gain less log evidence than its
        # penalty. It is kept if the following blocks make up the deficit.
        price, owed, kept, solver = _price(polar), 0.0, state, self._solver(state, self.em_steps)
        while state.gains.size < 2 * len(state.residual) and owed < patience * price:
            for geometry, variance in _candidates(state, polar):
                trial = state.with_blocks(geometry, np.array([variance])).adapted(2).solved(solver)
                if (added := trial.posterior.log_evidence - state.posterior.log_evidence) > self.least_evidence:
                    break
            else:
                break
            state, owed = trial, max(0.0, owed + price - added)
            kept = kept if owed else state
            yield kept
        if kept.gains.size:
            yield kept.solved(solver).adapted(3).solved(solver)

    def _everywhere(self, empty: Blocks, polar: PolarDictionary) -> Iterator[Blocks]:
        # With G N gains for T outputs EM drives the noise to zero, so it is held where the active-set form leaves it.
        *_, grown = empty, *replace(self, prior=HierarchicalPrior())._grown(empty, polar)
        problem, solver = replace(empty.problem, noise_variance=grown.noise_variance), self._solver(empty, 1)
        matches = power(problem.operator.rmatmat(problem.y)).reshape(-1, polar.angles)
        cells, best = matches.argmax(axis=0) * polar.angles + np.arange(polar.angles), matches.max(axis=0)
        state = replace(empty, problem=problem).with_blocks(_geometry(polar, cells), empty.unit * best / best.sum())
        for iteration in count(1):
            before, state = state.solution.x, state.solved(solver)
            if iteration % 10 == 0:
                state = state.adapted(2, _DOMINANT)
            yield state
            if energy(state.solution.x - before) <= _TOLERANCE**2 * energy(before):
                return


def _price(polar: PolarDictionary) -> float:
    """The log-evidence penalty of a block. The best of Q̄ atoms gains a little over ln Q̄ on pure noise."""
    return 1.15 * np.log(polar.shape[1])


def _is_poor(state: Blocks, outputs: int) -> bool:
    """Whether the residual holds much of the power of y, and clearly more than the noise if that is given."""
    left = energy(state.residual) / max(outputs - state.gains.size, outputs / 4)
    return left > max(_POOR * state.problem.y_energy / outputs, 1.5 * (state.problem.noise_variance or 0.0))


def _candidates(state: Blocks, polar: PolarDictionary) -> Iterator[tuple[Array, float]]:
    """Candidate blocks with initial variances: the best fully visible atom, then the best block of subarrays."""
    back = state.fit.measurement.sensing.rmatmat(state.residual)
    variance = 0.5 * state.unit * energy(state.residual) / state.problem.y_energy
    yield _geometry(polar, largest(power(polar.rmatvec(back[:, 0])), 1)), variance
    structured = SubarrayDictionary(polar, state.fit.ridge.shape[1])
    by_block = power(structured.rmatmat(back)).reshape(polar.shape[1], -1).sum(axis=1)
    yield _geometry(polar, largest(by_block, 1)), variance


def _geometry(polar: PolarDictionary, cells: Array) -> Array:
    return polar.wavefronts(cells)[:, [ANGLE, CURVATURE]].T
