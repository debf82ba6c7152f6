"""The true paths of a simulated link, the channel that they make, and its derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture, responses
from fresnelops.operators.arrays import Array
from fresnelops.operators.waves import ANGLE, ANGLES, BEARING, CURVATURE, path_lengths
from fresnelops.solvers import Measurement, Path
from fresnelops.solvers.channel.result import describe_path


@dataclass(frozen=True, eq=False)
class Waves:
    """Point sources (paths × 5, see `operators.waves`) as one aperture sees them. Flat ones are known to be flat."""

    aperture: Aperture
    wavefronts: Array
    exact: bool = True

    def responses(self, frequencies_hz: Array) -> Array:
        """Subcarriers × paths × elements."""
        return np.stack(
            [responses(self.aperture, self.wavefronts, exact=self.exact, frequency_hz=each) for each in frequencies_hz]
        )

    def log_derivatives(self, frequencies_hz: Array) -> Iterator[Array]:
        """∂ ln(response) by each direction cosine, and by the curvature: subcarriers × paths × elements each."""
        _, gradients = path_lengths(self.aperture, self.wavefronts, np.arange(5), exact=self.exact)
        phase_per_m = -2j * np.pi * frequencies_hz[:, None, None] / speed_of_light
        for axis in range(1 + self.aperture.planar):  # moving a source turns its tilt and its bearing together
            yield phase_per_m * (gradients[:, ANGLE + axis] + gradients[:, BEARING + axis])
        if self.wavefronts[:, CURVATURE].any():
            yield phase_per_m * gradients[:, CURVATURE]


@dataclass(frozen=True, eq=False)
class Hop:
    """The paths that meet the large aperture on one side. `gains` have the phase of the centre and the carrier."""

    waves: Waves
    gains: Array
    delays_s: Array
    visibility: Array

    def channels(self, frequencies_hz: Array) -> Array:
        """Each path's channel, subcarriers × paths × elements."""
        offsets_hz = frequencies_hz - self.waves.aperture.carrier_hz
        gains = self.gains * np.exp(-2j * np.pi * np.outer(offsets_hz, self.delays_s))
        return gains[..., None] * self.visibility * self.waves.responses(frequencies_hz)

    def log_derivatives(self, frequencies_hz: Array) -> Iterator[Array | complex]:
        """∂ ln(channel) by each path's log-amplitude, phase, position and, over a band, delay."""
        yield from (1, 1j)
        yield from self.waves.log_derivatives(frequencies_hz)
        if len(frequencies_hz) > 1:
            yield -2j * np.pi * (frequencies_hz - self.waves.aperture.carrier_hz)[:, None, None]


@dataclass(frozen=True, eq=False)
class Propagation:
    """The paths from the user and, on a cascade, those on to the base station and how they arrive there.

    Channels are kept as factors (left, right), subcarriers × BS paths × (BS antennas, elements), whose products
    summed over the BS paths are the channel cube. The array link is the case of one BS path that is all ones.
    """

    frequencies_hz: Array
    user: Hop
    onward: Hop | None = None
    at_bs: Waves | None = None

    @cached_property
    def _factors(self) -> tuple[Array, Array, Array]:
        band, ones = self.frequencies_hz, np.ones((len(self.frequencies_hz), 1, 1))
        at_bs = self.at_bs.responses(band) if self.at_bs else ones
        return at_bs, self.onward.channels(band) if self.onward else ones, self.user.channels(band)

    def cube(self) -> Array:
        """The channel, subcarriers × BS antennas × elements."""
        at_bs, onward, user = self._factors
        return at_bs.mT @ (onward * user.sum(axis=1, keepdims=True))

    def pairs(self) -> tuple[Array, Array]:
        """The factors of every pair of a BS path and a user path."""
        at_bs, onward, user = self._factors
        right = onward[:, :, None] * user[:, None]
        return at_bs.repeat(user.shape[1], axis=1), right.reshape(len(user), -1, user.shape[2])

    def derivatives(self) -> Iterator[tuple[Array, Array]]:
        """The factors of the channel's derivative by each real parameter of each path. Visibility is held fixed."""
        band, (at_bs, onward, user) = self.frequencies_hz, self._factors
        for slope in self.user.log_derivatives(band):
            for moved in (slope * user).swapaxes(0, 1):
                yield at_bs, onward * moved[:, None]
        if self.onward and self.at_bs:
            right = onward * user.sum(axis=1, keepdims=True)
            for path in np.eye(len(self.onward.gains))[..., None]:
                yield from ((path * at_bs, slope * right) for slope in self.onward.log_derivatives(band))
                yield from ((path * at_bs * slope, right) for slope in self.at_bs.log_derivatives(band))

    def paths(self, measurement: Measurement) -> tuple[Path, ...]:
        """The paths as an estimator would report them, strongest first."""
        user, onward, found = self.user, self.onward, []
        for bs_path, user_path in np.ndindex(len(onward.gains) if onward else 1, len(user.gains)):
            wavefront, gain = user.waves.wavefronts[user_path].copy(), user.gains[user_path]
            delay_s = user.delays_s[user_path]
            if onward:
                for summed in (ANGLES, CURVATURE):
                    wavefront[summed] += onward.waves.wavefronts[bs_path, summed]
                gain, delay_s = gain * onward.gains[bs_path], delay_s + onward.delays_s[bs_path]
            path = describe_path(
                measurement,
                wavefront,
                complex(gain),
                user.visibility[user_path],
                bs_wavefront=self.at_bs.wavefronts[bs_path] if self.at_bs else None,
                delay_s=float(delay_s) if len(self.frequencies_hz) > 1 else None,
            )
            found.append(path)
        return tuple(sorted(found, key=lambda path: -abs(path.gain) * np.linalg.norm(path.visibility)))
