"""`estimate_jointly`: several measurements of one installation."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from fresnelops.operators.threads import own_threads

from .joint.first_hops import first_hops
from .joint.hop import Hop
from .joint.learning import learn_hop
from .joint.site import Site, difference
from .joint.user import User
from .measurement import Measurement
from .methods import estimate
from .progress import note, showing
from .result import Estimate
from .states import reduced, states_vary
from .tracking import estimate_snapshots

_estimate = partial(estimate, progress=False)


@dataclass(frozen=True, eq=False)
class JointEstimate:
    """One of the `estimates` for each measurement, in their order, and the `site` that several users share."""

    estimates: list[Estimate]
    site: Site | None


def estimate_jointly(
    measurements: Iterable[Measurement], *, same_user: bool = False, progress: bool = True
) -> JointEstimate:
    """Estimate the channels of several users of one installation: channel[k] = hop · field[k], with one hop for all.

    The measurements share their link, layout and subcarriers. Each has pilots, a pilot count and noise of its own.
    A user who does not fit the hop keeps the estimate that `estimate` gives. Time and memory are linear in their
    number: each costs about two estimates and up to ten short searches.

    With `same_user`, they are snapshots or antennas of one user, which share their paths and have gains of their own.
    There is then no `site`.
    """
    measurements = _checked(measurements)
    with showing("estimate_jointly") if progress else nullcontext(), own_threads():
        if same_user:
            return JointEstimate(estimate_snapshots(measurements), None)
        users = []
        for number, measurement in enumerate(measurements):
            note(f"user {number + 1} of {len(measurements)} alone")
            users.append(User(*reduced(_estimate, measurement)[:2]))
        if not (heard := [user for user in users if user.energy]):
            raise ValueError("every measurement is all zeros, so they show no site")
        hop, error = learn_hop(heard, first_hops(heard))
        site, estimates = Site.of(measurements[0], hop.cube, error), []
        hop = Hop(site.hop)
        for number, (measurement, user) in enumerate(zip(measurements, users, strict=True)):
            note(f"user {number + 1} of {len(measurements)} behind the hop")
            own = _estimate(measurement, prior=site) if states_vary(measurement) else None
            estimates.append(own or user.estimate(hop, error, _estimate))
    return JointEstimate(estimates, site)


def _checked(given: Iterable[Measurement]) -> list[Measurement]:
    measurements = list(given)
    if not measurements:
        raise ValueError("estimate_jointly needs at least one measurement")
    for number, measurement in enumerate(measurements):
        if not isinstance(measurement, Measurement):
            raise TypeError(f"item {number} is of type {type(measurement).__name__}, and not a measurement")
    for number, measurement in enumerate(measurements):
        if cause := difference(measurements[0], measurement):
            raise ValueError(f"measurement {number} is not of the same installation as the first: {cause}")
    return measurements
