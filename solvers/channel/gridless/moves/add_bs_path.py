"""Adding a path from the RIS to the base station. Each such path carries the whole user channel."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod

import numpy as np
from scipy.linalg.lapack import zgesv

from fresnelops.operators import Aperture, FarFieldDictionary
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.jit import kernel

from ....model import ChannelModel, Fit, PathSet, PathSpace
from ..scan import Scanner
from ..search import Proposal, Search
from .add_user_path import add_user_paths
from .near_bs_paths import bend_bs_paths, curved_departure

_SCANNED_ENTRIES = 1 << 14  # up to this many beams × subcarriers × elements, every beam is scanned
_LISTED_BEAMS = 64  # a base station with more beams than this uses only this many of the strongest


def aim_at_strongest_beam(empty: Fit, search: Search, rank: int = 0, free: bool = False) -> Fit:
    """A fit without user paths, with its one BS path on the beam of this `rank` in strength (0 is the strongest).

    If no beam matches the data's strongest direction, the base station is taken as uncalibrated from the start.
    """
    data, y = empty.data, empty.data.joined(empty.residual.parts)
    matched = _beam_energies(_beams(empty, y, False)[1] @ y).max() / data.antennas
    free = free or bool(data.rank and matched < search.tuning.stray_start * data.direction_energies[0])
    arrivals, combiners = _beams(empty, y, free)
    arrival = arrivals[_distinct_beams(combiners, y, rank + 1)[-1:]]
    model = empty.model.but(arrivals=arrival, response_unknowns=free * data.antennas)
    # Use equal weights: unequal ones would null a beam that is not yet refined off the grid.
    return search.reweighed(Fit(model, empty.covariance, empty.received, empty.residual, empty.direct_parts), 1.0)


def add_to_either_hop(fit: Fit, search: Search, curved: bool = False) -> Iterator[Proposal]:
    """Propose a user path, a BS path, and both together if they are clearly distinct, which saves a step.

    If BS paths may be `curved`, a new one in an existing beam first triggers a proposal to free their curvatures.
    """
    yield (user := next(add_user_paths(fit, search)))
    if len(fit.model.user_paths):
        yield (bs := propose_bs_path(fit, search, curved))
        if curved and bs.margin > 0 and twin_bs_paths(bs.model, search).any():
            yield from (bent._replace(margin=2 * max(bs.margin, user.margin)) for bent in bend_bs_paths(fit))
        if min(user.margin, bs.margin) > search.tuning.clear_nats and not twin_bs_paths(bs.model, search).any():
            yield Proposal(bs.model.but(user.model.user_paths), user.margin + bs.margin)


def propose_bs_path(fit: Fit, search: Search, curved: bool = False) -> Proposal:
    data, model, (user_paths, departures, arrivals) = fit.data, fit.model, fit.model.blocks
    # Two BS paths with one departure angle form one signal direction, whose weighting biases the first one's gain low
    # until the second is added. So first subtract what rescaling the existing paths would explain.
    residual, received = fit.whiten_pilots(data.joined(fit.residual.parts)), fit.whiten_pilots(fit.received)
    shortfall = zgesv(*_gain_equations(model.beams, received, residual))[2]
    residual -= (model.beams * shortfall) @ received

    free = bool(data.rank) and energy(arrivals.visibility - 1) > arrivals.visibility.size / 2
    beams, combiners = _beams(fit, residual, free)
    if (affordable := _SCANNED_ENTRIES // (data.subcarriers * data.elements)) < len(beams):
        chosen = _distinct_beams(combiners, residual, min(max(affordable, 3), 8))
        beams, combiners = beams[chosen], combiners[:, chosen]
    energies = _beam_energies(matched := combiners @ residual)
    quiet, quietened = _quietened(matched, energies, fit.covariance.kronecker_roots[1])
    field, seen_energy = _past_incident(data.modes.back_project(quietened), model.incident, data.modes.element_gains)
    # Only a weak path is lost between grid points.
    fine = prod(departures.space.aperture.beams) <= 128 and not search.misfits(fit)
    scanner = search.plan.scanner._replace(nearest_range_m=np.inf, oversampling=4 if fine else 2)
    beam, geometry, match = next(scanner.peaks(model.band, field))
    geometry = departures.space.scanned(geometry, scanner.aperture)

    norm = data.antennas * seen_energy + 1e-300
    gain = match / (quiet[beam] * norm)
    levels = energies / (data.antennas * data.snapshots) + data.least_noise
    nats, departure = abs(gain) ** 2 * norm / levels[beam], departures.space.paths(geometry[None], gain)
    # In an existing beam a new user path would explain the same, and is far more probable.
    if max(map(abs, (combiners[0, beam] @ model.beams[0]).tolist())) ** 2 > data.antennas**2 / 2:
        nats *= search.tuning.known_beam[len(user_paths) > 1 or search.bs_path_bias > 1]
    if curved and data.rank > len(departures) and nats < search.tuning.piece_share * data.snapshots:
        # The data have a signal direction that the model lacks, and no plane wave explains much of it.
        new = int((energies * (power(combiners[0] @ model.beams[0]).max(axis=1) < data.antennas**2 / 2)).argmax())
        gains = power(model.incident) * data.modes.element_gains * (data.antennas / levels[new])
        bent, own = curved_departure(departures.space, field[..., new] / (quiet[new] * levels[new]), gains, search)
        if own > search.tuning.piece_lead * max(nats, search.plan.score.bs_path):
            beam, departure, nats = new, bent, own
    departures = departures.but(gains=departures.gains * (1 + shortfall)) + departure
    grown = model.but(user_paths, departures, arrivals + beams[beam : beam + 1])
    return Proposal(grown, nats * search.bs_path_bias - search.plan.score.bs_path)


def twin_bs_paths(model: ChannelModel, search: Search) -> Array:
    """Which BS paths arrive within the beam of a stronger one."""
    gram, powers = model.beams[0].conj().T @ model.beams[0], model.departures.powers
    alike = power(gram) > search.tuning.same_beam * (energies := gram.diagonal().real)[:, None] * energies
    return (alike & (powers[:, None] < powers)).any(axis=1)


def _distinct_beams(combiners: Array, y: Array, count: int) -> list[int]:
    """The strongest beams, each found after those before it were projected out."""
    chosen = [int(_beam_energies(matched := combiners @ y).argmax())]
    for _ in range(count - 1):
        overlaps = combiners @ combiners[:, chosen[-1], :, None].conj() / y.shape[1]
        matched -= overlaps * matched[:, chosen[-1], None]
        chosen.append(int(_beam_energies(matched).argmax()))
    return chosen


def _beams(fit: Fit, y: Array, free: bool) -> tuple[PathSet, Array]:
    """Candidate arrivals and their combiners (F × beams × M): a grid, or if `free` the data's signal directions.

    For a large base station, an FFT selects the grid's beams along which `y` is strongest.
    """
    space = fit.model.arrivals.space
    if not free and prod(space.aperture.beams) <= _LISTED_BEAMS:
        return _grid_beams(space)
    if not free:
        angles, energies = Scanner(space.aperture, np.inf, False).energies(space.band, y)
        geometry = np.pad(angles[np.argsort(-energies)[:_LISTED_BEAMS]], ((0, 0), (0, 4)))
        beams = space.paths(space.moved(geometry, np.zeros((len(geometry), 1))) if space.point_sources else geometry)
        return beams, beams.responses.conj().swapaxes(0, 1)
    beams = space.paths(np.zeros((fit.data.rank, 6)))
    beams = beams.but(visibility=np.sqrt(fit.data.antennas) * fit.data.directions.T.copy())
    return beams, beams.values.conj().swapaxes(0, 1)


@lru_cache(maxsize=2)
def _grid_beams(space: PathSpace) -> tuple[PathSet, Array]:
    beams = space.paths(_grid_geometry(space.aperture))
    return beams, beams.responses.conj().swapaxes(0, 1)


@lru_cache(maxsize=2)
def _grid_geometry(aperture: Aperture) -> Array:
    grid = FarFieldDictionary(aperture, oversampling=2 if aperture.elements > 1 else 1)
    return np.c_[grid.wavefronts(np.arange(grid.shape[1])), np.zeros(grid.shape[1])]


@kernel
def _inner(a: Array, b: Array) -> complex:
    total = 0j
    for n in range(len(a)):
        total += np.conj(a[n]) * b[n]
    return total


@kernel
def _gain_equations(beams: Array, received: Array, residual: Array) -> tuple[Array, Array]:
    """The normal equations, slightly damped, of the relative change in each BS path's gain."""
    count = beams.shape[2]
    gram, matches = np.zeros((count, count), np.complex128), np.zeros(count, np.complex128)
    for f in range(len(beams)):
        for a in range(count):
            for antenna in range(beams.shape[1]):
                matches[a] += np.conj(beams[f, antenna, a]) * _inner(received[f, a], residual[f, antenna])
            for b in range(count):
                gram[a, b] += _inner(beams[f, :, a], beams[f, :, b]) * _inner(received[f, a], received[f, b])
    for a in range(count):
        gram[a, a] += 1e-3 * gram[a, a] + 1e-300
    return gram, matches


@kernel
def _beam_energies(matched: Array) -> Array:
    """The energy in each beam of `matched` (F × beams × modes)."""
    energies = np.zeros(matched.shape[1])
    for f in range(len(matched)):
        for beam in range(len(energies)):
            energies[beam] += _inner(matched[f, beam], matched[f, beam]).real
    return energies


@kernel
def _quietened(matched: Array, energies: Array, roots: Array) -> tuple[Array, Array]:
    """A normalising factor for each beam, and `matched` times it and the modes' `roots`, in single precision.

    The normalisation is partial: a weak path in a weak beam should rank above a patch in a strong beam, but a side lobe
    must not rank above its main lobe.
    """
    quiet, scaled, loudest = np.empty(len(energies)), np.empty(matched.shape, np.complex64), max(energies)
    for beam in range(len(energies)):
        quiet[beam] = 1 / np.sqrt(energies[beam] + 0.2 * loudest + 1e-300)
        for f in range(len(matched)):
            for mode in range(len(roots)):
                scaled[f, beam, mode] = matched[f, beam, mode] * (quiet[beam] * roots[mode])
    return quiet, scaled


@kernel
def _past_incident(returned: Array, incident: Array, element_gains: Array) -> tuple[Array, float]:
    """The field (F × N × beams) that a departure must match, and the energy of `incident` through the pilots."""
    subcarriers, beams, elements = returned.shape
    field, seen_energy = np.empty((subcarriers, elements, beams), np.complex64), 0.0
    for f in range(subcarriers):
        for n in range(elements):
            conjugate = np.complex64(np.conj(incident[f, n]))
            seen_energy += (incident[f, n].real ** 2 + incident[f, n].imag ** 2) * element_gains[n]
            for beam in range(beams):
                field[f, n, beam] = returned[f, beam, n] * conjugate
    return field, seen_energy
