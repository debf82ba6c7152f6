"""`fresnelops estimate`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from math import isnan
from pathlib import Path
from statistics import fmean
from typing import Any

from fresnelops.solvers import Configuration, Estimate, Measurement, configure
from fresnelops.solvers.channel.configuration import configure_as_measured
from fresnelops.solvers.channel.pilot_design import require_designable
from fresnelops.solvers.channel.progress import showing

from ..files import sites
from ..files.catalogue import MAX_GIGABYTES
from ..files.configurations import SETTING_SUFFIXES, save_setting
from ..files.next_pilots import save_next_pilots
from ..files.options import array_option, named_files
from ..files.problems import load_problems
from ..files.results import save_result
from ..files.writing import ARRAY_SUFFIXES, PICTURE_SUFFIXES, atomic, check_output
from ..lookup import resolve_method
from ..metrics import Holdout
from ..report import (
    describe_batch,
    describe_estimate,
    describe_holdout,
    describe_link,
    describe_setting,
    describe_skipped,
    in_decibels,
)
from ..together import Relation
from .assignments import assignments
from .batch import Batch

_SHARING = {
    None: "",
    "users": ", on all trials jointly, as users of one site",
    "same-user": ", on all trials jointly, as measurements of one user",
    "track": ", tracking one user from each trial to the next",
}


def estimate_command(
    path: Path,
    method_name: str,
    *,
    options: list[str],
    names: list[str],
    values: list[str],
    out: Path | None,
    plot: Path | None,
    setting: Path | None,
    setting_bits: int | None,
    check: bool,
    batch_axis: int | None,
    relation: Relation | None,
    save_site: Path | None,
    prior: Path | None,
    next_pilots: Path | None,
    next_count: int | None,
    next_bits: int | None,
    max_gigabytes: float = MAX_GIGABYTES,
) -> None:
    given = assignments(values)
    inputs = (path, prior or path, *named_files([*assignments(options).values(), *given.values()], [Path.cwd()]))
    outputs = {
        "--out": out,
        "--plot": plot,
        "--setting": setting,
        "--save-site": save_site,
        "--next-pilots": next_pilots,
    }
    _check_outputs(outputs, inputs)
    _check_bits("--setting-bits", setting_bits, "--setting", setting)
    _check_bits("--next-bits", next_bits, "--next-pilots", next_pilots)
    _check_count(next_count, next_pilots)
    _check_sharing(relation, prior, save_site, batch_axis, check, plain=method_name == "gridless" and not options)
    given |= {
        name: array_option(name, value, [Path.cwd()]) for name, value in given.items() if named_files([value], [])
    }
    method = resolve_method(method_name, assignments(options), [Path.cwd()])
    problems = load_problems(
        path,
        batch_axis=batch_axis,
        names=assignments(names, as_text=True),
        values=given,
        max_gigabytes=max_gigabytes,
    )
    batch = Batch(problems, stacked=batch_axis is not None)
    if not batch.kept:
        raise ValueError(f"y is all zeros in every trial of {path}, so there is nothing to estimate; check the file")
    site, pictured = sites.load_site(prior) if prior else None, batch.kept[0]
    measurement = problems[pictured].measurement
    if next_pilots:
        require_designable(measurement)
    with showing(path.name):
        history: dict[str, list[float]] = {}
        if relation:
            results, site = batch.estimate_together(relation)
        else:
            results, history = batch.estimate_each(method, site, record_history=plot is not None)
        checks = batch.holdouts(method) if check else []
    errors = batch.errors(results)
    chosen = [_configured(measurement, each, setting_bits) for each in results] if setting else []

    figures: dict[str, Sequence[float]] = {
        "nmse": errors,
        "holdout_error": [each.prediction_error for each in checks],
        "skipped": batch.mask,
    }
    extra: dict[str, Any] = {name: values if batch.stacked else values[0] for name, values in figures.items() if values}
    with ExitStack() as written:  # each file appears only if all can
        if plot:
            from ..pictures import plot_estimate

            title = f"{method_name} on {path.name}" + f", trial {pictured}" * batch.stacked
            title += f": NMSE {in_decibels(errors[pictured])}" if errors else ""
            shown = chosen[pictured] if chosen else None
            if not shown and measurement.link == "ris":  # a cascade's picture has a setting even if none is written
                shown = _configured(measurement, results[pictured], setting_bits)
            picture = written.enter_context(atomic(plot))
            plot_estimate(picture, measurement, results[pictured], history=history, setting=shown, title=title)
        if setting:
            save_setting(written.enter_context(atomic(setting)), chosen if batch.stacked else chosen[0])
        if save_site and site:
            sites.save_site(written.enter_context(atomic(save_site)), site)
        if next_pilots:
            pairs = zip((problem.measurement for problem in problems), results, strict=True)
            save_next_pilots(written.enter_context(atomic(next_pilots)), list(pairs), next_count, next_bits, batch_axis)
        if out:
            saved = results if batch.stacked else results[0]
            save_result(out, saved, batch_axis=batch_axis or 0, method=method_name, **extra)

    for theirs, ours in problems[0].near_misses.items():
        print(f"note: {theirs} was ignored; if it is {ours}, add --map {ours}={theirs}", file=sys.stderr)
    sharing = f", at the site {prior}" if prior else _SHARING[relation]
    print(f"{describe_link(measurement)}\nMethod: {method_name}{sharing}\n")
    _print_estimates(batch, results, errors, checks)
    if setting:
        print(describe_setting([chosen[trial] for trial in batch.kept]))
    if targets := [str(target) for target in outputs.values() if target]:
        print("Wrote", " and ".join(targets))


def _print_estimates(batch: Batch, results: list[Estimate], errors: list[float], checks: list[Holdout]) -> None:
    measurement = batch.problems[0].measurement
    if not batch.stacked:
        print(*describe_estimate(measurement, results[0]), *map(describe_holdout, checks), sep="\n")
        if errors:
            print(f"NMSE against truth: {in_decibels(errors[0])}" + ", since truth is all zeros" * isnan(errors[0]))
        return
    print(*describe_batch(measurement, results, errors, checks, batch.skipped), sep="\n")
    unscored = [trial for trial in batch.kept if errors and isnan(errors[trial])]
    for line in describe_skipped(len(results), batch.skipped, unscored):
        print(line)
    if scored := [error for error in errors if not isnan(error)]:
        print(f"Mean NMSE against truth: {in_decibels(fmean(scored))}")


def _check_outputs(outputs: dict[str, Path | None], inputs: tuple[Path, ...]) -> None:
    flags: dict[Path, str] = {}
    for flag, target in outputs.items():
        if target:
            check_output(
                target, {"--plot": PICTURE_SUFFIXES, "--setting": SETTING_SUFFIXES}.get(flag, ARRAY_SUFFIXES), inputs
            )
            if (other := flags.setdefault(target.resolve(), flag)) != flag:
                raise ValueError(f"{other} and {flag} are both {target}; give each a file of its own")


def _check_bits(flag: str, bits: int | None, file_flag: str, file: Path | None) -> None:
    if bits is not None and not file:
        raise ValueError(f"{flag} is given without {file_flag}; name the file to write")
    if bits is not None and bits not in range(17):
        raise ValueError(f"{flag} is {bits}; give from 1 to 16, or 0 for continuous phases")


def _check_count(count: int | None, file: Path | None) -> None:
    if count is not None and not file:
        raise ValueError("--next-count is given without --next-pilots; name the file to write")
    if count is not None and count < 1:
        raise ValueError(f"--next-count is {count}; give at least 1")


def _check_sharing(
    relation: Relation | None,
    prior: Path | None,
    save_site: Path | None,
    batch_axis: int | None,
    holdout: bool,
    plain: bool,
) -> None:
    """`plain` says that the method is the default one, without options."""
    if save_site and relation != "users":
        raise ValueError("--save-site writes what several users share; add --together users")
    if relation and prior:
        raise ValueError(
            "--together and --prior are both given; keep --together to estimate from these trials alone, "
            "or --prior to use the saved site"
        )
    if relation and batch_axis is None:
        raise ValueError("--together needs stacked trials; say along which axis of y with --batch-axis")
    if relation and not plain:
        raise ValueError("--together runs only gridless with its default options; leave out --method and --option")
    if holdout and (relation or prior):
        raise ValueError("--holdout checks a method on one trial alone; leave it out with --together or --prior")


def _configured(measurement: Measurement, result: Estimate, bits: int | None) -> Configuration:
    return configure_as_measured(measurement, result) if bits is None else configure(result, bits)
