"""The search for the RIS setting that maximises the received power.

The power Σ_f ‖H_f x_f + d_f‖² is convex in the coefficients x. It therefore never falls if each element takes the state
with the largest projection on the current received vector, and repeating this step converges to a local optimum. Many
starting points are iterated in parallel.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.budget import TILE_ENTRIES, tiles

_DIRECTIONS = 8  # the number of leading singular vectors from which starting points are mixed
_STAGES = ((64, 4), (16, 8), (4, 40))  # for each stage: the number of starts kept, and the most passes
_SAMPLED_ELEMENTS = 8192  # on a much larger surface, the starts are compared on a sample of this size
_LAST_PASSES = 20
_SETTLED = 1e-5  # the relative rise in power per pass below which the iteration stops
_GOLDEN_TURN = (5**0.5 - 1) / 2  # its multiples fill a circle evenly, and so any sector of it


@dataclass(frozen=True, eq=False)
class Alphabet:
    """The states that an element can take. A setting holds codes, or the coefficients if phases are continuous.

    Attributes:
        states: Codes × subcarriers, with one column if they do not depend on frequency; None for continuous phases.
        evenly_spaced: Whether they are exp(j2π code / count).
    """

    states: Array | None
    evenly_spaced: bool = False

    @classmethod
    def of_bits(cls, bits: int) -> "Alphabet":
        ideal = np.exp(2j * np.pi * np.arange(2**bits) / 2**bits)
        return cls(ideal.round(15)[:, None], True) if bits else cls(None)

    @property
    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance of a random coefficient, on each subcarrier."""
        return (np.zeros(1), np.ones(1)) if self.states is None else (self.states.mean(0), self.states.var(0))

    @cached_property
    def factors(self) -> tuple[Array, Array]:
        """A low-rank factorisation of the states, as terms × codes and terms × subcarriers."""
        if self.states is None or self.states.shape[1] == 1:
            return np.ones((1, 1)) if self.states is None else self.states.T, np.ones((1, 1))
        by_code, values, by_subcarrier = np.linalg.svd(self.states, full_matrices=False)
        kept = values > 1e-12 * values[0]
        return (by_code * values).T[kept], by_subcarrier[kept]

    @property
    def entries_per_choice(self) -> int:
        return 1 if self.evenly_spaced else sum(self.factors[0].shape)

    def best(self, worth: Array) -> Array:
        """The setting (…) that maximises Re Σ `worth` · `terms`(setting), for weights `worth` of terms × …."""
        if self.states is None:
            size = abs(worth[0])
            return np.divide(worth[0].conj(), size, out=np.ones_like(worth[0]), where=size > 0)
        if self.evenly_spaced:
            count = len(self.states)
            return np.rint(np.angle(worth[0]) * (-count / (2 * np.pi))).astype(int) & (count - 1)
        return np.tensordot(worth, self.factors[0], (0, 0)).real.argmax(axis=-1)

    def terms(self, setting: Array) -> Array:
        """Terms × …: the first of the `factors` for each entry of a setting."""
        return setting[None] if self.states is None else self.factors[0][:, setting]

    def coefficients(self, setting: Array) -> Array:
        """The reflection coefficients of a setting: elements × subcarriers, or elements × 1."""
        return setting[:, None] if self.states is None else self.states[setting]


@dataclass(frozen=True, eq=False)
class Surface:
    """A channel (M × N × F), a direct path (M × F), and the states of the elements.

    Received signals have the shape starts × M F, and settings the shape starts × N.
    """

    cube: Array
    direct: Array
    alphabet: Alphabet

    def blocks(self, entries_each: int = 1) -> Iterator[tuple[slice, Array]]:
        """Some elements at a time, with their channels as M F × elements in double precision."""
        for tile in tiles(self.cube.shape[1], max(self.direct.size, entries_each)):
            yield tile, self._rows(tile) if self.cube.size > TILE_ENTRIES else self._all_rows[:, tile]

    def _rows(self, tile: slice) -> Array:
        return self.cube[:, tile].transpose(0, 2, 1).reshape(self.direct.size, -1).astype(complex, copy=False)

    @cached_property
    def _all_rows(self) -> Array:
        return self._rows(slice(None))

    @cached_property
    def _weights(self) -> Array:
        """Terms × 1 × M F: the second of the alphabet's factors on each row."""
        by_subcarrier = self.alphabet.factors[1]
        weights = np.broadcast_to(by_subcarrier[:, None], (len(by_subcarrier), *self.direct.shape))
        return weights.reshape(len(weights), 1, -1)

    def received(self, settings: Array) -> Array:
        return self.direct.ravel() + sum(self._reflected(settings[:, tile], rows) for tile, rows in self.blocks())

    def _reflected(self, settings: Array, rows: Array) -> Array:
        return np.sum(self._weights * (self.alphabet.terms(settings) @ rows.T), axis=0)

    def improved(self, received: Array) -> tuple[Array, Array]:
        """One pass: the settings with the largest projection on `received`, and their received signals."""
        along, direct = received.conj() * self._weights, self.direct.ravel()
        parts, reflected = [], np.zeros_like(received)
        for _, rows in self.blocks(len(received) * self.alphabet.entries_per_choice):
            parts.append(self.alphabet.best(along @ rows))
            reflected += self._reflected(parts[-1], rows)
        settings = np.concatenate(parts, axis=1)
        if self.alphabet.states is None:  # align the common phase, which converges slowly for a weak direct path
            turns = self.alphabet.best((reflected @ direct.conj())[None, :, None])
            settings, reflected = settings * turns, reflected * turns
        return settings, reflected + direct


def best_setting(surface: Surface) -> tuple[Array, Array]:
    """The best setting found (N), and its received signal (M × F). Each pass costs O(starts · M N F)."""
    rng = np.random.default_rng(0)
    sample = _sampled(surface, rng)
    received = _starts(sample, rng)
    for count, passes in _STAGES:
        settings, received = _ascended(sample, _distinct(received)[:count], passes)
    if sample is not surface:
        settings, received = _ascended(surface, received[:1], _LAST_PASSES)
    return settings[0], received[0].reshape(surface.direct.shape)


def _ascended(surface: Surface, received: Array, passes: int) -> tuple[Array, Array]:
    """Iterate to convergence or for `passes`, and return the settings and their received signals, best first."""
    powers = np.zeros(len(received))
    for _ in range(passes):
        settings, received = surface.improved(received)
        before, powers = powers, power(received).sum(axis=1)
        if (powers <= before * (1 + _SETTLED)).all():
            break
    order = np.argsort(-powers, kind="stable")
    return settings[order], received[order]


def _distinct(received: Array) -> Array:
    """Drop each start that has converged to the same power as the previous one."""
    powers = power(received).sum(axis=1)
    return received[np.r_[True, abs(np.diff(powers)) > 1e-12 * powers[1:]]]


def _sampled(surface: Surface, rng: np.random.Generator) -> Surface:
    """A smaller surface with about the same received signal, by importance sampling of the elements."""
    if surface.cube.shape[1] <= 2 * _SAMPLED_ELEMENTS:
        return surface
    sizes = np.concatenate([np.sqrt(power(rows).sum(axis=0)) for _, rows in surface.blocks()])
    chances = sizes / sizes.sum() if sizes.any() else np.full(len(sizes), 1 / len(sizes))
    # Stratified sampling has less variance than independent draws.
    levels = (np.arange(_SAMPLED_ELEMENTS) + rng.random(_SAMPLED_ELEMENTS)) / _SAMPLED_ELEMENTS
    drawn = np.searchsorted((totals := np.cumsum(chances)), levels * totals[-1])
    return replace(surface, cube=surface.cube[:, drawn] / (_SAMPLED_ELEMENTS * chances[drawn, None]))


def _starts(surface: Surface, rng: np.random.Generator) -> Array:
    """Initial received signals: of settings matched to the leading singular vectors at many phases, and to mixtures."""
    count, (vectors, values) = _STAGES[0][0] - 1, _strongest_directions(surface, rng)
    mixtures = rng.normal(size=(count, len(values), 2)).view(complex)[..., 0] * values
    pure = np.r_[np.zeros(count // 4, int), np.arange(count // 4) % len(values)]
    mixtures[: len(pure)] = (
        np.eye(len(values))[pure] * np.exp(2j * np.pi * _GOLDEN_TURN * np.arange(len(pure)))[:, None]
    )
    alphabet = surface.alphabet
    if alphabet.states is not None and not alphabet.evenly_spaced:
        alphabet = Alphabet(alphabet.states[:, [alphabet.moments[1].argmax()]])  # where the states differ most
    wanted = (mixtures @ vectors.T).conj()
    settings = [
        alphabet.best(wanted[None, :, tile]) for tile in tiles(len(vectors), count * alphabet.entries_per_choice)
    ]
    return np.r_[surface.direct.reshape(1, -1), surface.received(np.concatenate(settings, axis=1))]


def _strongest_directions(surface: Surface, rng: np.random.Generator) -> tuple[Array, Array]:
    """Approximate leading right singular vectors (N × a few) and singular values, by subspace iteration."""
    elements = surface.cube.shape[1]
    vectors = rng.normal(size=(elements, min(_DIRECTIONS, elements, surface.direct.size)))
    for _ in range(3):
        basis = np.linalg.qr(sum(rows @ vectors[tile] for tile, rows in surface.blocks())).Q.conj().T
        vectors = np.concatenate([basis @ rows for _, rows in surface.blocks()], axis=1).conj().T
    vectors, values, _ = np.linalg.svd(vectors, full_matrices=False)
    return vectors, values
