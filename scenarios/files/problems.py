"""Problem files: a measurement's keyword arguments as variables, and optionally the true channel."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.solvers import ArrayMeasurement, Measurement, RisMeasurement
from fresnelops.solvers.channel.validation import did_you_mean, dimensions, numeric, phase_bits_of_coefficients

from .catalogue import MAX_GIGABYTES
from .reading import VariableFile
from .writing import StrPath, require_known_format, write_variables

LINKS = {link.pilots_name: link for link in (RisMeasurement, ArrayMeasurement)}
VARIABLES = (*dict.fromkeys(field.name for link in LINKS.values() for field in fields(link)), "digital", "truth")
_ESSENTIAL = ("y", *LINKS, "carrier_hz")
# In version 1, whole numbers in ris_phases were coefficients unless phase_bits was given.
PROBLEM_FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class Problem:
    """A measurement from a file.

    Attributes:
        truth: The true channel, where the file has it.
        near_misses: Variables that were ignored, each with the known name that it resembles.
    """

    measurement: Measurement
    truth: Array | None
    near_misses: Mapping[str, str]


def load_problem(path: StrPath, **options: Any) -> Problem:
    """The one problem in a `.npz` or `.mat` file. The options are those of `load_problems`."""
    return load_problems(path, batch_axis=None, **options)[0]


def load_problems(
    path: StrPath,
    *,
    batch_axis: int | None,
    names: Mapping[str, str] | None = None,
    values: Mapping[str, Any] | None = None,
    max_gigabytes: float = MAX_GIGABYTES,
) -> list[Problem]:
    """One problem for each trial that is stacked along the axis `batch_axis` of `y`, counted from 0.

    `names` gives the file's own names, as in {"y": "Y_rx"}. `values` gives variables that the file lacks, or overrides
    them. Pilots and `noise_variance` may be shared by the trials or stacked too.
    """
    names, values = dict(names or {}), dict(values or {})
    for name in (*names, *values):
        if name not in VARIABLES:
            raise ValueError(f"a problem has no variable {name!r}; {did_you_mean(name, VARIABLES)}")
    file = VariableFile(path, max_gigabytes)
    version = _format_version(file)
    located = _locate(file, names, values)
    digital = _is_digital(file, located, values)
    link = _link(file, {*located, *values} | ({"combiner"} if digital else set()), chosen={*names, *values})
    taken = {field.name for field in fields(link)} | {"truth"}
    for name in ({*located, *values} - LINKS.keys()) - taken:
        raise ValueError(f"{name} does not apply where the pilots are {link.pilots_name}; remove it from {file.path}")
    variables = {name: file.load(full) for name, full in located.items() if name in taken}
    # MATLAB's [] stands for a value that is not given.
    variables = {name: value for name, value in variables.items() if value.size or name in _ESSENTIAL} | values
    if "phase_bits" not in variables and _has_released_coefficients(file, version, located):
        variables["phase_bits"] = np.array(0)
    unused = [name for name in VARIABLES if name in taken and name not in variables]
    near_misses = {
        full: close[0]
        for full in file.names
        if full not in located.values() and (close := get_close_matches(_leaf(full), unused, 1, 0.75))
    }
    trials = [variables] if batch_axis is None else _unstacked(variables, link.pilots_name, batch_axis)
    problems = []
    for index, trial in enumerate(trials):
        try:
            problems.append(_problem(link, trial, near_misses))
        except ValueError as error:
            raise ValueError(f"{file.path}{f', trial {index}' * (batch_axis is not None)}: {error}") from None
    return problems


def save_problem(path: StrPath, measurement: Measurement, truth: Array | None = None) -> None:
    """Write a measurement as a `.npz` or `.mat` problem file. Pilots that are an operator are written as a matrix."""
    write_variables(path, problem_variables(measurement) | {"truth": truth}, PROBLEM_FORMAT_VERSION)


def problem_variables(measurement: Measurement) -> dict[str, Any]:
    """The variables that store a measurement in a problem file, by name. Those that it lacks are None."""
    variables = {field.name: getattr(measurement, field.name) for field in fields(measurement)}
    if variables[measurement.pilots_name] is None:
        variables["digital"] = True
    elif not isinstance(variables[measurement.pilots_name], np.ndarray):
        variables[measurement.pilots_name] = measurement.pilots.to_dense()
        if measurement.link == "ris" and variables["phase_bits"] is None:
            variables["phase_bits"] = phase_bits_of_coefficients(variables["ris_phases"])
    return variables


def _format_version(file: VariableFile) -> float | None:
    """The version that the file states, if any. A version from a later release is refused."""
    if "format_version" not in file.names:
        return None
    version = float(numeric("format_version", file.load("format_version")).real.max())
    require_known_format(version, file.path, PROBLEM_FORMAT_VERSION)
    return version


def _has_released_coefficients(file: VariableFile, version: float | None, located: Mapping[str, str]) -> bool:
    """Whether the pilots are those of a problem file of version 1, where they are coefficients without `phase_bits`.

    Such a file always has `element_order`. The version alone would not do: a MATLAB workspace into which a result was
    loaded has a `format_version` too.
    """
    return version == 1 and "element_order" in file.names and located.get("ris_phases") == "ris_phases"


def _locate(file: VariableFile, names: Mapping[str, str], values: Mapping[str, Any]) -> dict[str, str]:
    """The file's name for each variable that is to be read from it."""
    located = {name: file.require(theirs) for name, theirs in names.items()}
    # Optional names are common words, so they are not taken from a struct without a required variable.
    for group in (_ESSENTIAL, VARIABLES):
        structs = None if group is _ESSENTIAL else [full.rpartition(".")[0] for full in located.values()]
        for name in group:
            if name not in located and (full := file.find(name, structs)) and full not in located.values():
                located[name] = full
    return {name: full for name, full in located.items() if name not in values}


def _is_digital(file: VariableFile, located: dict[str, str], values: dict[str, Any]) -> bool:
    """Whether the problem says that it has no combiner. Removes `digital` from `located` and `values`."""
    full = located.pop("digital", None)
    flag = values.pop("digital") if "digital" in values else file.load(full) if full else False
    if np.size(flag) and not (np.size(flag) == 1 and np.ravel(flag).tolist()[0] in (0, 1)):
        raise ValueError(f"{file.path}: digital must be true or false, or 1 or 0")
    if np.any(flag) and (pilots := sorted(LINKS.keys() & {*located, *values})):
        raise ValueError(
            f"{file.path} has {pilots[0]}, and digital says that there is none; remove it, or --set digital=false"
        )
    return bool(np.any(flag))


def _link(file: VariableFile, present: set[str], chosen: set[str]) -> type[Measurement]:
    pilots = sorted(LINKS.keys() & chosen or LINKS.keys() & present)
    if len(pilots) > 1:
        raise ValueError(f"{file.path} has both ris_phases and combiner; choose one, as in --map combiner=combiner")
    for options in (("y",), tuple(LINKS), ("carrier_hz",)):
        if present.isdisjoint(options):
            strangers = [full for full in file.names if _leaf(full) not in VARIABLES]
            remedy = f"name it with --map {options[0]}=NAME"
            if options == ("carrier_hz",):
                remedy += ", or give it with --set carrier_hz=VALUE"
            elif options == tuple(LINKS):
                remedy += ", or for a digital array --set digital=true"
            held = ", ".join(strangers[:12]) + ", ..." * (len(strangers) > 12)
            raise ValueError(
                f"{file.path} has no variable {' or '.join(options)} (other names in it: {held or 'none'}); {remedy}"
            )
    return LINKS[pilots[0]]


def _leaf(full_name: str) -> str:
    return full_name.rpartition(".")[2].lower()


def _unstacked(variables: dict[str, Any], pilots_name: str, axis: int) -> list[dict[str, Any]]:
    y = variables["y"]
    if y.ndim < 2 or not -y.ndim <= axis < y.ndim or not y.size:
        raise ValueError(
            f"y is {dimensions(y.shape)} and has no trials along axis {axis}; axes count from 0, and -1 is the last"
        )
    count, stacked = y.shape[axis], {"y": np.moveaxis(y, axis, 0)}
    if np.ndim(variables.get("truth", 0)) == y.ndim:
        stacked["truth"] = np.moveaxis(variables["truth"], axis, 0)
    if np.ndim(variables.get(pilots_name, 0)) == 3:
        stacked[pilots_name] = np.moveaxis(variables[pilots_name], -1 if axis % y.ndim else 0, 0)
    if np.size(variables.get("noise_variance", 0)) > 1:
        stacked["noise_variance"] = np.ravel(variables["noise_variance"])
    for name, values in stacked.items():
        if len(values) != count:
            raise ValueError(
                f"y has {count} trials along axis {axis}, and {name} ({dimensions(np.shape(variables[name]))}) has "
                f"{len(values)}; stack them alike, or give one for all trials"
            )
    return [variables | {name: values[index] for name, values in stacked.items()} for index in range(count)]


def _problem(link: type[Measurement], variables: dict[str, Any], near_misses: Mapping[str, str]) -> Problem:
    variables = dict(variables)
    truth, y = variables.pop("truth", None), variables["y"]
    if link is ArrayMeasurement and np.shape(y)[1:] == (1,) and np.size(variables.get("subcarrier_hz", 0)) == 1:
        variables["y"] = y[:, 0]  # MATLAB has no vectors
    measurement = link(**variables)
    if truth is not None:
        truth, shape = numeric("truth", truth), measurement.channel_shape
        if truth.squeeze().shape != tuple(side for side in shape if side > 1):
            raise ValueError(
                f"truth is {dimensions(truth.shape)} and the channel is {dimensions(shape)}; "
                "store it in that shape, or leave it out"
            )
        truth = truth.reshape(shape)
    return Problem(measurement, truth, near_misses)
