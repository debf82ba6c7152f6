"""The distribution of scattered power over the subcarriers and the BS antennas.

Each cluster has a signature, which is the steering vector of a delay and a BS direction, and its own field over the
aperture. Signatures are learned as if those fields were white, so they need no model of the aperture.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.posterior import inverse_cholesky

_ITERATIONS, _SEARCHES = 24, 9  # a search for more clusters precedes every second iteration
_CLUSTER_NATS = 8.0  # the penalty for a cluster's delay, direction and power
_SAME, _LONGEST_STEP = 0.1, 0.1  # in units of the resolution
_FAINTEST = 0.02  # the least energy of a cluster per pilot, relative to the noise variance
_DAMPING, _LEAST_NOISE = 0.3, 1e-9


class Axis(NamedTuple):
    """One parameter θ of the signatures, which contributes the phase −2π θ · `cycles` (F M).

    `length` is the size of the data axis along which that phase varies.
    """

    name: str
    cycles: Array
    length: int
    grid: Array  # the values of θ that are searched
    matches: Callable[[Array], Array]  # correlates rows along the axis with each value of `grid`


@dataclass(frozen=True, eq=False)
class Signatures:
    """The clusters' signatures, each of energy F M. Unconstrained ones have no `axes`, and are stored in `free`."""

    axes: Sequence[Axis]
    parameters: Array  # clusters × axes
    nats: float = 0.0  # their penalty
    free: Array | None = None

    def __len__(self) -> int:
        return len(self.parameters)

    @cached_property
    def vectors(self) -> Array:
        """F M × clusters."""
        return np.exp(-2j * np.pi * self._cycles.T @ self.parameters.T) if self.free is None else self.free

    @cached_property
    def _cycles(self) -> Array:
        return np.array([axis.cycles for axis in self.axes])

    @cached_property
    def resolutions(self) -> Array:
        return 1 / (sqrt(12) * self._cycles.std(axis=1))

    def moved(self, fields: Array, left: Array, noise: float, covariance: Array | None = None) -> "Signatures":
        """The signatures after a Gauss-Newton step on y = vectors @ fields + `left`.

        Given the fields' posterior `covariance`, the step increases the evidence. Otherwise the fields are fixed.
        """
        if not (len(self.axes) and len(self)):
            return self
        vectors, axes, resolutions = self.vectors, len(self.axes), self.resolutions
        slopes = (-2j * np.pi * (self._cycles.T * resolutions)[:, None] * vectors[..., None]).reshape(len(vectors), -1)
        adjoint, pull = slopes.conj().T, left @ fields.conj().T
        gram = adjoint @ slopes
        if covariance is not None:
            overlaps = adjoint @ vectors
            gram -= overlaps @ covariance @ overlaps.conj().T / noise
            pull -= fields.shape[1] * vectors @ covariance
        hessian = (gram * (fields.conj() @ fields.T).repeat(axes, 0).repeat(axes, 1)).real
        hessian += np.diag(_DAMPING * hessian.diagonal() + noise / (2 * _LONGEST_STEP) ** 2)
        step = np.linalg.solve(hessian, np.vecdot(slopes.T, pull.T.repeat(axes, 0)).real)
        return replace(
            self, parameters=self.parameters + step.clip(-_LONGEST_STEP, _LONGEST_STEP).reshape(-1, axes) * resolutions
        )


def learn_signatures(y: Array, axes: Sequence[Axis], known: Array, most: int) -> Signatures:
    """Signatures for `y` (F M × pilots): parametric or unconstrained ones, whichever have the higher evidence.

    The search for delays and directions starts from the `known` ones.
    """
    if len(y) == 1:
        return Signatures((), np.zeros((1, 0)), free=np.ones((1, 1), complex))
    y, pilots = y / sqrt(energy(y) / y.size), y.shape[1]
    values, vectors = np.linalg.eigh(y @ y.conj().T if len(y) <= pilots else y.conj().T @ y)
    values, vectors = values[::-1].clip(_LEAST_NOISE * pilots) / pilots, vectors[:, ::-1]
    counts = np.arange(min(len(values), most + 1))
    noises = np.cumsum(values[::-1])[::-1][counts] / (len(y) - counts)
    logs = np.r_[0, np.cumsum(np.log(values))][counts]
    prices = np.array(
        [(len(y) - 1 - counts[:r]) @ np.log1p(pilots * values[:r] / (len(y) * noises[r])) for r in counts]
    )
    nats = pilots * (logs + (len(y) - counts) * np.log(noises) + len(y)) + prices
    rank = int(nats.argmin())
    clusters = _Clusters(y, Signatures(axes, known), most)
    if clusters.nats + _CLUSTER_NATS * len(clusters.powers) < nats[rank]:
        return replace(clusters.signatures, nats=_CLUSTER_NATS * len(clusters.powers))
    free = vectors[:, :rank] if len(y) <= pilots else np.linalg.qr(y @ vectors[:, :rank])[0]
    return Signatures((), np.zeros((rank, 0)), float(prices[rank]), free * sqrt(len(y)))


class _Clusters:
    """Sparse Bayesian learning of y = vectors @ fields + noise, off the grid, with a column of y for each pilot."""

    def __init__(self, y: Array, known: Signatures, most: int) -> None:
        self.y, self.pilots, self.most, self.noise = y, y.shape[1], most, 0.5
        self.signatures, self.powers = known, np.full(len(known), 0.5 / max(len(known), 1))
        self._merge()
        for iteration in range(_ITERATIONS):
            if iteration % 2 and iteration < 2 * _SEARCHES:
                self._add()
            self._update()
        self._solve()
        misfit = energy(self.left) / self.noise + power(self.fields).sum(axis=1) @ (1 / self.powers)
        self.nats = misfit + self.pilots * (len(y) * log(self.noise) - 2 * np.log(self.whitener.diagonal().real).sum())

    def _solve(self) -> None:
        scales = np.sqrt(self.powers)
        scaled = self.signatures.vectors * scales
        self.whitener = inverse_cholesky(np.eye(len(scales)) + scaled.conj().T @ scaled / self.noise)
        self.root = self.whitener * scales  # a square root of the fields' posterior covariance
        self.covariance = self.root.conj().T @ self.root
        self.fields = self.covariance @ self.signatures.vectors.conj().T / self.noise @ self.y
        self.left = self.y - self.signatures.vectors @ self.fields

    def _update(self) -> None:
        self._solve()
        determined = (1 - self.covariance.diagonal().real / self.powers).clip(1e-9)
        self.signatures = self.signatures.moved(self.fields, self.left, self.noise, self.covariance)
        self.powers = power(self.fields).mean(axis=1) / determined / (1 + 1 / sqrt(self.pilots))
        self.noise = max(energy(self.left) / self.pilots / max(len(self.y) - determined.sum(), 0.1), _LEAST_NOISE)
        self._merge()

    def _merge(self) -> None:
        """Merge each cluster into any stronger one at the same position, and drop those with negligible power."""
        places, powers = self.signatures.parameters / self.signatures.resolutions, self.powers
        if len(powers):
            leaders = np.where(abs(places[:, None] - places).max(axis=2) < _SAME, powers, -1).argmax(axis=1)
            powers = np.bincount(leaders, powers, len(powers))
            kept = powers * len(self.y) > _FAINTEST * self.noise
            self.signatures, self.powers = (
                replace(self.signatures, parameters=self.signatures.parameters[kept]),
                powers[kept],
            )

    def _add(self) -> None:
        """Add a cluster at each peak of |aᴴC⁻¹y|²/aᴴC⁻¹a that exceeds the noise threshold."""
        self._solve()
        taken = self._matches(self.signatures.vectors @ self.root.conj().T) / self.noise
        expected = np.maximum(len(self.y) - taken, 1e-9 * len(self.y)) / self.noise
        excess = self._matches(self.left) / (self.noise**2 * self.pilots * expected) - 1
        chance = log(excess.size) / self.pilots
        least = max(sqrt(2 * chance) + chance, excess.max() / 10)
        peaks = np.flatnonzero((excess == maximum_filter(excess, 5, mode="wrap")) & (excess >= least))
        peaks = peaks[np.argsort(-excess.flat[peaks])][: max(self.most - len(self.powers), 0)]
        cells = zip(self.signatures.axes, np.unravel_index(peaks, excess.shape), strict=True)
        parameters = np.concatenate([self.signatures.parameters, np.transpose([axis.grid[i] for axis, i in cells])])
        self.signatures = replace(self.signatures, parameters=parameters)
        self.powers = np.append(self.powers, excess.flat[peaks] / expected.flat[peaks])

    def _matches(self, columns: Array) -> Array:
        """Σ |aᴴ column|² for each signature a of the grid."""
        values = columns.astype(np.complex64)
        for axis in self.signatures.axes:  # each product consumes the first axis and appends its grid as the last
            values = axis.matches(values.reshape(axis.length, values.size // axis.length).T)
        shape = [len(axis.grid) for axis in self.signatures.axes]
        return power(values).reshape(columns.shape[1], *shape).sum(axis=0, dtype=float)
