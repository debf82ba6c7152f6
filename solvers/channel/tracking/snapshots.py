"""Snapshots: measurements of one user that share their paths and their spectrum, with independent gains."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from fresnelops.operators.threads import own_threads

from ...model import ChannelModel
from ..gridless import Gridless
from ..gridless.tuning import TUNING
from ..joint.site import require_one_installation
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

_SEEDS = 2  # the number of single-snapshot models from which the search for shared paths starts
_EXPLAINED = 0.2  # if shared paths may leave more of the channel unexplained, skipped restarts are run
_ITERATIONS = 10  # of the spectrum
_OVERFIT = 1.0  # the spectrum's posterior error is multiplied by 1 + this / the number of snapshots


def estimate_snapshots(measurements: Sequence[Measurement], gridless: Gridless | None = None) -> list[Estimate]:
    """Estimate one user's channel in each of several measurements that have the same paths and independent gains.

    Measurement t observes H[t] = Σₖ gainₖ[t] · pathₖ with its own pilots and noise. The paths' geometry and visibility
    regions are shared, and so is the spectrum of a scattered channel. The order of the measurements has no meaning.
    Each result is averaged with the `gridless` estimate from that measurement alone. Time and memory are linear in the
    number of measurements.
    """
    require_one_installation(measurements)
    gridless = gridless or Gridless()
    plain, restorers = zip(*(_plain(each, gridless) for each in measurements), strict=True)
    results = zip(measurements, restorers, _shared_estimates(plain, gridless), strict=True)
    return [as_reported(restored(result), measurement) for measurement, restored, result in results]


def _plain(measurement: Measurement, gridless: Gridless) -> tuple[Measurement, Callable[[Estimate], Estimate]]:
    """The measurement with sorted elements and frequency-independent states, and the inverse map for its estimate."""
    ordered, reordered = in_order(measurement)
    if not states_vary(ordered):
        return ordered, reordered
    plain, _, restored = reduced(gridless, ordered)
    return plain, lambda result: reordered(restored(result))


@own_threads()
def _shared_estimates(measurements: Sequence[Measurement], gridless: Gridless) -> list[Estimate]:
    """Each snapshot's own estimate, averaged with that of the shared model with the least prediction error."""
    # With few pilots restarts take most of the time. An array's shared paths need none, since a scan finds them.
    scarce = measurements[0].link == "array" and min(each.y.size for each in measurements) <= TUNING.scarce_pilots[0]
    first = replace(gridless, effort=0) if scarce and len(measurements) > 1 else gridless
    results, models = map(list, zip(*map(first.with_model, measurements), strict=True))
    # The shared models have no phase drift, so any detected drift is removed first.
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
    """The outcomes of the model with the least leave-one-out error; empty if none beats predicting zero."""

    def misprediction(outcomes: list[Outcome]) -> float:
        if not outcomes:
            return 1 / (1 + 2 / sum(slot.data.samples for slot in slots) ** 0.5)
        return geometric_mean([each.left_out / slot.data.scale**2 for each, slot in zip(outcomes, slots, strict=True)])

    if stay_blind(slots, float(np.median([Alone.of(*pair).unseen for pair in zip(alone, slots, strict=True)]))):
        return []
    return min([], _by_paths(slots, alone, models), _by_spectrum(slots, alone, models), key=misprediction)


def _by_paths(slots: list[Slot], alone: list[Estimate], models: list[ChannelModel]) -> list[Outcome]:
    """The outcomes of the shared-path model. The slots must be ordered from the worst to the best estimate."""
    search, observations = PathSearch(slots[-1].search), [slot.data for slot in slots]
    seeds = [model for model in models if len(model.user_paths)][-_SEEDS:]
    if slots[-1].measurement.link == "array" or not seeds:  # no single snapshot may have found a true path
        seeds = [*seeds[-1:], slots[-1].search.start.model]
    most = slots[-1].gridless.most_paths
    shared = search.best(*(search.completed(search.seeded(seed, observations), most) for seed in seeds))
    if not len(shared.model.user_paths):
        return []
    shared = search.descended(search.restarted(shared))
    shares = np.array([fit.covariance.noise for fit in shared.fits])
    left = shares * [data.scale**2 for data in observations]
    own = [Alone.of(*pair) for pair in zip(alone, slots, strict=True)]
    # A single-slot estimate may overfit. Its smaller residual therefore adds to the shared paths' error only if most
    # slots agree, or if the shared paths fit this slot much worse than the others.
    counts_excess = (np.median(left / [each.left_out for each in own]) > 1) | (shares > 3 * np.median(shares))
    return [path_outcome(shared, i, slot, own[i] if counts_excess[i] else None) for i, slot in enumerate(slots)]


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
    error_factor, pairs = 1 + _OVERFIT / len(seen), zip(seen, noises, strict=True)
    outcomes = [fields.outcome(fields.posteriors([each], [noise]), each, noise, error_factor) for each, noise in pairs]
    return [each._replace(left_out=each.left_out * error_factor) for each in outcomes]
