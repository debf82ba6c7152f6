"""Scans of the residual for one more path."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fresnelops.operators import Aperture, FarFieldDictionary, PolarDictionary, responses
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.waves import ANGLES, BEARINGS, CURVATURE

from .bundle import AMPLITUDE, DELAY, PHASE, Bundle
from .evidence import path_nats
from .fit import Fit
from .link import SMALLEST_WINDOW, Link
from .zoom import Zoom

_SCANNED_ENTRIES = 1 << 14  # beams × subcarriers × elements up to which every beam is scanned
_SHORTLIST = 24  # cells of a wideband scan on which delays are tried


class Echo(NamedTuple):
    """The residual, carried back to the user's side of the aperture.

    Adding δ (F × N) to the user's channel gains about Σ 2 Re(δ* · field) − |δ|² · exposure nats.
    """

    field: Array
    exposure: Array


class Peak(NamedTuple):
    """The best match of a scan: |atomᴴ field|², the column of the batch, the geometry, and atomᴴ field."""

    strength: float
    column: int
    geometry: Array
    match: complex


class Proposal(NamedTuple):
    """A larger fit, and the nats by which its addition should more than pay for itself."""

    fit: Fit
    margin: float


def echo(fit: Fit) -> Echo:
    if "echo" in fit.__dict__:
        return fit.__dict__["echo"]
    link = fit.link
    departures = fit.departures.values.transpose(1, 0, 2)
    beams = fit.whitener @ fit.beams
    adjoint = beams.conj().transpose(0, 2, 1)
    field = (departures.conj() * link.back_project(adjoint @ fit.white_residual)).sum(axis=1)
    exposure = (departures.conj() * (adjoint @ beams @ departures)).real.sum(axis=1) * link.exposure
    fit.__dict__["echo"] = Echo(field, exposure)
    return fit.__dict__["echo"]


def empty_fit(link: Link, beam: int = 0) -> Fit:
    """No user path yet, and one hop toward the strongest beam. That hop's departure is the reference of all others."""
    fixed, everywhere = np.zeros(8, bool), np.ones(1)
    wavefronts, matched = _beamform(link, link.y)
    chosen = _distinct_beams(link, link.y, beam + 1)[-1]
    arrival = np.append(wavefronts[chosen], 0)
    level = energy(matched[:, chosen]) / (link.antennas * link.snapshots) + link.noise.least
    users = Bundle.single(link, link.aperture, np.zeros(6), 0, fixed, np.ones(link.aperture.elements))[:0]
    departures = Bundle.single(link, link.aperture, np.zeros(6), 1, fixed, everywhere)
    # The residual's own whitener would null a beam that is still on the grid.
    return Fit(
        link, users, departures, arrival_wave(link, arrival), np.eye(link.antennas, dtype=complex) / np.sqrt(level)
    )


def propose_user(fit: Fit, parts: int = 1, masks: bool = True, passed_over: int = 0) -> Proposal:
    """The best path from the user. With `parts`, the best among those that light one such part of each side."""
    link, (field, exposure) = fit.link, echo(fit)
    visibility = np.ones(link.aperture.elements)
    if parts == 1:
        aperture, windows = link.aperture, np.arange(link.aperture.elements)[:, None]
    else:
        aperture, windows = _windows(link.aperture, parts)
    peak = _scan(link, search_grid(aperture, link.measurement.nearest_range_m), field[:, windows])
    for _ in range(passed_over):
        atom = Bundle.single(link, aperture, peak.geometry, 1, np.zeros(8, bool), visibility).values[0]
        field = field - atom * (peak.match / atom.size)
        peak = _scan(link, search_grid(aperture, link.measurement.nearest_range_m), field[:, windows])
    geometry, lit = peak.geometry, windows[:, peak.column]
    if parts > 1:
        geometry[ANGLES] += geometry[CURVATURE] * link.aperture.positions_m[:, lit].mean(axis=1)
        visibility = np.zeros(link.aperture.elements)
        visibility[lit] = 1
    if not link.cascade:
        geometry[BEARINGS] = geometry[ANGLES] * min(1, 0.99 / (np.hypot(*geometry[ANGLES]) + 1e-9))
    free = moving(link, link.aperture, curved=True)
    wave = Bundle.single(link, link.aperture, geometry, 1, free, visibility)
    wave = wave.but(outline_nats=np.array([4.0 * (parts > 1)]))
    if masks and link.zoomable:
        wave = Zoom(wave, exposure).best(field)
    match, norm = np.vdot(wave.values[0], field), (exposure @ wave.visibility[0]).sum() + 1e-300
    nats = abs(match) ** 2 / norm - wave.outline_nats[0]
    return Proposal(fit.but(users=fit.users + wave.but(gains=np.array([match / norm]))), nats - path_nats(link))


def propose_hop(fit: Fit, bias: float = 1.0) -> Proposal:
    """The best path to the base station, which carries the whole of the user's channel."""
    link = fit.link
    # Two hops that leave at one angle are weighed as one direction, which holds the first one's gain down until the
    # second is there. So look past what the known hops could still explain.
    beams_h, received_h = fit.beams.conj().transpose(0, 2, 1), fit.received.conj()
    gram = ((beams_h @ fit.beams) * (received_h @ fit.received.transpose(0, 2, 1))).sum(axis=0)
    gram += np.diag(1e-3 * gram.diagonal() + 1e-300)
    shortfall = np.linalg.solve(gram, (beams_h @ fit.residual * received_h).sum(axis=(0, 2)))
    residual = fit.residual - (fit.beams * shortfall) @ fit.received
    wavefronts, matched = _beamform(link, residual)
    beam_energy = power(matched).sum(axis=(0, 2))
    affordable = _SCANNED_ENTRIES // (link.subcarriers * link.aperture.elements)
    beams = (
        np.arange(len(wavefronts))
        if affordable >= len(wavefronts)
        else _distinct_beams(link, residual, min(max(affordable, 3), 8))
    )
    # A weak hop on a quiet beam outranks a patch on a loud one, but a side lobe must not outrank its main lobe.
    quiet = 1 / np.sqrt(beam_energy[beams] + 0.2 * beam_energy.max() + 1e-300)
    field = link.back_project(matched[:, beams] * quiet[:, None]) * fit.incident.conj()[:, None]
    peak = _scan(link, search_grid(link.aperture, np.inf), field.transpose(0, 2, 1))
    beam, match = beams[peak.column], peak.match / quiet[peak.column]
    norm = link.antennas * (power(fit.incident) @ link.exposure).sum() + 1e-300
    free = moving(link, link.aperture, curved=False)
    departure = Bundle.single(
        link, link.aperture, peak.geometry, match / norm, free, np.ones(fit.departures.visibility.shape[1])
    )
    arrival = arrival_wave(link, np.append(wavefronts[beam], 0))
    level = beam_energy[beam] / (link.antennas * link.snapshots) + link.noise.least
    grown = fit.but(
        departures=fit.departures.but(gains=fit.departures.gains * (1 + shortfall)) + departure,
        arrivals=fit.arrivals + arrival,
    )
    # Along a known beam, a path from the user would explain the same, and is far more likely.
    known = power(fit.beams[0].conj().T @ arrival.values[0, 0]).max() > 0.5 * link.antennas**2
    return Proposal(
        grown, abs(match) ** 2 / (norm * level) * (0.7 if known else 1.0) * bias - path_nats(link, hop=True)
    )


def moving(link: Link, aperture: Aperture, *, curved: bool) -> Array:
    """Which of a new wave's eight parameters are free."""
    axes = [aperture.elements > 1, aperture.planar]
    curved = curved and aperture.elements > 2
    return np.array([*axes, curved, False, False, link.wideband, True, True])


def arrival_wave(link: Link, geometry: Array) -> Bundle:
    free = moving(link, link.bs_aperture, curved=False)
    free[[DELAY, AMPLITUDE, PHASE]] = False  # the departure holds them
    return Bundle.single(link, link.bs_aperture, geometry, 1, free, np.ones(1))


def _distinct_beams(link: Link, y: Array, count: int) -> Array:
    """The strongest beams, each found after those before it were projected out."""
    _, combiners = _beams(link.bs_aperture, _response_hz(link))
    chosen = []
    for _ in range(count):
        matched = combiners @ y
        chosen.append(int(power(matched).sum(axis=(0, 2)).argmax()))
        y = y - combiners[:, chosen[-1], :, None].conj() * matched[:, chosen[-1], None] / link.antennas
    return np.array(chosen)


def _response_hz(link: Link) -> tuple[float, ...]:
    return tuple((link.measurement.carrier_hz + link.squints * link.offsets_hz).tolist())


def _beamform(link: Link, y: Array) -> tuple[Array, Array]:
    """A grid of arrivals, and `y` along each: F × beams × P."""
    wavefronts, combiners = _beams(link.bs_aperture, _response_hz(link))
    return wavefronts, combiners @ y


@lru_cache(maxsize=4)
def _beams(aperture: Aperture, frequencies_hz: tuple[float, ...]) -> tuple[Array, Array]:
    grid = FarFieldDictionary(aperture, oversampling=2 if aperture.elements > 1 else 1)
    wavefronts = grid.wavefronts(np.arange(grid.shape[1]))
    return wavefronts, np.stack([responses(aperture, wavefronts, frequency_hz=hz).conj() for hz in frequencies_hz])


@lru_cache(maxsize=16)
def search_grid(aperture: Aperture, nearest_range_m: float) -> PolarDictionary:
    if np.isinf(nearest_range_m):
        return PolarDictionary(
            aperture, rings=1, oversampling=4 if aperture.elements <= 256 and not aperture.planar else 2
        )
    return PolarDictionary.covering(aperture, nearest_range_m, oversampling=2)


@lru_cache(maxsize=8)
def _windows(aperture: Aperture, parts: int) -> tuple[Aperture, Array]:
    """A smaller aperture, and the elements (its size × places) that it covers as it slides by half its width."""
    shape = [max(side // parts, min(side, SMALLEST_WINDOW)) for side in aperture.shape]
    index = np.arange(aperture.elements).reshape(aperture.shape)
    views = np.lib.stride_tricks.sliding_window_view(index, shape)
    starts = [np.unique(np.linspace(0, count - 1, 2 * parts - 1).round().astype(int)) for count in views.shape[:2]]
    window = Aperture((shape[0], shape[1]), aperture.carrier_hz, aperture.spacing_m)
    return window, views[np.ix_(*starts)].reshape(-1, window.elements).T.copy()


def _scan(link: Link, grid: PolarDictionary, field: Array) -> Peak:
    """The atom, over angles, rings and delays, that best matches any column of `field` (F × N × batch)."""
    batch = field.shape[2]
    block = np.ascontiguousarray(field.transpose(1, 2, 0), dtype=np.complex64).reshape(field.shape[1], -1)
    if link.wideband:
        return _scan_band(link, grid, block, batch)
    strength, where, match = -1.0, 0, 0j
    for rings, matched in grid.matches(block):
        best = int(abs(matched).argmax())
        if abs(matched.flat[best]) ** 2 > strength:
            match = complex(matched.flat[best])
            strength, where = abs(match) ** 2, rings.start * grid.angles * batch + best
    geometry = np.zeros(6)
    geometry[:DELAY] = grid.wavefronts([where // batch])[0] / (link.cycles_per_m[0] * grid.aperture.wavelength_m)
    return Peak(strength, where % batch, geometry, match)


def _scan_band(link: Link, grid: PolarDictionary, block: Array, batch: int) -> Peak:
    """Follows each angle across the band as it squints, then tries delays on the cells with most energy."""
    frequencies_hz = tuple(link.measurement.frequencies_hz.tolist())
    angles, cells, signs = _squint(grid, _response_hz(link), 2.0 if link.cascade else 1.0)
    delays, steering = _delays(frequencies_hz, link.measurement.carrier_hz)
    subcarriers = np.arange(link.subcarriers)
    best = Peak(-1.0, 0, np.zeros(6), 0j)
    for rings, matched in grid.matches(block):
        matched = matched.reshape(len(matched), grid.angles, batch, link.subcarriers)
        energies = power(matched).transpose(0, 2, 1, 3)[:, :, cells, subcarriers].sum(axis=-1)
        if energies.max() * link.subcarriers <= best.strength:
            continue
        shortlist = np.argpartition(energies.ravel(), -min(_SHORTLIST, energies.size))[-_SHORTLIST:]
        ring, column, angle = np.unravel_index(shortlist, energies.shape)
        coherent = (matched[ring[:, None], cells[angle], column[:, None], subcarriers] * signs[angle]) @ steering
        entry, delay = divmod(int(abs(coherent).argmax()), len(delays))
        if abs(coherent[entry, delay]) ** 2 > best.strength:
            geometry = np.append(grid.rings[rings.start + ring[entry]], delays[delay])
            geometry[ANGLES] = angles[angle[entry]]
            match = complex(coherent[entry, delay])
            best = Peak(abs(match) ** 2, int(column[entry]), geometry, match)
    return best


@lru_cache(maxsize=8)
def _squint(grid: PolarDictionary, frequencies_hz: tuple[float, ...], reach: float) -> tuple[Array, Array, Array]:
    """Angles up to `reach` (count × 2), the grid cell that each falls in on each subcarrier, and the alias's sign."""
    aperture, axes = grid.aperture, []
    for cells, side in zip(grid.grid_shape, aperture.shape, strict=True):
        step = aperture.angle_period / cells
        extra = int(np.ceil(reach / step - cells / 2))
        angles = (np.arange(-extra, cells + extra) - (cells - 1) / 2) * step if side > 1 else np.zeros(1)
        position = np.outer(angles, frequencies_hz) / (aperture.carrier_hz * step) + (cells - 1) / 2
        turns, cell = np.divmod(np.rint(position).astype(int), cells)
        axes.append((angles, cell, 1 - 2 * (turns * (side - 1) % 2)))
    (vertical, row, row_sign), (horizontal, column, column_sign) = axes
    angles = np.stack(np.meshgrid(horizontal, vertical), axis=-1).reshape(-1, 2)
    cells = (row[:, None] * grid.grid_shape[1] + column).reshape(len(angles), -1)
    return angles, cells, (row_sign[:, None] * column_sign).reshape(len(angles), -1).astype(np.int8)


@lru_cache(maxsize=4)
def _delays(frequencies_hz: tuple[float, ...], carrier_hz: float) -> tuple[Array, Array]:
    """Delays a third of the resolution apart, and the matrix (F × delays) that matches them."""
    ordered = np.unique(frequencies_hz)
    span, gaps = max(np.ptp(ordered), 1.0), np.diff(ordered)
    finest = gaps.min(initial=span)
    on_lattice = np.allclose(gaps / finest, np.rint(gaps / finest), atol=1e-3)
    # Off a lattice no delay is an alias of another, so cover every plausible one: 300 m either way.
    extent = 1 / finest if on_lattice else max(1 / finest, 2e-6)
    count = min(int(3 * span * extent) + 1, 8192)
    delays = (np.arange(count) - count // 2) / (3 * span)
    return delays, np.exp(2j * np.pi * np.outer(np.subtract(frequencies_hz, carrier_hz), delays)).astype(np.complex64)
