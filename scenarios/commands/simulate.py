"""`fresnelops simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fresnelops.solvers.channel.progress import showing
from fresnelops.solvers.channel.validation import did_you_mean

from ..files.catalogue import MAX_GIGABYTES
from ..files.problems import save_problem
from ..files.writing import ARRAY_SUFFIXES, check_output
from ..report import counted, describe_link
from .assignments import assignments

if TYPE_CHECKING:
    from ..simulation.scenario import Scenario


def simulate_command(
    source: str, out: Path, seed: int | None, trial: int, trials: int | None, values: list[str]
) -> None:
    if trials is not None and trials < 1:
        raise ValueError(f"--trials is {trials}; give at least 1")
    scenario, default_seed, first_values = _scenario(source, assignments(values))
    seed = default_seed if seed is None else seed
    check_output(out, ARRAY_SUFFIXES, inputs=(Path(source), getattr(scenario, "path", Path(source))))
    if trials is None and not scenario.relation:
        drawn = scenario.draw(seed, trial)
        save_problem(out, drawn.measurement, drawn.channel)
        print(describe_link(drawn.measurement))
    else:
        _write_stacked(out, scenario, seed, range(trial, trial + (trials or 1)))
    for name, value in first_values.items():
        print(f"The sweep varies {name}, and this is its first value, {value}; --set {name}=VALUE picks another.")
    which = f"trials {trial} to {trial + trials - 1}" if trials and trials > 1 else f"trial {trial}"
    print(f"Wrote {which} of seed {seed} to {out}")


def _scenario(source: str, settings: dict[str, Any]) -> tuple["Scenario", int, dict[str, Any]]:
    """The scenario, its default seed, and the varied settings of a sweep that took their first value."""
    from ..sweeps.description import SCENARIOS, load_sweep, shipped_sweeps

    if source in SCENARIOS:
        return SCENARIOS[source](**settings), 0, {}
    names = [*SCENARIOS, *shipped_sweeps()]
    if not (source in names or Path(source).is_file() or Path(source).suffix):
        raise ValueError(f"no scenario, shipped sweep or file is named {source!r}; {did_you_mean(source, names)}")
    sweep = load_sweep(source)
    first_values = {name: value for name, value in sweep.points()[0].items() if name not in settings}
    return sweep.scenario_at(first_values | settings), sweep.seed, first_values


def _write_stacked(out: Path, scenario: "Scenario", seed: int, trials: range) -> None:
    from ..training_sets import save_trials

    with showing("simulate"):
        saved = save_trials(out, scenario, seed, trials)
    flags = "--batch-axis 0" + f" --together {scenario.relation}" * bool(scenario.relation and len(trials) == 1)
    if (gigabytes := saved.size_bytes / 1e9) > MAX_GIGABYTES:
        flags += f" --max-gigabytes {int(gigabytes) + 1}"
    print(describe_link(saved.first))
    print(f"The file has {counted(saved.measurements, 'measurement')} along its first axis. Estimate with {flags}")
    if saved.skipped_trials:
        print(f"{saved.skipped_trials} of {len(trials)} trials skipped, because their channel is all zeros.")
    if scenario.relation and len(trials) > 1:
        print("The measurements of one trial are consecutive, and the variable trial gives the trial of each.")
