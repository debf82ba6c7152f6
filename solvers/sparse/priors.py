"""Priors for `TurboLMMSE`. Each is a denoiser: it maps x plus Gaussian noise to a posterior mean and variance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit

from fresnelops.operators.arrays import Array

from .markov import chain_log_odds
from .omp import greedy_start
from .problem import Problem, Solution, row_power


class Belief(NamedTuple):
    """Posterior means (columns × right-hand sides) and variances (columns), and the prior updated from them."""

    mean: Array
    variance: Array
    prior: Prior


class Prior(Protocol):
    """What `TurboLMMSE` needs of a prior."""

    @property
    def widest_variance(self) -> float:
        """The upper bound on the variance of a message to the LMMSE module. Unbounded, it can diverge."""

    def first_message(self, problem: Problem) -> tuple[Solution, Prior]:
        """The first message with its noise variance, and this prior with initial values for any unknown parameters."""

    def denoise(self, problem: Problem, looks: Array, look_variance: Array) -> Belief:
        """The posterior of x given the observations `looks` = x + Gaussian noise of variance `look_variance`."""


@dataclass(frozen=True, kw_only=True)
class BernoulliGaussian:
    """A row or block of x is zero, or with probability `activity` Gaussian with `variance`.

    Attributes:
        activity, variance: If None, they are initialised from a quick OMP.
        learn: Whether EM refines them.
    """

    activity: float | None = None
    variance: float | None = None
    learn: bool = True

    @property
    def widest_variance(self) -> float:
        return self.variance or 0.0

    def first_message(self, problem: Problem) -> tuple[Solution, Prior]:
        start, (count, sides) = greedy_start(problem), (problem.operator.shape[1], problem.y.shape[1])
        found, faintest = (
            start.support,
            _faintest(problem, start.noise_variance / (problem.column_energies.mean() or 1.0)),
        )
        activity = self.activity or min(0.9, max(len(found), 1) / count)
        variance = self.variance or max(faintest, row_power(start.x).sum() / (sides * max(len(found), 1)))
        spread = activity * np.minimum(variance, start.noise_variance * problem.inverse_energies + 1e-12 * variance)
        spread[found] = variance
        message = Solution(problem.zeros(), spread, start.noise_variance)
        return message, replace(self, activity=activity, variance=variance)

    def denoise(self, problem: Problem, looks: Array, look_variance: Array) -> Belief:
        activity, variance, (count, sides) = self.activity or 0.5, self.widest_variance, looks.shape
        shrinkage, strength = variance / (variance + look_variance), row_power(looks)
        ratios = problem.share * (shrinkage * strength / look_variance - sides * np.log1p(variance / look_variance))
        active = expit(problem.pooled(ratios) + np.log(activity / (1 - activity)))
        explained, spread = shrinkage**2 * strength / sides, shrinkage * look_variance
        learned = self
        if self.learn and active.sum() > 0.5:
            activity = float(np.clip(active.mean(), 1 / (count + 1), 0.9))
            typical, look = active @ (explained + spread) / active.sum(), active.sum() / (active @ (1 / look_variance))
            learned = replace(self, activity=activity, variance=float(max(typical, _faintest(problem, look))))
        mean = (active * shrinkage * (active > 1e-3))[:, None] * looks
        return Belief(mean, active * (spread + (1 - active) * explained), learned)


def _faintest(problem: Problem, look_variance: float) -> float:
    """The smallest prior variance at which an active entry can be told from noise of variance `look_variance`."""
    return float(look_variance * np.mean(problem.threshold(0.1) / problem.block_entries))


@dataclass(frozen=True, kw_only=True)
class BinaryMarkov:
    """x is 0 or 1, in consecutive Markov chains: (24), (25) and (48)-(58) of the TS-JBE paper.

    The posterior mean is the probability of a 1. Several right-hand sides are observations of the same x.

    Attributes:
        length: The length of each chain. By default x is one chain.
        activity: λ, the steady-state share of ones.
        mixing: p₀₁ + p₁₀, from near 0 (long runs) to 1 (independent entries); p₀₁ = λ · mixing.
        learn: Whether EM refines `activity`.
    """

    length: int | None = None
    activity: float = 0.5
    mixing: float = 0.4
    learn: bool = True

    widest_variance = 0.25

    def __post_init__(self) -> None:
        if not (0 < self.activity < 1 and 0 < self.mixing <= 1):
            raise ValueError(f"activity must be in (0, 1) and mixing in (0, 1]; got {self.activity}, {self.mixing}")

    def first_message(self, problem: Problem) -> tuple[Solution, Prior]:
        count = problem.operator.shape[1]
        if count % (self.length or count):
            raise ValueError(f"chains of length {self.length} do not divide the {count} columns")
        mean = problem.zeros() + 0.5 if problem.start is None else problem.start.x
        return Solution(mean, np.full(count, self.widest_variance), 0.1 * problem.y_energy / problem.y.size), self

    def denoise(self, problem: Problem, looks: Array, look_variance: Array) -> Belief:
        ratios = problem.share * (2 * looks.real - 1).sum(axis=1) / look_variance  # (52)
        switch_on, switch_off = self.mixing * self.activity, self.mixing * (1 - self.activity)
        log_odds = chain_log_odds(ratios.reshape(-1, self.length or len(ratios)), switch_on, switch_off, self.activity)
        on = expit(log_odds.ravel())  # (56) and (57)
        learned = replace(self, activity=float(on.sum() + 1) / (len(on) + 2)) if self.learn else self
        return Belief(on[:, None].repeat(looks.shape[1], axis=1), on * (1 - on), learned)
