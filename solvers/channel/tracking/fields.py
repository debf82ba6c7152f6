"""The spectrum model: a scattered channel in several slots, as signatures times fields with a learned spectrum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array, energy, like
from fresnelops.operators.waves import DELAY

from ...model import SINGLE, ChannelModel, Fit
from ...model.covariance import Covariance
from ...model.field_atoms import FieldAtoms
from ...model.observations import signal_subspace
from ..gridless.moves.scatter import summed_waves
from ..gridless.tuning import TUNING
from ..result import Estimate
from .slot import Outcome, Slot
from .spectrum import DopplerSpectrum, WindowPosterior

_MOST_MODES, _MOST_ROWS, _MOST_ENTRIES = 512, 512, 1 << 20  # the last limits modes times elements
_GROUP_EDGES = (0, 1, 3, 9, 27)  # signatures whose power ranks lie between two edges share a spectrum
_LEAST_NOISE = 2e-4  # relative to a group's power; single precision needs this floor
_CLEAN = 0.01  # no spectrum is needed if the expected NMSE and the diffuse share are below this


class Seen(NamedTuple):
    """A slot's observed `atoms` (modes × atoms) and data `y` (modes × F M), scaled to entries of about one."""

    slot: Slot
    atoms: Array
    y: Array
    unit: float  # the amplitude by which the channel was divided
    noise_unit: float


def affordable(slot: Slot) -> bool:
    data, modes = slot.data, len(slot.data.modes)
    small = modes <= _MOST_MODES and data.counts.sum() <= _MOST_ROWS and modes * data.elements <= _MOST_ENTRIES
    return bool(small and min(modes, data.elements) > 3)


def may_scatter(slot: Slot, alone: Estimate, model: ChannelModel) -> bool:
    """Whether to try the spectrum model: it is affordable, and a few paths do not already explain the slot."""
    few = len(model) < TUNING.rich_paths and not model.tapered
    clean = few and alone.spectrum is None and max(alone.expected_nmse, alone.diffuse_share) < _CLEAN
    return bool(affordable(slot) and slot.gridless.spectrum_solver and not clean)


@dataclass(frozen=True, eq=False)
class Fields:
    """The atoms (one polar-domain ring, and tapers on the strongest path), and a spectrum per group of signatures."""

    atoms: FieldAtoms
    direct: bool
    slots: int  # the length of the window
    spectra: tuple[DopplerSpectrum, ...] = ()
    signatures: Array | None = None  # F M × F M, unitary and the strongest first

    @classmethod
    def around(cls, model: ChannelModel, slot: Slot, slots: int) -> "Fields":
        """Create the atoms from a single-slot model, for a window of `slots` slots."""
        wave = summed_waves(model)[:1, :DELAY] if len(model.user_paths) else np.zeros((1, DELAY))
        fit = Fit.of(model, Covariance(slot.data, 1.0, np.zeros(slot.data.rank + 1)))
        assert slot.gridless.spectrum_solver
        return cls(FieldAtoms(fit, wave, slot.gridless.spectrum_solver), model.direct, slots)

    def seen(self, slot: Slot, unit: float) -> Seen:
        data, root = slot.data, np.sqrt(slot.data.modes.mean_strength)
        y, atoms = data.y.reshape(-1, len(data.modes)), self.atoms.through(data, self.direct)[1].to_dense()
        if self.direct:
            y = y - np.outer(y @ data.constant.conj(), data.constant) / energy(data.constant)
        y = (y.T * (data.scale / (unit * root))).astype(SINGLE)
        return Seen(slot, np.ascontiguousarray(atoms / root, SINGLE), y, unit, float(unit * root) ** 2)

    def facing(self, seen: Sequence[Seen]) -> "Fields":
        """A copy with the signatures of these slots, and with flat spectra for any new groups."""
        rows = np.concatenate([each.y for each in seen], dtype=complex).T
        energies, signatures = np.linalg.eigh(rows @ rows.conj().T)
        rank = max(len(signal_subspace(rows, _LEAST_NOISE**2)[2]), 1)
        groups = sum(edge < len(rows) and before < rank for before, edge in pairwise((0, *_GROUP_EDGES)))
        spectra = self.spectra
        if groups > len(spectra):
            levels = [each.mean() / rows.shape[1] for each in np.split(energies[::-1], _GROUP_EDGES[1:groups])]
            flat = (DopplerSpectrum.flat(self.atoms.bumps, self.slots, max(level, 1e-9)) for level in levels)
            spectra = spectra[:-1] + tuple(flat)[len(spectra[:-1]) :]
        return replace(self, spectra=spectra, signatures=signatures[:, ::-1].astype(SINGLE))

    def posteriors(self, window: Sequence[Seen], noises: Sequence[float]) -> list[WindowPosterior]:
        """The posterior of each group, given consecutive slots and their noise variances."""
        assert self.signatures is not None
        groups, posteriors = np.split(self.signatures.conj(), _GROUP_EDGES[1 : len(self.spectra)], axis=1), []
        for spectrum, group in zip(self.spectra, groups, strict=True):
            y = [each.y @ group for each in window]
            least = _LEAST_NOISE * max(float(spectrum.lags[0].real.sum()) / 4, energy(y[-1]) / y[-1].size)
            levels = [max(noise / each.noise_unit, least) for noise, each in zip(noises, window, strict=True)]
            posteriors.append(WindowPosterior(spectrum.lags, [each.atoms for each in window], y, levels))
        return posteriors

    def updated(self, statistics: Sequence[Array], windows: int = 1) -> "Fields":
        """A copy with updated spectra, from each group's statistics summed over `windows` windows."""
        assert self.signatures is not None
        sides = np.diff([*_GROUP_EDGES[: len(self.spectra)], len(self.signatures)]) * windows
        parts = zip(self.spectra, statistics, sides, strict=True)
        return replace(
            self, spectra=tuple(spectrum.updated(both[0], both[1], count) for spectrum, both, count in parts)
        )

    def outcome(self, posteriors: Sequence[WindowPosterior], seen: Seen, noise: float, error_factor: float) -> Outcome:
        """The estimate of the window's newest slot. Its posterior error is multiplied by `error_factor`."""
        assert self.signatures is not None
        measurement, data, rows = seen.slot.measurement, seen.slot.data, len(self.signatures)
        fields = self.atoms.fields.matmat(np.concatenate([each.gains for each in posteriors]).T)
        cube = (seen.unit * (self.signatures @ fields.T).astype(complex)).reshape(*data.y.shape[:2], -1)
        error = error_factor * seen.unit**2 * sum(each.error(self.atoms.fields) for each in posteriors)
        # The signatures were learned from the same data, so they absorbed some of its noise.
        learned, samples = _GROUP_EDGES[len(self.spectra) - 1], len(posteriors[0].weighed)
        error += learned * (rows - learned) * noise * data.elements / data.modes.mean_strength / samples
        expected = error / (energy(cube) + error)
        bound = TUNING.bounds[0] * expected
        result = Estimate(
            channel=measurement.from_cube(cube),
            noise_variance=noise,
            expected_nmse=expected,
            nmse_bound=bound,
            bound_parts={"paths": 0.0, "unexplained": bound, "unseen": 0.0},
        )
        if self.direct:
            direct = (measurement.observations - measurement.observe(cube)).mean(axis=2).T
            result = replace(result, direct_path=like(direct, result.channel).reshape(-1, *measurement.y.shape[2:]))
        left_out = sum(each.left_out for each in posteriors) * seen.noise_unit + data.spare_energy * data.scale**2
        return Outcome(result, left_out / (data.samples - self.direct * rows))


def likelier_noise(noise: float, posteriors: Sequence[WindowPosterior], seen: Seen, alone: float) -> float:
    """The given noise variance, or else `noise` after one step of MacKay's rule on the newest slot.

    With many pilots the spectrum could absorb all noise. The single-slot noise estimate `alone` is reliable in that
    case, and serves as a lower limit.
    """
    data = seen.slot.data
    if data.given_noise:
        return data.given_noise * data.scale**2
    shown, expected = np.sum([each.noise_statistics for each in posteriors], axis=0) * noise / seen.noise_unit
    ratio = (shown + data.spare_energy * data.scale**2 / noise) / (expected + data.spare_count)
    least = max(alone * (2 * len(data.modes) > data.elements), _LEAST_NOISE**2 * seen.noise_unit)
    return max(noise * float(np.clip(ratio, 0.1, 10)), least)
