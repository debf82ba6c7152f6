"""`estimate_jointly`: joint estimation of several users, or of several snapshots of one user."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from fresnelops.operators.threads import own_threads

from .joint.first_hops import first_hops
from .joint.hop import Hop
from .joint.learning import learn_hop
from .joint.site import Site, require_one_installation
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
    """The result of `estimate_jointly`.

    Attributes:
        estimates: One estimate for each measurement, in the order given.
        site: The hop that the users share, for use as a `prior`. It is None with `same_user`.
    """

    estimates: list[Estimate]
    site: Site | None


def estimate_jointly(
    measurements: Iterable[Measurement], *, same_user: bool = False, progress: bool = True
) -> JointEstimate:
    """Estimate the channels of several users of one RIS or array jointly.

    On each subcarrier, user k has the M × N channel G diag(uₖ). The hop G is the channel from the RIS to the base
    station times the element gains, and is the same for all users. uₖ is the channel from user k to the RIS.

    The measurements must have the same link, layout and subcarriers. Their pilots, pilot counts and noise may differ. A
    user whose data do not fit G keeps the result of `estimate`. Time and memory are linear in the number of users: each
    costs about two estimates and up to ten short searches.

    With `same_user`, the measurements are snapshots or antennas of one user, which have the same paths with independent
    gains. The result then has no `site`. `progress` is as in `estimate`.
    """
    measurements = _checked(measurements)
    with showing("estimate_jointly") if progress else nullcontext(), own_threads():
        if same_user:
            return JointEstimate(estimate_snapshots(measurements), None)
        users = []
        for number, measurement in enumerate(measurements):
            note(f"user {number + 1} of {len(measurements)} alone")
            users.append(User(*reduced(_estimate, measurement)[:2]))
        if not (nonzero := [user for user in users if user.energy]):
            raise ValueError("every measurement is all zeros, so no site can be estimated; check y")
        hop, error = learn_hop(nonzero, first_hops(nonzero))
        site, estimates = Site.of(measurements[0], hop.cube, error), []
        hop = Hop(site.hop)
        for number, (measurement, user) in enumerate(zip(measurements, users, strict=True)):
            note(f"user {number + 1} of {len(measurements)} given the shared hop")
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
    require_one_installation(measurements)
    return measurements
