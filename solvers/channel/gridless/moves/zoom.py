"""A closer look around a peak of the scan, over angle, curvature and visible region together.

A partly hidden wave peaks at the wrong curvature in a scan that takes it as fully visible, and descent from there
ends in a fit that further paths then patch. On a line, a few dozen sums carry all that is needed to avoid it.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.jit import kernel
from fresnelops.operators.waves import ANGLE, CURVATURE

from ....model import PathSet

CELLS, BLOCKS = 32, 8
_WHOLE_LEAD = 1.12  # paths still to be found ripple a wave, so that dark blocks gain about a tenth by chance

TRIALS = np.stack(np.meshgrid(np.pi / 4 * np.arange(-12, 13), 0.9 * np.arange(-8, 9)), axis=-1).reshape(-1, 2)
"""Offsets of direction and curvature, as the linear and the quadratic phase at the aperture's edge in radians."""


class Cells(NamedTuple):
    """A line cut into blocks, and each block into cells."""

    block_of: Array  # each element's block
    cuts: Array  # each cell's first element, and then the end
    phases: Array  # 2 × cells: those of a unit offset of each kind
    templates: Array  # 2 × cells × trials: the real and imaginary parts of the conjugated waves
    geometry: Array  # 2 × 6: what a unit offset of each kind adds to a path's
    edge_nats: float


def cells_of(aperture: Aperture, subarray_labels: Array | None, edge_nats: float) -> Cells:
    """Blocks end where subarrays do, as far as eight can; where there are fewer, the longest are halved."""
    return _cells(aperture, BLOCKS if subarray_labels is None else int(subarray_labels[-1]) + 1, edge_nats)


@lru_cache(maxsize=4)
def _cells(aperture: Aperture, subarrays: int, edge_nats: float) -> Cells:
    elements = aperture.elements
    edges = np.unique(-(-np.rint(np.linspace(0, subarrays, BLOCKS + 1)).astype(int) * elements // subarrays))
    while len(edges) <= BLOCKS:
        longest = np.diff(edges).argmax()
        edges = np.insert(edges, longest + 1, edges[longest : longest + 2].sum() // 2)
    cuts = np.interp(np.linspace(0, BLOCKS, CELLS + 1), np.arange(BLOCKS + 1), edges).astype(int)
    places = (cuts[1:] + cuts[:-1]) / elements - 1
    phases = np.stack([places, -(places**2)])
    templates = np.stack([np.cos(phases.T @ TRIALS.T), -np.sin(phases.T @ TRIALS.T)])
    radius, wavenumber, geometry = aperture.diameter_m / 2, 2 * np.pi / aperture.wavelength_m, np.zeros((2, 6))
    geometry[0, ANGLE], geometry[1, CURVATURE] = 1 / (wavenumber * radius), 2 / (wavenumber * radius**2)
    return Cells(np.arange(BLOCKS).repeat(np.diff(edges)), cuts, phases, templates, geometry, edge_nats)


class Zoom:
    """A line aperture as seen from one path: with that path's phase taken out, and summed over a few cells.

    A nearby path is then a pair of offsets, a gain and some lit blocks.
    """

    def __init__(self, cells: Cells, path: PathSet, sensing_gain: Array) -> None:
        self.cells, self.path, self._sensing_gain = cells, path, sensing_gain

    def sums(self, field: Array) -> tuple[Array, Array]:
        """A field (F × N) as sums over the cells, and the roots of the sensing gain's."""
        sums, roots = np.empty(CELLS, complex), np.empty(CELLS)
        _sum_cells(self.path.responses[0], field, self._sensing_gain, self.cells.cuts, sums, roots)
        return sums, roots

    def prior_nats(self, curvature_offsets: Array) -> Array:
        curvature = self.path.geometry[0, CURVATURE] + self.cells.geometry[1, CURVATURE] * curvature_offsets
        return self.path.space.precisions[:, CURVATURE].take(curvature < 0) * curvature**2

    def matches(self, sums: Array) -> Array:
        """How strongly each of the `TRIALS` matches, when fully visible, in proportion to its prior."""
        (real, imaginary), prior = self.cells.templates, np.exp(-self.prior_nats(TRIALS[:, 1]).clip(max=50))
        return power(sums @ real + 1j * (sums @ imaginary)) * prior + 1e-100

    def best(self, field: Array) -> PathSet:
        """The trial and the lit blocks that best match a field."""
        lit, prior = np.empty((1, BLOCKS)), self.prior_nats(TRIALS[:, 1])
        trial = _best_template(*self.sums(field), self.cells.templates, prior, self.cells.edge_nats, lit[0])
        return self.paths(TRIALS[trial, None], 1.0, lit)

    def nearby(self) -> PathSet:
        """The trials that a source could have, fully visible."""
        offsets = TRIALS[self.prior_nats(TRIALS[:, 1]) < 1]
        return self.paths(offsets, 1.0, np.ones((len(offsets), BLOCKS)))

    def seen(self, paths: PathSet) -> tuple[Array, Array]:
        """The offsets and lit blocks of other paths."""
        offsets = paths.geometry - self.path.geometry
        offsets[:, ANGLE] = paths.space.aperture.wrapped(offsets[:, ANGLE])
        lit = np.add.reduceat(paths.visibility - 0.5, self.cells.cuts[: CELLS : CELLS // BLOCKS], axis=1) > 0
        return offsets[:, [ANGLE, CURVATURE]] / self.cells.geometry.sum(axis=1), lit

    def paths(self, offsets: Array, gains: Array | float, lit: Array) -> PathSet:
        """The paths with these offsets (count × 2), gains and lit blocks (count × 8, ones and zeros)."""
        space, cells, geometry = self.path.space, self.cells, self.path.geometry + offsets @ self.cells.geometry
        free, spectra = (each.repeat(len(lit), 0) for each in (self.path.free, self.path.spectra**0))
        region = lit.take(cells.block_of, axis=1), cells.edge_nats * (lit[:, 1:] != lit[:, :-1]).sum(axis=1)
        return PathSet(space, geometry, gains * spectra[:, 0], free, spectra, *region, space.responses(geometry))


@kernel
def _sum_cells(response: Array, field: Array, sensing_gain: Array, cuts: Array, sums: Array, roots: Array) -> None:
    for cell in range(CELLS):
        total, weight = 0j, 1e-100
        for f in range(len(field)):
            for n in range(np.uintp(cuts[cell]), np.uintp(cuts[cell + 1])):
                total, weight = total + np.conj(response[f, n]) * field[f, n], weight + sensing_gain[f, n]
        sums[cell], roots[cell] = total, np.sqrt(weight)


@kernel
def _best_template(
    cells: Array, roots: Array, templates: Array, prior_nats: Array, edge_nats: float, lit: Array
) -> int:
    """Every loop runs over the trials innermost, and without branches, so that it vectorises."""
    trials = len(prior_nats)
    real, imaginary, block_weights = np.zeros((BLOCKS, trials)), np.zeros((BLOCKS, trials)), np.zeros(BLOCKS)
    for cell in range(CELLS):
        block, a, b = cell // (CELLS // BLOCKS), cells[cell].real, cells[cell].imag
        block_weights[block] += roots[cell] ** 2
        for t in range(trials):
            real[block, t] += templates[0, cell, t] * a - templates[1, cell, t] * b
            imaginary[block, t] += templates[0, cell, t] * b + templates[1, cell, t] * a
    best, choice, patterns, scores = -np.inf, 0, np.ones((BLOCKS, trials)), np.empty(trials)
    sums = np.empty((3, trials))
    for attempt in range(4):
        for t in range(trials):
            sums[0, t], sums[1, t], sums[2, t], scores[t] = 0, 0, 1e-300, -prior_nats[t]
        for block in range(BLOCKS):
            here, before, weight = patterns[block], patterns[max(block - 1, 0)], block_weights[block]
            for t in range(trials):
                sums[0, t] += here[t] * real[block, t]
                sums[1, t] += here[t] * imaginary[block, t]
                sums[2, t] += here[t] * weight
                scores[t] -= edge_nats * abs(here[t] - before[t])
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
