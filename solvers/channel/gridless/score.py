"""The criterion of every model choice: a fit's negative log-likelihood plus the penalties of its components."""

from math import log
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.waves import CURVATURE

from ...model import Fit
from ...model.scattering import Scattering
from .tuning import Tuning


class Score(NamedTuple):
    """The penalties that depend on the problem, in nats, and the comparison of fits by their score."""

    user_path: float
    bs_path: float
    tapered_path: float
    tapers: float
    tuning: Tuning

    def advantage(self, fit: Fit, other: Fit) -> float:
        """The score of `other` minus that of `fit`. Both use the variance floor of the Gauss-Newton weights."""
        own, others = fit.residual.likeliest, other.residual.likeliest
        contrast, alike = self.tuning.contrast, own.data is others.data
        floor = min(own.covariance.floor_for(contrast), others.covariance.floor_for(contrast)) if alike else 0.0
        return others.nats(floor) - own.nats(floor) + self.description(other) - self.description(fit)

    def lead(self, scattering: Scattering, fit: Fit) -> float:
        """The score of `fit` minus that of a spectrum with its paths."""
        return (
            fit.residual.likeliest.nats() + self.description(fit) - scattering.nats - self.description(scattering.fit)
        )

    def description(self, fit: Fit) -> float:
        model, tuning, (user_paths, departures, arrivals) = fit.model, self.tuning, fit.model.blocks
        prices = len(user_paths) * self.user_path + (len(departures) - 1) * self.bs_path
        prices += tuning.curvature_nats * np.count_nonzero(model.free[len(user_paths) :, CURVATURE])
        if model.band.width_hz:
            prices += self.spectrum(fit) * np.count_nonzero(model.selective) + tuning.no_squint_nats * (
                not model.band.squints
            )
        # Overfitting grows as the unknowns approach the number of observations, so the penalties grow too.
        prices *= fit.observations / max(fit.observations - model.unknowns / 2, 1e-3)
        prices += (self.tapered_path * len(model) + self.tapers) * model.tapered + tuning.bs_response_nats * (
            model.response_unknowns > 0
        )
        prices += self.direct_path(fit, np.asarray(fit.direct_parts))[1] if model.direct else 0.0
        shapes = user_paths.shape_nats.tolist() + departures.shape_nats.tolist() + arrivals.shape_nats.tolist()
        return float(fit.prior[0] + sum(shapes) + prices + model.smoothing.nats)

    def spectrum(self, fit: Fit) -> float:
        """The penalty for giving a path an independent gain on each subcarrier."""
        return self.tuning.subcarrier_nats * (fit.data.subcarriers - 1) + self.tuning.spectrum_nats

    def direct_path(self, fit: Fit, parts: Array) -> tuple[float, float]:
        """The log-likelihood gain and the penalty of a direct path, whose F M entries are Gaussian of equal power.

        The penalty grows with the diffuse power, because with some pilots one element's signal is also constant.
        """
        data, covariance, count = fit.data, fit.residual.covariance, fit.data.counts.sum()
        nats = power(parts).sum(axis=0) @ (covariance.weights @ power(data.constant))[data.group_of]
        of_diffuse = self.tuning.direct_nats * data.counts @ (covariance.powers / covariance.levels)
        # A residual that is correlated over the subcarriers hardly affects these entries, so it must not lower the
        # penalty.
        joint = fit.residual.likeliest
        sharpest = nats if joint is fit.residual else energy(parts) * data.pilots / joint.covariance.levels[-1]
        return nats, count * (1 + log(max(sharpest / count, 1))) + self.user_path + of_diffuse
