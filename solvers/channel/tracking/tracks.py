"""The states of the two tracking models. They are immutable, so that a prior can be used more than once."""

from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from ...model import ChannelModel
from .fields import Fields, Seen, likelier_noise
from .path_estimate import own_geometry, path_outcome
from .path_search import PathSearch
from .shared_fit import SharedFit, with_own_gains
from .slot import Alone, Outcome, Slot

_PATH_SLOTS = 8
_MOVED = 0.7  # if a slot's own geometry gets more weight than this, the older half of the window is dropped
_WINDOW_MODES, _WINDOW_SLOTS = 320, (3, 12)  # a spectrum's window: its target number of modes, and its range of slots
_MOST_UPDATES = 3  # of the spectrum in one slot, while the window is short and they are cheap
_LEARNING_SLOTS = 12  # later, the spectrum is updated only in every second slot, or after a large surprise
_MEMORY = 0.7  # the forgetting factor of `innovations`


@dataclass(frozen=True, eq=False)
class PathTrack:
    """Paths whose geometry the window shares. `surprise` is the newest slot's residual over the others' median."""

    shared: SharedFit
    surprise: float = 1.0

    @classmethod
    def begun(cls, model: ChannelModel, slot: Slot) -> "PathTrack":
        return cls(PathSearch(slot.search).seeded(model, [slot.data], 0))

    def advanced(self, slot: Slot) -> "PathTrack":
        search, earlier = PathSearch(slot.search), self.shared.fits[1 - _PATH_SLOTS :]
        shared = search.settled(SharedFit([*earlier, with_own_gains(self.shared.model, slot.data)]), 1)
        shared = search.completed(shared, 1, 1)
        if len(shared.model.user_paths) and len(earlier) > 1 and own_geometry(shared, -1)[0] > _MOVED:
            shared = search.descended(SharedFit(shared.fits[len(shared.fits) // 2 :]))
        left = [fit.covariance.noise * fit.data.scale**2 for fit in (*earlier, shared.fits[-1])]
        return PathTrack(shared, left[-1] / float(np.median(left[:-1])))

    def offered(self, model: ChannelModel, slot: Slot) -> "PathTrack":
        """Switch to the paths of the newest single-slot estimate if they have the better score on the window."""
        search = PathSearch(slot.search)
        return replace(self, shared=search.best(self.shared, search.seeded(model, self.shared.observations, 1)))

    def outcome(self, slot: Slot, alone: Alone) -> Outcome | None:
        if not len(self.shared.model.user_paths):
            return None
        return path_outcome(self.shared, -1, slot, alone, in_time=True)


@dataclass(frozen=True, eq=False)
class SpectrumTrack:
    """A spectrum over angle and Doppler frequency, which is updated as slots arrive."""

    fields: Fields
    window: tuple[Seen, ...]
    noise: float
    innovations: tuple[float, float] = (0.0, 0.0)  # discounted sums of actual / expected error, and of ones
    surprise: float = 1.0
    latest: Outcome | None = None
    age: int = 0

    @classmethod
    def begun(cls, model: ChannelModel, slot: Slot, noise: float) -> "SpectrumTrack":
        fields = Fields.around(model, slot, int(np.clip(_WINDOW_MODES // len(slot.data.modes), *_WINDOW_SLOTS)))
        return cls(fields, (), noise).advanced(slot, noise)

    def advanced(self, slot: Slot, alone_noise: float) -> "SpectrumTrack":
        """Add a slot. It is estimated before the spectrum is updated, so that its prediction error is unbiased."""
        unit = self.window[0].unit if self.window else slot.data.scale * sqrt(slot.data.entry_power)
        window = (*self.window, newest := self.fields.seen(slot, unit))[-self.fields.slots :]
        fields, noise = self.fields.facing(window), slot.measurement.noise_variance or self.noise

        def noises() -> list[float]:
            return [each.slot.measurement.noise_variance or noise for each in window]

        posteriors = fields.posteriors(window, noises())
        missed, expected = np.sum([each.innovation for each in posteriors], axis=0)
        innovations = _MEMORY * self.innovations[0] + missed / expected, _MEMORY * self.innovations[1] + 1
        surprise = posteriors[0].surprise / len(newest.y)
        surprise = max(surprise, sum(each.surprise for each in posteriors) / newest.y.size)
        latest = fields.outcome(
            posteriors, newest, noise, max(innovations[0] / innovations[1], surprise / slot.chance(2))
        )
        resting = self.age >= _LEARNING_SLOTS and self.age % 2 and surprise < slot.chance(3)
        for update in range(0 if resting else min(max(fields.slots**2 // len(window) ** 2, 1), _MOST_UPDATES)):
            posteriors = fields.posteriors(window, noises()) if update else posteriors
            fields = fields.updated([each.statistics for each in posteriors])
            noise = likelier_noise(noise, posteriors, newest, alone_noise)
        return SpectrumTrack(fields, window, noise, innovations, surprise, latest, self.age + 1)
