"""A closer look around a peak of the scan, over angle, curvature and visible region together.

A partly hidden wave peaks at the wrong curvature in a scan that takes it as fully visible, and descent from there
ends in a fit that further paths then patch. On a line, a few dozen sums carry all that is needed to avoid it.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.jit import kernel
from fresnelops.operators.waves import ANGLE, CURVATURE

from .bundle import Bundle
from .link import Link
from .memo import remembered

CELLS, BLOCKS = 32, 8
EDGE_NATS = 2.3
_WHOLE_LEAD = 1.12  # paths still to be found ripple a wave, so that dark blocks gain about a tenth by chance

_TRIALS = np.stack(np.meshgrid(np.pi / 4 * np.arange(-12, 13), 0.9 * np.arange(-8, 9)), axis=-1).reshape(-1, 2)
_EDGES = np.full(BLOCKS - 1, EDGE_NATS)


class Layout(NamedTuple):
    """A line cut into blocks, and each block into cells."""

    block_of: Array  # each element's block
    cuts: Array  # each cell's first element, and then the end
    shapes: Array  # 2 × cells: the phase of a unit tilt and of a unit bend, both in radians at the aperture's edge
    templates: Array  # 2 × cells × trials: the real and imaginary parts of the conjugated waves


@remembered
def layout(link: Link) -> Layout:
    labels = link.measurement.subarray_labels
    return _layout(link.aperture.elements, BLOCKS if labels is None else int(labels[-1]) + 1)


@lru_cache(maxsize=4)
def _layout(elements: int, subarrays: int) -> Layout:
    """Blocks end where subarrays do, as far as eight can; where there are fewer, the longest are halved."""
    edges = np.unique(-(-np.rint(np.linspace(0, subarrays, BLOCKS + 1)).astype(int) * elements // subarrays))
    while len(edges) <= BLOCKS:
        longest = np.diff(edges).argmax()
        edges = np.insert(edges, longest + 1, edges[longest : longest + 2].sum() // 2)
    cuts = np.interp(np.linspace(0, BLOCKS, CELLS + 1), np.arange(BLOCKS + 1), edges).astype(int)
    places = (cuts[1:] + cuts[:-1]) / elements - 1
    shapes = np.stack([places, -(places**2)])
    phases = -shapes.T @ _TRIALS.T
    return Layout(np.arange(BLOCKS).repeat(np.diff(edges)), cuts, shapes, np.stack([np.cos(phases), np.sin(phases)]))


class Zoom:
    """A line aperture as seen from one wave: with that wave's phase taken out, and summed over a few cells.

    A nearby wave is then a shape (tilt, bend), a gain and some lit blocks of cells.
    """

    trials = _TRIALS

    def __init__(self, wave: Bundle, exposure: Array) -> None:
        self.wave, self.aperture, self._exposure = wave, wave.aperture, exposure
        self._block_of, self._cuts, self.shapes, self._templates = layout(wave.link)
        self._per_shape = _geometry_per_shape(wave.link)

    def cells(self, field: Array) -> tuple[Array, Array]:
        """A field over the band and the elements (F × N), and the exposure, as sums over the cells."""
        cells, weights = np.zeros(CELLS, complex), np.zeros(CELLS)
        _sum_cells(self.wave.responses[0], field, self._exposure, self._cuts, cells, weights)
        return cells, weights

    def unlikeliness(self, bends: Array) -> Array:
        """In nats."""
        curvature = self.wave.geometry[0, CURVATURE] + self._per_shape[1, CURVATURE] * bends
        return self.wave.link.prior_weights[:, CURVATURE].take(curvature < 0) * curvature**2

    def matches(self, cells: Array) -> Array:
        """How strongly each of the `trials` matches, when fully visible, in proportion to its prior."""
        real, imaginary = self._templates
        return (
            power(cells @ real + 1j * (cells @ imaginary)) * np.exp(-self.unlikeliness(_TRIALS[:, 1]).clip(max=50))
            + 1e-100
        )

    def best(self, field: Array) -> Bundle:
        """The trial shape and lit blocks that best match a field."""
        lit = np.empty((1, BLOCKS))
        trial = _best_template(*self.cells(field), self._templates, self.unlikeliness(_TRIALS[:, 1]), lit[0])
        return self.waves(_TRIALS[trial, None], np.ones(1, complex), lit)

    def nearby(self) -> Bundle:
        """The trial shapes that a source could have, fully visible."""
        shapes = _TRIALS[self.unlikeliness(_TRIALS[:, 1]) < 1]
        return self.waves(shapes, np.ones(len(shapes), complex), np.ones((len(shapes), BLOCKS)))

    def seen(self, waves: Bundle) -> tuple[Array, Array]:
        """The shapes and lit blocks of other waves."""
        offsets = waves.geometry - self.wave.geometry
        offsets[:, ANGLE] = self.aperture.wrapped(offsets[:, ANGLE])
        lit = np.add.reduceat(waves.visibility - 0.5, self._cuts[: CELLS : CELLS // BLOCKS], axis=1) > 0
        return offsets[:, [ANGLE, CURVATURE]] / self._per_shape.sum(axis=1), lit

    def waves(self, shapes: Array, gains: Array, lit: Array) -> Bundle:
        """The waves with these shapes (count × 2), gains and lit blocks (count × 8, ones and zeros)."""
        wave, count = self.wave, len(gains)
        geometry, edges = wave.geometry + shapes @ self._per_shape, (lit[:, 1:] != lit[:, :-1]) @ _EDGES
        spectra, visibility = np.ones((count, wave.link.subcarriers), complex), lit.take(self._block_of, axis=1)
        return Bundle(wave.link, self.aperture, geometry, gains, wave.free.repeat(count, 0), spectra, visibility, edges)


@remembered
def _geometry_per_shape(link: Link) -> Array:
    """2 × 6: what a unit of tilt, and a unit of bend, add to a wave's geometry."""
    radius, wavenumber = link.aperture.diameter_m / 2, 2 * np.pi / link.aperture.wavelength_m
    changes = np.zeros((2, 6))
    changes[0, ANGLE], changes[1, CURVATURE] = 1 / (wavenumber * radius), 2 / (wavenumber * radius**2)
    return changes


@kernel
def _sum_cells(response: Array, field: Array, exposure: Array, cuts: Array, cells: Array, weights: Array) -> None:
    for cell in range(CELLS):
        total, weight = 0j, 1e-100
        for f in range(len(field)):
            for n in range(np.uintp(cuts[cell]), np.uintp(cuts[cell + 1])):
                total += np.conj(response[f, n]) * field[f, n]
                weight += exposure[f, n]
        cells[cell], weights[cell] = total, weight


@kernel
def _best_template(cells: Array, weights: Array, templates: Array, unlikely: Array, lit: Array) -> int:
    """Every loop runs over the trials innermost, and without branches, so that it vectorises."""
    trials = len(unlikely)
    real, imaginary, block_weights = np.zeros((BLOCKS, trials)), np.zeros((BLOCKS, trials)), np.zeros(BLOCKS)
    for cell in range(CELLS):
        block, a, b = cell // (CELLS // BLOCKS), cells[cell].real, cells[cell].imag
        block_weights[block] += weights[cell]
        for t in range(trials):
            real[block, t] += templates[0, cell, t] * a - templates[1, cell, t] * b
            imaginary[block, t] += templates[0, cell, t] * b + templates[1, cell, t] * a
    best, choice, patterns, scores = -np.inf, 0, np.ones((BLOCKS, trials)), np.empty(trials)
    sums = np.empty((3, trials))
    for attempt in range(4):
        for t in range(trials):
            sums[0, t], sums[1, t], sums[2, t], scores[t] = 0, 0, 1e-300, -unlikely[t]
        for block in range(BLOCKS):
            here, before, weight = patterns[block], patterns[max(block - 1, 0)], block_weights[block]
            for t in range(trials):
                sums[0, t] += here[t] * real[block, t]
                sums[1, t] += here[t] * imaginary[block, t]
                sums[2, t] += here[t] * weight
                scores[t] -= EDGE_NATS * abs(here[t] - before[t])
        for t in range(trials):
            sums[2, t] = (sums[0, t] ** 2 + sums[1, t] ** 2) / sums[2, t]
            scores[t] += sums[2, t] * (1.0 if attempt else _WHOLE_LEAD)
        for t in range(trials):
            if scores[t] > best:
                best, choice = scores[t], t
                for block in range(BLOCKS):
                    lit[block] = patterns[block, t]
        # A block is lit where it holds at least half the gain that the lit ones have.
        for block in range(BLOCKS):
            weight = block_weights[block]
            for t in range(trials):
                patterns[block, t] = (
                    2 * (sums[0, t] * real[block, t] + sums[1, t] * imaginary[block, t]) >= sums[2, t] * weight
                )
    return choice
