"""Sparse Bayesian learning: plain, block and pattern-coupled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal

import numpy as np

from fresnelops.operators.arrays import Array, energy

from .missed_signal import may_have_missed_signal
from .omp import pursuit
from .problem import Problem, Solution, largest, row_power
from .thorough import SparseSolver, log_evidence

_WARM_UP = 12  # the threshold rises over this many iterations, so that correlated columns can compete first
_NEGLIGIBLE = 0.02  # a column below the threshold is pruned once 1 − Σ/γ is under this


@dataclass(frozen=True, kw_only=True)
class SBL(SparseSolver):
    """Sparse Bayesian learning: each row of x has a Gaussian prior whose variance γ maximises the evidence p(y).

    With `blocks` it is block SBL. If there are more columns than rows, maximising the evidence alone would fit the
    noise. So the variance of a column below the detection threshold is reduced until the column is pruned. It can
    return if it correlates with a later residual.

    An iteration costs one `Operator.posterior` on the unpruned columns, and two products.

    Attributes:
        rule: The update of γ from the posterior mean μ and variance Σ. "fixed-point" is MacKay's γ ← |μ|²/(1 − Σ/γ).
            "em" is γ ← |μ|² + Σ, which takes smaller steps.
        false_alarms: The expected number of columns that pure noise would lift over the threshold.
        initial_columns: Without a `start`, begin with this many of the columns most correlated with y. If `thorough` is
            set and a quick OMP passes the check for missed signal, begin with its support instead.
        tolerance: Stop when the relative change of x is below this.
    """

    rule: Literal["fixed-point", "em"] = "fixed-point"
    false_alarms: float = 0.1
    initial_columns: int = 512
    tolerance: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rule not in ("fixed-point", "em"):
            raise ValueError(f"rule must be 'fixed-point' or 'em', and is {self.rule!r}")

    def sparse_steps(self, problem: Problem) -> Iterator[Solution]:
        quick = pursuit(problem, self.false_alarms) if self.thorough and problem.start is None else None
        if quick and not may_have_missed_signal(problem, quick):
            problem = replace(problem, start=quick)
        steps = self._steps(problem)
        if problem.start is None and problem.noise_variance is None:
            for iteration, step in enumerate(steps, 1):
                if step.converged or iteration == 2 * _WARM_UP:
                    break
                yield step
            # A large support can fit pure noise so well that every column exceeds the threshold of its small residual.
            if 4 * len(step.support) > len(problem.y):
                rival = quick or pursuit(problem, self.false_alarms)
                if log_evidence(problem, rival) > log_evidence(problem, step):
                    steps = self._steps(replace(problem, start=rival))
                    step = next(steps)
            yield step
        yield from steps

    def _steps(self, problem: Problem) -> Iterator[Solution]:
        full_threshold = problem.threshold(self.false_alarms)
        prior, noise = self._initial(problem)
        previous = problem.zeros()
        returns = np.zeros(len(prior), np.uint8)  # counted, or a column on the threshold could come and go for ever
        for iteration in count(_WARM_UP if problem.start else 1):
            posterior = problem.operator.posterior(problem.y, prior, noise)
            active = np.flatnonzero(prior)
            explained, variance = row_power(posterior.mean[active]), posterior.variance[active]
            determined = np.maximum(1 - variance / prior[active], 1e-12)
            residual, used_noise = problem.residual(posterior.mean, active), noise
            noise = problem.noise(energy(residual), determined.sum())

            warmth = min(1.0, iteration / _WARM_UP)
            threshold = np.broadcast_to(
                problem.block_entries * (full_threshold / problem.block_entries) ** warmth, len(prior)
            )
            # The energy that each column would explain if it alone were left out of the fit, in noise variances.
            scores = np.zeros(len(prior))
            scores[active] = problem.pooled(explained / (variance * determined), active)
            standing = self._with_neighbours(scores / threshold)[active]
            learned = self._learned(problem, active, explained, variance, determined)
            failing = standing < 1
            faded = failing & (problem.pooled(determined - _NEGLIGIBLE, active) < 0)
            prior[active] = np.where(failing, np.minimum(learned, prior[active]) * 0.5 * standing, learned) * ~faded

            admitted = active[:0]
            if iteration >= _WARM_UP or not len(active):
                matches = problem.matches(residual)
                scores = np.where(prior > 0, scores, matches / noise * (returns < 3))
                outside = self._with_neighbours(scores / threshold) * ((scores > 0) & (prior == 0))
                admitted = np.flatnonzero(outside > max(1.0, 0.5 * outside.max()))  # weaker ones may be side lobes
                prior[admitted] = (matches * problem.inverse_energies / problem.block_entries)[admitted]
                returns[admitted] += 1

            settled = energy(posterior.mean - previous) <= self.tolerance**2 * energy(previous)
            steady = abs(noise - used_noise) <= 0.05 * noise and not failing.any() and not len(admitted)
            yield Solution.from_posterior(posterior, noise, settled and steady and iteration >= _WARM_UP)
            previous = posterior.mean

    def _initial(self, problem: Problem) -> tuple[Array, float]:
        sides = problem.y.shape[1]
        if start := problem.start:
            return problem.moments(start), problem.noise(start.noise_variance * problem.y.size)
        matches = problem.matches(problem.y) / problem.block_entries
        # The entries of a block match equally well, so a block is taken whole.
        kept = (
            matches >= matches[largest(matches, self.initial_columns * sides // int(np.min(problem.block_entries)))[-1]]
        )
        matches = matches * kept
        scale = problem.y_energy / (sides * matches.sum()) if matches.any() else 0.0
        return scale * matches * problem.inverse_energies, problem.noise(0.01 * problem.y_energy)

    def _with_neighbours(self, standing: Array) -> Array:
        return standing

    def _learned(self, problem: Problem, active: Array, explained: Array, variance: Array, determined: Array) -> Array:
        """The next γ of the active columns, whose blocks share it in units of each column's norm."""
        energies, sides = problem.column_energies[active], problem.y.shape[1]
        if self.rule == "em":
            explained, determined = explained + sides * variance, np.ones(len(active))
        return problem.pooled(explained * energies, active) / (sides * problem.pooled(determined, active) * energies)


@dataclass(frozen=True, kw_only=True)
class PatternCoupledSBL(SBL):
    """SBL for entries that come in runs of unknown place and length.

    Entry i has precision αᵢ + β (αᵢ₋₁ + αᵢ₊₁), and 1/αᵢ ← eᵢ + β (eᵢ₋₁ + eᵢ₊₁), where e is the variance that `rule`
    gives. Pruned neighbours are left out of both sums. Each neighbour above the detection threshold also lowers an
    entry's threshold by β/3.

    Attributes:
        coupling: β, from 0 (plain SBL) to 1.
    """

    coupling: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.coupling <= 1:
            raise ValueError(f"coupling must be from 0 to 1, and is {self.coupling}")

    def _with_neighbours(self, standing: Array) -> Array:
        clear = np.minimum(standing, 1) ** 2 / 3
        return standing + coupled(clear, self.coupling) - clear

    def _learned(self, problem: Problem, active: Array, explained: Array, variance: Array, determined: Array) -> Array:
        moments, alpha = np.zeros((2, problem.operator.shape[1]))
        moments[active] = super()._learned(problem, active, explained, variance, determined)
        alpha[active] = 1 / np.maximum(coupled(moments, self.coupling)[active], 1e-300)
        return 1 / coupled(alpha, self.coupling)[active]


def coupled(values: Array, coupling: float) -> Array:
    """vᵢ + β (vᵢ₋₁ + vᵢ₊₁) along the last axis, with zeros beyond the ends."""
    total = values.copy()
    total[..., 1:] += coupling * values[..., :-1]
    total[..., :-1] += coupling * values[..., 1:]
    return total
