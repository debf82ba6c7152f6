"""Detection of phase drift over the pilots. A detected drift is removed from the data, and the search is repeated."""

from collections.abc import Callable
from math import log, sqrt

import numpy as np
from scipy.fft import fft

from fresnelops.operators.arrays import Array, energy, power

from ...fitting.descent import levenberg_marquardt
from ...model import ChannelModel, Fit, Observations
from ...model.covariance import Covariance
from ...model.drift import Drift, Matches, likeliest_drift
from ...model.drifting_fit import DriftingFit, Slots, signal_of
from ..measurement import Measurement
from .moves.regions import with_regions
from .posterior import ChannelPosterior
from .search import Search
from .tuning import TUNING
from .windows import ring_cells


class DriftTrial:
    """The phases removed so far, and the corrected `measurement` and `data`.

    Attributes:
        phases: One for each time slot, with zero mean.
        model: The paths that were optimised jointly with the phases.
        first_model: The paths of the even pilots, if the search should start from them.
    """

    def __init__(self, measurement: Measurement, data: Observations) -> None:
        self._raw, self._slots = measurement, Slots(measurement.observations, data, measurement.pilots_per_slot)
        self.measurement, self.data, self.phases = measurement, data, np.zeros(len(self._slots))
        self.model: ChannelModel | None = None
        self.first_model: ChannelModel | None = None
        self._found: DriftingFit | None = None
        in_turn = getattr(measurement, measurement.pilots_name) is not None  # a digital array is read all at once
        self._in_time = in_turn and len(self._slots) >= TUNING.drift_slots
        self._rounds = TUNING.drift_rounds * self._in_time
        self._offsets_scanned = self._tried_even_pilots = False
        if self._rounds and measurement.link == "ris":
            self._follow_direct_path()

    @property
    def pilot_phases(self) -> Array | None:
        return self.phases[self._slots.of_pilot] if self.phases.any() else None

    def moves(self, fit: Fit, search: Search) -> bool:
        """Re-estimate the phases from a fit to `data`, and return whether they changed enough to be replaced."""
        if not self._rounds:
            return False
        matches = self._slots.matches(signal_of(fit))
        if found := self._descended(fit, matches):
            self._found, drift = found, found.drift
            change = drift.posterior.precisions @ (drift.phases - self.phases) ** 2 / 2
            if self.phases.any() and change < TUNING.change_nats + TUNING.settled_drift * drift.posterior.unknowns:
                return False
            return self._take_out(drift.phases, found.fit.model)
        self._found = None
        if self.phases.any():
            self._take_out(0 * self.phases)
            self._rounds = 0
            return True
        return self._scan_offsets(fit, search)

    def moves_by_even_pilots(self, fit: Fit, search: Search, paths_of: Callable[[Measurement], Fit]) -> bool:
        """Fit paths to the even pilots alone, remove any drift that they reveal, and return whether to search again.

        Designed beams are strong and nearly parallel, which can mislead a greedy search on all pilots. Their drift
        also resembles a large diffuse channel, which masks the paths.
        """
        even = search.plan.coverage.even_pilots
        if even is None or self._tried_even_pilots or not self._in_time:
            return False
        if len(fit.model.user_paths) and not search.misfits(fit):
            return False
        self._tried_even_pilots, part = True, self._raw.with_pilots(even)
        if not (part.y.any() and len(paths := (own := paths_of(part)).model.user_paths)):
            return False
        model = own.model.but(paths.but(gains=paths.gains * own.data.scale / self.data.scale))
        raw = self._slots.without(0 * self.phases)
        matches = self._slots.matches(signal_of(Fit.of(model, Covariance(raw, 1.0, np.zeros(raw.rank + 1)))))
        found = _descended_together(self._slots, model, likeliest_drift(matches, matches.rough_phases()))
        drifts = found.drift.lead(self._slots.matches(signal_of(found.fit))) >= TUNING.drift_nats
        if not drifts and search.advantage(fit.with_model(found.fit.model), fit) <= 0:
            return False
        self._rounds, self.first_model = TUNING.drift_rounds, None if drifts else found.fit.model
        return self._take_out(found.drift.phases * drifts, found.fit.model)

    def counted_in(self, posterior: ChannelPosterior) -> ChannelPosterior:
        """The posterior, corrected for the noise that the phases absorbed and the error that they add."""
        if not (found := self._found):
            return posterior
        unknowns, data = found.drift.posterior.unknowns, posterior.fit.data
        kept = 1 - unknowns / (2 * data.pilots * data.subcarriers * max(data.rank, 1))  # of the signal's dimensions
        growth = found.error_growth if len(found.fit.model.user_paths) else 1.0
        beyond_paths = posterior.mean.plus(posterior.paths.model.channel, -1).energy if posterior.scattering else 0.0
        lost = (posterior.white_energy + beyond_paths) * (1 - kept) / kept
        return posterior._replace(
            noise=posterior.noise / (1 - unknowns / (2 * data.samples)),
            path_error=posterior.path_error * growth / kept,
            diffuse_error=posterior.diffuse_error / kept + lost,
            diffuse_limit=posterior.diffuse_limit / kept + 2 * lost,
        )

    def _take_out(self, phases: Array, model: ChannelModel | None = None) -> bool:
        self.phases, self.model, self._rounds = phases - phases[self._slots.of_pilot].mean(), model, self._rounds - 1
        self.measurement = self._raw.turned(-self.phases[self._slots.of_pilot])
        self.data = self._slots.without(self.phases)
        return True

    def _follow_direct_path(self) -> None:
        """Estimate the drift from any strong direct path, before the drift can mislead the first search."""
        y, ramp = self._slots.y, np.arange(self.data.pilots)
        tones = power(fft(y.reshape(-1, len(ramp))[:: 1 + y.size // TUNING.offset_cells], 2 * len(ramp))).sum(axis=0)
        if tones.max() < max(TUNING.leading_tone * len(ramp), 2 * log(len(ramp)) + 4) * tones.mean():
            return
        mean = y @ np.exp(-1j * np.pi * tones.argmax() / len(ramp) * ramp) / len(ramp)
        matches = self._slots.matches(np.broadcast_to(mean[..., None], y.shape))
        if not (tones.argmax() or _hints_at_drift(matches)) or (tones.argmax() and self._pilots_take_turns()):
            return
        # The RIS channel is not yet modelled and acts as noise, so only slow drift is allowed.
        drift = likeliest_drift(matches, matches.rough_phases(), TUNING.slow_drift)
        if drift.lead(matches) > 0:
            self._take_out(drift.phases)

    def _descended(self, fit: Fit, matches: Matches) -> DriftingFit | None:
        """The joint fit of paths and drift, or None if no drift is detected."""
        model, slots, turned = fit.model, self._slots, self.phases.any()
        spread = matches.energies.sum() ** 2 > TUNING.drift_slots * energy(matches.energies) * 0.75
        if not (spread and (len(model.user_paths) or model.direct) and (turned or _hints_at_drift(matches))):
            return None
        drift = likeliest_drift(matches, matches.rough_phases())
        # The model's error grows with the signal, so require more evidence if the residual is concentrated there.
        left = matches.left(drift.phases)[1].real ** 2
        unevenness = max(np.average(left, weights=matches.energies) / (left.mean() + 1e-300), 1)
        if drift.lead(matches) < TUNING.drift_nats * (unevenness - 1) or (
            not model.direct and self._pilots_take_turns()
        ):
            return None
        # A small gap in a visibility region may be an artefact of wrong phases, so also start without such gaps.
        lit = model.user_paths.visibility.mean(axis=1)
        gapped = (lit < 1) & (lit > TUNING.whole_wave) & turned
        starts = [model, with_regions(model, gapped)] if gapped.any() else [model]
        found = (_descended_together(slots, each, drift) for each in starts)
        return min(found, key=lambda each: each.nats)

    def _pilots_take_turns(self) -> bool:
        """Whether early and late pilots use different elements, so that drift is indistinguishable from the channel."""
        count = self.data.pilots
        signs = np.exp(1j * np.sqrt(2) * np.arange(count) ** 2)[:, None] * np.eye(2)[2 * np.arange(count) // count]
        early, late = abs(self._raw.sensing.rmatmat(signs)).T
        return bool(early @ late < 0.3 * sqrt(energy(early) * energy(late)))

    def _scan_offsets(self, fit: Fit, search: Search) -> bool:
        """If little is explained, scan for a path at each carrier offset. An offset of 2π in total masks all paths."""
        data, scanner = fit.data, search.plan.scanner
        strongest = data.direction_energies[0] if data.rank else energy(data.y)
        if self._offsets_scanned or fit.model.direct or fit.residual.energies[0].sum() < strongest / 2:
            return False
        self._offsets_scanned, count = True, len(self._slots)
        cells = len(scanner.grid.rings) * ring_cells(scanner.aperture) * data.subcarriers
        allowed = TUNING.offset_cells // (2 * cells)
        most = min(count, max(4 * allowed, 4) if data.rank else allowed)  # a signal direction proves there is a signal
        if not most or (data.antennas > 1 and not data.rank):
            return False
        rows = data.directions[:, :3].conj().T @ self._slots.y if data.rank else self._slots.y
        ramps = np.pi / count * np.outer(np.arange(-most, most + 1), np.arange(count))

        def best(row: Array, chosen: Array) -> tuple[int, float]:
            turned = row[..., None] * np.exp(-1j * chosen[:, self._slots.of_pilot].T)
            fields = np.stack([self._raw.sensing.rmatmat(each) for each in turned])
            which, _, match = next(scanner.peaks(fit.model.band, fields))
            return which, abs(match) ** 2 / (data.subcarriers * energy(fields) / len(chosen))

        for row in rows.swapaxes(0, 1):
            which, nats = best(row, ramps)
            if nats > log(cells * len(ramps)) + TUNING.drift_nats and nats > 2 * best(row, 0 * ramps[:1])[1]:
                return self._take_out(ramps[which])
        return False


def _descended_together(slots: Slots, model: ChannelModel, drift: Drift) -> DriftingFit:
    """Optimise paths and phases jointly, and reselect the phases' prior as long as the noise estimate falls."""
    for _ in range(TUNING.drift_rounds):
        found = DriftingFit.of(slots, model, drift)
        if len(model.user_paths):
            found = levenberg_marquardt(found, TUNING.final_descent[0], 0.05)
        matches, model, before = slots.matches(signal_of(found.fit)), found.fit.model, drift
        drift = likeliest_drift(matches, found.drift.phases)
        if drift.lead(matches) - found.drift.lead(matches) < TUNING.change_nats and drift.noise > 0.8 * before.noise:
            break
    return found


def _hints_at_drift(matches: Matches) -> bool:
    """Whether the quadrature residual varies slowly over the slots, or is larger than the in-phase residual."""
    left, count = matches.left(np.angle(matches.products.sum()))[1], len(matches.energies)
    real, imaginary = (energy(part) / count + matches.least_noise for part in (left.real, left.imag))
    wander = 6 * energy(np.cumsum(left.imag * np.sqrt(matches.energies))) / (count * matches.energies.sum())
    return bool(wander > TUNING.wander * real or log(imaginary / real) > 2 * TUNING.loud / sqrt(count))
