"""Hardware impairments of a simulated link: phase drift, element errors, and non-ideal RIS states."""

from typing import Annotated, TypeAlias

import numpy as np
from numpy.random import Generator
from pydantic import Field, FiniteFloat

from fresnelops.operators.arrays import Array

from ..settings import Settings

NotNegative: TypeAlias = Annotated[FiniteFloat, Field(ge=0)]
Decibels: TypeAlias = Annotated[float, Field(ge=0, le=100)]


class Hardware(Settings):
    """The impairments of a scenario. The defaults are ideal.

    Attributes:
        phase_walk_deg: The standard deviation of the phase's step from one pilot to the next.
        carrier_offset_deg: The total phase rotation, at a constant rate, from the first pilot to the last.
        element_phase_error_deg, element_gain_error_db: The standard deviations of each element's own normal errors.
        dead_share: The share of the elements that give no signal.
        state_loss_db, state_phase_error_deg: With `phase_bits` on a cascade, the loss and the phase error of the last
            code. Both grow linearly from zero at the first code.
        state_dispersion_deg: The change of that phase error from the lowest subcarrier to the highest.
        known_states: Whether estimators are told those states, as `ris_states`.
    """

    phase_walk_deg: NotNegative = 0.0
    carrier_offset_deg: FiniteFloat = 0.0
    element_phase_error_deg: NotNegative = 0.0
    element_gain_error_db: Decibels = 0.0
    dead_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
    state_loss_db: Decibels = 0.0
    state_phase_error_deg: FiniteFloat = 0.0
    state_dispersion_deg: FiniteFloat = 0.0
    known_states: bool = True

    @property
    def _ideal_states(self) -> bool:
        return not (self.state_loss_db or self.state_phase_error_deg or self.state_dispersion_deg)

    def _pilot_phases(self, rng: Generator, pilots: int, pilots_per_slot: int) -> Array | None:
        """Radians with a mean of zero. The outputs of one slot are taken at one time, and share theirs."""
        if not (self.phase_walk_deg or self.carrier_offset_deg):
            return None
        slots = np.arange(pilots) // pilots_per_slot
        walk = np.cumsum(rng.normal(scale=self.phase_walk_deg, size=slots[-1] + 1))
        phases = np.radians(walk + np.linspace(0, self.carrier_offset_deg, len(walk)))[slots]
        return phases - phases.mean()

    def _element_gains(self, rng: Generator, elements: int) -> Array | None:
        """Every part is always drawn, so that a sweep over one leaves the others as they were."""
        if not (self.element_phase_error_deg or self.element_gain_error_db or self.dead_share):
            return None
        phases, levels = rng.normal(size=(2, elements))
        gains = 10 ** (self.element_gain_error_db * levels / 20)
        gains[rng.permutation(elements)[: min(round(self.dead_share * elements), elements - 1)]] = 0
        return gains * np.exp(1j * np.radians(self.element_phase_error_deg) * phases)

    def _states(self, bits: int, frequencies_hz: Array) -> Array:
        """Codes × subcarriers."""
        width_hz, share = np.ptp(frequencies_hz), np.linspace(0, 1, 2**bits)[:, None]
        if self.state_dispersion_deg and not width_hz:
            raise ValueError("state_dispersion_deg needs a band; give several subcarriers, or leave it out")
        from_middle = (frequencies_hz - frequencies_hz.min() - width_hz / 2) / (width_hz or 1)
        errors = share * np.radians(self.state_phase_error_deg + self.state_dispersion_deg * from_middle)
        ideal = 2 * np.pi * np.arange(2**bits)[:, None] / 2**bits
        return 10 ** (-self.state_loss_db * share / 20) * np.exp(1j * (ideal + errors))
