"""The derivatives of the two-hop channel by every wave's parameters, as normal equations."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import tiles
from fresnelops.operators.jit import kernel
from fresnelops.operators.threads import shares, threaded_map
from fresnelops.operators.waves import CURVATURE, path_lengths

from .bundle import AMPLITUDE, DELAY, PHASE, Bundle
from .link import ROUGH


def _wavefront_columns(bundle: Bundle, optional_curvature: bool) -> Array:
    """The parameters of the wavefront that a bundle's Jacobian covers."""
    covered: Any = bundle.free[:, :DELAY].any(axis=0)
    covered[CURVATURE] |= optional_curvature
    return np.flatnonzero(covered)


class Jacobian:
    """Every derivative of the channel is a sum of a few terms (row over the antennas) ⊗ (row over the elements).

    So JᴴJ is a sum of entries of the Hadamard product of two small Gram matrices, and J itself is never formed.
    The hops carry `incident`, the user's channel.
    """

    def __init__(self, users: Bundle, departures: Bundle, arrivals: Bundle, incident: Array) -> None:
        link = self.link = users.link
        self.bundles, self.incident = (users, departures, arrivals), incident
        optional = False, link.cascade, link.cascade and link.antennas > 2
        self.columns = [_wavefront_columns(*pair) for pair in zip(self.bundles, optional, strict=True)]
        self.held = int(np.append(users.free.any(axis=1), True).argmax())  # leading user paths that do not move
        of_user, of_departure, of_arrival = (tuple(each.tolist()) for each in self.columns)
        self.terms, self.parameters = _layout(
            self.held, len(users), len(departures), of_user, of_departure, of_arrival, link.cascade, link.wideband
        )
        flat = np.ones((1, link.subcarriers, link.antennas), complex)
        self.antenna_rows = _derivative_rows(arrivals, self.columns[2], flat, slice(None), slice(None), complex)

    def element_rows(self, elements: slice | Array = slice(None)) -> Iterator[Array]:
        """The terms' rows over the elements, F × rows × N, in pieces of bounded size."""
        (users, departures, _), dtype = self.bundles, ROUGH
        users = users[self.held :] if self.held else users
        pairs = [(users, self.columns[0], departures.values), (departures, self.columns[1], self.incident[None])]
        for bundle, columns, partners in pairs[: 1 + self.link.cascade]:
            for waves in tiles(len(bundle), partners.size * (1 + len(columns))):
                yield _derivative_rows(bundle, columns, partners, waves, elements, dtype)

    def normal_equations(self, whitener: Array, white_residual: Array) -> tuple[Array, Array]:
        """Re JᴴJ and Re Jᴴr through the pilots."""
        seen = np.concatenate([self.link.observe(rows) for rows in self.element_rows()], axis=1, dtype=complex)
        return self._contract(self.antenna_rows @ whitener.T, seen, white_residual)

    def channel_gram(self) -> Array:
        """Re JᴴJ of the channel itself, which turns a covariance of the parameters into a squared error."""
        count = self.link.aperture.elements
        elements = self.link.sample if len(self.link.sample) < count else slice(None)
        rows = np.concatenate(list(self.element_rows(elements)), axis=1, dtype=complex)
        nothing = np.zeros((len(rows), self.link.antennas, rows.shape[2]), complex)
        return self._contract(self.antenna_rows, rows, nothing)[0] * count / rows.shape[2]

    def _contract(self, left: Array, right: Array, residual: Array) -> tuple[Array, Array]:
        size = 8 * sum(map(len, self.bundles))
        left_h, right_h = left.conj(), right.conj()
        curvature, gradient = np.zeros((size, size)), np.zeros(size)
        _accumulate(
            left_h @ left.transpose(0, 2, 1),
            right_h @ right.transpose(0, 2, 1),
            left_h @ residual @ right_h.transpose(0, 2, 1),
            self.terms,
            self.parameters,
            self.link.cycles_per_m,
            self.link.offsets_hz,
            curvature,
            gradient,
        )
        return curvature, gradient


def _derivative_rows(
    bundle: Bundle, columns: Array, partners: Array, waves: slice, elements: slice | Array, dtype: Any
) -> Array:
    """F × (waves · (1 + columns) · partners) × N: a wave, then it times each path-length gradient, times a partner."""
    _, gradients = path_lengths(bundle.aperture, bundle.geometry[waves, :DELAY], columns, elements=elements)
    values, partners = (np.ascontiguousarray(part[..., elements]) for part in (bundle.values[waves], partners))
    rows = np.empty((values.shape[1], len(values) * (1 + len(columns)) * len(partners), values.shape[2]), dtype)
    cuts = shares(values.shape[2], rows.shape[0] * rows.shape[1])
    threaded_map(lambda cut: _multiply_rows(values, gradients, partners, cut.start, cut.stop, rows), cuts)
    return rows


@lru_cache(maxsize=512)
def _layout(
    held: int,
    users: int,
    hops: int,
    of_user: tuple,
    of_departure: tuple,
    of_arrival: tuple,
    cascade: bool,
    wideband: bool,
) -> tuple[Array, Array]:
    """Terms as (antenna row, element row, derivative), and parameters as (index in the table, derivative)."""
    terms: list[tuple[int, int, int]] = []
    parameters: list[tuple[int, int]] = []
    derivative = 0

    def add(wave: int, column: int, rows: list[tuple[int, int]]) -> None:
        nonlocal derivative
        terms.extend((*pair, derivative) for pair in rows)
        sharing = [AMPLITUDE, PHASE, DELAY][: 2 + wideband] if column == AMPLITUDE else [column]
        parameters.extend((8 * wave + shared, derivative) for shared in sharing)
        derivative += 1

    per_arrival, per_departure = 1 + len(of_arrival), 1 + len(of_departure)
    for user in range(held, users):
        for column in (AMPLITUDE, *of_user):
            add(user, column, [(hop * per_arrival, derivative * hops + hop) for hop in range(hops)])
    first_row = derivative * hops
    for hop in range(hops if cascade else 0):
        row = first_row + hop * per_departure
        for offset, column in enumerate((AMPLITUDE, *of_departure)):
            add(users + hop, column, [(hop * per_arrival, row + offset)])
        for offset, column in enumerate(of_arrival, start=1):
            add(users + hops + hop, column, [(hop * per_arrival + offset, row)])
    return np.array(terms, dtype=np.intp).reshape(-1, 3), np.array(parameters, dtype=np.intp).reshape(-1, 2)


@kernel
def _multiply_rows(values: Array, gradients: Array, partners: Array, start: int, stop: int, out: Array) -> None:
    columns = 1 + gradients.shape[1]
    for f in range(out.shape[0]):
        for wave in range(len(values)):
            for partner in range(len(partners)):
                first = wave * columns * len(partners) + partner
                a, b, product = values[wave, f, start:stop], partners[partner, f, start:stop], out[f, first, start:stop]
                for n in range(len(a)):
                    product[n] = a[n] * b[n]
                for column in range(1, columns):
                    gradient = gradients[wave, column - 1, start:stop]
                    row = out[f, first + column * len(partners), start:stop]
                    for n in range(len(a)):
                        row[n] = complex(product[n].real * gradient[n], product[n].imag * gradient[n])


@kernel
def _accumulate(
    left_gram: Array,
    right_gram: Array,
    matched: Array,
    terms: Array,
    parameters: Array,
    cycles_per_m: Array,
    offsets_hz: Array,
    curvature: Array,
    gradient: Array,
) -> None:
    count = len(parameters)
    factors = np.empty(count, np.complex128)
    for f in range(len(left_gram)):
        gram, slope = np.zeros((count, count), np.complex128), np.zeros(count, np.complex128)
        for s in range(len(terms)):
            left, right, derivative = terms[s, 0], terms[s, 1], terms[s, 2]
            slope[derivative] += matched[f, left, right]
            of_left, of_right, row = left_gram[f, left], right_gram[f, right], gram[derivative]
            for t in range(len(terms)):
                if terms[t, 2] > derivative:  # terms come in the order of their derivatives; one triangle is enough
                    break
                row[terms[t, 2]] += of_left[terms[t, 0]] * of_right[terms[t, 1]]
        for p in range(count):
            column = parameters[p, 0] % 8
            cycles = offsets_hz[f] if column == DELAY else cycles_per_m[f]
            factors[p] = 1 if column == AMPLITUDE else 1j if column == PHASE else -2j * np.pi * cycles
        for p in range(count):
            index, derivative, factor = parameters[p, 0], parameters[p, 1], np.conj(factors[p])
            gradient[index] += (factor * slope[derivative]).real
            for q in range(p + 1):
                curvature[index, parameters[q, 0]] += (factor * factors[q] * gram[derivative, parameters[q, 1]]).real
    for p in range(count):
        for q in range(p):
            curvature[parameters[q, 0], parameters[p, 0]] = curvature[parameters[p, 0], parameters[q, 0]]
