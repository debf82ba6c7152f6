"""`Site`: the part of the channel that all users of one RIS or array share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fresnelops.operators.arrays import Array

from ..measurement import Measurement


@dataclass(frozen=True, kw_only=True, eq=False)
class Site:
    """The shared part of the users' channels, as `estimate_jointly` learns it. Give it to `estimate` as `prior`.

    On subcarrier f, a user's channel from element n to BS antenna m is `hop[f, m, n]` times the channel from that user
    to element n.

    Attributes:
        hop: Subcarriers × BS antennas × elements, with a mean power of one. On a cascade it is the channel from the RIS
            to the base station times the element gains. On an array it holds only those gains. The data determine it
            only up to a linear phase, a curvature and a complex factor.
        expected_nmse: The expected NMSE of `hop`, on a linear scale.
        link: "ris" or "array".
        positions_m, bs_positions_m: The positions of the elements and BS antennas in metres, one in each column.
        frequencies_hz: The subcarrier frequencies, or only the carrier frequency.
    """

    hop: Array
    expected_nmse: float
    link: str
    positions_m: Array
    bs_positions_m: Array
    frequencies_hz: Array

    def __post_init__(self) -> None:
        shape = len(self.frequencies_hz), self.bs_positions_m.shape[-1], self.positions_m.shape[-1]
        if self.hop.shape != shape:
            raise ValueError(f"hop has shape {self.hop.shape}, but the frequencies and positions require {shape}")
        if not (np.isfinite(self.hop).all() and self.hop.any() and 0 <= self.expected_nmse < np.inf):
            raise ValueError("the hop must be finite and not all zero, and its expected_nmse finite and not negative")

    @classmethod
    def of(cls, measurement: Measurement, hop: Array, expected_nmse: float) -> "Site":
        """The site with this hop, normalised, and with the geometry and frequencies of the measurement."""
        return cls(
            hop=hop / np.sqrt(np.mean(abs(hop) ** 2)),
            expected_nmse=expected_nmse,
            link=measurement.link,
            positions_m=measurement.aperture.positions_m,
            bs_positions_m=measurement.bs_aperture.positions_m,
            frequencies_hz=measurement.frequencies_hz,
        )


def difference(known: Site | Measurement, other: Measurement) -> str | None:
    """A phrase that says how `other` differs from `known` in link, geometry or frequencies; None if it does not."""
    if other.link != known.link:
        return f'its link is "{other.link}", and not "{known.link}"'
    tolerance_m = 1e-3 * other.aperture.wavelength_m
    names, tolerances = ("elements", "BS antennas", "frequencies"), (tolerance_m, tolerance_m, 1e-7 * other.carrier_hz)
    for name, expected, found, tolerance in zip(names, _places(known), _places(other), tolerances, strict=True):
        if expected.shape[-1] != found.shape[-1]:
            return f"it has {found.shape[-1]:,} {name}, and not {expected.shape[-1]:,}"
        if expected.shape != found.shape or abs(expected - found).max() > tolerance:
            return f"its {name} lie elsewhere, or in another order"
    return None


def require_one_installation(measurements: Sequence[Measurement]) -> None:
    for number, measurement in enumerate(measurements):
        if cause := difference(measurements[0], measurement):
            raise ValueError(f"measurement {number} is not of the same installation as the first: {cause}")


def _places(source: Site | Measurement) -> tuple[Array, Array, Array]:
    if isinstance(source, Site):
        return source.positions_m, source.bs_positions_m, source.frequencies_hz
    return source.aperture.positions_m, source.bs_aperture.positions_m, source.frequencies_hz
