"""A measurement with many subcarriers, such as a network analyser's, is first searched on a subset of them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ....model import Fit
from ...measurement import Measurement
from ..search import Proposal, Search
from .restarts import restarted


def with_fewer_subcarriers(measurement: Measurement, count: int) -> Measurement:
    """A measurement with about `count` subcarriers, drawn at random to avoid delay aliases.

    The bandwidth and the smallest subcarrier spacing are preserved.
    """
    order = np.argsort(measurement.frequencies_hz)
    closest = int(np.diff(measurement.frequencies_hz[order]).argmin())
    drawn = np.random.default_rng(0).choice(len(order), count, replace=False)
    kept = order[np.unique([0, closest, closest + 1, len(order) - 1, *drawn])]
    return replace(measurement, y=measurement.y[..., kept], subcarrier_hz=measurement.frequencies_hz[kept])


def take_paths_of_fewer_subcarriers(fit: Fit, search: Search, begin: Callable[[], Search]) -> Iterator[Proposal]:
    """As the first step, propose the paths that a complete search finds on a subset of the subcarriers.

    The search on the whole band then only refines them and adds weaker ones. Nothing is proposed if a path has no
    delay, since its gains do not extend to other subcarriers, or if there are many paths, which suggests scattering.
    """
    if len(fit.model.user_paths) or search.restarts is not None:
        return
    coarse = begin()
    found = restarted(coarse.complete(coarse.start), coarse)[0]
    model = found.model
    if not len(model.user_paths) or len(model) > search.tuning.few_paths or model.selective.any():
        return
    whole = fit.model if fit.model.band.squints == model.band.squints else fit.model.with_other_squint()
    user_paths, departures, arrivals = (
        block.but(space=own.space, spectra=np.ones((len(block), fit.data.subcarriers), complex))
        for block, own in zip(model.blocks, whole.blocks, strict=True)
    )
    search.plan.effort = 0.0  # the search on the subset has already run the restarts
    user_paths = user_paths.but(gains=user_paths.gains * found.data.scale / fit.data.scale)
    yield Proposal(model.but(user_paths, departures, arrivals), np.inf)
