"""What each command does. Each imports the slow libraries (Matplotlib, pandas, pydantic) only if it needs them."""

import re
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numba.core import event

from fresnelops.operators.arrays import Array, energy
from fresnelops.solvers import Configuration, Estimate, Measurement, Site, configure, estimate
from fresnelops.solvers.channel.configuration import configure_as_measured
from fresnelops.solvers.channel.methods import Method
from fresnelops.solvers.channel.pilot_design import require_designable
from fresnelops.solvers.channel.progress import note, showing
from fresnelops.solvers.channel.validation import did_you_mean

from .files import sites
from .files.catalogue import MAX_GIGABYTES
from .files.configurations import SETTING_SUFFIXES, save_setting
from .files.next_pilots import save_next_pilots
from .files.options import array_option, named_files
from .files.problems import Problem, load_problems, save_problem, save_stacked
from .files.results import save_result
from .files.writing import ARRAY_SUFFIXES, PICTURE_SUFFIXES, atomic, check_output
from .lookup import resolve_method
from .metrics import holdout, nmse, residual
from .report import describe_batch, describe_estimate, describe_holdout, describe_link, describe_setting, in_decibels
from .together import Relation, estimate_together

_SHARING = {
    None: "",
    "users": ", on all trials together as users of one site",
    "same-user": ", on all trials together as one user's",
    "track": ", tracking one user from each trial to the next",
}


class CompileNotice(event.Listener):
    """Says once why a first run is slow. Loading kernels from the cache raises no such event."""

    said = False

    def on_start(self, event: Any) -> None:
        if not self.said:
            print("Compiling numerical kernels. This takes some seconds, and only the first time.", file=sys.stderr)
        self.said = True

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", CompileNotice())


def demo_command(method_name: str, seed: int, plot: Path) -> None:
    from .pictures import plot_estimate
    from .simulation.links import RisScenario
    from .simulation.references import cramer_rao_bound, oracle_ls

    check_output(plot, PICTURE_SUFFIXES)
    method, scenario = resolve_method(method_name, {}, [Path.cwd()]), RisScenario(gains="equal-power")
    trial = scenario.draw(seed)
    print(describe_link(trial.measurement))
    print(f"Simulated: {scenario.paths} x {scenario.bs_paths} paths of equal mean power, SNR {scenario.snr_db:g} dB\n")
    result, history = _estimate_with_history(trial.measurement, method, trial.channel)
    start = perf_counter()
    estimate(trial.measurement, method)  # again, to time it without start-up
    seconds = perf_counter() - start
    print(*describe_estimate(trial.measurement, result), sep="\n")
    error, oracle = (in_decibels(nmse(each.channel, trial.channel)) for each in (result, oracle_ls(trial)))
    print(f"\nNMSE of {method_name}: {error}, in {1e3 * seconds:.0f} ms")
    print(f"NMSE of Oracle LS, which is told the paths: {oracle}")
    print(f"Cramér-Rao bound on the mean: {in_decibels(cramer_rao_bound(trial))}")
    title = f"{method_name}: NMSE {error} (Oracle LS {oracle})"
    chosen = configure(result)
    plot_estimate(plot, trial.measurement, result, history=history, true_paths=trial.paths, setting=chosen, title=title)
    print(f"Wrote {plot}")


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
    given = _assignments(values)
    inputs = (path, prior or path, *named_files([*_assignments(options).values(), *given.values()], [Path.cwd()]))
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
    method = resolve_method(method_name, _assignments(options), [Path.cwd()])
    problems = load_problems(
        path,
        batch_axis=batch_axis,
        names=_assignments(names, as_text=True),
        values=given,
        max_gigabytes=max_gigabytes,
    )
    first, site = problems[0], sites.load_site(prior) if prior else None
    if next_pilots:
        require_designable(first.measurement)
    with showing(path.name):
        history: dict[str, list[float]] = {}
        if relation:
            joint = estimate_together([problem.measurement for problem in problems], relation)
            results, site = joint.estimates, joint.site
        else:
            result, history = _estimate_with_history(
                first.measurement, method, first.truth, wanted=plot is not None, prior=site
            )
            results = [result]
            for number, problem in enumerate(problems[1:], 2):
                note(f"trial {number} of {len(problems)}")
                results.append(estimate(problem.measurement, method, prior=site))
        result, checks = results[0], []
        for number, problem in enumerate(problems if check else (), 1):
            note(f"holdout {number} of {len(problems)}")
            checks.append(holdout(problem.measurement, method))
    errors = [nmse(each.channel, truth) for each, truth in zip(results, _truths(problems), strict=False)]
    # A picture of a cascade shows the setting of its first trial, even where none is written.
    configured = results if setting else results[: bool(plot and first.measurement.link == "ris")]
    chosen = [_configured(first.measurement, each, setting_bits) for each in configured]

    figures = {"nmse": errors, "holdout_error": [each.prediction_error for each in checks]}
    extra = {name: values[0] if batch_axis is None else values for name, values in figures.items() if values}
    with ExitStack() as written:  # each file appears only if all can
        if plot:
            from .pictures import plot_estimate

            title = f"{method_name} on {path.name}" + ", trial 0" * (batch_axis is not None)
            title += f": NMSE {in_decibels(errors[0])}" if errors else ""
            picture, shown = written.enter_context(atomic(plot)), chosen[0] if chosen else None
            plot_estimate(picture, first.measurement, result, history=history, setting=shown, title=title)
        if setting:
            save_setting(written.enter_context(atomic(setting)), chosen[0] if batch_axis is None else chosen)
        if save_site and site:
            sites.save_site(written.enter_context(atomic(save_site)), site)
        if next_pilots:
            pairs = zip((problem.measurement for problem in problems), results, strict=True)
            save_next_pilots(written.enter_context(atomic(next_pilots)), list(pairs), next_count, next_bits, batch_axis)
        if out:
            saved = result if batch_axis is None else results
            save_result(out, saved, batch_axis=batch_axis or 0, method=method_name, **extra)

    for theirs, ours in first.near_misses.items():
        print(f"note: {theirs} was ignored; if it is {ours}, add --map {ours}={theirs}", file=sys.stderr)
    sharing = f", at the site {prior}" if prior else _SHARING[relation]
    print(f"{describe_link(first.measurement)}\nMethod: {method_name}{sharing}\n")
    if batch_axis is None:
        print(*describe_estimate(first.measurement, result), *map(describe_holdout, checks), sep="\n")
    else:
        print(*describe_batch(first.measurement, results, errors, checks), sep="\n")
    if errors:
        print(f"{'NMSE' if batch_axis is None else 'Mean NMSE'} against truth: {in_decibels(float(np.mean(errors)))}")
    if setting:
        print(describe_setting(chosen))
    if targets := [str(target) for target in outputs.values() if target]:
        print("Wrote", " and ".join(targets))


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
        raise ValueError("--together and --prior are both given; learn from the trials, or from the saved site")
    if relation and batch_axis is None:
        raise ValueError("--together needs stacked trials; say along which axis of y with --batch-axis")
    if relation and not plain:
        raise ValueError("--together runs gridless as it is; leave out --method and --option")
    if holdout and (relation or prior):
        raise ValueError("--holdout checks a method on one trial alone; leave it out with --together or --prior")


def _configured(measurement: Measurement, result: Estimate, bits: int | None) -> Configuration:
    return configure_as_measured(measurement, result) if bits is None else configure(result, bits)


def simulate_command(source: str, out: Path, seed: int | None, trial: int, values: list[str]) -> None:
    from .sweeps.description import SCENARIOS, load_sweep, shipped_sweeps

    names, settings, picked = [*SCENARIOS, *shipped_sweeps()], _assignments(values), {}
    if source in SCENARIOS:
        scenario, seed = SCENARIOS[source](**settings), seed or 0
    elif source in names or Path(source).is_file() or Path(source).suffix:
        sweep = load_sweep(source)
        picked = {name: value for name, value in sweep.points()[0].items() if name not in settings}
        scenario, seed = sweep.scenario_at(picked | settings), sweep.seed if seed is None else seed
    else:
        raise ValueError(f"no scenario, shipped sweep or file is named {source!r}; {did_you_mean(source, names)}")
    check_output(out, ARRAY_SUFFIXES, inputs=(Path(source), getattr(scenario, "path", Path(source))))
    group = scenario.draw_group(seed, trial)
    if scenario.relation:
        save_stacked(out, [each.measurement for each in group], [each.channel for each in group])
    else:
        save_problem(out, group[0].measurement, group[0].channel)
    print(describe_link(group[0].measurement))
    if scenario.relation:
        print(
            f"{len(group)} measurements are stacked; estimate them with --batch-axis 0 --together {scenario.relation}"
        )
    for name, value in picked.items():
        print(f"The sweep varies {name}, and this is its first value, {value}; --set {name}=VALUE picks another.")
    print(f"Wrote trial {trial} of seed {seed} to {out}")


def sweep_command(source: str, folder: Path, trials: int | None, **running: Any) -> None:
    from .sweeps.description import load_sweep
    from .sweeps.running import run_sweep

    sweep = load_sweep(source)
    try:
        run_sweep(sweep if trials is None else sweep.but(trials=trials), folder, **running)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Finished trials are saved, and the same command resumes.")
        raise
    plot_command(folder, "nmse")


def plot_command(folder: Path, metric: str) -> None:
    from .sweeps.plots import plot_sweep
    from .sweeps.summary import describe_summary

    print(*describe_summary(plot_sweep(folder, metric)), sep="\n")
    print(f"The results, the summary and the plots are in {folder}")


def _truths(problems: list[Problem]) -> list[Array]:
    return [problem.truth for problem in problems if problem.truth is not None]


def _estimate_with_history(
    measurement: Measurement, method: Method, truth: Array | None, *, wanted: bool = True, prior: Site | None = None
) -> tuple[Estimate, dict[str, list[float]]]:
    history: dict[str, list[float]] = defaultdict(list)

    def record(step: Estimate) -> None:
        left = residual(measurement, step)
        if step.direct_path is not None:  # under states that change over the band, a step's own is not yet in y's units
            left -= left.mean(axis=2, keepdims=True)
        history["Residual of y"].append(energy(left) / (energy(measurement.observations) or 1))
        if truth is not None:
            history["NMSE"].append(nmse(step.channel, truth))

    return estimate(measurement, method, prior=prior, callback=record if wanted else None), history


def _assignments(given: list[str], *, as_text: bool = False) -> dict[str, Any]:
    """NAME=VALUE arguments. A value is a number, true or false, a list such as 16x16 or 1,-0.8+0.2j, or text."""
    values = {}
    for assignment in given:
        if not (parts := re.fullmatch(r"\s*([^=]+?)\s*=\s*(.+?)\s*", assignment)):
            raise ValueError(f"{assignment!r} is not of the form NAME=VALUE")
        values[parts[1]] = parts[2] if as_text else _parsed(parts[2])
    return values


def _parsed(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        parts = [complex(part) for part in re.split(r"\s*[,x]\s*|\s+", text.strip("[]() "))]
    except ValueError:
        return text.strip("'\"")
    if any(part.imag for part in parts):
        return parts
    numbers = [int(part.real) if part.real.is_integer() and abs(part) < 2**53 else part.real for part in parts]
    return numbers[0] if len(numbers) == 1 else numbers
