"""Checks on a measurement. Each message is one line that gives the value, the cause and the remedy."""

from .fields import cleaned
from .layouts import checked_positions
from .pilots import checked_states, phase_bits_of_coefficients
from .sizes import check_sizes
from .values import did_you_mean, dimensions, numeric

__all__ = [
    "check_sizes",
    "checked_positions",
    "checked_states",
    "cleaned",
    "did_you_mean",
    "dimensions",
    "numeric",
    "phase_bits_of_coefficients",
]
