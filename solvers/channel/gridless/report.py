"""The paths of a fit as users read them, with their standard errors."""

from __future__ import annotations

from math import hypot

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.waves import ANGLE, ANGLES, CURVATURE, DELAY, VERTICAL_ANGLE

from ..result import Path, describe_path
from .bundle import AMPLITUDE, PHASE, Bundle
from .explanation import Explanation, parametric_error
from .refinement import parameter_covariance
from .squint import squint_tells_aliases

_SUMMED = {"angle": ANGLE, "vertical_angle": VERTICAL_ANGLE, "curvature": CURVATURE, "delay_s": DELAY}
_ADDS_UP = np.isin(np.arange(DELAY + 1), list(_SUMMED.values()))
_AT_BS = {"bs_angle": ANGLE, "bs_vertical_angle": VERTICAL_ANGLE}


def report_paths(explanation: Explanation) -> tuple[Path, ...]:
    """One path per pair of a user path and a hop, strongest first: only their sums and products can be told."""
    fit = explanation.fit
    link, users, hops = fit.link, len(fit.users), len(fit.departures)
    if not users:
        return ()
    # The covariance holds the visibilities fixed, so scale it to the error that the whole estimate expects.
    covariance = parameter_covariance(fit) * max(1.0, explanation.error / (parametric_error(fit) + 1e-300))
    by_column = np.einsum("acbc->abc", covariance.reshape(users + 2 * hops, 8, -1, 8))
    own = np.einsum("aac->ac", by_column)
    summed = own[:users, None] + own[users : users + hops] + 2 * by_column[:users, users : users + hops]
    deviations, at_bs = np.sqrt(summed.clip(0)).tolist(), np.sqrt(own[users + hops :]).tolist()

    user_gains, user_lit = _gains_and_visibility(fit.users)
    hop_gains, hop_lit = _gains_and_visibility(fit.departures)
    geometries = fit.users.geometry[:, None] + fit.departures.geometry * _ADDS_UP
    angles = geometries[..., ANGLES].copy()
    told_apart = squint_tells_aliases(fit) & (abs(angles).max(axis=2, keepdims=True) <= 2)
    geometries[..., ANGLES] = np.where(told_apart, angles, link.aperture.wrapped(angles))
    gains = link.scale * np.outer(user_gains, hop_gains) * link.aperture.alias_sign(angles - geometries[..., ANGLES])

    paths, selective = [], fit.selective.tolist()
    for pair in np.argsort(-np.outer(fit.users.energies, fit.departures.energies).ravel()).tolist():
        user, hop = divmod(pair, hops)
        geometry, gain, deviation = geometries[user, hop], complex(gains[user, hop]), deviations[user][hop]
        errors = {name: deviation[column] for name, column in _SUMMED.items() if deviation[column]}
        errors |= {name: at_bs[hop][column] for name, column in _AT_BS.items() if at_bs[hop][column]}
        errors["gain"] = abs(gain) * hypot(deviation[AMPLITUDE], deviation[PHASE])
        follows_delay = link.wideband and not (selective[user] or selective[users + hop])
        path = describe_path(
            link.measurement,
            geometry[:DELAY],
            gain,
            user_lit[user] * hop_lit[hop] if hop_lit.shape[1] > 1 else user_lit[user],
            bs_wavefront=fit.arrivals.geometry[hop, :DELAY] if link.antennas > 1 else None,
            delay_s=float(geometry[DELAY]) if follows_delay else None,
            standard_errors={name: error for name, error in errors.items() if follows_delay or name != "delay_s"},
        )
        paths.append(path)
    return tuple(paths)


def _gains_and_visibility(waves: Bundle) -> tuple[Array, Array]:
    """A shadow's peak and mean phase, and a spectrum's RMS, go into the gain."""
    lit = abs(waves.visibility)
    peaks = lit.max(axis=1) + 1e-300
    phases = np.exp(1j * np.angle(waves.visibility.sum(axis=1) * waves.spectra.sum(axis=1)))
    strengths = np.sqrt((abs(waves.spectra) ** 2).mean(axis=1))
    return waves.gains * peaks * phases * strengths, lit / peaks[:, None]
