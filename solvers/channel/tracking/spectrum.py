"""A power spectrum over atoms and Doppler frequency, and the Gaussian posterior of a window of slots under it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import get_lapack_funcs, solve_triangular

from fresnelops.operators import Operator
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.posterior import inverse_cholesky

from ...model import SINGLE
from ...sparse.bumps import Bumps
from .doppler import doppler_bumps

_LARGEST_STEP = 10.0  # the largest factor by which one update changes a weight
_PENALTY = 2.0  # as in `DiffuseSBL`; lower, since several slots show each cell
_FLOOR = 1e-3  # this fraction of the power is spread over all bumps, so that a new cluster can grow
_PROBES = 16


@dataclass(frozen=True, eq=False)
class DopplerSpectrum:
    """A prior in which the atoms' gains are independent, and each has a Doppler spectrum that is a sum of bumps.

    `weights` has one array for each family of bumps over the atoms, shaped Doppler bumps × bumps of that family.
    """

    families: tuple[Bumps, ...]
    slots: int
    weights: tuple[Array, ...]

    @classmethod
    def flat(cls, families: tuple[Bumps, ...], slots: int, level: float) -> "DopplerSpectrum":
        """A flat spectrum with a power of about `level` per element. With one slot it has no Doppler axis."""
        shares = doppler_bumps(slots)[1]
        return cls(families, slots, tuple(np.outer(level * shares, each.first).astype("f") for each in families))

    @cached_property
    def lags(self) -> Array:
        """The autocorrelation E x(t + lag) x(t)* of each atom's gain, as lags × atoms."""
        bumps = doppler_bumps(self.slots)[0].view(np.float32).T
        parts = np.hstack([each.spread(bumps @ w) for each, w in zip(self.families, self.weights, strict=True)])
        return (parts[::2] + 1j * parts[1::2]).astype(SINGLE)

    def updated(self, shown: Array, expected: Array, sides: int) -> "DopplerSpectrum":
        """One step of MacKay's rule, from `WindowPosterior.statistics` summed over `sides` columns of data."""
        bumps, shares = doppler_bumps(self.slots)
        bumps = (bumps * np.where(np.arange(self.slots), 2, 1).astype("f"))[:, : len(shown)].view(np.float32)
        both = np.concatenate([shown, expected])
        both = np.stack([both.real, both.imag], axis=1).reshape(-1, both.shape[1])
        parts, weights = np.split(both, np.cumsum([each.size for each in self.families])[:-1], axis=1), []
        floor, blind = _FLOOR * self.lags[0].real.sum() * shares, 1e-5 * float(expected[0].real.mean())
        for family, part, old in zip(self.families, parts, self.weights, strict=True):
            seen, due = bumps @ family.gathered(part).astype("f").reshape(2, bumps.shape[1], -1)
            margins = 1 + (_PENALTY / np.sqrt(family.cells) - 1).clip(0) / np.sqrt(sides)
            # A weight that the pilots do not observe stays unchanged.
            ratio = (seen + blind) / (due.clip(0) * margins.astype("f") + blind)
            ratio = ratio.clip(1 / _LARGEST_STEP, _LARGEST_STEP)
            weights.append(np.maximum(old * ratio, np.outer(floor.astype("f"), family.first.astype("f"))))
        return replace(self, weights=tuple(weights))


class WindowPosterior:
    """The posterior of x given y[t] = seen[t] @ x(t) + noise in consecutive slots, for each column of y separately.

    C denotes the covariance of the stacked y. With R modes in all and K atoms, the cost is O(R² K + R³).
    """

    def __init__(self, lags: Array, seen: Sequence[Array], y: Sequence[Array], noises: Sequence[float]) -> None:
        self.lags, self.seen, sizes = lags, seen, [len(each) for each in seen]
        self.cuts = cuts = [slice(end - size, end) for end, size in zip(np.cumsum(sizes), sizes, strict=True)]
        covariance = np.diag(np.repeat(noises, sizes)).astype(SINGLE)
        for earlier, own in enumerate(seen):
            adjoint = own.conj()
            for later in range(earlier, len(seen)):
                covariance[cuts[later], cuts[earlier]] += seen[later] @ (adjoint * lags[later - earlier]).T
        self.whitener = inverse_cholesky(covariance)
        self.whitened = self.whitener @ np.concatenate(y)
        self.weighed = self.whitener.conj().T @ self.whitened
        self.matches = np.array(
            [(self.weighed[cut].conj().T @ own).conj() for cut, own in zip(cuts, seen, strict=True)]
        )
        self.precisions = power(self.whitener).sum(axis=0)

    @property
    def gains(self) -> Array:
        """The posterior mean of x in the newest slot, as columns × atoms."""
        return (self.matches[::-1] * self.lags[: len(self.seen), None]).sum(axis=0)

    def error(self, fields: Operator) -> float:
        """The expected squared error of `fields` @ `gains`, by stochastic trace estimation."""
        probes = np.exp(2j * np.pi * np.random.default_rng(0).random((fields.shape[0], _PROBES))).astype(SINGLE)
        along, lags = fields.rmatmat(probes), self.lags[len(self.seen) - 1 :: -1]
        shown = np.concatenate([own @ (lag.conj()[:, None] * along) for own, lag in zip(self.seen, lags, strict=True)])
        prior = float(self.lags[0].real @ power(along).sum(axis=1))
        return max(prior - energy(self.whitener @ shown), 1e-5 * prior) * self.weighed.shape[1] / _PROBES

    @property
    def innovation(self) -> tuple[float, float]:
        """The energy of the error in predicting the newest slot from the earlier ones, and its expected value."""
        cut = self.cuts[-1]
        root = solve_triangular(self.whitener[cut, cut], np.eye(cut.stop - cut.start), lower=True)
        return energy(root @ self.whitened[cut]), energy(root) * self.whitened.shape[1]

    @property
    def left_out(self) -> float:
        """The energy of the leave-one-out prediction errors of the newest slot's samples."""
        return energy(self.weighed[self.cuts[-1]] / self.precisions[self.cuts[-1], None])

    @property
    def surprise(self) -> float:
        """The energy of the newest slot's whitened innovation, which is one per sample if the spectrum is right."""
        return energy(self.whitened[self.cuts[-1]])

    @property
    def noise_statistics(self) -> tuple[float, float]:
        """The energy of C⁻¹y in the newest slot, and its expected value."""
        cut = self.cuts[-1]
        return energy(self.weighed[cut]), self.weighed.shape[1] * float(self.precisions[cut].sum())

    @property
    def statistics(self) -> Array:
        """The lagged products of the correlations Aᴴ C⁻¹ y and their expected values, as 2 × lags × atoms."""
        slots, cuts, matches = len(self.seen), self.cuts, self.matches
        inverse = get_lapack_funcs("lauum", (self.whitener,))(self.whitener, lower=True)[0]
        inverse += np.tril(inverse, -1).conj().T
        shown, expected = both = np.zeros((2, slots, matches.shape[2]), SINGLE)
        for later, own in enumerate(self.seen):
            shown[: later + 1] += (matches[later] * matches[later::-1].conj()).sum(axis=1)
            adjoint = own.conj()
            for earlier in range(later + 1):
                product = inverse[cuts[later], cuts[earlier]] @ self.seen[earlier]
                product *= adjoint
                expected[later - earlier] += matches.shape[1] * product.sum(axis=0)
        return both
