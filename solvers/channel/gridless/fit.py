"""The channel as a product of two hops, with its residual and its linearisation.

channel[f, m, n] = (Σₗ arrivalₗ[f, m] · departureₗ[f, n]) · (Σₖ userₖ[f, n])

The user's waves and the departures toward the base station live on the RIS, and the arrivals on the base station.
The array link is the case of one antenna and one hop that is fixed at 1.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.budget import tiles
from fresnelops.operators.jit import kernel
from fresnelops.operators.waves import BEARING, BEARINGS, CURVATURE, path_lengths

from .bundle import AMPLITUDE, DELAY, PHASE, Bundle
from .link import Link


@dataclass(eq=False)
class Fit:
    """Three bundles of waves, and the whitener (M × M) under which the squared residual counts in nats."""

    link: Link
    users: Bundle
    departures: Bundle
    arrivals: Bundle
    whitener: Array

    @property
    def bundles(self) -> tuple[Bundle, Bundle, Bundle]:
        return self.users, self.departures, self.arrivals

    def but(self, **changes: Any) -> Fit:
        """A copy with these fields changed."""
        fields = {name: getattr(self, name) for name in ("link", "users", "departures", "arrivals", "whitener")}
        return Fit(**fields | changes)

    def on(self, link: Link) -> Fit:
        """The same waves on another preparation of the measurement."""
        users, departures, arrivals = (bundle.but(link=link, geometry=bundle.geometry) for bundle in self.bundles)
        return Fit(link, users, departures, arrivals, self.whitener)

    def without(self, waves: ArrayLike) -> Fit:
        """Less these waves, which are numbered through the users and on through the hops."""
        kept = np.ones(self.waves, bool)
        kept[np.asarray(waves)] = False
        users, hops = np.split(kept, [len(self.users)])
        departures = self.departures[hops]
        departures.free[0] = False  # the first hop is the reference
        return self.but(users=self.users[users], departures=departures, arrivals=self.arrivals[hops])

    @property
    def waves(self) -> int:
        """User paths plus hops."""
        return len(self.users) + len(self.departures)

    @property
    def observations(self) -> int:
        """How many observations hold signal: those along the hops."""
        link = self.link
        return link.snapshots * max(min(len(self.departures), link.antennas), link.noise.rank)

    @cached_property
    def reweighed(self) -> Fit:
        """The same waves, with the whitener of their own residual."""
        if "_own_whitener" in self.__dict__:
            return self
        fit = self.but(whitener=self.link.noise.whitener(self.levels))
        fit.__dict__.update(
            received=self.received,
            residual=self.residual,
            levels=self.levels,
            incident=self.incident,
            _own_whitener=True,
        )
        return fit

    @cached_property
    def incident(self) -> Array:
        """The user's channel, F × N."""
        return self.users.values.sum(axis=0)

    @cached_property
    def beams(self) -> Array:
        """The arrivals as F × M × hops."""
        return self.arrivals.values.transpose(1, 2, 0)

    @property
    def reflected(self) -> Array:
        """What each hop carries, F × hops × N."""
        return (self.departures.values * self.incident).transpose(1, 0, 2)

    @property
    def channel(self) -> Array:
        """F × M × N."""
        return self.beams @ self.reflected

    @cached_property
    def received(self) -> Array:
        """What each hop delivers, F × hops × P."""
        return self.link.observe(self.reflected)

    @cached_property
    def residual(self) -> Array:
        """F × M × P."""
        return self.link.y - self.beams @ self.received

    @cached_property
    def white_residual(self) -> Array:
        return self.whitener @ self.residual

    @cached_property
    def levels(self) -> list[float]:
        return self.link.noise.levels(self.residual)

    @cached_property
    def excess(self) -> float:
        """By how many standard deviations the residual exceeds the noise."""
        return self.link.noise.excess(self.levels, self.unknowns)

    @cached_property
    def unknowns(self) -> float:
        """Complex degrees of freedom."""
        if not self.link.wideband:
            return len(self.free) / 2
        selective = self.users.selective.sum() + self.departures.selective.sum()
        return len(self.free) / 2 + selective * (self.link.subcarriers - 1.5)

    @cached_property
    def free(self) -> Array:
        """The indices of the moving parameters in the table of all waves × 8."""
        return np.flatnonzero(np.concatenate([bundle.free for bundle in self.bundles]))

    @cached_property
    def _geometry(self) -> Array:
        return np.concatenate([bundle.geometry for bundle in self.bundles])

    @cached_property
    def cost(self) -> float:
        """The negative log posterior in nats, up to a constant."""
        return energy(self.white_residual) + float((self._geometry**2 @ self.link.prior_weights).sum())

    @cached_property
    def jacobian(self) -> Jacobian:
        return Jacobian(self, self.incident)

    @cached_property
    def full_equations(self) -> tuple[Array, Array]:
        """The normal equations over all waves × 8 parameters; only the prior where the Jacobian has no column."""
        curvature, gradient = self.jacobian.normal_equations(self.whitener, self.white_residual)
        curvature.reshape(-1)[:: len(gradient) + 1].reshape(-1, 8)[:, :AMPLITUDE] += self.link.prior_weights
        gradient.reshape(-1, 8)[:, :AMPLITUDE] -= self.link.prior_weights * self._geometry
        return curvature, gradient

    @property
    def normal_equations(self) -> tuple[Array, Array]:
        curvature, gradient = self.full_equations
        return curvature.take(self.free, axis=0).take(self.free, axis=1), gradient[self.free]

    def moved(self, step: Array) -> Fit:
        table = np.zeros((len(self.users) + 2 * len(self.departures), 8))
        table.reshape(-1)[self.free] = step
        moved, start = [], 0
        for bundle in self.bundles:
            steps, start = table[start : start + len(bundle)], start + len(bundle)
            if bundle is self.users or self.link.cascade:
                geometry, gains = bundle.geometry.copy(), bundle.gains.copy()
                aperture, tied = bundle.aperture, not self.link.cascade
                period = np.inf if self.link.wideband else aperture.angle_period
                _advance(geometry, gains, steps, tied, period, aperture.diameter_m)
                bundle = bundle.but(geometry=geometry, gains=gains)
            moved.append(bundle)
        return Fit(self.link, *moved, self.whitener)  # type: ignore[call-arg]


def wavefront_columns(bundle: Bundle, optional_curvature: bool) -> Array:
    """The parameters of the wavefront that a bundle's Jacobian covers."""
    covered = bundle.free[:, :DELAY].any(axis=0)
    covered[CURVATURE] |= optional_curvature
    return np.flatnonzero(covered)


class Jacobian:
    """Every derivative of the channel is a sum of a few terms (row over the antennas) ⊗ (row over the elements).

    So JᴴJ is a sum of entries of the Hadamard product of two small Gram matrices, and J itself is never formed.
    """

    def __init__(self, fit: Fit, incident: Array) -> None:
        link = self.link = fit.link
        self.bundles, self.incident = fit.bundles, incident
        optional = False, link.cascade, link.cascade and link.antennas > 2
        self.columns = [wavefront_columns(*pair) for pair in zip(fit.bundles, optional, strict=True)]
        self.terms, self.parameters = _layout(
            len(fit.users), len(fit.departures), *(tuple(c.tolist()) for c in self.columns), link.cascade, link.wideband
        )
        flat = np.ones((1, link.subcarriers, link.antennas), complex)
        self.antenna_rows = _derivative_rows(fit.arrivals, self.columns[2], flat, slice(None), slice(None), complex)

    def element_rows(self, elements: slice | Array = slice(None)) -> Any:
        """The terms' rows over the elements, F × rows × N, in pieces of bounded size."""
        (users, departures, _), dtype = self.bundles, self.link.rough_dtype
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
    _multiply_rows(values, gradients, partners, rows)
    return rows


@lru_cache(maxsize=512)
def _layout(
    users: int, hops: int, of_user: tuple, of_departure: tuple, of_arrival: tuple, cascade: bool, wideband: bool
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
    for user in range(users):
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
def _multiply_rows(values: Array, gradients: Array, partners: Array, out: Array) -> None:
    columns = 1 + gradients.shape[1]
    for f in range(out.shape[0]):
        for wave in range(len(values)):
            for partner in range(len(partners)):
                first = wave * columns * len(partners) + partner
                a, b, product = values[wave, f], partners[partner, f], out[f, first]
                for n in range(len(a)):
                    product[n] = a[n] * b[n]
                for column in range(1, columns):
                    gradient, row = gradients[wave, column - 1], out[f, first + column * len(partners)]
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
            for t in range(len(terms)):
                gram[derivative, terms[t, 2]] += left_gram[f, left, terms[t, 0]] * right_gram[f, right, terms[t, 1]]
        for p in range(count):
            column = parameters[p, 0] % 8
            cycles = offsets_hz[f] if column == DELAY else cycles_per_m[f]
            factors[p] = 1 if column == AMPLITUDE else 1j if column == PHASE else -2j * np.pi * cycles
        for p in range(count):
            index, derivative, factor = parameters[p, 0], parameters[p, 1], np.conj(factors[p])
            gradient[index] += (factor * slope[derivative]).real
            for q in range(count):
                curvature[index, parameters[q, 0]] += (factor * factors[q] * gram[derivative, parameters[q, 1]]).real


@kernel
def _advance(geometry: Array, gains: Array, steps: Array, tied: bool, period: float, diameter_m: float) -> None:
    """Take a step. Where `tied`, a wave comes from where it tilts. No source may come nearer than the diameter."""
    for wave in range(len(gains)):
        row = geometry[wave]
        for column in range(AMPLITUDE):
            row[column] += steps[wave, column]
        gains[wave] *= complex(1 + steps[wave, AMPLITUDE], steps[wave, PHASE])
        if tied:
            for axis in range(2):
                if abs(row[axis]) > period / 2:
                    row[axis] -= period * np.rint(row[axis] / period)
                row[BEARING + axis] = row[axis]
        reach = np.sqrt(row[BEARING] ** 2 + row[BEARING + 1] ** 2)
        limit = np.sqrt(max(0.0, 1 - max(2e-4, abs(row[CURVATURE]) * diameter_m)))
        if reach > limit:
            row[BEARING] *= limit / reach
            row[BEARING + 1] *= limit / reach
