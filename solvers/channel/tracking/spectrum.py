"""A power spectrum over atoms and Doppler, and the posterior that it gives a few consecutive slots."""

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

_LARGEST_STEP = 10.0  # of the ratio that moves a weight
_PENALTY = 2.0  # as in `DiffuseSBL`; lower, since several slots show each cell
_FLOOR = 1e-3  # of the power: spread over all bumps, so that a new cluster can grow from it
_PROBES = 16


@dataclass(frozen=True, eq=False)
class DopplerSpectrum:
    """The atoms' gains are independent, and each one's Doppler spectrum is a sum of bumps.

    `weights` holds, for each family of bumps over the atoms, Doppler bumps × those.
    """

    families: tuple[Bumps, ...]
    slots: int
    weights: tuple[Array, ...]

    @classmethod
    def flat(cls, families: tuple[Bumps, ...], slots: int, level: float) -> "DopplerSpectrum":
        """About `level` on an element, spread evenly. With one slot there is no Doppler."""
        shares = doppler_bumps(slots)[1]
        return cls(families, slots, tuple(np.outer(level * shares, each.first).astype("f") for each in families))

    @cached_property
    def lags(self) -> Array:
        """Lags × atoms: E x(t + lag) x(t)*."""
        bumps = doppler_bumps(self.slots)[0].view(np.float32).T
        parts = np.hstack([each.spread(bumps @ w) for each, w in zip(self.families, self.weights, strict=True)])
        return (parts[::2] + 1j * parts[1::2]).astype(SINGLE)

    def updated(self, shown: Array, expected: Array, sides: int) -> "DopplerSpectrum":
        """After a step of MacKay's rule, from the `statistics` of posteriors with so many rows of data in all."""
        bumps, shares = doppler_bumps(self.slots)
        bumps = (bumps * np.where(np.arange(self.slots), 2, 1).astype("f"))[:, : len(shown)].view(np.float32)
        both = np.concatenate([shown, expected])
        both = np.stack([both.real, both.imag], axis=1).reshape(-1, both.shape[1])
        parts, weights = np.split(both, np.cumsum([each.size for each in self.families])[:-1], axis=1), []
        floor, blind = _FLOOR * self.lags[0].real.sum() * shares, 1e-5 * float(expected[0].real.mean())
        for family, part, old in zip(self.families, parts, self.weights, strict=True):
            seen, due = bumps @ family.gathered(part).astype("f").reshape(2, bumps.shape[1], -1)
            margins = 1 + (_PENALTY / np.sqrt(family.cells) - 1).clip(0) / np.sqrt(sides)
            # Where the pilots are blind, a weight stays as it is.
            ratio = (seen + blind) / (due.clip(0) * margins.astype("f") + blind)
            ratio = ratio.clip(1 / _LARGEST_STEP, _LARGEST_STEP)
            weights.append(np.maximum(old * ratio, np.outer(floor.astype("f"), family.first.astype("f"))))
        return replace(self, weights=tuple(weights))


class WindowPosterior:
    """Given y[t] = seen[t] @ x(t) + noise in consecutive slots. The columns of y[t] have gains of their own.

    With R modes in all and K atoms, it costs O(R² K + R³).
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
        """Columns × atoms: the mean of x in the newest slot."""
        return (self.matches[::-1] * self.lags[: len(self.seen), None]).sum(axis=0)

    def error(self, fields: Operator) -> float:
        """The expected squared error of `fields` @ `gains`, from a few random directions."""
        probes = np.exp(2j * np.pi * np.random.default_rng(0).random((fields.shape[0], _PROBES))).astype(SINGLE)
        along, lags = fields.rmatmat(probes), self.lags[len(self.seen) - 1 :: -1]
        shown = np.concatenate([own @ (lag.conj()[:, None] * along) for own, lag in zip(self.seen, lags, strict=True)])
        prior = float(self.lags[0].real @ power(along).sum(axis=1))
        return max(prior - energy(self.whitener @ shown), 1e-5 * prior) * self.weighed.shape[1] / _PROBES

    @property
    def innovation(self) -> tuple[float, float]:
        """The energy by which the earlier slots mispredict the newest, and what the spectrum expects of it."""
        cut = self.cuts[-1]
        root = solve_triangular(self.whitener[cut, cut], np.eye(cut.stop - cut.start), lower=True)
        return energy(root @ self.whitened[cut]), energy(root) * self.whitened.shape[1]

    @property
    def left_out(self) -> float:
        """The energy by which each sample of the newest slot is mispredicted from all other samples."""
        return energy(self.weighed[self.cuts[-1]] / self.precisions[self.cuts[-1], None])

    @property
    def surprise(self) -> float:
        """The energy of that misprediction once it is whitened: one for each sample, if the spectrum is right."""
        return energy(self.whitened[self.cuts[-1]])

    @property
    def noise_statistics(self) -> tuple[float, float]:
        """The energy of C⁻¹y in the newest slot, and what the spectrum expects of it."""
        cut = self.cuts[-1]
        return energy(self.weighed[cut]), self.weighed.shape[1] * float(self.precisions[cut].sum())

    @property
    def statistics(self) -> Array:
        """2 × lags × atoms: the products of the matches Aᴴ C⁻¹ y that lie a lag apart, and what is expected of them."""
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
