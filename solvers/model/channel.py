"""The channel as a product of two hops.

channel[f, m, n] = (Σₗ arrivalₗ[f, m] · departureₗ[f, n]) · (Σₖ user_pathₖ[f, n])

A BS path departs from the RIS and arrives at the base station. The array link is the case of one antenna and one BS
path that is fixed at 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fresnelops.operators.arrays import Array

from .paths import Band, PathSet


class LowRank(NamedTuple):
    """A channel as `beams` (F × M × rank) times `rows` (F × rank × N)."""

    beams: Array
    rows: Array

    @staticmethod
    def mixture(members: Sequence[tuple[float, LowRank]]) -> LowRank:
        """The sum of each channel times its weight."""
        beams = np.concatenate([weight * each.beams for weight, each in members], axis=2)
        return LowRank(beams, np.concatenate([each.rows for _, each in members], axis=1))

    def __sub__(self, other: LowRank) -> LowRank:
        return LowRank.mixture([(1, self), (-1, other)])

    @property
    def energy(self) -> float:
        return max(float(np.sum((self.beams.conj().mT @ self.beams) * (self.rows.conj() @ self.rows.mT)).real), 0.0)


@dataclass(eq=False)
class ChannelModel:
    """Three sets of paths, and whether there is a direct path. It holds no data, and is never changed in place.

    Paths are numbered through the user's and on through the BS paths. Only sums over the two hops show, so the first
    departure is held as the reference.
    """

    user_paths: PathSet
    departures: PathSet
    arrivals: PathSet
    direct: bool = False

    @property
    def blocks(self) -> tuple[PathSet, PathSet, PathSet]:
        """The parts that descent moves, in the order of their parameters."""
        return self.user_paths, self.departures, self.arrivals

    @property
    def band(self) -> Band:
        return self.user_paths.space.band

    def __len__(self) -> int:
        """User paths plus BS paths."""
        return len(self.user_paths.gains) + len(self.departures.gains)

    def but(
        self,
        user_paths: PathSet | None = None,
        departures: PathSet | None = None,
        arrivals: PathSet | None = None,
        direct: bool | None = None,
    ) -> ChannelModel:
        """A copy with these fields changed."""
        return ChannelModel(
            self.user_paths if user_paths is None else user_paths,
            self.departures if departures is None else departures,
            self.arrivals if arrivals is None else arrivals,
            self.direct if direct is None else direct,
        )

    def without(self, paths: ArrayLike) -> ChannelModel:
        kept = np.ones(len(self), bool)
        kept[np.asarray(paths, int)] = False
        of_user, of_bs = np.split(kept, [len(self.user_paths)])
        departures = self.departures[of_bs]
        departures.free[0] = False
        return self.but(self.user_paths[of_user], departures, self.arrivals[of_bs])

    def with_other_squint(self) -> ChannelModel:
        """With responses that all follow the carrier, as many simulators make them; or back again."""
        band = replace(self.band, squints=not self.band.squints)
        user_paths, departures, arrivals = (each.but(space=replace(each.space, band=band)) for each in self.blocks)
        return self.but(user_paths, departures, arrivals)

    @cached_property
    def layout(self) -> tuple[slice, ...]:
        """Where each block's free parameters lie among all."""
        slices, start = [], 0
        for block in self.blocks:
            slices.append(slice(start, start := start + block.size))
        return tuple(slices)

    @property
    def size(self) -> int:
        """Free real parameters."""
        return self.layout[-1].stop

    @property
    def free(self) -> Array:
        """The `free` tables of all blocks, one below the other."""
        return np.concatenate([block.free for block in self.blocks])

    def plus(self, step: Array) -> ChannelModel:
        of_user, of_departures, of_arrivals = self.layout
        return ChannelModel(
            self.user_paths.plus(step[of_user]),
            self.departures.plus(step[of_departures]),
            self.arrivals.plus(step[of_arrivals]),
            self.direct,
        )

    def prior(self, entry_power: float) -> tuple[float, Array, Array]:
        """The prior's nats, and its shares of the normal equations' diagonal and right side.

        The gain of each pair of paths is Gaussian with variance `entry_power`. That matters only for paths that
        cancel each other or hide from the pilots.
        """
        of_user, of_bs = sum(self.user_paths.powers.tolist()), sum(self.departures.powers.tolist())
        nats, hessian, gradient = of_user * of_bs / entry_power, np.empty(self.size), np.empty(self.size)
        for block, own, partners in zip(self.blocks, self.layout, (of_bs, of_user, 0.0), strict=True):
            if block.size:
                nats += block.prior(partners / entry_power, hessian[own], gradient[own])
        return nats, hessian, gradient

    @property
    def calibrated(self) -> bool:
        """Whether the BS paths arrive as exact waves."""
        return self.arrivals.visibility.dtype != complex

    @property
    def tapered(self) -> bool:
        return self.user_paths.visibility.dtype == complex

    @cached_property
    def selective(self) -> int:
        """How many paths have a gain of their own on each subcarrier."""
        if len(self.band.offsets_hz) == 1:
            return 0
        return int(np.count_nonzero(self.user_paths.selective) + np.count_nonzero(self.departures.selective))

    @cached_property
    def unknowns(self) -> float:
        """Complex degrees of freedom on the large aperture, without those of tapers."""
        return self.size / 2 + self.selective * (len(self.band.offsets_hz) - 1)

    @cached_property
    def incident(self) -> Array:
        """The user's channel, F × N."""
        return self.user_paths.total()

    @property
    def beams(self) -> Array:
        """The arrivals as F × M × BS paths."""
        return self.arrivals.values.transpose(1, 2, 0)

    @property
    def reflected(self) -> Array:
        """What each BS path carries, F × BS paths × N."""
        return (self.departures.values * self.incident).transpose(1, 0, 2)

    @property
    def low_rank(self) -> LowRank:
        return LowRank(self.beams, self.reflected)

    @property
    def channel(self) -> Array:
        """F × M × N."""
        return self.beams @ self.reflected
