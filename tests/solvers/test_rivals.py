"""LMMSE against its formula, Newtonised OMP against planted paths, and SBL on rich channels."""

from dataclasses import replace

import numpy as np
import pytest

from fresnelops.scenarios import ClusteredArrayScenario, ClusteredRisScenario, Sweep, load_sweep, nmse, run_sweep
from fresnelops.scenarios.cli import main
from fresnelops.scenarios.simulation.scenario import gaussian
from fresnelops.solvers import OMP, SBL, DenseSBL, GridSBL, Lmmse, Nomp, OnGrid, estimate
from fresnelops.solvers.channel import grid_sbl, lmmse
from fresnelops.solvers.channel.nomp.atoms import Atom, AtomFit, Geometry
from fresnelops.solvers.sparse import dense_sbl

LIT = [1] * 8
OPEN = [(1.0, 0.31, 4.0, -0.43, LIT), (0.6j, -0.52, 2.5, 0.27, LIT)]
SMALL = ClusteredRisScenario(elements=12, pilots=7, bs_antennas=3, subcarriers=2, snr_db=10, known_noise=True)
RICH = ClusteredArrayScenario(elements=96, pilots=48, k_factor_db=-np.inf, azimuth_spread_deg=8)


def mean_db(scenario, method, trials=4):
    draws = [scenario.draw(1, trial) for trial in range(trials)]
    return 10 * np.log10(np.mean([nmse(estimate(each.measurement, method).channel, each.channel) for each in draws]))


def random_covariance(size, rank, seed=0):
    root = gaussian(np.random.default_rng(seed), size, rank)
    return root @ root.conj().T / rank


def textbook(measurement, covariance):
    """The estimate and its error, with the channel as `ravel` orders it."""
    antennas, _, subcarriers = measurement.channel_shape
    model = np.kron(np.kron(np.eye(antennas), measurement.ris_phases.T), np.eye(subcarriers))
    seen = model @ covariance
    gain = np.linalg.solve(seen @ model.conj().T + measurement.noise_variance * np.eye(len(model)), seen).conj().T
    return (gain @ measurement.y.ravel()).reshape(measurement.channel_shape), np.trace(covariance - gain @ seen).real


@pytest.mark.parametrize("given", ["elements", "whole", "training"])
def test_lmmse_is_its_formula(given):
    measurement = SMALL.draw(2).measurement
    if given == "training":
        channels = np.stack([SMALL.draw(1, trial).channel for trial in range(9)])
        bs, elements, band = (
            np.einsum(f"tmnf,t{other}->{pair}", channels, channels.conj()) / channels.size * side
            for other, pair, side in (("knf", "mk", 3), ("mkf", "nk", 12), ("mnk", "fk", 2))
        )
        method, whole = (
            Lmmse(training=channels),
            np.kron(np.kron(bs, elements), band) / np.mean(abs(channels) ** 2) ** 2,
        )
    else:
        covariance = random_covariance(12, 4) if given == "elements" else random_covariance(72, 50)
        method = Lmmse(covariance=covariance)
        whole = np.kron(np.kron(np.eye(3), covariance), np.eye(2)) if given == "elements" else covariance
    result, (channel, error) = estimate(measurement, method), textbook(measurement, whole)
    np.testing.assert_allclose(result.channel, channel, atol=1e-8)
    assert result.expected_nmse == pytest.approx(error / (error + np.sum(abs(channel) ** 2)))


@pytest.mark.parametrize(
    "settings", [{"pilots": 16}, {"pilots": 64, "snr_db": 0}, {"pilots": 16, "pilot_kind": "subsampled-dft"}]
)
def test_white_lmmse_knows_its_error(settings):
    trial = ClusteredRisScenario(elements=32, k_factor_db=-np.inf, bs_k_factor_db=-np.inf, **settings).draw()
    result = estimate(trial.measurement, "lmmse")
    assert result.expected_nmse == pytest.approx(nmse(result.channel, trial.channel), rel=0.35)
    if settings["pilots"] > 32:  # spare pilots show the noise
        assert result.noise_variance == pytest.approx(trial.noise_variance, rel=0.15)


def test_white_lmmse_with_too_many_pilots_to_factorise(monkeypatch):
    measurement = RICH.but(known_noise=True, subcarriers=8).draw().measurement
    exact = estimate(measurement, "lmmse")
    monkeypatch.setattr(lmmse, "_FACTORISED_PILOTS", 40)
    result = estimate(measurement, "lmmse")
    assert nmse(result.channel, exact.channel) < 1e-3
    assert result.expected_nmse == pytest.approx(exact.expected_nmse, rel=0.3)


def test_training_pays_and_may_have_another_scale():
    sector = RICH.but(max_angle_deg=5, azimuth_spread_deg=3, partly_visible=0)
    channels = np.stack([sector.draw(7, trial).channel for trial in range(150)])
    assert mean_db(sector, Lmmse(training=channels)) < mean_db(sector, "lmmse") - 6
    losses = np.logspace(-9, -4, len(channels))[:, None]
    assert mean_db(sector, Lmmse(training=losses * channels, rescale=True)) < mean_db(sector, "lmmse") - 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": np.eye(5)}, "covariance is 5 x 5.* give 12 x 12 over the elements, or 72 x 72"),
        ({"covariance": np.ones((4, 12))}, "not square"),
        ({"covariance": np.tri(12)}, "not Hermitian"),
        ({"covariance": np.diag([1.0] * 11 + [-0.5])}, "negative eigenvalue"),
        ({"covariance": np.zeros((12, 12))}, "all zeros"),
        ({"covariance": np.full((12, 12), np.nan)}, "NaN"),
        ({"training": np.ones((3, 12, 2, 9))}, "training is 3 x 12 x 2 x 9, and the channel is 3 x 12 x 2"),
        ({"training": np.ones((9, 3, 12, 2)), "covariance": np.eye(12)}, "give one of them"),
    ],
)
def test_lmmse_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        estimate(SMALL.draw().measurement, Lmmse(**options))


def test_lmmse_reads_files_in_sweeps_and_on_the_command_line(tmp_path, monkeypatch):
    scenario, folder = ClusteredArrayScenario(elements=12, pilots=8), tmp_path / "study"
    channels = np.stack([scenario.draw(5, trial).channel for trial in range(30)])
    folder.mkdir()
    np.savez(folder / "known.npz", H=channels, covariance=channels.T @ channels.conj() / 30)
    (folder / "sweep.toml").write_text(
        'scenario = "clustered-array"\ntrials = 1\nsettings = { elements = 12, pilots = 8 }\n'
        'methods = [{ use = "lmmse", options = { training = "known.npz:H" } }]'
    )
    trial, running = scenario.draw(), {"jobs": 1, "progress": False}
    expected = estimate(trial.measurement, Lmmse(training=channels)).channel
    results = run_sweep(load_sweep(folder / "sweep.toml"), tmp_path / "runs", **running)
    assert results["nmse"][0] == pytest.approx(nmse(expected, trial.channel))

    monkeypatch.chdir(folder)
    main(["simulate", "sweep.toml", "--out", "one.npz"])
    command = ["estimate", "one.npz", "--method", "lmmse", "--out", "result.npz", "--option"]
    main([*command, "covariance=known.npz"])
    np.testing.assert_allclose(np.load("result.npz")["channel"], expected, atol=1e-8)
    for option, message in {
        "training=known.npz": "no variable",
        "training=no.mat": "not exist",
        "training=H": "FILE",
    }.items():
        with pytest.raises(SystemExit, match=message):
            main([*command, option])

    with pytest.raises(SystemExit, match="input"):
        main(["estimate", "one.npz", "--method", "lmmse", "--option", "training=known.npz:H", "--out", "known.npz"])

    np.savez("known.npz", H=2 * channels)
    with pytest.raises(ValueError, match="holds results of other settings"):
        run_sweep(load_sweep("sweep.toml"), tmp_path / "runs", **running)
    with pytest.raises(ValueError, match="training is 30 x 12, and the channel is 96"):
        run_sweep(Sweep(scenario=RICH, methods=[Lmmse(training=channels)]), tmp_path / "other", **running)


@pytest.mark.parametrize("kind", ["ris", "array"])
@pytest.mark.parametrize("shape", [(1, 24), (4, 6)])
def test_nomp_descends_along_the_true_gradient(link, kind, shape):
    bs = {"bs_shape": (2, 3)} if kind == "ris" else {}
    measurement, _, _ = link(kind, OPEN, shape=shape, subcarrier_hz=28e9 + 4e8 * np.arange(3), **bs)
    geometry = Geometry(measurement)
    wave = geometry.placed(np.array([0.3, -0.2 * (shape[0] > 1), 2.0, 0.1, 0.2 * (shape[0] > 1), 1e-10]))
    fit = AtomFit(Atom(geometry, wave, np.array([-0.4, 0.3, 0, 0, 0, 0])), measurement.observations, 50.0)
    curvature, gradient = fit.normal_equations
    for step in np.diag(1e-4 / np.sqrt(curvature.diagonal())):
        assert (fit.moved(-step).cost - fit.moved(step).cost) / 4 == pytest.approx(gradient @ step, rel=1e-3, abs=1e-8)


@pytest.mark.parametrize("known_noise", [False, True])
@pytest.mark.parametrize("kind", ["ris", "array"])
def test_nomp_finds_paths_off_the_grid_and_no_others(link, kind, known_noise):
    offsets_hz, delays_s = 1e8 * np.array([-3, -2, 0, 1, 3]), (2.3e-9, 7.1e-9)
    parts = [link(kind, [path], subcarrier_hz=28e9 + offsets_hz, snr_db=np.inf)[0] for path in OPEN]
    y = sum(part.y * np.exp(-2j * np.pi * offsets_hz * delay) for part, delay in zip(parts, delays_s, strict=True))
    noise = gaussian(np.random.default_rng(0), *y.shape) / 10
    result = estimate(replace(parts[0], y=y + noise, noise_variance=0.01 if known_noise else None), "nomp")
    assert len(result.paths) == 2
    for path, (gain, angle, range_m, bs_angle, _), delay_s in zip(result.paths, OPEN, delays_s, strict=True):
        assert (path.gain, path.angle) == pytest.approx((gain, angle), abs=0.01)
        assert path.curvature == pytest.approx((1 - angle**2) / range_m, rel=0.03)
        assert path.delay_s == pytest.approx(delay_s, abs=1e-11)
        assert path.bs_angle == (pytest.approx(bs_angle, abs=1e-3) if kind == "ris" else None)
    assert result.noise_variance == pytest.approx(0.01, rel=0.3)


@pytest.mark.parametrize("name", ["nomp", "sbl", "lmmse"])
@pytest.mark.parametrize("elements", [1, 2, (2, 2)])
def test_the_smallest_apertures(name, elements):
    assert mean_db(ClusteredArrayScenario(elements=elements, pilots=24, k_factor_db=30, partly_visible=0), name) < -20


@pytest.mark.parametrize("noise_variance", [None, 1.0])
def test_nomp_raises_few_false_alarms(link, noise_variance):
    measurement, rng = link("array", OPEN)[0], np.random.default_rng(0)
    noises = [replace(measurement, y=gaussian(rng, 40), noise_variance=noise_variance) for _ in range(30)]
    assert sum(bool(estimate(each, "nomp").paths) for each in noises) <= 2
    assert sum(bool(estimate(each, Nomp(false_alarms=20)).paths) for each in noises) >= 20


@pytest.mark.parametrize("band", [{}, {"subcarriers": 8}, {"subcarriers": 5, "subcarrier_spacing_hz": 2e8}])
def test_sbl_keeps_a_rich_channel(band):
    pruned = OnGrid(solver=SBL(false_alarms=5, thorough=False, max_iterations=30))
    assert mean_db(RICH.but(**band), "sbl") < mean_db(RICH.but(**band), pruned) - 1


def test_sbl_exchanges_atoms_where_it_cannot_hold_all(monkeypatch):
    scenario = RICH.but(k_factor_db=10, range_m=(1, 2))
    whole = mean_db(scenario, "sbl")
    monkeypatch.setattr(dense_sbl, "TILE_ENTRIES", 1)
    assert mean_db(scenario, "sbl") == pytest.approx(whole, abs=1)


def test_sbl_hands_over_to_other_solvers(monkeypatch):
    measurement = RICH.draw().measurement
    swapped = estimate(measurement, GridSBL(solver=OMP())).channel
    np.testing.assert_array_equal(swapped, estimate(measurement, OnGrid(solver=OMP())).channel)
    monkeypatch.setattr(grid_sbl, "DENSE_ENTRIES", 1)
    pruned = estimate(measurement, OnGrid(solver=SBL(false_alarms=5, thorough=False))).channel
    np.testing.assert_array_equal(estimate(measurement, "sbl").channel, pruned)


@pytest.mark.parametrize("real", [False, True])
def test_dense_sbl_recovers_a_compressible_signal_on_any_matrix(real):
    rng = np.random.default_rng(0)
    draw = (lambda *shape: rng.normal(size=shape)) if real else (lambda *shape: gaussian(rng, *shape))
    matrix, x = draw(80, 200), draw(200, 4) * 0.85 ** np.arange(200)[:, None]
    matrix[:, -1] = 0
    solution = DenseSBL().solve(matrix, matrix @ x + 0.05 * draw(80, 4))
    assert solution.converged
    assert solution.x.dtype == x.dtype
    assert nmse(solution.x, x) < 2e-3
    assert 4 * solution.variance.sum() == pytest.approx(np.sum(abs(solution.x - x) ** 2), rel=0.8)
