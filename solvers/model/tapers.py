"""A smooth random amplitude on each path of one hop, learned from the evidence.

A path's taper is its hard visible region plus radial basis functions of several widths, all with Gaussian weights.
With the other hop held, the observations are linear in those weights, so their posterior is an operator's.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fresnelops.operators import Aperture, Dense
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import BATCH_ENTRIES, tiles

from .fit import Fit
from .paths import PathSet
from .pilots import SINGLE

WIDE_FUNCTIONS = 16
"""For each path: enough for the widest scales alone."""

_LINE_SCALES, _PLANE_SCALES = (3, 10, 32, 96), (2, 5, 12)  # intervals between centres along each side
_FAINTEST = 0.01  # a function whose prior energy falls below this share of the noise is dropped
_HIGHEST_SNR = 1e10  # of one weight; beyond it, the single precision of the design would count as signal


class RadialBasis(NamedTuple):
    """Functions (count × N) after a row of ones, how much they share their variances, and each one's first variance."""

    functions: Array
    sharing: Array
    variances: Array


@lru_cache(maxsize=4)
def radial_basis(aperture: Aperture, most: int) -> RadialBasis:
    """As many scales, widest first, as fit into `most` functions."""
    scales = [RadialBasis(np.ones((1, aperture.elements)), np.eye(1), np.ones(1))]
    for intervals in _PLANE_SCALES if aperture.planar else _LINE_SCALES:
        down, across = (_basis_along(side, min(intervals, side - 1)) for side in aperture.shape)
        if len(down.functions) * len(across.functions) + sum(len(scale.functions) for scale in scales) <= most:
            functions, sharing, variances = map(np.kron, down, across)
            scales.append(RadialBasis(functions, sharing, 0.1 * variances))
    of_scales = list(zip(*scales, strict=True))
    return RadialBasis(np.concatenate(of_scales[0], dtype="f"), block_diag(*of_scales[1]), np.concatenate(of_scales[2]))


def _basis_along(side: int, intervals: int) -> RadialBasis:
    centres = np.arange(intervals + 1)[:, None]
    offsets = (np.arange(side) + 0.5) / side * intervals - centres
    functions = np.where(abs(offsets) < 3, np.exp(-((offsets / 0.8) ** 2)), 0)
    sharing = np.exp(-abs(centres - centres.T) / max(0.5, intervals / 5))
    return RadialBasis(functions, sharing, np.full(intervals + 1, (intervals + 1) ** -0.5))


def signal_directions(fit: Fit) -> Array:
    """Orthonormal rows over the antennas: the data's signal directions, and any BS path that they miss."""
    data = fit.data
    rows = data.directions.conj().T
    for beam in fit.model.beams[data.subcarriers // 2].conj().T:
        missed = beam - (beam @ rows.conj().T) @ rows
        if energy(missed) > 0.3 * energy(beam):
            rows = np.vstack([rows, missed / np.linalg.norm(missed)])
    return rows


class Tapers:
    """The variances (paths × functions) behind the tapers of the user's paths, or of the departures.

    At most `most_weights` stay active. After an `update`, `spent` holds the unknowns that the tapers took from each
    group of antennas.
    """

    def __init__(
        self,
        fit: Fit,
        side: Literal["user_paths", "departures"],
        basis: RadialBasis,
        directions: Array,
        most_weights: int,
    ) -> None:
        data = self.data = fit.data
        self.side, self.basis, self.directions, self.most_weights = side, basis, directions, most_weights
        paths = self.paths(fit)
        self._regions = np.broadcast_to(paths.visibility, (len(paths), data.elements))
        self._region_nats, self._variances = paths.shape_nats, np.outer(power(paths.gains), basis.variances)
        if side == "departures":  # what the BS paths' shadows have in common is the user's
            self._variances[:, 1:] /= 10
        self._groups = np.minimum(np.arange(len(directions)), data.rank)
        self._sensing_gains = power(basis.functions) @ data.modes.element_gains * data.antennas * data.subcarriers
        self._seen: dict[int, tuple[Array, Array]] = {}
        self._toward_bs = np.zeros(0)
        self.spent = np.zeros(data.rank + 1)
        self.error = 0.0

    def paths(self, fit: Fit) -> PathSet:
        return getattr(fit.model, self.side)

    def admit_newest(self, fit: Fit) -> None:
        """Take in the path that `fit` has gained, with wide functions only."""
        wide = np.arange(len(self.basis.functions)) < WIDE_FUNCTIONS
        self._variances = np.vstack([self._variances, power(self.paths(fit).gains[-1]) * self.basis.variances * wide])
        self._regions = np.vstack([self._regions, np.ones(self.data.elements)])
        self._region_nats = np.append(self._region_nats, 0)

    def update(self, fit: Fit, probes: int = 0) -> PathSet:
        """The paths at the weights' posterior mean under the fit's covariance, after which the variances take a step.

        With `probes`, that many problems drawn from the prior are solved too, and `error` is their mean squared error.
        """
        active = self._worth_keeping(fit)
        carriers, roots = self._carriers(fit), np.sqrt(fit.covariance.weights[self._groups])
        design = self._whitened(fit, self._design(carriers, active), roots.astype("f"))
        parts = design.view("f")
        shares = np.einsum("sfdp,sfdp->sd", parts, parts).astype(float)
        norms = shares.sum(axis=1) + 1e-100
        prior = np.minimum(self._variances[active], _HIGHEST_SNR / norms)
        matrix = design.reshape(len(design), -1).T.astype(complex)
        y = self._whitened(fit, self.directions @ self.data.y, roots).reshape(-1, 1)
        if probes:
            rng = np.random.default_rng(0)
            noises, truths = (rng.normal(size=(size, 2 * probes)).view(complex) / np.sqrt(2) for size in matrix.shape)
            truths *= np.sqrt(prior)[:, None]
            y = np.hstack([y, matrix @ truths + noises])
        posterior = Dense(matrix).posterior(y, prior, 1.0)
        if probes:
            misses = (self._tapers(active, miss) for miss in (truths - posterior.mean[:, 1:]).T)
            self.error = sum(energy(self._channel(carriers, miss)) for miss in misses) / probes

        # MacKay's rule, pooled over neighbouring functions, since one weight says little about its variance.
        shown, determined = np.zeros((2, *active.shape))
        shown[active] = power(posterior.mean[:, 0]) / prior
        determined[active] = (1 - posterior.variance / prior).clip(0)
        self._variances *= (shown @ self.basis.sharing) / (determined @ self.basis.sharing + 1e-12)
        unknowns = (determined.sum(axis=1) - 1).clip(0)  # each path's gain is counted already
        by_direction = determined[active] @ (shares / norms[:, None])
        self.spent = (
            np.bincount(self._groups, by_direction, len(self.spent)) * unknowns.sum() / (by_direction.sum() + 1e-100)
        )

        # The evidence's Occam factor, less that of the gains alone, which is part of a path's price.
        misfit = energy(y - matrix @ posterior.mean) + (power(posterior.mean) / prior[:, None]).sum()
        log_determinant = (-posterior.log_evidence - misfit) / y.shape[1] - len(y) * np.log(np.pi)
        paths = self.paths(fit).but(
            gains=np.ones(len(active), complex), visibility=self._tapers(active, posterior.mean[:, 0])
        )
        first = np.r_[0, active.sum(axis=1).cumsum()[:-1]]
        of_gains = np.log1p(paths.powers * norms[first] / (self._regions.mean(axis=1) + 1e-100)).sum() + len(active)
        nats = max(log_determinant + shown.sum() - of_gains, 0.0) * (unknowns + 1e-9) / (unknowns + 1e-9).sum()
        return paths.but(shape_nats=self._region_nats + nats, shape_unknowns=unknowns)

    def _whitened(self, fit: Fit, values: Array, roots: Array) -> Array:
        """… × directions × modes, less what a direct path would take up."""
        values = values * roots
        if fit.model.direct:
            constant = (self.data.constant * roots).astype(values.dtype)
            values -= (np.vecdot(constant, values) / np.vecdot(constant, constant))[..., None] * constant
        return values

    def _worth_keeping(self, fit: Fit) -> Array:
        """Drop for good the functions that could not show above the noise. Every path keeps its own gain."""
        other = fit.model.departures if self.side == "user_paths" else fit.model.user_paths
        shown = self._variances * self._sensing_gains * other.powers.sum() / fit.covariance.levels[self._groups].mean()
        least = np.sort(shown, axis=None)[-self.most_weights] if shown.size > self.most_weights else 0.0
        self._variances[:, 1:] *= shown[:, 1:] >= max(least, _FAINTEST)
        self._variances[:, 0] += 1e-30 * self.data.entry_power
        return self._variances > 0

    def _carriers(self, fit: Fit) -> list[tuple[Array, Array]]:
        """For each path, two factors whose product (F × directions × N) is the channel per unit of its taper."""
        beams, paths = self.directions @ fit.model.beams, self.paths(fit)
        bare = (paths.responses * paths.spectra[:, :, None])[:, :, None]
        if self.side == "departures":
            return [(beams[:, :, path, None], wave * fit.model.incident[:, None]) for path, wave in enumerate(bare)]
        toward_bs = beams @ fit.model.departures.values.transpose(1, 0, 2)
        if not np.array_equal(toward_bs, self._toward_bs):  # otherwise the functions need not be observed again
            self._seen, self._toward_bs = {}, toward_bs
        return [(toward_bs, wave) for wave in bare]

    @staticmethod
    def _channel(carriers: list[tuple[Array, Array]], tapers: Array) -> Array:
        first, *others = (left * (right * each) for (left, right), each in zip(carriers, tapers, strict=True))
        return sum(others, first)

    def _design(self, carriers: list[tuple[Array, Array]], active: Array) -> Array:
        """Active functions × F × directions × modes."""
        parts = []
        for path, (left, right) in enumerate(carriers):
            chosen = np.flatnonzero(active[path])
            if self.side == "departures" or path not in self._seen:
                # A BS path looks the same from every direction but for a factor, so it is observed once.
                carrier, factor = (right, left) if self.side == "departures" else (left * right, None)
                carrier, functions = carrier.astype(SINGLE), self.basis.functions[chosen]
                functions[0] = self._regions[path]
                each = tiles(len(chosen), carrier.size, BATCH_ENTRIES)
                seen = np.concatenate([self.data.modes.observe(functions[tile, None, None] * carrier) for tile in each])
                self._seen[path] = chosen, seen if factor is None else seen * factor.astype(SINGLE)
            earlier, seen = self._seen[path]
            parts.append(seen if len(earlier) == len(chosen) else seen[np.searchsorted(earlier, chosen)])
        return np.ascontiguousarray(np.concatenate(parts))

    def _tapers(self, active: Array, values: Array) -> Array:
        """Paths × N, from the weights of the active functions."""
        weights, functions = np.zeros(active.shape, complex), self.basis.functions[1:]
        weights[active] = values
        smooth = weights[:, 1:].astype(SINGLE)
        return weights[:, :1] * self._regions + smooth.real @ functions + 1j * (smooth.imag @ functions)
