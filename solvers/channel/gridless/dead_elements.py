"""Dead elements mask weak paths and bias strong ones, so their signal is restored before a further search."""

from dataclasses import replace

import numpy as np

from fresnelops.operators.arrays import Array, energy

from ...model import Fit, LowRank
from ...model.covariance import Covariance
from ...model.element_gains import with_element_gains
from ..measurement import Measurement
from .posterior import ChannelPosterior
from .tuning import TUNING


class DeadElements:
    """The dead elements found so far, and the `measurement` with their modelled signal added back."""

    def __init__(self, measurement: Measurement) -> None:
        self._raw = self.measurement = measurement
        self.flags, self._rounds = np.zeros(measurement.aperture.elements, bool), TUNING.dead_rounds

    def restores(self, posterior: ChannelPosterior, pilot_phases: Array | None) -> bool:
        """Update `measurement` from this posterior if the change is significant, and return whether it was."""
        gains, paths, raw = posterior.elements, posterior.paths, self._raw
        if not self._rounds or not (gains or self.flags.any()):
            return False
        if self.flags.any():  # test every element again on the original data
            y = (raw if pilot_phases is None else raw.turned(-pilot_phases)).observations
            data = paths.data.with_values(y / paths.data.scale)
            measured = Fit.of(paths.model, Covariance(data, 1.0, np.zeros(data.rank + 1)))
            gains = with_element_gains(measured.weighed_by(measured.residual.covariance))
        if not gains or not (self.flags | (flags := gains.dead > TUNING.surely_dead)).any():
            return False
        data, (beams, rows) = paths.data, paths.model.channel
        rows = raw.unwhitened.matvec(rows * flags) * (data.scale * gains.ideal)
        missing = self._raw.with_observations(beams @ rows)
        y = self._raw.y + (missing if pilot_phases is None else missing.turned(pilot_phases)).y
        change = energy(y - self.measurement.y) / (data.scale**2 * posterior.noise * energy(self._raw.y))
        if change * energy(raw.observations) < TUNING.restored_noise and (flags == self.flags).all():
            return False
        self.measurement, self.flags, self._rounds = replace(self._raw, y=y), flags, self._rounds - 1
        return True

    def silenced(self, posterior: ChannelPosterior) -> ChannelPosterior:
        beams, rows = posterior.mean
        return posterior._replace(mean=LowRank(beams, rows * ~self.flags)) if self.flags.any() else posterior

    def fields(self, posterior: ChannelPosterior) -> dict[str, object]:
        """The fields of an `Estimate` that describe the elements."""
        if not (posterior.elements or self.flags.any()):
            return {}
        values = posterior.elements.values if posterior.elements else 1 + 0j
        return {"element_gains": values * ~self.flags, "dead_elements": tuple(np.flatnonzero(self.flags).tolist())}
