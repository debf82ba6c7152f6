"""The derivatives of the channel by a model's free parameters, as normal equations."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import BATCH_ENTRIES, tiles
from fresnelops.operators.jit import kernel
from fresnelops.operators.threads import shares, threaded_map
from fresnelops.operators.waves import DELAY, path_lengths

from .channel import ChannelModel
from .paths import AMPLITUDE, PARAMETERS, PathSet


class Terms(NamedTuple):
    """Which derivatives a Jacobian has. Parameters whose derivatives differ by a factor share one."""

    moving: list[slice]  # for each block, the paths that have rows
    columns: list[Array]  # for each block, the parameters of the wavefront that have rows
    terms: Array  # (antenna row, pilot row, derivative), in the order of the derivatives
    derivative_of: Array  # for each free parameter
    path_of: Array
    column_of: Array


class Jacobian:
    """Every derivative of the channel is a sum of a few terms (row over the antennas) ⊗ (row over the elements).

    So JᴴJ is a sum of entries of the Hadamard product of two small Gram matrices, and J itself is never formed. A new
    kind of unknown needs only its rows, its `Terms` and its `scales`. The BS paths carry `incident`.
    """

    def __init__(self, model: ChannelModel, incident: Array) -> None:
        self.model, self.incident = model, incident
        user_paths, departures, arrivals = model.blocks
        self.terms = _terms(user_paths.free.tobytes(), departures.free.tobytes(), arrivals.free.tobytes())
        self.antenna_columns = model.beams
        if len(columns := self.terms.columns[2]):
            flat = np.ones((1, *arrivals.responses.shape[1:]), complex)
            gradients = _gradients(arrivals, slice(None), columns, slice(None))
            self.antenna_columns = _rows(arrivals.values, gradients, flat, complex).mT
        self.scales = model.band.derivative_scales[self.terms.column_of]
        if user_paths.space.shares_derivatives:
            offsets_hz = model.band.offsets_hz
            turns = np.exp(
                user_paths.geometry[:, DELAY, None] * (2j * np.pi * (offsets_hz[len(offsets_hz) // 2] - offsets_hz))
            )
            self.scales *= (user_paths.gains[:, None] * user_paths.spectra * turns)[self.terms.path_of]

    def element_rows(self, elements: slice | Array = slice(None)) -> Iterator[Array]:
        """The terms' rows over the elements, F (or 1) × rows × N, in single precision and in pieces of bounded size."""
        user_paths, departures, _ = self.model.blocks
        if user_paths.space.shares_derivatives:
            central = user_paths.responses[:, len(self.incident) // 2, None] * user_paths.visibility[:, None]
            sides = [(user_paths, central, departures.values[:, :1])]
        else:
            sides = [
                (user_paths, user_paths.values, departures.values),
                (departures, departures.values, self.incident[None]),
            ]
        for (paths, values, partners), moving, columns in zip(
            sides, self.terms.moving, self.terms.columns, strict=False
        ):
            for tile in tiles(moving.stop, partners.size * (1 + len(columns)), BATCH_ENTRIES, start=moving.start):
                gradients = _gradients(paths, tile, columns, elements)
                yield _rows(values[tile, :, elements], gradients, partners[:, :, elements], np.complex64)

    def channel_gram(self, sample: Array) -> Array:
        """Re JᴴJ of the channel itself, measured on a sample of the elements."""
        count = self.incident.shape[1]
        rows = np.concatenate(
            list(self.element_rows(sample if len(sample) < count else slice(None))), axis=1, dtype=complex
        )
        nothing = np.zeros((len(self.incident), self.antenna_columns.shape[2], rows.shape[1]), complex)
        return self.contract(self.antenna_columns, rows, nothing)[0] * (count / len(sample))

    def contract(self, antenna_columns: Array, rows: Array, matched: Array) -> tuple[Array, Array]:
        """Re JᴴJ and Re Jᴴr, from the two kinds of factor and the match of each pair of them with r."""
        hessian, gradient = np.zeros((len(self.scales), len(self.scales))), np.zeros(len(self.scales))
        grams = antenna_columns.conj().mT @ antenna_columns, rows.conj() @ rows.mT
        _accumulate(*grams, matched, self.terms.terms, self.terms.derivative_of, self.scales, hessian, gradient)
        return hessian, gradient


def _gradients(paths: PathSet, tile: slice, columns: Array, elements: slice | Array) -> Array:
    return path_lengths(paths.space.aperture, paths.geometry[tile, :DELAY], columns, elements=elements)[1]


def _rows(values: Array, gradients: Array, partners: Array, dtype: Any) -> Array:
    """F × (paths · (1 + columns) · partners) × N: a path, then it times each path-length gradient, times a partner."""
    values, partners = np.ascontiguousarray(values), np.ascontiguousarray(partners)
    paths, subcarriers, elements = values.shape
    rows = np.empty((subcarriers, paths * (1 + gradients.shape[1]) * len(partners), elements), dtype)
    cuts = shares(elements, subcarriers * rows.shape[1])
    threaded_map(lambda cut: _multiply_rows(values, gradients, partners, cut.start, cut.stop, rows), cuts)
    return rows


@lru_cache(maxsize=512)
def _terms(*packed_free: bytes) -> Terms:
    free = [np.frombuffer(packed, bool).reshape(-1, PARAMETERS) for packed in packed_free]
    columns = [np.flatnonzero(each[:, :DELAY].any(axis=0)) for each in free]
    users, bs_paths = len(free[0]), len(free[1])
    held = int(np.append(free[0].any(axis=1), True).argmax())
    moving = [slice(held, users), slice(0, bs_paths if free[1].any() or free[2].any() else 0)]
    per_user, per_departure, per_arrival = (1 + len(each) for each in columns)
    first_departure = (users - held) * per_user * bs_paths

    def rows(block: int, path: int, offset: int) -> list[tuple[int, int]]:
        if block == 0:
            first = ((path - held) * per_user + offset) * bs_paths
            return [(partner * per_arrival, first + partner) for partner in range(bs_paths)]
        return [
            (path * per_arrival + offset * (block == 2), first_departure + path * per_departure + offset * (block == 1))
        ]

    terms: list[tuple[int, int, int]] = []
    derivatives: dict[tuple[int, int, int], int] = {}
    parameters = []
    for block, table in enumerate(free):
        for path, column in np.argwhere(table).tolist():
            key = (
                block,
                path,
                0 if column >= AMPLITUDE or column == DELAY else 1 + columns[block].tolist().index(column),
            )
            if key not in derivatives:
                derivatives[key] = len(derivatives)
                terms.extend((*pair, derivatives[key]) for pair in rows(*key))
            parameters.append((derivatives[key], path, column))
    derivative_of, path_of, column_of = np.array(parameters, np.intp).reshape(-1, 3).T.copy()
    return Terms(moving, columns, np.array(terms, np.intp).reshape(-1, 3), derivative_of, path_of, column_of)


@kernel
def _multiply_rows(values: Array, gradients: Array, partners: Array, start: int, stop: int, out: Array) -> None:
    columns = 1 + gradients.shape[1]
    for f in range(out.shape[0]):
        for path in range(len(values)):
            for partner in range(len(partners)):
                first = path * columns * len(partners) + partner
                a, b, product = values[path, f, start:stop], partners[partner, f, start:stop], out[f, first, start:stop]
                for n in range(len(a)):
                    product[n] = a[n] * b[n]
                for column in range(1, columns):
                    gradient = gradients[path, column - 1, start:stop]
                    row = out[f, first + column * len(partners), start:stop]
                    for n in range(len(a)):
                        row[n] = complex(product[n].real * gradient[n], product[n].imag * gradient[n])


@kernel
def _accumulate(
    left_gram: Array,
    right_gram: Array,
    matched: Array,
    terms: Array,
    derivative_of: Array,
    scales: Array,
    hessian: Array,
    gradient: Array,
) -> None:
    count = terms[-1, 2] + 1
    for f in range(len(left_gram)):
        gram, slope = np.zeros((count, count), np.complex128), np.zeros(count, np.complex128)
        for s in range(len(terms)):
            left, right, derivative = terms[s, 0], terms[s, 1], terms[s, 2]
            slope[derivative] += matched[f, left, right]
            of_left, of_right, row = left_gram[f, left], right_gram[f % len(right_gram), right], gram[derivative]
            for t in range(len(terms)):
                if terms[t, 2] > derivative:  # one triangle is enough
                    break
                row[terms[t, 2]] += of_left[terms[t, 0]] * of_right[terms[t, 1]]
        for p in range(len(scales)):
            own, factor = derivative_of[p], np.conj(scales[p, f])
            gradient[p] += (factor * slope[own]).real
            for q in range(p + 1):
                other = derivative_of[q]
                product = gram[own, other] if other <= own else np.conj(gram[other, own])
                hessian[p, q] += (factor * scales[q, f] * product).real
    for p in range(len(scales)):
        for q in range(p):
            hessian[q, p] = hessian[p, q]
