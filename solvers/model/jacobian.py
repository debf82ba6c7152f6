"""The derivatives of the channel by a model's free parameters, as normal equations."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import BATCH_ENTRIES, tiles
from fresnelops.operators.jit import kernel
from fresnelops.operators.waves import DELAY, gradient_products

from .channel import ChannelModel
from .paths import PARAMETERS
from .pilots import SINGLE


class Terms(NamedTuple):
    """The structure of a Jacobian. Parameters whose derivatives differ only by a factor share one derivative."""

    moving: list[range]  # for each block, the paths that have rows
    columns: list[Array]  # for each block, the parameters of the wavefront that have rows
    terms: Array  # (antenna row, pilot row, derivative), in the order of the derivatives
    parameters: Array  # 3 × free parameters: each one's derivative, path and column


class Jacobian:
    """The Jacobian J of the channel, in factored form. `incident` is the user's channel, F × N.

    Every derivative is a sum of a few terms (row over the antennas) ⊗ (row over the elements). JᴴJ is therefore a sum
    of entries of the Hadamard product of two small Gram matrices, and J is never formed. A new kind of unknown needs
    only its rows, its `Terms` and its `scales`.
    """

    def __init__(self, model: ChannelModel, incident: Array) -> None:
        (user_paths, departures, arrivals), band = model.blocks, model.band
        self.terms = _terms(user_paths.free.tobytes(), departures.free.tobytes(), arrivals.free.tobytes())
        self.antenna_columns = _antenna_columns(model, self.terms.columns[2])
        space, centre = user_paths.space, len(incident) // 2
        narrow = bool(
            band.width_hz and space.point_sources and band.squints * band.squint_beamwidths(space.aperture) < 0.2
        )
        turning = user_paths.geometry, user_paths.gains, user_paths.spectra
        self.scales = _scales(band.scales, self.terms.parameters, narrow, *turning)
        if narrow:
            # Use the central subcarrier's rows for all subcarriers, rotated by each path's delay. The residual stays
            # exact, so neglecting this slight squint raises the variance by a fraction of a percent.
            central = np.ascontiguousarray(user_paths.responses[:, centre] * user_paths.visibility)[:, None]
            self.sides = [(user_paths, central, np.ascontiguousarray(departures.values[:, :1]))]
        else:
            leaving = departures.values
            self.sides = [(user_paths, user_paths.values, leaving), (departures, leaving, incident[None])]

    def element_rows(self, elements: slice | Array | None = None) -> Iterator[Array]:
        """The terms' rows over the elements, F (or 1) × rows × N, in single precision and in pieces of bounded size."""
        for (paths, values, partners), moving, columns in zip(self.sides, *self.terms[:2], strict=False):
            for tile in tiles(moving.stop, partners.size * (1 + len(columns)), BATCH_ENTRIES, start=moving.start):
                aperture, waves, by = paths.space.aperture, paths.geometry[tile], paths.space.gradient_columns(columns)
                yield gradient_products(aperture, waves, by, values[tile], partners, SINGLE, elements)

    def contract(self, antenna_gram: Array, rows: Array) -> Array:
        """Re JᴴJ, from the Gram matrix of the `antenna_columns` on each subcarrier, and the terms' rows."""
        return _hessian(antenna_gram, rows.conj() @ rows.mT, self.terms.terms, self.terms.parameters[0], self.scales)

    def match(self, residual: Array, rows: Array) -> Array:
        """Re Jᴴr, for a residual of F × M × the length of the rows."""
        combined = self.antenna_columns.conj().mT @ residual
        return _gradient(combined, rows, self.terms.terms, self.terms.parameters[0], self.scales)

    def match_each(self, values: Array, rows: Array) -> Array:
        """The terms of `match` before they are summed along the rows: row length × parameters."""
        combined, (left, right, derivative) = self.antenna_columns.conj().mT @ values, self.terms.terms.T
        firsts, matches = np.flatnonzero(np.diff(derivative, prepend=-1)), np.zeros((len(self.scales), rows.shape[2]))
        for f, scales in enumerate(self.scales.T):
            slopes = np.add.reduceat(combined[f, left] * rows[f % len(rows), right].conj(), firsts)
            matches += (scales.conj()[:, None] * slopes[self.terms.parameters[0]]).real
        return matches.T

    def match_returned(self, returned: Array) -> Array:
        """Re Jᴴr, from the back-projected residual along each of the `antenna_columns`. It overwrites `returned`."""
        conjugate = np.conj(returned, out=returned).mT
        matches = np.concatenate([rows @ conjugate for rows in self.element_rows()], axis=1, dtype=complex)
        units = np.tile(np.eye(returned.shape[1], dtype=complex), (len(returned), 1, 1))
        return _gradient(units, matches, self.terms.terms, self.terms.parameters[0], self.scales)


def _antenna_columns(model: ChannelModel, columns: Array) -> Array:
    """F × M × (BS paths · (1 + columns)): each beam, followed by its product with each path-length gradient."""
    if not len(columns):
        return model.beams
    arrivals, columns = model.arrivals, model.arrivals.space.gradient_columns(columns)
    flat = np.ones((1, *arrivals.responses.shape[1:]), complex)
    rows = gradient_products(arrivals.space.aperture, arrivals.geometry, columns, arrivals.values, flat, complex)
    return np.ascontiguousarray(rows.mT)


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
def _scales(by_column: Array, parameters: Array, turned: bool, geometry: Array, gains: Array, spectra: Array) -> Array:
    """The factor on each derivative, parameters × F.

    If `turned`, it includes each user path's gain and its phase relative to the central subcarrier.
    """
    subcarriers, by_delay = by_column.shape[1], by_column[DELAY]
    scales = np.empty((parameters.shape[1], subcarriers), np.complex128)
    for f in range(subcarriers):
        last, turn = -1, 1 + 0j
        for p in range(len(scales)):
            path = parameters[1, p]
            if turned and path != last:
                phase = geometry[path, DELAY] * (by_delay[f] - by_delay[subcarriers // 2]).imag
                last, turn = path, gains[path] * spectra[path, f] * complex(np.cos(phase), np.sin(phase))
            scales[p, f] = by_column[parameters[2, p], f] * turn
    return scales


@kernel
def _hessian(lefts: Array, rights: Array, terms: Array, derivative_of: Array, scales: Array) -> Array:
    count, hessian = terms[-1, 2] + 1, np.zeros((len(scales), len(scales)))
    for f in range(len(lefts)):
        gram = np.zeros((count, count), np.complex128)
        for s in range(len(terms)):
            derivative = terms[s, 2]
            of_left, of_right, row = lefts[f, terms[s, 0]], rights[f % len(rights), terms[s, 1]], gram[derivative]
            for t in range(len(terms)):
                if terms[t, 2] > derivative:  # one triangle is enough
                    break
                row[terms[t, 2]] += of_left[terms[t, 0]] * of_right[terms[t, 1]]
        for p, own in enumerate(derivative_of):
            for q in range(p + 1):
                other = derivative_of[q]
                product = gram[own, other] if other <= own else np.conj(gram[other, own])
                hessian[q, p] = hessian[p, q] = hessian[p, q] + (np.conj(scales[p, f]) * scales[q, f] * product).real
    return hessian


@kernel
def _gradient(combined: Array, rows: Array, terms: Array, derivative_of: Array, scales: Array) -> Array:
    gradient = np.zeros(len(scales))
    for f in range(len(combined)):
        slopes = np.zeros(terms[-1, 2] + 1, np.complex128)
        for s in range(len(terms)):
            left, right, match = combined[f, terms[s, 0]], rows[f % len(rows), terms[s, 1]], 0j
            for n in range(len(left)):
                match += left[n] * np.conj(right[n])
            slopes[terms[s, 2]] += match
        for p, own in enumerate(derivative_of):
            gradient[p] += (np.conj(scales[p, f]) * slopes[own]).real
    return gradient
