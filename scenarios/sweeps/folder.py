"""A sweep's folder: which rows it has, which must be computed again, and saving new ones as they come."""

import json
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock, SoftFileLock, Timeout

from ..files.writing import FORMAT_VERSION, atomic, require_known_format
from .columns import BUILT_IN_METRICS, OUTCOMES, metric_columns, metric_name
from .description import Sweep
from .record import Record, edited, extended, record_of
from .scores import Row
from .table import TextRow, as_lines, cell, read_table, write_table

RECORD, RESULTS = "sweep.json", "results.csv"

_log = logging.getLogger(__name__)

Key: TypeAlias = tuple[str, ...]


def row_key(row: Row, varied: Iterable[str]) -> Key:
    """What identifies a row: its point, its trial and its method."""
    return (*(cell(row.get(name)) for name in (*varied, "trial")), row["method"])


def read_record(folder: Path) -> Record:
    path = folder / RECORD
    if not path.is_file():
        raise ValueError(f"{folder} has no {RECORD}, so it is not a sweep's folder; give the one from sweep --out")
    try:
        record = json.loads(path.read_text("utf-8-sig"))
        stated = record["format_version"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is damaged, or no sweep wrote it; restore it, or use another folder") from None
    require_known_format(stated, path)
    return record


def read_results(folder: Path, record: Record) -> tuple[list[str], list[TextRow]]:
    """The columns and rows of `results.csv`. A row that was computed again for a further metric appears once."""
    metrics = [*record.get("metric_code", ()), *BUILT_IN_METRICS.values()]
    columns, rows = read_table(folder / RESULTS, record["vary"], record["methods"], metrics)
    if "metrics" not in columns:
        return columns, rows
    merged: list[TextRow] = []
    latest: dict[Key, TextRow] = {}
    for row in rows:
        earlier = latest.get(key := row_key(row, record["vary"]))
        if earlier is None or _evaluated(row) <= _evaluated(earlier):
            latest[key] = row
            merged.append(row)
            continue
        # If the second run failed, the figures of the first one are kept.
        new = {"metric_error": row["error"]} if row.get("error") else {name: row[name] for name in row if row[name]}
        earlier |= new | {"metrics": _listed(_evaluated(earlier) | _evaluated(row))}
    return columns, merged


@contextmanager
def opened(
    folder: Path, sweep: Sweep, *, retry_failed: bool, skipped: int
) -> Iterator[tuple[set[Key], Callable[[list[Row]], None]]]:
    """The keys of the folder's complete rows, and a function that adds rows. At the end the rows are sorted."""
    old = record = record_of(sweep, skipped)
    _make(folder)
    with _locked(folder):
        if (folder / RECORD).exists():
            old = read_record(folder)
            record = extended(old, record, folder)
        columns, rows = read_results(folder, record) if (folder / RESULTS).exists() else ([], [])
        own = ["method", *sweep.vary, "trial", *OUTCOMES, *metric_columns(sweep.metrics)]
        own += ["nmse_by_iteration"] * sweep.convergence
        # The version comes last, which is how a row that was cut short is recognised.
        columns = [*(name for name in dict.fromkeys([*columns, *own]) if name != "format_version"), "format_version"]
        rows = _without_edited(folder, rows, edited(old, record, "method_code"), edited(old, record, "metric_code"))
        if retry_failed:
            rows = _without_failures(rows, sweep)
        if (folder / RESULTS).exists():  # before the record, which would vouch for the rows of edited code
            write_table(folder / RESULTS, columns, rows)
        with atomic(folder / RECORD) as temporary:
            temporary.write_text(json.dumps(record, indent=2) + "\n", "utf-8")
        if not (folder / RESULTS).exists():
            write_table(folder / RESULTS, columns, rows)

        common = {"metrics": _listed(map(metric_name, sweep.metrics)), "format_version": str(FORMAT_VERSION)}

        def add(new: list[Row]) -> None:
            texts = [{name: cell(value) for name, value in row.items()} | {"method": row["method"]} for row in new]
            with (folder / RESULTS).open("a", encoding="utf-8", newline="") as stream:
                stream.write(as_lines(columns, (row | common for row in texts)))

        yield _complete(rows, sweep), add
        columns, rows = read_results(folder, record)
        write_table(folder / RESULTS, columns, sorted(rows, key=_order(sweep, record)))


def _make(folder: Path) -> None:
    if folder.exists() and not (folder / RECORD).exists():
        if not folder.is_dir():
            raise ValueError(f"{folder} is a file; give a folder for the results")
        for theirs in (*folder.glob("*.csv"), *folder.glob("*.png"), *folder.glob("*.pdf")):
            if theirs.stem in ("results", "summary", "nmse", "convergence"):
                raise ValueError(f"{folder} has a {theirs.name} that no sweep wrote; use another folder")
    folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        try:
            lock = FileLock(folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise
        except (OSError, NotImplementedError):  # no flock, as on some cluster file systems
            lock = SoftFileLock(folder / ".running").acquire(blocking=False)
    except Timeout as busy:
        raise ValueError(
            f"another sweep is writing to {folder}; wait for it, or delete {busy.lock_file} if none is running"
        ) from None
    with lock:
        yield


def _evaluated(row: TextRow) -> set[str]:
    return set(row.get("metrics", "").split())


def _listed(metrics: Iterable[str]) -> str:
    return " ".join(sorted(metrics))


def _without_edited(folder: Path, rows: list[TextRow], methods: set[str], metrics: set[str]) -> list[TextRow]:
    """Without the rows of edited methods and the values of edited metrics, which are kept in a copy of the table."""
    stale = {row["method"] for row in rows if row["method"] in methods}
    stale |= {name for name in metrics if any(name in _evaluated(row) for row in rows)}
    if not stale:
        return rows
    copy = next(path for number in count(1) if not (path := folder / f"results-before-edit-{number}.csv").exists())
    shutil.copyfile(folder / RESULTS, copy)
    _log.warning(
        f"The code of {', '.join(sorted(stale))} has changed since the last run, so those results are computed again. "
        f"The earlier ones are kept in {copy}."
    )
    kept = [row for row in rows if row["method"] not in methods]
    return [_forgetting(row, metrics) if metrics & _evaluated(row) else row for row in kept]


def _forgetting(row: TextRow, metrics: set[str]) -> TextRow:
    causes = [cause for cause in row.get("metric_error", "").split(" | ") if cause.partition(":")[0] not in metrics]
    remaining = _listed(_evaluated(row) - metrics)
    return row | dict.fromkeys(metrics, "") | {"metrics": remaining, "metric_error": " | ".join(causes)}


def _without_failures(rows: list[TextRow], sweep: Sweep) -> list[TextRow]:
    """Without the failures that this sweep will run again."""
    names, kept = {entry.name for entry in sweep.methods}, []
    for row in rows:
        if row["method"] not in names or _trial(row) >= sweep.trials:
            kept.append(row)
        elif not row.get("error"):
            kept.append(row | {"metrics": "", "metric_error": ""} if row.get("metric_error") and sweep.metrics else row)
    return kept


def _complete(rows: list[TextRow], sweep: Sweep) -> set[Key]:
    """Estimates are not stored, so a row that lacks a metric is incomplete and its method runs again."""
    metrics, names = set(map(metric_name, sweep.metrics)), {entry.name for entry in sweep.methods}
    complete = {row_key(row, sweep.vary) for row in rows if row.get("error") or metrics <= _evaluated(row)}
    own = (row for row in rows if row["method"] in names and _trial(row) < sweep.trials)
    if lacking := sum(row_key(row, sweep.vary) not in complete for row in own):
        _log.warning(f"{lacking} rows lack a metric, so their estimates are computed again.")
    return complete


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
