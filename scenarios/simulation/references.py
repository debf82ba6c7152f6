"""The two references that are told the truth: Oracle LS and the Cramér-Rao bound."""

import numpy as np

from fresnelops.operators import RealForm
from fresnelops.operators.arrays import Array, energy
from fresnelops.solvers import Estimate

from .propagation import Propagation
from .scenario import Trial

_ROUNDING = 1e-10  # relative singular values below this are exact ambiguities
UNRESOLVED = "a few true paths, and the rays of a clustered channel are too many and too close to be told apart"


def oracle_ls(trial: Trial) -> Estimate:
    """Least squares on the gains alone, given every path's position, delay and visible region, and any impairments.

    As in the TS-JBE paper, each pair of a user path and a BS path has a gain of its own.
    """
    measurement, (left, right) = trial.calibrated, _propagation(trial).pairs()
    right = _through_elements(trial, right)
    design = np.einsum("fjm,fjp->fmpj", left, _seen(trial, right)).reshape(-1, left.shape[1])
    norms = np.maximum(np.linalg.norm(design, axis=0), np.finfo(float).tiny)
    gains = np.linalg.lstsq(design / norms, measurement.observations.ravel(), rcond=_ROUNDING)[0] / norms
    return Estimate(channel=measurement.from_cube(left.mT * gains @ right), noise_variance=trial.noise_variance)


def cramer_rao_bound(trial: Trial) -> float:
    """The least NMSE of an unbiased estimator that is told the number of paths, their regions and any impairments.

    It is tr(J F⁺ Jᴴ)/‖h‖², where J is the channel's derivative by every path's gain, direction, range and delay, and
    F = 2 Re(JᴴAᴴA J)/σ² is the Fisher information under the pilots A. A direct path is an unknown constant on each
    antenna and subcarrier. The bound is infinite where the pilots miss a change in the channel.
    """
    left, right = (np.stack(factors, axis=1) for factors in zip(*_propagation(trial).derivatives(), strict=True))
    right = _through_elements(trial, right)
    jacobian, seen = _coordinates(left, right), _coordinates(left, _seen(trial, right))
    norms = np.maximum(np.linalg.norm(jacobian, axis=0), np.finfo(float).tiny)
    # In parameters that move the channel orthonormally, the ambiguities are gone and the trace is that of F⁻¹.
    _, sizes, directions = np.linalg.svd(jacobian / norms, full_matrices=False)
    kept = sizes > _ROUNDING * sizes[0]
    information = np.linalg.svd(seen / norms @ (directions[kept].T / sizes[kept]), compute_uv=False) ** 2
    if len(information) < kept.sum() or information[-1] <= _ROUNDING**2 * information[0]:
        return np.inf
    return float(trial.noise_variance / 2 * np.sum(1 / information) / energy(trial.channel))


def _propagation(trial: Trial) -> Propagation:
    if trial.clusters:
        raise ValueError(f"oracle-ls and crb need {UNRESOLVED}")
    if trial.propagation is None:
        raise ValueError("oracle-ls and crb need the true paths, which a channel from a file does not have")
    return trial.propagation


def _through_elements(trial: Trial, rows: Array) -> Array:
    return rows if trial.element_gains is None else rows * trial.element_gains


def _seen(trial: Trial, rows: Array) -> Array:
    """What the pilots show of these rows, less what a direct path could explain."""
    seen = trial.calibrated.observe(rows)
    return seen if trial.direct_path is None else seen - seen.mean(axis=-1, keepdims=True)


def _coordinates(left: Array, right: Array) -> Array:
    """Real columns with the inner products of the factored cubes, in a basis whose size does not grow with N."""
    subcarriers, parameters, paths, length = right.shape
    reduced = np.asarray(np.linalg.qr(right.reshape(subcarriers, -1, length).mT, mode="r"))
    cubes = np.einsum("fjkm,frjk->fmrj", left, reduced.reshape(subcarriers, -1, parameters, paths))
    return RealForm.stack(cubes.reshape(-1, parameters))
