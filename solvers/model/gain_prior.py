"""The prior of each element's gain: zero if it is dead, and otherwise Gaussian in amplitude and phase."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from fresnelops.operators.arrays import Array, power

_MOST_DEAD = 0.45  # a larger fraction of silent elements is more likely a shadow


class GainPosterior(NamedTuple):
    """Each element's mean gain, its variance and its probability of being dead; and the negative log-evidence."""

    mean: Array
    variance: Array
    dead: Array
    nats: float


class GainPrior(NamedTuple):
    """A fraction `dead` of the gains is zero. The rest have a real `mean`, and real and imaginary `variances`."""

    mean: float
    variances: Array
    dead: float

    def given(self, measured: Array, noises: Array) -> tuple[GainPosterior, "GainPrior"]:
        """The posterior of gains measured in circular noise of these variances, and the prior after a MacKay update."""
        offsets, totals = np.stack([measured.real - self.mean, measured.imag]), self.variances[:, None] + noises / 2
        if_live = (offsets**2 / totals + np.log(2 * totals)).sum(axis=0) / 2
        if_dead = power(measured) / noises + np.log(noises)
        dead = expit(logit(self.dead) + if_live - if_dead)
        nats = -np.logaddexp(np.log(self.dead) - if_dead, np.log1p(-self.dead) - if_live).sum()

        shares, live = self.variances[:, None] / totals, 1 - dead
        own = self.mean + np.array([1, 1j]) @ (shares * offsets)
        variance = live * (shares.sum(axis=0) * noises / 2 + dead * power(own))
        weights = live / totals + 1e-300
        growth = (weights * offsets**2 / totals).sum(axis=1) / weights.sum(axis=1)
        learned = GainPrior(
            float(np.average(measured.real, weights=weights[0])),
            self.variances * growth.clip(0.1, 10),
            float(np.clip(dead.mean(), 0.01 / len(dead), _MOST_DEAD)),
        )
        return GainPosterior(live * own, variance, dead, float(nats)), learned
