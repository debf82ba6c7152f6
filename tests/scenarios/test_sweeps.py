"""Sweeps: the same digits however they are run, nothing lost or doubled, and mistakes caught before any work."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from fresnelops.scenarios import (
    ArrayScenario,
    Sweep,
    load_problem,
    load_results,
    load_sweep,
    nmse,
    oracle_ls,
    run_sweep,
    summarise,
)
from fresnelops.scenarios.lookup import resolve_method
from fresnelops.scenarios.sweeps.description import shipped_sweeps
from fresnelops.scenarios.sweeps.summary import convergence
from fresnelops.solvers import OMP, SBL, VBI, Assbl, Estimate, Estimator, TurboLMMSE, estimate

SMALL = Sweep(
    scenario="array",
    trials=3,
    seed=7,
    methods=["ls", "oracle-ls", "crb"],
    settings={"elements": 16, "pilots": 12, "paths": 2},
    vary={"snr_db": [0, 10.5]},
)
FILE = """scenario = "array"
trials = 3
seed = 7
methods = ["ls", "oracle-ls", "crb"]
[settings]
elements = 16
pilots = 12
paths = 2
[vary]
snr_db = [0, 10.5]
"""
# A method that stalls for as long as a file exists, so that a test decides when a sweep is midway.
OWN_METHODS = """
import os, pathlib, time
import threadpoolctl
HERE, calls = pathlib.Path(__file__).parent, 0

def gated(measurement, scale=1.0):
    global calls
    calls += 1
    assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
    while calls > 2 and (HERE / "gate").exists():
        (HERE / f"waiting-{os.getpid()}").touch()
        time.sleep(0.02)
    return scale * measurement.combiner @ measurement.y
"""
GATED = FILE.replace('"ls", ', '{ use = "own_methods:gated", label = "Proposed", options = { scale = 0.5 } }, ')
GATED = GATED.replace("trials = 3", "trials = 8")


def quietly(sweep, folder, **options):
    return run_sweep(sweep, folder, progress=False, **{"jobs": 0} | options)


def assert_same_digits(results, expected):
    pd.testing.assert_frame_equal(results.drop(columns="seconds"), expected.drop(columns="seconds"), check_exact=True)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def started(*arguments):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "PYTHONUNBUFFERED": "1"}
    with Path("log.txt").open("a") as log:
        command = [sys.executable, "-m", *arguments]
        heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background shell ignores them
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=environment, start_new_session=True, preexec_fn=heed_interrupts
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def gated(run):
    """The results of the sweep in gated.toml when nothing disturbs it. The gate is shut afterwards."""
    Path("own_methods.py").write_text(OWN_METHODS)
    Path("gated.toml").write_text(GATED)
    expected = quietly("gated.toml", "undisturbed")
    assert (expected["error"] == "").all()
    Path("gate").touch()
    return expected


def stalled():
    return [int(path.name.removeprefix("waiting-")) for path in Path().glob("waiting-*")]


def test_each_row_is_the_method_on_that_draw(tmp_path):
    results = quietly(SMALL, tmp_path).set_index(["snr_db", "trial", "method"])
    trial = ArrayScenario(**SMALL.settings, snr_db=10.5).draw(7, 2)
    assert len(results) == 18
    assert results.loc[(10.5, 2, "oracle-ls"), "nmse"] == nmse(oracle_ls(trial).channel, trial.channel)
    assert results.loc[(10.5, 2, "ls"), "nmse"] == nmse(estimate(trial.measurement, "ls").channel, trial.channel)
    record = json.loads((tmp_path / "sweep.json").read_text())
    assert (record["settings"]["visible"], record["versions"][0]["numpy"]) == (0.7, np.__version__)


def test_added_methods_trials_and_values_give_what_one_run_would(tmp_path):
    first = quietly(SMALL.but(trials=2, methods=["crb"], vary={"snr_db": [10.5]}), tmp_path / "grown")
    grown = quietly(SMALL, tmp_path / "grown")
    assert_same_digits(grown, quietly(SMALL, tmp_path / "whole"))
    assert set(first["seconds"]) < set(grown["seconds"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 8}, "seed: 7 there, 8 here"),
        ({"settings": SMALL.settings | {"pilots": 13}}, "pilots: 12 there, 13 here"),
        ({"vary": {"snr_db": [5]}}, "snr_db"),
        ({"vary": {"visible": [0.5]}}, "varied settings"),
        ({"methods": [{"use": "oracle-ls", "label": "ls"}]}, "method 'ls'"),
    ],
)
def test_a_folder_of_other_settings_is_refused_and_untouched(tmp_path, changes, message):
    quietly(SMALL, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=message):
        quietly(SMALL.but(**changes), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_folder_in_use_or_with_foreign_results_is_refused(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(ValueError, match="another sweep"):
        quietly(SMALL, tmp_path)
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(ValueError, match="no sweep wrote"):
        quietly(SMALL, tmp_path)


def test_a_channel_file_is_found_beside_the_sweep_and_must_not_change(tmp_path):
    np.savez(tmp_path / "own.npz", channel=np.ones((2, 8)), carrier_hz=28e9)
    text = 'scenario = "file"\ntrials = 2\nmethods = ["ls"]\n[settings]\npath = "own.npz"\nlink = "array"\nsnr_db = 60'
    (tmp_path / "own.toml").write_text(text)
    assert quietly(tmp_path / "own.toml", tmp_path / "out")["nmse"].max() < 1e-5
    with pytest.raises(ValueError, match="crb needs the true paths"):
        quietly(load_sweep(tmp_path / "own.toml").but(methods=["crb"]), tmp_path / "out")
    np.savez(tmp_path / "own.npz", channel=2 * np.ones((2, 8)), carrier_hz=28e9)
    with pytest.raises(ValueError, match="path: sha256"):
        quietly(tmp_path / "own.toml", tmp_path / "out")


def test_a_table_that_was_cut_anywhere_is_completed(tmp_path):
    sweep = SMALL.but(methods=["oracle-ls"], trials=1)
    expected = quietly(sweep, tmp_path)
    text = (tmp_path / "results.csv").read_text()
    for end in [*range(text.index("\n") + 1, len(text), 29), len(text) - 2, len(text) - 1]:
        (tmp_path / "results.csv").write_text(text[:end])
        assert_same_digits(quietly(sweep, tmp_path), expected)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(("ending", "jobs"), [("interrupt", 2), pytest.param("kill", 1, marks=pytest.mark.slow)])
def test_workers_stop_with_their_parent_and_the_sweep_resumes(gated, ending, jobs):
    import psutil

    with started("fresnelops.scenarios", "sweep", "gated.toml", "--out", "out", "--jobs", str(jobs)) as process:
        wait_until(lambda: len(stalled()) == jobs and len(load_results("out")))
        workers = [psutil.Process(pid) for pid in stalled()]
        os.killpg(process.pid, signal.SIGINT) if ending == "interrupt" else process.kill()
        assert process.wait(60) == (130 if ending == "interrupt" else -signal.SIGKILL)
    wait_until(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    assert ending == "kill" or "Traceback" not in Path("log.txt").read_text()
    saved = load_results("out")
    assert len(saved) < len(gated)
    Path("gate").unlink()
    resumed = quietly("gated.toml", "out")
    assert_same_digits(resumed, gated)
    assert set(saved["seconds"]) < set(resumed["seconds"])


@pytest.mark.slow
def test_a_dask_cluster_survives_a_lost_worker_and_a_method_that_hangs(gated):
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": ".",
        "silence_logs": logging.CRITICAL,
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options) as cluster,
        ThreadPoolExecutor() as thread,
    ):
        running = thread.submit(quietly, "gated.toml", "out", scheduler=cluster.scheduler_address)
        try:
            wait_until(lambda: len(stalled()) == 2 or running.done())
            cluster.sync(cluster.workers[0].close, executor_wait=False)
        finally:
            Path("gate").unlink()
        assert_same_digits(running.result(), gated)

        def hangs(measurement):
            time.sleep(60)

        sweep = SMALL.but(methods=[hangs], trials=1, vary={}, time_limit_s=0.2)
        errors = quietly(sweep, "hung", scheduler=cluster.scheduler_address)["error"]
        assert list(errors) == ["TimeoutError: stopped after time_limit_s = 0.2 s"]


@pytest.mark.parametrize(
    ("named", "solver"),
    [
        ('"vbi"', VBI()),
        ('"TurboLMMSE"', TurboLMMSE()),
        ('{ use = "sbl", false_alarms = 2 }', SBL(false_alarms=2)),
        ('{ use = "fresnelops.solvers:OMP", sparsity = 2 }', OMP(sparsity=2)),
    ],
)
def test_a_sweep_file_names_a_solver(tmp_path, named, solver):
    (tmp_path / "s.toml").write_text(FILE.replace('"ls"', f'{{ use = "assbl", options = {{ solver = {named} }} }}'))
    sweep = load_sweep(tmp_path / "s.toml")
    assert resolve_method("assbl", sweep.methods[0].options) == Assbl(solver=solver)
    assert quietly(sweep.but(trials=1, vary={}), tmp_path / "out")["nmse"].notna().sum() == 3


def test_options_reach_a_method_and_its_solver(tmp_path):
    methods = ["sbl", {"use": "sbl", "label": "short", "options": {"solver": {"max_iterations": 2}}}]
    iterations = quietly(SMALL.but(methods=methods, vary={}, trials=1), tmp_path)["iterations"]
    assert iterations[1] <= 2 < iterations[0]


def test_a_failure_is_recorded_counted_and_can_be_retried(tmp_path):
    faults = [RuntimeError("no\nluck"), np.nan]

    def flaky(measurement):
        fault = faults.pop(0) if faults else 1
        if isinstance(fault, Exception):
            raise fault
        channel = estimate(measurement, "ls").channel
        measurement.y[:] = 0  # which the next method must not see
        return channel * fault

    sweep = SMALL.but(methods=[flaky, "ls"], vary={})
    results = quietly(sweep, tmp_path)
    assert list(results["error"][:4:2]) == [
        "RuntimeError: no luck",
        "FloatingPointError: the estimate holds NaN or Inf",
    ]
    summary = summarise(results).set_index("method").loc["flaky"]
    assert (summary["failures"], summary["nmse_db"]) == (2, pytest.approx(10 * np.log10((2 + results["nmse"][4]) / 3)))
    assert_same_digits(quietly(sweep, tmp_path), results)
    retried = quietly(sweep, tmp_path, retry_failed=True)["nmse"]
    assert list(retried[::2]) == list(retried[1::2])


def test_the_interval_of_the_mean_has_its_width():
    errors = np.random.default_rng(0).normal(1, 0.1, 400)
    figures = dict.fromkeys(("seconds", "iterations", "visibility_error", "beamforming_gain"), 1.0)
    results = pd.DataFrame({"method": "m", "nmse": errors, "error": "", **figures})
    results.attrs["varied"] = []
    bounds = 10 ** (summarise(results).loc[0, ["low_db", "high_db"]].to_numpy(float) / 10)
    np.testing.assert_allclose(bounds - errors.mean(), [-0.0098, 0.0098], rtol=0.15)


def test_convergence_curves_hold_each_trials_last_value(tmp_path):
    truths = [ArrayScenario(**SMALL.settings).draw(7, trial).channel for trial in range(2)]
    steps = iter([(truths[0], 1), (truths[1], 3)])

    class Halving(Estimator):
        def __call__(self, measurement, callback=None):
            truth, count = next(steps)
            for step in range(1, count + 1):
                callback(result := Estimate(channel=truth * (1 - 0.5**step)))
            return result

    curves = convergence(quietly(SMALL.but(methods=[Halving()], vary={}, trials=2, convergence=True), tmp_path))
    np.testing.assert_allclose(10 ** (curves["nmse_db"] / 10), (0.25 + 0.25 ** np.arange(1, 4)) / 2, rtol=1e-5)


def test_the_command_survives_windows_and_plots_rows_that_the_user_added(run):
    text = FILE.replace('"ls"', '{ use = "ls", label = "=1+1, \\"é\\" $\\\\x$" }').replace(
        "seed", "convergence = true\nseed"
    )
    Path("s.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert '=1+1, "é" $\\x$' in run("sweep s.toml --out out --jobs 0")
    assert all(
        Path("out", f"{name}.{kind}").stat().st_size for name in ("nmse", "convergence") for kind in ("png", "pdf")
    )
    assert "\n\"'=1+1" in Path("out/results.csv").read_text("utf-8")

    with Path("out/results.csv").open("a") as stream:
        stream.write("NA,0.0,,0.1\r\nNA,10.50,,0.01")
    run("plot out --metric beamforming_gain")
    summary = pd.read_csv("out/summary.csv", keep_default_na=False)
    assert list(summary.query("method == 'NA'")["nmse_db"]) == [-10, -20]
    assert len(quietly("s.toml", "out")) == 20
    with Path("out/results.csv").open("a") as stream:
        stream.write("Theirs,0,0,-12.5\n")
    assert "line 22" in run("plot out", fails=True)


def test_simulate_writes_a_sweeps_trial(run):
    Path("s.toml").write_text(FILE)
    assert "first value, 0" in run("simulate s.toml --out p.npz")
    run("simulate s.toml --out p.npz --trial 2 --set snr_db=10.5")
    expected = ArrayScenario(**SMALL.settings, snr_db=10.5).draw(7, 2).measurement.y
    np.testing.assert_array_equal(load_problem("p.npz").measurement.y, expected)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("trials", "trails", "did you mean 'trials'"),
        ('"array"', '"aray"', "did you mean 'array'"),
        ('"oracle-ls"', '"oracle"', "did you mean 'oracle-ls'"),
        ('"ls"', '{ use = "ls", lable = "x" }', "did you mean 'label'"),
        ('"ls"', '{ use = "omp", options = { slover = 1 } }', "did you mean 'solver'"),
        ('"ls"', '{ use = "assbl", options = { solver = "vib" } }', "did you mean 'vbi'"),
        ('"ls"', '{ use = "assbl", options = { solver = "math:pi" } }', "not a Solver"),
        ('"ls"', '{ use = "omp", options = { solver = 1 } }', "solver of omp cannot be 1"),
        ('"ls"', '{ use = "sbl", options = { solver = { max_iteration = 1 } } }', "did you mean 'max_iterations'"),
        ('"ls"', '{ use = "ts-jbe", options = { visibility_solver = 1 } }', "visibility_solver of ts-jbe cannot be 1"),
        ('"ls"', '"numpy:zerros"', "did you mean 'zeros'"),
        ('"ls"', '"crb"', "two methods are called 'crb'"),
        ('"ls"', '"ts-jbe"', "ts-jbe does not take an array link"),
        ("snr_db", "snr", "did you mean 'snr_db'"),
        ("paths = 2", 'waves = "fresnell"', "did you mean 'fresnel'"),
        ("paths = 2", "snr_db = 2", "both"),
        ("paths = 2", "trials = 2", "move it to the top"),
        ("paths = 2", "subarrays = 17", "cannot cut"),
        ("seed = 7", "visible = 1", "put it under [settings]"),
        ("[0, 10.5]", "10", "give a list"),
        ("[0, 10.5]", "[0, 0.0]", "a value twice"),
        ("[0, 10.5]", '[0, "ten"]', "snr_db cannot be 'ten'"),
        ("seed = 7", "format_version = 2", "upgrade"),
        ('"array"', "array", "line 1"),
    ],
)
def test_a_mistake_in_a_sweep_file_is_named_before_any_work(run, right, wrong, message):
    Path("s.toml").write_text(FILE.replace(right, wrong))
    line = run("sweep s.toml --out out", fails=True)
    assert message in line
    assert "\n" not in line
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["assbl-snr", "clustered", "convergence", "pilots", "snr", "visibility"])
def test_a_shipped_sweep_runs_by_name(tmp_path, name):
    assert name in shipped_sweeps()
    sweep = load_sweep(name)
    middle = {setting: [values[len(values) // 2]] for setting, values in sweep.vary.items()}
    if name in ("pilots", "snr", "visibility"):  # "convergence" runs their other methods
        sweep = sweep.but(methods=[entry for entry in sweep.methods if entry.use in ("gridless", "omp")])
    errors = quietly(sweep.but(trials=1, vary=middle), tmp_path).set_index("method")["nmse"]
    assert errors.notna().all()
    assert errors["gridless"] < errors["omp"]


def test_a_folder_without_the_bound_opens_and_is_extended(tmp_path):
    sweep = SMALL.but(methods=["gridless"], trials=1)
    quietly(sweep, tmp_path)
    table = pd.read_csv(tmp_path / "results.csv", dtype=str)
    table.drop(columns="nmse_bound").to_csv(tmp_path / "results.csv", index=False)
    assert load_results(tmp_path)["nmse_bound"].isna().all()
    results = quietly(sweep.but(trials=2), tmp_path)
    old, new = (results[results["trial"] == trial] for trial in (0, 1))
    assert old["nmse"].tolist() == table["nmse"].map(float).tolist()
    assert old["nmse_bound"].isna().all()
    assert (new["nmse_bound"] >= new["expected_nmse"]).all()
