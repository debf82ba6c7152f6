"""The observations, transformed to the pilots' modes and the signal directions at the base station."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from fresnelops.operators import Operator
from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.jit import kernel

from .pilots import PilotModes


class Observations:
    """The data `y` (F × M × modes), divided by `scale` to unit power per sample, and their signal subspace.

    The antenna space has `rank` + 1 groups: one for each signal direction, and one for all the others. `least_noise` is
    the variance of rounding errors, a floor on the noise variance. Only `thorough` observations include what a diffuse
    channel needs: the exact modes of any pilots, and joint directions over antennas and subcarriers.
    """

    def __init__(
        self, y: Array, sensing: Operator, noise_variance: float | None, least_noise: float, thorough: bool
    ) -> None:
        modes, self.thorough = PilotModes(sensing, needed=thorough), thorough
        self.modes, self.elements, self.pilots, self.samples = modes, modes.sensing.shape[1], y.shape[2], y.size
        self.scale, self.least_noise = float(np.sqrt(energy(y) / y.size)), least_noise
        self.given_noise = 0.0 if noise_variance is None else max(noise_variance / self.scale**2, least_noise)
        self.constant = modes.to_modes(np.ones(self.pilots, complex))
        self.entry_power = self.pilots / modes.total_gain  # the channel's power per entry if `y` had no noise
        self.averages_out = False  # whether Gram matrices through the pilots may be replaced by their expectations
        self._take(y / self.scale)

    def with_values(self, y: Array) -> Self:
        """Other observations (F × M × P, already divided by `scale`) through the same pilots."""
        other = copy(self)
        vars(other).pop("across_band", None)
        other._take(y)
        return other

    def _take(self, y: Array) -> None:
        self.y = np.ascontiguousarray(self.modes.to_modes(y), complex)
        self.spare_count = y.size - self.y.size  # samples outside the modes, where there are more pilots than elements
        self.spare_energy = energy(y - self.modes.to_pilots(self.y)) if self.spare_count else 0.0
        self._find_groups()

    def _find_groups(self) -> None:
        y, (self.subcarriers, self.antennas, modes) = self.y, self.y.shape
        if energy(mean := y @ self.constant.conj() / self.pilots) * self.pilots * (modes + 3) > 4 * energy(y):
            y = y - mean[..., None] * self.constant  # remove a direct path, which has other directions
        self.snapshots, rows = self.subcarriers * modes, y.transpose(1, 0, 2).reshape(self.antennas, -1)
        self.directions, self.direction_energies, picked = signal_subspace(rows, self.least_noise)  # M × rank
        self.rank, self.rest_energy = len(picked), energy(rows) - self.direction_energies.sum()
        self.counts = self.subcarriers * np.array([1.0] * self.rank + [self.antennas - self.rank], float)  # per mode
        self.group_of = np.minimum(np.arange(self.rank + self.antennas), self.rank)  # for each row of `split`
        self.noise_gains = np.append(1 + picked / self.snapshots, 1)  # selecting a direction also selects noise
        # Whether the noise variance is identifiable, whatever a fit misses.
        self.shows_noise = bool(self.given_noise or self.rank or 2 * self.spare_count > y.size)

    @cached_property
    def across_band(self) -> Self | None:
        """These data with each (subcarrier, antenna) pair as one antenna, or None if they show no signal direction.

        The residual is often the same on all subcarriers up to a factor, as with element errors. Many subcarriers then
        give no more evidence than one.
        """
        if self.subcarriers == 1 or not self.thorough:
            return None
        joint = copy(self)
        joint.y = self.y.reshape(1, -1, self.y.shape[2])
        joint._find_groups()
        return joint if joint.rank else None

    @cached_property
    def sample(self) -> Array | slice:
        """A random subset of the elements that is large enough to estimate the channel's energy."""
        return slice(None) if self.elements <= 4096 else np.random.default_rng(0).choice(self.elements, 4096, False)

    def split(self, values: Array) -> Array:
        """(F ×) M × K to (F ×) (rank + M) × K: the coordinates along the signal directions, then the remainder."""
        return self._on_cube(_split, values) if self.rank else values

    def joined(self, parts: Array) -> Array:
        """The inverse of `split`."""
        return self._on_cube(_joined, parts) if self.rank else parts

    def _on_cube(self, apply: Callable[[Array, Array], Array], values: Array) -> Array:
        values = np.ascontiguousarray(values, complex)
        return apply(self.directions, values) if values.ndim == 3 else apply(self.directions, values[None])[0]

    def left_by(self, beams: Array, received: Array) -> Array:
        """`split` of `y` − `beams` @ `received`, for beams of F × M × K and signals of F × K × modes."""
        return _left_by(self.directions, self.y, beams, received)

    def gram(self, columns: Array, roots: Array) -> Array:
        """The Gram matrices (F × K × K) of columns (F × M × K), with each row of their `split` scaled by `roots`."""
        return _gram(self.directions, columns, roots)


def signal_subspace(rows: Array, least: float) -> tuple[Array, Array, Array]:
    """The signal directions (M × rank), their energies, and the selection bias of each energy in noise variances."""
    antennas, snapshots = rows.shape
    if antennas == 1:
        return np.zeros((1, 0), complex), np.zeros(0), np.zeros(0)
    values, vectors = np.linalg.eigh(rows @ rows.conj().T if antennas <= snapshots else rows.conj().T @ rows)
    energies = np.append(values[::-1].clip(0), np.zeros(antennas - len(values))) + least * max(antennas, snapshots)
    # The ratio of each eigenvalue to the Marchenko-Pastur edge of the smaller ones.
    ranks = np.arange(1, min(antennas - 1, snapshots // 2) + 1)
    noises = np.cumsum(energies[::-1])[::-1][ranks] / ((antennas - ranks) * (snapshots - ranks))
    heights = energies[ranks - 1] / (noises * (np.sqrt(antennas - ranks + 1) + np.sqrt(snapshots - ranks + 1)) ** 2)
    # Many equal signals mask each other, so a very large ratio counts even if an earlier one is below the threshold.
    rank = int(ranks[np.logical_and.accumulate(heights > 1.5) | (heights > 2 + 8 / (antennas - ranks))].max(initial=0))
    leading, others = vectors[:, ::-1][:, :rank].copy(), antennas - rank
    strengths = np.maximum(energies[:rank] / (snapshots * noises[rank - 1 : rank]) - 1, np.sqrt(others / snapshots))
    directions = leading if antennas <= snapshots else np.ascontiguousarray(np.linalg.qr(rows @ leading)[0])
    return directions, energies[:rank], others * (1 + others / snapshots) / strengths


# These products are written out, as `numpy.dot` in a kernel would make every run import part of Numba's compiler.


@kernel
def _add_product(base: Array, sign: float, left: Array, right: Array, out: Array) -> None:
    """out = base ± left @ right."""
    for row in range(len(out)):
        total, start = out[row], base[row]
        for column in range(len(total)):
            total[column] = start[column]
        for inner in range(len(right)):
            factor, values = sign * left[row, inner], right[inner]
            for column in range(len(total)):
                total[column] += factor * values[column]


@kernel
def _split(directions: Array, values: Array) -> Array:
    antennas, rank = directions.shape
    if not rank:
        return values
    parts = np.zeros((len(values), rank + antennas, values.shape[2]), np.complex128)
    for f in range(len(values)):
        for antenna in range(antennas):
            for direction in range(rank):
                factor, own, along = np.conj(directions[antenna, direction]), values[f, antenna], parts[f, direction]
                for column in range(len(along)):
                    along[column] += factor * own[column]
        _add_product(values[f], -1.0, directions, parts[f, :rank], parts[f, rank:])
    return parts


@kernel
def _joined(directions: Array, parts: Array) -> Array:
    antennas, rank = directions.shape
    values = np.empty((len(parts), antennas, parts.shape[2]), np.complex128)
    for f in range(len(parts)):
        _add_product(parts[f, rank:], 1.0, directions, parts[f, :rank], values[f])
    return values


@kernel
def _left_by(directions: Array, y: Array, beams: Array, received: Array) -> Array:
    left = np.empty(y.shape, np.complex128)
    for f in range(len(y)):
        _add_product(y[f], -1.0, beams[f], received[f], left[f])
    return _split(directions, left)


@kernel
def _gram(directions: Array, columns: Array, roots: Array) -> Array:
    parts, count = _split(directions, columns), columns.shape[2]
    gram = np.zeros((len(parts), count, count), np.complex128)
    for f in range(len(parts)):
        for row in range(len(roots)):
            values = parts[f, row]
            for a in range(count):
                factor, total = np.conj(values[a]) * roots[row, 0] ** 2, gram[f, a]
                for b in range(count):
                    total[b] += factor * values[b]
    return gram
