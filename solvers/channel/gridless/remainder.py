"""What no path explains: a remainder that is white over the elements, with a power of its own in each BS direction."""

from __future__ import annotations

import numpy as np
from scipy.linalg import eigh, null_space

from fresnelops.operators.arrays import Array, power

from .link import ROUGH, Link
from .memo import remembered


@remembered
def _pilot_modes(link: Link) -> tuple[Array, Array]:
    """The eigenvalues of the pilots' Gram matrix, and the matrix (P × modes) that takes observations to its modes.

    Modes beyond the number of elements hold noise alone, so at most as many again are kept.
    """
    elements = link.aperture.elements
    if link.pilots <= 2 * elements + 8:
        strengths, modes = eigh((link.sensing @ link.sensing.H).to_dense().astype(complex), driver="evd")
    else:
        spare = np.random.default_rng(0).normal(size=(link.pilots, elements + 8))
        basis, triangle = np.linalg.qr(np.c_[link.sensing.to_dense().astype(complex), spare])
        strengths, rotation = eigh(triangle[:, :elements] @ triangle[:, :elements].conj().T, driver="evd")
        modes = basis @ rotation
    return strengths * (strengths > 1e-7 * strengths[-1]), modes.conj()


@remembered
def _rough_modes(link: Link) -> Array:
    return _pilot_modes(link)[1].astype(ROUGH)


def seen_part(link: Link, rows: Array) -> tuple[Array, float]:
    """Rows over the elements without what leaves no trace in the observations, and the share of dimensions kept."""
    strengths, modes = _pilot_modes(link)
    inverse = np.divide(1, strengths, out=np.zeros_like(strengths), where=strengths > 0)
    return _from_modes(link, link.observe(rows) @ modes * inverse), np.count_nonzero(strengths) / link.aperture.elements


def _from_modes(link: Link, values: Array) -> Array:
    """The adjoint of observing rows (… × N) and taking them to modes, in full precision."""
    observations = values.reshape(-1, values.shape[-1]) @ _pilot_modes(link)[1].conj().T
    return link.sensing.rmatmat(observations.T).T.reshape(*values.shape[:-1], -1)


def unstructured_misfit(link: Link, residual: Array) -> float:
    """The negative log-likelihood of a residual as noise plus a white remainder, at the best of a few mixtures.

    The pilots colour a white channel, so to a scan that expects white noise it looks like many weak paths.
    """
    strengths, modes = _pilot_modes(link)
    powers = power(link.noise.rotation @ residual @ modes).mean(axis=0)
    powers[link.noise.rank :] = powers[link.noise.rank :].mean(axis=0)
    shapes = 1 + np.outer([0, 1, 3, 10, 100, 1e4], strengths / (strengths.mean() + 1e-300))
    levels = powers @ (1 / shapes.T) / len(strengths) + link.noise.least
    return link.subcarriers * float((len(strengths) * np.log(levels) + np.log(shapes).sum(axis=1)).min(axis=1).sum())


class Remainder:
    """Along direction i and pilot mode p, what is left over has variance noise + powers[i] · strengths[p].

    `directions` (rows over the antennas) and the modes are orthonormal. Remainder and noise differ only where
    something shows the noise: the user, other directions at the base station, or more pilots than elements. Otherwise
    `separable` is false, and it all counts as noise.
    """

    def __init__(self, link: Link, directions: Array, noise: float) -> None:
        self.link, self.directions, self.noise = link, directions, noise
        self.powers = np.zeros(len(directions))
        self.separable = link.noise.shown or link.pilots >= link.aperture.elements + 8

    @property
    def _modes(self) -> tuple[Array, Array]:
        return _pilot_modes(self.link)

    def to_modes(self, values: Array) -> Array:
        """… × P, from pilots to modes."""
        if not self.separable:
            return values
        modes = _rough_modes(self.link) if values.dtype == ROUGH else self._modes[1]
        return (values.reshape(-1, values.shape[-1]) @ modes).reshape(*values.shape[:-1], -1)

    @property
    def variances(self) -> Array:
        """Directions × modes."""
        strengths = self._modes[0] if self.separable else np.zeros(self.link.pilots)
        return self.noise + np.outer(self.powers, strengths)

    @property
    def observations(self) -> int:
        """Along each direction."""
        return (
            self.link.subcarriers * (len(self._modes[0]) - self.link.centred) if self.separable else self.link.snapshots
        )

    def share_left(self, spent: Array | float) -> Array:
        """The share of a direction's noise that stays in the residual once `spent` unknowns were fitted there."""
        return np.maximum(1 - np.divide(spent, self.observations), 0.05)

    def learn(self, residual: Array, spent: Array | float = 0.0, pooled_from: int | None = None) -> None:
        """Fit the variances to a residual (F × M × P) from which `spent` unknowns per direction were fitted."""
        link = self.link
        left = self.share_left(spent) * np.ones(len(self.directions))
        powers = power(self.to_modes(self.directions @ residual)).mean(axis=0) / left[:, None]
        if pooled_from is not None:  # directions that hold no signal of their own differ only by chance
            powers[pooled_from:] = powers[pooled_from:].mean(axis=0)
        if not self.separable:
            self.noise = powers.mean() + link.noise.least
            return
        strengths = self._modes[0]
        if not link.noise.shown:
            self.noise = (powers * left[:, None])[:, strengths == 0].mean() + link.noise.least
        self.powers = np.maximum(powers.mean(axis=1) - self.noise, 0) / (strengths.mean() + 1e-300)
        for _ in range(3):  # weighted least squares, which converges on the maximum likelihood
            weights = strengths / self.variances**2
            self.powers = np.maximum((weights * (powers - self.noise)).sum(axis=1) / (weights @ strengths + 1e-300), 0)

    def widened(self, residual: Array) -> Remainder:
        """Over every direction at the base station, where the user's word on the noise shows more in the others."""
        known = len(self.directions)
        if not self.link.noise.given or known == self.link.antennas:
            return self
        wider = Remainder(self.link, np.vstack([self.directions, null_space(self.directions).conj().T]), self.noise)
        wider.learn(residual, pooled_from=known)
        wider.powers[:known] = self.powers
        # Noise alone would pass for a slight remainder half of the time.
        slightest = 3 * self.noise / np.sqrt((self.link.antennas - known) * self.observations)
        return wider if wider.variances[-1].mean() - self.noise > slightest else self

    def estimate(self, residual: Array) -> Array:
        """The posterior mean of the remainder, F × directions × N."""
        weighted = self.to_modes(self.directions @ residual) * (self.powers[:, None] / self.variances)
        return _from_modes(self.link, weighted * (self._modes[0] > 0))

    @property
    def unexplained(self) -> float:
        """The expected squared error of `estimate`."""
        if not self.separable:
            return 0.0
        recovered = (np.outer(self.powers, self._modes[0]) / self.variances).sum(axis=1)
        return self.link.subcarriers * float(self.powers @ (self.link.aperture.elements - recovered))
