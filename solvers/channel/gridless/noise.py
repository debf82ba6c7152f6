"""The noise, direction by direction at the base station.

Whatever a fit misses arrives along the few directions that hold the signal, where it acts as stronger noise on every
later decision. The other directions show the noise itself, however poor the fit. With one antenna there is only one.
"""

from __future__ import annotations

from math import log, sqrt

import numpy as np
from scipy.linalg import eigh

from fresnelops.operators.arrays import Array, energy

_LARGEST_CONTRAST = 10.0  # between two directions' weights; more would null a beam that is slightly off


class NoiseModel:
    """Splits the antennas into the signal's principal directions, each with a level of its own, and the rest."""

    def __init__(self, y: Array, snapshots: int, given: float | None, least: float) -> None:
        antennas = y.shape[1]
        self.given, self.least, self.snapshots = given, given or least, snapshots
        self.rank, self.rotation = 0, np.ones((1, 1), complex)
        self._picked, self._beside_signal = 0.0, np.inf
        if antennas > 1:
            rows = y.transpose(1, 0, 2).reshape(antennas, -1)
            energies, directions = eigh(rows @ rows.conj().T, check_finite=False, driver="evd")
            self.rotation = directions[:, ::-1].conj().T.copy()
            self.rank = _signal_rank(energies[::-1].clip(0) + least * snapshots, snapshots)
        if self.rank:
            # A weak direction was picked partly for its noise, which so is stronger there (in units of the noise).
            others = antennas - self.rank
            noise = self._beside_signal = energies[:others].sum() / (others * (snapshots - self.rank)) + least
            strengths = np.maximum(energies[others:] / (snapshots * noise) - 1, np.sqrt(others / snapshots))
            self._picked = float((others * (1 + others / snapshots) / strengths).sum())
        self.shown = bool(self.rank or given)  # whether the noise can be told from what a fit misses
        self._starts = np.arange(self.rank + 1)
        self._group = np.minimum(np.arange(antennas), self.rank)
        self._counts = snapshots * np.bincount(self._group)

    def levels(self, residual: Array) -> list[float]:
        """The power of a residual (F × M × P) along each signal direction, then over the rest."""
        if not self.rank:
            return [energy(residual) / (self.snapshots * residual.shape[1])]
        rotated = (self.rotation @ residual).view(float)
        return (np.add.reduceat(np.einsum("fmp,fmp->m", rotated, rotated), self._starts) / self._counts).tolist()

    def floor(self, levels: list[float]) -> float:
        """The lowest level at which any direction is weighed."""
        return max(max(levels) / _LARGEST_CONTRAST, levels[-1] if self.rank else 0.0, self.least)

    def whitener(self, levels: list[float]) -> Array:
        """M × M: the squared residual behind it counts in nats."""
        return self.rotation / np.sqrt(np.maximum(levels, self.floor(levels)))[self._group, None]

    def misfit_nats(self, levels: list[float], floor: float) -> float:
        """The negative log-likelihood, with each level fitted but none below `floor`."""
        each = (level / floor if level < floor else 1 + log(level / floor) for level in levels)
        return sum(count * nats for count, nats in zip(self._counts.tolist(), each, strict=True))

    def variance(self, levels: list[float], unknowns: float) -> float:
        """The noise itself, after `unknowns` complex parameters were fitted."""
        return self.given or min(self._at_most(levels, unknowns), self._beside_signal)

    def _at_most(self, levels: list[float], unknowns: float) -> float:
        """The signal's directions took some of the noise with them, which a good fit puts back into the others."""
        spent = self.rank / self.snapshots if self.rank else unknowns / self._counts[0]
        return levels[-1] / max(1 - spent, 0.05) + self.least

    def excess(self, levels: list[float], unknowns: float) -> float:
        """By how many standard deviations the residual exceeds the noise; zero where nothing shows the noise."""
        if not self.shown:
            return 0.0
        groups = len(levels) if self.given else self.rank
        counts = self._counts[:groups]
        expected = max(counts.sum() - unknowns, 1.0) + (0 if self.given else self._picked)
        spread = sqrt(expected + (0 if self.given else expected**2 / self._counts[-1]))
        return float(counts @ levels[:groups] / (self.given or self._at_most(levels, unknowns)) - expected) / spread


def _signal_rank(energies: Array, snapshots: int) -> int:
    """How many leading eigenvalues lie beyond the Marchenko-Pastur edge of those after them."""
    antennas = len(energies)
    rank = np.arange(1, min(antennas - 1, snapshots // 2) + 1)
    rest = np.cumsum(energies[::-1])[::-1][rank] / ((antennas - rank) * (snapshots - rank))
    heights = energies[rank - 1] / (rest * (np.sqrt(antennas - rank + 1) + np.sqrt(snapshots - rank + 1)) ** 2)
    # Many equal signals hide each other, so one that stands far out counts even after one that does not.
    beyond = np.logical_and.accumulate(heights > 1.5) | (heights > 2 + 8 / (antennas - rank))
    return int(rank[beyond].max(initial=0))
