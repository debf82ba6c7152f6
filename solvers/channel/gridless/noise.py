"""A lower limit on the noise variance, from the residual of any method."""

import numpy as np

from fresnelops.operators.arrays import Array

from ...model import Fit, Observations
from ...model.covariance import Covariance
from ...model.diffuse import DiffusePosterior
from ..measurement import Measurement
from .plan import bare_model


def least_noise(measurement: Measurement, residual: Array) -> float:
    """The lower 95% limit of the noise variance, if the rest of a residual (F × M × P) may be a white channel."""
    if not residual.any():
        return 0.0
    # Frequency-dependent states have no single pilot matrix, so the one at the carrier is used.
    sensing = measurement.pilots.T if measurement.link == "ris" else measurement.sensing
    data = Observations(residual, sensing, None, 1e-15, thorough=False)
    empty = Fit.of(bare_model(measurement), Covariance(data, 1.0, np.zeros(data.rank + 1)))
    return data.scale**2 * DiffusePosterior(empty).least_noise
