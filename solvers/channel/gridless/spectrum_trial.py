"""The decision to learn a scattering spectrum in place of the weaker paths, and its comparison with them."""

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
    """The spectrum of one search. It depends only on the strongest path, so it is learned once, when first indicated.

    Attributes:
        belief: Its probability against a white channel plus noise.
        leads: Whether its score is better than that of the hard-edged paths.
        prevails: Whether it leads so clearly that those paths need no further refinement.
        suffices: Whether it is so much better that tapers need not be fitted either.
    """

    def __init__(self) -> None:
        self.scattering: Scattering | None = None
        self.belief, self.leads, self.prevails, self.suffices = 0.0, False, False, False

    def ends_growth(self, before: Fit, fit: Fit, search: "Search") -> bool:
        """On a wideband array, whether the spectrum fits better than further paths as strong as the newest could."""
        data, tuning = fit.data, search.tuning
        if data.subcarriers == 1 or data.antennas > 1 or (added := len(fit.model) - len(before.model)) < 1:
            return False
        left = fit.residual.energies.sum()
        each = (before.residual.energies.sum() - left) / added
        if not self.scattering and 2 * each < left and (alike := fit.residual.band_correlation) > tuning.gross_misfit:
            shared = left * sqrt(alike * sqrt(2) / data.snapshots)  # the residual energy common to the subcarriers
            if shared > tuning.slow_growth * each:
                self._learn(fit, search)
        if not self.scattering or _along_paths(fit) > tuning.along_paths:
            return False
        return self._outdoes(fit, (search.plan.most_paths - len(fit.model)) * each, search)

    def ends_search(self, fit: Fit, search: "Search") -> bool:
        """Whether the spectrum makes it unnecessary to refine a fit that has stopped growing."""
        if search.restarts is None and self.awaits_restarts(search):
            return False
        if not self.scattering:
            self._learn(fit, search)
        if self.scattering and not self.suffices and not self._outdoes(fit, 0.0, search):
            self.leads = self.belief > 0.5 and self._lead_over(fit.model, search) > 0
        # If hard edges are expected, the greedy search may just have missed them, so restarts must still run.
        self.prevails = self.suffices or (self.leads and not search.plan.expects_edges)
        return self.prevails

    def awaits_restarts(self, search: "Search") -> bool:
        """Whether the spectrum cannot end the search early, so that learning it can wait until after the restarts."""
        return search.plan.expects_edges and search.plan.data.subcarriers == 1

    def _learn(self, fit: Fit, search: "Search") -> None:
        if scattering := next(search.offers(fit, "scatter"), None):
            self.scattering, tuning = scattering, search.tuning
            # The white channel has no penalty for its directions, so omit the spectrum's penalty for its signatures.
            lead = self._lead_over(search.plan.bare.but(direct=fit.model.direct), search) + scattering.signatures.nats
            clusters, (each, spread) = max(len(scattering.signatures), 1), tuning.spectrum_overfit
            chance = each * scattering.fitted / clusters + tuning.cluster_overfit * min(clusters - 0.5, 5)
            self.belief = float(expit((lead - chance) / (spread * scattering.fitted + tuning.temperatures[0])))

    def _lead_over(self, model: ChannelModel, search: "Search") -> float:
        assert self.scattering
        data = self.scattering.fit.data
        return search.plan.score.lead(self.scattering, Fit.of(model, Covariance(data, 1.0, np.zeros(data.rank + 1))))

    def _outdoes(self, fit: Fit, to_come: float, search: "Search") -> bool:
        """Update and return `suffices`, for a fit whose further paths may explain the energy `to_come`.

        It stays false on a single carrier, where tapers are always tried.
        """
        data, tuning, spectrum = search.plan.data, search.tuning, self.scattering
        if spectrum and data.subcarriers > 1 and self.belief > 0.5:
            some, too_many = np.multiply(tuning.unknowns_a_path, search.plan.most_paths)
            left = fit.residual.energies.sum() - to_come * (spectrum.fitted < too_many)
            far_ahead = left > spectrum.noise * (data.y.size + tuning.outdone * spectrum.fitted)
            if far_ahead and spectrum.fitted > some:
                self.leads = self.suffices = self._lead_over(fit.model, search) > 0
        return self.suffices


def _along_paths(fit: Fit) -> float:
    """The fraction of the residual that the paths would explain with an independent gain on each subcarrier."""
    (field, sensing_gain), waves = fit.matched_field, fit.model.user_paths.values.swapaxes(0, 1)
    gram = (waves.conj() * sensing_gain[:, None]) @ waves.mT
    matched = waves.conj() @ field[..., None]
    gram += np.eye(gram.shape[1]) * (0.01 * gram.real + 1e-300)
    return float(
        np.vdot(matched, np.linalg.solve(gram, matched)).real / np.vdot(fit.residual.energies, fit.covariance.weights)
    )
