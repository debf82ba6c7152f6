"""A posterior as users read it: the channel, its error, and the paths with their standard errors."""

from math import hypot
from typing import Any

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLE, ANGLES, CURVATURE, DELAY, VERTICAL_ANGLE

from ...model import AMPLITUDE, PARAMETERS, PHASE, Fit, LowRank, PathSet
from ..measurement import Measurement
from ..result import Estimate, Path, describe_path
from .moves.band import squint_tells_aliases
from .posterior import ChannelPosterior

_SUMMED = {"angle": ANGLE, "vertical_angle": VERTICAL_ANGLE, "curvature": CURVATURE, "delay_s": DELAY}
_ADDS_UP = np.isin(np.arange(DELAY + 1), list(_SUMMED.values()))
_AT_BS = {"bs_angle": ANGLE, "bs_vertical_angle": VERTICAL_ANGLE}


def outline(measurement: Measurement, fit: Fit, channel: LowRank, **fields: Any) -> Estimate:
    """The channel and any direct path in the user's units and shapes, with these fields."""
    if fit.model.direct:
        values = fit.data.scale * fit.data.joined(np.transpose(fit.direct_parts))
        fields["direct_path"] = values.reshape(len(values), *measurement.y.shape[2:])
    return Estimate(channel=measurement.from_cube(fit.data.scale * channel.beams @ channel.rows), **fields)


def report(measurement: Measurement, posterior: ChannelPosterior, **fields: Any) -> Estimate:
    fit, parts = posterior.fit, posterior.bound_parts
    error = posterior.path_error + posterior.diffuse_error + posterior.unseen_error
    # A posterior mean is orthogonal to its error, so the channel's energy is the sum of theirs.
    expected = float(error / (posterior.mean.energy + error)) if error else 1.0
    fields |= {"expected_nmse": expected, "nmse_bound": max(sum(parts.values()), expected), "bound_parts": parts}
    fields["noise_variance"] = measurement.noise_variance or fit.data.scale**2 * posterior.diffuse.noise
    paths = _paths(measurement, fit, error) if len(fit.model.user_paths) else ()
    return outline(measurement, fit, posterior.mean, paths=paths, **fields)


def _paths(measurement: Measurement, fit: Fit, error: float) -> tuple[Path, ...]:
    """One path per pair of a user path and a BS path, strongest first: only their sums and products can be told."""
    model, aperture, (user_paths, departures, arrivals) = fit.model, measurement.aperture, fit.model.blocks
    users, hops, free = len(user_paths), len(departures), np.flatnonzero(model.free)
    # The covariance holds the visibilities fixed, so scale it to the error that the whole estimate expects.
    covariance = np.zeros((model.free.size, model.free.size))
    covariance[free[:, None], free] = fit.inverse_hessian / 2 * max(1.0, error / (fit.parameter_error + 1e-300))
    by_column = np.einsum("acbc->abc", covariance.reshape(len(model.free), PARAMETERS, -1, PARAMETERS))
    own = np.einsum("aac->ac", by_column)
    summed = own[:users, None] + own[users : len(model)] + 2 * by_column[:users, users : len(model)]
    deviations, at_bs = np.sqrt(summed.clip(0)).tolist(), np.sqrt(own[len(model) :]).tolist()

    (user_gains, user_lit), (hop_gains, hop_lit) = _gains_and_visibility(user_paths), _gains_and_visibility(departures)
    geometries = user_paths.geometry[:, None] + departures.geometry * _ADDS_UP
    angles = geometries[..., ANGLES].copy()
    told_apart = squint_tells_aliases(fit) & (abs(angles).max(axis=2, keepdims=True) <= 2)
    geometries[..., ANGLES] = np.where(told_apart, angles, aperture.wrapped(angles))
    gains = fit.data.scale * np.outer(user_gains, hop_gains) * aperture.alias_sign(angles - geometries[..., ANGLES])

    paths = []
    for pair in np.argsort(-np.outer(user_paths.powers, departures.powers).ravel()).tolist():
        user, hop = divmod(pair, hops)
        geometry, gain, deviation = geometries[user, hop], complex(gains[user, hop]), deviations[user][hop]
        delayed = model.band.width_hz and not (model.selective[user] or model.selective[users + hop])
        errors = {name: deviation[i] for name, i in _SUMMED.items() if deviation[i] and (delayed or i != DELAY)}
        errors |= {name: at_bs[hop][column] for name, column in _AT_BS.items() if at_bs[hop][column]}
        errors["gain"] = abs(gain) * hypot(deviation[AMPLITUDE], deviation[PHASE])
        fields: dict[str, Any] = {"delay_s": float(geometry[DELAY]) if delayed else None, "standard_errors": errors}
        fields["bs_wavefront"] = arrivals.geometry[hop, :DELAY] if fit.data.antennas > 1 else None
        lit = user_lit[user] * hop_lit[hop] if model.tapered else user_lit[user]
        paths.append(describe_path(measurement, geometry[:DELAY], gain, lit, **fields))
    return tuple(paths)


def _gains_and_visibility(paths: PathSet) -> tuple[Array, Array]:
    """A taper's peak and mean phase, and a spectrum's RMS, go into the gain."""
    peaks = (lit := abs(paths.visibility)).max(axis=1) + 1e-300
    phases = np.exp(1j * np.angle(paths.visibility.sum(axis=1) * paths.spectra.sum(axis=1)))
    return paths.gains * peaks * phases * np.sqrt(power(paths.spectra).sum(1) / paths.spectra.shape[1]), lit / peaks[
        :, None
    ]
