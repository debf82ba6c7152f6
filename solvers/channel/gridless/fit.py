"""The channel as a product of two hops, with its residual and the step that lowers it.

channel[f, m, n] = (Σₗ arrivalₗ[f, m] · departureₗ[f, n]) · (Σₖ userₖ[f, n])

The user's waves and the departures toward the base station live on the RIS, and the arrivals on the base station.
The array link is the case of one antenna and one hop that is fixed at 1.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.jit import kernel

from .bundle import Bundle
from .jacobian import Jacobian
from .link import Link
from .memo import derived

_UNWEIGHED = {"incident", "beams", "received", "residual", "levels", "free", "_prior"}


@dataclass(eq=False)
class Fit:
    """Three bundles of waves, and the whitener (M × M) under which the squared residual counts in nats."""

    link: Link
    users: Bundle
    departures: Bundle
    arrivals: Bundle
    whitener: Array
    self_weighed = False
    at_rest = False  # no visible region, spectrum or bearing was found worth changing

    @property
    def bundles(self) -> tuple[Bundle, Bundle, Bundle]:
        return self.users, self.departures, self.arrivals

    def but(
        self,
        users: Bundle | None = None,
        departures: Bundle | None = None,
        arrivals: Bundle | None = None,
        whitener: Array | None = None,
    ) -> Fit:
        """A copy with these fields changed."""
        return Fit(
            self.link,
            self.users if users is None else users,
            self.departures if departures is None else departures,
            self.arrivals if arrivals is None else arrivals,
            self.whitener if whitener is None else whitener,
        )

    def on(self, link: Link) -> Fit:
        """The same waves on another preparation of the measurement."""
        users, departures, arrivals = (bundle.on(link) for bundle in self.bundles)
        return Fit(link, users, departures, arrivals, self.whitener)

    def without(self, waves: ArrayLike) -> Fit:
        """Less these waves, which are numbered through the users and on through the hops."""
        kept = np.ones(self.waves, bool)
        kept[np.asarray(waves)] = False
        users, hops = np.split(kept, [len(self.users)])
        departures = self.departures[hops]
        departures.free[0] = False  # the first hop is the reference
        return self.but(users=self.users[users], departures=departures, arrivals=self.arrivals[hops])

    @derived
    def waves(self) -> int:
        """User paths plus hops."""
        return len(self.users) + len(self.departures)

    @derived
    def observations(self) -> int:
        """How many observations hold signal: those along the hops."""
        link = self.link
        return link.snapshots * max(min(len(self.departures), link.antennas), link.noise.rank)

    def reweighed(self) -> Fit:
        """The same waves, with the whitener of their own residual."""
        if self.self_weighed:
            return self
        fit = self.but(whitener=self.link.noise.whitener(self.levels))
        known = vars(self)
        vars(fit).update({name: known[name] for name in _UNWEIGHED & known.keys()}, self_weighed=True)
        return fit

    @derived
    def incident(self) -> Array:
        """The user's channel, F × N."""
        return self.users.total()

    @derived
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

    @derived
    def received(self) -> Array:
        """What each hop delivers, F × hops × P."""
        return self.link.observe(self.reflected)

    @derived
    def residual(self) -> Array:
        """F × M × P."""
        return self.link.y - self.beams @ self.received

    @derived
    def white_residual(self) -> Array:
        return self.whitener @ self.residual

    @derived
    def levels(self) -> list[float]:
        return self.link.noise.levels(self.residual)

    @derived
    def excess(self) -> float:
        """By how many standard deviations the residual exceeds the noise."""
        return self.link.noise.excess(self.levels, self.unknowns)

    @derived
    def unknowns(self) -> float:
        """Complex degrees of freedom."""
        spectra = np.count_nonzero(self.selective) * (self.link.subcarriers - 1) if self.link.wideband else 0
        return len(self.free) / 2 + spectra

    @derived
    def selective(self) -> Array:
        """Which user paths, then which hops, have a gain of their own on each subcarrier."""
        return np.concatenate([self.users.selective, self.departures.selective])

    @derived
    def free(self) -> Array:
        """The indices of the moving parameters in the table of all waves × 8."""
        return np.concatenate([bundle.free for bundle in self.bundles], axis=None).nonzero()[0]

    @derived
    def _prior(self) -> tuple[float, Array, Array]:
        """Its nats, and its shares of the normal equations' diagonal and right side."""
        stiffness, pull = np.zeros((2, 8 * (len(self.users) + 2 * len(self.departures))))
        geometries = self.users.geometry, self.departures.geometry, self.arrivals.geometry
        return (
            _prior_nats(np.concatenate(geometries), len(self.users), self.link.prior_weights, stiffness, pull),
            stiffness,
            pull,
        )

    @derived
    def cost(self) -> float:
        """The negative log posterior in nats, up to a constant."""
        return energy(self.white_residual) + self._prior[0]

    @derived
    def jacobian(self) -> Jacobian:
        return Jacobian(*self.bundles, self.incident)

    @derived
    def full_equations(self) -> tuple[Array, Array]:
        """The normal equations over all waves × 8 parameters; only the prior where the Jacobian has no column."""
        curvature, gradient = self.jacobian.normal_equations(self.whitener, self.white_residual)
        _, stiffness, pull = self._prior
        curvature.reshape(-1)[:: len(gradient) + 1] += stiffness
        gradient += pull
        return curvature, gradient

    @derived
    def normal_equations(self) -> tuple[Array, Array]:
        curvature, gradient = self.full_equations
        return curvature.take(self.free, axis=0).take(self.free, axis=1), gradient[self.free]

    def moved(self, step: Array) -> Fit:
        table = np.zeros((len(self.users) + 2 * len(self.departures), 8))
        table.reshape(-1)[self.free] = step
        of_users, of_departures, of_arrivals = (
            table[: len(self.users)],
            table[len(self.users) : self.waves],
            table[self.waves :],
        )
        if not self.link.cascade:
            return self.but(users=self.users.moved(of_users))
        hops = self.departures.moved(of_departures), self.arrivals.moved(of_arrivals)
        return Fit(self.link, self.users.moved(of_users), *hops, self.whitener)


@kernel
def _prior_nats(geometry: Array, users: int, weights: Array, stiffness: Array, pull: Array) -> float:
    nats = 0.0
    for wave in range(len(geometry)):
        for column in range(geometry.shape[1]):
            value = geometry[wave, column]
            weight = weights[int(wave < users and value < 0), column]
            stiffness[8 * wave + column], pull[8 * wave + column] = weight, -weight * value
            nats += weight * value**2
    return nats
