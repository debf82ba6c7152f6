"""How well the pilots see each direction, and so which paths a search may have missed."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy import fft

from fresnelops.operators import Aperture, subarray_labels
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import tiles
from fresnelops.operators.waves import ANGLES

from ...model.channel import ChannelModel, LowRank
from ...model.fit import Fit
from ...model.pilots import SINGLE, PilotModes


class Coverage:
    """`gains`: ‖S a‖² of plane waves a on the aperture's DFT grid, moved by a quarter of a cell, over its mean.

    On the grid itself, some rows of a DFT would seem blind to the others, and halfway between to none.
    """

    def __init__(self, modes: PilotModes, aperture: Aperture) -> None:
        self.aperture, self._rows = aperture, len(modes.sketch)
        gains, sketch = np.zeros(aperture.shape), modes.sketch.reshape(-1, *aperture.shape)
        for tile in tiles(len(sketch), aperture.elements):
            gains += power(fft.ifft2(sketch[tile] * _quarter_cell(aperture.shape), overwrite_x=True)).sum(axis=0)
        self.gains = gains * (gains.size / gains.sum())

    @property
    def unevenness(self) -> float:
        """The relative variance of the gains: 1/P for P random pilots. One strong direction counts for little."""
        gains = np.minimum(self.gains, np.sort(self.gains, axis=None)[int(0.95 * self.gains.size)])
        return energy(gains) * gains.size / gains.sum() ** 2 - 1 - 1 / self._rows

    def blind_share(self, model: ChannelModel, least_gain: float) -> float:
        """The share of the directions in which a new path would have under `least_gain`, seen through the other hop."""
        if self.gains.min() >= least_gain:
            return 0.0
        aperture, shares, single_hop = self.aperture, [], model.user_paths.space.point_sources
        vertical, horizontal = (fft.fftfreq(side) * aperture.angle_period for side in aperture.shape)
        possible = np.hypot(vertical[:, None], horizontal) <= 2 - single_hop
        for partners in model.blocks[single_hop:2]:
            cells = np.rint(partners.geometry[:, ANGLES][:, ::-1] / aperture.angle_period * aperture.shape).astype(int)
            gains = np.average([np.roll(self.gains, -cell, (0, 1)) for cell in cells], 0, partners.powers + 1e-300)
            shares.append(float(np.mean(gains[possible] < least_gain)))
        return max(shares)


@lru_cache(maxsize=4)
def _quarter_cell(shape: tuple[int, int]) -> Array:
    row, column = (np.arange(side) / (4 * side) for side in shape)
    return np.exp(2j * np.pi * (row[:, None] + column)).astype(SINGLE)


def blind_shadow_share(fit: Fit, least_gain: float) -> float:
    """The share of the coarse shadows on the strongest user path that the pilots see with under `least_gain`.

    It is zero for random pilots. Pilots that skip part of the aperture, or add up distant elements, leave some unseen.
    """
    model, modes, centre = fit.model, fit.data.modes, fit.data.subcarriers // 2
    aperture = model.user_paths.space.aperture
    if fit.observations < 4 * fit.data.subcarriers * (blocks := _blocks(aperture)).shape[0]:
        blocks = _blocks(aperture, 2)
    carried = (
        model.user_paths.responses[model.user_paths.powers.argmax(), centre] * model.departures.values[:, centre]
    ).astype(SINGLE)
    seen = np.concatenate([modes.observe(blocks[tile, None] * carried) for tile in tiles(len(blocks), carried.size)])
    beams = model.beams[centre]
    gains = np.linalg.eigvalsh(
        seen.conj().reshape(len(blocks), -1) @ (beams.conj().T @ beams @ seen).reshape(len(blocks), -1).T
    )
    nominal = LowRank(beams, carried).energy * modes.total_gain / fit.data.elements / len(blocks)
    return float(np.mean(gains < least_gain * nominal))


@lru_cache(maxsize=4)
def _blocks(aperture: Aperture, cuts: int = 4) -> Array:
    """Blocks × N flags: `cuts` along each side of a plane, and twice as many along a line."""
    counts = (min(cuts, aperture.shape[0]), min(cuts * (2 - aperture.planar), aperture.shape[1]))
    return subarray_labels(aperture.shape, counts) == np.arange(counts[0] * counts[1])[:, None]
