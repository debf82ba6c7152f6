"""A genetic search for the few paths, with their visible blocks, whose sum matches a field on the cells of a `Zoom`."""

from typing import Any, TypeAlias

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel
from fresnelops.operators.waves import phasors

from .zoom import BLOCKS, CELLS, TRIALS, WIDTH, Zoom

_POPULATION = 48

Target: TypeAlias = tuple[Array, Array]  # the whitened sums over the cells, and the roots of their weights


def evolve(target: Target, zoom: Zoom, count: int, known: Any, to_beat: float, generations: int, rng: Any) -> Any:
    """The cost, offsets (count × 2), gains and visible blocks (count × 8) of the best sum of `count` waves found.

    In the first generation, half of the waves start from the `known` offsets and visible blocks.
    """
    odds = zoom.matches(target[0] * target[1]) ** 1.5
    bounds = odds.cumsum()[:-1] / odds.sum()

    def draw_offsets(*size: int) -> Array:
        return TRIALS.take(bounds.searchsorted(rng.random(size)), axis=0)

    size = _POPULATION * count // 2
    offsets, lit = draw_offsets(2 * size, count), np.ones((2 * size, count, BLOCKS))
    inherited = rng.random((2 * size, count)) < 0.5
    source = np.minimum(np.arange(count) + rng.geometric(0.6, inherited.shape) - 1, len(known[0]) - 1)[inherited]
    offsets[inherited], lit[inherited] = known[0][source], known[1][source]
    record: list[float] = []
    kept: tuple[Array, ...] = ()
    for generation in range(generations if count > 1 else 2):
        children = _polish(target, zoom, offsets, lit)
        everyone = [np.concatenate(pair) for pair in zip(children, kept, strict=True)] if kept else children
        # Members with equal costs are duplicates. Keep one of each, or they would take over the population.
        _, survivors = np.unique(np.rint(20 * np.log(everyone[0] + 1)), return_index=True)
        survivors[0] = everyone[0].argmin()
        kept = tuple(part.take(survivors[: size // 3], axis=0) for part in everyone)
        record.append(kept[0][0])
        hopeless = generation >= 4 and record[-1] > max(0.9 * record[-5], 1.5 * to_beat)
        if (record[-1] < CELLS and generation) or hopeless:
            break
        parents = (len(kept[0]) * rng.random(size) ** 2).astype(int)
        offsets, lit = kept[1].take(parents, axis=0), kept[3].take(parents, axis=0)
        waves, firsts, lengths = (
            rng.integers(count, size=size),
            rng.integers(BLOCKS, size=size),
            rng.geometric(0.5, size),
        )
        _mutate(offsets, lit, waves, firsts, lengths, draw_offsets(size // 3))
    return kept[0][0], kept[1][0], kept[2][0], kept[3][0]


def _polish(target: Target, zoom: Zoom, offsets: Array, lit: Array) -> tuple[Array, ...]:
    """Take a few Gauss-Newton steps on each member of the population, and reselect its visible blocks in between."""
    offsets, lit, gains, nats = offsets.copy(), lit.copy(), np.zeros(lit.shape[:2], complex), np.empty(len(lit))
    for step in range(5):
        waves = phasors((offsets.reshape(-1, 2) @ zoom.cells.phases).reshape(*gains.shape, CELLS), -1 / (2 * np.pi))
        _step(target, zoom.cells.phases, waves, step in (2, 3), step < 4, (offsets, gains, lit, nats))
    _add_prices(nats, lit, zoom.cells.edge_nats, zoom.prior_nats(offsets[..., 1].flatten()))
    return nats, offsets, gains, lit


@kernel
def _mutate(offsets: Array, lit: Array, waves: Array, firsts: Array, lengths: Array, drawn: Array) -> None:
    """Flip the visibility of a run of blocks in one wave of each child.

    The first children instead get a `drawn` wave, which is visible everywhere or only on that run.
    """
    for child in range(len(lit)):
        wave, anew = waves[child], child < len(drawn)
        if anew:
            offsets[child, wave, 0], offsets[child, wave, 1] = drawn[child, 0], drawn[child, 1]
        for block in range(BLOCKS):
            in_run = firsts[child] <= block < firsts[child] + lengths[child]
            lit[child, wave, block] = (in_run or child % 2 == 0) if anew else lit[child, wave, block] != in_run


@kernel
def _add_prices(nats: Array, lit: Array, edge_nats: float, prior_nats: Array) -> None:
    """Add the penalties of each wave's edges and curvature. A wave that is visible nowhere gets a prohibitive one."""
    members, count, _ = lit.shape
    for member in range(members):
        for wave in range(count):
            blocks, edges = lit[member, wave], 0
            for block in range(1, BLOCKS):
                edges += int(blocks[block] != blocks[block - 1])
            nats[member] += edge_nats * (edges if edges or blocks[0] else 100) + prior_nats[member * count + wave]


@kernel
def _step(goal: Target, unit_phases: Array, waves: Array, relight: bool, move: bool, population: Any) -> None:
    """For each member: select its visible blocks if `relight`, record its misfit, and take a step if `move`."""
    (target, root_weights), (offsets, gains, lit, misfits) = goal, population
    count, size = gains.shape[1], 4 * gains.shape[1]
    # Real and imaginary parts side by side: the Jacobian's rows, and then the residual.
    rows, system = np.empty((size + 1, 2 * CELLS)), np.empty((size, size + 1))
    overlaps, amplitudes = np.empty((count, count)), np.empty(CELLS)
    for member in range(len(waves)):
        wave, gain = waves[member], gains[member]
        if relight:
            _relight(target, root_weights, wave, gain, overlaps, lit[member])
        for cell in range(CELLS):
            rows[size, cell], rows[size, CELLS + cell] = target[cell].real, target[cell].imag
        for j in range(count):
            for cell in range(CELLS):
                amplitudes[cell] = root_weights[cell] * lit[member, j, cell // WIDTH]
            for cell in range(CELLS):
                real, imaginary = wave[j, cell].real * amplitudes[cell], wave[j, cell].imag * amplitudes[cell]
                value = gain[j] * complex(real, imaginary)
                rows[size, cell] -= value.real
                rows[size, CELLS + cell] -= value.imag
                rows[4 * j, cell], rows[4 * j, CELLS + cell] = real, imaginary
                rows[4 * j + 1, cell], rows[4 * j + 1, CELLS + cell] = -imaginary, real
                for k in range(2):
                    rows[4 * j + 2 + k, cell] = -value.imag * unit_phases[k, cell]
                    rows[4 * j + 2 + k, CELLS + cell] = value.real * unit_phases[k, cell]
        misfit = 0.0
        for n in range(2 * CELLS):
            misfit += rows[size, n] ** 2
        misfits[member] = misfit
        if not move:
            continue
        for a in range(size):
            for b in range(a, size + 1):
                total = 0.0
                for n in range(2 * CELLS):
                    total += rows[a, n] * rows[b, n]
                system[a, b] = total
            system[a, a] += 1e-4 * system[a, a] + (0.1 if a % 4 > 1 else 1e-100)
        _solve_in_place(system)
        for j in range(count):
            gain[j] += complex(system[4 * j, size], system[4 * j + 1, size])
            for k in range(2):
                offsets[member, j, k] += min(1.5, max(-1.5, system[4 * j + 2 + k, size]))


@kernel
def _relight(target: Array, root_weights: Array, waves: Array, gains: Array, overlaps: Array, lit: Array) -> None:
    """For each block, select the subset of waves whose sum is nearest to the target, by exhaustive search."""
    count = len(gains)
    for block in range(BLOCKS):
        for j in range(count):
            for k in range(j + 1):
                total = 0j
                for cell in range(block * WIDTH, (block + 1) * WIDTH):
                    total += np.conj(waves[j, cell]) * waves[k, cell] * root_weights[cell] ** 2
                overlaps[j, k] = (np.conj(gains[j]) * gains[k] * total).real * (1 if j == k else 2)
            total = 0j
            for cell in range(block * WIDTH, (block + 1) * WIDTH):
                total += np.conj(waves[j, cell]) * target[cell] * root_weights[cell]
            overlaps[j, j] -= 2 * (np.conj(gains[j]) * total).real
        least, best = 0.0, 0
        for choice in range(1, 1 << count):
            misfit = 0.0
            for j in range(count):
                for k in range(j + 1):
                    misfit += (choice >> j & choice >> k & 1) * overlaps[j, k]
            if misfit < least:
                least, best = misfit, choice
        for j in range(count):
            lit[j, block] = best >> j & 1


@kernel
def _solve_in_place(system: Array) -> None:
    """Solve A x = b in place, given [A | b] with the upper triangle of a positive definite A.

    At this size, a LAPACK call would take longer.
    """
    size = len(system)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = system[pivot, row] / system[pivot, pivot]
            for column in range(row, size + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            system[row, size] -= system[row, column] * system[column, size]
        system[row, size] /= system[row, row]
