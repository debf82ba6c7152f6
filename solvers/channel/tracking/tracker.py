"""One step of tracking: it advances the models, chooses between them, and decides on a single-slot estimate."""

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

_FIRST_SLOTS = 3  # a track's first slots also get single-slot estimates
_TRIAL_SLOTS = 8  # after this many slots, only the better of the two models is kept
_MEMORY = 0.7  # the forgetting factor of `paths_lead`
_TIE, _DECISIVE_LEAD = 0.3, 1.0  # sizes of `paths_lead` that count as a tie, and that end the trial early
_CHECK_EVERY = 32  # slots between single-slot estimates that check the gain of tracking
_MOST_ERROR_RATIO = 0.8  # of the tracked to the single-slot error; above it, a single-slot estimate is made
_CHANGED = 2.0  # a surprise significantly above this ends the track
_PILOT_COUNT_FACTOR = 1.5  # a larger change in the pilot count makes earlier single-slot errors obsolete


@dataclass(frozen=True, eq=False)
class Track:
    """The state that an estimate passes to the next slot. Its size does not grow with the number of slots."""

    slots: tuple[Slot, ...]  # the latest
    paths: PathTrack | None
    spectrum: SpectrumTrack | None
    alone: Alone  # a running mean over the single-slot estimates
    alone_pilots: int  # the pilot count of the latest single-slot estimate
    age: int = 1
    paths_lead: float = 0.0  # a discounted sum of ln(the spectrum's prediction error / that of the paths)

    @property
    def slot(self) -> Slot:
        return self.slots[-1]

    def __repr__(self) -> str:
        return f"<Track of {self.age} slots>"


@dataclass(frozen=True, kw_only=True)
class Tracker(Estimator):
    """`gridless` with the earlier slots of a `track` as its prior. If `track` is None, it starts a new one."""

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
    other_pilot_count = abs(np.log(slot.data.pilots / before.alone_pilots)) > np.log(_PILOT_COUNT_FACTOR)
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

    due = track.age <= _FIRST_SLOTS or track.age % _CHECK_EVERY == 0 or other_pilot_count or surprise < 0.1 / _CHANGED
    if best and not due and best.estimate.expected_nmse < _MOST_ERROR_RATIO * track.alone.nmse:
        return replace(best.estimate, track=_decided(track, lead, True))
    alone, model = slot.gridless.with_model(slot.measurement)
    if drift_of(alone) is not None:
        return alone
    weight = 1.0 if other_pilot_count else max(1 / track.age, 0.3)
    track = replace(
        track,
        paths=paths and paths.offered(model, slot),
        alone=track.alone.toward(Alone.of(alone, slot), weight),
        alone_pilots=slot.data.pilots,
    )
    best, _, lead = _best(track)
    result = blended(alone, best.estimate) if best else alone
    if track.age % _CHECK_EVERY == 0 and result.expected_nmse > _MOST_ERROR_RATIO**3 * alone.expected_nmse:
        new = _begun(slot, alone, model).track  # the model that was dropped gets another trial
        assert new
        track, lead = replace(track, paths=track.paths or new.paths, spectrum=spectrum or new.spectrum), 0.0
    beats_alone = best is not None and best.estimate.expected_nmse < track.alone.nmse
    return replace(result, track=_decided(track, lead, beats_alone))


def _best(track: Track) -> tuple[Outcome | None, float, float]:
    """The outcome of the model with the lower recent prediction error, its surprise, and the new `paths_lead`."""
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


def _decided(track: Track, lead: float, beats_alone: bool) -> Track:
    """Drop the worse model after the trial period. `beats_alone` says whether tracking beats single-slot estimates."""
    tried = track.age % _CHECK_EVERY  # a spectrum learns slowly, so only the paths can lose early
    if track.paths and track.spectrum and (tried >= _TRIAL_SLOTS or (tried > _FIRST_SLOTS and lead < -_DECISIVE_LEAD)):
        # A few paths are cheap and precise, so they win a tie. Many paths may only approximate scattering.
        kept = beats_alone and lead > (-_TIE if len(track.paths.shared.model) < TUNING.rich_paths else _DECISIVE_LEAD)
        return replace(track, paths=track.paths if kept else None, spectrum=None if kept else track.spectrum)
    return replace(track, paths_lead=lead)
