"""A direct path from the user to the base station: a term that is constant over the pilots."""

from __future__ import annotations

from collections.abc import Iterator
from math import log

from fresnelops.operators.arrays import power

from ....model.fit import Fit
from ..search import Proposal, Search


def add_direct_path(fit: Fit, search: Search) -> Iterator[Proposal]:
    if fit.model.direct:
        return
    data = fit.data
    information = (fit.covariance.weights @ power(data.constant))[data.group_of]
    nats, count = (
        (power(fit.weighted_parts @ data.constant.conj()) / information).sum(),
        data.subcarriers * data.antennas,
    )
    if (margin := nats - count * (1 + log(max(nats / count, 1))) - search.plan.score.direct_path(fit)) > 0:
        yield Proposal(fit.model.but(direct=True), margin)


def begin_with_direct_path(empty: Fit, search: Search) -> Fit:
    """A strong one would mislead the first scan."""
    trials = (search.reweighed(empty.with_model(proposal.model)) for proposal in add_direct_path(empty, search))
    return search.first_better(trials, empty)


def replace_direct_path(fit: Fit, search: Search) -> Fit:
    """Under some pilots a path through the RIS is constant too, as a specular one is when elements take turns."""
    return search.simplified(fit, fit.with_model(fit.model.but(direct=False))) if fit.model.direct else fit
