"""The achievable rate on the true channel of a trial, once the link has been configured."""

from dataclasses import replace

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.solvers import Estimate
from fresnelops.solvers.channel.configuration import Configuration

from ..metrics import applied_configuration, ideal_configuration
from .scenario import Trial


def achievable_rate(trial: Trial, result: Estimate | None = None) -> float:
    """The mean over subcarriers f of log₂(1 + |w_fᴴ (H_f x + d_f)|² / σ²), in bit/s/Hz.

    H, d and σ² are the trial's true channel, direct path and noise variance. The surface coefficients x and the
    unit-norm combiners w come from `configure` on `result`, or on the true channel if there is no `result`. The surface
    keeps its `phase_bits` and its true states. On the array link the received term is |w_fᴴ h_f|². Data are sent at the
    power of the pilots, and the pilot overhead is not subtracted. The cost is that of one call of `configure`.
    """
    if result is None:
        chosen = ideal_configuration(trial.measurement, trial.channel, trial.direct_path, trial.ris_states)
    else:
        chosen = applied_configuration(trial.measurement, result.channel, result.direct_path, trial.ris_states)
    with np.errstate(divide="ignore"):
        return float(np.mean(np.log2(1 + _received_powers(trial, chosen) / trial.noise_variance)))


def _received_powers(trial: Trial, chosen: Configuration) -> Array:
    """One for each subcarrier."""
    if chosen.combiner.ndim == 1:
        return np.array([chosen.power_on(trial.channel, trial.direct_path)])
    powers = []
    for subcarrier, combiner in enumerate(chosen.combiner.T):
        phases = chosen.ris_phases
        phases = phases[:, subcarrier] if phases is not None and phases.ndim == 2 else phases
        direct_path = None if trial.direct_path is None else trial.direct_path[..., subcarrier]
        narrowband = replace(chosen, combiner=combiner, ris_phases=phases)
        powers.append(narrowband.power_on(trial.channel[..., subcarrier], direct_path))
    return np.array(powers)
