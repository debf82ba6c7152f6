"""The error of the source position that an estimate's paths imply, and its Cramér-Rao bound."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, nan

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLES, CURVATURE, foreshortening
from fresnelops.solvers import Estimate, Path, RisMeasurement
from fresnelops.solvers.channel.result import describe_path
from fresnelops.solvers.channel.user_position import with_user_positions

from ..metrics import path_energy, separations
from ..together import Relation
from .references import as_group, wavefront_covariances
from .scenario import Trial

_PLANE_WAVE_RANGE_M = 1e12


def position_error(trial: Trial, result: Estimate) -> float:
    """The distance in metres between the true and the estimated position of the source.

    The source is that of the strongest path from the user, or on a clustered channel that of the line of sight. Its
    estimate is the direction and range of the strongest estimated path within one beamwidth of the true path, or of the
    nearest path if none is that close. On a cascade the position of the base station is taken as known, and the line of
    sight to it is subtracted from that path's direction cosines and curvature.

    The error is infinite if the estimated path has no finite range. It is NaN if the estimate has no paths, or if a
    clustered channel has no line of sight on one of its hops.
    """
    if not (wavefronts := _true_wavefronts(trial)) or not result.paths:
        return nan
    (source, onward, at_bs), measurement = wavefronts, trial.measurement
    summed = source.copy()
    if onward is not None:
        summed[: CURVATURE + 1] += onward[: CURVATURE + 1]
    true_path = describe_path(measurement, summed, 1, np.ones(1), bs_wavefront=at_bs)
    distances = separations(measurement, [true_path], result.paths)[0]
    close = [path for path, distance in zip(result.paths, distances, strict=True) if distance <= 1]
    path = max(close, key=path_energy) if close else result.paths[distances.argmin()]
    if isinstance(measurement, RisMeasurement) and onward is not None:
        path = replace(path, range_m=None, user_angle=None, user_vertical_angle=None)
        (path,) = with_user_positions(_with_base_station(measurement, onward), (path,))
        cosines = path.user_angle or 0.0, path.user_vertical_angle or 0.0
    else:
        cosines, path = (path.angle, path.vertical_angle or 0.0), _with_range(measurement.aperture, path)
    if path.range_m is None or path.range_m == inf:
        return inf
    return float(np.linalg.norm(path.range_m * _direction(*cosines) - _position(measurement.aperture, source)))


def position_bound(trial: Trial | Sequence[Trial], relation: Relation | None = None) -> float:
    """The Cramér-Rao bound on the RMS of `position_error`, in metres: √tr(G C Gᵀ).

    C is the Cramér-Rao covariance of the path's direction cosines and curvature, and G is the derivative of the
    position by them. The gain, direction, range and delay of every path are unknown. Visibility regions, impairments
    and the position of the base station are known. Delays say nothing of ranges, as with an unknown clock offset.

    For the trials of `draw_group` and their `relation`, it is the bound of a joint estimate, as an RMS over the trials
    or for the last slot of a track. It is NaN for a clustered channel, and infinite if the pilots do not identify the
    position.
    """
    trials = as_group(trial, relation)
    if trials[0].clusters:
        return nan
    sources = [_true_wavefronts(each) for each in trials]
    covariances = wavefront_covariances(trials, relation, [_strongest(each) for each in trials])
    variances = []
    for wavefronts, covariance in zip(sources, covariances, strict=True):
        assert wavefronts
        slopes = _position_derivatives(trials[0].measurement.aperture, wavefronts[0])
        variances.append(np.trace(slopes @ covariance @ slopes.T) if np.isfinite(covariance).all() else inf)
    return float(np.sqrt(variances[-1] if relation == "track" else np.mean(variances)))


def require_positions(trial: Trial) -> None:
    """Refuse a trial that has no true positions."""
    if not (trial.propagation or trial.clusters):
        raise ValueError(
            "position_error needs the true paths, which a channel from a file does not have; remove it from metrics"
        )


def _true_wavefronts(trial: Trial) -> tuple[Array, Array | None, Array | None] | None:
    """The source's wavefront; and on a cascade those of the line of sight, at the surface and at the base station."""
    require_positions(trial)
    if propagation := trial.propagation:
        source = propagation.user.waves.wavefronts[_strongest(trial)]
        onward, at_bs = propagation.onward.waves if propagation.onward else None, propagation.at_bs
    elif all(hop[0].line_of_sight for hop in (trial.clusters, trial.bs_clusters) if hop):
        source = trial.clusters[0].waves.wavefronts[0]
        onward, at_bs = (trial.bs_clusters[0].waves, trial.bs_clusters[0].at_bs) if trial.bs_clusters else (None, None)
    else:
        return None
    return source, onward.wavefronts[0] if onward else None, at_bs.wavefronts[0] if at_bs else None


def _strongest(trial: Trial) -> int:
    assert trial.propagation
    user = trial.propagation.user
    return int(np.argmax(power(user.gains) * np.square(user.visibility, dtype=float).sum(axis=-1)))


def _with_base_station(measurement: RisMeasurement, line_of_sight: Array) -> RisMeasurement:
    """With the `bs_position_m` that gives this wavefront at the surface."""
    across, forward, up = _position(measurement.aperture, line_of_sight)
    offset_m = np.array([across, up, forward])
    shifted = replace(measurement, bs_position_m=offset_m).bs_offset_m  # `positions_m` may have any origin
    assert shifted is not None
    return replace(measurement, bs_position_m=2 * offset_m - shifted)


def _with_range(aperture: Aperture, path: Path) -> Path:
    """A user's method may give the curvature alone."""
    if path.range_m is not None or path.curvature <= 0:
        return path
    shortening = 1 - np.square([path.angle, path.vertical_angle or 0.0]) @ aperture.axis_weights
    return replace(path, range_m=float(shortening / path.curvature))


def _direction(across: float, up: float) -> Array:
    """The unit vector (horizontal, toward the front, vertical) with these direction cosines."""
    return np.array([across, np.sqrt(max(0.0, 1 - across**2 - up**2)), up])


def _position(aperture: Aperture, wavefront: Array) -> Array:
    curvature = wavefront[CURVATURE]
    range_m = foreshortening(aperture, wavefront) / curvature if curvature else _PLANE_WAVE_RANGE_M
    return range_m * _direction(*wavefront[ANGLES])


def _position_derivatives(aperture: Aperture, wavefront: Array) -> Array:
    """3 × parameters: by each direction cosine that the aperture has, and by the curvature."""
    cosines, curvature = wavefront[ANGLES], wavefront[CURVATURE]
    direction, range_m = _direction(*cosines), foreshortening(aperture, wavefront) / curvature
    turning = np.array([[1, 0], -cosines / direction[1], [0, 1]])
    by_cosines = range_m * turning - np.outer(direction, 2 * aperture.axis_weights * cosines / curvature)
    return np.c_[by_cosines[:, : 1 + aperture.planar], -range_m / curvature * direction]
