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

CELLS, BLOCKS = 32, 8
EDGE_NATS = 2.3

_TRIALS = np.stack(np.meshgrid(np.pi / 4 * np.arange(-12, 13), 0.9 * np.arange(-8, 9)), axis=-1).reshape(-1, 2)


class Layout(NamedTuple):
    """A line cut into blocks, and each block into cells."""

    block_of: Array  # each element's block
    starts: Array  # each cell's first element
    shapes: Array  # 2 × cells: the phase of a unit tilt and of a unit bend, both in radians at the aperture's edge
    templates: Array  # trials × cells, conjugated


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
    return Layout(np.arange(BLOCKS).repeat(np.diff(edges)), cuts[:-1], shapes, np.exp(-1j * _TRIALS @ shapes))


class Zoom:
    """A line aperture as seen from one wave: with that wave's phase taken out, and summed over a few cells.

    A nearby wave is then a shape (tilt, bend), a gain and some lit blocks of cells.
    """

    trials = _TRIALS

    def __init__(self, wave: Bundle, exposure: Array) -> None:
        self.wave, self.aperture = wave, wave.aperture
        self._block_of, self._starts, self.shapes, self._templates = layout(wave.link)
        self.weights = np.add.reduceat(exposure.sum(axis=0), self._starts) + 1e-100
        radius, wavenumber = self.aperture.diameter_m / 2, 2 * np.pi / self.aperture.wavelength_m
        self._angle_per_tilt, self._curvature_per_bend = 1 / (wavenumber * radius), 2 / (wavenumber * radius**2)

    def cells(self, field: Array) -> Array:
        """A field over the band and the elements (F × N), as sums over the cells."""
        return np.add.reduceat((self.wave.responses[0].conj() * field).sum(axis=0), self._starts)

    def unlikeliness(self, shapes: Array) -> Array:
        """Nats against shapes (… × 2)."""
        curvature = self.wave.geometry[0, CURVATURE] + self._curvature_per_bend * shapes[..., 1]
        return self.wave.link.curvature_weight(curvature) * curvature**2

    def matches(self, cells: Array) -> Array:
        """How strongly each of the `trials` matches, when fully visible, in proportion to its prior."""
        return power(self._templates @ cells) * np.exp(-self.unlikeliness(_TRIALS).clip(max=50)) + 1e-100

    def best(self, field: Array) -> Bundle:
        """The trial shape and lit blocks that best match a field."""
        weights = self.weights.reshape(BLOCKS, -1).sum(axis=1)
        trial, pattern = _best_template(self.cells(field), weights, self._templates, self.unlikeliness(_TRIALS))
        return self.waves(_TRIALS[trial, None], np.ones(1, complex), (pattern >> np.arange(BLOCKS) & 1)[None])

    def nearby(self) -> Bundle:
        """The trial shapes that a source could have, fully visible."""
        shapes = _TRIALS[self.unlikeliness(_TRIALS) < 1]
        return self.waves(shapes, np.ones(len(shapes), complex), np.ones((len(shapes), BLOCKS)))

    def seen(self, waves: Bundle) -> tuple[Array, Array]:
        """The shapes and lit blocks of other waves."""
        offsets = waves.geometry - self.wave.geometry
        tilts = self.aperture.wrapped(offsets[:, ANGLE]) / self._angle_per_tilt
        starts = self._starts[:: CELLS // BLOCKS]
        lit = np.add.reduceat(waves.visibility - 0.5, starts, axis=1) > 0
        return np.stack([tilts, offsets[:, CURVATURE] / self._curvature_per_bend], axis=1), lit

    def waves(self, shapes: Array, gains: Array, lit: Array) -> Bundle:
        """The waves with these shapes (count × 2), gains and lit blocks (count × 8)."""
        waves = self.wave[np.zeros(len(gains), np.intp)]
        waves.geometry[:, ANGLE] += self._angle_per_tilt * shapes[:, 0]
        waves.geometry[:, CURVATURE] += self._curvature_per_bend * shapes[:, 1]
        edges = np.count_nonzero(lit[:, 1:] != lit[:, :-1], axis=1)
        spectra = np.ones_like(waves.spectra)
        return waves.but(
            gains=gains, spectra=spectra, visibility=lit[:, self._block_of] * 1.0, outline_nats=EDGE_NATS * edges
        )


@kernel
def _best_template(cells: Array, weights: Array, templates: Array, unlikely: Array) -> tuple[int, int]:
    sums = np.empty(BLOCKS, np.complex128)
    best, choice = -np.inf, (0, 255)
    for template in range(len(templates)):
        bound = -unlikely[template]
        for block in range(BLOCKS):
            total = 0j
            for cell in range(block * (CELLS // BLOCKS), (block + 1) * (CELLS // BLOCKS)):
                total += templates[template, cell] * cells[cell]
            sums[block] = total
            bound += (total.real**2 + total.imag**2) / weights[block]
        pattern = 255
        for _ in range(4 if bound > best else 0):
            total, weight, edges = 0j, 0.0, 0
            for block in range(BLOCKS):
                if pattern >> block & 1:
                    total, weight = total + sums[block], weight + weights[block]
                edges += block > 0 and (pattern >> block ^ pattern >> (block - 1)) & 1
            nats = (total.real**2 + total.imag**2) / weight
            if nats - EDGE_NATS * edges - unlikely[template] > best:
                best, choice = nats - EDGE_NATS * edges - unlikely[template], (template, pattern)
            # A block is lit where it holds at least half the gain that the lit ones have.
            kept = 0
            for block in range(BLOCKS):
                if 2 * (total.real * sums[block].real + total.imag * sums[block].imag) > nats * weights[block]:
                    kept |= 1 << block
            if kept in (0, pattern):
                break
            pattern = kept
    return choice
