"""One more path from the RIS to the base station, which carries the whole of the user's channel."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from fresnelops.operators import FarFieldDictionary
from fresnelops.operators.arrays import Array, energy, power

from ....model import SINGLE, ChannelModel, Fit, PathSet, PathSpace
from ..search import Proposal, Search
from .add_user_path import add_user_paths

_SCANNED_ENTRIES = 1 << 14  # beams × subcarriers × elements up to which every beam is scanned


def aim_at_strongest_beam(empty: Fit, search: Search, rank: int = 0, free: bool = False) -> Fit:
    """A fit without user paths, with its one BS path on the strongest beam or a later one.

    Where no beam is anything like the data's strongest direction, the response is free from the start.
    """
    data, y = empty.data, empty.data.joined(empty.residual.parts)
    matched = power(_beams(empty, False)[1] @ y).sum(axis=(0, 2)).max() / data.antennas
    free = free or bool(data.rank and matched < search.tuning.stray_start * data.direction_energies[0])
    arrivals, combiners = _beams(empty, free)
    arrival = arrivals[_distinct_beams(combiners, y, rank + 1)[-1:]]
    model = empty.model.but(arrivals=arrival, response_unknowns=free * data.antennas)
    # Weights that differ between directions would null a beam that is still on the grid.
    return search.reweighed(Fit(model, empty.covariance, empty.received, empty.residual, empty.direct_parts), 1.0)


def add_to_either_hop(fit: Fit, search: Search) -> Iterator[Proposal]:
    """A user path, a BS path, and both at once where they clearly differ, which saves a step."""
    yield (user := next(add_user_paths(fit, search)))
    if len(fit.model.user_paths):
        yield (bs := propose_bs_path(fit, search))
        if min(user.margin, bs.margin) > search.tuning.clear_nats and not twin_bs_paths(bs.model, search).any():
            yield Proposal(bs.model.but(user.model.user_paths), user.margin + bs.margin)


def propose_bs_path(fit: Fit, search: Search) -> Proposal:
    data, model, (user_paths, departures, arrivals) = fit.data, fit.model, fit.model.blocks
    # Two BS paths that leave at one angle are weighed as one direction, which holds the first one's gain down until
    # the second is there. So look past what the known ones could still explain.
    residual, received = fit.whiten_pilots(data.joined(fit.residual.parts)), fit.whiten_pilots(fit.received)
    beams_h, received_h = model.beams.conj().mT, received.conj()
    gram = ((beams_h @ model.beams) * (received_h @ received.mT)).sum(axis=0)
    gram += np.diag(1e-3 * gram.diagonal() + 1e-300)
    shortfall = np.linalg.solve(gram, (beams_h @ residual * received_h).sum(axis=(0, 2)))
    residual -= (model.beams * shortfall) @ received

    beams, combiners = _beams(fit, bool(data.rank) and energy(arrivals.visibility - 1) > arrivals.visibility.size / 2)
    if (affordable := _SCANNED_ENTRIES // (data.subcarriers * data.elements)) < len(beams):
        chosen = _distinct_beams(combiners, residual, min(max(affordable, 3), 8))
        beams, combiners = beams[chosen], combiners[:, chosen]
    energies = power(matched := combiners @ residual).sum(axis=(0, 2))
    # A weak path on a quiet beam outranks a patch on a loud one, but a side lobe must not outrank its main lobe.
    quiet = 1 / np.sqrt(energies + 0.2 * energies.max() + 1e-300)
    field = data.modes.back_project(matched * (quiet[:, None] * fit.covariance.kronecker_roots[1]))
    fine = data.elements <= 128 and not search.misfits(fit)  # only a weak path can hide between the cells
    scanner = search.plan.scanner._replace(nearest_range_m=np.inf, oversampling=4 if fine else 2)
    beam, geometry, match = next(scanner.peaks(model.band, field.mT * model.incident.conj()[..., None].astype(SINGLE)))

    norm = data.antennas * (power(model.incident) @ data.modes.element_gains).sum() + 1e-300
    gain = match / (quiet[beam] * norm)
    nats = abs(gain) ** 2 * norm / (energies[beam] / (data.antennas * data.snapshots) + data.least_noise)
    # Along a known beam, a path from the user would explain the same, and is far more likely.
    if power(combiners[0, beam] @ model.beams[0]).max() > data.antennas**2 / 2:
        nats *= search.tuning.known_beam[len(user_paths) > 1 or search.bs_path_bias > 1]
    departures = departures.but(gains=departures.gains * (1 + shortfall)) + departures.space.paths(geometry[None], gain)
    grown = model.but(user_paths, departures, arrivals + beams[beam : beam + 1])
    return Proposal(grown, nats * search.bs_path_bias - search.plan.score.bs_path)


def twin_bs_paths(model: ChannelModel, search: Search) -> Array:
    """Which BS paths arrive within the beam of a stronger one."""
    gram, powers = model.beams[0].conj().T @ model.beams[0], model.departures.powers
    alike = power(gram) > search.tuning.same_beam * np.outer(gram.diagonal(), gram.diagonal()).real
    return (alike & (powers[:, None] < powers)).any(axis=1)


def _distinct_beams(combiners: Array, y: Array, count: int) -> list[int]:
    """The strongest beams, each found after those before it were projected out."""
    chosen = []
    for _ in range(count):
        chosen.append(beam := int(power(matched := combiners @ y).sum(axis=(0, 2)).argmax()))
        y = y - combiners[:, beam, :, None].conj() * matched[:, beam, None] / y.shape[1]
    return chosen


def _beams(fit: Fit, free: bool) -> tuple[PathSet, Array]:
    """Arrivals on a grid, or if `free` the data's signal directions; and the combiners (F × beams × M) for them."""
    if not free:
        return _grid_beams(fit.model.arrivals.space)
    beams = fit.model.arrivals.space.paths(np.zeros((fit.data.rank, 6)))
    beams = beams.but(visibility=np.sqrt(fit.data.antennas) * fit.data.directions.T.copy())
    return beams, beams.values.conj().swapaxes(0, 1)


@lru_cache(maxsize=2)
def _grid_beams(space: PathSpace) -> tuple[PathSet, Array]:
    grid = FarFieldDictionary(space.aperture, oversampling=2 if space.aperture.elements > 1 else 1)
    beams = space.paths(np.c_[grid.wavefronts(np.arange(grid.shape[1])), np.zeros(grid.shape[1])])
    return beams, beams.responses.conj().swapaxes(0, 1)
