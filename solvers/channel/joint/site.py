"""What all users of one installation share."""

from dataclasses import dataclass

import numpy as np

from fresnelops.operators.arrays import Array

from ..measurement import Measurement


@dataclass(frozen=True, kw_only=True, eq=False)
class Site:
    """A user's channel is `hop[f, m, n]` times that user's own field on element n.

    Attributes:
        hop: Subcarriers × BS antennas × elements, with a mean power of one. On a cascade it is the channel from the
            surface to the base station times the elements' gains, and on an array those gains alone. It is known
            only up to a tilt, a curvature and a factor, which the users' fields take up.
        expected_nmse: The hop's own error.
        link: "ris" or "array".
        positions_m, bs_positions_m: The offsets of elements and antennas, one column each.
        frequencies_hz: The subcarriers, or the carrier alone.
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
            raise ValueError(f"the hop is {self.hop.shape}, and its frequencies and positions make {shape}")
        if not (np.isfinite(self.hop).all() and self.hop.any() and 0 <= self.expected_nmse < np.inf):
            raise ValueError("the hop must be finite and not all zero, and its expected_nmse finite and not negative")

    @classmethod
    def of(cls, measurement: Measurement, hop: Array, expected_nmse: float) -> "Site":
        """At the installation of this measurement."""
        return cls(
            hop=hop / np.sqrt(np.mean(abs(hop) ** 2)),
            expected_nmse=expected_nmse,
            link=measurement.link,
            positions_m=measurement.aperture.positions_m,
            bs_positions_m=measurement.bs_aperture.positions_m,
            frequencies_hz=measurement.frequencies_hz,
        )


def difference(known: Site | Measurement, other: Measurement) -> str | None:
    """What shows that the other measurement was made at another installation, if anything does."""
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


def _places(source: Site | Measurement) -> tuple[Array, Array, Array]:
    if isinstance(source, Site):
        return source.positions_m, source.bs_positions_m, source.frequencies_hz
    return source.aperture.positions_m, source.bs_aperture.positions_m, source.frequencies_hz
