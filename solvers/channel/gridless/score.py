"""The measure of every model choice: a fit's negative log-likelihood, plus the nats that describe its model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fresnelops.operators.waves import CURVATURE

from ...model.fit import Fit
from .tuning import Tuning


@dataclass(frozen=True)
class Score:
    """The prices, in nats, that depend on the problem's size."""

    user_path: float
    bs_path: float
    spectrum: float
    tapered_path: float
    tapers: float
    tuning: Tuning

    def advantage(self, fit: Fit, other: Fit) -> float:
        """By how many nats `fit` is the better description of the data.

        While either leaves much unexplained, both are judged at a noise no lower than that of the weights in descent.
        """
        own, others = fit.residual.likeliest, other.residual.likeliest
        floor = (
            min(own.covariance.loudest, others.covariance.loudest) / self.tuning.contrast * (own.data is others.data)
        )
        return others.nats(floor) - own.nats(floor) + self.description(other) - self.description(fit)

    def direct_path(self, fit: Fit) -> float:
        """It must stand well above a diffuse channel, of which some pilots make one element look constant."""
        covariance = fit.residual.covariance
        return self.user_path + self.tuning.direct_nats * float(
            fit.data.counts @ (covariance.powers / covariance.levels)
        )

    def description(self, fit: Fit) -> float:
        model, tuning = fit.model, self.tuning
        user_paths, departures, arrivals = model.blocks
        prices = len(user_paths) * self.user_path + (len(departures) - 1) * self.bs_path
        prices += self.spectrum * model.selective + tuning.no_squint_nats * (not model.band.squints)
        curved = np.count_nonzero(departures.free[:, CURVATURE]) + np.count_nonzero(arrivals.free[:, CURVATURE])
        prices += tuning.curvature_nats * curved
        prices += self.direct_path(fit) if model.direct else 0.0
        prices += tuning.bs_response_nats * (not model.calibrated)
        # The fewer observations are left over, the more a chance match seems to explain.
        prices *= fit.observations / max(fit.observations - model.unknowns / 2, 1e-3)
        prices += (self.tapered_path * len(model) + self.tapers) * model.tapered
        shapes = sum(sum(block.shape_nats.tolist()) for block in model.blocks)
        return fit.prior[0] + fit.direct_nats + shapes + prices
