"""Checks on a measurement. Each message gives the value, the cause and the remedy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fresnelops.operators.arrays import inexact

if TYPE_CHECKING:
    from .measurement import Measurement


def cleaned(measurement: Measurement) -> dict[str, Any]:
    """The fields in their plain types."""
    y = np.asarray(measurement.y)
    if not np.isfinite(y).all():
        raise ValueError("y holds NaN or Inf")
    fields: dict[str, Any] = {"y": y.astype(inexact(y.dtype), copy=False)}
    if measurement.subcarrier_hz is not None:
        fields["subcarrier_hz"] = np.asarray(measurement.subcarrier_hz, dtype=float).ravel()
    return fields


def check_sizes(measurement: Measurement) -> None:
    """That the fields agree with each other."""
    if measurement.observations.shape[-1] != measurement.pilots.shape[1]:
        raise ValueError(f"y has shape {measurement.y.shape}, and the pilots {measurement.pilots.shape}")
