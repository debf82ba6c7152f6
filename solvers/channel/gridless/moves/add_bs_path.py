"""One more path from the RIS to the base station, which carries the whole of the user's channel."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from fresnelops.operators import Aperture, FarFieldDictionary, responses
from fresnelops.operators.arrays import Array, power

from ....model import SINGLE, ChannelModel, Fit
from ..search import Proposal, Search
from .add_user_path import add_user_paths

_SCANNED_ENTRIES = 1 << 14  # beams × subcarriers × elements up to which every beam is scanned


def aim_at_strongest_beam(empty: Fit, search: Search, rank: int = 0) -> Fit:
    """A fit without user paths, with its one BS path on the strongest beam or a later one."""
    geometries, combiners = _beams(empty.model.arrivals.space.aperture, empty.model.band.response_hz)
    chosen = _distinct_beams(combiners, empty.data.joined(empty.residual.parts), rank + 1)[-1:]
    model = empty.model.but(arrivals=empty.model.arrivals.but(geometry=geometries[chosen]))
    # Weights that differ between directions would null a beam that is still on the grid.
    return search.reweighed(Fit(model, empty.covariance, empty.received, empty.residual, empty.direct_parts), 1.0)


def add_to_either_hop(fit: Fit, search: Search) -> Iterator[Proposal]:
    """A user path, a BS path, and both at once where they clearly differ, which saves a step."""
    yield (user := next(add_user_paths(fit, search)))
    if len(fit.model.user_paths):
        yield (bs := propose_bs_path(fit, search))
        if min(user.margin, bs.margin) > search.tuning.clear_nats / 2 and not twin_bs_paths(bs.model, search).any():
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

    geometries, combiners = _beams(arrivals.space.aperture, model.band.response_hz)
    if (affordable := _SCANNED_ENTRIES // (data.subcarriers * data.elements)) < len(geometries):
        beams = _distinct_beams(combiners, residual, min(max(affordable, 3), 8))
        geometries, combiners = geometries[beams], combiners[:, beams]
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
    grown = model.but(user_paths, departures, arrivals + arrivals.space.paths(geometries[[beam]]))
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


@lru_cache(maxsize=4)
def _beams(aperture: Aperture, frequencies_hz: tuple[float, ...]) -> tuple[Array, Array]:
    """A grid of arrivals (beams × 6), and the combiners (F × beams × M) that match them."""
    grid = FarFieldDictionary(aperture, oversampling=2 if aperture.elements > 1 else 1)
    wavefronts = grid.wavefronts(np.arange(grid.shape[1]))
    combiners = np.stack([responses(aperture, wavefronts, frequency_hz=hz).conj() for hz in frequencies_hz])
    return np.pad(wavefronts, ((0, 0), (0, 1))), combiners
