"""The pilots' gain for each direction and each part of the aperture, which limits what a search can detect."""

from functools import lru_cache
from math import prod

import numpy as np
from scipy import fft

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import tiles
from fresnelops.operators.dictionaries.nonuniform import to_centred_modes

from ...model import SINGLE, ChannelModel, Fit, LowRank, Observations, PilotModes
from ..measurement import Measurement
from .tuning import TUNING

_SAMPLED_PILOTS = 64
_MOST_KURTOSIS = 2.6  # of a pilot's spectrum: 2 for random phases, and far more for a beam
_FEWEST_EVEN = 8  # the fewest pilots that count as an even subset


def aperture_spectra(rows: Array, aperture: Aperture, oversampling: int = 1) -> Array:
    """The DFT of each row (count × N) along the aperture's sides, as count × cells of `Aperture.beams`."""
    if not aperture.on_lattice:
        shape = aperture.beams[0] * (oversampling if aperture.planar else 1), aperture.beams[1] * oversampling
        modes = to_centred_modes(aperture.turns(oversampling), rows, shape, -1)
        return fft.ifftshift(modes, axes=(1, 2)).reshape(len(rows), prod(shape))
    spectra = fft.fft(aperture.cells.summed(rows), oversampling * aperture.shape[1])
    if aperture.planar:
        spectra = fft.fft(spectra, oversampling * aperture.shape[0], axis=1, overwrite_x=True)
    return spectra.reshape(len(rows), prod(spectra.shape[1:]))


class Coverage:
    """The pilots' gain over the directions.

    `gains` is ‖S a‖² for plane waves a on the aperture's DFT grid, normalised to a mean of one. `unevenness` is the
    relative variance of those gains.
    """

    def __init__(self, modes: PilotModes, measurement: Measurement) -> None:
        self.aperture = measurement.aperture
        self.gains, self.unevenness = _gains(modes.sketch, self.aperture)
        favours_directions = self.unevenness > TUNING.uneven
        # If the pilots include an even subset, additional beams leave no direction unobserved.
        self.even_pilots = _even_part(measurement) if favours_directions else None
        self.uneven = favours_directions and self.even_pilots is None

    def averages_out(self, data: Observations) -> bool:
        """Whether pilots and elements are so many, and the gains so even, that expected Gram matrices suffice."""
        pilots, elements = TUNING.typical_sizes
        large = len(data.modes) >= pilots and data.elements >= elements
        return large and self.unevenness < TUNING.uneven / 5 and bool(data.modes.element_gains.all())

    def blind_directions(self, model: ChannelModel) -> float:
        """The fraction of directions in which a new path, combined with the other hop, has almost no pilot gain."""
        aperture, shares, single_hop = self.aperture, [0.0], model.user_paths.space.point_sources
        for partners in model.blocks[single_hop:2] if self.gains.min() < TUNING.blind_gain else ():
            cells = np.rint(partners.geometry[:, 1::-1] / aperture.spans[::-1] * aperture.beams).astype(int)
            gains = np.average([np.roll(self.gains, -cell, (0, 1)) for cell in cells], 0, partners.powers + 1e-300)
            vertical, horizontal = map(np.multiply, map(fft.fftfreq, aperture.beams), aperture.spans[::-1])
            shares.append(np.mean(gains[np.hypot(vertical[:, None], horizontal) <= 2 - single_hop] < TUNING.blind_gain))
        return float(max(shares))

    def hidden_shadows(self, fit: Fit) -> float:
        """The fraction of coarse shadow patterns on the strongest user path that the pilots hardly observe.

        One such pattern is not counted. The fraction is zero for random pilots, and positive for pilots that skip part
        of the aperture or always weight distant elements alike.
        """
        if not self.uneven and fit.data.modes.element_gains.all():
            return 0.0
        modes, centre, (paths, departures, _) = fit.data.modes, fit.data.subcarriers // 2, fit.model.blocks
        blocks = _blocks(
            self.aperture, 4 if fit.observations >= 32 * (1 + self.aperture.planar) * fit.data.subcarriers else 2
        )
        beams = fit.model.beams[centre]
        rows = paths.responses[paths.powers.argmax(), centre] * departures.values[:, centre]
        seen = np.concatenate(
            [modes.observe(blocks[tile, None] * rows.astype(SINGLE)) for tile in tiles(len(blocks), rows.size)]
        )
        gram = seen.conj().reshape(len(seen), -1) @ (beams.conj().T @ beams @ seen).reshape(len(seen), -1).T
        nominal = LowRank(beams[None], rows[None]).energy * modes.total_gain / blocks.size
        return np.count_nonzero(np.linalg.eigvalsh(gram)[1:] < TUNING.blind_gain * nominal) / len(blocks)


def _gains(rows: Array, aperture: Aperture) -> tuple[Array, float]:
    """The normalised gain of these pilots (count × N) in each direction, and its variance minus that of sampling."""
    shift, gains = _quarter_cell(aperture), np.zeros(aperture.beams)
    for tile in tiles(len(rows), max(shift.size, gains.size)):
        gains += power(aperture_spectra((rows[tile] * shift).conj(), aperture)).sum(0).reshape(aperture.beams)
    clipped = np.minimum(gains, np.sort(gains, axis=None)[int(0.95 * gains.size)])  # on-off pilots have one peak
    variance = energy(clipped) * gains.size / (clipped.sum() ** 2 + 1e-300) - 1
    return gains * (gains.size / gains.sum()), variance - 1 / len(rows)


def _even_part(measurement: Measurement) -> Array | None:
    """The pilots of the time slots without beams, or None unless they are enough and cover all directions evenly."""
    sensing, aperture = measurement.sensing, measurement.aperture

    def rows_of(chosen: Array) -> Array:
        return sensing.H.columns(chosen).T.conj().astype(SINGLE)

    def without_beams(chosen: Array) -> Array:
        batches = (chosen[tile] for tile in tiles(len(chosen), 2 * prod(aperture.beams)))
        spectra = (power(aperture_spectra(rows_of(batch).conj(), aperture, 2)).astype(float) for batch in batches)
        return chosen[np.concatenate([(each**2).mean(1) < _MOST_KURTOSIS * each.mean(1) ** 2 for each in spectra])]

    everyone = np.arange(sensing.shape[0])
    sample = without_beams(drawn := np.random.default_rng(0).permutation(everyone)[:_SAMPLED_PILOTS])
    if not _FEWEST_EVEN <= len(sample) < len(drawn):
        return None
    rows = rows_of(sample[: 2 * _FEWEST_EVEN])
    even = rows.any(axis=0).all() and _gains(rows, aperture)[1] < TUNING.uneven / 2
    if not even:
        return None
    slots = everyone // measurement.pilots_per_slot
    kept = everyone[~np.isin(slots, np.delete(slots, without_beams(everyone)))]
    return kept if len(kept) >= _FEWEST_EVEN else None


@lru_cache(maxsize=4)
def _quarter_cell(aperture: Aperture) -> Array:
    """Phases that shift the grid by a quarter of a cell.

    DFT pilots would show exact nulls on the unshifted grid, and no nulls at all half a cell away.
    """
    return np.exp(2j * np.pi * aperture.turns(4).sum(axis=0)).astype(SINGLE)


@lru_cache(maxsize=4)
def _blocks(aperture: Aperture, cuts: int) -> Array:
    """Blocks × N flags: `cuts` along each side of a plane, and twice as many along a line."""
    rows, columns = aperture.ranks.shape
    labels = aperture.subarray_labels((min(cuts, rows), min(cuts * (2 - aperture.planar), columns)))
    return labels == np.arange(labels.max() + 1)[:, None]
