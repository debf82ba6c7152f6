"""Simulators, bounds, files, sweeps, plots and the command line.

Names load on first use, so that `fresnelops --help` and an estimate do not wait for what they do not need.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .metrics import Holdout, beamforming_gain, holdout, nmse, visibility_error
    from .simulation.links import ArrayScenario, RisScenario
    from .simulation.references import cramer_rao_bound, oracle_ls
    from .simulation.scenario import Scenario, Trial

__all__ = [
    "ArrayScenario",
    "Holdout",
    "RisScenario",
    "Scenario",
    "Trial",
    "beamforming_gain",
    "cramer_rao_bound",
    "holdout",
    "nmse",
    "oracle_ls",
    "visibility_error",
]

# Lightest first, since a name is looked for in this order.
_MODULES = ("metrics", "simulation.scenario", "simulation.references", "simulation.links")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if value := getattr(import_module(f".{module}", __name__), name, None):
                return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
