"""One slot of tracking: which models go on, when the slot is also estimated afresh, and what is returned."""

from dataclasses import dataclass, replace

import numpy as np

from fresnelops.operators.threads import own_threads

from ...model import ChannelModel
from ..estimator import Callback, Estimator
from ..gridless import Gridless
from ..measurement import Measurement
from ..result import Estimate
from .blend import blended
from .checks import difference, refuse
from .fields import affordable, may_scatter
from .slot import Outcome, Slot
from .tracks import PathTrack, SpectrumTrack

_FIRST_SLOTS = 3  # that are all estimated afresh too
_TRIAL_SLOTS = 8  # after which only the better of the two models goes on
_CHECK_EVERY = 32  # slots, at which a fresh estimate shows whether tracking still pays
_WORTHWHILE = 0.8  # of the error of a fresh estimate: above it, one is made
_CHANGED = 2.0  # a residual or an innovation so many times larger than expected, beyond chance, ends the track
_OTHER_SETTING = 1.5  # a factor in the number of pilots, after which earlier fresh estimates say nothing


@dataclass(frozen=True, eq=False)
class Track:
    """What an estimate hands on to the next slot. Its size does not grow with their number."""

    slot: Slot
    paths: PathTrack | None
    spectrum: SpectrumTrack | None
    alone_nmse: float  # a running mean of what fresh estimates expect,
    alone_noise: float  # of the noise that they find,
    alone_pilots: int  # and the pilots that the last one had
    age: int = 1
    paths_lead: float = 0.0  # a running sum of the log of the spectrum's error of prediction over the paths'

    def __repr__(self) -> str:
        return f"<Track of {self.age} slots>"


@dataclass(frozen=True, kw_only=True)
class Tracker(Estimator):
    """`gridless` in the light of a `track`. Without one it begins one."""

    gridless: Gridless
    track: Track | None

    def memory_bytes(self, measurement: Measurement) -> float:
        return self.gridless.memory_bytes(measurement)

    @own_threads()
    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        refuse(self.track and difference(measurement, self.track.slot.measurement))
        if not measurement.y.any():
            return self.gridless(measurement, callback)
        slot = Slot(measurement, self.gridless)
        result = _followed(self.track, slot) if self.track else _begun(slot, *self.gridless.with_model(measurement))
        if callback:
            callback(result)
        return result


def _begun(slot: Slot, alone: Estimate, model: ChannelModel) -> Estimate:
    if alone.pilot_phases is not None:  # neither model has a drift within the slot
        return alone
    spectrum = SpectrumTrack.begun(model, slot, alone.noise_variance) if may_scatter(slot, alone) else None
    figures = alone.expected_nmse, alone.noise_variance, slot.data.pilots
    return replace(alone, track=Track(slot, PathTrack.begun(model, slot), spectrum, *figures))


def _followed(before: Track, slot: Slot) -> Estimate:
    other_setting = abs(np.log(slot.data.pilots / before.alone_pilots)) > np.log(_OTHER_SETTING)
    if before.spectrum and not affordable(slot):
        return _begun(slot, *slot.gridless.with_model(slot.measurement))
    paths, spectrum = before.paths and before.paths.advanced(slot), before.spectrum and before.spectrum.advanced(slot)
    track = replace(before, slot=slot, paths=paths, spectrum=spectrum, age=before.age + 1)
    best, surprise, lead = _best(track)
    if surprise > _CHANGED * slot.chance(3):
        return _begun(slot, *slot.gridless.with_model(slot.measurement))

    due = track.age <= _FIRST_SLOTS or track.age % _CHECK_EVERY == 0 or other_setting or surprise < 0.1 / _CHANGED
    if best and not due and best.estimate.expected_nmse < _WORTHWHILE * track.alone_nmse:
        return replace(best.estimate, track=_decided(track, lead))
    alone, model = slot.gridless.with_model(slot.measurement)
    if alone.pilot_phases is not None:
        return alone
    weight = 1.0 if other_setting else max(1 / track.age, 0.3)
    track = replace(
        track,
        paths=paths and paths.offered(model, slot),
        alone_nmse=track.alone_nmse + weight * (alone.expected_nmse - track.alone_nmse),
        alone_noise=track.alone_noise + weight * (alone.noise_variance - track.alone_noise),
        alone_pilots=slot.data.pilots,
    )
    best, _, lead = _best(track)
    result = blended(alone, best.estimate) if best else alone
    if track.age % _CHECK_EVERY == 0 and result.expected_nmse > _WORTHWHILE**3 * alone.expected_nmse:
        new = _begun(slot, alone, model).track  # the model that was dropped gets another trial
        assert new
        return replace(result, track=replace(track, paths=track.paths or new.paths, spectrum=spectrum or new.spectrum))
    return replace(result, track=_decided(track, lead))


def _best(track: Track) -> tuple[Outcome | None, float, float]:
    """The outcome of the model that has lately predicted better, its surprise, and the new `paths_lead`."""
    noise = track.slot.measurement.noise_variance or track.alone_noise
    by_paths = track.paths.outcome(track.slot, noise) if track.paths else None
    by_spectrum = track.spectrum.latest if track.spectrum else None
    lead = track.paths_lead / 2 + np.log(by_spectrum.left_out / by_paths.left_out) if by_paths and by_spectrum else 0.0
    if track.spectrum and (not by_paths or lead < 0):
        return by_spectrum, track.spectrum.surprise, lead
    return by_paths, track.paths.surprise if track.paths else 1.0, lead


def _decided(track: Track, lead: float) -> Track:
    """Without the worse model, once both have had their trial."""
    if track.paths and track.spectrum and track.age % _CHECK_EVERY >= _TRIAL_SLOTS:
        return replace(track, spectrum=None, paths_lead=0.0) if lead > 0 else replace(track, paths=None, paths_lead=0.0)
    return replace(track, paths_lead=lead)
