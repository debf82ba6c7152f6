"""The data, along the pilots' modes and the directions at the base station that hold signal."""

from __future__ import annotations

from copy import copy
from functools import cached_property

import numpy as np

from fresnelops.operators.arrays import Array, energy

from .pilots import PilotModes


class Observations:
    """`y` (F × M × modes), scaled to unit power a sample, with what it shows before any path is fitted.

    The antennas fall into `rank` + 1 groups: each principal direction that stands above the others, and the rest.

    Attributes:
        scale: What `y` was divided by.
        given_noise: The user's noise variance, or zero.
        least_noise: That of noiseless data, which is their rounding.
        constant: The modes of a term that is constant over the pilots.
        spare_energy, spare_count: Of what lies outside the modes, where there are more pilots than elements.
        directions: M × rank, orthonormal.
        dimensions: The size of each group.
        counts: Its samples in each mode.
        group_of: The group of each row of `split`.
        direction_energies, rest_energy: The energy of `y` along each direction, and in the last group.
        noise_gains: A direction was picked partly for its noise, which so is stronger there, by this factor.
    """

    def __init__(self, y: Array, modes: PilotModes, noise_variance: float | None, rounding: float) -> None:
        self.modes, self.elements, self.pilots = modes, modes.sensing.shape[1], y.shape[2]
        self.scale = float(np.sqrt(energy(y) / y.size)) or 1.0
        y = y / self.scale
        self.y, self.constant = modes.to_modes(y), modes.to_modes(np.ones(self.pilots, complex))
        self.spare_count, self.spare_energy = y.size - self.y.size, 0.0
        if modes.basis is not None and self.spare_count:
            self.spare_energy = energy(y.reshape(-1, self.pilots) - self.y.reshape(-1, len(modes)) @ modes.basis.T)
        self.least_noise = rounding
        self.given_noise = 0.0 if noise_variance is None else max(noise_variance / self.scale**2, rounding)
        self._find_groups()

    def _find_groups(self) -> None:
        self.subcarriers, self.antennas, modes = self.y.shape
        self.snapshots = self.subcarriers * modes
        rows = self._varying_part()
        self.directions, self.direction_energies, picked = _signal_subspace(rows, self.least_noise)
        self.rank = self.directions.shape[1]
        self.dimensions = np.append(np.ones(self.rank), self.antennas - self.rank)
        self.noise_gains = np.append(1 + picked / self.snapshots, 1)
        self.group_of = np.minimum(np.arange(self.rank + self.antennas), self.rank)
        self.rest_energy = energy(rows) - self.direction_energies.sum()
        self.counts = self.subcarriers * self.dimensions

    @cached_property
    def across_band(self) -> Observations | None:
        """The same with each subcarrier of each antenna as an antenna of its own, if that shows any direction.

        What paths miss is often the same on all subcarriers but for a factor, as errors of the elements are. Many
        subcarriers then hold no more evidence than one.
        """
        if self.subcarriers == 1:
            return None
        joint = copy(self)
        joint.y = self.y.reshape(1, -1, self.y.shape[2])
        joint._find_groups()
        return joint if joint.rank else None

    def _varying_part(self) -> Array:
        """M × snapshots, without a strong constant: a direct path has directions of its own."""
        y, mean = self.y, self.y @ self.constant.conj() / self.pilots
        if self.antennas > 1 and energy(mean) * self.pilots * (len(self.modes) + 3) > 4 * energy(y):
            y = y - mean[..., None] * self.constant
        return y.transpose(1, 0, 2).reshape(self.antennas, -1)

    @property
    def shows_noise(self) -> bool:
        """Whether the noise is known closely, however poor a fit may be."""
        return bool(self.given_noise or self.rank or 2 * self.spare_count > self.y.size)

    @cached_property
    def entry_power(self) -> float:
        """The mean power of the channel's entries, if `y` were all signal."""
        return self.pilots / self.modes.total_gain

    @cached_property
    def sample(self) -> Array:
        """Enough elements to measure the channel's energy on."""
        if self.elements <= 4096:
            return np.arange(self.elements)
        return np.sort(np.random.default_rng(0).choice(self.elements, 4096, replace=False))

    def split(self, values: Array) -> Array:
        """… × M × K to … × (rank + M) × K: the coordinates along the directions, and then what is left."""
        if not self.rank:
            return values
        along = self.directions.conj().T @ values
        return np.concatenate([along, values - self.directions @ along], axis=-2)

    def joined(self, values: Array) -> Array:
        """The inverse of `split`."""
        if not self.rank:
            return values
        return self.directions @ values[..., : self.rank, :] + values[..., self.rank :, :]


def _signal_subspace(rows: Array, least: float) -> tuple[Array, Array, Array]:
    """The directions that hold signal, their energies, and the noise that each gained by being picked, in variances."""
    antennas, snapshots = rows.shape
    if antennas == 1:
        return np.zeros((1, 0), complex), np.zeros(0), np.zeros(0)
    wide = antennas <= snapshots
    values, vectors = np.linalg.eigh(rows @ rows.conj().T if wide else rows.conj().T @ rows)
    energies = np.zeros(antennas)
    energies[: len(values)] = values[::-1].clip(0)
    rank = _signal_rank(energies + least * max(antennas, snapshots), snapshots)
    leading, others = vectors[:, ::-1][:, :rank], antennas - rank
    directions = np.ascontiguousarray(leading if wide else np.linalg.qr(rows @ leading)[0])
    noise = energies[rank:].sum() / (others * (snapshots - rank)) + least
    strengths = np.maximum(energies[:rank] / (snapshots * noise) - 1, np.sqrt(others / snapshots))
    return directions, energies[:rank], others * (1 + others / snapshots) / strengths


def _signal_rank(energies: Array, snapshots: int) -> int:
    """How many leading eigenvalues lie beyond the Marchenko-Pastur edge of those after them."""
    antennas = len(energies)
    rank = np.arange(1, min(antennas - 1, snapshots // 2) + 1)
    rest = np.cumsum(energies[::-1])[::-1][rank] / ((antennas - rank) * (snapshots - rank))
    heights = energies[rank - 1] / (rest * (np.sqrt(antennas - rank + 1) + np.sqrt(snapshots - rank + 1)) ** 2)
    # Many equal signals hide each other, so one that stands far out counts even after one that does not.
    beyond = np.logical_and.accumulate(heights > 1.5) | (heights > 2 + 8 / (antennas - rank))
    return int(rank[beyond].max(initial=0))
