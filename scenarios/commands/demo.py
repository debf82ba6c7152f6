"""`fresnelops demo`."""

from pathlib import Path
from time import perf_counter

from fresnelops.solvers import configure, estimate

from ..files.writing import PICTURE_SUFFIXES, check_output
from ..lookup import resolve_method
from ..metrics import nmse
from ..report import describe_estimate, describe_link, in_decibels
from .history import estimate_with_history


def demo_command(method_name: str, seed: int, plot: Path) -> None:
    from ..pictures import plot_estimate
    from ..simulation.links import RisScenario
    from ..simulation.references import cramer_rao_bound, oracle_ls

    check_output(plot, PICTURE_SUFFIXES)
    method, scenario = resolve_method(method_name, {}, [Path.cwd()]), RisScenario(gains="equal-power")
    trial = scenario.draw(seed)
    print(describe_link(trial.measurement))
    print(f"Simulated: {scenario.paths} x {scenario.bs_paths} paths of equal mean power, SNR {scenario.snr_db:g} dB\n")
    result, history = estimate_with_history(trial.measurement, method, trial.channel)
    start = perf_counter()
    estimate(trial.measurement, method)  # again, to time it without start-up
    seconds = perf_counter() - start
    print(*describe_estimate(trial.measurement, result), sep="\n")
    error, oracle = (in_decibels(nmse(each.channel, trial.channel)) for each in (result, oracle_ls(trial)))
    print(f"\nNMSE of {method_name}: {error}, in {1e3 * seconds:.0f} ms")
    print(f"NMSE of Oracle LS, which knows the true paths: {oracle}")
    print(f"Cramér-Rao bound on the mean NMSE: {in_decibels(cramer_rao_bound(trial))}")
    title = f"{method_name}: NMSE {error} (Oracle LS {oracle})"
    chosen = configure(result)
    plot_estimate(plot, trial.measurement, result, history=history, true_paths=trial.paths, setting=chosen, title=title)
    print(f"Wrote {plot}")
