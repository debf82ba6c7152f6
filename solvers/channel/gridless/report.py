"""Conversion of a posterior to an `Estimate`: the channel, its error, and the paths with their standard errors."""

from math import hypot
from typing import Any

import numpy as np

from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLE, ANGLES, CURVATURE, DELAY, VERTICAL_ANGLE

from ...model import AMPLITUDE, PARAMETERS, PHASE, Fit, LowRank, PathSet
from ...model.scattering import Scattering
from ..measurement import Measurement
from ..result import Estimate, Path, Spectrum, describe_path
from .moves.band import squint_tells_aliases
from .posterior import ChannelPosterior
from .tuning import TUNING

_SUMMED = {"angle": ANGLE, "vertical_angle": VERTICAL_ANGLE, "curvature": CURVATURE, "delay_s": DELAY}
_ADDS_UP = np.isin(np.arange(DELAY + 1), list(_SUMMED.values()))
_AT_BS = {"bs_angle": ANGLE, "bs_vertical_angle": VERTICAL_ANGLE}


def outline(measurement: Measurement, fit: Fit, channel: LowRank, **fields: Any) -> Estimate:
    """An `Estimate` with the channel and any direct path in the measurement's units and shapes, plus `fields`."""
    if fit.model.direct:
        values = fit.data.scale * fit.data.joined(np.transpose(fit.direct_parts))
        fields["direct_path"] = values.reshape(len(values), *measurement.y.shape[2:])
    return Estimate(channel=measurement.from_cube(fit.data.scale * channel.beams @ channel.rows), **fields)


def report(measurement: Measurement, posterior: ChannelPosterior, **fields: Any) -> Estimate:
    fit, parts = posterior.fit, posterior.bound_parts
    error = posterior.error
    # A posterior mean is orthogonal to its error, so the channel's energy is the sum of their energies.
    expected = float(error / (posterior.mean.energy + error)) if error else 1.0
    fields |= {"expected_nmse": expected, "nmse_bound": max(sum(parts.values()), expected), "bound_parts": parts}
    fields["noise_variance"] = measurement.noise_variance or fit.data.scale**2 * posterior.noise
    total, diffuse = posterior.mean.energy + error + 1e-300, posterior.white_energy
    if posterior.scattering:
        cells = (spectrum := _spectrum(measurement, posterior.scattering, total)).power
        fields["spectrum"], diffuse = spectrum, total * cells[cells < TUNING.specular_share].sum()
    fields["diffuse_share"] = float(min(diffuse / total, 1.0))
    paths = _paths(measurement, posterior.paths, error) if len(posterior.paths.model.user_paths) else ()
    return outline(measurement, fit, posterior.mean, paths=paths, **fields)


def _spectrum(measurement: Measurement, scattering: Scattering, total_energy: float) -> Spectrum:
    """The `Spectrum` in the measurement's axes, with the rings sorted by curvature."""
    grid, signatures, (_, columns) = scattering.grid, scattering.signatures, scattering.grid.grid_shape
    order, angles = grid.rings[:, CURVATURE].argsort(), grid.wavefronts(np.arange(grid.angles))[:, ANGLES]
    cells = scattering.spectra.reshape(-1, len(order), *grid.grid_shape)[:, order]
    cells, across, down = (
        cells * (np.prod(measurement.channel_shape) / total_energy),
        angles[:columns, 0],
        angles[::columns, 1],
    )
    places = {name: np.full(len(cells), np.nan) for name in ("delay_s", "bs_angle", "bs_vertical_angle")}
    for axis, values in zip(signatures.axes, signatures.parameters.T, strict=True):
        if axis.name in _AT_BS:
            values = measurement.bs_aperture.wrapped(values, _AT_BS[axis.name])
        if axis.name in places:
            places[axis.name][: len(values)] = values
    delays_s, bs_across, bs_down = places.values()
    if measurement.element_order == "F":
        cells, across, down = (cells.mT, down, across) if grid.aperture.planar else (cells, across, down)
        bs_across, bs_down = (bs_down, bs_across) if measurement.bs_aperture.planar else (bs_across, bs_down)
    return Spectrum(
        power=cells,
        angles=across,
        vertical_angles=down,
        curvatures=grid.rings[order, CURVATURE],
        delays_s=delays_s,
        bs_angles=bs_across,
        bs_vertical_angles=bs_down,
    )


def _paths(measurement: Measurement, fit: Fit, error: float) -> tuple[Path, ...]:
    """One path per pair of a user path and a BS path, strongest first. Only such pairs are identifiable."""
    model, aperture, (user_paths, departures, arrivals) = fit.model, measurement.aperture, fit.model.blocks
    users, hops, free = len(user_paths), len(departures), np.flatnonzero(model.free)
    # The covariance treats the visibilities as known, so scale it up to the expected error of the whole estimate.
    covariance = np.zeros((model.free.size, model.free.size))
    covariance[free[:, None], free] = (
        fit.inverse_hessian / 2 * max(1.0, error / (fit.parameter_error + 1e-30 * error + 1e-300))
    )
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
        lit = user_lit[user] * hop_lit[hop] if model.tapered or departures.shape_nats.any() else user_lit[user]
        paths.append(describe_path(measurement, geometry[:DELAY], gain, lit, **fields))
    return tuple(paths)


def _gains_and_visibility(paths: PathSet) -> tuple[Array, Array]:
    """Gains and visibilities with a peak of one. Each gain absorbs the taper's peak, the phase and the RMS spectrum."""
    peaks = (lit := abs(paths.visibility)).max(axis=1) + 1e-300
    phases = np.exp(1j * np.angle(paths.visibility.sum(axis=1) * paths.spectra.sum(axis=1)))
    return paths.gains * peaks * phases * np.sqrt(power(paths.spectra).sum(1) / paths.spectra.shape[1]), lit / peaks[
        :, None
    ]
