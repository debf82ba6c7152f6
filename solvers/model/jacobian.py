"""The derivatives of the channel by a model's free parameters, as normal equations."""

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
from .paths import PARAMETERS, PathSet


class Terms(NamedTuple):
    """Which derivatives a Jacobian has. Parameters whose derivatives differ by a factor share one."""

    moving: list[range]  # for each block, the paths that have rows
    columns: list[Array]  # for each block, the parameters of the wavefront that have rows
    terms: Array  # (antenna row, pilot row, derivative), in the order of the derivatives
    parameters: Array  # 3 × free parameters: each one's derivative, path and column


class Jacobian:
    """Every derivative of the channel is a sum of a few terms (row over the antennas) ⊗ (row over the elements).

    So JᴴJ is a sum of entries of the Hadamard product of two small Gram matrices, and J itself is never formed. A new
    kind of unknown needs only its rows, its `Terms` and its `scales`. The BS paths carry `incident`.
    """

    def __init__(self, model: ChannelModel, incident: Array) -> None:
        (user_paths, departures, arrivals), band = model.blocks, model.band
        self.terms = _terms(user_paths.free.tobytes(), departures.free.tobytes(), arrivals.free.tobytes())
        self.antenna_columns, self.scales = model.beams, band.scales[self.terms.parameters[2]]
        if len(columns := self.terms.columns[2]):
            flat = np.ones((1, *arrivals.responses.shape[1:]), complex)
            self.antenna_columns = _rows(arrivals, arrivals.values, flat, columns, complex).mT
        space, centre = user_paths.space, len(incident) // 2
        if band.width_hz and space.point_sources and band.squints * band.squint_beamwidths(space.aperture) < 0.2:
            # The central subcarrier's rows, turned by each path's delay, stand for the others'. The residual stays
            # exact, so the slight squint that this leaves out costs a fraction of a percent in variance.
            turns = np.exp(user_paths.geometry[:, DELAY, None] * (band.scales[DELAY] - band.scales[DELAY, centre]))
            self.scales *= (user_paths.gains[:, None] * user_paths.spectra * turns)[self.terms.parameters[1]]
            central = user_paths.responses[:, centre, None] * user_paths.visibility[:, None]
            self.sides = [(user_paths, central, departures.values[:, :1])]
        else:
            self.sides = [(user_paths, user_paths.values, departures.values)]
            self.sides.append((departures, departures.values, incident[None]))

    def element_rows(self, elements: slice | Array = slice(None)) -> Iterator[Array]:
        """The terms' rows over the elements, F (or 1) × rows × N, in single precision and in pieces of bounded size."""
        for (paths, values, partners), moving, columns in zip(self.sides, *self.terms[:2], strict=False):
            for tile in tiles(moving.stop, partners.size * (1 + len(columns)), BATCH_ENTRIES, start=moving.start):
                yield _rows(paths, values, partners, columns, np.complex64, tile, elements)

    def contract(self, antenna_columns: Array, rows: Array, matched: Array) -> tuple[Array, Array]:
        """Re JᴴJ and Re Jᴴr, from the two kinds of factor and the match of each pair of them with r."""
        grams = antenna_columns.conj().mT @ antenna_columns, rows.conj() @ rows.mT
        return _accumulate(*grams, matched, self.terms.terms, self.terms.parameters[0], self.scales)


def _rows(paths: PathSet, values: Array, partners: Array, columns: Array, dtype: Any, *which: Any) -> Array:
    """F × (paths · (1 + columns) · partners) × N: a path, then it times each path-length gradient, times a partner."""
    tile, elements = which or (slice(None), slice(None))
    gradients = path_lengths(paths.space.aperture, paths.geometry[tile, :DELAY], columns, elements=elements)[1]
    values, partners = np.ascontiguousarray(values[tile, :, elements]), np.ascontiguousarray(partners[:, :, elements])
    rows = np.empty((values.shape[1], len(values) * (1 + len(columns)) * len(partners), values.shape[2]), dtype)
    cuts = shares(rows.shape[2], len(rows) * rows.shape[1])
    threaded_map(lambda cut: _multiply_rows(values, gradients, partners, cut.start, cut.stop, rows), cuts)
    return rows


@lru_cache(maxsize=512)
def _terms(*packed_free: bytes) -> Terms:
    free = [np.frombuffer(packed, bool).reshape(-1, PARAMETERS) for packed in packed_free]
    columns = [np.flatnonzero(each[:, :DELAY].any(axis=0)) for each in free]
    users, hops, held = len(free[0]), len(free[1]), int(np.append(free[0].any(axis=1), True).argmax())
    per_user, per_departure, per_arrival = (1 + len(each) for each in columns)
    terms: list[tuple[int, int, int]] = []
    derivatives: dict[tuple[int, int, int], int] = {}
    parameters = []
    for block, table in enumerate(free):
        for path, column in np.argwhere(table).tolist():
            offset = 0 if column >= DELAY else 1 + columns[block].tolist().index(column)
            if (block, path, offset) not in derivatives:
                own = derivatives[block, path, offset] = len(derivatives)
                if block:
                    row = (users - held) * per_user * hops + path * per_departure + offset * (block == 1)
                    terms.append((path * per_arrival + offset * (block == 2), row, own))
                else:
                    first = ((path - held) * per_user + offset) * hops
                    terms.extend((partner * per_arrival, first + partner, own) for partner in range(hops))
            parameters.append((derivatives[block, path, offset], path, column))
    moving = [range(held, users), range(hops if free[1].any() or free[2].any() else 0)]
    return Terms(moving, columns, np.array(terms, np.intp), np.array(parameters, np.intp).T.copy())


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
def _accumulate(lefts: Array, rights: Array, matched: Array, terms: Array, derivative_of: Array, scales: Array) -> Any:
    count, hessian, gradient = terms[-1, 2] + 1, np.zeros((len(scales), len(scales))), np.zeros(len(scales))
    for f in range(len(lefts)):
        gram, slope = np.zeros((count, count), np.complex128), np.zeros(count, np.complex128)
        for s in range(len(terms)):
            left, right, derivative = terms[s, 0], terms[s, 1], terms[s, 2]
            slope[derivative] += matched[f, left, right]
            of_left, of_right, row = lefts[f, left], rights[f % len(rights), right], gram[derivative]
            for t in range(len(terms)):
                if terms[t, 2] > derivative:  # one triangle is enough
                    break
                row[terms[t, 2]] += of_left[terms[t, 0]] * of_right[terms[t, 1]]
        for p, own in enumerate(derivative_of):
            gradient[p] += (np.conj(scales[p, f]) * slope[own]).real
            for q in range(p + 1):
                other = derivative_of[q]
                product = gram[own, other] if other <= own else np.conj(gram[other, own])
                hessian[q, p] = hessian[p, q] = hessian[p, q] + (np.conj(scales[p, f]) * scales[q, f] * product).real
    return hessian, gradient
