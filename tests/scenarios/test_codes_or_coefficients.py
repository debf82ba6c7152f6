"""Non-negative whole numbers in `ris_phases` are read as `phase_bits` says, and are refused without it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from fresnelops.operators import as_operator
from fresnelops.scenarios import RisScenario, holdout, load_problem, load_problems, save_problem
from fresnelops.scenarios.training_sets import save_trials
from fresnelops.solvers import RisMeasurement, estimate

CODES = np.random.default_rng(0).integers(4, size=(8, 24))
SWITCHES = CODES % 2
CHANNEL = np.exp(1j * np.arange(16)).reshape(2, 8)
PROBLEM = {"y": CHANNEL @ SWITCHES, "ris_phases": SWITCHES, "carrier_hz": 28e9}
# Every variable that save_problem wrote for these pilots in format version 1.
VERSION_1 = PROBLEM | {"element_order": "C", "format_version": 1}
both_formats = pytest.mark.parametrize("name", ["p.npz", "p.mat"])


def ris(pilots, **more):
    return RisMeasurement(**PROBLEM | {"ris_phases": pilots} | more)


def written(path, variables):
    np.savez(path, **variables) if path.suffix == ".npz" else savemat(path, variables)
    return path


def assert_pilots(measurement, expected):
    np.testing.assert_allclose(measurement.pilots.to_dense(), expected, atol=1e-7)


@pytest.mark.parametrize("dtype", [bool, np.uint8, int, np.float32, float])
@pytest.mark.parametrize("stored", [np.asarray, sparse.csc_array])
def test_phase_bits_decides_in_every_real_type(dtype, stored):
    pilots = stored(SWITCHES.astype(dtype))
    with pytest.raises(ValueError, match=r"from 0 to 1.*phase_bits=1 .*phase_bits=0"):
        ris(pilots)
    assert_pilots(ris(pilots, phase_bits=0), SWITCHES)
    assert_pilots(ris(pilots, phase_bits=1), 1 - 2 * SWITCHES)


@pytest.mark.parametrize("stored", [np.asarray, sparse.coo_array])
def test_a_complex_type_decides_only_for_zeros_and_ones(stored):
    assert_pilots(ris(stored(SWITCHES + 0j)), SWITCHES)
    with pytest.raises(ValueError, match=r"from 0 to 3.*phase_bits=2 "):
        ris(stored(CODES + 0j))
    assert_pilots(ris(stored(CODES + 0j), phase_bits=0), CODES)
    assert_pilots(ris(stored(CODES + 0j), phase_bits=2), 1j**CODES)


@pytest.mark.parametrize("pilots", [CODES, CODES + 1, 60 * CODES, 180 * SWITCHES, 180 * SWITCHES + 0j, 0 * CODES + 1])
def test_whole_numbers_of_any_size_need_phase_bits(pilots):
    with pytest.raises(ValueError, match="phase_bits"):
        ris(pilots)
    assert_pilots(ris(pilots, phase_bits=0), pilots)


def test_all_rows_of_a_large_matrix_count():
    pilots = np.eye(5000, 24)
    assert ris(pilots).phase_bits is ris(sparse.csr_array(pilots)).phase_bits is None
    pilots[-1, 0] = 1
    with pytest.raises(ValueError, match="phase_bits"):
        ris(pilots)
    pilots[-1, 1] = -1
    assert ris(pilots).ris_phases is pilots


def test_coefficients_stay_coefficients_in_copies_and_subsets():
    measurement = ris(SWITCHES, phase_bits=0)
    np.testing.assert_allclose(estimate(replace(measurement, y=2 * measurement.y), "ls").channel, 2 * CHANNEL, 1e-4)
    assert holdout(measurement, "ls").prediction_error < 1e-6
    mixed = ris(np.c_[SWITCHES[:, :-1], np.full(8, 1j)])
    assert_pilots(mixed.with_pilots(np.arange(5)), SWITCHES[:, :5])


@both_formats
def test_saved_coefficients_stay_coefficients(tmp_path, name):
    simulated = RisScenario(elements=8, subarrays=2, pilots=24, pilot_kind="on-off").draw().measurement
    for measurement in (simulated, ris(SWITCHES, phase_bits=0), ris(as_operator(1.0 * SWITCHES))):
        save_problem(tmp_path / name, measurement)
        assert_pilots(load_problem(tmp_path / name).measurement, measurement.pilots.to_dense())
    mixed = [
        SimpleNamespace(measurement=each, channel=CHANNEL) for each in (ris(1j * SWITCHES), ris(SWITCHES, phase_bits=0))
    ]
    scenario = SimpleNamespace(
        users=2, user_antennas=1, slots=1, blocked_trials=lambda _: (), draw_group=lambda *_: mixed
    )
    save_trials(tmp_path / name, scenario, 0, range(1))
    assert_pilots(load_problems(tmp_path / name, batch_axis=0)[1].measurement, SWITCHES)


@both_formats
def test_a_problem_of_version_1_keeps_its_meaning(tmp_path, name):
    path = written(tmp_path / name, VERSION_1)
    assert_pilots(load_problem(path).measurement, SWITCHES)
    assert_pilots(load_problem(path, values={"phase_bits": 1}).measurement, 1 - 2 * SWITCHES)
    assert_pilots(load_problem(written(path, VERSION_1 | {"phase_bits": 1})).measurement, 1 - 2 * SWITCHES)
    stacked = VERSION_1 | {name: np.stack([PROBLEM[name]] * 2) for name in ("y", "ris_phases")}
    assert_pilots(load_problems(written(path, stacked), batch_axis=0)[1].measurement, SWITCHES)


@both_formats
@pytest.mark.parametrize(
    ("variables", "options"),
    [
        (PROBLEM | {"element_order": "C"}, {}),
        (PROBLEM | {"format_version": 1}, {}),
        (VERSION_1 | {"format_version": 2}, {}),
        (VERSION_1 | {"mine": CODES}, {"names": {"ris_phases": "mine"}}),
        (VERSION_1, {"values": {"ris_phases": CODES}}),
    ],
)
def test_any_other_file_must_say_which(tmp_path, name, variables, options):
    with pytest.raises(ValueError, match="phase_bits=0"):
        load_problem(written(tmp_path / name, variables), **options)


def test_the_command_line_asks_and_takes_the_answer(run):
    np.savez("p.npz", **PROBLEM)
    assert "phase_bits=0" in run("estimate p.npz --method ls --out r.npz", fails=True)
    run("estimate p.npz --method ls --out r.npz --set phase_bits=0")
    np.testing.assert_allclose(np.load("r.npz")["channel"], CHANNEL, 1e-4)
