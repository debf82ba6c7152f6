"""Proposals of one more path, from the user or toward the base station."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from math import hypot
from typing import NamedTuple

import numpy as np

from fresnelops.operators import Aperture, FarFieldDictionary, responses
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.waves import ANGLES, BEARINGS, CURVATURE

from .bundle import Bundle, arrival_wave, departure_wave, user_wave
from .evidence import hop_nats, path_nats, unexplained
from .fit import Fit
from .link import ROUGH, SMALLEST_WINDOW, Link
from .memo import remembered
from .scan import peaks, search_grid
from .zoom import EDGE_NATS, Zoom

_SCANNED_ENTRIES = 1 << 14  # beams × subcarriers × elements up to which every beam is scanned


class Echo(NamedTuple):
    """The residual, carried back to the user's side of the aperture.

    Adding δ (F × N) to the user's channel gains about Σ 2 Re(δ* · field) − |δ|² · exposure nats.
    """

    field: Array
    exposure: Array


class Proposal(NamedTuple):
    """A larger fit, and the nats by which its addition should more than pay for itself."""

    fit: Fit
    margin: float


@remembered
def echo(fit: Fit) -> Echo:
    link = fit.link
    if not link.cascade:
        weight = abs(fit.whitener.item()) ** 2
        field = np.ascontiguousarray(link.back_project(weight * fit.residual[:, 0]), complex)
        return Echo(field, (weight * link.exposure)[None].repeat(link.subcarriers, axis=0))
    departures = fit.departures.values.transpose(1, 0, 2)
    conjugate, beams = departures.conj(), fit.whitener @ fit.beams
    adjoint = beams.conj().transpose(0, 2, 1)
    field = np.ascontiguousarray((conjugate * link.back_project(adjoint @ fit.white_residual)).sum(axis=1))
    exposure = (conjugate * (adjoint @ beams @ departures)).real.sum(axis=1) * link.exposure
    return Echo(field, np.ascontiguousarray(exposure))


def empty_fit(link: Link, beam: int = 0) -> Fit:
    """No user path yet, and one hop toward the strongest beam, or a later one. Its departure is the reference."""
    wavefronts, combiners = _beams(link.bs_aperture, link.response_hz)
    chosen = _distinct_beams(combiners, link.y, beam + 1)[-1]
    # The residual's own whitener would null a beam that is still on the grid.
    level = energy(combiners[:, chosen, None] @ link.y) / (link.antennas * link.snapshots) + link.noise.least
    whitener = np.eye(link.antennas, dtype=complex) / np.sqrt(level)
    reference = departure_wave(link, np.zeros(6), 1, reference=True)
    return Fit(link, user_wave(link, np.zeros(6))[:0], reference, arrival_wave(link, wavefronts[chosen]), whitener)


def user_waves(fit: Fit, masks: bool = True, least_nats: float = 0.0) -> Iterator[tuple[Bundle, float]]:
    """Paths from the user that are well apart, strongest first, each with its margin in nats.

    With `masks`, some blocks of a line may be dark. After the first, they end where the scan shows under `least_nats`.
    """
    link, (field, exposure) = fit.link, echo(fit)
    grid = search_grid(link.aperture, link.measurement.nearest_range_m)
    for count, peak in enumerate(peaks(link, grid, field[:, :, None])):
        if count and abs(peak.match) ** 2 < least_nats * exposure.sum():
            return
        wave = _scanned_wave(link, peak.geometry)
        if link.beamformed:
            wave, margin = _best_seen(fit, Zoom(wave, exposure).nearby())
        else:
            wave = Zoom(wave, exposure).best(field) if masks and link.zoomable else wave
            wave, margin = _fitted(wave, field, exposure)
        yield wave, margin
        field = field - exposure * wave.total()


def propose_user(fit: Fit, masks: bool = True) -> Proposal:
    wave, margin = next(user_waves(fit, masks))
    return Proposal(fit.but(users=fit.users + wave), margin)


def propose_partial_user(fit: Fit, parts: int) -> Proposal:
    """The best path from the user among those that light one of `parts` of each side."""
    link, (field, exposure) = fit.link, echo(fit)
    window, places = _windows(link.aperture, parts)
    peak = next(peaks(link, search_grid(window, link.measurement.nearest_range_m), field[:, places]))
    geometry, lit = peak.geometry, places[:, peak.column]
    margin = abs(peak.match) ** 2 / (exposure[:, lit].sum() + 1e-300) - 2 * EDGE_NATS - path_nats(link)
    if margin < -9:  # too far off for a closer look to change that
        return Proposal(fit, -np.inf)
    geometry[ANGLES] += geometry[CURVATURE] * link.aperture.positions_m[:, lit].mean(axis=1)
    wave = _scanned_wave(link, geometry)
    if link.zoomable:
        wave = Zoom(wave, exposure).best(field)
    else:
        visibility = np.bincount(lit, minlength=link.aperture.elements)[None].astype(float)
        wave = wave.but(visibility=visibility, outline_nats=np.array([2 * EDGE_NATS]))
    wave, margin = _fitted(wave, field, exposure)
    return Proposal(fit.but(users=fit.users + wave), margin)


def propose_hop(fit: Fit, bias: float = 1.0) -> Proposal:
    """The best path to the base station, which carries the whole of the user's channel. `bias` scales its merit."""
    link = fit.link
    # Two hops that leave at one angle are weighed as one direction, which holds the first one's gain down until the
    # second is there. So look past what the known hops could still explain.
    beams_h, received_h = fit.beams.conj().transpose(0, 2, 1), fit.received.conj()
    gram = ((beams_h @ fit.beams) * (received_h @ fit.received.transpose(0, 2, 1))).sum(axis=0)
    gram += np.diag(1e-3 * gram.diagonal() + 1e-300)
    shortfall = np.linalg.solve(gram, (beams_h @ fit.residual * received_h).sum(axis=(0, 2)))
    residual = fit.residual - (fit.beams * shortfall) @ fit.received

    wavefronts, combiners = _beams(link.bs_aperture, link.response_hz)
    affordable = _SCANNED_ENTRIES // (link.subcarriers * link.aperture.elements)
    if affordable < len(wavefronts):
        beams = _distinct_beams(combiners, residual, min(max(affordable, 3), 8))
        wavefronts, combiners = wavefronts[beams], combiners[:, beams]
    matched = combiners @ residual
    beam_energy = power(matched).sum(axis=(0, 2))
    # A weak hop on a quiet beam outranks a patch on a loud one, but a side lobe must not outrank its main lobe.
    quiet = 1 / np.sqrt(beam_energy + 0.2 * beam_energy.max() + 1e-300)
    field = link.back_project(matched * quiet[:, None]) * fit.incident.conj()[:, None].astype(ROUGH)
    fine = link.aperture.elements <= 128 and not unexplained(fit)  # only a weak hop can hide between the cells
    beam, geometry, match = next(
        peaks(link, search_grid(link.aperture, np.inf, 4 if fine else 2), field.transpose(0, 2, 1))
    )

    norm = link.antennas * (power(fit.incident) @ link.exposure).sum() + 1e-300
    gain = match / (quiet[beam] * norm)
    departure = departure_wave(link, geometry, gain).but(visibility=np.ones_like(fit.departures.visibility[:1]))
    departures = fit.departures.but(gains=fit.departures.gains * (1 + shortfall)) + departure
    nats = abs(gain) ** 2 * norm / (beam_energy[beam] / (link.antennas * link.snapshots) + link.noise.least)
    # Along a known beam, a path from the user would explain the same, and is far more likely.
    known = power(combiners[0, beam] @ fit.beams[0]).max() > 0.5 * link.antennas**2
    grown = fit.but(departures=departures, arrivals=fit.arrivals + arrival_wave(link, wavefronts[beam]))
    return Proposal(
        grown, nats * (1.0 if not known else 0.7 if len(fit.users) > 1 or bias > 1 else 0.35) * bias - hop_nats(link)
    )


def _scanned_wave(link: Link, geometry: Array) -> Bundle:
    if not link.cascade:  # a single hop comes from where it tilts
        geometry[BEARINGS] = geometry[ANGLES] * min(1, 0.99 / (hypot(*geometry[ANGLES]) + 1e-9))
    return user_wave(link, geometry)


def _fitted(wave: Bundle, field: Array, exposure: Array) -> tuple[Bundle, float]:
    """A wave of unit gain with the gain that best matches an echo, and its margin."""
    lit = wave.visibility[0]
    match, norm = complex(np.vdot(wave.responses, field * lit)), float((exposure @ lit).sum()) + 1e-300
    margin = abs(match) ** 2 / norm - wave.outline_nats[0] - path_nats(wave.link)
    return wave.but(gains=np.array([match / norm])), margin


def _best_seen(fit: Fit, waves: Bundle) -> tuple[Bundle, float]:
    """The best of some waves, each weighed by how much of it the pilots really see."""
    link, beams = fit.link, fit.whitener @ fit.beams
    seen = link.observe((waves.values[:, :, None] * fit.departures.values.transpose(1, 0, 2)).astype(ROUGH))
    norms = (seen.conj() * (beams.conj().transpose(0, 2, 1) @ beams @ seen)).real.sum(axis=(1, 2, 3))
    norms += 0.1 * norms.mean() + 1e-300  # a wave that is hardly seen would need an implausible gain
    matches = waves.values.reshape(len(waves), -1).conj() @ echo(fit).field.ravel()
    nats = power(matches) / norms
    best = nats.argmax(keepdims=True)
    return waves[best].but(gains=matches[best] / norms[best]), nats.max() - path_nats(link)


def _distinct_beams(combiners: Array, y: Array, count: int) -> list[int]:
    """The strongest beams, each found after those before it were projected out."""
    chosen = []
    for _ in range(count):
        matched = combiners @ y
        chosen.append(beam := int(power(matched).sum(axis=(0, 2)).argmax()))
        y = y - combiners[:, beam, :, None].conj() * matched[:, beam, None] / y.shape[1]
    return chosen


@lru_cache(maxsize=4)
def _beams(aperture: Aperture, frequencies_hz: tuple[float, ...]) -> tuple[Array, Array]:
    """A grid of arrivals (beams × 5), and the combiners (F × beams × M) that match them."""
    grid = FarFieldDictionary(aperture, oversampling=2 if aperture.elements > 1 else 1)
    wavefronts = grid.wavefronts(np.arange(grid.shape[1]))
    return wavefronts, np.stack([responses(aperture, wavefronts, frequency_hz=hz).conj() for hz in frequencies_hz])


@lru_cache(maxsize=8)
def _windows(aperture: Aperture, parts: int) -> tuple[Aperture, Array]:
    """A smaller aperture, and the elements (its size × places) that it covers as it slides by half its width."""
    rows, columns = (max(side // parts, min(side, SMALLEST_WINDOW)) for side in aperture.shape)
    views = np.lib.stride_tricks.sliding_window_view(
        np.arange(aperture.elements).reshape(aperture.shape), (rows, columns)
    )
    starts = [np.unique(np.linspace(0, count - 1, 2 * parts - 1).round().astype(int)) for count in views.shape[:2]]
    window = Aperture((rows, columns), aperture.carrier_hz, aperture.spacing_m)
    return window, views[np.ix_(*starts)].reshape(-1, window.elements).T.copy()
