"""A smooth random amplitude on each wave of one hop, learned from the evidence.

A wave's amplitude is its hard visible region plus bumps of several widths, all with Gaussian weights. With the other
hop held, the observations are linear in those weights, so their posterior is an operator's.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fresnelops.operators import Aperture, Dense
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import BATCH_ENTRIES, tiles
from fresnelops.operators.posterior import gaussian_posterior

from .bundle import Bundle
from .fit import Fit
from .link import ROUGH
from .remainder import Remainder

COARSE_BUMPS = 16
"""Per wave: enough for the widest scales alone."""

_LINE_SCALES, _PLANE_SCALES = (3, 10, 32, 96), (2, 5, 12)  # intervals between bumps along each side
_ROUGH_NATS = 2e5  # up to this much signal, single precision keeps the evidence to a tenth of a nat
_FAINTEST = 0.01  # a bump whose prior energy falls below this share of the noise is dropped


class Bumps(NamedTuple):
    """Shapes (count × N) after a row of ones, how much they share their variances, and each one's first variance."""

    shapes: Array
    sharing: Array
    variances: Array


@lru_cache(maxsize=4)
def bumps_on(aperture: Aperture, most: int) -> Bumps:
    """As many scales, widest first, as fit into `most` bumps."""
    scales = [Bumps(np.ones((1, aperture.elements)), np.eye(1), np.ones(1))]
    for intervals in _PLANE_SCALES if aperture.planar else _LINE_SCALES:
        down, across = (_bumps_along(side, min(intervals, side - 1)) for side in aperture.shape)
        if len(down.shapes) * len(across.shapes) + sum(len(scale.shapes) for scale in scales) <= most:
            shapes, sharing, variances = map(np.kron, down, across)
            scales.append(Bumps(shapes, sharing, 0.1 * variances))
    all_shapes, all_sharing, all_variances = zip(*scales, strict=True)
    return Bumps(np.concatenate(all_shapes, dtype=np.float32), block_diag(*all_sharing), np.concatenate(all_variances))


def _bumps_along(side: int, intervals: int) -> Bumps:
    centres = np.arange(intervals + 1)[:, None]
    offsets = (np.arange(side) + 0.5) / side * intervals - centres
    shapes = np.where(abs(offsets) < 3, np.exp(-((offsets / 0.8) ** 2)), 0)
    sharing = np.exp(-abs(centres - centres.T) / max(0.5, intervals / 5))
    return Bumps(shapes, sharing, np.full(intervals + 1, (intervals + 1) ** -0.5))


class Amplitudes:
    """The variances (waves × bumps) behind the amplitudes of the user's waves, or of the departures.

    After an `update`, `spent` holds the unknowns that the data fixed along each direction at the base station,
    `evidence` is ln p(y), and `occam_nats` is the share of it that the weights' freedom cost.
    """

    def __init__(self, fit: Fit, side: Literal["users", "departures"], bumps: Bumps, remainder: Remainder) -> None:
        link = self.link = fit.link
        self.side, self.bumps, self.remainder = side, bumps, remainder
        waves = self.waves(fit)
        self._outlines, self._variances = waves.visibility, np.outer(power(waves.gains), bumps.variances)
        # The posterior costs the square of the fewer of observations and bumps.
        observations = remainder.observations * len(remainder.directions)
        self._most_bumps = 900 if observations <= (128 if link.cascade else 256) else 160 if link.cascade else 450
        if side == "departures":  # what the hops' shadows have in common is the user's
            self._variances[:, 1:] /= 10
            self._most_bumps //= 2
        self._exposures = power(bumps.shapes) @ link.exposure * link.antennas * link.subcarriers
        self._seen: dict[int, tuple[Array, Array]] = {}
        self.spent = np.zeros(len(remainder.directions))
        self.evidence = self.occam_nats = self.error = 0.0

    def waves(self, fit: Fit) -> Bundle:
        return getattr(fit, self.side)

    def admit_newest(self, fit: Fit) -> None:
        """Take in the wave that `fit` has gained, with wide bumps only."""
        coarse = np.arange(len(self.bumps.shapes)) < COARSE_BUMPS
        self._variances = np.vstack([self._variances, power(self.waves(fit).gains[-1]) * self.bumps.variances * coarse])
        self._outlines = np.vstack([self._outlines, np.ones(self.link.aperture.elements)])

    def update(self, fit: Fit, probes: int = 0) -> Fit:
        """The fit at the weights' posterior mean, after which their variances take a step.

        With `probes`, that many problems drawn from the prior are solved too, and `error` is their mean squared error.
        """
        link, remainder = self.link, self.remainder
        active = self._worth_keeping(fit)
        prior, weights = self._variances[active], 1 / np.sqrt(remainder.variances)
        carriers = self._carriers(fit)
        design = self._design(carriers, active) * weights.astype(np.float32)
        matrix = design.reshape(len(design), -1).T
        y = (remainder.to_modes(remainder.directions @ link.y) * weights).reshape(-1, 1)
        precision = ROUGH if energy(y) < _ROUGH_NATS else y.dtype
        if probes:
            rng = np.random.default_rng(0)
            noises, truths = (rng.normal(size=(size, 2 * probes)).view(complex) / np.sqrt(2) for size in matrix.shape)
            truths *= np.sqrt(prior)[:, None]
            problems = np.hstack([y, matrix @ truths.astype(ROUGH) + noises], dtype=precision)
            posterior = gaussian_posterior(Dense(matrix), problems, prior, 1.0)
            misses = (self._amplitudes(active, miss) for miss in (truths - posterior.mean[:, 1:]).T)
            self.error = sum(energy(self._channel(carriers, miss)) for miss in misses) / probes
        else:
            posterior = gaussian_posterior(Dense(matrix), y.astype(precision), prior, 1.0)
            self.evidence = posterior.log_evidence + 2 * link.subcarriers * np.log(weights).sum()
            misfit = energy(y - matrix @ posterior.mean.astype(ROUGH))
            self.occam_nats = -posterior.log_evidence - len(y) * np.log(np.pi) - misfit

        # MacKay's rule, pooled over neighbouring bumps, since one weight says little about its variance.
        shown, determined = np.zeros((2, *active.shape))
        shown[active], determined[active] = (
            power(posterior.mean[:, 0].astype(complex)) / prior,
            (1 - posterior.variance / prior).clip(0),
        )
        self._variances *= (shown @ self.bumps.sharing) / (determined @ self.bumps.sharing + 1e-30)
        parts = design.view(np.float32)
        shares = np.einsum("sfdp,sfdp->sd", parts, parts)
        self.spent = determined[active] @ (shares / (shares.sum(axis=1, keepdims=True) + 1e-30))

        amplitudes = self._amplitudes(active, posterior.mean[:, 0])
        shaded = self.waves(fit).but(gains=np.ones(len(active), complex), visibility=amplitudes)
        return fit.but(users=shaded) if self.side == "users" else fit.but(departures=shaded)

    def _worth_keeping(self, fit: Fit) -> Array:
        """Drop for good the bumps that could not show above the noise. Every wave keeps its own gain."""
        other = fit.departures if self.side == "users" else fit.users
        shown = self._variances * self._exposures * other.energies.sum() / self.remainder.variances.mean()
        least = np.sort(shown, axis=None)[-self._most_bumps] if shown.size > self._most_bumps else 0.0
        self._variances[:, 1:] *= shown[:, 1:] >= max(least, _FAINTEST)
        self._variances[:, 0] += 1e-30
        return self._variances > 0

    def _carriers(self, fit: Fit) -> list[tuple[Array, Array]]:
        """For each wave, two factors whose product (F × directions × N) is the channel per unit of its amplitude."""
        beams, waves = self.remainder.directions @ fit.beams, self.waves(fit)
        bare = (waves.responses * waves.spectra[:, :, None])[:, :, None]
        if self.side == "departures":
            return [(beams[:, :, hop, None], wave * fit.incident[:, None]) for hop, wave in enumerate(bare)]
        toward_bs = beams @ fit.departures.values.transpose(1, 0, 2)
        return [(toward_bs, wave) for wave in bare]

    @staticmethod
    def _channel(carriers: list[tuple[Array, Array]], amplitudes: Array) -> Array:
        first, *others = (left * (right * each) for (left, right), each in zip(carriers, amplitudes, strict=True))
        return sum(others, first)

    def _design(self, carriers: list[tuple[Array, Array]], active: Array) -> Array:
        """Active bumps × F × directions × modes. With one hop the carriers never change, and are observed once."""
        link, parts = self.link, []
        for wave, (left, right) in enumerate(carriers):
            bumps = np.flatnonzero(active[wave])
            if link.cascade or wave not in self._seen:
                # A hop looks the same from every direction but for a factor, so it is observed once.
                carrier, factor = (right, left) if self.side == "departures" else (left * right, None)
                carrier, shapes = carrier.astype(ROUGH), self.bumps.shapes[bumps]
                shapes[0] = self._outlines[wave]
                seen = [
                    link.observe(shapes[tile, None, None] * carrier)
                    for tile in tiles(len(bumps), carrier.size, BATCH_ENTRIES)
                ]
                observed = self.remainder.to_modes(np.concatenate(seen))
                self._seen[wave] = bumps, observed if factor is None else observed * factor.astype(ROUGH)
            earlier, observed = self._seen[wave]
            parts.append(observed if len(earlier) == len(bumps) else observed[np.searchsorted(earlier, bumps)])
        return np.ascontiguousarray(np.concatenate(parts))

    def _amplitudes(self, active: Array, values: Array) -> Array:
        """Waves × N, from the weights of the active bumps."""
        weights, shapes = np.zeros(active.shape, complex), self.bumps.shapes[1:]
        weights[active] = values
        of_bumps = weights[:, 1:].astype(ROUGH)
        return weights[:, :1] * self._outlines + of_bumps.real @ shapes + 1j * (of_bumps.imag @ shapes)
