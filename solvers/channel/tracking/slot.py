"""One measurement of a series, and what a shared model makes of it."""

from functools import cached_property
from math import sqrt
from typing import NamedTuple

from ..gridless import Gridless
from ..gridless.plan import observations_of
from ..gridless.search import Search
from ..measurement import Measurement
from ..result import Estimate


class Slot:
    """A measurement with its observations. `search` holds the prices and scans that `gridless` would use on it."""

    def __init__(self, measurement: Measurement, gridless: Gridless) -> None:
        self.measurement, self.gridless, self.data = measurement, gridless, observations_of(measurement)

    @cached_property
    def search(self) -> Search:
        return Search(self.gridless.plan(self.measurement, self.data))

    def chance(self, deviations: float) -> float:
        """The factor by which the power of its noise is so many standard deviations above the mean."""
        return 1 + deviations / sqrt(self.data.samples)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "search"}  # it holds local functions


class Alone(NamedTuple):
    """What an estimate without a prior reaches. It may split `left_out` wrongly between its noise and its error."""

    nmse: float
    noise: float
    left_out: float

    @classmethod
    def of(cls, result: Estimate, slot: Slot) -> "Alone":
        error = result.expected_nmse * slot.data.scale**2
        return cls(result.expected_nmse, result.noise_variance, result.noise_variance + error)

    def toward(self, other: "Alone", weight: float) -> "Alone":
        return Alone(*(own + weight * (others - own) for own, others in zip(self, other, strict=True)))


class Outcome(NamedTuple):
    """An estimate, and how well its model predicts a sample that it was not fitted to.

    That power holds the noise and the model's error, so it ranks the models even where the noise is unknown.
    """

    estimate: Estimate
    left_out: float
