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

_TAIL = 1.5  # rings on a plane grow as curvature ** (2 * _TAIL)


class LowRank(NamedTuple):
    """A channel (F × M × N) stored as the product of `beams` (F × M × rank) and `rows` (F × rank × N)."""

    beams: Array
    rows: Array

    @classmethod
    def of(cls, cube: Array) -> "LowRank":
        """Any channel (F × M × N) in this form, with an identity matrix as the smaller factor."""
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
    """The log Occam factor and the complex degrees of freedom of the paths' smooth frequency responses."""

    nats: float = 0.0
    unknowns: float = 0.0


@dataclass(eq=False)
class ChannelModel:
    """The unknown parameters of a channel. It holds no data, and is never changed in place.

    Paths are numbered with the user paths first and the BS paths after them. Only sums of the two hops' parameters are
    identifiable, so the first departure is fixed as the reference.
    """

    user_paths: PathSet
    departures: PathSet
    arrivals: PathSet
    direct: bool = False  # whether there is a direct path, which is constant over the pilots
    response_unknowns: float = 0.0  # complex degrees of freedom of the BS response; zero if it is calibrated
    smoothing: Smoothing = Smoothing()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.blocks = self.user_paths, self.departures, self.arrivals  # in the order of the parameter vector
        self.band, self.tapered = self.user_paths.space.band, self.user_paths.visibility.dtype == complex

    def __len__(self) -> int:
        return len(self.user_paths.gains) + len(self.departures.gains)

    def but(self, *blocks: PathSet, **changes: Any) -> "ChannelModel":
        """A copy in which the first blocks and the named fields are replaced."""
        values = *blocks, *self.blocks[len(blocks) :], self.direct, self.response_unknowns, self.smoothing
        fields = list(map(changes.pop, self.__match_args__, values))
        return ChannelModel(*fields, **changes)

    def without(self, paths: ArrayLike) -> "ChannelModel":
        kept = np.ones(len(self), bool)
        kept[np.asarray(paths, int)] = False
        of_user, of_bs = kept[: len(self.user_paths)], kept[len(self.user_paths) :]
        departures = self.departures[of_bs]
        departures.free[0, :BEARING] = departures.free[0, DELAY:] = False
        departures.free[0, BEARINGS] &= departures.space.aperture.curved  # on a curved aperture it sets the depth tilt
        return self.but(self.user_paths[of_user], departures, self.arrivals[of_bs])

    def with_other_squint(self) -> "ChannelModel":
        """The model with beam squint switched off or on. Many simulators use the carrier's wavelength throughout."""
        band = Band(self.band.carrier_hz, self.band.offsets_hz, not self.band.squints)
        return self.but(*(block.but(space=replace(block.space, band=band)) for block in self.blocks))

    @cached_property
    def free(self) -> Array:
        """Flags of the parameters that are optimised: the `free` tables of all blocks, stacked."""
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
        """The negative log prior, and its terms in the Hessian's diagonal and the gradient, each shaped like `free`.

        The gain of each pair of paths has variance `entry_power`. This matters only for paths that cancel each other or
        that the pilots hardly observe.
        """
        user_paths, departures, arrivals = self.blocks
        geometries = user_paths.geometry, departures.geometry, arrivals.geometry
        precisions = user_paths.space.precisions, departures.space.precisions, arrivals.space.precisions
        return _prior(geometries, precisions, user_paths.powers, departures.powers, entry_power)

    @cached_property
    def selective(self) -> Array:
        """Flags of the paths that have an independent gain on each subcarrier in place of a delay."""
        return _selective(self.user_paths.spectra, self.departures.spectra, self.free)

    @cached_property
    def unknowns(self) -> float:
        """The complex degrees of freedom of the paths, excluding those of tapers."""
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
        """The channel as the beams times, for each BS path, its departure multiplied by the user's channel."""
        return LowRank(self.beams, _carried(self.departures.values, self.incident))


@kernel
def _heavy_tailed(nats: float, gaussian: bool) -> tuple[float, float]:
    """A curvature's negative log prior, given its value `nats` under a Gaussian, and the derivative by `nats`.

    Above one nat it grows only as the logarithm of the number of rings, so that the data can overrule `min_range_m`.
    """
    if gaussian or nats <= 1:
        return nats, 1.0
    return 1 + _TAIL * np.log1p((nats - 1) / _TAIL), _TAIL / (_TAIL + nats - 1)


@kernel
def curvature_nats(precisions: Array, curvatures: Array) -> Array:
    """The negative log prior of each curvature (in 1/m), for the `precisions` of a `PathSpace`."""
    nats, (positive, negative) = np.empty(len(curvatures)), (precisions[0, CURVATURE], precisions[1, CURVATURE])
    for i, curvature in enumerate(curvatures):
        precision = negative if curvature < 0 else positive
        nats[i] = _heavy_tailed(precision * curvature**2, precision > positive)[0]
    return nats


@kernel
def _prior(geometries: Any, precisions: Any, of_user: Array, of_bs: Array, entry_power: float) -> tuple[float, Array]:
    """The kernel of `ChannelModel.prior`. `of_user` and `of_bs` are the powers of the paths on each hop."""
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
