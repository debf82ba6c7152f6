"""The amplitude slope across a surface: a near source is stronger on the side that is nearer to it.

On a cascade the wavefronts do not locate the source, so the slope is a separate unknown. All paths share it, because
the strongest source dominates, and it is stored in the departures' visibility. Tapers fit the remainder.
"""

from collections.abc import Iterator

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import CURVATURE

from ....model import SINGLE, ChannelModel, Fit
from ..search import Proposal, Search


def add_amplitude_slope(fit: Fit, search: Search) -> Iterator[Proposal]:
    if len(fit.model.user_paths) and not fit.model.departures.shape_nats.any():
        model, nats = _sloped(fit, search)
        yield from [Proposal(model, nats)] * (nats > 0)


def refit_amplitude_slope(fit: Fit, search: Search) -> Fit:
    if not fit.model.departures.shape_nats.any():
        return fit
    trial = fit.with_model(_sloped(fit, search)[0])
    return trial if fit.cost - trial.cost > search.tuning.change_nats else fit


def _sloped(fit: Fit, search: Search) -> tuple[ChannelModel, float]:
    """The model after one Newton step on the slope, and the step's predicted gain in nats minus the slope's penalty."""
    model, (paths, departures, _), tuning = fit.model, fit.model.blocks, search.tuning
    offsets, strongest = paths.space.aperture.positions_m, paths.powers.argmax()
    # The slope is a direction cosine divided by a range, and the curvature gives that range roughly.
    deviation = abs(paths.geometry[strongest, CURVATURE]) + abs(departures.geometry[:, CURVATURE]).max() + 1e-9
    reach = (deviation * paths.space.aperture.diameter_m) ** 2 / 12 * paths.powers.sum() * fit.nats_per_power
    if reach < tuning.slope_nats and not departures.shape_nats.any():
        return model, -np.inf
    (field, sensing_gain), ramp = fit.matched_field, departures.visibility[departures.shape_nats.argmax()]
    strengths = np.einsum("fn,fn->n", power(model.incident), sensing_gain) / ramp**2
    centred = offsets - (offsets @ strengths / strengths.sum())[:, None]  # the gains absorb the mean
    information = _information(fit, centred / ramp) + np.eye(len(offsets)) / deviation**2
    present = np.linalg.lstsq(offsets.T, ramp - 1)[0]
    gradient = 2 * centred @ (np.vecdot(model.incident.T, field.T).real / ramp) - present / deviation**2
    slopes = present + np.linalg.solve(information, gradient)
    # So steep a slope is a shadow.
    if np.linalg.norm(slopes) > min(1.5 * deviation, 1 / paths.space.aperture.diameter_m):
        return model, -np.inf
    price = np.linalg.slogdet(information * deviation**2)[1] / 2 + tuning.slope_nats
    nats = (step := slopes - present) @ (gradient - information @ step / 2) - price
    prices, visibility = price * (np.arange(len(departures)) == 0), np.tile(1 + slopes @ offsets, (len(departures), 1))
    return model.but(departures=departures.but(visibility=visibility, shape_nats=prices)), float(nats)


def _information(fit: Fit, shapes: Array) -> Array:
    """The Fisher information of real factors on the channel with these shapes (count × N).

    It goes through the pilots, because aimed ones measure a slope many times better than their mean gain suggests.
    """
    modes, rows = fit.data.modes, fit.model.channel.rows.astype(SINGLE)
    seen = np.zeros((len(shapes), *fit.received.shape), complex)
    for axis in np.flatnonzero(shapes.any(axis=1)):
        seen[axis] = fit.whiten_pilots(modes.observe(rows * shapes[axis].astype(np.float32)))
    return 2 * (seen.reshape(len(seen), -1).conj() @ (fit.beam_gram @ seen).reshape(len(seen), -1).T).real
