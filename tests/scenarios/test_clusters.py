"""The clustered scenarios: their channels from first principles, their statistics, and what consumes them."""

import numpy as np
import pytest
from scipy.constants import speed_of_light

from fresnelops.scenarios import (
    ClusteredArrayScenario,
    ClusteredRisScenario,
    Sweep,
    cramer_rao_bound,
    load_problem,
    oracle_ls,
    plot_sweep,
    run_sweep,
)
from fresnelops.scenarios.cli import main

PLANE = ClusteredArrayScenario(elements=(6, 8), pilots=16)


def power_of(cluster):
    return np.sum(abs(cluster.gains) ** 2)


def spread(values, weights=None):
    return np.sqrt(np.cov(values, aweights=weights, ddof=0))


def hop_from_distances(clusters, measurement, hz):
    """BS antennas × elements, from each ray's source point."""
    x, z = measurement.aperture.positions_m
    total = 0
    for cluster in clusters:
        for ray, (angle, vertical) in enumerate(cluster.waves.wavefronts[:, :2]):
            r = cluster.source_m
            extra = np.sqrt(r**2 - 2 * r * (angle * x + vertical * z) + x**2 + z**2) - r
            cycles = hz * extra / speed_of_light + (hz - measurement.carrier_hz) * cluster.delays_s[ray]
            ahead = cluster.at_bs.wavefronts[ray, :2] @ measurement.bs_aperture.positions_m if cluster.at_bs else 0
            at_bs = np.exp(2j * np.pi * hz * ahead / speed_of_light)
            total = total + np.outer(at_bs, cluster.gains[ray] * cluster.visibility * np.exp(-2j * np.pi * cycles))
    return total


@pytest.mark.parametrize("elements", [48, (6, 8)])
@pytest.mark.parametrize("kind", [ClusteredArrayScenario, ClusteredRisScenario])
def test_the_channel_is_the_sum_of_its_rays(kind, elements):
    bs = {"bs_antennas": (2, 3), "bs_position_m": (2, -9)} if kind is ClusteredRisScenario else {}
    band = {"subcarriers": 3, "subcarrier_spacing_hz": 2e8}
    trial = kind(elements=elements, pilots=16, clusters=4, range_m=(1, 2), max_angle_deg=30, **band, **bs).draw(3)
    measurement = trial.measurement
    for hz, channel in zip(measurement.frequencies_hz, measurement.to_cube(trial.channel), strict=True):
        onward = hop_from_distances(trial.bs_clusters, measurement, hz) if bs else 1
        np.testing.assert_allclose(channel, onward * hop_from_distances(trial.clusters, measurement, hz), atol=1e-4)


def test_the_k_factor_shares_out_the_power_and_moves_nothing():
    sight, *scattered = PLANE.but(k_factor_db=6).draw().clusters
    assert [len(cluster.gains) for cluster in (sight, *scattered)] == [1] + [20] * 12
    assert power_of(sight) / sum(map(power_of, scattered)) == pytest.approx(10**0.6)
    assert sight.delays_s[0] * speed_of_light == pytest.approx(sight.source_m)
    blocked = PLANE.but(k_factor_db=-np.inf).draw().clusters
    assert sum(map(power_of, blocked)) == pytest.approx(1)
    for one, other in zip(scattered, blocked, strict=True):
        np.testing.assert_array_equal(one.waves.wavefronts, other.waves.wavefronts)


def test_spreads_are_as_set():
    scenario = PLANE.but(k_factor_db=-np.inf, max_angle_deg=0, azimuth_spread_deg=4, elevation_spread_deg=1.5)
    clusters = scenario.draw().clusters
    angle, vertical = np.array([cluster.waves.wavefronts[:, :2] for cluster in clusters]).transpose(2, 0, 1)
    azimuth, elevation = np.degrees([np.arcsin(angle / np.sqrt(1 - vertical**2)), np.arcsin(vertical)])
    for degrees, between, within in ((azimuth, 4, 3), (elevation, 1.5, 2)):
        assert spread(degrees.mean(axis=1), list(map(power_of, clusters))) == pytest.approx(between)
        np.testing.assert_allclose(degrees.std(axis=1), within)
    drops = [scenario.draw(trial=trial).clusters for trial in range(40)]
    delays = [spread([each.delays_s.mean() for each in drop], list(map(power_of, drop))) for drop in drops]
    assert np.mean(delays) == pytest.approx(65e-9, rel=0.2)


@pytest.mark.parametrize("elements", [900, (30, 30)])
def test_sources_and_visible_corners(elements):
    scenario = PLANE.but(elements=elements, k_factor_db=-np.inf, partly_visible=1, visible=(0.4, 0.4))
    trial = scenario.but(cluster_delay_spread_s=0).draw()
    shares = [each.source_m / (speed_of_light * each.delays_s[0]) for each in sorted(trial.clusters, key=power_of)]
    np.testing.assert_allclose(shares[-2:], 1)
    assert max(shares[:-2]) < 1
    for cluster in trial.clusters:
        assert cluster.source_m >= trial.measurement.min_range_m
        assert np.mean(cluster.visibility == 1) == pytest.approx(0.4, abs=0.04)
        assert cluster.visibility.min() ** 2 == pytest.approx(np.exp(-13))
    assert all((each.visibility == 1).all() for each in scenario.but(partly_visible=0).draw().clusters)


def test_one_ray_on_one_element():
    scenario = PLANE.but(elements=1, clusters=1, rays=1, k_factor_db=-np.inf, delay_spread_s=0, partly_visible=1)
    assert abs(scenario.draw().channel) == pytest.approx([1])


def test_memory_does_not_grow_with_the_rays(peak_bytes):
    scenario = ClusteredArrayScenario(elements=1 << 16, subcarriers=16, clusters=1, pilot_kind="subsampled-dft")
    assert peak_bytes(scenario.draw) < 8 * 16 * 16 * (1 << 16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"delay_spread_s": 65}, "give seconds"),
        ({"visible": (0.9, 0.2)}, "smaller share first"),
        ({"k_factor_db": np.nan}, "k_factor_db cannot be nan"),
        ({"k_factor": 3}, "did you mean 'k_factor_db'"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(ValueError, match=message):
        ClusteredRisScenario(**settings)


def test_the_references_say_why_they_do_not_apply(tmp_path):
    for reference in (oracle_ls, cramer_rao_bound):
        with pytest.raises(ValueError, match="rays of a clustered channel"):
            reference(PLANE.draw())
    with pytest.raises(ValueError, match=r"crb needs .* clustered channel .*; remove it"):
        run_sweep(Sweep(scenario=PLANE, methods=["crb"], trials=1), tmp_path, jobs=0, progress=False)


def test_a_sweep_and_the_command_line(tmp_path):
    settings, vary = {"elements": 32, "pilots": 16, "bs_antennas": 4}, {"k_factor_db": [-np.inf, 0, 20]}
    sweep = Sweep(scenario="clustered-ris", methods=["omp"], trials=2, settings=settings, vary=vary)
    results = run_sweep(sweep, tmp_path / "runs", jobs=0, progress=False)
    errors = results.groupby("k_factor_db").nmse.mean()
    assert errors[20] < errors[-np.inf]
    assert len(plot_sweep(tmp_path / "runs")) == 3
    main(["simulate", "clustered-array", "--out", str(tmp_path / "one.npz"), "--set", "k_factor_db=-inf"])
    expected = ClusteredArrayScenario(k_factor_db=-np.inf).draw().channel
    np.testing.assert_array_equal(load_problem(tmp_path / "one.npz").truth, expected)
