"""Measurements of one user that share their paths and their spectrum, with new gains in each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from fresnelops.operators.threads import own_threads

from ...model import ChannelModel
from ..gridless import Gridless
from ..gridless.tuning import TUNING
from ..joint.site import difference
from ..measurement import Measurement
from ..ordering import in_order
from ..result import Estimate
from ..states import reduced, states_vary
from ..user_position import as_reported
from .blend import blended
from .fields import Fields, affordable, likelier_noise, may_scatter
from .path_estimate import path_outcome
from .path_search import PathSearch
from .slot import Alone, Outcome, Slot, drift_of, stay_blind

_SEEDS = 2  # of the snapshots' own models, from which the search for shared paths starts
_EXPLAINED = 0.2  # of the channel: where shared paths may leave more, a snapshot gets its restarts after all
_ITERATIONS = 10  # of the spectrum
_OVERFIT = 1.0  # the spectrum's error is larger than it expects by this much over the number of snapshots


def estimate_snapshots(measurements: Sequence[Measurement], gridless: Gridless | None = None) -> list[Estimate]:
    """The channels of one user in measurements that share their paths, each with new gains.

    Measurement t sees H[t] = Σₖ gainₖ[t] · pathₖ through pilots and noise of its own. The paths' geometry and visible
    regions are common, as is the spectrum of a scattered channel. The order of the measurements has no meaning. Time
    and memory are linear in their number. Each result is blended with the measurement's own estimate by `gridless`.
    """
    for index, each in enumerate(measurements):
        if other := difference(measurements[0], each):
            raise ValueError(f"measurement {index} is not of the same installation as the first: {other}")
    gridless = gridless or Gridless()
    plain, restorers = zip(*(_plain(each, gridless) for each in measurements), strict=True)
    results = zip(measurements, restorers, _shared_estimates(plain, gridless), strict=True)
    return [as_reported(restored(result), measurement) for measurement, restored, result in results]


def _plain(measurement: Measurement, gridless: Gridless) -> tuple[Measurement, Callable[[Estimate], Estimate]]:
    """With its elements in order and one set of states for the band; and what undoes both on an estimate."""
    ordered, reordered = in_order(measurement)
    if not states_vary(ordered):
        return ordered, reordered
    plain, _, restored = reduced(gridless, ordered)
    return plain, lambda result: reordered(restored(result))


@own_threads()
def _shared_estimates(measurements: Sequence[Measurement], gridless: Gridless) -> list[Estimate]:
    """Each snapshot's own estimate, blended with that of the shared model which predicts all of them best."""
    # With few pilots restarts take most of the time. An array's shared paths need none, since a scan finds them.
    scarce = measurements[0].link == "array" and min(each.y.size for each in measurements) <= TUNING.scarce_pilots[0]
    first = replace(gridless, effort=0) if scarce and len(measurements) > 1 else gridless
    results, models = map(list, zip(*map(first.with_model, measurements), strict=True))
    # A shared model has no drift of the phase, so what was found of it is taken out first.
    drifts = list(map(drift_of, results))
    steady = [each if drift is None else each.turned(-drift) for each, drift in zip(measurements, drifts, strict=True)]
    usable = sorted((i for i, each in enumerate(steady) if each.y.any()), key=lambda i: -results[i].expected_nmse)
    shared: dict[int, Estimate] = {}
    if len(usable) > 1:
        slots = [Slot(steady[i], gridless) for i in usable]
        outcomes = _best_model(slots, [results[i] for i in usable], [models[i] for i in usable])
        shared = {i: replace(each, pilot_phases=drifts[i]) for i, (each, _) in zip(usable, outcomes, strict=False)}
    for i, measurement in enumerate(measurements):
        explained = i in shared and shared[i].paths and shared[i].bound_parts["unexplained"] < _EXPLAINED
        results[i] = results[i] if explained or first is gridless else gridless(measurement)
    return [blended(result, shared[i]) if i in shared else result for i, result in enumerate(results)]


def _best_model(slots: list[Slot], alone: list[Estimate], models: list[ChannelModel]) -> list[Outcome]:
    """That which predicts left-out samples best, if any does better than predicting zero."""

    def misprediction(outcomes: list[Outcome]) -> float:
        if not outcomes:
            return 1 / (1 + 2 / sum(slot.data.samples for slot in slots) ** 0.5)
        return geometric_mean([each.left_out / slot.data.scale**2 for each, slot in zip(outcomes, slots, strict=True)])

    if stay_blind(slots, float(np.median([Alone.of(*pair).unseen for pair in zip(alone, slots, strict=True)]))):
        return []
    return min([], _by_paths(slots, alone, models), _by_spectrum(slots, alone, models), key=misprediction)


def _by_paths(slots: list[Slot], alone: list[Estimate], models: list[ChannelModel]) -> list[Outcome]:
    """The slots with the best estimates of their own come last."""
    search, observations = PathSearch(slots[-1].search), [slot.data for slot in slots]
    seeds = [model for model in models if len(model.user_paths)][-_SEEDS:]
    if slots[-1].measurement.link == "array" or not seeds:  # the pilots may be too few for any one to find a true path
        seeds = [*seeds[-1:], slots[-1].search.start.model]
    most = slots[-1].gridless.most_paths
    shared = search.best(*(search.completed(search.seeded(seed, observations), most) for seed in seeds))
    if not len(shared.model.user_paths):
        return []
    shared = search.descended(search.restarted(shared))
    shares = np.array([fit.covariance.noise for fit in shared.fits])
    left = shares * [data.scale**2 for data in observations]
    own = [Alone.of(*pair) for pair in zip(alone, slots, strict=True)]
    # A slot's own estimate may overfit. So it counts against the paths only if most do, or if that slot stands out.
    doubted = (np.median(left / [each.left_out for each in own]) > 1) | (shares > 3 * np.median(shares))
    return [path_outcome(shared, i, slot, own[i] if doubted[i] else None) for i, slot in enumerate(slots)]


def _by_spectrum(slots: list[Slot], alone: list[Estimate], models: list[ChannelModel]) -> list[Outcome]:
    if not (all(map(affordable, slots)) and any(map(may_scatter, slots, alone, models))):
        return []
    fields = Fields.around(models[-1], slots[-1], 1)
    seen = [fields.seen(slot, slot.data.scale * np.sqrt(slot.data.entry_power)) for slot in slots]
    fields, noises = fields.facing(seen), [each.noise_variance for each in alone]
    for _ in range(_ITERATIONS):
        totals = np.zeros(1)
        for index, each in enumerate(seen):
            posteriors = fields.posteriors([each], [noises[index]])
            totals = totals + [posterior.statistics for posterior in posteriors]
            noises[index] = likelier_noise(noises[index], posteriors, each, alone[index].noise_variance)
        fields = fields.updated(list(totals.astype(np.complex64)), len(seen))
    doubt, pairs = 1 + _OVERFIT / len(seen), zip(seen, noises, strict=True)
    outcomes = [fields.outcome(fields.posteriors([each], [noise]), each, noise, doubt) for each, noise in pairs]
    return [each._replace(left_out=each.left_out * doubt) for each in outcomes]
