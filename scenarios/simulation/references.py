"""The references that know the true paths: Oracle LS and the Cramér-Rao bounds."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from fresnelops.operators import RealForm
from fresnelops.operators.arrays import Array, energy
from fresnelops.solvers import Estimate

from ..together import Relation
from .propagation import Propagation
from .scenario import Trial

_ROUNDING = 1e-10  # relative singular values below this are exact ambiguities
UNRESOLVED = "a few true paths, and the rays of a clustered channel are too many and too close to be told apart"


def oracle_ls(trial: Trial) -> Estimate:
    """Least squares on the gains alone, given every path's position, delay and visibility region, and any impairments.

    As in the TS-JBE paper, each pair of a user path and a BS path has a gain of its own.
    """
    measurement, (left, right) = trial.calibrated, _propagation(trial).pairs()
    right = _through_elements(trial, right)
    design = np.einsum("fjm,fjp->fmpj", left, _seen(trial, right)).reshape(-1, left.shape[1])
    norms = np.maximum(np.linalg.norm(design, axis=0), np.finfo(float).tiny)
    gains = np.linalg.lstsq(design / norms, measurement.observations.ravel(), rcond=_ROUNDING)[0] / norms
    return Estimate(channel=measurement.from_cube(left.mT * gains @ right), noise_variance=trial.noise_variance)


def cramer_rao_bound(trial: Trial | Sequence[Trial], relation: Relation | None = None) -> float:
    """The least NMSE of an unbiased estimator that is told the number of paths, their regions and any impairments.

    It is tr(J F⁺ Jᴴ)/‖h‖², where J is the channel's derivative by every path's gain, direction, range and delay, and
    F = 2 Re(JᴴAᴴA J)/σ² is the Fisher information under the pilots A. A direct path is an unknown constant on each
    antenna and subcarrier. The bound is infinite if the pilots cannot identify the channel.

    For the trials of `draw_group` and their scenario's `relation`, it bounds the mean NMSE of a joint estimate. Several
    "users" share the paths to the base station. The antennas of the "same-user" share all but the user paths' gains.
    A "track" shares everything, with an unknown Doppler frequency for each user path, and its last slot is scored.
    """
    trials = as_group(trial, relation)
    moved, seen, _ = _jacobians(trials, relation)
    moved = [part / np.sqrt(energy(each.channel)) for each, part in zip(trials, moved, strict=True)]
    norms = np.maximum(np.linalg.norm(np.vstack(moved), axis=0), np.finfo(float).tiny)
    # In parameters that move the channels orthonormally, the ambiguities are gone.
    _, sizes, directions = np.linalg.svd(np.vstack(moved) / norms, full_matrices=False)
    kept = sizes > _ROUNDING * sizes[0]
    basis = directions[kept].T / sizes[kept]
    _, roots, axes = np.linalg.svd(seen / norms @ basis, full_matrices=False)
    if len(roots) < kept.sum() or roots[-1] <= _ROUNDING * roots[0]:
        return np.inf
    errors = [energy(part / norms @ basis @ axes.T / roots) for part in (moved[-1:] if relation == "track" else moved)]
    return float(trials[0].noise_variance / 2 * np.mean(errors))


def wavefront_covariances(trials: Sequence[Trial], relation: Relation | None, paths: Sequence[int]) -> list[Array]:
    """For each trial, the Cramér-Rao covariance of one user path's direction cosines and curvature.

    `paths` has that path's index in each trial. The unknowns are those of `cramer_rao_bound`, except that on a cascade
    the direction and curvature of the line of sight to the base station are known. A covariance is infinite if the
    pilots do not identify these parameters.
    """
    _, seen, maps = _jacobians(trials, relation)
    propagation = _propagation(trials[0])
    band, count = propagation.frequencies_hz, len(propagation.user.gains)
    if onward := propagation.onward:
        first = count * len(list(propagation.user.log_derivatives(band))) + 2  # after its amplitude and phase
        known = maps[0][first : first + len(list(onward.waves.log_derivatives(band)))].any(axis=0)
        seen, maps = seen[:, ~known], [own[:, ~known] for own in maps]
    norms = np.maximum(np.linalg.norm(seen, axis=0), np.sqrt(np.finfo(float).tiny))
    _, roots, axes = np.linalg.svd(seen / norms, full_matrices=False)
    kept = roots > _ROUNDING * roots[0]
    rows = count * (2 + np.arange(len(list(propagation.user.waves.log_derivatives(band)))))
    covariances = []
    for own, path in zip(maps, paths, strict=True):
        wanted = own[rows + path] / norms
        along = wanted @ axes[kept].T
        identified = np.allclose(np.linalg.norm(along, axis=1) / np.linalg.norm(wanted, axis=1), 1, rtol=1e-8)
        covariance = trials[0].noise_variance / 2 * (along / roots[kept] ** 2) @ along.T
        covariances.append(covariance if identified else np.full_like(covariance, np.inf))
    return covariances


def as_group(trial: Trial | Sequence[Trial], relation: Relation | None) -> list[Trial]:
    """One trial or several as a list, after checking that several come with their relation."""
    trials = [trial] if isinstance(trial, Trial) else list(trial)
    if not trials or (relation not in get_args(Relation) and (relation or len(trials) > 1)):
        raise ValueError(f"give one trial, or several with their relation: {', '.join(get_args(Relation))}")
    return trials


def _jacobians(trials: Sequence[Trial], relation: Relation | None) -> tuple[list[Array], Array, list[Array]]:
    """By the parameters of the whole group: each trial's J, the stacked A J of all, and the `_parameter_maps`."""
    triangles, maps = [_triangles(each) for each in trials], _parameter_maps(trials, relation)
    moved, shown = ([pair[side] @ own for pair, own in zip(triangles, maps, strict=True)] for side in (0, 1))
    # Only the ratios of the noises weigh the measurements, so that a noiseless trial has a bound of zero.
    noise = trials[0].noise_variance
    seen = np.vstack(
        [np.sqrt(noise / each.noise_variance if noise else 1) * part for each, part in zip(trials, shown, strict=True)]
    )
    return moved, seen, maps


def _triangles(trial: Trial) -> tuple[Array, Array]:
    """Real matrices of a few rows, whose columns have the inner products of those of J and of A J."""
    left, right = (np.stack(factors, axis=1) for factors in zip(*_propagation(trial).derivatives(), strict=True))
    right = _through_elements(trial, right)
    moved, seen = (
        np.asarray(np.linalg.qr(_coordinates(left, rows), mode="r")) for rows in (right, _seen(trial, right))
    )
    return moved, seen


def _parameter_maps(trials: Sequence[Trial], relation: Relation | None) -> list[Array]:
    """For each trial, its own parameters × those of all: the shared ones, and then those that are not shared.

    `Propagation.derivatives` begins with the user's paths, and those with their log-amplitudes and then their phases.
    """
    propagation = _propagation(trials[0])
    user, units = propagation.user, np.eye(sum(1 for _ in propagation.derivatives()))
    paths = len(user.gains)
    if relation == "track":  # each path's Doppler frequency turns its phase from slot to slot
        return [np.c_[units, slot * units[:, paths : 2 * paths]] for slot in range(len(trials))]
    own = paths * (2 if relation == "same-user" else len(list(user.log_derivatives(propagation.frequencies_hz))))
    return [np.c_[units[:, own:], np.kron(place, units[:, :own])] for place in np.eye(len(trials))]


def _propagation(trial: Trial) -> Propagation:
    if trial.clusters:
        raise ValueError(f"oracle-ls and crb need {UNRESOLVED}")
    if trial.propagation is None:
        raise ValueError("oracle-ls and crb need the true paths, which a channel from a file does not have")
    return trial.propagation


def _through_elements(trial: Trial, rows: Array) -> Array:
    return rows if trial.element_gains is None else rows * trial.element_gains


def _seen(trial: Trial, rows: Array) -> Array:
    """These rows as observed through the pilots, without the part that a direct path could explain."""
    seen = trial.calibrated.observe(rows)
    return seen if trial.direct_path is None else seen - seen.mean(axis=-1, keepdims=True)


def _coordinates(left: Array, right: Array) -> Array:
    """Real columns with the inner products of the factored cubes, in a basis whose size does not grow with N."""
    subcarriers, parameters, paths, length = right.shape
    reduced = np.asarray(np.linalg.qr(right.reshape(subcarriers, -1, length).mT, mode="r"))
    cubes = np.einsum("fjkm,frjk->fmrj", left, reduced.reshape(subcarriers, -1, parameters, paths))
    return RealForm.stack(cubes.reshape(-1, parameters))
