"""Tapers: a smooth random amplitude over the aperture for each path of one hop.

A path's taper is its hard-edged visibility region plus radial basis functions of several widths, all with Gaussian
weights. With the other hop fixed, the observations are linear in the weights, so a `Solver` learns them and their
variances.
"""

from functools import lru_cache, reduce
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.linalg import LinearOperator

from fresnelops.operators import Aperture, Dense
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import BATCH_ENTRIES, tiles

from ..sparse.pooled import PooledSBL, quick_posterior
from ..sparse.problem import GaussianSolution, Solution
from ..sparse.solver import Solver
from .fit import Fit
from .paths import PathSet
from .pilots import SINGLE

TAPER_SOLVER = PooledSBL(max_iterations=1)
WIDE_FUNCTIONS = 16  # per path: enough for only the widest scales

_LINE_SCALES, _PLANE_SCALES = (3, 10, 32, 96), (2, 5, 12)  # intervals between centres along each side
_MOST_PRODUCTS, _MOST_ENTRIES = 1 << 31, 1 << 24  # limits on observing and storing one path's functions
_IN_GAP = 0.3  # a function that stays below this fraction of its peak on all elements is left out
_FAINTEST = 0.01  # a function whose prior energy falls below this share of the noise is dropped
_HIGHEST_SNR = 1e12  # the cap on the total SNR; above it, single-precision rounding would be fitted as signal


@lru_cache(maxsize=4)
def radial_basis(aperture: Aperture, most: int) -> tuple[Array, Array, Array]:
    """The basis functions (count × N), the matrix that pools their variances, and their initial variances.

    The functions are a row of ones and as many scales as fit into `most` rows.
    """
    scales: list[Any] = [(np.ones((1, aperture.elements)), np.eye(1), np.ones(1))]
    for intervals in _PLANE_SCALES if aperture.planar else _LINE_SCALES:
        counts = [min(intervals, side - 1) for side in aperture.shape]
        if (counts[0] + 1) * (counts[1] + 1) + sum(len(scale[0]) for scale in scales) <= most:
            scales.append(_scale(aperture, counts))
    functions, sharing, variances = zip(*scales, strict=True)
    return np.concatenate(functions, dtype=np.float32), block_diag(*sharing), np.concatenate(variances)


def _scale(aperture: Aperture, counts: list[int]) -> tuple[Array, Array, Array]:
    """`radial_basis` for one scale with `counts` intervals per side, omitting functions in gaps of the layout."""
    places = [np.arange(side) for side in aperture.shape] if aperture.uniform else aperture.grid_positions[::-1]
    down, across = (_basis_along(*each, aperture.planar) for each in zip(places, aperture.shape, counts, strict=True))
    sharing, variances = np.kron(down[1], across[1]), np.kron(down[2], across[2]) / 4
    if aperture.uniform:
        return np.kron(down[0], across[0]), sharing, variances
    functions = (down[0][:, None] * across[0]).reshape(len(variances), -1)
    kept = functions.max(axis=1) > _IN_GAP
    return functions[kept], sharing[np.ix_(kept, kept)], variances[kept]


def _basis_along(places: Array, side: int, intervals: int, planar: bool) -> tuple[Array, Array, Array]:
    centres = np.arange(intervals + 1)[:, None]
    offsets = (places + 0.5) / side * intervals - centres
    sharing = np.exp(-abs(centres - centres.T) / max(0.5, intervals / (5 if planar else 10)))
    return np.exp(-((offsets / 0.95) ** 2)) * (abs(offsets) < 3), sharing, np.full(len(centres), len(centres) ** -0.5)


class Tapers:
    """The prior variances (paths × functions) of the tapers on the user paths (`hop` 0) or the departures (`hop` 1).

    After an `update`, `spent` holds the tapers' degrees of freedom in each group of antennas.
    """

    def __init__(self, fit: Fit, hop: int, hops: int, most_functions: int, solver: Solver) -> None:
        data, paths, self.hop, self._solver = fit.data, fit.model.blocks[hop], hop, solver
        self.directions = data.directions.conj().T  # the signal directions, plus any beam outside their span
        for beam in fit.model.beams[data.subcarriers // 2].conj().T:
            if energy(missed := beam - (beam @ self.directions.conj().T) @ self.directions) > 0.3 * energy(beam):
                self.directions = np.vstack([self.directions, missed / np.linalg.norm(missed)])
        observations = data.snapshots * len(self.directions)
        most = min(
            max(min(_MOST_PRODUCTS // observations, _MOST_ENTRIES) // data.elements, WIDE_FUNCTIONS), most_functions
        )
        self.functions, self._sharing, self._first_variances = radial_basis(paths.space.aperture, most)
        # The posterior's cost is quadratic in the smaller of the numbers of observations and weights.
        self._most_weights = (400 if observations <= 256 // hops else 450 if hops == 1 else 160) // (1 + hop)
        self._hard, self._variances = paths, np.outer(power(paths.gains), self._first_variances)
        self._variances[:, 1:] /= 10**hop  # a shadow common to the BS paths is attributed to the user paths
        self._groups = np.minimum(np.arange(len(self.directions)), data.rank)
        self._sensing_gains = power(self.functions) @ data.modes.element_gains * data.counts.sum()
        self._seen: dict[int, tuple[Array, Array]] = {}
        self._toward_bs, self.spent, self.error = np.zeros(0), np.zeros(data.rank + 1), 0.0

    def admit(self, path: PathSet) -> None:
        """Add a path, with only the wide basis functions."""
        wide = np.arange(len(self.functions)) < WIDE_FUNCTIONS
        self._variances = np.vstack([self._variances, power(path.gains) * self._first_variances * wide])
        self._hard += self._hard.space.paths(path.geometry)

    def update(self, fit: Fit, probes: int = 0) -> PathSet:
        """Update the variances, and return the paths with the posterior mean weights under the fit's covariance.

        With `probes`, that many problems drawn from the prior are also solved, and `error` is their mean squared error.
        """
        active, weights = self._worth_keeping(fit), fit.covariance.weights[self._groups]
        roots = np.sqrt(np.minimum(weights, _HIGHEST_SNR / fit.data.samples))
        carriers = self._carriers(fit)
        design = fit.beside_direct_path(self._design(fit, carriers, active), roots.astype(np.float32))
        shares = np.vecdot(design, design).real.sum(axis=1, dtype=float) + 1e-100
        norms, operator = shares.sum(axis=1), Dense(design.reshape(len(design), -1).T)
        y = fit.beside_direct_path(self.directions @ fit.data.y, roots).ravel()
        posterior = self._solved(operator, y, active, 10 * _HIGHEST_SNR / norms)
        self._variances[active], prior = posterior.next_prior, posterior.prior
        self.error = self._simulated_error(operator, prior, carriers, active, probes) if probes else 0.0

        determined = np.zeros(active.shape)
        determined[active] = (1 - posterior.variance / prior).clip(0)
        unknowns = (determined.sum(axis=1) - 1).clip(0) + 1e-9  # each path's gain is counted already
        by_direction = determined[active] @ (shares / norms[:, None]) + 1e-100
        self.spent = np.bincount(self._groups, by_direction, len(self.spent)) * unknowns.sum() / by_direction.sum()

        # The tapers' penalty is the log Occam factor minus that of the gains alone, which a path's penalty includes.
        tapers = self._tapers(active, posterior.x)
        paths = fit.model.blocks[self.hop].but(gains=np.ones(len(active), complex), visibility=tapers)
        nats = (
            -posterior.log_evidence - energy(y - operator.matvec(posterior.x.astype(complex))) - len(y) * np.log(np.pi)
        )
        of_gains = paths.powers * norms[active.nonzero()[1] == 0] / self._hard.visibility.mean(axis=1).clip(1e-9)
        nats = max(nats - np.log1p(of_gains).sum() - len(active), 0.0)
        return paths.but(shape_nats=self._hard.shape_nats + nats * unknowns / unknowns.sum())

    def _solved(self, operator: Dense, y: Array, active: Array, highest: Array) -> GaussianSolution:
        """The Gaussian posterior of the weights. A solver without a Gaussian posterior supplies only the variances."""

        def shared(terms: Array) -> Array:
            spread = np.zeros((terms.shape[1], *active.shape))
            spread[:, active] = terms.T
            return (spread @ self._sharing)[:, active].T

        prior, count = np.minimum(self._variances[active], highest), operator.shape[1]
        solver = self._solver.knowing(sharing=LinearOperator((count, count), shared, matmat=shared, dtype=float))
        solution = solver.solve(operator, y, noise_variance=1.0, start=Solution(np.zeros(count), prior, 1.0))
        if isinstance(solution, GaussianSolution) and solution.prior.all():
            return solution
        prior = np.clip(solution.learned_variance, 1e-12 * prior, highest)
        mean, variance, log_evidence, _ = operator.posterior(y[:, None], prior, 1.0)
        return GaussianSolution(mean[:, 0], variance, 1.0, prior=prior, log_evidence=log_evidence, next_prior=prior)

    def _simulated_error(
        self, operator: Dense, prior: Array, carriers: list[tuple[Array, Array]], active: Array, probes: int
    ) -> float:
        rng = np.random.default_rng(0)
        noises, truths = (rng.normal(size=(n, probes, 2)).view(complex)[..., 0] / np.sqrt(2) for n in operator.shape)
        truths *= np.sqrt(prior)[:, None]
        y = operator.matmat(truths.astype(SINGLE)) + noises
        errors = truths - quick_posterior(operator, y, prior, 1.0, operator.column_norms() ** 2).mean
        misses = (zip(carriers, self._tapers(active, miss), strict=True) for miss in errors.T)
        return sum(energy(reduce(np.add, (a * (b * c) for (a, b), c in each))) / probes for each in misses)

    def _worth_keeping(self, fit: Fit) -> Array:
        """Flag the active functions, and permanently drop those far below the noise. Each path keeps its gain."""
        partners, level = fit.model.blocks[1 - self.hop].powers.sum(), fit.covariance.levels[self._groups].mean()
        shown = self._variances * self._sensing_gains * partners / level
        least = np.sort(shown, axis=None)[-self._most_weights] if shown.size > self._most_weights else 0.0
        self._variances[:, 1:] *= shown[:, 1:] >= max(least, _FAINTEST)
        self._variances[:, 0] += 1e-30 * fit.data.entry_power
        return self._variances > 0

    def _carriers(self, fit: Fit) -> list[tuple[Array, Array]]:
        """For each path, two factors whose product (F × directions × N) is the channel per unit of its taper."""
        beams, paths = self.directions @ fit.model.beams, fit.model.blocks[self.hop]
        bare = (paths.responses * paths.spectra[:, :, None])[:, :, None]
        if self.hop:
            return [(beams[:, :, path, None], wave * fit.model.incident[:, None]) for path, wave in enumerate(bare)]
        toward_bs = beams @ fit.model.departures.values.transpose(1, 0, 2)
        if not np.array_equal(toward_bs, self._toward_bs):  # otherwise the cached products remain valid
            self._seen, self._toward_bs = {}, toward_bs
        return [(toward_bs, wave) for wave in bare]

    def _design(self, fit: Fit, carriers: list[tuple[Array, Array]], active: Array) -> Array:
        """The design matrix, as active functions × F × directions × modes."""
        parts = []
        for path, (left, right) in enumerate(carriers):
            chosen = np.flatnonzero(active[path])
            if self.hop or path not in self._seen:
                # A BS path's signal differs between directions only by a factor, so one product with the pilots
                # suffices.
                carrier, functions = (right if self.hop else left * right).astype(SINGLE), self.functions[chosen]
                functions[0], each = self._hard.visibility[path], tiles(len(chosen), carrier.size, BATCH_ENTRIES)
                seen = np.concatenate([fit.data.modes.observe(functions[tile, None, None] * carrier) for tile in each])
                self._seen[path] = chosen, seen * left.astype(SINGLE) if self.hop else seen
            parts.append(self._seen[path][1][np.searchsorted(self._seen[path][0], chosen)])
        return np.concatenate(parts)

    def _tapers(self, active: Array, values: Array) -> Array:
        """The tapers (paths × N), from the weights of the active functions."""
        weights, functions = np.zeros(active.shape, complex), self.functions[1:]
        weights[active] = values
        smooth = weights[:, 1:].astype(SINGLE)
        return weights[:, :1] * self._hard.visibility + smooth.real @ functions + 1j * (smooth.imag @ functions)
