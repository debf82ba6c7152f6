"""A local search around a peak of the scan, jointly over angle, curvature and visibility region.

A scan assumes full visibility, so a partly visible wave peaks at the wrong curvature. Gauss-Newton from there reaches a
local optimum, which further paths then patch. On a line, sums over a few dozen cells suffice to avoid this.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.jit import kernel
from fresnelops.operators.waves import ANGLE, CURVATURE

from ....model import PathSet
from ....model.channel import curvature_nats

CELLS, BLOCKS = 32, 8
WIDTH = CELLS // BLOCKS
_WHOLE_LEAD = 1.12  # favours full visibility: undetected paths let hidden blocks gain about 10% by chance

TRIALS = np.stack(np.meshgrid(np.pi / 4 * np.arange(-12, 13), 0.9 * np.arange(-8, 9)), axis=-1).reshape(-1, 2)
"""Offsets of direction and curvature, as the linear and the quadratic phase at the aperture's edge in radians."""
_TRIAL_CURVATURES = TRIALS[:, 1].copy()


class Cells(NamedTuple):
    """A line cut into blocks, and each block into cells."""

    block_of: Array  # each element's block
    cuts: Array  # each cell's first element, and then the end
    phases: Array  # 2 × cells: the phases of a unit offset of direction and of curvature
    templates: Array  # 2 × cells × trials: the real and imaginary parts of the conjugated waves, in single precision
    geometry: Array  # 2 × 6: the change of geometry for a unit offset of each kind
    edge_nats: float


def cells_of(aperture: Aperture, subarray_labels: Array | None, edge_nats: float) -> Cells:
    """The cells of a line. Its eight blocks end where subarrays do; with fewer subarrays, the longest are halved."""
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
    if not aperture.uniform:
        places = np.add.reduceat(aperture.positions_m[0], cuts[:-1]) / np.diff(cuts).clip(1) / (aperture.diameter_m / 2)
    phases = np.stack([places, -(places**2)])
    templates = np.stack([np.cos(phases.T @ TRIALS.T), -np.sin(phases.T @ TRIALS.T)], dtype=np.float32)
    radius, wavenumber, geometry = aperture.diameter_m / 2, 2 * np.pi / aperture.wavelength_m, np.zeros((2, 6))
    geometry[0, ANGLE], geometry[1, CURVATURE] = 1 / (wavenumber * radius), 2 / (wavenumber * radius**2)
    return Cells(np.arange(BLOCKS).repeat(np.diff(edges)), cuts, phases, templates, geometry, edge_nats)


class Zoom:
    """A line aperture demodulated by one path's steering vector, and summed over a few cells.

    A nearby path is then described by two offsets, a gain and its visible blocks.
    """

    def __init__(self, cells: Cells, path: PathSet, sensing_gain: Array) -> None:
        self.cells, self.path, self._sensing_gain = cells, path, sensing_gain

    def sums(self, field: Array) -> tuple[Array, Array]:
        """The sums of a demodulated field (F × N) over the cells, and the square roots of the sensing gain's sums."""
        sums, roots = np.empty(CELLS, complex), np.empty(CELLS)
        _sum_cells(self.path.responses[0], field, self._sensing_gain, self.cells.cuts, sums, roots)
        return sums, roots

    def prior_nats(self, curvature_offsets: Array) -> Array:
        """The negative log prior of the curvature at each of these offsets."""
        curvatures = self.path.geometry[0, CURVATURE] + self.cells.geometry[1, CURVATURE] * curvature_offsets
        return curvature_nats(self.path.space.precisions, curvatures)

    def matches(self, sums: Array) -> Array:
        """The squared correlation of each of the `TRIALS` at full visibility, times its prior."""
        (real, imaginary), prior = self.cells.templates, np.exp(-self.prior_nats(_TRIAL_CURVATURES).clip(max=50))
        return power(sums @ real + 1j * (sums @ imaginary)) * prior + 1e-100

    def best(self, field: Array) -> PathSet:
        """The path whose trial offsets and visible blocks best match a field."""
        lit, prior = np.empty((1, BLOCKS)), self.prior_nats(_TRIAL_CURVATURES)
        trial = _best_template(*self.sums(field), self.cells.templates, prior, self.cells.edge_nats, lit[0])
        return self.paths(TRIALS[trial : trial + 1], 1.0, lit)

    def nearby(self) -> PathSet:
        """Fully visible paths at the trial offsets whose curvature is plausible under the prior."""
        nats = self.prior_nats(_TRIAL_CURVATURES)
        offsets = TRIALS[nats < max(1, nats.min() + 0.5)]
        return self.paths(offsets, 1.0, np.ones((len(offsets), BLOCKS)))

    def seen(self, paths: PathSet) -> tuple[Array, Array]:
        """The offsets and visible blocks of other paths."""
        offsets = paths.geometry - self.path.geometry
        offsets[:, ANGLE] = paths.space.aperture.wrapped(offsets[:, ANGLE], 0)
        lit = np.add.reduceat(paths.visibility - 0.5, self.cells.cuts[:CELLS:WIDTH], axis=1) > 0
        return offsets[:, [ANGLE, CURVATURE]] / self.cells.geometry.sum(axis=1), lit

    def paths(self, offsets: Array, gains: Array | float, lit: Array) -> PathSet:
        """The paths with these offsets (count × 2), gains and visible blocks (count × 8, ones and zeros)."""
        path, cells = self.path, self.cells
        geometry, visibility, nats = _placed(
            path.geometry, cells.geometry, offsets, lit, cells.block_of, cells.edge_nats
        )
        paths = path.space.paths(geometry, gains)
        return paths.but(free=path.free.repeat(len(lit), 0), visibility=visibility, shape_nats=nats)


@kernel
def _placed(
    origin: Array, units: Array, offsets: Array, lit: Array, block_of: Array, edge_nats: float
) -> tuple[Array, Array, Array]:
    """The geometry, visibility and edge penalties of paths with these offsets and visible blocks."""
    count = len(offsets)
    geometry, visibility, nats = np.empty((count, units.shape[1])), np.empty((count, len(block_of))), np.zeros(count)
    for path in range(count):
        for column in range(units.shape[1]):
            offset = offsets[path, 0] * units[0, column] + offsets[path, 1] * units[1, column]
            geometry[path, column] = origin[0, column] + offset
        for n in range(len(block_of)):
            visibility[path, n] = lit[path, block_of[n]]
        for block in range(1, BLOCKS):
            nats[path] += edge_nats * (lit[path, block] != lit[path, block - 1])
    return geometry, visibility, nats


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
    """The index of the best trial, whose visible blocks are written to `lit`.

    The loops over the trials are innermost and have no branches, so that they vectorise.
    """
    trials = len(prior_nats)
    real, imaginary, block_weights = np.empty((BLOCKS, trials)), np.empty((BLOCKS, trials)), np.zeros(BLOCKS)
    for block in range(BLOCKS):
        own, cosines, sines = cells[block * WIDTH :], templates[0, block * WIDTH :], templates[1, block * WIDTH :]
        for cell in range(WIDTH):
            block_weights[block] += roots[block * WIDTH + cell] ** 2
        for t in range(trials):
            x = y = 0.0
            for cell in range(WIDTH):  # unrolled, as its length is a constant
                x += cosines[cell, t] * own[cell].real - sines[cell, t] * own[cell].imag
                y += cosines[cell, t] * own[cell].imag + sines[cell, t] * own[cell].real
            real[block, t], imaginary[block, t] = x, y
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
        # A block is visible if its gain is at least half that of the currently visible blocks.
        for block in range(BLOCKS):
            weight = block_weights[block]
            for t in range(trials):
                patterns[block, t] = (
                    2 * (sums[0, t] * real[block, t] + sums[1, t] * imaginary[block, t]) >= sums[2, t] * weight
                )
    return choice
