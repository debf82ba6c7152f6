"""The channel as a product of two hops.

channel[f, m, n] = (Σₗ arrivalₗ[f, m] · departureₗ[f, n]) · (Σₖ user_pathₖ[f, n])

A BS path departs from the RIS and arrives at the base station. The array link is the case of one antenna and one BS
path that is fixed at 1.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel

from .paths import AMPLITUDE, PARAMETERS, Band, PathSet


class LowRank(NamedTuple):
    """A channel as `beams` (F × M × rank) times `rows` (F × rank × N)."""

    beams: Array
    rows: Array

    def plus(self, other: "LowRank", weight: float = 1.0, own_weight: float = 1.0) -> "LowRank":
        beams = np.concatenate([own_weight * self.beams, weight * other.beams], axis=2)
        return LowRank(beams, np.concatenate([self.rows, other.rows], axis=1))

    @property
    def energy(self) -> float:
        grams = (self.beams.conj().mT @ self.beams) * np.vecdot(self.rows[:, :, None], self.rows[:, None])
        return max(float(grams.sum().real), 0.0)


@dataclass(eq=False)
class ChannelModel:
    """The unknowns. It holds no data, and is never changed in place.

    Paths are numbered through the user's and on through the BS paths. Only sums over the two hops show, so the first
    departure is held as the reference.
    """

    user_paths: PathSet
    departures: PathSet
    arrivals: PathSet
    direct: bool = False  # whether a term is constant over the pilots
    response_unknowns: float = 0.0  # complex degrees of freedom of the BS response; none where it is calibrated

    def __post_init__(self) -> None:
        self.blocks = self.user_paths, self.departures, self.arrivals  # what descent moves, in its parameters' order
        self.band, self.tapered = self.user_paths.space.band, self.user_paths.visibility.dtype == complex

    def __len__(self) -> int:
        return len(self.user_paths.gains) + len(self.departures.gains)

    def but(self, *blocks: PathSet, **changes: Any) -> "ChannelModel":
        """A copy with the leading blocks, and these fields, changed."""
        values: Any = *blocks, *self.blocks[len(blocks) :], self.direct, self.response_unknowns
        return ChannelModel(**dict(zip(self.__match_args__, values, strict=True), **changes))

    def without(self, paths: ArrayLike) -> "ChannelModel":
        kept = np.ones(len(self), bool)
        kept[np.asarray(paths, int)] = False
        of_user, of_bs = np.split(kept, [len(self.user_paths)])
        departures = self.departures[of_bs]
        departures.free[0] = False
        return self.but(self.user_paths[of_user], departures, self.arrivals[of_bs])

    def with_other_squint(self) -> "ChannelModel":
        """With responses that all follow the carrier, as many simulators make them; or back again."""
        band = Band(self.band.carrier_hz, self.band.offsets_hz, not self.band.squints)
        return self.but(*(block.but(space=replace(block.space, band=band)) for block in self.blocks))

    @cached_property
    def free(self) -> Array:
        """The `free` tables of all blocks, one below the other."""
        return np.concatenate([block.free for block in self.blocks])

    def with_free(self, free: Array) -> "ChannelModel":
        tables = np.split(free, [len(self.user_paths), len(self)])
        return self.but(*(block.but(free=table) for block, table in zip(self.blocks, tables, strict=True)))

    def plus(self, step: Array) -> "ChannelModel":
        """With `step` added to the free parameters, block by block."""
        moved, start = [], 0
        for block in self.blocks:
            moved.append(block.plus(step[start : (start := start + int(np.count_nonzero(block.free)))]))
        model = self.but(*moved)
        model.free, model.selective, model.unknowns = self.free, self.selective, self.unknowns
        return model

    def prior(self, entry_power: float) -> tuple[float, Array]:
        """The Gaussian prior's nats, and its shares of the Hessian's diagonal and the gradient, laid out as `free`.

        The gain of each pair of paths has variance `entry_power`. That matters only for paths that cancel each other
        or hide from the pilots.
        """
        of_user, of_bs = sum(self.user_paths.powers.tolist()), sum(self.departures.powers.tolist())
        nats, terms, first = of_user * of_bs / entry_power, np.empty((2, *self.free.shape)), 0
        for block, partners in zip(self.blocks, (of_bs, of_user, 0.0), strict=True):
            nats += _prior(block.geometry, block.space.precisions, block.powers, partners / entry_power, first, terms)
            first += len(block.gains)
        return nats, terms

    @cached_property
    def selective(self) -> Array:
        """Which paths have a gain of their own on each subcarrier."""
        return (np.concatenate([self.user_paths.spectra, self.departures.spectra]) != 1).any(axis=1)

    @cached_property
    def unknowns(self) -> float:
        """Complex degrees of freedom on the large aperture, without those of tapers."""
        spectra = self.band.width_hz and np.count_nonzero(self.selective) * (len(self.band.offsets_hz) - 1)
        return float(np.count_nonzero(self.free) / 2 + spectra)

    @cached_property
    def incident(self) -> Array:
        """The user's channel, F × N."""
        return self.user_paths.sums()[0]

    @property
    def beams(self) -> Array:
        """The arrivals as F × M × BS paths."""
        return self.arrivals.values.transpose(1, 2, 0)

    @property
    def channel(self) -> LowRank:
        """The beams, and what each BS path carries."""
        return LowRank(self.beams, (self.departures.values * self.incident).transpose(1, 0, 2))


@kernel
def _prior(geometry: Array, precisions: Array, powers: Array, gain_precision: float, first: int, terms: Array) -> float:
    """The nats of the geometry alone, since those of the gains belong to pairs of paths."""
    nats = 0.0
    for path in range(len(geometry)):
        for column in range(PARAMETERS):
            value, precision = 1.0 * (column == AMPLITUDE), powers[path] * gain_precision
            if column < AMPLITUDE:
                value, precision = geometry[path, column], precisions[int(geometry[path, column] < 0), column]
                nats += precision * value**2
            terms[0, first + path, column], terms[1, first + path, column] = precision, -precision * value
    return nats
