"""Errors that change from pilot to pilot and grow with the signal, such as a drift that is too fast to follow.

They lie in the signal directions at the base station, so the noise estimate from the other directions misses them.
The LMMSE estimate then treats them as a diffuse channel, and ill-conditioned pilots amplify them without limit.
"""

import numpy as np

from fresnelops.operators.arrays import power

from .posterior import ChannelPosterior
from .search import Search

_DEVIATIONS, _LEAST_EXCESS = 4.0, 2.0  # by which an estimate must exceed the power that typical eigenmodes show


def amplified_noise(posterior: ChannelPosterior, search: Search) -> float | None:
    """A larger noise variance for a new estimate if the diffuse channel is implausibly strong, or else None.

    The channel's power is estimated from the middle half of the pilots' modes, and the errors from the weakest quarter.
    """
    if search.plan.uneven:
        return None
    estimated = posterior.mean.energy
    if estimated - posterior.fit.model.channel.energy < estimated / 2:
        return None
    data = search.plan.data
    order = (strengths := data.modes.strengths).argsort()[np.count_nonzero(strengths == 0) :]
    typical = order[len(order) // 4 : len(order) - len(order) // 4]
    gains = strengths[typical] * data.modes.mean_strength
    shown = data.elements * np.mean(power(data.y[..., typical]).sum(axis=(0, 1)) / gains)
    if estimated < shown * max(np.exp(_DEVIATIONS / np.sqrt(len(typical))), _LEAST_EXCESS):
        return None
    data = search.plan.thorough_data
    weakest = data.modes.strengths.argsort()[: max(len(data.modes) // 4, 1)]
    noise = float(power(data.split(data.y)[..., weakest]).mean(axis=(0, 2)).max())
    return noise * data.scale**2 if noise > 2 * data.given_noise else None
