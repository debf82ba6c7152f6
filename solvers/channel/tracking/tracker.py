"""One slot of tracking: which models go on, when the slot is also estimated afresh, and what is returned."""

from dataclasses import dataclass, replace

import numpy as np

from fresnelops.operators.threads import own_threads

from ...model import ChannelModel
from ..estimator import Callback, Estimator
from ..gridless import Gridless
from ..gridless.tuning import TUNING
from ..joint.site import difference
from ..measurement import Measurement
from ..result import Estimate
from .blend import blended
from .checks import refuse
from .fields import affordable, may_scatter
from .slot import Alone, Outcome, Slot, drift_of, stay_blind
from .tracks import PathTrack, SpectrumTrack

_FIRST_SLOTS = 3  # that are all estimated afresh too
_TRIAL_SLOTS = 8  # after which only the better of the two models goes on
_MEMORY = 0.7  # of the lead of one model over the other
_TIE, _HOPELESS = 0.3, 1.0  # leads that decide nothing, and that end the trial at once
_CHECK_EVERY = 32  # slots, at which a fresh estimate shows whether tracking still pays
_WORTHWHILE = 0.8  # of the error of a fresh estimate: above it, one is made
_CHANGED = 2.0  # a residual or an innovation so many times larger than expected, beyond chance, ends the track
_OTHER_SETTING = 1.5  # a factor in the number of pilots, after which earlier fresh estimates say nothing


@dataclass(frozen=True, eq=False)
class Track:
    """What an estimate hands on to the next slot. Its size does not grow with their number."""

    slots: tuple[Slot, ...]  # the latest
    paths: PathTrack | None
    spectrum: SpectrumTrack | None
    alone: Alone  # a running mean over the fresh estimates,
    alone_pilots: int  # and the pilots that the last one had
    age: int = 1
    paths_lead: float = 0.0  # a running sum of the log of the spectrum's error of prediction over the paths'

    @property
    def slot(self) -> Slot:
        return self.slots[-1]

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
        if self.track:
            refuse(difference(self.track.slot.measurement, measurement))
        if not measurement.y.any():
            return self.gridless(measurement, callback)
        slot = Slot(measurement, self.gridless)
        result = _followed(self.track, slot) if self.track else _begun(slot, *self.gridless.with_model(measurement))
        if callback:
            callback(result)
        return result


def _begun(slot: Slot, alone: Estimate, model: ChannelModel) -> Estimate:
    if drift_of(alone) is not None:  # neither model has a drift within the slot
        return alone
    spectrum = SpectrumTrack.begun(model, slot, alone.noise_variance) if may_scatter(slot, alone, model) else None
    figures = Alone.of(alone, slot), slot.data.pilots
    return replace(alone, track=Track((slot,), PathTrack.begun(model, slot), spectrum, *figures))


def _followed(before: Track, slot: Slot) -> Estimate:
    other_setting = abs(np.log(slot.data.pilots / before.alone_pilots)) > np.log(_OTHER_SETTING)
    if before.spectrum and not affordable(slot):
        return _begun(slot, *slot.gridless.with_model(slot.measurement))
    paths = before.paths.advanced(slot) if before.paths else None
    spectrum = before.spectrum.advanced(slot, before.alone.noise) if before.spectrum else None
    track = replace(
        before, slots=(*before.slots[-_FIRST_SLOTS:], slot), paths=paths, spectrum=spectrum, age=before.age + 1
    )
    best, surprise, lead = _best(track)
    if surprise > _CHANGED * slot.chance(3):
        return _begun(slot, *slot.gridless.with_model(slot.measurement))

    due = track.age <= _FIRST_SLOTS or track.age % _CHECK_EVERY == 0 or other_setting or surprise < 0.1 / _CHANGED
    if best and not due and best.estimate.expected_nmse < _WORTHWHILE * track.alone.nmse:
        return replace(best.estimate, track=_decided(track, lead, True))
    alone, model = slot.gridless.with_model(slot.measurement)
    if drift_of(alone) is not None:
        return alone
    weight = 1.0 if other_setting else max(1 / track.age, 0.3)
    track = replace(
        track,
        paths=paths and paths.offered(model, slot),
        alone=track.alone.toward(Alone.of(alone, slot), weight),
        alone_pilots=slot.data.pilots,
    )
    best, _, lead = _best(track)
    result = blended(alone, best.estimate) if best else alone
    if track.age % _CHECK_EVERY == 0 and result.expected_nmse > _WORTHWHILE**3 * alone.expected_nmse:
        new = _begun(slot, alone, model).track  # the model that was dropped gets another trial
        assert new
        track, lead = replace(track, paths=track.paths or new.paths, spectrum=spectrum or new.spectrum), 0.0
    pays = best is not None and best.estimate.expected_nmse < track.alone.nmse
    return replace(result, track=_decided(track, lead, pays))


def _best(track: Track) -> tuple[Outcome | None, float, float]:
    """The outcome of the model that has lately predicted better, its surprise, and the new `paths_lead`."""
    by_paths = track.paths.outcome(track.slot, track.alone) if track.paths else None
    by_spectrum = track.spectrum.latest if track.spectrum else None
    lead = (
        _MEMORY * track.paths_lead + np.log(by_spectrum.left_out / by_paths.left_out)
        if by_paths and by_spectrum
        else 0.0
    )
    model, best = (track.paths, by_paths) if by_paths and lead >= 0 else (track.spectrum, by_spectrum)
    predicts = best and best.left_out * track.slot.chance(1) < track.slot.data.scale**2  # or it has fitted noise
    trusted = predicts and not stay_blind(track.slots, track.alone.unseen)
    return best if trusted else None, model.surprise if model else 1.0, lead


def _decided(track: Track, lead: float, pays: bool) -> Track:
    """Without the worse model, once both have had their trial. `pays` is whether it beats fresh estimates."""
    tried = track.age % _CHECK_EVERY  # a spectrum learns slowly, so only the paths can lose early
    if track.paths and track.spectrum and (tried >= _TRIAL_SLOTS or (tried > _FIRST_SLOTS and lead < -_HOPELESS)):
        # A few paths are cheap and precise, so they win a tie. Many may be a patchwork, which a spectrum overtakes.
        kept = pays and lead > (-_TIE if len(track.paths.shared.model) < TUNING.rich_paths else _HOPELESS)
        return replace(track, paths=track.paths if kept else None, spectrum=None if kept else track.spectrum)
    return replace(track, paths_lead=lead)
