"""The derivatives of the two-hop channel by every wave's parameters, as normal equations."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import BATCH_ENTRIES, tiles
from fresnelops.operators.jit import kernel
from fresnelops.operators.threads import shares, threaded_map
from fresnelops.operators.waves import CURVATURE, DELAY, path_lengths

from .bundle import AMPLITUDE, PHASE, Bundle
from .link import ROUGH
from .memo import derived


class Layout(NamedTuple):
    """Which derivatives a Jacobian has, and of which terms each is the sum."""

    held: int  # leading user paths that do not move
    columns: list[Array]  # for each bundle, the parameters of the wavefront that are covered
    terms: Array  # (antenna row, element row, derivative)
    parameters: Array  # (index in the table of all waves × 8, derivative)


class Jacobian:
    """Every derivative of the channel is a sum of a few terms (row over the antennas) ⊗ (row over the elements).

    So JᴴJ is a sum of entries of the Hadamard product of two small Gram matrices, and J itself is never formed.
    The hops carry `incident`, the user's channel.
    """

    def __init__(self, users: Bundle, departures: Bundle, arrivals: Bundle, incident: Array) -> None:
        link = self.link = users.link
        self.users, self.departures, self.incident = users, departures, incident
        self.size = 8 * (len(users) + 2 * len(departures))
        free = users.free.tobytes(), departures.free.tobytes(), arrivals.free.tobytes()
        self.layout = _layout(free, link.cascade, link.antennas > 2, link.wideband)
        if link.antennas == 1:
            self.antenna_rows = arrivals.values.transpose(1, 0, 2)
        else:
            flat = np.ones((1, link.subcarriers, link.antennas), complex)
            gradients = _gradients(arrivals, slice(None), self.layout.columns[2], slice(None))
            self.antenna_rows = _rows(arrivals.values, gradients, flat, complex)

    def element_rows(self, elements: slice | Array = slice(None)) -> Iterator[Array]:
        """The terms' rows over the elements, F × rows × N, in pieces of bounded size.

        Where the link lends derivatives there is one subcarrier, and `_turns` gives each wave's factor on the others.
        """
        link, users, departures, (held, columns, _, _) = self.link, self.users, self.departures, self.layout
        if link.lends_derivatives:
            centre = link.subcarriers // 2
            bare = users.responses[:, centre, None] * users.visibility[:, None]
            sides = [(users, bare, held, departures.values[:, :1])]
        else:
            sides = [(users, users.values, held, departures.values)]
        if link.cascade:
            sides.append((departures, departures.values, 0, self.incident[None]))
        for (bundle, values, first, partners), covered in zip(sides, columns, strict=False):
            for waves in tiles(len(values), partners.size * (1 + len(covered)), BATCH_ENTRIES, start=first):
                gradients = _gradients(bundle, waves, covered, elements)
                yield _rows(values[waves, :, elements], gradients, partners[:, :, elements], ROUGH)

    @derived
    def _turns(self) -> Array:
        """Waves × F: the factors that `element_rows` leaves out."""
        link, users = self.link, self.users
        if not link.lends_derivatives:
            return np.ones((self.size // 8, link.subcarriers), complex)
        radians = -2j * np.pi * (link.offsets_hz - link.offsets_hz[link.subcarriers // 2])
        return users.gains[:, None] * users.spectra * np.exp(users.geometry[:, DELAY, None] * radians)

    def normal_equations(self, whitener: Array, white_residual: Array) -> tuple[Array, Array]:
        """Re JᴴJ and Re Jᴴr through the pilots."""
        seen = np.concatenate([self.link.observe(rows) for rows in self.element_rows()], axis=1, dtype=complex)
        return self._contract(self.antenna_rows @ whitener.T, seen, white_residual)

    def channel_gram(self) -> Array:
        """Re JᴴJ of the channel itself, which turns a covariance of the parameters into a squared error."""
        link, count = self.link, self.link.aperture.elements
        elements = link.sample if len(link.sample) < count else slice(None)
        rows = np.concatenate(list(self.element_rows(elements)), axis=1, dtype=complex)
        nothing = np.zeros((link.subcarriers, link.antennas, rows.shape[2]), complex)
        return self._contract(self.antenna_rows, rows, nothing)[0] * (count / rows.shape[2])

    def _contract(self, left: Array, right: Array, residual: Array) -> tuple[Array, Array]:
        left_h, right_h = left.conj(), right.conj()
        curvature, gradient = np.zeros((self.size, self.size)), np.zeros(self.size)
        _accumulate(
            left_h @ left.mT,
            right_h @ right.mT,
            left_h @ residual @ right_h.mT,
            self.layout.terms,
            self.layout.parameters,
            self._turns,
            self.link.cycles_per_m,
            self.link.offsets_hz,
            curvature,
            gradient,
        )
        return curvature, gradient


def _gradients(bundle: Bundle, waves: slice, columns: Array, elements: slice | Array) -> Array:
    return path_lengths(bundle.aperture, bundle.geometry[waves, :DELAY], columns, elements=elements)[1]


def _rows(values: Array, gradients: Array, partners: Array, dtype: Any) -> Array:
    """F × (waves · (1 + columns) · partners) × N: a wave, then it times each path-length gradient, times a partner."""
    values, partners = np.ascontiguousarray(values), np.ascontiguousarray(partners)
    waves, subcarriers, elements = values.shape
    rows = np.empty((subcarriers, waves * (1 + gradients.shape[1]) * len(partners), elements), dtype)
    cuts = shares(elements, subcarriers * rows.shape[1])
    threaded_map(lambda cut: _multiply_rows(values, gradients, partners, cut.start, cut.stop, rows), cuts)
    return rows


@lru_cache(maxsize=512)
def _layout(packed_free: tuple[bytes, ...], cascade: bool, curved_arrivals: bool, wideband: bool) -> Layout:
    """A hop's curvature is covered even while it is held, so that a score test can free it."""
    free = [np.frombuffer(packed, bool).reshape(-1, 8) for packed in packed_free]
    covered = np.array([each[:, :DELAY].any(axis=0) for each in free])
    covered[:, CURVATURE] |= False, cascade, cascade and curved_arrivals
    of_user, of_departure, of_arrival = columns = [np.flatnonzero(each) for each in covered]
    users, hops, held = len(free[0]), len(free[1]), int(np.append(free[0].any(axis=1), True).argmax())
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
        for column in (AMPLITUDE, *of_user.tolist()):
            add(user, column, [(hop * per_arrival, derivative * hops + hop) for hop in range(hops)])
    first_row = derivative * hops
    for hop in range(hops if cascade else 0):
        row = first_row + hop * per_departure
        for offset, column in enumerate((AMPLITUDE, *of_departure.tolist())):
            add(users + hop, column, [(hop * per_arrival, row + offset)])
        for offset, column in enumerate(of_arrival.tolist(), start=1):
            add(users + hops + hop, column, [(hop * per_arrival + offset, row)])
    return Layout(held, columns, np.array(terms, np.intp).reshape(-1, 3), np.array(parameters, np.intp).reshape(-1, 2))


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
    turns: Array,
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
            of_left, of_right, row = left_gram[f, left], right_gram[f % len(right_gram), right], gram[derivative]
            for t in range(len(terms)):
                if terms[t, 2] > derivative:  # terms come in the order of their derivatives; one triangle is enough
                    break
                row[terms[t, 2]] += of_left[terms[t, 0]] * of_right[terms[t, 1]]
        for p in range(count):
            column = parameters[p, 0] % 8
            cycles = offsets_hz[f] if column == DELAY else cycles_per_m[f]
            factors[p] = 1 if column == AMPLITUDE else 1j if column == PHASE else -2j * np.pi * cycles
            factors[p] *= turns[parameters[p, 0] // 8, f]
        for p in range(count):
            index, derivative, factor = parameters[p, 0], parameters[p, 1], np.conj(factors[p])
            gradient[index] += (factor * slope[derivative]).real
            for q in range(p + 1):
                curvature[index, parameters[q, 0]] += (factor * factors[q] * gram[derivative, parameters[q, 1]]).real
    for p in range(count):
        for q in range(p):
            curvature[parameters[q, 0], parameters[p, 0]] = curvature[parameters[p, 0], parameters[q, 0]]
