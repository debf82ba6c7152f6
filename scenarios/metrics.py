"""The quality of an estimate: against the true channel if it is known, and otherwise against held-out pilots."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fresnelops.operators.arrays import Array, energy
from fresnelops.solvers import Estimate, Measurement, Path, RisMeasurement, estimate
from fresnelops.solvers.channel.configuration import Configuration, configure_as_measured
from fresnelops.solvers.channel.gridless.noise import least_noise
from fresnelops.solvers.channel.methods import Method


def nmse(channel: Array, truth: Array) -> float:
    """‖channel − truth‖²/‖truth‖², linear."""
    if channel.shape != truth.shape:
        raise ValueError(f"the estimate has shape {channel.shape} and the truth {truth.shape}; they must agree")
    truth = truth.astype(complex, copy=False)  # the square of a physical gain underflows single precision
    return _ratio(energy(channel - truth), energy(truth))


def decibels(ratio: Array | float) -> Array:
    """10 log₁₀ of a power ratio; minus infinity for zero."""
    with np.errstate(divide="ignore"):
        return 10 * np.log10(ratio)


def beamforming_gain(
    measurement: Measurement,
    channel: Array,
    truth: Array,
    *,
    direct_path: Array | None = None,
    true_direct_path: Array | None = None,
    true_states: Array | None = None,
) -> float:
    """The power received on `truth` after `configure` on `channel`, divided by that after `configure` on `truth`.

    A surface keeps the measurement's `phase_bits` and `ris_states`, and its codes act as `true_states` where those
    are given. `configure` finds a local optimum, so the ratio can exceed 1 slightly.
    """
    if not channel.any() and direct_path is None:
        return 0.0
    chosen = applied_configuration(measurement, channel, direct_path, true_states)
    best = ideal_configuration(measurement, truth, true_direct_path, true_states)
    return _ratio(chosen.power_on(truth, true_direct_path), best.power)


def applied_configuration(
    measurement: Measurement, channel: Array, direct_path: Array | None, true_states: Array | None
) -> Configuration:
    """The configuration for an estimated channel, with the coefficients that the real surface gives its codes."""
    chosen = configure_as_measured(measurement, Estimate(channel=channel, direct_path=direct_path))
    return chosen if true_states is None else replace(chosen, ris_phases=true_states[chosen.codes])


def ideal_configuration(
    measurement: Measurement, truth: Array, true_direct_path: Array | None, true_states: Array | None
) -> Configuration:
    """The configuration for the true channel and the true states of the surface."""
    if true_states is not None and isinstance(measurement, RisMeasurement):
        measurement = replace(measurement, ris_states=true_states)
    return configure_as_measured(measurement, Estimate(channel=truth, direct_path=true_direct_path))


def visibility_error(measurement: Measurement, paths: Sequence[Path], true_paths: Sequence[Path]) -> float:
    """The share of elements that are misclassified as inside or outside a path's visibility region.

    An element is inside if its relative amplitude exceeds 0.5. Each true path is compared with the estimated path that
    is nearest in angle, and the shares are averaged with the true paths' powers as weights. NaN if either has no paths.
    """
    if not paths or not true_paths:
        return np.nan
    wrong = [
        np.mean((true.visibility > 0.5) != (paths[nearest].visibility > 0.5))
        for true, nearest in zip(true_paths, separations(measurement, true_paths, paths).argmin(axis=1), strict=True)
    ]
    return float(np.average(wrong, weights=[path_energy(path) for path in true_paths]))


def separations(measurement: Measurement, true_paths: Sequence[Path], paths: Sequence[Path]) -> Array:
    """True paths × paths: the angular distance in beamwidths, over both axes of the aperture and the base station."""
    squares = np.zeros((len(true_paths), len(paths)))
    for prefix, aperture in (("", measurement.aperture), ("bs_", measurement.bs_aperture)):
        axes = (1, 0) if aperture.planar and measurement.element_order == "F" else (0, 1)
        for name, axis in zip((f"{prefix}angle", f"{prefix}vertical_angle"), axes, strict=True):
            side = (aperture.shape[1 - axis] - 1) * aperture.pitches_m[axis] / aperture.wavelength_m
            true, found = ([getattr(path, name) or 0.0 for path in group] for group in (true_paths, paths))
            squares += (side * aperture.wrapped(np.subtract.outer(true, found), axis)) ** 2
    return np.sqrt(squares)


def path_energy(path: Path) -> float:
    """A path's energy on one BS antenna and one subcarrier, summed over the elements."""
    return abs(path.gain) ** 2 * float(np.sum(np.square(path.visibility, dtype=float)))


def residual_energy(measurement: Measurement, result: Estimate) -> float:
    """The energy in the (whitened) observations that an estimate does not explain."""
    return energy(residual(measurement, result))


def residual(measurement: Measurement, result: Estimate) -> Array:
    """F × M × P: the (whitened) observations with an estimate's drift taken out, less its channel and direct path."""
    steady = measurement if result.pilot_phases is None else measurement.turned(-result.pilot_phases)
    left = steady.observations - measurement.observe(measurement.to_cube(result.channel))
    return left if result.direct_path is None else left - measurement.to_cube(result.direct_path)


@dataclass(frozen=True)
class Holdout:
    """How well a method predicts held-out pilots. All values are shares of the received power without a direct path.

    Attributes:
        prediction_error: It includes the noise, so it cannot fall below `noise_share`. Near 1, nothing was learned.
        noise_share: From the given noise variance, or else the method's own; NaN where there is neither.
        least_noise_share: The given noise, or else the noise that is evident from redundant pilots, from BS directions
            without signal, and from the pilots' singular values. A method's own noise estimate is not used here,
            because it includes any part of the channel that the method missed.
    """

    prediction_error: float
    noise_share: float
    least_noise_share: float = 0.0


def holdout(measurement: Measurement, method: Method = "gridless", *, folds: int = 5, seed: int = 0) -> Holdout:
    """Cross-validate any method: each of `folds` runs predicts a random part of the pilots from the others.

    Pilots that share their noise are left out together. A run sees fewer pilots than a full estimate does, so the
    figure is pessimistic. No run can know the phase drift of a held-out pilot. If the method finds drift, it is
    therefore estimated in one more run on all pilots, and removed first.
    """
    slots = np.arange(measurement.pilots.shape[1]) // measurement.pilots_per_slot
    if not 2 <= folds <= slots[-1] + 1:
        raise ValueError(f"a holdout takes from 2 folds to one a pilot slot ({slots[-1] + 1} here), and got {folds}")
    fold_of_pilot = (np.random.default_rng(seed).permutation(slots[-1] + 1) % folds)[slots]
    return _holdout(measurement, method, fold_of_pilot, steadied=False)


def _holdout(measurement: Measurement, method: Method, fold_of_pilot: Array, *, steadied: bool) -> Holdout:
    missed = total = noise = 0.0
    for fold in range(fold_of_pilot.max() + 1):
        shown, hidden = np.flatnonzero(fold_of_pilot != fold), np.flatnonzero(fold_of_pilot == fold)
        result = estimate(measurement.with_pilots(shown), method)
        if result.pilot_phases is not None:
            if not steadied and (drift := estimate(measurement, method).pilot_phases) is not None:
                return _holdout(measurement.turned(-drift), method, fold_of_pilot, steadied=True)
            result = replace(result, pilot_phases=np.interp(np.arange(len(fold_of_pilot)), shown, result.pilot_phases))
        unseen = measurement.with_pilots(hidden)
        predicted = result if result.pilot_phases is None else replace(result, pilot_phases=result.pilot_phases[hidden])
        missed += residual_energy(unseen, predicted)
        # A strong direct path is easy to predict, and would flatter the figure.
        total += residual_energy(unseen, replace(predicted, channel=0 * result.channel))
        variance = result.noise_variance if measurement.noise_variance is None else measurement.noise_variance
        noise += variance * unseen.y.size
    least = measurement.noise_variance
    least = least_noise(measurement, residual(measurement, result)) if least is None else least
    return Holdout(_ratio(missed, total), _ratio(noise, total), _ratio(least * measurement.y.size, total))


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan
