"""Checks that a prior is compatible with a measurement."""

import numpy as np

from ..measurement import Measurement
from ..result import Estimate


def refuse(cause: str | None) -> None:
    if cause:
        raise ValueError(f"the measurement does not match the prior: {cause}. Give prior=None to start a new track")


def check_prior(prior: Estimate, measurement: Measurement) -> None:
    """Refuse a prior with another link or shape, or with NaN or Inf. Axes of length one are ignored, as in files."""
    if prior.link not in (None, measurement.link):
        refuse(f'its link is "{measurement.link}", and not "{prior.link}"')
    shape = np.shape(prior.channel)
    if [side for side in shape if side != 1] != [side for side in measurement.channel_shape if side != 1]:
        refuse(f"its channel has shape {measurement.channel_shape}, and not {shape}")
    if not np.isfinite(prior.channel).all():
        raise ValueError("the prior's channel holds NaN or infinity; give prior=None to start a new track")
