"""The measurements that make one trial: several users, a user's antennas, or the slots of a moving user."""

from typing import Annotated, Self

from pydantic import Field, FiniteFloat, PositiveInt, model_validator
from scipy.constants import speed_of_light

from ..settings import Settings
from ..together import Relation
from .hardware import NotNegative

_COUNTS: dict[str, Relation] = {"users": "users", "user_antennas": "same-user", "slots": "track"}


class Group(Settings):
    """How many measurements a trial has, each with pilots and noise of its own. At most one count is above 1.

    Attributes:
        users: They share the hop to the base station and the elements' gains.
        user_antennas: On a line, half a wavelength apart. Each path leaves the user in a direction of its own.
        slots: Measurements `slot_s` seconds apart, while the user moves on a line at `speed_m_s`. That rotates each
            path's phase at its own Doppler frequency. Directions, ranges and visibility regions do not change.
    """

    users: PositiveInt = 1
    user_antennas: PositiveInt = 1
    slots: PositiveInt = 1
    speed_m_s: NotNegative = 0.0
    slot_s: Annotated[FiniteFloat, Field(gt=0)] = 0.5e-3

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if len(several := [name for name in _COUNTS if getattr(self, name) > 1]) > 1:
            raise ValueError(f"{several[0]} and {several[1]} are both above 1; a trial has several of one kind only")
        if self.speed_m_s and "slots" not in self.model_fields_set:
            raise ValueError("speed_m_s has an effect only from one slot to the next; give slots too")
        return self

    @property
    def relation(self) -> Relation | None:
        """What the measurements of a trial have in common, if there are several."""
        return next((relation for name, relation in _COUNTS.items() if getattr(self, name) > 1), None)

    def _step_wavelengths(self, carrier_hz: float) -> float:
        """From one antenna of the user to the next, or from one slot to the next."""
        return 0.5 if self.user_antennas > 1 else self.speed_m_s * self.slot_s * carrier_hz / speed_of_light
