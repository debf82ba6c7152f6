"""The estimators by name, and the one call that runs any of them."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from fresnelops.operators.memory import require_memory, shortfall

from ..sparse.omp import OMP
from ..sparse.subspaces import NoiseSubspace
from ..sparse.vbi import VBI
from .assbl import Assbl
from .baselines import LeastSquaresChannel, OnGrid
from .estimator import Callback, Estimator
from .grid_sbl import GridSBL
from .gridless import Gridless
from .joint.hop import Hop
from .joint.site import Site, difference
from .joint.user import User
from .lmmse import Lmmse
from .measurement import Measurement
from .nomp import Nomp
from .ordering import needs_sorting, row_by_row
from .p_sigw import PSigw, PSomp
from .progress import showing
from .result import Estimate
from .states import over_the_band, states_vary
from .tracking import Tracker, check_prior, with_earlier_channel
from .ts_jbe import TsJbe, TwoStage
from .user_position import as_reported
from .validation import did_you_mean

Method: TypeAlias = str | Estimator | Callable[[Measurement], Any]

METHODS: dict[str, Estimator] = {
    "gridless": Gridless(),
    "ts-jbe": TsJbe(),
    "ts-jbe-printed": TsJbe.printed(),
    "ts-jbe-no-vr": TsJbe(visibility_solver=None),
    "two-stage": TwoStage(),
    "assbl": Assbl(),
    # The textbook algorithms, without this library's refinements, so that they can serve as baselines.
    "omp": OnGrid(solver=OMP(false_alarms=1, thorough=False)),
    "sbl": GridSBL(),
    "vbi": OnGrid(solver=VBI(subspace=NoiseSubspace(false_alarms=5), thorough=False)),
    "p-somp": PSomp(),
    "p-sigw": PSigw(),
    "nomp": Nomp(),
    "lmmse": Lmmse(),
    "ls": LeastSquaresChannel(),
}


def estimate(
    measurement: Measurement,
    method: Method = "gridless",
    *,
    prior: Site | Estimate | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Estimate:
    """Estimate the channel from a measurement.

    `method` is a name from `METHODS`, a configured estimator such as `TsJbe(...)`, or any callable from a measurement
    to an `Estimate` or a bare channel. `callback` is called with the estimate after each iteration. With `progress`,
    a run of more than two seconds shows a progress line on standard error, if that is a terminal.

    Only `gridless` takes a `prior`. With a `Site` from `estimate_jointly`, the hop to the base station is known,
    and only the user's paths are estimated. With the same user's `Estimate` from the previous time slot, the channel
    is tracked, at a cost that does not grow from slot to slot.
    """
    if isinstance(prior, Site):
        return _at_site(measurement, method, prior, callback, progress)
    if prior is not None:
        return _tracked(measurement, method, prior, callback, progress)

    @lru_cache(maxsize=1)  # so that the callback's last step is the result itself
    def completed(result: Estimate) -> Estimate:
        return as_reported(result, measurement)

    on_step = (lambda step: callback(completed(step))) if callback else None
    return completed(_run(measurement, method, on_step, progress))


def _taking_prior(method: Method) -> Gridless:
    if not isinstance(gridless := named_method(method) if isinstance(method, str) else method, Gridless):
        raise ValueError("only gridless takes a prior; leave out the method or the prior")
    return gridless


def _tracked(
    measurement: Measurement, method: Method, prior: Estimate, callback: Callback | None, progress: bool
) -> Estimate:
    if not isinstance(prior, Estimate):
        raise TypeError(f"prior must be an earlier Estimate, a Site or None, and is {type(prior).__name__}")
    check_prior(prior, measurement)
    result = _run(measurement, Tracker(gridless=_taking_prior(method), track=prior.track), None, progress)
    result = as_reported(result if prior.track else with_earlier_channel(result, prior, measurement), measurement)
    if callback:
        callback(result)
    return result


def _at_site(
    measurement: Measurement, method: Method, site: Site, callback: Callback | None, progress: bool
) -> Estimate:
    _taking_prior(method)
    if cause := difference(site, measurement):
        raise ValueError(f"the measurement is not of this site: {cause}")
    plain = partial(estimate, method=method, progress=False)

    def run(own: Measurement) -> Estimate:
        return User(own, plain(own, callback=callback)).estimate(Hop(site.hop), site.expected_nmse, plain)

    with showing("gridless at a site") if progress else nullcontext():
        result = over_the_band(run, measurement)
    if callback:
        callback(result)
    return result


def _run(measurement: Measurement, method: Method, callback: Callback | None, progress: bool) -> Estimate:
    if states_vary(measurement):
        return over_the_band(partial(_run, method=method, callback=callback, progress=progress), measurement)
    estimator = named_method(method) if isinstance(method, str) else method
    name = method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)
    with showing(name) if progress else nullcontext():
        if isinstance(estimator, Estimator):
            require_applicable(estimator, name, measurement)
            _require_enough_memory(estimator, name, measurement)
            if estimator.layouts != "ignored" and needs_sorting(measurement):
                return row_by_row(estimator, measurement, callback)
            return estimator(measurement, callback)
        result = estimator(measurement)
    result = result if isinstance(result, Estimate) else Estimate(channel=np.asarray(result))
    if result.channel.shape != measurement.channel_shape:
        raise ValueError(
            f"the method returned shape {result.channel.shape}; the channel is {measurement.channel_shape}"
        )
    if callback:
        callback(result)
    return result


def named_method(name: str) -> Estimator:
    """The estimator of this name, with its default settings."""
    if name not in METHODS:
        raise ValueError(f"no method is named {name!r}; {did_you_mean(name, METHODS)} Choose from {', '.join(METHODS)}")
    return METHODS[name]


def require_applicable(estimator: Estimator, name: str, measurement: Measurement) -> None:
    """Refuse a kind of measurement that the estimator does not take, and name the methods that do."""
    if obstacle := estimator.obstacle(measurement):
        raise ValueError(f"{name} does not take {obstacle}; these methods do: {', '.join(_applicable(measurement))}")
    estimator.check(measurement)


def _applicable(measurement: Measurement) -> list[str]:
    return [name for name, method in METHODS.items() if not method.obstacle(measurement)]


def _require_enough_memory(estimator: Estimator, name: str, measurement: Measurement) -> None:
    if not shortfall(needed := estimator.memory_bytes(measurement)):
        return
    sizes = {name: needed}
    for other in _applicable(measurement):
        with suppress(MemoryError):  # its grid is too large even to list
            sizes[other] = METHODS[other].memory_bytes(measurement)
    leanest = min(sizes, key=sizes.__getitem__)
    remedy = "use fewer subcarriers at a time, or more memory" if leanest == name else ""
    require_memory(needed, name, remedy or f"{leanest} needs {sizes[leanest] / 1e9:,.1f} GB")
