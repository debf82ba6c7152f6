"""How well the pilots see each direction and each part of the aperture, and so what a search may have missed."""

from functools import lru_cache
from math import prod

import numpy as np
from scipy import fft

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import tiles
from fresnelops.operators.dictionaries.nonuniform import to_centred_modes

from ...model import SINGLE, ChannelModel, Fit, LowRank, Observations, PilotModes
from .tuning import TUNING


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
    """`gains`: ‖S a‖² of plane waves a on the aperture's DFT grid, over its mean. `unevenness`: their variance."""

    def __init__(self, modes: PilotModes, aperture: Aperture) -> None:
        sketch, shift, gains = modes.sketch, _quarter_cell(aperture), np.zeros(aperture.beams)
        for tile in tiles(len(sketch), max(shift.size, gains.size)):
            gains += power(aperture_spectra((sketch[tile] * shift).conj(), aperture)).sum(0).reshape(aperture.beams)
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
            cells = np.rint(partners.geometry[:, 1::-1] / aperture.spans[::-1] * aperture.beams).astype(int)
            gains = np.average([np.roll(self.gains, -cell, (0, 1)) for cell in cells], 0, partners.powers + 1e-300)
            vertical, horizontal = map(np.multiply, map(fft.fftfreq, aperture.beams), aperture.spans[::-1])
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
def _quarter_cell(aperture: Aperture) -> Array:
    """On the grid itself, some rows of a DFT would seem blind to the others, and halfway between to none."""
    return np.exp(2j * np.pi * aperture.turns(4).sum(axis=0)).astype(SINGLE)


@lru_cache(maxsize=4)
def _blocks(aperture: Aperture, cuts: int) -> Array:
    """Blocks × N flags: `cuts` along each side of a plane, and twice as many along a line."""
    rows, columns = aperture.ranks.shape
    labels = aperture.subarray_labels((min(cuts, rows), min(cuts * (2 - aperture.planar), columns)))
    return labels == np.arange(labels.max() + 1)[:, None]
