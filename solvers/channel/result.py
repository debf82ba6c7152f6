"""The types that an estimator returns: `Estimate`, and its `Path` and `Spectrum`."""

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
    """One propagation path. On a cascade it is one pair of a user path and a base station (BS) path.

    Angles are direction cosines toward the source. They are positive toward higher element numbers, or toward higher
    coordinates of `positions_m`. A cascade reveals only the sums of its two hops' angles, curvatures and delays, and
    the product of their gains. A field that does not apply to the link is None.

    Attributes:
        angle: The direction cosine along a linear aperture, or along the rows of a planar one.
        vertical_angle: The direction cosine along the columns of a planar aperture.
        curvature: The wavefront's curvature in 1/m, which is (1 − angle²)/range on a linear aperture.
        gain: The complex amplitude where `visibility` is 1. Its phase refers to the aperture's centre and the carrier.
        visibility: The relative amplitude on each of the N elements, from 0 to 1.
        range_m: The distance from the aperture's centre to the source; infinite if the curvature is not positive.
        user_angle, user_vertical_angle: The direction cosines of the user alone. On a cascade, these two, `range_m`,
            `azimuth` and `elevation` need `bs_position_m`, and are given only for paths that follow the line of sight
            from the RIS to the BS.
        bs_angle, bs_vertical_angle: The direction cosines at the BS of a cascade.
        delay_s: The delay in a wideband measurement, modulo the inverse of the subcarrier spacing.
        standard_errors: The standard error of each field by its name, if the method provides it.
        wavefront: The five parameters from which `operators.responses` computes the path's steering vector on the
            measurement's `aperture`.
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
        """The azimuth in radians from broadside, positive toward higher column numbers."""
        if self.range_m is None:
            return None
        across, up = self._toward_source
        return atan2(across, sqrt(max(0.0, 1 - across**2 - up**2)))

    @property
    def elevation(self) -> float | None:
        """The elevation in radians on a planar aperture, positive toward higher row numbers."""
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
    """The power spectrum of diffuse scattering. On a cascade, its angles and curvatures are sums, as in `Path`.

    Attributes:
        power: Each cell's fraction of the channel's power, as clusters × curvatures × vertical angles × angles.
        angles, vertical_angles: The direction cosines of the cells, two per beamwidth. A linear aperture has only the
            vertical angle 0.
        curvatures: The curvatures of the cells in 1/m.
        delays_s, bs_angles, bs_vertical_angles: The delay and BS direction of each cluster. They are NaN if the link
            has none, or if the cluster has no single delay or direction.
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
    """The aperture, frequencies and pilot count of a measurement, for `design_pilots`. It holds no data or pilots."""

    aperture: Aperture
    frequencies_hz: Array
    pilots: int

    @classmethod
    def of(cls, measurement: Measurement) -> Sounding:
        return cls(measurement.aperture, measurement.frequencies_hz, measurement.pilots.shape[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate:
    """An estimated channel, with its paths, predicted errors and any hardware impairments.

    M, N and F count BS antennas, elements and subcarriers. The axis F is present only in a wideband measurement.

    Attributes:
        channel: The estimate, M × N (× F) on a cascade and N (× F) on an array.
        paths: The paths, strongest first. It is empty if the method does not estimate paths.
        noise_variance: The given or estimated noise power of one complex sample.
        expected_nmse: The method's prediction of ‖error‖²/‖channel‖², on a linear scale; NaN if unknown.
        nmse_bound: A level that the NMSE stays below in about 95% of trials; NaN if unknown. It allows for directions
            that the pilots miss, and for a residual that may be channel instead of noise.
        bound_parts: The bound divided by cause: the error of the `"paths"`, the channel left `"unexplained"` by them,
            and the channel `"unseen"` by the pilots.
        diffuse_share: The fraction of the channel's power that is diffuse scattering; NaN if unknown.
        spectrum: The power spectrum of that scattering, if one was found.
        direct_path: The M (× F) term that is constant over the pilots, if one was found. It is not part of `channel`.
        pilot_phases: The phase in radians that drift and carrier offset added to each pilot, if any was found. The
            phases have zero mean, so `channel` and `direct_path` refer to the mean phase.
        element_gains: Each element's complex gain relative to an ideal element, if errors were found. `channel`
            includes these gains.
        dead_elements: The indices, from 0, of the elements that give no signal.
        converged: Whether the method met its stopping criterion before its iteration limit.
        iterations: The number of outer iterations.
        link: "ris" or "array", set by `estimate`. `configure` needs it to tell an M × N channel from an N × F one.
        sounding: The aperture, frequencies and pilot count, set by `estimate` for `design_pilots`.
        track: The state that `estimate(..., prior=...)` passes to the next slot: the latest measurements and the model
            learned from them.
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
    """Build a `Path` from its wavefronts (five parameters each, see `operators.waves`), in the caller's axes."""
    aperture, errors = measurement.aperture, dict(standard_errors or {})
    fields: dict[str, float] = {"curvature": float(wavefront[CURVATURE])}
    reported = wavefront.copy()
    for prefix, side, front in (("", aperture, wavefront), ("bs_", measurement.bs_aperture, bs_wavefront)):
        if front is None:
            continue
        angles = front[ANGLES].tolist()
        # In a wideband measurement beam squint distinguishes aliases, so the angles are not wrapped.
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
