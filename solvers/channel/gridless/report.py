"""A posterior as users read it: the channel, its error, and the paths with their standard errors."""

from __future__ import annotations

from math import hypot

import numpy as np

from fresnelops.operators.arrays import Array, energy
from fresnelops.operators.waves import ANGLE, ANGLES, CURVATURE, DELAY, VERTICAL_ANGLE

from ...model.fit import Fit
from ...model.paths import AMPLITUDE, PARAMETERS, PHASE, PathSet
from ..measurement import Measurement
from ..result import Estimate, Path, describe_path
from .moves.squint import squint_tells_aliases
from .posterior import ChannelPosterior

_SUMMED = {"angle": ANGLE, "vertical_angle": VERTICAL_ANGLE, "curvature": CURVATURE, "delay_s": DELAY}
_ADDS_UP = np.isin(np.arange(DELAY + 1), list(_SUMMED.values()))
_AT_BS = {"bs_angle": ANGLE, "bs_vertical_angle": VERTICAL_ANGLE}


def report(
    measurement: Measurement, posterior: ChannelPosterior, bound: float, *, converged: bool, iterations: int
) -> Estimate:
    """`bound` takes the expected error of paths to its limit."""
    scale, cube = posterior.fit.data.scale, (posterior.fit.data.scale * posterior.mean.beams) @ posterior.mean.rows
    error = posterior.path_error + posterior.diffuse_error + posterior.unseen_error
    # A posterior mean is orthogonal to its error, so the channel's energy is the sum of theirs.
    expected = error / (energy(cube) / scale**2 + error) if error else 1.0
    errors = bound * posterior.path_error, 1.3 * posterior.diffuse.error_limit, bound * posterior.unseen_error
    least_energy = posterior.least_energy + posterior.unseen_error / bound
    limits = {
        name: float(each / least_energy) for name, each in zip(("paths", "unexplained", "unseen"), errors, strict=True)
    }
    return Estimate(
        channel=measurement.from_cube(cube),
        paths=_paths(measurement, posterior.fit, error),
        noise_variance=measurement.noise_variance or scale**2 * posterior.diffuse.noise,
        expected_nmse=expected,
        nmse_bound=max(sum(limits.values()), expected),
        bound_parts=limits,
        direct_path=direct_path(measurement, posterior.fit),
        converged=converged,
        iterations=iterations,
    )


def direct_path(measurement: Measurement, fit: Fit) -> Array | None:
    """M (× F), where the fit has one."""
    if fit.direct_parts is None:
        return None
    values = fit.data.scale * fit.data.joined(fit.direct_parts.T)
    return values.reshape(len(values), *measurement.y.shape[2:])


def _paths(measurement: Measurement, fit: Fit, error: float) -> tuple[Path, ...]:
    """One path per pair of a user path and a BS path, strongest first: only their sums and products can be told."""
    model, aperture = fit.model, measurement.aperture
    users, hops = len(model.user_paths), len(model.departures)
    if not users:
        return ()
    # The covariance holds the visibilities fixed, so scale it to the error that the whole estimate expects.
    free = np.flatnonzero(model.free)
    covariance = np.zeros((model.free.size, model.free.size))
    covariance[free[:, None], free] = fit.inverse_hessian / 2 * max(1.0, error / (fit.parameter_error + 1e-300))
    by_column = np.einsum("acbc->abc", covariance.reshape(users + 2 * hops, PARAMETERS, -1, PARAMETERS))
    own = np.einsum("aac->ac", by_column)
    summed = own[:users, None] + own[users : users + hops] + 2 * by_column[:users, users : users + hops]
    deviations, at_bs = np.sqrt(summed.clip(0)).tolist(), np.sqrt(own[users + hops :]).tolist()

    user_gains, user_lit = _gains_and_visibility(model.user_paths)
    hop_gains, hop_lit = _gains_and_visibility(model.departures)
    geometries = model.user_paths.geometry[:, None] + model.departures.geometry * _ADDS_UP
    angles = geometries[..., ANGLES].copy()
    told_apart = squint_tells_aliases(fit) & (abs(angles).max(axis=2, keepdims=True) <= 2)
    geometries[..., ANGLES] = np.where(told_apart, angles, aperture.wrapped(angles))
    gains = fit.data.scale * np.outer(user_gains, hop_gains) * aperture.alias_sign(angles - geometries[..., ANGLES])

    paths, selective = [], [*model.user_paths.selective, *model.departures.selective]
    for pair in np.argsort(-np.outer(model.user_paths.powers, model.departures.powers).ravel()).tolist():
        user, hop = divmod(pair, hops)
        geometry, gain, deviation = geometries[user, hop], complex(gains[user, hop]), deviations[user][hop]
        errors = {name: deviation[column] for name, column in _SUMMED.items() if deviation[column]}
        errors |= {name: at_bs[hop][column] for name, column in _AT_BS.items() if at_bs[hop][column]}
        errors["gain"] = abs(gain) * hypot(deviation[AMPLITUDE], deviation[PHASE])
        follows_delay = fit.data.subcarriers > 1 and not (selective[user] or selective[users + hop])
        path = describe_path(
            measurement,
            geometry[:DELAY],
            gain,
            user_lit[user] * hop_lit[hop] if hop_lit.shape[1] > 1 else user_lit[user],
            bs_wavefront=model.arrivals.geometry[hop, :DELAY] if fit.data.antennas > 1 else None,
            delay_s=float(geometry[DELAY]) if follows_delay else None,
            standard_errors={name: error for name, error in errors.items() if follows_delay or name != "delay_s"},
        )
        paths.append(path)
    return tuple(paths)


def _gains_and_visibility(paths: PathSet) -> tuple[Array, Array]:
    """A taper's peak and mean phase, and a spectrum's RMS, go into the gain."""
    lit = abs(paths.visibility)
    peaks = lit.max(axis=1) + 1e-300
    phases = np.exp(1j * np.angle(paths.visibility.sum(axis=1) * paths.spectra.sum(axis=1)))
    strengths = np.sqrt((abs(paths.spectra) ** 2).mean(axis=1))
    return paths.gains * peaks * phases * strengths, lit / peaks[:, None]
