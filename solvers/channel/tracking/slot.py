"""One measurement of a series, and summaries of its single-slot and joint estimates."""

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

_CREDIBLE = 0.3  # the expected NMSE above which a detected drift is not trusted
# Pilots miss part of the channel if this fraction of `nmse_bound` is "unseen". Those of several slots complement each
# other if together they reach this fraction of their largest possible rank.
_BLIND, _FULL_RANK = 0.1, 0.8


class Slot:
    """A measurement with its observations. `search` holds the penalties and scans that `gridless` would use for it."""

    def __init__(self, measurement: Measurement, gridless: Gridless) -> None:
        self.measurement, self.gridless, self.data = measurement, gridless, observations_of(measurement)

    @cached_property
    def search(self) -> Search:
        return Search(self.gridless.plan(self.measurement, self.data))

    def chance(self, deviations: float) -> float:
        """The factor by which the slot's noise power exceeds its mean at this many standard deviations."""
        return 1 + deviations / sqrt(self.data.samples)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "search"}  # it holds local functions


def drift_of(result: Estimate) -> Array | None:
    """The estimate's pilot phases, or None if the estimate is so poor that they may be spurious."""
    return result.pilot_phases if result.expected_nmse < _CREDIBLE else None


class Alone(NamedTuple):
    """The error figures of a single-slot estimate. `left_out`, the sum of noise and error, is the most reliable."""

    nmse: float
    noise: float
    left_out: float
    unseen: float  # the "unseen" fraction of its `nmse_bound`

    @classmethod
    def of(cls, result: Estimate, slot: Slot) -> "Alone":
        error = result.expected_nmse * slot.data.scale**2
        unseen = result.bound_parts.get("unseen", 0.0) / (result.nmse_bound + 1e-300)
        return cls(result.expected_nmse, result.noise_variance, result.noise_variance + error, unseen)

    def toward(self, other: "Alone", weight: float) -> "Alone":
        return Alone(*(own + weight * (others - own) for own, others in zip(self, other, strict=True)))


def stay_blind(slots: Sequence[Slot], unseen: float) -> bool:
    """Whether the pilots of all slots miss the same part of the channel, which no joint model can then recover."""
    rows, elements = sum(len(slot.data.modes) for slot in slots), slots[0].data.elements
    if unseen < _BLIND or rows * elements > DENSE_ENTRIES:
        return unseen >= _BLIND
    stacked = np.concatenate([slot.data.modes.sensing.to_dense() / sqrt(slot.data.modes.total_gain) for slot in slots])
    return bool(np.linalg.matrix_rank(stacked, rtol=1e-3) < _FULL_RANK * min(rows, elements))


class Outcome(NamedTuple):
    """An estimate, and its model's leave-one-out prediction error as a power per sample.

    That power is the noise plus the model's error, so it ranks the models even if the noise variance is unknown.
    """

    estimate: Estimate
    left_out: float
