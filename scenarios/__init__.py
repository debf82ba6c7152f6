"""Simulators, bounds, files, sweeps, plots and the command line.

Names load on first use, so that `fresnelops --help` and an estimate do not wait for what they do not need.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .files.configurations import save_setting
    from .files.problems import Problem, load_problem, load_problems, save_problem
    from .files.results import save_result
    from .files.sites import load_site, save_site
    from .metrics import Holdout, beamforming_gain, holdout, nmse, visibility_error
    from .pictures import plot_estimate
    from .simulation.clustered import ClusteredArrayScenario, ClusteredRisScenario
    from .simulation.clusters import Cluster
    from .simulation.hardware import Hardware
    from .simulation.links import ArrayScenario, RisScenario
    from .simulation.localisation import position_bound, position_error
    from .simulation.rates import achievable_rate
    from .simulation.recorded import FileScenario
    from .simulation.references import cramer_rao_bound, oracle_ls
    from .simulation.scenario import Scenario, Trial
    from .sweeps.description import Sweep, load_sweep
    from .sweeps.plots import plot_sweep
    from .sweeps.running import run_sweep
    from .sweeps.summary import load_results, summarise

__all__ = [
    "ArrayScenario",
    "Cluster",
    "ClusteredArrayScenario",
    "ClusteredRisScenario",
    "FileScenario",
    "Hardware",
    "Holdout",
    "Problem",
    "RisScenario",
    "Scenario",
    "Sweep",
    "Trial",
    "achievable_rate",
    "beamforming_gain",
    "cramer_rao_bound",
    "holdout",
    "load_problem",
    "load_problems",
    "load_results",
    "load_site",
    "load_sweep",
    "nmse",
    "oracle_ls",
    "plot_estimate",
    "plot_sweep",
    "position_bound",
    "position_error",
    "run_sweep",
    "save_problem",
    "save_result",
    "save_setting",
    "save_site",
    "summarise",
    "visibility_error",
]

# Lightest first, since a name is looked for in this order.
_MODULES = (
    *("metrics", "files.problems", "files.results", "files.configurations", "files.sites"),
    *("simulation.hardware", "simulation.references", "simulation.links"),
    *("simulation.clustered", "simulation.recorded", "simulation.rates", "simulation.localisation"),
    *("sweeps.description", "sweeps.summary", "sweeps.running", "pictures", "sweeps.plots"),
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if value := getattr(import_module(f".{module}", __name__), name, None):
                return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
