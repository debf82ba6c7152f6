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

from .files.problems import PROBLEM_FORMAT_VERSION, problem_variables
from .files.writing import MAT_VARIABLE_LIMIT_BYTES, write_variables
from .simulation.scenario import Scenario

_SMALLER = "split the set over several files, with --trial and --trials"


class SavedTrials(NamedTuple):
    """What a file holds. `size_bytes` is that of its stacked arrays."""

    first: Measurement
    measurements: int
    skipped_trials: int
    size_bytes: int


class _Draw(NamedTuple):
    measurement: Measurement
    variables: dict[str, Any]


def save_trials(path: Path, scenario: Scenario, seed: int, trials: range) -> SavedTrials:
    """Draw these trials, and write their measurements and true channels stacked along the first axis.

    The measurements of a trial with several users, antennas or slots are consecutive, and the variable `trial` numbers
    them. Pilots that are the same throughout are stored once. Each array is allocated once at its final size, so
    the memory needed is the size of the file. A set that cannot fit is refused after the first draws.
    Trials whose channel is all zeros are skipped.
    """
    blocked = {number for number in scenario.blocked_trials(trials.stop) if number in trials}
    if len(blocked) == len(trials):
        raise ValueError("the channel is all zeros in every trial that was asked for; choose others with --trial")
    draws = _draws(scenario, seed, trials, blocked)
    head = list(islice(draws, 2))
    first, pilots = head[0].measurement, head[0].measurement.pilots_name
    shared = head[0].variables
    rows = (len(trials) - len(blocked)) * scenario.users * scenario.user_antennas * scenario.slots

    def differs(draw: _Draw) -> bool:
        return not np.array_equal(draw.variables[pilots], shared[pilots])

    def allocated(names: list[str]) -> dict[str, Array]:
        each = {name: np.asarray(shared[name]) for name in names if shared[name] is not None}
        _require_room(path, {name: rows * values.nbytes for name, values in each.items()})
        return {name: np.empty((rows, *values.shape), values.dtype) for name, values in each.items()}

    stacks = allocated(["trial", "y", "truth", "noise_variance", *[pilots] * differs(head[-1])])
    for row, draw in enumerate(chain(head, draws)):
        if pilots not in stacks and differs(draw):  # the first two were equal by chance
            stacks |= allocated([pilots])
            stacks[pilots][:row] = shared[pilots]
        if draw.variables.get("phase_bits") == 0:  # whole numbers in any one trial need it
            shared["phase_bits"] = 0
        for name, stack in stacks.items():
            stack[row] = draw.variables[name]
    write_variables(path, shared | stacks, PROBLEM_FORMAT_VERSION)
    return SavedTrials(first, rows, len(blocked), sum(stack.nbytes for stack in stacks.values()))


def _draws(scenario: Scenario, seed: int, trials: range, blocked: set[int]) -> Iterator[_Draw]:
    for done, number in enumerate(trials):
        note(f"trial {done + 1} of {len(trials)}")
        for trial in () if number in blocked else scenario.draw_group(seed, number):
            yield _Draw(
                trial.measurement, problem_variables(trial.measurement) | {"truth": trial.channel, "trial": number}
            )


def _require_room(path: Path, sizes: dict[str, int]) -> None:
    total, largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__)
    is_mat = path.suffix.lower() == ".mat"
    if is_mat and sizes[largest] >= MAT_VARIABLE_LIMIT_BYTES:
        raise ValueError(
            f"{largest} would take {sizes[largest] / 1e9:,.1f} GB, and a variable of a MAT file holds at most "
            f"{MAT_VARIABLE_LIMIT_BYTES / 1e9:.1f} GB; write a .npz, or {_SMALLER}"
        )
    # SciPy copies each variable as it writes a MAT file.
    require_memory(total + is_mat * sizes[largest], "this set of trials", _SMALLER)
    if total > (free := shutil.disk_usage(path.parent).free):
        raise ValueError(
            f"{path} would take {total / 1e9:,.1f} GB, and its disk has {free / 1e9:,.1f} GB free; "
            "choose another disk, or write fewer trials"
        )
