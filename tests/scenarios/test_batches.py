"""Many trials in one file: writing a training set, and estimating a stack in which some trials are all zeros."""

import os
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fresnelops.scenarios import ArrayScenario, RisScenario, load_problems, nmse, plot_estimate, save_problem
from fresnelops.scenarios.report import describe_link
from fresnelops.solvers import METHODS, Estimate, estimate

SMALL = {"elements": 16, "pilots": 20}
SET_SMALL = "--set elements=16 --set pilots=20"


@pytest.mark.parametrize("suffix", ["npz", "mat"])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("ris", RisScenario, {"phase_bits": 2, "known_noise": True, "bs_antennas": 1}),
        ("ris", RisScenario, {"pilot_kind": "on-off"}),
        ("ris", RisScenario, {"fixed_pilots": True}),
        ("array", ArrayScenario, {"subcarriers": 3}),
        ("array", ArrayScenario, {"pilot_kind": "digital"}),
    ],
)
def test_a_training_set_holds_the_scenarios_trials(run, name, kind, settings, count, suffix):
    words = " ".join(f"--set {key}={value}" for key, value in settings.items())
    run(f"simulate {name} {SET_SMALL} {words} --seed 2 --trial 5 --trials {count} --out set.{suffix}")
    problems = load_problems(f"set.{suffix}", batch_axis=0)
    assert len(problems) == count
    for number, problem in enumerate(problems, 5):
        trial = kind(**SMALL, **settings).draw(2, number)
        np.testing.assert_array_equal(problem.truth, trial.channel)
        np.testing.assert_array_equal(problem.measurement.y, trial.measurement.y)
        np.testing.assert_array_equal(problem.measurement.pilots.to_dense(), trial.measurement.pilots.to_dense())
        assert problem.measurement.noise_variance == trial.measurement.noise_variance


def test_the_users_of_each_trial_are_consecutive_and_numbered(run):
    assert "--together" not in run(f"simulate ris {SET_SMALL} --set users=2 --trials 2 --out set.npz")
    saved, scenario = np.load("set.npz"), RisScenario(**SMALL, users=2)
    assert list(saved["trial"]) == [0, 0, 1, 1]
    np.testing.assert_array_equal(saved["truth"][2:], [user.channel for user in scenario.draw_group(0, 1)])


def test_fixed_pilots_are_stored_once_and_channels_of_zeros_are_skipped(run):
    np.savez("h.npz", channel=np.outer([0, 1, 0, 2], np.ones(8)), carrier_hz=28e9)
    settings = 'path = "h.npz"\nlink = "array"\npilots = 6\nfixed_pilots = true'
    Path("s.toml").write_text(f'scenario = "file"\nmethods = ["ls"]\n[settings]\n{settings}')
    assert "2 of 4 trials skipped" in run("simulate s.toml --trials 4 --out set.npz")
    saved = np.load("set.npz")
    assert (list(saved["trial"]), list(saved["truth"][:, 0]), saved["combiner"].shape) == ([1, 3], [1, 2], (8, 6))


def test_pilots_that_repeat_by_chance_are_still_stored_for_each_trial(run):
    scenario = ArrayScenario(elements=2, subarrays=1, pilots=1, pilot_kind="selection")
    combiners = np.array([scenario.draw(0, trial).measurement.pilots.to_dense() for trial in range(20)])
    start = next(trial for trial in range(19) if (combiners[trial] == combiners[trial + 1]).all())
    settings = "--set elements=2 --set subarrays=1 --set pilots=1 --set pilot_kind=selection"
    run(f"simulate array {settings} --trial {start} --trials {20 - start} --out set.npz")
    np.testing.assert_array_equal(np.load("set.npz")["combiner"], combiners[start:])


def test_lmmse_trains_on_a_set(run):
    run(f"simulate array {SET_SMALL} --trials 40 --seed 1 --out train.npz")
    run(f"simulate array {SET_SMALL} --trials 2 --out test.npz")
    run("estimate test.npz --batch-axis 0 --method lmmse --option training=train.npz:truth --out r.npz")
    scenario = ArrayScenario(**SMALL)
    trained = replace(METHODS["lmmse"], training=np.array([scenario.draw(1, trial).channel for trial in range(40)]))
    np.testing.assert_allclose(
        np.load("r.npz")["channel"][1], estimate(scenario.draw(0, 1).measurement, trained).channel
    )


def test_writing_a_set_takes_little_more_memory_than_the_set(run):
    run("simulate ris --trials 1 --out set.npz")
    tracemalloc.start()
    run("simulate ris --set bs_antennas=64 --set pilots=128 --trials 20 --out set.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.8 * Path("set.npz").stat().st_size  # NumPy writes through a buffer of up to one array


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--trials 1000000000 --out set.npz", "out of memory. this set of trials needs about"),
        ("--trials 100000 --out set.mat", "a MAT file holds at most 2.1 GB"),
        ("--trials 0 --out set.npz", "at least 1"),
        ("--trials 9 --out set.npz", "free; choose another disk"),
    ],
)
def test_a_set_that_cannot_be_written_is_refused_at_once(run, monkeypatch, words, message):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert message in run(f"simulate ris {words}", fails=True)
    assert not list(Path().iterdir())


@pytest.fixture
def blocked(run):
    """Four trials. Trials 0 and 2 are all zeros, and trial 3 is noise on a channel of zeros."""
    run(f"simulate ris {SET_SMALL} --set bs_antennas=2 --trials 4 --out p.npz")
    variables = dict(np.load("p.npz"))
    variables["y"][[0, 2]] = variables["truth"][[0, 2, 3]] = 0
    np.savez("p.npz", **variables)
    return load_problems("p.npz", batch_axis=0)


def test_trials_of_zeros_are_skipped_counted_and_keep_their_places(run, blocked):
    outputs = "--out r.npz --plot r.svg --setting s.npz --next-pilots n.npz"
    printed = run(f"estimate p.npz --batch-axis 0 --method ls --holdout {outputs}")
    expected = estimate(blocked[1].measurement, "ls").channel
    assert "2 of 4 trials skipped, because y is all zeros: 0, 2" in printed
    assert "1 of 4 trials skipped in the NMSE, because truth is all zeros: 3" in printed
    assert f"Mean NMSE against truth: {10 * np.log10(nmse(expected, blocked[1].truth)):.1f} dB" in printed
    saved = np.load("r.npz")
    assert list(saved["skipped"]) == list(~saved["channel"].any(axis=(1, 2))) == [True, False, True, False]
    assert list(np.isnan(saved["nmse"])) == [True, False, True, True]
    np.testing.assert_allclose(saved["channel"][1], expected)
    assert len(np.load("s.npz")["ris_phases"]) == len(np.load("n.npz")["ris_phases"]) == 4
    assert "p.npz, trial 1" in Path("r.svg").read_text("utf-8")


def test_a_track_starts_again_after_a_slot_of_zeros(run, blocked):
    run("estimate p.npz --batch-axis 0 --together track --out r.npz")
    np.testing.assert_allclose(np.load("r.npz")["channel"][3], estimate(blocked[3].measurement).channel)


def test_a_file_of_zeros_alone_is_refused(run):
    np.savez("p.npz", y=np.zeros((2, 8)), digital=True, carrier_hz=28e9)
    assert "all zeros in every trial" in run("estimate p.npz --batch-axis 0", fails=True)


def test_a_file_name_outside_the_locale_loses_nothing(run):
    name = os.fsdecode(b"mesure-\xe9t\xe9")
    save_problem(f"{name}.npz", ArrayScenario(**SMALL).draw().measurement)
    assert "Wrote mesure-?t?.mat" in run(f"estimate {name}.npz --method ls --out {name}.mat --plot {name}.svg")
    assert Path(f"{name}.mat").exists()
    assert "mesure-\ufffdt\ufffd.npz" in Path(f"{name}.svg").read_text("utf-8")


def test_a_picture_has_no_empty_panels_and_counts_in_the_singular(tmp_path):
    trial = RisScenario(**SMALL, bs_antennas=1).draw()
    assert "1 BS antenna, 20 pilots" in describe_link(trial.measurement)
    for history in ({"NMSE": [0.1]}, {"NMSE": [0.1, 0.01]}):
        plot_estimate(tmp_path / "p.svg", trial.measurement, Estimate(channel=trial.channel), history=history)
        drawn = (tmp_path / "p.svg").read_text("utf-8")
        assert ("Convergence" in drawn, "Paths" in drawn, "Residual" in drawn) == (
            len(history["NMSE"]) > 1,
            False,
            True,
        )
