"""How each column of the results is averaged, and how columns and settings are named in plots and tables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

FAILED_NMSE = 1.0
"""A trial that failed counts as an estimate of zero, so that failing on difficult trials cannot improve a mean."""


@dataclass(frozen=True)
class Quantity:
    """A numeric column of the results.

    Attributes:
        label: Its name on an axis, with its unit.
        format: How a table prints it.
        failed: The value that a failed trial counts as; None leaves failed trials out.
        rms: Whether trials are combined as a root mean square, instead of a mean.
        logarithmic: Whether its axis is logarithmic.
        reference: The legend's label for the column that is drawn beside it, which `BUILT_IN_METRICS` names.
    """

    label: str
    format: str = "#.3g"
    failed: float | None = None
    rms: bool = False
    logarithmic: bool = False
    reference: str = ""

    def combine(self, values: pd.Series, failed: pd.Series) -> float:
        """One figure from the trials of one point and method. Trials without a value are left out."""
        numbers = values[~failed].dropna().to_numpy(float)
        if not len(numbers):
            return np.nan
        if self.failed is not None:
            numbers = np.r_[numbers, np.full(failed.sum(), self.failed)]
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.sqrt(np.mean(numbers**2)) if self.rms else numbers.mean())


_QUANTITIES = {
    "nmse": Quantity("NMSE (dB)", ".1f", failed=FAILED_NMSE),
    "seconds": Quantity("Time for an estimate (s)", logarithmic=True),
    "iterations": Quantity("Iterations", ".1f"),
    "converged": Quantity("Share of estimates that converged", ".2f"),
    "expected_nmse": Quantity("Expected NMSE", logarithmic=True),
    "nmse_bound": Quantity("NMSE bound", logarithmic=True),
    "visibility_error": Quantity("Share of elements with the wrong visibility", ".3f"),
    "beamforming_gain": Quantity("Beamforming gain (share of the ideal)", ".3f", failed=0.0),
    "rate": Quantity("Achievable rate (bit/s/Hz)", ".2f", failed=0.0, reference="True channel"),
    "rate_true": Quantity("Rate with the true channel (bit/s/Hz)", ".2f"),
    "position_error": Quantity("RMS position error (m)", rms=True, logarithmic=True, reference="Cramér-Rao bound"),
    "position_bound": Quantity("Bound on the RMS position error (m)", rms=True, logarithmic=True),
}
_SETTING_LABELS = {
    "snr_db": "SNR (dB)",
    "pilots": "Pilots",
    "visible": "Visible share",
    "elements": "Elements",
    "bs_antennas": "BS antennas",
    "paths": "Paths",
    "subcarriers": "Subcarriers",
    "phase_bits": "Phase resolution (bits)",
    "range_m": "Distance (m)",
    "range_rayleigh": "Distance (Rayleigh distances)",
    "users": "Users",
    "speed_m_s": "Speed (m/s)",
}


def quantity(column: str) -> Quantity:
    """A user's own column is averaged, and labelled with its name."""
    return _QUANTITIES.get(column, Quantity(column))


def setting_label(setting: str) -> str:
    return _SETTING_LABELS.get(setting, setting)
