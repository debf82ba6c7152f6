"""When a spectrum is learned in place of the weaker paths, and how it stands against them."""

from math import sqrt
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from ...model import ChannelModel, Fit
from ...model.covariance import Covariance
from ...model.scattering import Scattering

if TYPE_CHECKING:
    from .search import Search


class SpectrumTrial:
    """A spectrum needs only the strongest path, so it is learned once, as soon as the residual hints at one.

    Attributes:
        belief: The probability that it is more than a white channel and noise.
        leads: Whether it is likelier than the paths with hard edges, so that refining those would be wasted.
        suffices: Whether it is so far ahead that tapers would be wasted too.
    """

    def __init__(self) -> None:
        self.scattering: Scattering | None = None
        self.belief, self.leads, self.suffices = 0.0, False, False

    def ends_growth(self, before: Fit, fit: Fit, search: "Search") -> bool:
        """Over an array's band, whether it explains more than all further paths could, were each like the newest."""
        data, tuning = fit.data, search.tuning
        if data.subcarriers == 1 or data.antennas > 1 or (added := len(fit.model) - len(before.model)) < 1:
            return False
        left = fit.residual.energies.sum()
        each = (before.residual.energies.sum() - left) / added
        if not self.scattering and 2 * each < left and (alike := fit.residual.band_correlation) > tuning.gross_misfit:
            shared = left * sqrt(alike * sqrt(2) / data.snapshots)  # what the subcarriers still have in common
            if shared > tuning.slow_growth * each:
                self._learn(fit, search)
        return self._outdoes(left - (search.plan.most_paths - len(fit.model)) * each, search)

    def ends_search(self, fit: Fit, search: "Search") -> bool:
        """Whether it `leads` a fit that has stopped growing."""
        if not self.scattering:
            self._learn(fit, search)
        if self.scattering and not self.suffices and not self._outdoes(fit.residual.energies.sum(), search):
            self.leads = self.belief > 0.5 and self._lead_over(fit.model, search) > 0
        return self.leads

    def _learn(self, fit: Fit, search: "Search") -> None:
        if scattering := next(search.offers(fit, "scatter"), None):
            self.scattering, tuning = scattering, search.tuning
            # The white channel has its directions for free, so the spectrum has its signatures.
            lead = self._lead_over(search.plan.bare.but(direct=fit.model.direct), search) + scattering.signatures.nats
            chance, spread = np.multiply(tuning.spectrum_overfit, scattering.fitted) + tuning.temperatures[0]
            self.belief = float(expit((lead - chance / max(len(scattering.signatures), 1)) / spread))

    def _lead_over(self, model: ChannelModel, search: "Search") -> float:
        assert self.scattering
        data = self.scattering.fit.data
        return search.plan.score.lead(self.scattering, Fit.of(model, Covariance(data, 1.0, np.zeros(data.rank + 1))))

    def _outdoes(self, left: float, search: "Search") -> bool:
        """Whether it `suffices` beside paths that leave this energy. On one carrier, tapers are always worth trying."""
        data, tuning, spectrum = search.plan.data, search.tuning, self.scattering
        if spectrum and data.subcarriers > 1 and self.belief > 0.5:
            some, many = np.multiply(tuning.unknowns_a_path, search.plan.most_paths)
            far_ahead = left > spectrum.noise * (data.y.size + tuning.outdone * spectrum.fitted)
            large = spectrum.fitted > (some if far_ahead else many)
            self.leads = self.suffices = bool(large and (data.antennas == 1 or far_ahead))
        return self.suffices
