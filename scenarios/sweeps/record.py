"""`sweep.json`: the record of the settings, methods and code behind a folder's results."""

import json
import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

from fresnelops.solvers import METHODS

from ..files.options import with_contents
from ..files.writing import FORMAT_VERSION
from ..fingerprints import fingerprint
from ..simulation.hardware import Hardware
from .columns import metric_name
from .description import Entry, Sweep

Record: TypeAlias = dict[str, Any]


def record_of(sweep: Sweep, skipped: int) -> Record:
    folders = (sweep.folder, Path.cwd())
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
        "method_code": {entry.name: fingerprint([entry.use, entry.options], folders) for entry in sweep.methods},
        "metric_code": {metric_name(metric): fingerprint(metric, folders) for metric in sweep.metrics},
        "skipped_trials": skipped,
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


def extended(old: Record, new: Record, folder: Path) -> Record:
    """The record of both sweeps, if the new one only adds methods, metrics, trials or values."""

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
        **{part: old.get(part, {}) | new[part] for part in ("method_code", "metric_code")},
        "skipped_trials": max(old.get("skipped_trials", 0), new["skipped_trials"]),
        "versions": _distinct(old["versions"] + new["versions"]),
    }


def edited(old: Record, new: Record, part: str) -> set[str]:
    """The names of the "method_code" or "metric_code" that differ. What the old record lacks counts as unchanged."""
    return {name for name, code in new[part].items() if old.get(part, {}).get(name, code) != code}
