"""What measurements must have in common before one may teach about another."""

import numpy as np

from ..measurement import Measurement
from ..result import Estimate


def refuse(cause: str | None) -> None:
    if cause:
        raise ValueError(f"the measurement does not go with the prior: {cause}. Give prior=None to start afresh")


def check_prior(prior: Estimate, measurement: Measurement) -> None:
    """As far as an estimate itself shows. Files add and drop axes of length one."""
    if prior.link not in (None, measurement.link):
        refuse(f'its link is "{measurement.link}", and not "{prior.link}"')
    shape = np.shape(prior.channel)
    if [side for side in shape if side != 1] != [side for side in measurement.channel_shape if side != 1]:
        refuse(f"its channel has shape {measurement.channel_shape}, and not {shape}")
    if not np.isfinite(prior.channel).all():
        raise ValueError("the prior's channel holds NaN or infinity; give prior=None to start afresh")
