"""How well the pilots see each direction and each part of the aperture, and so what a search may have missed."""

from functools import lru_cache

import numpy as np
from scipy import fft

from fresnelops.operators import Aperture, subarray_labels
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import tiles

from ...model import SINGLE, ChannelModel, Fit, LowRank, Observations, PilotModes
from .tuning import TUNING


def aperture_spectra(rows: Array, aperture: Aperture, oversampling: int = 1) -> Array:
    """The DFT of each row (count × N) along the aperture's sides, as count × cells."""
    spectra = fft.fft(rows.reshape(len(rows), *aperture.shape), oversampling * aperture.shape[1])
    if aperture.planar:
        spectra = fft.fft(spectra, oversampling * aperture.shape[0], axis=1, overwrite_x=True)
    return spectra.reshape(len(rows), -1)


class Coverage:
    """`gains`: ‖S a‖² of plane waves a on the aperture's DFT grid, over its mean. `unevenness`: their variance."""

    def __init__(self, modes: PilotModes, aperture: Aperture) -> None:
        sketch, shift, gains = modes.sketch, _quarter_cell(aperture.shape), np.zeros(aperture.shape)
        for tile in tiles(len(sketch), shift.size):
            gains += power(aperture_spectra((sketch[tile] * shift).conj(), aperture)).sum(0).reshape(aperture.shape)
        self.aperture, self.gains = aperture, gains * (gains.size / gains.sum())
        gains = np.minimum(gains, np.sort(gains, axis=None)[int(0.95 * gains.size)])  # on-off pilots have one peak
        self.unevenness = energy(gains) * gains.size / (gains.sum() ** 2 + 1e-300) - 1 - 1 / len(sketch)

    def averages_out(self, data: Observations) -> bool:
        """Whether the pilots are so many and so even that a large aperture's Gram matrices may be taken as typical."""
        pilots, elements = TUNING.typical_sizes
        large = len(data.modes) >= pilots and data.elements >= elements
        return large and self.unevenness < TUNING.uneven / 5 and bool(data.modes.element_gains.all())

    def blind_directions(self, model: ChannelModel) -> float:
        """The share of the directions in which the pilots would hardly see a new path, through the other hop."""
        aperture, shares, single_hop = self.aperture, [0.0], model.user_paths.space.point_sources
        for partners in model.blocks[single_hop:2] if self.gains.min() < TUNING.blind_gain else ():
            cells = np.rint(partners.geometry[:, 1::-1] / aperture.angle_period * aperture.shape).astype(int)
            gains = np.average([np.roll(self.gains, -cell, (0, 1)) for cell in cells], 0, partners.powers + 1e-300)
            vertical, horizontal = (fft.fftfreq(side) * aperture.angle_period for side in aperture.shape)
            shares.append(np.mean(gains[np.hypot(vertical[:, None], horizontal) <= 2 - single_hop] < TUNING.blind_gain))
        return float(max(shares))

    def hidden_shadows(self, fit: Fit) -> float:
        """The share of the coarse shadows on the strongest user path that the pilots hardly see, less one.

        It is zero for random pilots. Those that skip part of the aperture, or add up distant elements, hide some.
        """
        if self.unevenness < TUNING.uneven and fit.data.modes.element_gains.all():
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


@lru_cache(maxsize=4)
def _quarter_cell(shape: tuple[int, int]) -> Array:
    """On the grid itself, some rows of a DFT would seem blind to the others, and halfway between to none."""
    row, column = (np.arange(side) / (4 * side) for side in shape)
    return np.exp(2j * np.pi * (row[:, None] + column)).astype(SINGLE).ravel()


@lru_cache(maxsize=4)
def _blocks(aperture: Aperture, cuts: int) -> Array:
    """Blocks × N flags: `cuts` along each side of a plane, and twice as many along a line."""
    counts = (min(cuts, aperture.shape[0]), min(cuts * (2 - aperture.planar), aperture.shape[1]))
    return subarray_labels(aperture.shape, counts) == np.arange(counts[0] * counts[1])[:, None]
