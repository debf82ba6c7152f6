"""Bayesian learning of a smooth power spectrum, for signals that fill whole regions of a grid."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import log, pi, prod, sqrt

import numpy as np

from fresnelops.operators import Kronecker
from fresnelops.operators.arrays import Array, power

from .bumps import Bumps, bumps_on_grids
from .fields import FieldPosterior, Fields
from .problem import MOST_FITTED, NOISE_FLOOR, Problem, Solution
from .solver import Solver
from .strong_columns import Columns

# As a share of the data's power; starting high lets strong regions converge before weak ones fit noise.
_FIRST_NOISE = 0.5
_LARGEST_STEP = 20.0  # the bound on the ratio by which a weight is updated
_OVERFIT = 0.2  # extra degrees of freedom per fitted one, because the variances were learned from the same data
_COMMON_SHARE = 0.3  # the initial power of the fields' common spectrum, as a share of their total power
_FEWEST_UPDATES = 6  # the evidence rises slowly while the spectrum is still flat


@dataclass(frozen=True, eq=False, kw_only=True)
class DiffuseSolution(Solution):
    """The posterior of x under a Gaussian prior with the learned power spectrum.

    Attributes:
        prior: The spectrum, which is the prior variance of each row of x.
        log_evidence: ln p(y) under that prior. It is approximate, because weak columns are treated as white noise.
        occam: The complexity penalty: the log-likelihood of the estimate x minus `log_evidence`.
        fitted: The degrees of freedom of the fit, per right-hand side.
        simulated_errors: A function of a count that draws so many errors from the posterior, as columns × count.
        weights: The weights of the bumps, from which a solve with this `start` continues.
        updates: How many times those weights have been updated.
    """

    prior: Array
    log_evidence: float
    occam: float
    fitted: float
    simulated_errors: Callable[[int], Array]
    weights: list[Array]
    updates: int


@dataclass(frozen=True, kw_only=True)
class DiffuseSBL(Solver):
    """SBL with a smooth power spectrum: x is Gaussian with variances γ = Φ w, and the weights w are learned.

    The columns of Φ are smooth bumps of several widths. Neighbouring entries of x therefore share their evidence, which
    suits clusters of many weak rays. With C = A Γ Aᴴ + σ²I, the update is

        w ← w · Φᵀ|AᴴC⁻¹y|² / Φᵀdiag(AᴴC⁻¹A)

    An iteration takes one product with Aᴴ, and factorises C on the S strongest columns in O(R S min(R, S)) for R rows.
    S is at most 8 R. The other columns are treated as white noise, except in the last iteration, where conjugate
    gradients make the mean exact. Several right-hand sides share one spectrum. `blocks` has no effect. The result is a
    `DiffuseSolution`.

    On `Kronecker(a, b)`, each column of a has its own spectrum over the columns of b. Their posteriors are treated as
    independent, so that only covariances of b's size are factorised. The factor a must be small enough to store.

    Attributes:
        grid: The shape of the periodic grid on which the columns lie, in C order; by default one axis. If there are
            more columns, they fill further grids of this shape, as the rings of a polar dictionary do.
        bumps: An alternative to `grid`: one `Bumps` for each consecutive set of columns.
        penalty: The weight of a single cell grows only if its squared correlation is this many times the expected one.
            For a bump of n cells the factor is `penalty`/√n, and at least 1.
        tolerance: Stop when an iteration raises the log evidence by less than this per degree of freedom of the fit.
    """

    max_iterations: int = 40
    grid: tuple[int, ...] | None = None
    bumps: tuple[Bumps, ...] = ()
    penalty: float = 4.0
    tolerance: float = 0.04

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (1 <= self.penalty < np.inf and self.tolerance >= 0):
            raise ValueError(
                f"penalty must be at least 1 and tolerance at least 0; got {self.penalty}, {self.tolerance}"
            )
        if self.grid is not None and not (len(self.grid) and all(side >= 1 and side % 1 == 0 for side in self.grid)):
            raise ValueError(f"grid must hold a positive whole length for each axis, and is {self.grid}")

    def steps(self, problem: Problem) -> Iterator[Solution]:
        level, start, sides = problem.y_energy / problem.y.size, problem.start, problem.y.shape[1]
        mixing, columns, families = self._factors(problem)
        fields = Fields(mixing, columns, problem.y.reshape(len(mixing), -1, sides) / sqrt(level))
        noise, energies = fields.if_white()
        spectra = _Spectra(families, columns.energies, energies + NOISE_FLOOR, self.penalty, sides)
        noise, done, nats = min(noise, _FIRST_NOISE), 0, np.inf
        if isinstance(start, DiffuseSolution) and [w.shape for w in start.weights] == [
            w.shape for w in spectra.weights
        ]:
            spectra.weights, fields.values = [w / level for w in start.weights], fields.of(start.x / sqrt(level))
            noise, done = start.noise_variance / level, start.updates
        for updates in count(done + 1):
            noise = max(noise if problem.noise_variance is None else problem.noise_variance / level, NOISE_FLOOR)
            posterior = FieldPosterior(fields, prior := spectra.variances(), noise)
            before, nats = nats, posterior.left / noise + problem.y.size * log(noise) + posterior.occam
            converged = before - nats < self.tolerance * (posterior.fitted + 20) * sides and updates >= _FEWEST_UPDATES
            matches = posterior.matches(exactly=converged)
            spectra.update(power(matches).mean(axis=2), posterior.expected)
            if problem.noise_variance is None:
                share = min(posterior.fitted / len(problem.y), MOST_FITTED)
                noise = posterior.left / (problem.y.size * (1 - share) * (1 - _OVERFIT * share))
            yield DiffuseSolution(
                (sqrt(level) * prior[..., None] * matches).reshape(prior.size, sides),
                (level * prior * (1 - prior * posterior.expected).clip(0)).ravel(),
                level * max(noise, NOISE_FLOOR),
                converged,
                approximate_variance=True,
                prior=level * prior.ravel(),
                log_evidence=-problem.share * (nats + problem.y.size * log(pi * level / problem.share)),
                occam=problem.share * posterior.occam,
                fitted=posterior.fitted,
                simulated_errors=partial(_scaled_errors, posterior, sqrt(level)),
                weights=[level * w for w in spectra.weights],
                updates=updates,
            )

    def _factors(self, problem: Problem) -> tuple[Array, Columns, tuple[Bumps, ...]]:
        """The operator as a stored matrix ⊗ an operator, and the bumps over the latter's columns."""
        operator, mixing = problem.operator, np.ones((1, 1))
        cells = sum(family.size for family in self.bumps) or prod(self.grid or (1,))
        if isinstance(operator, Kronecker) and operator.b.shape[1] % cells == 0:
            operator, mixing = operator.b, operator.a.to_dense()
        total = operator.shape[1]
        if total % cells or (self.bumps and total != cells):
            raise ValueError(
                f"the operator's {total} columns do not fill {'bumps' if self.bumps else 'grids'} of {cells}"
            )
        gains = power(mixing).sum(axis=0)
        energies = problem.column_energies.reshape(len(gains), total)[gains.argmax()] / (gains.max() or 1)
        grid = tuple(map(int, self.grid or (total,)))
        return mixing, Columns(operator, energies), self.bumps or (bumps_on_grids(grid, total // prod(grid)),)


class _Spectra:
    """One spectrum per column of the mixing matrix: the sum of its own bumps and a share of bumps common to all."""

    def __init__(self, families: tuple[Bumps, ...], energies: Array, powers: Array, penalty: float, sides: int) -> None:
        self.families, self.edges = families, np.cumsum([family.size for family in families])[:-1]
        shares = powers / powers.sum()
        self.sharing = np.c_[np.eye(len(powers)), shares] if len(powers) > 1 else np.ones((1, 1))
        own = np.append(powers, powers.sum() * _COMMON_SHARE)[: self.sharing.shape[1], None]
        parts = zip(families, np.split(energies, self.edges), strict=True)
        self.weights = [own * family.first / (part.mean() or 1) for family, part in parts]
        self.margins = [1 + (penalty / np.sqrt(family.cells) - 1).clip(0) / sqrt(sides) for family in families]
        self.least = 1e-6 * NOISE_FLOOR / (energies.max() or 1)

    def variances(self) -> Array:
        parts = [family.spread(self.sharing @ w) for family, w in zip(self.families, self.weights, strict=True)]
        return np.concatenate(parts, axis=1) + self.least

    def update(self, shown: Array, expected: Array) -> None:
        parts = np.split(np.concatenate([shown, expected]), self.edges, axis=1)
        for i, (family, part) in enumerate(zip(self.families, parts, strict=True)):
            shown, expected = self.sharing.T @ family.gathered(part).reshape(2, len(self.sharing), -1) + 1e-300
            ratio = (shown / (expected * self.margins[i])).clip(1 / _LARGEST_STEP, _LARGEST_STEP)
            self.weights[i] = self.weights[i] * ratio * np.sqrt(np.sqrt(ratio))  # a longer step saves iterations


def _scaled_errors(posterior: FieldPosterior, scale: float, draws: int) -> Array:
    return scale * posterior.simulated_errors(draws)
