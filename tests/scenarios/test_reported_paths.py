"""The paths that are reported rebuild the channel that is reported, also where their angles were wrapped."""

import numpy as np
import pytest

from fresnelops.scenarios import ArrayScenario, RisScenario, nmse
from fresnelops.solvers import estimate


def wave(aperture, angle, vertical_angle, curvature=0.0, range_m=None):
    """A chirp or, given a range, an exact spherical wave."""
    x, z = aperture.positions_m
    along = angle * x + (vertical_angle or 0.0) * z
    extra = curvature * (x**2 + z**2) / 2 - along
    if range_m is not None and np.isfinite(range_m):
        extra = np.sqrt(range_m**2 - 2 * range_m * along + x**2 + z**2) - range_m
    return np.exp(-2j * np.pi * extra / aperture.wavelength_m)


def rebuilt(measurement, paths, exact=False):
    channel = 0
    for path in paths:
        row = wave(
            measurement.aperture, path.angle, path.vertical_angle, path.curvature, path.range_m if exact else None
        )
        at_bs = wave(measurement.bs_aperture, path.bs_angle or 0.0, path.bs_vertical_angle)
        channel = channel + path.gain * np.outer(at_bs, path.visibility * row)
    return channel.reshape(measurement.channel_shape)


def cascade(**settings):
    return RisScenario(gains="equal-power", waves="fresnel", snr_db=25, **settings)


# An even side flips the sign of an alias and an odd one does not. A wide spacing wraps at the base station too.
SIZES = [
    {"elements": 64, "bs_antennas": 8},
    {"elements": 63, "bs_antennas": 7},
    {"elements": 64, "bs_antennas": 8, "spacing_m": 0.009, "bs_spacing_m": 0.012},
]
PLANE = {"elements": (6, 7), "bs_antennas": (2, 3), "bs_spacing_m": 0.012, "range_m": (1e8, 2e8)}


@pytest.mark.parametrize("settings", [*SIZES, PLANE, PLANE | {"elements": (7, 6)}])
def test_true_paths_of_a_cascade(settings):
    for seed in range(6):
        trial = cascade(**settings).draw(seed)
        assert nmse(rebuilt(trial.measurement, trial.paths), trial.channel) < 1e-14


@pytest.mark.parametrize("spacing_m", [None, 0.009])
def test_true_paths_of_an_array(spacing_m):
    for seed in range(6):
        trial = ArrayScenario(elements=64, spacing_m=spacing_m, waves="fresnel").draw(seed)
        assert nmse(rebuilt(trial.measurement, trial.paths), trial.channel) < 1e-14


AT_THE_EDGE = SIZES[0] | {"bs_position_m": (-90, 0), "max_angle_deg": 0.5}  # summed angles on both sides of −1


@pytest.mark.parametrize("settings", [*SIZES, AT_THE_EDGE])
@pytest.mark.parametrize("name", ["ts-jbe", "two-stage", "omp"])
def test_estimated_paths_of_a_cascade(name, settings):
    for seed in range(3):
        measurement = cascade(**settings).draw(seed).measurement
        result = estimate(measurement, name)
        assert nmse(rebuilt(measurement, result.paths), result.channel) < 1e-12


@pytest.mark.parametrize("elements", [64, 63])
@pytest.mark.parametrize("spacing_m", [None, 0.009])
@pytest.mark.parametrize(("name", "limit"), [("omp", 1e-12), ("p-sigw", 1e-6), ("assbl", 0.05)])
def test_estimated_paths_of_an_array(name, limit, spacing_m, elements):
    """ASSBL reports the size of each subarray's gain and not its phase, so its paths are only close."""
    scenario = ArrayScenario(elements=elements, spacing_m=spacing_m, pilots=56, paths=2, snr_db=30, max_angle_deg=90)
    for seed in range(6):
        measurement = scenario.but(visible=1.0, range_m=(5, 10)).draw(seed).measurement
        result = estimate(measurement, name)
        assert nmse(rebuilt(measurement, result.paths, exact=name != "omp"), result.channel) < limit
