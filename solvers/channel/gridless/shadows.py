"""Gradual shadows: a smooth random amplitude on every path, at several scales.

A path's amplitude is its hard visible region plus bumps of several widths, all with Gaussian weights. Their variances
are learned from the evidence, path by path and place by place, so a path that needs no shadow loses it. On a cascade
the two hops' amplitudes multiply, and each iteration linearises that product anew.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import block_diag

from fresnelops.operators import Aperture, Dense
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import tiles

from ..descent import levenberg_marquardt
from .bundle import Bundle
from .evidence import path_nats
from .fit import Fit
from .link import Link
from .remainder import Remainder
from .search import propose_hop, propose_user

_LINE_SCALES, _PLANE_SCALES = (3, 10, 32, 96), (2, 5, 12)  # bumps along each side
_MOST_BUMPS = 700
_FAINTEST = 0.02  # a bump whose prior energy falls below this share of the noise is dropped
_PROBES = 8
ITS = 8
HOPV = 0.1
DISC = 3.0


@dataclass(frozen=True)
class Shaded:
    """A fit whose visibilities are complex amplitudes, with the nats that rank it and its expected squared error."""

    fit: Fit
    remainder: Remainder
    evidence: float
    error: float
    unknowns: float


@lru_cache(maxsize=4)
def _bumps(aperture: Aperture, most: int) -> tuple[Array, Array, Array]:
    """The bumps (count × N) after a row of ones, how they share their variances, and each one's first variance."""
    rows, sharing, variances = [np.ones((1, aperture.elements))], [np.eye(1)], [np.ones(1)]
    for scale in _PLANE_SCALES if aperture.planar else _LINE_SCALES:
        axes = [_bumps_along(side, min(scale, side - 1)) for side in aperture.shape]
        count = len(axes[0][0]) * len(axes[1][0])
        if count + sum(map(len, rows)) <= most:
            rows.append(np.kron(axes[0][0], axes[1][0]))
            sharing.append(np.kron(axes[0][1], axes[1][1]))
            variances.append(np.full(count, 0.1 / np.sqrt(count)))
    return np.concatenate(rows, dtype=np.float32), block_diag(*sharing), np.concatenate(variances)


def _bumps_along(side: int, intervals: int) -> tuple[Array, Array]:
    centres = np.arange(intervals + 1)[:, None]
    offsets = (np.arange(side) + 0.5) / side * intervals - centres
    return np.exp(-((offsets / 0.8) ** 2)) * (abs(offsets) < 3), np.exp(
        -abs(centres - centres.T) / max(0.5, intervals / 5)
    )


def shade(fit: Fit, *, shadows: bool = True) -> Shaded:
    """Give the paths of `fit` their shadows, and add the weaker paths that then stand out.

    Without `shadows` only the gains are free, which ranks the hard fit on the same scale.
    """
    link = fit.link
    remainder = Remainder(link, _directions(fit), link.noise.variance(fit.levels, fit.unknowns))
    remainder.learn(fit.residual / np.sqrt(2 if shadows else 1))
    elements = link.aperture.elements
    affordable = min((1 << 31) // (link.y[:, : len(remainder.directions)].size * elements), (1 << 24) // elements)
    bumps = _bumps(link.aperture, max(affordable, 16) if shadows else 1)
    fit = fit.but(departures=fit.departures.but(visibility=np.ones((len(fit.departures), elements))))
    sides = [_Side(fit, remainder, bumps, hops) for hops in (True, False)[not link.cascade :]]
    iterations = ITS if shadows else 2
    for iteration in range(iterations):
        for side in sides:
            fit = side.update(fit, _PROBES * (iteration == iterations - 1))
            spent = sum(each.spent for each in sides)
            remainder.learn(fit.residual, spent)
            if shadows and 1 <= iteration < iterations - 2:
                fit = side.with_more_paths(fit, spent)
    cost = (path_nats(link) - DISC) * (len(fit.users) + len(fit.departures)) + fit.users.outline_nats.sum()
    evidence = sides[-1].evidence - cost - sum(side.occam for side in sides[:-1])
    return Shaded(fit, remainder, evidence, sum(side.error for side in sides), float(spent.sum()))


class _Side:
    """The amplitudes of the user's waves, or of the hops. With the other side held, the data are linear in them."""

    def __init__(self, fit: Fit, remainder: Remainder, bumps: tuple[Array, Array, Array], hops: bool) -> None:
        self.link, self.remainder, self.hops = fit.link, remainder, hops
        self.name = "departures" if hops else "users"
        self.bumps, self.sharing, self.first_variances = bumps
        self.bump_exposure = power(self.bumps) @ self.link.exposure * self.link.antennas * self.link.subcarriers
        waves = getattr(fit, self.name)
        self.outlines = waves.visibility
        self.variances = np.outer(power(waves.gains), self.first_variances) * np.where(
            np.arange(len(self.bumps)) > 0, HOPV if hops else 1, 1
        )
        self.spent = np.zeros(len(remainder.directions))
        self.evidence = self.occam = self.error = 0.0
        self._seen: dict[int, tuple[Array, Array]] = {}

    def update(self, fit: Fit, probes: int) -> Fit:
        """The weights' posterior mean, and a step on their variances. With `probes`, also its expected error."""
        link, remainder = self.link, self.remainder
        self._trim(fit)
        active = self.variances > 0
        prior, deviations = self.variances[active], np.sqrt(remainder.variances)
        carriers = self._carriers(fit)
        design = self._design(carriers) / deviations.astype(np.float32)
        target = (remainder.to_modes(remainder.directions @ link.y) / deviations).reshape(-1, 1)
        matrix = design.reshape(len(design), -1).T

        # Solving for drawn weights from drawn data gives draws of the error.
        rng = np.random.default_rng(0)
        truths, noises = (rng.normal(size=(size, 2 * probes)).view(complex) / np.sqrt(2) for size in matrix.shape[::-1])
        truths *= np.sqrt(prior)[:, None]
        operator = Dense(matrix)
        posterior = operator.posterior(target, prior, 1.0)
        self.evidence = posterior.log_evidence - link.subcarriers * np.log(remainder.variances).sum()
        self.occam = -posterior.log_evidence - len(target) * np.log(np.pi) - energy(target - matrix @ posterior.mean)
        weights, determined = np.zeros(active.shape, complex), np.zeros(active.shape)
        if probes:
            for error in (truths - operator.posterior(matrix @ truths + noises, prior, 1.0).mean).T:
                weights[active] = error
                pieces = zip(carriers, self._amplitudes(weights), strict=True)
                self.error += energy(sum(left * (right * amplitude) for (left, right), amplitude in pieces)) / probes

        weights[active], determined[active] = posterior.mean[:, 0], np.maximum(1 - posterior.variance / prior, 0)
        # MacKay's rule, pooled over neighbouring bumps, since one weight says little about its variance.
        shown = power(weights) / np.where(active, self.variances, 1)
        self.variances *= (shown @ self.sharing) / (determined @ self.sharing + 1e-30)
        shares = power(design).sum(axis=(1, 3))
        self.spent = determined[active] @ (shares / (shares.sum(axis=1, keepdims=True) + 1e-30))
        waves = getattr(fit, self.name).but(gains=np.ones(len(weights), complex), visibility=self._amplitudes(weights))
        return fit.but(**{self.name: waves})

    def with_more_paths(self, fit: Fit, spent: Array) -> Fit:
        link, remainder = self.link, self.remainder
        # What is left in a direction is less than its variance, by the share that the weights have absorbed.
        left = np.maximum(1 - spent / link.snapshots, 0.05)
        whitener = remainder.directions / np.sqrt(remainder.variances.mean(axis=1) * left)[:, None]
        needed = path_nats(link, self.hops) - DISC
        for _ in range(2):
            fit = fit.but(whitener=fit.reweighed.whitener if self.hops else whitener)
            proposal = propose_hop(fit) if self.hops else propose_user(fit, masks=False)
            if proposal.margin < -DISC - 2:
                break
            grown = _refined(proposal.fit, self.name, 2)
            if fit.cost - grown.cost < needed:
                break
            fit = grown
            coarse = np.arange(len(self.bumps)) < 16
            variances = power(getattr(fit, self.name).gains[-1]) * self.first_variances * coarse
            self.variances = np.vstack([self.variances, variances])
            self.outlines = np.vstack([self.outlines, np.ones(link.aperture.elements)])
        return _refined(fit.reweighed, "arrivals", 1) if self.hops else fit

    def _trim(self, fit: Fit) -> None:
        """Keep the bumps that could show above the noise."""
        other = fit.users if self.hops else fit.departures
        shown = self.variances * self.bump_exposure * other.energies.sum() / self.remainder.variances.mean()
        least = np.sort(shown, axis=None)[-_MOST_BUMPS] if shown.size > _MOST_BUMPS else 0.0
        self.variances[:, 1:] *= shown[:, 1:] >= max(least, _FAINTEST)
        self.variances[:, 0] += 1e-30

    def _carriers(self, fit: Fit) -> list[tuple[Array, Array]]:
        """For each wave, two factors whose product (F × directions × N) is the channel per unit of its amplitude."""
        beams, waves = self.remainder.directions @ fit.beams, getattr(fit, self.name)
        bare = (waves.responses * waves.spectra[:, :, None])[:, :, None]
        if self.hops:
            return [(beams[:, :, hop, None], wave * fit.incident[:, None]) for hop, wave in enumerate(bare)]
        toward_bs = beams @ fit.departures.values.transpose(1, 0, 2)
        return [(toward_bs, wave) for wave in bare]

    def _design(self, carriers: list[tuple[Array, Array]]) -> Array:
        """Active bumps × F × directions × modes."""
        link, parts = self.link, []
        for wave, (left, right) in enumerate(carriers):
            active = np.flatnonzero(self.variances[wave])
            if link.cascade or wave not in self._seen:
                carrier, shapes = (left * right).astype(link.rough_dtype), self.bumps[active]
                shapes[0] = self.outlines[wave]
                seen = [link.observe(shapes[tile, None, None] * carrier) for tile in tiles(len(active), carrier.size)]
                self._seen[wave] = active, self.remainder.to_modes(np.concatenate(seen))
            earlier, seen_before = self._seen[wave]
            parts.append(seen_before[np.searchsorted(earlier, active)])
        return np.concatenate(parts)

    def _amplitudes(self, weights: Array) -> Array:
        bumps = self.bumps[1:]
        return weights[:, :1] * self.outlines + weights[:, 1:].real @ bumps + 1j * (weights[:, 1:].imag @ bumps)


def _refined(fit: Fit, name: str, steps: int) -> Fit:
    """After descent on only the newest user path, the newest hop and the arrivals, or the arrivals."""
    bundles = {side: getattr(fit, side) for side in ("users", "departures", "arrivals")}
    free = {side: np.zeros_like(bundle.free) for side, bundle in bundles.items()}
    if name != "arrivals":
        free[name][-1] = bundles[name].free[-1]
    if name != "users":
        free["arrivals"] = fit.arrivals.free
    fit = levenberg_marquardt(fit.but(**{side: bundles[side].but(free=free[side]) for side in bundles}), steps, 0.3)
    return fit.but(**{side: getattr(fit, side).but(free=bundles[side].free) for side in bundles})


def _directions(fit: Fit) -> Array:
    """Orthonormal rows over the antennas: the signal's principal directions, and any hop that they miss."""
    link = fit.link
    rows = link.noise.rotation[: link.noise.rank]
    for beam in fit.beams[link.subcarriers // 2].conj().T / np.sqrt(link.antennas):
        missed = beam - (beam @ rows.conj().T) @ rows
        if energy(missed) > 0.3:
            rows = np.vstack([rows, missed / np.linalg.norm(missed)])
    return rows
