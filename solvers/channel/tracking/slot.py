"""One measurement of a series, and what a shared model makes of it."""

from collections.abc import Sequence
from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import DENSE_ENTRIES

from ..gridless import Gridless
from ..gridless.plan import observations_of
from ..gridless.search import Search
from ..measurement import Measurement
from ..result import Estimate

_CREDIBLE = 0.3  # an expected error
_BLIND, _FULL_RANK = 0.1, 0.8  # shares of a bound that is unseen, and of the rank that pilots could have together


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


def drift_of(result: Estimate) -> Array | None:
    """Its pilots' phases. An estimate that explains little may have found them by chance."""
    return result.pilot_phases if result.expected_nmse < _CREDIBLE else None


class Alone(NamedTuple):
    """What an estimate without a prior reaches. It may split `left_out` wrongly between its noise and its error."""

    nmse: float
    noise: float
    left_out: float
    unseen: float  # the share of its bound that the pilots do not see

    @classmethod
    def of(cls, result: Estimate, slot: Slot) -> "Alone":
        error = result.expected_nmse * slot.data.scale**2
        unseen = result.bound_parts.get("unseen", 0.0) / (result.nmse_bound + 1e-300)
        return cls(result.expected_nmse, result.noise_variance, result.noise_variance + error, unseen)

    def toward(self, other: "Alone", weight: float) -> "Alone":
        return Alone(*(own + weight * (others - own) for own, others in zip(self, other, strict=True)))


def stay_blind(slots: Sequence[Slot], unseen: float) -> bool:
    """Whether pilots that are blind to part of the channel are all blind to the same part, which no model can mend."""
    rows, elements = sum(len(slot.data.modes) for slot in slots), slots[0].data.elements
    if unseen < _BLIND or rows * elements > DENSE_ENTRIES:
        return unseen >= _BLIND
    stacked = np.concatenate([slot.data.modes.sensing.to_dense() / sqrt(slot.data.modes.total_gain) for slot in slots])
    return bool(np.linalg.matrix_rank(stacked, rtol=1e-3) < _FULL_RANK * min(rows, elements))


class Outcome(NamedTuple):
    """An estimate, and how well its model predicts a sample that it was not fitted to.

    That power holds the noise and the model's error, so it ranks the models even where the noise is unknown.
    """

    estimate: Estimate
    left_out: float
