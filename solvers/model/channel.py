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
from fresnelops.operators.waves import BEARING, BEARINGS, CURVATURE, DELAY

from .paths import AMPLITUDE, PARAMETERS, PHASE, Band, PathSet

_TAIL = 1.5  # half the power of the curvature with which the rings of a plane grow


class LowRank(NamedTuple):
    """A channel as `beams` (F × M × rank) times `rows` (F × rank × N)."""

    beams: Array
    rows: Array

    @classmethod
    def of(cls, cube: Array) -> "LowRank":
        """Any channel (F × M × N), with an identity on its shorter side."""
        subcarriers, antennas, elements = cube.shape
        identity = np.tile(np.eye(min(antennas, elements), dtype=complex), (subcarriers, 1, 1))
        return cls(identity, cube) if antennas <= elements else cls(cube, identity)

    def plus(self, other: "LowRank", weight: float = 1.0, own_weight: float = 1.0) -> "LowRank":
        beams = np.concatenate([own_weight * self.beams, weight * other.beams], axis=2)
        return LowRank(beams, np.concatenate([self.rows, other.rows], axis=1))

    @property
    def energy(self) -> float:
        grams = (self.beams.conj().mT @ self.beams) * np.vecdot(self.rows[:, :, None], self.rows[:, None])
        return max(float(grams.sum().real), 0.0)


class Smoothing(NamedTuple):
    """What the smooth spectra of a model's paths cost: their Occam factor, and complex degrees of freedom."""

    nats: float = 0.0
    unknowns: float = 0.0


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
    smoothing: Smoothing = Smoothing()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.blocks = self.user_paths, self.departures, self.arrivals  # what descent moves, in its parameters' order
        self.band, self.tapered = self.user_paths.space.band, self.user_paths.visibility.dtype == complex

    def __len__(self) -> int:
        return len(self.user_paths.gains) + len(self.departures.gains)

    def but(self, *blocks: PathSet, **changes: Any) -> "ChannelModel":
        """A copy with the leading blocks, and these fields, changed."""
        values = *blocks, *self.blocks[len(blocks) :], self.direct, self.response_unknowns, self.smoothing
        fields = list(map(changes.pop, self.__match_args__, values))
        return ChannelModel(*fields, **changes)

    def without(self, paths: ArrayLike) -> "ChannelModel":
        kept = np.ones(len(self), bool)
        kept[np.asarray(paths, int)] = False
        of_user, of_bs = kept[: len(self.user_paths)], kept[len(self.user_paths) :]
        departures = self.departures[of_bs]
        departures.free[0, :BEARING] = departures.free[0, DELAY:] = False
        departures.free[0, BEARINGS] &= departures.space.aperture.curved  # where it holds part of the depth's tilt
        return self.but(self.user_paths[of_user], departures, self.arrivals[of_bs])

    def with_other_squint(self) -> "ChannelModel":
        """With responses that all follow the carrier, as many simulators make them; or back again."""
        band = Band(self.band.carrier_hz, self.band.offsets_hz, not self.band.squints)
        return self.but(*(block.but(space=replace(block.space, band=band)) for block in self.blocks))

    @cached_property
    def free(self) -> Array:
        """The `free` tables of all blocks, one below the other."""
        return np.concatenate((self.user_paths.free, self.departures.free, self.arrivals.free))

    def with_free(self, free: Array) -> "ChannelModel":
        tables = free[: len(self.user_paths)], free[len(self.user_paths) : len(self)], free[len(self) :]
        return self.but(*(block.but(free=table) for block, table in zip(self.blocks, tables, strict=True)))

    def plus(self, step: Array) -> "ChannelModel":
        """With `step` added to the free parameters, block by block."""
        moved, start = [], 0
        for block in self.blocks:
            moved.append(block.plus(step[start : (start := start + int(np.count_nonzero(block.free)))]))
        model = ChannelModel(moved[0], moved[1], moved[2], self.direct, self.response_unknowns, self.smoothing)
        model.free, model.selective, model.unknowns = self.free, self.selective, self.unknowns
        return model

    def prior(self, entry_power: float) -> tuple[float, Array]:
        """The prior's nats, and its shares of the Hessian's diagonal and the gradient, laid out as `free`.

        The gain of each pair of paths has variance `entry_power`. That matters only for paths that cancel each other
        or hide from the pilots.
        """
        user_paths, departures, arrivals = self.blocks
        geometries = user_paths.geometry, departures.geometry, arrivals.geometry
        precisions = user_paths.space.precisions, departures.space.precisions, arrivals.space.precisions
        return _prior(geometries, precisions, user_paths.powers, departures.powers, entry_power)

    @cached_property
    def selective(self) -> Array:
        """Which paths have a gain of their own on each subcarrier, in place of a delay."""
        return _selective(self.user_paths.spectra, self.departures.spectra, self.free)

    @cached_property
    def unknowns(self) -> float:
        """Complex degrees of freedom on the large aperture, without those of tapers."""
        spectra = np.count_nonzero(self.selective) * (len(self.band.offsets_hz) - 1)
        return float(np.count_nonzero(self.free) / 2 + spectra + self.smoothing.unknowns)

    @cached_property
    def incident(self) -> Array:
        """The user's channel, F × N."""
        return self.user_paths.sums()[0]

    @cached_property
    def beams(self) -> Array:
        """The arrivals as F × M × BS paths."""
        return np.ascontiguousarray(self.arrivals.values.transpose(1, 2, 0))

    @property
    def channel(self) -> LowRank:
        """The beams, and what each BS path carries."""
        return LowRank(self.beams, _carried(self.departures.values, self.incident))


@kernel
def _heavy_tailed(nats: float, gaussian: bool) -> tuple[float, float]:
    """What a curvature costs, from what it would under a Gaussian prior, and the derivative of the one by the other.

    Beyond one nat the cost grows only as the logarithm of the number of rings, so that the data can overrule a range.
    """
    if gaussian or nats <= 1:
        return nats, 1.0
    return 1 + _TAIL * np.log1p((nats - 1) / _TAIL), _TAIL / (_TAIL + nats - 1)


@kernel
def curvature_nats(precisions: Array, curvatures: Array) -> Array:
    """The prior's cost of each curvature in 1/m, under the `precisions` of a `PathSpace`."""
    nats, (positive, negative) = np.empty(len(curvatures)), (precisions[0, CURVATURE], precisions[1, CURVATURE])
    for i, curvature in enumerate(curvatures):
        precision = negative if curvature < 0 else positive
        nats[i] = _heavy_tailed(precision * curvature**2, precision > positive)[0]
    return nats


@kernel
def _prior(geometries: Any, precisions: Any, of_user: Array, of_bs: Array, entry_power: float) -> tuple[float, Array]:
    """`of_user` and `of_bs` are the paths' powers on each hop."""
    users, bs_paths, row = sum(of_user), sum(of_bs), 0
    nats, terms = users * bs_paths / entry_power, np.zeros((2, len(of_user) + 2 * len(of_bs), PARAMETERS))
    for block in range(3):
        geometry, by_sign = geometries[block], precisions[block]
        for path in range(len(geometry)):
            for column in range(AMPLITUDE):
                value = geometry[path, column]
                precision = by_sign[int(value < 0), column]
                own = precision * value**2
                if column == CURVATURE:
                    own, slope = _heavy_tailed(own, precision > by_sign[0, column])
                    precision *= slope
                nats += own
                terms[0, row, column], terms[1, row, column] = precision, -precision * value
            if block < 2:
                precision = (of_bs[path] * users if block else of_user[path] * bs_paths) / entry_power
                terms[0, row, AMPLITUDE], terms[0, row, PHASE], terms[1, row, AMPLITUDE] = (
                    precision,
                    precision,
                    -precision,
                )
            row += 1
    return nats, terms


@kernel
def _selective(of_user: Array, of_bs: Array, free: Array) -> Array:
    flags = np.zeros(len(of_user) + len(of_bs), np.bool_)
    for path in range(len(flags)):
        for value in of_user[path] if path < len(of_user) else of_bs[path - len(of_user)]:
            flags[path] |= value != 1 and not free[path, DELAY]
    return flags


@kernel
def _carried(departures: Array, incident: Array) -> Array:
    bs_paths, subcarriers, elements = departures.shape
    rows = np.empty((subcarriers, bs_paths, elements), np.complex128)
    for f in range(subcarriers):
        for path in range(bs_paths):
            for n in range(elements):
                rows[f, path, n] = departures[path, f, n] * incident[f, n]
    return rows
