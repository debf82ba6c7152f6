"""Imperfect hardware in the simulator, and in files, reports, pictures and the holdout."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.io import loadmat

from fresnelops.scenarios import (
    ArrayScenario,
    ClusteredRisScenario,
    Hardware,
    RisScenario,
    Sweep,
    beamforming_gain,
    cramer_rao_bound,
    holdout,
    load_problem,
    nmse,
    oracle_ls,
    plot_estimate,
    run_sweep,
    save_problem,
    save_result,
)
from fresnelops.scenarios.maps import ElementMap
from fresnelops.scenarios.report import describe_batch, describe_estimate
from fresnelops.solvers import Estimate, configure, estimate

DRIFT = {"phase_walk_deg": 3, "carrier_offset_deg": 500}
ELEMENTS = {"element_phase_error_deg": 20, "element_gain_error_db": 1, "dead_share": 0.1}
STATES = {
    "phase_bits": 1,
    "subcarriers": 3,
    "state_loss_db": 2,
    "state_phase_error_deg": -30,
    "state_dispersion_deg": 40,
}


def told_everything(trial):
    dead = tuple(np.flatnonzero(trial.element_gains == 0).tolist())
    fields = {
        name: getattr(trial, name) for name in ("channel", "direct_path", "pilot_phases", "element_gains", "paths")
    }
    return Estimate(**fields, dead_elements=dead)


@pytest.mark.parametrize("kind", [RisScenario, ClusteredRisScenario])
def test_impairments_act_on_the_ideal_draw_as_the_model_says(kind):
    ideal = kind(snr_db=np.inf, direct_path_db=10, phase_bits=1, subcarriers=3)
    plain, trial = ideal.draw(2), ideal.but(**DRIFT, **ELEMENTS, **STATES).draw(2)
    states = np.array([[1, 1, 1], 10**-0.1 * np.exp(1j * np.radians([130, 150, 170]))])
    np.testing.assert_allclose(trial.measurement.ris_states, states)
    assert nmse(trial.channel, plain.channel * trial.element_gains[:, None]) < 1e-20
    steady = np.einsum("mnf,npf->mpf", trial.channel, states[plain.measurement.ris_phases]) + trial.direct_path[:, None]
    assert nmse(trial.measurement.y, steady * np.exp(1j * trial.pilot_phases)[:, None]) < 1e-20
    assert trial.pilot_phases.mean() == pytest.approx(0, abs=1e-12)


def test_impairments_have_the_sizes_that_are_set():
    trial = ArrayScenario(elements=1000, pilots=2000, rf_chains=2, phase_bits=1, **DRIFT, **ELEMENTS).draw()
    steps, living = np.diff(np.degrees(trial.pilot_phases)), trial.element_gains[trial.element_gains != 0]
    assert not steps[::2].any()
    assert (steps[1::2].std(), steps[1::2].mean()) == pytest.approx((3, 0.5), abs=0.25)
    assert len(living) == 900
    assert (np.angle(living, deg=True).std(), 20 * np.log10(abs(living)).std()) == pytest.approx((20, 1), rel=0.1)


def test_the_references_know_the_hardware_where_the_methods_do_not():
    trial = RisScenario(snr_db=np.inf, **DRIFT, **ELEMENTS, **STATES, known_states=False).draw()
    assert trial.measurement.ris_states is None
    assert nmse(oracle_ls(trial).channel, trial.channel) < 1e-15
    assert cramer_rao_bound(RisScenario(**DRIFT).draw()) == pytest.approx(cramer_rao_bound(RisScenario().draw()))


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (RisScenario, {"state_loss_db": 1}, "give phase_bits"),
        (RisScenario, {"state_dispersion_deg": 9, "phase_bits": 1}, "needs a band"),
        (ArrayScenario, {"state_loss_db": 1, "phase_bits": 1}, "not to the array link"),
        (ArrayScenario, {"dead_share": 10}, "dead_share cannot be 10"),
    ],
)
def test_impairments_that_cannot_apply_are_refused(kind, settings, message):
    with pytest.raises(ValueError, match=message):
        kind(**settings).draw()


def test_a_sweep_varies_impairments_and_records_only_those_that_are_set(tmp_path):
    sweep = Sweep(trials=1, methods=["oracle-ls"], settings=STATES, vary={"dead_share": [0, 0.5]})
    assert (run_sweep(sweep, tmp_path, progress=False)["beamforming_gain"] > 0.99).all()
    record = json.loads((tmp_path / "sweep.json").read_text())
    assert record["vary"] == {"dead_share": [0, 0.5]}
    assert record["settings"].keys() & Hardware.model_fields.keys() == STATES.keys() - {"phase_bits", "subcarriers"}
    with pytest.raises(ValueError, match="phase_walk_deg"):
        run_sweep(sweep.but(settings=STATES | {"phase_walk_deg": 1}), tmp_path, progress=False)


def test_the_beamforming_gain_counts_a_direct_path_that_the_estimate_has_wrong():
    trial = RisScenario(paths=1, bs_paths=1, bs_antennas=1, visible=1).draw()
    direct = 3 * abs(trial.channel).sum(axis=1)
    share = beamforming_gain(
        trial.measurement, trial.channel, trial.channel, direct_path=-direct, true_direct_path=direct
    )
    assert share == pytest.approx((3 - 1) ** 2 / (3 + 1) ** 2)


@pytest.mark.parametrize("hardware", [DRIFT, STATES])
def test_the_holdout_of_a_good_estimate_is_the_noise(hardware):
    trial = RisScenario(paths=1, bs_paths=1, visible=1, bs_antennas=8, direct_path_db=10, **hardware).draw()
    check = holdout(trial.measurement)
    assert 0.008 < check.prediction_error < 0.014
    assert 0.006 < check.least_noise_share < 0.011


def test_what_was_found_of_the_hardware_is_told_saved_and_drawn(tmp_path):
    trial = RisScenario(elements=(20, 30), pilots=16, bs_antennas=2, carrier_offset_deg=-90, **ELEMENTS).draw()
    found, plain = told_everything(trial), Estimate(channel=trial.channel)
    text = "\n".join(describe_estimate(trial.measurement, found))
    assert "a steady turn of -90.0 deg over the pilots, and 0.0 deg RMS" in text
    assert "Element errors: 1.0 dB and " in text
    assert f"Dead elements (60, counted from 0): {found.dead_elements[0]}, " in text
    assert list(describe_batch(trial.measurement, [plain, found], [], []))[2].split()[3:5] == ["yes", "60"]

    save_result(tmp_path / "one.mat", found)
    for name in ("pilot_phases", "element_gains", "dead_elements"):
        np.testing.assert_array_equal(loadmat(tmp_path / "one.mat")[name][:, 0], getattr(found, name))
    save_result(tmp_path / "two.npz", [plain, found])
    with np.load(tmp_path / "two.npz") as saved:
        np.testing.assert_array_equal(saved["pilot_phases"], [np.zeros(16), found.pilot_phases])
        np.testing.assert_array_equal(saved["element_gains"], [np.ones(600), found.element_gains])
        np.testing.assert_array_equal(saved["dead_elements"], [(1, element) for element in found.dead_elements])

    plot_estimate(tmp_path / "picture.svg", trial.measurement, found, setting=configure(found, 2))
    for title in ("Summed vertical angle", "Amplitude, and 60 dead", "Residual", "Drift", "Setting"):
        assert title in (tmp_path / "picture.svg").read_text("utf-8")


@pytest.mark.parametrize("order", "CF")
def test_a_map_puts_each_value_at_its_element(order):
    measurement = replace(ArrayScenario(elements=(2, 4), pilots=8).draw().measurement, element_order=order)
    image = ElementMap(measurement).image(Figure().subplots(), np.arange(8), "Blues", (0, 7))
    np.testing.assert_array_equal(image.get_array()[50::100, 50::100], np.arange(8).reshape(2, 4, order=order))


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_states_and_the_base_stations_position_survive_a_problem_file(tmp_path, suffix):
    measurement = replace(RisScenario(elements=16, **STATES).draw().measurement, bs_position_m=(1, 2))
    save_problem(tmp_path / f"p{suffix}", measurement)
    loaded = load_problem(tmp_path / f"p{suffix}").measurement
    np.testing.assert_array_equal(loaded.ris_states, measurement.ris_states)
    np.testing.assert_array_equal(loaded.bs_position_m, [1, 0, 2])


def test_the_command_line_writes_the_setting_for_the_measured_states(run):
    trial = RisScenario(elements=16, bs_antennas=2, direct_path_db=10, **STATES, known_states=False).draw()
    save_problem("p.npz", trial.measurement)
    np.savez("cell.npz", S=trial.ris_states)
    expected = configure(estimate(trial.calibrated, "ls"), ris_states=trial.ris_states)
    printed = run("estimate p.npz --method ls --set ris_states=cell.npz:S --setting s.mat")
    assert f"{10 * np.log10(expected.gain):.1f} dB above a random one" in printed
    np.testing.assert_array_equal(loadmat("s.mat")["codes"][:, 0], expected.codes)
    np.testing.assert_allclose(loadmat("s.mat")["ris_phases"], expected.ris_phases)
    assert "is the input" in run("estimate p.npz --set ris_states=cell.npz:S --setting cell.npz", fails=True)

    run("estimate p.npz --method ls --set ris_states=1,-0.69+0.4j --setting s.csv")
    table = np.genfromtxt("s.csv", delimiter=",", names=True)
    np.testing.assert_array_equal(table["element"], np.arange(16))
    np.testing.assert_array_equal(table["real"] + 1j * table["imag"], np.where(table["code"], -0.69 + 0.4j, 1))


def test_a_batch_gets_a_setting_for_each_trial(run):
    channels = np.exp(2j * np.pi * np.random.default_rng(0).random((2, 1, 4)))
    np.savez("p.npz", y=channels, combiner=np.eye(4), carrier_hz=28e9, array_shape=(2, 2), element_order="F")
    command = "estimate p.npz --method ls --batch-axis 0 --setting"
    run(f"{command} s.npz")
    np.testing.assert_allclose(np.load("s.npz")["combiner"], channels[:, 0] / 2, atol=1e-6)
    run(f"{command} s.csv --setting-bits 2")
    lines = Path("s.csv").read_text().splitlines()
    assert (lines[0], len(lines), lines[-1][:4]) == ("trial,element,code,real,imag,format_version", 9, "1,3,")
