"""Gradual shadows: every path gets a smooth amplitude, and the weaker paths that then stand out are added.

The variances are learned path by path and place by place, so a path that needs no shadow loses it. On a cascade the
two hops' amplitudes multiply, and take turns.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array, energy

from ..descent import levenberg_marquardt
from .amplitudes import COARSE_BUMPS, Amplitudes, bumps_on
from .evidence import hop_nats, path_nats
from .fit import Fit
from .remainder import Remainder
from .search import propose_hop, propose_user

_MOST_ITERATIONS = 16
_PROBES = 6
_DISCOUNT_NATS = 3.5  # a weak path joins for less here, because its gain is shrunk if it is a chance match
_MOST_PRODUCTS, _MOST_ENTRIES = 1 << 31, 1 << 24  # to observe one path's bumps, and to store them


class Shaded(NamedTuple):
    """A fit whose visibilities are complex amplitudes, the nats that rank it, and its posterior's squared error."""

    fit: Fit
    remainder: Remainder
    evidence: float
    error: float


def shade(fit: Fit, most_bumps: int = 1000, rounds: int = 0) -> Shaded:
    """With `most_bumps` = 1 only the gains are free, which ranks the hard fit on the same scale.

    With `rounds`, it stops after that many updates, and is good for its evidence alone.
    """
    link, shadows, elements = fit.link, most_bumps > 1, fit.link.aperture.elements
    remainder = Remainder(link, _directions(fit), link.noise.variance(fit.levels, fit.unknowns))
    remainder.learn(fit.residual / np.sqrt(1 + shadows))  # the bumps will explain some of it
    affordable = min(_MOST_PRODUCTS // link.y[:, : len(remainder.directions)].size, _MOST_ENTRIES) // elements
    bumps = bumps_on(link.aperture, min(max(affordable, COARSE_BUMPS), most_bumps))
    fit = fit.but(departures=fit.departures.but(visibility=np.ones((len(fit.departures), elements))))
    users = Amplitudes(fit, "users", bumps, remainder)
    hops = [Amplitudes(fit, "departures", bumps, remainder)] if link.cascade else []

    # Paths join from the second iteration on. The last two only settle, and begin once none has joined for a while.
    last = (5 if link.cascade else 6) if shadows else 1
    for iteration in range(rounds or _MOST_ITERATIONS):
        waves = fit.waves
        for amplitudes in (*hops, users):
            fit = amplitudes.update(fit, _PROBES * (shadows and iteration == last))
            spent = sum((each.spent for each in hops), users.spent)
            remainder.learn(fit.residual, spent)
            if 1 <= iteration < last - 1 and not rounds:
                fit = _with_weaker_paths(fit, amplitudes, spent)
        if iteration == last:
            break
        if fit.waves > waves and not link.cascade:
            last = max(last, min(iteration + 5, _MOST_ITERATIONS - 1))
    model_nats = (path_nats(link) - _DISCOUNT_NATS) * fit.waves + fit.users.outline_nats.sum()
    evidence = users.evidence - model_nats - sum(each.occam_nats for each in hops)
    return Shaded(fit, remainder, evidence, sum((each.error for each in hops), users.error))


def _with_weaker_paths(fit: Fit, amplitudes: Amplitudes, spent: Array) -> Fit:
    link, remainder, of_hops = fit.link, amplitudes.remainder, amplitudes.side == "departures"
    # What is left in a direction is less than its variance, by the share that the weights have absorbed.
    left = remainder.variances.mean(axis=1) * np.maximum(1 - spent / link.snapshots, 0.05)
    for _ in range(3):
        fit = fit.reweighed() if of_hops else fit.but(whitener=remainder.directions / np.sqrt(left)[:, None])
        proposal = propose_hop(fit) if of_hops else propose_user(fit, masks=False)
        if proposal.margin < -_DISCOUNT_NATS - 2:
            break
        grown = _refined(proposal.fit, 2, newest_user=not of_hops, newest_hop=of_hops)
        if fit.cost - grown.cost < (hop_nats if of_hops else path_nats)(link) - _DISCOUNT_NATS:
            break
        fit = grown
        amplitudes.admit_newest(fit)
    return _refined(fit.reweighed(), 1) if of_hops else fit


def _refined(fit: Fit, steps: int, newest_user: bool = False, newest_hop: bool = False) -> Fit:
    """After descent on the newest user path alone, or else on the arrivals, with or without the newest hop."""
    users, departures, arrivals = fit.bundles
    held = fit.but(
        users=users.but(free=users.free & newest_user & _last(len(users))),
        departures=departures.but(free=departures.free & newest_hop & _last(len(departures))),
        arrivals=arrivals.but(free=arrivals.free & (not newest_user)),
    )
    moved = levenberg_marquardt(held, steps, 0.3)
    return moved.but(
        users=moved.users.but(free=users.free),
        departures=moved.departures.but(free=departures.free),
        arrivals=moved.arrivals.but(free=arrivals.free),
    )


def _last(count: int) -> Array:
    return np.arange(count)[:, None] == count - 1


def _directions(fit: Fit) -> Array:
    """Orthonormal rows over the antennas: the signal's principal directions, and any hop that they miss."""
    link = fit.link
    rows = link.noise.rotation[: link.noise.rank]
    for beam in fit.beams[link.subcarriers // 2].conj().T / np.sqrt(link.antennas):
        missed = beam - (beam @ rows.conj().T) @ rows
        if energy(missed) > 0.3:
            rows = np.vstack([rows, missed / np.linalg.norm(missed)])
    return rows
