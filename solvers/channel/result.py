"""What an estimator returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import asin, atan2, inf, sqrt
from operator import truediv
from typing import Any

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array
from fresnelops.operators.waves import ANGLES, BEARINGS, CURVATURE, foreshortening, within_horizon

from .measurement import Measurement


@dataclass(frozen=True, kw_only=True, eq=False)
class Path:
    """One propagation path, or on a cascade one pair of a user path and a base-station path.

    Angles are direction cosines toward the source, positive toward the higher element numbers, or the higher
    coordinates of `positions_m`. A cascade shows only the sums of its two hops' angles, curvatures and delays, and the
    product of their gains; it has no `range_m`, `azimuth` or `elevation`. A field that the link does not have is None.

    Attributes:
        angle: Along a line, or along the rows of a plane.
        vertical_angle: Along the columns of a plane.
        curvature: In 1/m; (1 − angle²)/range on a line.
        gain: The complex amplitude where visibility is 1, with the phase of the aperture's centre and the carrier.
        visibility: The relative amplitude on each element, from 0 to 1.
        range_m: From the aperture's centre; infinite for a wave that is flat or bent the wrong way.
        user_angle, user_vertical_angle: On a cascade with `bs_position_m`, the user's part of those sums. Paths that go
            on along the line of sight have them, and with them `range_m`, `azimuth` and `elevation`.
        bs_angle, bs_vertical_angle: At the base station of a cascade.
        delay_s: Over a band, modulo the inverse of the subcarrier spacing.
        standard_errors: By field name, from the methods that give them.
        wavefront: The five numbers from which `operators.responses` makes the wave on the measurement's `aperture`.
    """

    angle: float
    curvature: float
    gain: complex
    visibility: Array
    vertical_angle: float | None = None
    range_m: float | None = None
    user_angle: float | None = None
    user_vertical_angle: float | None = None
    bs_angle: float | None = None
    bs_vertical_angle: float | None = None
    delay_s: float | None = None
    standard_errors: Mapping[str, float] = field(default_factory=dict)
    wavefront: Array | None = field(default=None, repr=False)

    @property
    def azimuth(self) -> float | None:
        """Radians from broadside, toward the higher column numbers."""
        if self.range_m is None:
            return None
        across, up = self._toward_source
        return atan2(across, sqrt(max(0.0, 1 - across**2 - up**2)))

    @property
    def elevation(self) -> float | None:
        """Radians toward the higher row numbers of a plane."""
        if self.range_m is None or self.vertical_angle is None:
            return None
        return asin(min(1.0, max(-1.0, self._toward_source[1])))

    @property
    def _toward_source(self) -> tuple[float, float]:
        if self.user_angle is None:
            return self.angle, self.vertical_angle or 0.0
        return self.user_angle, self.user_vertical_angle or 0.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Spectrum:
    """Scattered power over clusters, curvatures and directions. On a cascade these are sums, as in `Path`.

    Attributes:
        power: Clusters × curvatures × vertical angles × angles: each cell's share of the channel's power.
        angles, vertical_angles: Direction cosines, two cells to a beamwidth. A line has the one vertical angle 0.
        curvatures: In 1/m.
        delays_s, bs_angles, bs_vertical_angles: Of each cluster. They are NaN where the link has none, and for a
            cluster that follows no single delay or direction.
    """

    power: Array
    angles: Array
    vertical_angles: Array
    curvatures: Array
    delays_s: Array
    bs_angles: Array
    bs_vertical_angles: Array


@dataclass(frozen=True, eq=False)
class Sounding:
    """What `design_pilots` must know of the measurement behind an estimate. It holds neither data nor pilots."""

    aperture: Aperture
    frequencies_hz: Array
    pilots: int

    @classmethod
    def of(cls, measurement: Measurement) -> Sounding:
        return cls(measurement.aperture, measurement.frequencies_hz, measurement.pilots.shape[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate:
    """A channel with what is known of it.

    Attributes:
        channel: M × N (× F) on a cascade and N (× F) on an array.
        paths: Strongest first; empty where the method has no notion of paths.
        noise_variance: Given or inferred, per complex sample.
        expected_nmse: The method's own prediction of ‖error‖²/‖channel‖², linear; NaN where it is unknown.
        nmse_bound: What that error stays below about 95 times in 100, counting what the pilots cannot see and any
            residual that may be channel rather than noise; NaN where it is unknown.
        bound_parts: What the bound is made of: the error of the `"paths"`, what is `"unexplained"` by them, and what
            is `"unseen"` by the pilots.
        diffuse_share: The share of the channel's power that is scattered, and not in specular paths; NaN where it is
            unknown.
        spectrum: That of the scattering, where the data show one.
        direct_path: M (× F), where a term that is constant over the pilots was found. It is no part of `channel`.
        pilot_phases: The phase in radians that drift and carrier offset gave each pilot, where any was found. Its
            mean is zero, so `channel` and `direct_path` are those at the mean phase.
        element_gains: Each element's complex gain relative to an ideal one, where errors were found. `channel`
            includes them.
        dead_elements: The numbers of the elements that give no signal.
        converged: Whether the method stopped by its own criterion, and not at its limit.
        iterations: Outer iterations run.
        link: "ris" or "array", which `estimate` fills in. It tells `configure` an M × N channel from an N × F one.
        sounding: The aperture, the band and the number of pilots, which `estimate` fills in for `design_pilots`.
        track: What `estimate(..., prior=)` hands on to the next slot: the latest measurements and what they taught.
    """

    channel: Array
    paths: tuple[Path, ...] = ()
    noise_variance: float = float("nan")
    expected_nmse: float = float("nan")
    nmse_bound: float = float("nan")
    bound_parts: Mapping[str, float] = field(default_factory=dict)
    diffuse_share: float = float("nan")
    spectrum: Spectrum | None = None
    direct_path: Array | None = None
    pilot_phases: Array | None = None
    element_gains: Array | None = None
    dead_elements: tuple[int, ...] = ()
    converged: bool = True
    iterations: int = 0
    link: str | None = None
    sounding: Sounding | None = field(default=None, repr=False)
    track: Any = None


def describe_path(
    measurement: Measurement,
    wavefront: Array,
    gain: complex,
    visibility: Array,
    *,
    bs_wavefront: Array | None = None,
    delay_s: float | None = None,
    standard_errors: Mapping[str, float] | None = None,
) -> Path:
    """The path with these wavefronts (rows of five, see `operators.waves`), in the user's axes."""
    aperture, errors = measurement.aperture, dict(standard_errors or {})
    fields: dict[str, float] = {"curvature": float(wavefront[CURVATURE])}
    reported = wavefront.copy()
    for prefix, side, front in (("", aperture, wavefront), ("bs_", measurement.bs_aperture, bs_wavefront)):
        if front is None:
            continue
        angles = front[ANGLES].tolist()
        # Over a band, beam squint tells aliases apart.
        if len(measurement.frequencies_hz) == 1 and max(map(truediv, map(abs, angles), side.periods.tolist())) >= 0.5:
            angles = side.wrapped(front[ANGLES]).tolist()
            gain = gain * float(side.alias_sign(front[ANGLES] - angles))
        if not prefix:
            reported[ANGLES] = angles
        stored = [f"{prefix}angle", f"{prefix}vertical_angle"][: 1 + side.planar]
        named = stored[::-1] if measurement.element_order == "F" else stored
        fields |= dict(zip(named, angles, strict=False))
        errors |= {new: errors[old] for new, old in zip(named, stored, strict=True) if old in errors}
    if measurement.link == "array":
        source = wavefront.copy()
        source[BEARINGS] = within_horizon(aperture.wrapped(wavefront[ANGLES]))
        shortening = float(foreshortening(aperture, source))
        fields["range_m"] = shortening / fields["curvature"] if fields["curvature"] > 0 else inf
        if "curvature" in errors:
            errors["range_m"] = fields["range_m"] ** 2 * errors["curvature"] / shortening
    return Path(
        gain=complex(gain), visibility=visibility, delay_s=delay_s, standard_errors=errors, wavefront=reported, **fields
    )
