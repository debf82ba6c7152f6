"""The commands `demo`, `estimate` and `simulate`, as a user meets them."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.io import loadmat

from fresnelops.scenarios import ArrayScenario, RisScenario, load_problem, nmse, plot_estimate, save_problem
from fresnelops.scenarios.commands.history import estimate_with_history
from fresnelops.scenarios.report import describe_estimate
from fresnelops.solvers import Estimate, estimate
from fresnelops.solvers import Path as ChannelPath


def python(code, **environment):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)


def test_the_demo_comes_near_the_oracle_and_draws_it(run):
    printed = run("demo")
    ours, oracle = (float(re.search(rf"NMSE of {name}.*?(-[\d.]+) dB", printed)[1]) for name in ("gridless", "Oracle"))
    assert ours < oracle + 5 < -30
    assert "cannot be identified" in printed
    assert "±" in printed
    assert imread("fresnelops-demo.png").std() > 0.05


def test_a_simulated_file_is_the_scenarios_trial_and_its_estimate_is_the_librarys(run):
    run("simulate array --out p.mat --seed 3 --trial 2 --set elements=6x8 --set subarrays=2,2 --set pilots=30")
    trial = ArrayScenario(elements=(6, 8), subarrays=(2, 2), pilots=30).draw(3, 2)
    np.testing.assert_array_equal(load_problem("p.mat").measurement.y, trial.measurement.y)
    printed = run("estimate p.mat --method omp --out r.mat --plot r.pdf --holdout")
    saved, expected = loadmat("r.mat"), estimate(trial.measurement, "omp")
    np.testing.assert_allclose(saved["channel"][:, 0], expected.channel)
    assert saved["nmse"].item() == pytest.approx(nmse(expected.channel, trial.channel))
    assert f"predicted with an error of {10 * np.log10(saved['holdout_error'].item()):.1f} dB" in printed
    assert b"format version 1" in Path("r.pdf").read_bytes()


def test_stacked_trials_come_back_stacked(run):
    measurement = RisScenario(elements=16, pilots=20, bs_antennas=3).draw().measurement
    np.savez("p.npz", Y_rx=np.dstack([measurement.y, 2 * measurement.y]), ris_phases=measurement.ris_phases)
    printed = run("estimate p.npz --method ls --batch-axis -1 --map y=Y_rx --set carrier_hz=28e9 --out r.npz")
    np.testing.assert_allclose(np.load("r.npz")["channel"], estimate(measurement, "ls").channel[..., None] * [1, 2])
    assert re.search(r"^1 +0 +no", printed, re.MULTILINE)


def test_the_plotted_residual_leaves_out_a_direct_path():
    measurement = RisScenario(elements=8, pilots=20, bs_antennas=3, snr_db=40, direct_path_db=10).draw().measurement
    assert estimate_with_history(measurement, "ls", None)[1]["Residual of y"][-1] < 1e-4


def test_a_users_own_method_with_an_option(run):
    Path("own_methods.py").write_text("import numpy\ndef flat(m, level=0): return numpy.full(m.channel_shape, level)")
    run("simulate array --out p.npz")
    assert "Expected NMSE: unknown" in run("estimate p.npz --method own_methods:flat --option level=3 --out r.npz")
    assert (np.load("r.npz")["channel"] == 3).all()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("estimate missing.npz --out r.npz", "missing.npz does not exist"),
        ("estimate p.npz --out ./p.npz", "is the input"),
        ("estimate p.npz --out r.txt", ".npz or .mat"),
        ("estimate p.npz --out r.npz --plot nowhere/r.png", "folder is missing"),
        ("estimate p.npz --out r.npz --method omq", "did you mean 'omp'"),
        ("estimate p.npz --out r.npz --method absent:method", "No module named 'absent'"),
        ("estimate p.npz --out r.npz --method omp --option solvr=1", "did you mean 'solver'"),
        ("estimate p.npz --out r.npz --set carrier_hz=28", "looks like GHz"),
        ("estimate p.npz --out r.npz --map y", "NAME=VALUE"),
        ("estimate p.npz --out r.npz --max-gigabytes 1e-6", "over the limit"),
        ("estimate p.npz --setting s.txt", ".npz or .mat or .csv"),
        ("estimate p.npz --setting r.npz --out ./r.npz", "a file of its own"),
        ("estimate p.npz --setting s.csv --setting-bits 17", "from 1 to 16"),
        ("estimate p.npz --out r.npz --setting-bits 1", "without --setting"),
        ("estimate p.npz --out r.npz --set subcarrier_hz=absent.npz", "absent.npz does not exist"),
        ("simulate riss --out q.npz", "did you mean 'ris'"),
        ("simulate ris --out q.npz --set pilot=3", "did you mean 'pilots'"),
        ("simulate ris --out q.npz --set elements=1e6x1e6", "out of memory"),
        ("sweep snrr --out folder", "did you mean 'snr'"),
        ("estimat p.npz", "did you mean 'estimate'"),
        ("estimate p.npz --metod omp", "did you mean '--method'"),
        ("simulate ris", "required: --out"),
        ("plot .", "not a sweep's folder"),
    ],
)
def test_a_mistake_gets_one_line_and_no_file(run, command, message):
    save_problem("p.npz", ArrayScenario(elements=16, pilots=8).draw().measurement)
    before = Path("p.npz").read_bytes()
    line = run(command, fails=True)
    assert message in line
    assert "\n" not in line
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"p.npz": before}


def test_the_report_puts_doubts_into_words():
    trial = RisScenario(paths=1, bs_paths=1, direct_path_db=6).draw()
    path = replace(trial.paths[0], angle=0.123456, standard_errors={"angle": 3e-4}, visibility=np.arange(128) % 64 < 16)

    def report(**fields):
        return "\n".join(describe_estimate(trial.measurement, Estimate(channel=trial.channel, paths=(path,), **fields)))

    good = report(expected_nmse=1e-3, direct_path=trial.direct_path)
    for words in ("0.1235 ± 0.0003", "0-15, 64-79", "Direct path: found, at 6.0 dB", "Expected NMSE: -30.0 dB"):
        assert words in good
    assert "poor" not in good
    assert "poor estimate: the error is about 40%" in report(expected_nmse=0.4)
    assert "Expected NMSE: unknown" in report()
    assert "bound" not in good
    doubtful = {"expected_nmse": 1e-3, "nmse_bound": 0.1}
    assert "NMSE bound: -10.0 dB" in report(**doubtful)
    assert "give noise_variance, or add spare pilots" in report(
        **doubtful, bound_parts={"unexplained": 0.1, "unseen": 0}
    )
    assert "Other pilots" in report(**doubtful, bound_parts={"unexplained": 0.01, "unseen": 0.09})
    assert "bound is high" not in report(expected_nmse=0.03, nmse_bound=0.1, bound_parts={"unexplained": 0.1})
    assert "without converging" in report(converged=False)


def test_a_field_that_only_some_paths_have_is_a_dash_in_the_others():
    trial = ArrayScenario(paths=2, subcarriers=2, visible=1, range_m=(30, 30)).draw()
    paths = (replace(trial.paths[0], delay_s=None), trial.paths[1])
    lines = list(describe_estimate(trial.measurement, Estimate(channel=trial.channel, paths=paths)))
    assert [line.split()[-2] for line in lines[1:3]] == ["-", "100.07"]


@pytest.mark.slow
def test_a_planar_region_is_told_and_drawn_in_the_users_own_rows_and_columns(tmp_path):
    trial = ArrayScenario(elements=(4, 6), subarrays=1, pilots=8, paths=1).draw()
    lit = np.zeros((4, 6))
    lit[:2, 3:] = 1
    pictures = []
    for order in "CF":
        numbering = np.arange(24).reshape(4, 6).ravel(order)
        measurement = replace(trial.measurement, combiner=trial.measurement.combiner[numbering], element_order=order)
        result = Estimate(
            channel=trial.channel[numbering], paths=(replace(trial.paths[0], visibility=lit.ravel(order)),)
        )
        assert "25%, in rows 0-1 and columns 3-5" in "\n".join(describe_estimate(measurement, result))
        plot_estimate(tmp_path / "picture.png", measurement, result, title=r"$\not math$")
        pictures.append(imread(tmp_path / "picture.png"))
    np.testing.assert_array_equal(*pictures)


def test_commands_import_only_what_they_need(tmp_path):
    save_problem(tmp_path / "p.npz", ArrayScenario(elements=16, pilots=8).draw().measurement)

    def imported(*words):
        code = f"import sys, fresnelops.scenarios.cli as cli\ntry: cli.main({words})\nfinally: print(*sys.modules)"
        return set(python(code).stdout.split())

    assert imported("--help") & {"argparse", "numpy"} == {"argparse"}
    heavy = {"numba", "matplotlib", "pandas", "pydantic", "h5py", "pylops", "scipy.io"}
    assert imported("estimate", str(tmp_path / "p.npz"), "--method", "ls") & heavy == {"numba"}


@pytest.mark.slow
def test_a_line_says_so_only_while_kernels_first_compile(tmp_path):
    code = "import numpy, fresnelops.scenarios.commands, fresnelops.operators.waves as w; w.phasors(numpy.ones(2), 1.0)"
    first, second = (python(code, NUMBA_CACHE_DIR=str(tmp_path)).stderr for _ in range(2))
    assert (first.count("Compiling"), second) == (1, "")


def test_a_command_runs_without_the_compiler(tmp_path):
    save_problem(tmp_path / "p.npz", RisScenario(elements=16, pilots=20, bs_antennas=3).draw().measurement)
    code = f"""
from fresnelops.scenarios.cli import main
for method in "gridless", "omp", "ts-jbe":
    main(["estimate", {str(tmp_path / "p.npz")!r}, "--method", method])
"""
    done = python(code, NUMBA_DISABLE_JIT="1")
    assert (done.returncode, done.stderr, done.stdout.count("NMSE") > 0) == (0, "", True)


@pytest.mark.parametrize(
    ("elements", "hidden", "words"),
    [
        (16, [10, 12, 13, 14, 15], "0-9, 11"),
        ((4, 4), [5], "94%"),
        ((4, 4), range(4), "75%, in rows 1-3 and columns 0-3"),
    ],
)
def test_visible_regions_and_zeros_are_written_plainly(elements, hidden, words):
    trial = ArrayScenario(elements=elements, pilots=8).draw()
    path = ChannelPath(angle=-1e-9, curvature=0.1, gain=1, visibility=1.0 - np.isin(np.arange(16), hidden))
    _, row, *_ = describe_estimate(trial.measurement, Estimate(channel=trial.channel, paths=(path,)))
    assert row.endswith(f"  {words}")
    assert " 0.0000" in row


def test_scattering_is_told_saved_and_drawn(run):
    run("simulate clustered-array --out rich.npz --set elements=128 --set pilots=96 --set k_factor_db=0")
    printed, result = run("estimate rich.npz --out result.mat --plot rich.svg"), loadmat("result.mat")
    assert f"Diffuse scattering: {result['diffuse_share'].item():.0%} of the power, with a spectrum" in printed
    assert result["spectrum_power"].shape[-1] == result["spectrum_angles"].size == 256
    assert result["spectrum_power"].sum() >= result["diffuse_share"].item() > 0.1
    assert "<image" in Path("rich.svg").read_text()
    assert "with a spectrum" not in run("estimate rich.npz --option spectrum_solver=none")
