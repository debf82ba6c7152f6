"""The papers' methods and the baselines, through `estimate`."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from fresnelops.solvers import L1, METHODS, OnGrid, TurboLMMSE, estimate

LIT = [1] * 8
OPEN = [(1.0, 0.31, 4.0, -0.43, LIT), (0.6j, -0.52, 2.5, 0.27, LIT)]
SHADOWED = [(1.0, 0.31, 4.0, -0.43, [1, 1, 1, 1, 1, 0, 0, 0]), (0.6j, -0.52, 2.5, 0.27, [0, 0, 1, 1, 1, 1, 1, 1])]
BAND = 28e9 + 0.9e9 * np.array([-1.5, -0.2, 0.4, 1.5])

# The NMSE in dB that each must reach on two fully visible paths.
CASCADE = {
    "ts-jbe": -34,
    "ts-jbe-printed": -10,
    "ts-jbe-no-vr": -34,
    "two-stage": -35,
    "omp": -20,
    "sbl": -22,
    "vbi": -20,
    "nomp": -38,
}
ARRAY = {"assbl": -22, "p-somp": -14, "p-sigw": -30, "omp": -14, "sbl": -16, "vbi": -14, "nomp": -30}
UNSTRUCTURED = ("ls", "lmmse")
CASES = [("ris", name) for name in CASCADE] + [("array", name) for name in ARRAY]
every_method = pytest.mark.parametrize(("kind", "name"), [*CASES, *product(("ris", "array"), UNSTRUCTURED)])


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_finds_the_channel_and_its_strongest_path(link, nmse_db, kind, name):
    measurement, channel, _ = link(kind, OPEN)
    result = estimate(measurement, name)
    assert nmse_db(result, channel) < (CASCADE if kind == "ris" else ARRAY)[name]
    assert result.paths[0].angle == pytest.approx(0.31, abs=0.02)
    assert result.paths[0].bs_angle == (pytest.approx(-0.43, abs=0.05) if kind == "ris" else None)
    assert abs(np.angle(result.paths[0].gain)) < 0.6


@every_method
def test_result_scales_with_the_data(link, kind, name):
    measurement, _, _ = link(kind, SHADOWED)
    plain = estimate(measurement, name).channel
    for scale in (2.0**-40, 2.0**40):
        scaled = estimate(replace(measurement, y=scale * measurement.y), name).channel
        assert np.linalg.norm(scaled / scale - plain) < 1e-4 * np.linalg.norm(plain)


@every_method
def test_zeros_noise_and_no_noise(link, nmse_db, kind, name):
    measurement, channel, _ = link(kind, OPEN, snr_db=np.inf)
    assert nmse_db(estimate(measurement, name), channel) < (-3 if name in UNSTRUCTURED else -10)
    assert not estimate(replace(measurement, y=0 * measurement.y), name).channel.any()
    noise = np.random.default_rng(0).normal(size=(*measurement.y.shape, 2)) @ [1, 1j]
    assert np.isfinite(estimate(replace(measurement, y=noise), name).channel).all()


@every_method
def test_callback_precision_and_given_noise(link, kind, name):
    measurement, channel, noise = link(kind, OPEN)
    seen = []
    result = estimate(
        replace(measurement, y=measurement.y.astype(np.complex64), noise_variance=noise), name, callback=seen.append
    )
    assert (result.channel.shape, result.channel.dtype) == (channel.shape, np.complex64)
    assert result.noise_variance == noise
    assert [step.iterations for step in seen] == list(range(1, result.iterations + 1))
    np.testing.assert_array_equal(seen[-1].channel, result.channel)


@every_method
@pytest.mark.parametrize(("elements", "pilots"), [(3, 2), (13, 1), (50, 70)])
def test_odd_sizes(link, kind, name, elements, pilots):
    measurement, channel, _ = link(
        kind, OPEN, shape=(1, elements), pilots=pilots, **({"bs_shape": (1, 3)} if kind == "ris" else {})
    )
    result = estimate(measurement, name)
    assert np.linalg.norm(result.channel - channel) < 2 * np.linalg.norm(channel)


@pytest.mark.parametrize("name", ["omp", "sbl", "vbi", "nomp", "lmmse", "ls"])
@pytest.mark.parametrize("kind", ["ris", "array"])
@pytest.mark.parametrize(
    "geometry",
    [
        {"shape": (8, 8), "min_range_m": 0.3},
        {"subcarrier_hz": BAND},
        {"spacing_m": 0.004},
        {"spacing_m": 0.008},
        {"shape": (8, 8), "subcarrier_hz": BAND, "spacing_m": 0.006, "min_range_m": 0.3},
    ],
    ids=["planar", "wideband", "dense", "sparse", "all"],
)
def test_baselines_take_every_geometry(link, nmse_db, name, kind, geometry):
    base_station = {"bs_shape": (2, 3), "bs_spacing_m": 0.005} if kind == "ris" else {}
    measurement, channel, _ = link(kind, OPEN, **geometry, **base_station)
    assert nmse_db(estimate(measurement, name), channel) < (-3 if name in UNSTRUCTURED else -12)


def test_beam_squint_is_followed(link, nmse_db):
    on_grid = [(1.0, 101 / 128, 1e7, 0.0, LIT)]
    measurement, channel, _ = link("array", on_grid, subcarrier_hz=BAND)
    assert nmse_db(estimate(measurement, "omp"), channel) < -35
    assert nmse_db(estimate(measurement, OnGrid(squint=False)), channel) > -25


@pytest.mark.parametrize("solver", [L1(), TurboLMMSE()], ids=["l1", "turbo"])
def test_any_solver_runs_on_the_grid(link, nmse_db, solver):
    measurement, channel, _ = link("array", OPEN)
    assert nmse_db(estimate(measurement, OnGrid(solver=solver)), channel) < -14


@pytest.mark.parametrize(
    ("name", "kind", "geometry", "obstacle"),
    [
        ("ts-jbe", "array", {}, "an array link"),
        ("ts-jbe", "ris", {"shape": (8, 8)}, "a planar array"),
        ("ts-jbe-printed", "ris", {"bs_shape": (2, 4)}, "a planar array"),
        ("two-stage", "ris", {"subcarrier_hz": BAND}, "several subcarriers"),
        ("assbl", "ris", {}, "a RIS cascade"),
        ("assbl", "array", {"subcarrier_hz": BAND}, "several subcarriers"),
        ("p-sigw", "array", {"shape": (8, 8)}, "a planar array"),
    ],
)
def test_a_method_says_what_it_does_not_take(link, name, kind, geometry, obstacle):
    with pytest.raises(ValueError, match=f"{name} does not take {obstacle}; these methods do: .*omp"):
        estimate(link(kind, OPEN, **geometry)[0], name)


def test_own_estimator_and_mistyped_name(link):
    measurement, channel, _ = link("ris", OPEN)
    assert estimate(measurement, lambda _: channel).channel is channel
    with pytest.raises(ValueError, match="did you mean 'ts-jbe'"):
        estimate(measurement, "tsjbe")


def test_visibility_pays(link, nmse_db):
    measurement, channel, _ = link("ris", SHADOWED)
    joint, staged, blind = (
        nmse_db(estimate(measurement, name), channel) for name in ("ts-jbe", "two-stage", "ts-jbe-no-vr")
    )
    assert joint < staged < blind - 3


def test_p_sigw_leaves_the_grid(link):
    measurement, _, noise = link("array", OPEN, subcarrier_hz=28e9 + 1e6 * np.arange(4))
    result = estimate(measurement, "p-sigw")
    np.testing.assert_allclose(
        [(path.angle, 1 / path.range_m) for path in result.paths], [(0.31, 0.25), (-0.52, 0.4)], atol=0.01
    )
    assert result.noise_variance == pytest.approx(noise, rel=0.3)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("ris", "ts-jbe"),
        ("ris", "sbl"),
        ("ris", "ls"),
        ("array", "assbl"),
        ("array", "p-sigw"),
        ("ris", "nomp"),
        ("ris", "lmmse"),
    ],
)
def test_memory_stays_within_what_is_declared(link, kind, name, peak_bytes):
    far = [(gain, angle, 1000 * range_m, bs_angle, mask) for gain, angle, range_m, bs_angle, mask in OPEN]
    measurement, _, _ = link(kind, far, shape=(1, 2048), pilots=48, snr_db=10, min_range_m=1100.0)
    peak = peak_bytes(lambda: estimate(replace(measurement), name))  # a copy has nothing cached
    assert peak < METHODS[name].memory_bytes(measurement) < 0.6e9
