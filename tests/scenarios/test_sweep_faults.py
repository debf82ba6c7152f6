"""Nothing blocks or corrupts a sweep: crashes, hangs, blocked users, edited code, spreadsheets and file systems."""

import csv
import errno
import json
import os
import sys
from pathlib import Path
from threading import Lock

import numpy as np
import pandas as pd
import pytest

from fresnelops.scenarios import FileScenario, Sweep, load_results, run_sweep
from fresnelops.scenarios.fingerprints import fingerprint

TINY = Sweep(scenario="array", trials=2, methods=["oracle-ls"], settings={"elements": 8, "pilots": 6, "paths": 1})
MINE = """
from own_helper import scale

def method(measurement):
    return scale() * measurement.combiner @ measurement.y

def size(trial, result):
    return abs(result.channel).max()
"""


def here(sweep, folder="out", **options):
    return run_sweep(sweep, folder, jobs=0, progress=False, **options)


def assert_close(results, expected):
    pd.testing.assert_frame_equal(
        *(each.drop(columns="seconds") for each in (results, expected)), rtol=1e-2, check_dtype=False
    )


@pytest.fixture
def write(run, monkeypatch):
    """Writes a module of the user's, as if before a new start of Python."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("own_methods", "own_helper"):
            sys.modules.pop(name, None)

    def write(name, text):
        Path(f"{name}.py").write_text(text)
        sys.path_importer_cache.pop(str(Path.cwd()), None)
        forget()

    write("own_helper", "def scale():\n    return 1")
    write("own_methods", MINE)
    yield write
    forget()


def test_a_crash_or_a_hang_marks_only_its_own_row(tmp_path):
    first = [TINY.scenario_at({}).draw(0, trial).measurement.y[0] for trial in range(3)]

    def unruly(measurement):
        print("to standard output")
        if measurement.y[0] == first[0]:
            os._exit(9)
        return (1e160 if measurement.y[0] == first[1] else 1) * measurement.combiner @ measurement.y

    def stuck(trial, result):
        while trial.measurement.y[0] == first[2] and result.noise_variance > 0:
            os.read(os.pipe()[0], 1)
        return 1

    sweep = TINY.but(trials=3, methods=["crb", unruly, "oracle-ls"], metrics=["rate", stuck], time_limit_s=1)
    rows = run_sweep(sweep, tmp_path, jobs=1, progress=False).set_index(["method", "trial"])
    assert dict(rows["error"][rows["error"] != ""]) == {
        ("unruly", 0): "the worker process exited with status 9",
        ("unruly", 1): "FloatingPointError: the estimate diverged: its NMSE is above 1e+30",
    }
    assert rows["nmse"].notna().sum() == 7
    assert list(rows["stuck"].dropna().index) == [("oracle-ls", 0), ("oracle-ls", 1), ("unruly", 2)]
    assert rows.loc[("oracle-ls", 2), "metric_error"] == "stuck: TimeoutError: stopped after time_limit_s = 1 s"
    assert rows.loc[("oracle-ls", 2), "rate"] > 0


def test_a_method_that_cannot_be_pickled_runs_in_this_process(tmp_path, caplog):
    lock = Lock()

    def locked(measurement):
        with lock:
            return measurement.combiner @ measurement.y

    assert run_sweep(TINY.but(methods=[locked]), tmp_path, progress=False)["nmse"].notna().all()
    assert "runs in this process" in caplog.text
    with pytest.raises(ValueError, match="cannot be sent to a worker"):
        run_sweep(TINY.but(methods=[locked], time_limit_s=5), tmp_path)


def test_channels_of_zeros_are_skipped_and_counted(run, caplog):
    np.savez("h.npz", channel=np.outer([0, 1, 2], np.ones(8)), carrier_hz=28e9)
    sweep = Sweep(scenario="file", trials=5, methods=["ls"], settings={"path": "h.npz", "link": "array", "pilots": 8})
    results = here(sweep)
    assert list(results["trial"]) == [1, 2, 4]
    assert "Skipping 2 of 5 trials" in caplog.text
    assert json.loads(Path("out/sweep.json").read_text())["skipped_trials"] == 2
    with pytest.raises(ValueError, match="all zeros in each"):
        here(sweep.but(trials=1))


@pytest.mark.parametrize(
    ("link", "clean", "stored", "batch_axis"),
    [
        ("array", (3, 8), (3, 1, 8, 1, 1), 0),
        ("array", (3, 8), (1, 3, 8), 0),
        ("array", (3, 8), (1, 3, 1, 8), 1),
        ("array", (8, 3), (1, 8, 3, 1), -1),
        ("array", (3, 8, 2), (3, 1, 8, 1, 1, 1, 2), 0),
        ("ris", (3, 4, 8), (3, 1, 4, 8, 1), 0),
        ("ris", (3, 1, 8), (3, 1, 1, 8, 1), 0),
        ("ris", (4, 8), (4, 8, 1), 0),
    ],
)
def test_axes_of_length_one_change_nothing(tmp_path, link, clean, stored, batch_axis):
    channels = 1j + np.arange(np.prod(clean)).reshape(clean)
    band = {"subcarrier_hz": [28e9, 28.1e9]} if clean[-1] == 2 else {}
    np.savez(tmp_path / "h.npz", channel=channels.reshape(stored), carrier_hz=28e9, **band)
    trial = FileScenario(path=tmp_path / "h.npz", link=link, batch_axis=batch_axis).draw(0, 2)
    expected = channels if clean == (4, 8) else channels.take(2, axis=min(batch_axis, 0))
    np.testing.assert_array_equal(trial.channel, expected)


def test_an_edited_method_or_metric_is_computed_again_and_nothing_is_lost(write, caplog):
    sweep = TINY.but(methods=["own_methods:method", "oracle-ls"], metrics=["own_methods:size"], folder=Path.cwd())
    first, before = here(sweep), Path("out/results.csv").read_text()
    write("own_methods", MINE.replace("):\n", '):\n    "Described."\n') + "import os\ndef other(): pass  # new")
    pd.testing.assert_frame_equal(here(sweep), first)

    write("own_helper", "def scale():\n    return 2")
    second = here(sweep.but(trials=3))
    assert "The code of own_methods:method has changed" in caplog.text
    assert Path("out/results-before-edit-1.csv").read_text() == before
    assert list(second["size"][:4] / first["size"]) == pytest.approx([2, 1, 2, 1])
    assert list(second["seconds"][1:4:2]) == list(first["seconds"][1::2])

    write("own_methods", MINE.replace(".max()", ".max() * 3"))
    assert list(here(sweep.but(trials=3))["size"] / second["size"]) == pytest.approx([3] * 6)


def test_a_function_without_a_source_file_is_judged_by_its_code():
    def defined(text):
        exec(text, names := {"__name__": "notebook"})
        return fingerprint(names["f"])

    text = "K = 1\ndef g(x): return x + K\ndef f(x): return 2 * g(x)"
    assert defined(text) == defined("\n# moved\n" + text + "\nother = 5")
    assert len({defined(text.replace(*edit)) for edit in (("", ""), ("1", "3"), ("+", "-"), ("2", "4"))}) == 4


def test_an_added_metric_fills_the_earlier_rows_even_after_an_interruption(run):
    here(TINY)
    pd.read_csv("out/results.csv", dtype=str).assign(note="mine").to_csv("out/results.csv", index=False)
    calls = []

    def late(trial, result):
        calls.append(trial)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return 7

    with pytest.raises(KeyboardInterrupt):
        here(TINY.but(metrics=[late]))
    assert list(load_results("out")["late"].fillna(0)) == [7, 0]
    results = here(TINY.but(metrics=[late]))
    assert (list(results["late"]), list(results["note"]), len(calls)) == ([7, 7], ["mine"] * 2, 3)
    assert len(pd.read_csv("out/results.csv")) == 2


def resave(separator, decimal, digits):
    def shown(text):
        try:
            return "#NAME?" if text == "-inf" else f"{float(text):.{digits}G}".replace(".", decimal)
        except ValueError:
            return text.upper() if text == "true" else text

    with Path("out/results.csv").open() as stream:
        rows = [[*map(shown, row), ""] for row in csv.reader(stream)]
    with Path("out/results.csv").open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows([rows[0], [""] * len(rows[0]), *rows[1:], []])


@pytest.mark.parametrize("saved", [(",", ".", 15), (";", ",", 15), (",", ",", 9), ("\t", ".", 3)])
def test_a_table_that_a_spreadsheet_saved_is_the_same_table(run, saved):
    vary = {"visible": [1 / 3, 1], "direct_path_db": [-np.inf]}
    expected = here(sweep := TINY.but(vary=vary, methods=[{"use": "oracle-ls", "label": "a; b, 1,5"}]))
    resave(*saved)
    assert_close(load_results("out"), expected)
    assert_close(here(sweep), expected)
    assert list(load_results("out")["visible"]) == [1 / 3, 1 / 3, 1, 1]


def test_a_number_that_can_be_read_in_two_ways_is_refused(run):
    here(TINY.but(settings={"elements": 8}, vary={"pilots": [6]}))
    with Path("out/results.csv").open("a") as stream:
        stream.write('Theirs,"1,024",,0.5\n')
    with pytest.raises(ValueError, match=r"line 4 .* pilots 1,024"):
        load_results("out")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
@pytest.mark.filterwarnings("ignore:flock")
def test_a_file_system_without_flock_still_keeps_a_second_sweep_out(run, monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    def intruder(measurement):
        here(TINY)

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    assert "another sweep is writing" in here(TINY.but(methods=[intruder], trials=1))["error"][0]
    assert len(here(TINY)) == 3


def test_a_list_of_distances_is_an_axis_and_extends_a_folder_of_equal_ended_intervals(run):
    first = here(TINY.but(vary={"range_m": [5, 10]}))
    assert list(first["range_m"]) == [5, 5, 10, 10]
    assert TINY.scenario_at({"range_m": 5}).draw().paths[0].range_m == pytest.approx(5)
    table = Path("out/results.csv")
    table.write_text(table.read_text().replace("ls,5,", "ls,5x5,").replace("ls,10,", "ls,10x10,"))
    record = json.loads(Path("out/sweep.json").read_text())
    added = ("method_code", "metric_code", "skipped_trials")
    Path("out/sweep.json").write_text(json.dumps({name: record[name] for name in record if name not in added}))
    grown = here(TINY.but(vary={"range_m": [[5, 5], 10, 20]}))
    assert list(grown["range_m"]) == [5, 5, 10, 10, 20, 20]
    assert list(grown["seconds"][:4]) == list(first["seconds"])
