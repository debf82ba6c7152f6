"""A sweep's folder: the record of what it holds, and results that are saved as they come."""

import json
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock, Timeout

from fresnelops.solvers import METHODS

from ..files.options import with_contents
from ..files.writing import FORMAT_VERSION, atomic, require_known_format
from ..simulation.hardware import Hardware
from .columns import OUTCOMES, metric_columns
from .description import Entry, Sweep
from .scores import Row
from .table import TextRow, as_lines, cell, read_table, write_table

RECORD, RESULTS = "sweep.json", "results.csv"

Record: TypeAlias = dict[str, Any]
Key: TypeAlias = tuple[str, ...]


def row_key(row: Row, varied: Iterable[str]) -> Key:
    """What makes a row the only one of its kind: its point, its trial and its method."""
    return (*(cell(row.get(name)) for name in (*varied, "trial")), row["method"])


def read_record(folder: Path) -> Record:
    path = folder / RECORD
    if not path.is_file():
        raise ValueError(f"{folder} has no {RECORD}, so it is not a sweep's folder; give the one from sweep --out")
    try:
        record = json.loads(path.read_text("utf-8-sig"))
        stated = record["format_version"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is damaged or not ours; restore it, or use another folder") from None
    require_known_format(stated, path)
    return record


def read_results(folder: Path, record: Record) -> tuple[list[str], list[TextRow]]:
    return read_table(folder / RESULTS, list(record["vary"]), record["methods"])


@contextmanager
def opened(folder: Path, sweep: Sweep, *, retry_failed: bool) -> Iterator[tuple[set[Key], Callable[[list[Row]], None]]]:
    """The keys of the rows that the folder has, and a function that adds rows. At the end they are put in order."""
    record = _record(sweep)
    if folder.exists() and not (folder / RECORD).exists():
        if not folder.is_dir():
            raise ValueError(f"{folder} is a file; give a folder for the results")
        for theirs in (*folder.glob("*.csv"), *folder.glob("*.png"), *folder.glob("*.pdf")):
            if theirs.stem in ("results", "summary", "nmse", "convergence"):
                raise ValueError(f"{folder} has a {theirs.name} that no sweep wrote; use another folder")
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        if (folder / RECORD).exists():
            record = _extended(read_record(folder), record, folder)
        columns, rows = read_results(folder, record) if (folder / RESULTS).exists() else ([], [])
        own = ["method", *sweep.vary, "trial", *OUTCOMES, *metric_columns(sweep.metrics)]
        own += ["nmse_by_iteration"] * sweep.convergence
        # The version comes last, which is how a row that was cut short is recognised.
        columns = [*(name for name in dict.fromkeys([*columns, *own]) if name != "format_version"), "format_version"]
        if retry_failed:
            names = {entry.name for entry in sweep.methods}
            again = [row.get("error") and row["method"] in names and _trial(row) < sweep.trials for row in rows]
            rows = [row for row, retried in zip(rows, again, strict=True) if not retried]
        with atomic(folder / RECORD) as temporary:
            temporary.write_text(json.dumps(record, indent=2) + "\n", "utf-8")
        write_table(folder / RESULTS, columns, rows)

        def add(new: list[Row]) -> None:
            texts = [{name: cell(value) for name, value in row.items()} | {"method": row["method"]} for row in new]
            with (folder / RESULTS).open("a", encoding="utf-8", newline="") as stream:
                stream.write(as_lines(columns, (row | {"format_version": str(FORMAT_VERSION)} for row in texts)))

        yield {row_key(row, sweep.vary) for row in rows}, add
        columns, rows = read_results(folder, record)
        write_table(folder / RESULTS, columns, sorted(rows, key=_order(sweep, record)))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(f"another sweep is writing to {folder}; wait for it, or use another folder") from None
    with lock:
        yield


def _trial(row: TextRow) -> float:
    return float(row.get("trial") or "inf")


def _order(sweep: Sweep, record: Record) -> Callable[[TextRow], tuple[float, ...]]:
    """By point, trial and method, with users' own rows last."""
    points = {tuple(map(cell, point.values())): rank for rank, point in enumerate(sweep.points())}
    methods = {name: rank for rank, name in enumerate(record["methods"])}

    def position(row: TextRow) -> tuple[float, ...]:
        if row["method"] not in methods:
            return (len(points) + 1,)
        return points.get(tuple(row[name] for name in sweep.vary), len(points)), _trial(row), methods[row["method"]]

    return position


def _record(sweep: Sweep) -> Record:
    scenarios = [sweep.scenario_at(point) for point in sweep.points()]
    identities = [scenario.identity() for scenario in scenarios]
    # Ideal hardware is not recorded, so folders that know nothing of it can be resumed.
    ideal = {name for name, value in Hardware() if identities[0][name] == value}
    versions = {name: version(name) for name in ("fresnelops", "numpy", "scipy", "numba")}
    record = {
        "format_version": FORMAT_VERSION,
        "title": sweep.title,
        "scenario": type(scenarios[0]).__name__,
        "seed": sweep.seed,
        "trials": sweep.trials,
        "convergence": sweep.convergence,
        "settings": {name: value for name, value in identities[0].items() if name not in {*sweep.vary, *ideal}},
        "vary": {name: _distinct(identity[name] for identity in identities) for name in sweep.vary},
        "methods": {
            entry.name: {"use": entry.use, "options": _options(entry, sweep)} | ({"alone": True} if entry.alone else {})
            for entry in sweep.methods
        },
        "versions": [versions | {"python": platform.python_version(), "machine": platform.machine()}],
    }
    return json.loads(json.dumps(record, default=_described))


def _options(entry: Entry, sweep: Sweep) -> dict[str, Any]:
    """With the contents of any file that a built-in method reads."""
    if not (isinstance(entry.use, str) and entry.use in METHODS):
        return entry.options
    return {name: with_contents(value, (sweep.folder, Path.cwd())) for name, value in entry.options.items()}


def _described(value: Any) -> str:
    """An object as text that is the same in the next process."""
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    return re.sub(r" at 0x\w+", "", repr(value))


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({json.dumps(value): value for value in values}.values())


def _extended(old: Record, new: Record, folder: Path) -> Record:
    """The record of both sweeps, if the new one only adds methods, trials or values."""

    def fixed(record: Record) -> Record:
        return {
            "fresnelops version": record["versions"][0]["fresnelops"],
            **{name: record[name] for name in ("scenario", "seed", "convergence")},
            "varied settings": sorted(record["vary"]),
            **record["settings"],
            **{f"method {name!r}": record["methods"][name] for name in old["methods"] if name in new["methods"]},
        }

    before, now = fixed(old), fixed(new)
    clashes = [(name, before.get(name), now.get(name)) for name in before | now if before.get(name) != now.get(name)]
    for name, values in old["vary"].items():
        if any(value not in new["vary"].get(name, values) for value in values):
            clashes.append((name, values, new["vary"][name]))
    for name, theirs, ours in clashes:
        raise ValueError(
            f"{folder} holds results of other settings ({name}: {theirs} there, {ours} here); use another folder"
        )
    return new | {
        "trials": max(old["trials"], new["trials"]),
        "methods": {**new["methods"], **old["methods"]},
        "versions": _distinct(old["versions"] + new["versions"]),
    }
