"""Many simulated trials in one problem file, such as the training set of a learned estimator."""

import shutil
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.memory import require_memory
from fresnelops.solvers import Measurement
from fresnelops.solvers.channel.progress import note

from .files.problems import _variables
from .files.writing import _MAT_VARIABLE_BYTES, write_variables
from .simulation.scenario import Scenario, Trial

_SMALLER = "write fewer trials to each file; --trial gives the number of a file's first trial"


class SavedTrials(NamedTuple):
    """The first measurement of a file, how many it has, and the size of its stacked arrays."""

    first: Measurement
    measurements: int
    size_bytes: int


def save_trials(path: Path, scenario: Scenario, seed: int, trials: range) -> SavedTrials:
    """Draw these trials, and write their measurements and true channels stacked along the first axis.

    The measurements of a trial with several users, antennas or slots are consecutive, and the variable `trial` numbers
    them. Pilots that the scenario does not redraw are stored once. Each array is allocated once at its final size, so
    the memory needed is the size of the file. A set that cannot fit is refused after the first draws.
    """
    draws = _draws(scenario, seed, trials)
    head = list(islice(draws, 1))
    first = head[0][1].measurement
    shared, own = _variables(first), _own_variables(head[0][1], scenario)
    rows = len(trials) * scenario.users * scenario.user_antennas * scenario.slots
    sizes = {name: rows * values.nbytes for name, values in own.items()}
    _require_room(path, sizes)
    stacks = {name: np.empty((rows, *values.shape), values.dtype) for name, values in own.items()}
    numbers = []
    for row, (number, trial) in enumerate(chain(head, draws)):
        numbers.append(number)
        for name, values in _own_variables(trial, scenario).items():
            stacks[name][row] = values
    write_variables(path, shared | stacks | {"trial": numbers})
    return SavedTrials(first, len(numbers), sum(sizes.values()))


def _draws(scenario: Scenario, seed: int, trials: range) -> Iterator[tuple[int, Trial]]:
    for done, number in enumerate(trials):
        note(f"trial {done + 1} of {len(trials)}")
        for trial in scenario.draw_group(seed, number):
            yield number, trial


def _own_variables(trial: Trial, scenario: Scenario) -> dict[str, Array]:
    """The variables that differ from one measurement to the next."""
    variables: dict[str, Any] = _variables(trial.measurement) | {"truth": trial.channel}
    names = ("y", trial.measurement.pilots_name, "noise_variance", "truth")
    return {name: np.asarray(variables[name]) for name in names if variables[name] is not None}


def _require_room(path: Path, sizes: dict[str, int]) -> None:
    total, largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__)
    is_mat = path.suffix.lower() == ".mat"
    if is_mat and sizes[largest] >= _MAT_VARIABLE_BYTES:
        raise ValueError(
            f"{largest} would take {sizes[largest] / 1e9:,.1f} GB, and a variable of a MAT file holds at most "
            f"{_MAT_VARIABLE_BYTES / 1e9:.1f} GB; write a .npz, or {_SMALLER}"
        )
    # SciPy copies each variable as it writes a MAT file.
    require_memory(total + is_mat * sizes[largest], "this set of trials", _SMALLER)
    if total > (free := shutil.disk_usage(path.parent).free):
        raise ValueError(
            f"{path} would take {total / 1e9:,.1f} GB, and its disk has {free / 1e9:,.1f} GB free; "
            "choose another disk, or write fewer trials"
        )
