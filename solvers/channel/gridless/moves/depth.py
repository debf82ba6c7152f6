"""The depth tilts (direction cosines toward the front) of a cascade over a curved surface.

Each hop's depth tilt lies between 0 and 1, and only their sum is identifiable. The split between the hops is therefore
arbitrary, but it limits which values a new path or a Gauss-Newton step can reach.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fresnelops.operators.waves import BEARINGS, depth_tilts

from ....fitting.descent import levenberg_marquardt
from ....model import ChannelModel, Fit, PathSet
from ....model.paths import DEPTH_TILTS
from ..search import Proposal, Search


def add_at_other_splits(
    fit: Fit, search: Search, add: Callable[[Fit, Search], Iterator[Proposal]]
) -> Iterator[Proposal]:
    """The proposals of `add` at both extremes of the split, which together cover every possible path."""
    for shift in _room(fit.model):
        if abs(shift) > search.tuning.split_room:
            other = fit.with_model(_shifted(fit.model, shift))
            yield from (each._replace(margin=each.margin + fit.cost - other.cost) for each in add(other, search))


def centre_split(fit: Fit, search: Search) -> Fit:
    """If a path has reached the limit of its depth tilt, refine again from the middle of the split's range."""
    down, up = _room(fit.model)
    if min(-down, up) > search.tuning.split_room / 10 or up - down < search.tuning.split_room / 5:
        return fit
    steps, nats = search.tuning.trial_descent
    trial = levenberg_marquardt(fit.with_model(_shifted(fit.model, (down + up) / 2)), steps, nats / 40)
    return trial if trial.cost < fit.cost - search.tuning.change_nats else fit


def _room(model: ChannelModel) -> tuple[float, float]:
    """The lower and upper limits of the depth tilt that can be moved from the departures to the user paths."""
    (low, high), users, departures = DEPTH_TILTS, *(depth_tilts(each.geometry) for each in model.blocks[:2])
    down = max(low - users.min(initial=np.inf), departures.max() - high)
    return down, min(high - users.max(initial=-np.inf), departures.min() - low)


def _shifted(model: ChannelModel, shift: float) -> ChannelModel:
    return model.but(_tilted(model.user_paths, shift), _tilted(model.departures, -shift))


def _tilted(paths: PathSet, shift: float) -> PathSet:
    geometry, tilts = paths.geometry.copy(), depth_tilts(paths.geometry)
    geometry[:, BEARINGS] *= np.sqrt((1 - (tilts + shift).clip(*DEPTH_TILTS) ** 2) / (1 - tilts**2 + 1e-300))[:, None]
    return paths.but(geometry=geometry)
