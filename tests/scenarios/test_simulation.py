"""The simulators against plain geometry, and the references against finite differences and Monte Carlo."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.constants import speed_of_light

from fresnelops.operators import Aperture
from fresnelops.operators.waves import foreshortening, point_sources
from fresnelops.scenarios import ArrayScenario, FileScenario, RisScenario, cramer_rao_bound, nmse, oracle_ls
from fresnelops.scenarios.simulation.regions import interval_regions, markov_regions

SMALL = {"elements": 32, "pilots": 24, "range_m": (0.4, 0.8), "subarrays": 4, "gains": "equal-power"}
PLANAR = SMALL | {"elements": (6, 8), "range_m": (0.1, 0.2), "subarrays": (2, 2)}
WIDE = {"subcarriers": 3, "subcarrier_spacing_hz": 4e8}


def clean(trial):
    measurement, pilots = trial.measurement, trial.measurement.pilots.to_dense()
    if measurement.link == "ris":
        return np.einsum("mn...,np->mp...", trial.channel, pilots)
    return pilots.conj().T @ trial.channel


def test_the_defaults_are_the_papers():
    ris, array = RisScenario().draw(), ArrayScenario().draw()
    assert (ris.channel.shape, ris.measurement.y.shape, len(ris.paths)) == ((16, 128), (16, 64), 9)
    assert (array.channel.shape, array.measurement.y.shape, len(array.paths)) == ((256,), (128,), 4)
    np.testing.assert_allclose(abs(array.measurement.combiner), 1 / 16)
    assert ris.propagation.onward.waves.wavefronts[0, 0] == pytest.approx(-90 / np.hypot(90, 30))
    assert ris.propagation.at_bs.wavefronts[0, 0] == pytest.approx(30 / np.hypot(90, 30))
    assert ris.measurement.noise_variance is None


@pytest.mark.parametrize("settings", [SMALL, PLANAR | WIDE, SMALL | {"spacing_m": 0.004, "visibility": "gradual"}])
def test_an_array_channel_is_the_sum_of_its_paths_by_plain_distances(settings):
    trial = ArrayScenario(**settings).draw(1)
    measurement = trial.measurement
    x, z = measurement.aperture.positions_m
    expected = 0
    for path in trial.paths:
        across, up = path.range_m * path.angle, path.range_m * (path.vertical_angle or 0)
        extra = np.sqrt(path.range_m**2 - 2 * across * x - 2 * up * z + x**2 + z**2) - path.range_m
        band = measurement.frequencies_hz
        cycles = np.outer(extra, band) / speed_of_light + (band - 28e9) * path.range_m / speed_of_light
        expected += path.gain * path.visibility[:, None] * np.exp(-2j * np.pi * cycles)
    np.testing.assert_allclose(trial.channel, expected.reshape(trial.channel.shape), atol=1e-9)


def test_a_fresnel_cascade_is_the_sum_of_chirps_with_summed_angles_and_curvatures():
    trial = RisScenario(**SMALL, waves="fresnel", bs_curved=True, bs_position_m=(-2, -3)).draw(2)
    x, bs = trial.measurement.aperture.positions_m[0], trial.measurement.bs_aperture.positions_m[0]
    lengths = [-path.bs_angle * bs[:, None] - path.angle * x + path.curvature * x**2 / 2 for path in trial.paths]
    waves = np.exp(-2j * np.pi * 28e9 / speed_of_light * np.array(lengths))
    # With an even number of elements, wrapping an angle by 2 turns the sign at the centre.
    gains = np.linalg.lstsq(
        (waves * [[path.visibility] for path in trial.paths]).reshape(9, -1).T, trial.channel.ravel(), rcond=None
    )
    assert gains[1] < 1e-18 * np.vdot(trial.channel, trial.channel).real
    np.testing.assert_allclose(abs(gains[0]), [abs(path.gain) for path in trial.paths])


@pytest.mark.parametrize("scenario", [RisScenario, ArrayScenario])
@pytest.mark.parametrize(
    "settings",
    [{"phase_bits": 2}, WIDE, *({"pilot_kind": kind} for kind in ("on-off", "dft", "selection", "subsampled-dft"))],
)
def test_observations_follow_the_signal_model_at_the_stated_snr(scenario, settings):
    noiseless = scenario(**SMALL | settings, snr_db=np.inf).draw(3)
    np.testing.assert_allclose(noiseless.measurement.y, clean(noiseless), atol=1e-12)
    trials = [scenario(**SMALL | settings, snr_db=7).draw(3, trial) for trial in range(25)]
    ratios = [nmse(trial.measurement.y, clean(trial)) for trial in trials]
    assert 10 * np.log10(np.mean(ratios)) == pytest.approx(-7, abs=0.6)


def test_pilots_are_of_their_kind():
    def pilots(**settings):
        return RisScenario(**SMALL, **settings).draw().measurement.pilots.to_dense()

    assert set(np.round(pilots(phase_bits=2), 9).flat) == {1, 1j, -1, -1j}
    assert set(pilots(pilot_kind="on-off").flat) == {0, 1}
    for kind, norm in (("dft", 32), ("subsampled-dft", 32), ("selection", 1)):
        matrix = pilots(pilot_kind=kind)
        np.testing.assert_allclose(matrix.conj().T @ matrix, norm * np.eye(24), atol=1e-10)


def test_rf_chains_colour_the_noise_within_a_slot_as_the_combiner_does():
    scenario = ArrayScenario(elements=4, subarrays=1, pilots=5, rf_chains=3, subcarriers=4000, subcarrier_spacing_hz=1)
    trial = scenario.draw()
    noise, combiner = trial.measurement.y - clean(trial), trial.measurement.combiner
    slot = np.arange(5) // 3
    expected = combiner.conj().T @ combiner * (slot[:, None] == slot)
    np.testing.assert_allclose(noise @ noise.conj().T / 4000 / trial.noise_variance, expected, atol=0.06)
    assert trial.measurement.rf_chains == 3


def test_a_direct_path_is_constant_over_pilots_at_its_level():
    trial = RisScenario(**SMALL, **WIDE, direct_path_db=10, snr_db=np.inf).draw()
    np.testing.assert_allclose(trial.measurement.y, clean(trial) + trial.direct_path[:, None], atol=1e-10)
    assert np.mean(abs(trial.direct_path) ** 2) == pytest.approx(10 * np.mean(abs(clean(trial)) ** 2))
    assert nmse(oracle_ls(trial).channel, trial.channel) < 1e-20


def test_a_draw_depends_on_seed_and_trial_and_keeps_its_channel_when_other_settings_change():
    scenario = RisScenario(**SMALL)
    trial, other = scenario.draw(5, 2), scenario.but(pilots=30, snr_db=0).draw(5, 2)
    np.testing.assert_array_equal(trial.measurement.y, scenario.draw(5, 2).measurement.y)
    np.testing.assert_array_equal(trial.channel, other.channel)
    np.testing.assert_array_equal(trial.measurement.ris_phases, other.measurement.ris_phases[:, :24])
    assert min(nmse(scenario.draw(*key).channel, trial.channel) for key in ((5, 3), (2, 5))) > 0.5


def test_ranges_in_rayleigh_distances_grow_with_the_square_of_the_aperture():
    small, large = (ArrayScenario(elements=size, range_rayleigh=(0.1, 0.1)).draw() for size in (128, 512))
    assert (small.paths[0].range_m, large.paths[0].range_m) == pytest.approx((8.771, 16 * 8.771), rel=1e-4)
    assert large.measurement.min_range_m == pytest.approx(large.paths[0].range_m)


def test_path_loss_follows_its_model():
    scenario = ArrayScenario(elements=8, pilots=1, paths=2, range_m=(10, 10), gains="path-loss")
    levels = 20 * np.log10(np.abs([scenario.draw(0, trial).propagation.user.gains for trial in range(400)]))
    rayleigh_db = -10 * np.euler_gamma / np.log(10)
    np.testing.assert_allclose(levels.mean(axis=0), np.array([-81.4, -101.2]) + rayleigh_db, atol=1.5)


def test_markov_regions_have_their_share_and_their_switching():
    lit = markov_regions(np.random.default_rng(0), Aperture(80, 28e9), 500, 0.7, 40, 0.4)
    np.testing.assert_array_equal(lit[:, ::2], lit[:, 1::2])
    before, after = lit[:, :-2:2], lit[:, 2::2]
    assert (lit.mean(), 1 - after[before == 1].mean(), after[before == 0].mean()) == pytest.approx(
        (0.7, 0.12, 0.28), abs=0.02
    )


def test_intervals_and_rectangles_cover_their_share():
    rng, line = np.random.default_rng(0), Aperture(100, 28e9)
    hard, soft = interval_regions(rng, line, 20, 0.4), interval_regions(rng, line, 20, 0.4, fade=0.1)
    assert (hard.sum(axis=1) == 40).all()
    assert (abs(np.diff(hard)).sum(axis=1) <= 2).all()
    assert ((soft > 0.5).sum(axis=1) == 40).all()
    assert abs(np.diff(soft)).max() < 0.11
    assert (interval_regions(rng, line, 2, 1.0, fade=0.1) == 1).all()
    assert (interval_regions(rng, Aperture((10, 20), 28e9), 5, 0.25).sum(axis=1) == 50).all()


def moved(propagation, part, name, path, step):
    """The link with one physical parameter of one path changed."""
    hop = getattr(propagation, part)
    if name in ("real", "imaginary", "delay"):
        field, unit = {"real": ("gains", 1), "imaginary": ("gains", 1j), "delay": ("delays_s", 1e-9)}[name]
        values = getattr(hop, field)
        return replace(propagation, **{part: replace(hop, **{field: values + step * unit * np.eye(len(values))[path]})})
    waves = getattr(hop, "waves", hop)
    fronts = waves.wavefronts
    source = {"angle": fronts[:, 0], "vertical": fronts[:, 1]}
    source["nearness"] = fronts[:, 2] / foreshortening(waves.aperture, fronts)
    source[name] = source[name] + step * np.eye(len(fronts))[path]
    with np.errstate(divide="ignore"):
        fronts = point_sources(waves.aperture, source["angle"], 1 / source["nearness"], source["vertical"])
    waves = replace(waves, wavefronts=fronts)
    return replace(propagation, **{part: waves if part == "at_bs" else replace(hop, waves=waves)})


@pytest.mark.parametrize(
    ("scenario", "identifiable"),
    [
        (ArrayScenario(**SMALL, paths=2), 8),
        (ArrayScenario(**PLANAR, **WIDE, paths=2, rf_chains=4), 12),
        (RisScenario(**SMALL, bs_antennas=4), 22),
        (RisScenario(**SMALL, bs_antennas=4, waves="fresnel", direct_path_db=0), 21),
        (RisScenario(**PLANAR, **WIDE, bs_antennas=(2, 2), bs_curved=True, bs_position_m=(-0.2, -0.3), paths=2), 33),
    ],
)
def test_the_bound_agrees_with_finite_differences(scenario, identifiable):
    trial = scenario.draw(4)
    measurement, link = trial.measurement, trial.propagation
    position = ["angle"] + ["vertical"] * measurement.aperture.planar
    signal = ["real", "imaginary"] + ["delay"] * (scenario.subcarriers > 1)
    parameters = [("user", name, path) for name in [*signal, *position, "nearness"] for path in range(scenario.paths)]
    if link.onward:
        names = [("onward", name) for name in signal + position + ["nearness"] * scenario.bs_curved]
        parameters += [(*name, path) for name in names + [("at_bs", name) for name in position] for path in range(3)]
    slopes = (
        np.array([moved(link, *each, 1e-6).cube() - moved(link, *each, -1e-6).cube() for each in parameters]) / 2e-6
    )

    def real_columns(cubes):
        return np.ascontiguousarray(cubes).reshape(len(cubes), -1).view(float).T

    _, sizes, back = np.linalg.svd(real_columns(slopes), full_matrices=False)
    assert np.sum(sizes > 1e-8 * sizes[0]) == identifiable
    seen = real_columns(measurement.observe(slopes)) @ back[:identifiable].T / sizes[:identifiable]
    if trial.direct_path is not None:
        constants = np.kron(np.r_[np.eye(4), 1j * np.eye(4)], np.ones(24))
        seen = np.c_[seen, real_columns(constants)]
    covariance = np.linalg.inv(2 * seen.T @ seen / trial.noise_variance)[:identifiable, :identifiable]
    assert cramer_rao_bound(trial) == pytest.approx(np.trace(covariance) / np.sum(abs(trial.channel) ** 2), rel=1e-3)


def test_the_bound_is_infinite_with_too_few_pilots():
    assert cramer_rao_bound(ArrayScenario(**SMALL | {"pilots": 7}).draw()) == np.inf


def test_with_orthogonal_pilots_the_references_count_their_unknowns():
    scenario = RisScenario(**SMALL | {"pilots": 32}, pilot_kind="dft", bs_antennas=4, snr_db=10)
    trials = [scenario.draw(0, trial) for trial in range(100)]
    per_complex_unknown = 0.1 / (4 * 32)
    assert cramer_rao_bound(trials[0]) == pytest.approx(11 * per_complex_unknown)
    errors = [nmse(oracle_ls(trial).channel, trial.channel) for trial in trials]
    assert np.mean(errors) == pytest.approx(9 * per_complex_unknown, rel=0.1)


@pytest.mark.parametrize(("link", "shape", "axis"), [("ris", (3, 4, 16), 0), ("array", (16, 3), -1)])
def test_channels_from_a_file_take_turns(tmp_path, link, shape, axis):
    channels = np.random.default_rng(0).normal(size=shape) + 1j
    np.savez(tmp_path / "own.npz", H=channels, carrier_hz=60e9, array_shape=(4, 4))
    scenario = FileScenario(path=tmp_path / "own.npz", link=link, variable="H", batch_axis=axis, snr_db=np.inf)
    second, fifth = scenario.draw(0, 1), scenario.draw(0, 4)
    np.testing.assert_array_equal(second.channel, channels.take(1, axis))
    np.testing.assert_array_equal(fifth.channel, second.channel)
    np.testing.assert_allclose(second.measurement.y, clean(second), atol=1e-12)
    assert nmse(fifth.measurement.y, second.measurement.y) > 0.5
    assert second.measurement.aperture == Aperture((4, 4), 60e9)
    assert scenario.but(carrier_hz=28e9).draw().measurement.carrier_hz == 28e9
    with pytest.raises(ValueError, match="true paths"):
        oracle_ls(second)
    with pytest.raises(ValueError, match="check link, batch_axis and subcarrier_hz"):
        scenario.but(subcarrier_hz=(60e9, 61e9)).draw()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"snr": 3}, "did you mean 'snr_db'"),
        ({"visibility": "gradul"}, "did you mean 'gradual'"),
        ({"pilots": 0}, "pilots cannot be 0"),
        ({"snr_db": np.nan}, "snr_db cannot be nan"),
        ({"carrier_hz": 28}, "GHz"),
        ({"range_m": (20, 10)}, "nearest distance first"),
        ({"rf_chains": 2}, "array link"),
        ({"pilot_kind": "dft", "pilots": 200}, "at most"),
        ({"pilot_kind": "dft", "phase_bits": 1}, "phase_bits applies"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        RisScenario(**settings).draw()


def test_a_scenario_beyond_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match="GB"):
        RisScenario(elements=(10**6, 10**6)).draw()
