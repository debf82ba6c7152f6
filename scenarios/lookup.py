"""From a method as users write it, by name or as `module:object`, to something that `estimate` runs."""

import inspect
import sys
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_args, get_type_hints

from fresnelops.operators.arrays import Array
from fresnelops.solvers import SOLVERS, Solver
from fresnelops.solvers.channel.methods import Method, named_method
from fresnelops.solvers.channel.validation import did_you_mean

from .files.options import array_option


def resolve_method(use: Any, options: Mapping[str, Any], folders: Iterable[Path] = ()) -> Method:
    """The method with its options applied. A user's module is also looked for in `folders`.

    Options replace the fields of a dataclass, construct a class, or are passed to a function after the measurement.
    """
    method = use
    if isinstance(use, str):
        method = imported(use, folders) if ":" in use else named_method(use)
    if not callable(method):
        raise ValueError(f"{use} is not callable; give a function from a measurement to a channel or an Estimate")
    if options or inspect.isclass(method):
        return _configured(str(use), method, options, folders)
    return use if isinstance(use, str) and ":" not in use else method


def search_also(folders: Iterable[Path]) -> None:
    """Let Python import the user's modules from these folders, after all its usual places."""
    sys.path += [str(folder) for folder in dict.fromkeys(folders) if str(folder) not in sys.path]


def imported(reference: str, folders: Iterable[Path] = ()) -> Any:
    """The object that `module:object` names. The module may also be in `folders`."""
    search_also(folders)
    try:
        return resolve_name(reference)
    except Exception as error:  # importing runs the user's code
        hint = "check it, and that its module is installed or in the current folder"
        if isinstance(error, AttributeError) and error.obj is not None:
            hint = did_you_mean(error.name, dir(error.obj))
        raise ValueError(f"cannot load {reference}: {type(error).__name__}: {error}; {hint}") from error


def _configured(name: str, method: Any, options: Mapping[str, Any], folders: Iterable[Path]) -> Any:
    constructed, declared = inspect.isclass(method), is_dataclass(method)
    if declared:
        known = [field.name for field in fields(method) if field.init]
    else:
        parameters = list(inspect.signature(method).parameters.values())[not constructed :]
        open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        known = list(options) if open_ended else [parameter.name for parameter in parameters]
    for option in options.keys() - known:
        raise ValueError(f"{name} has no option {option!r}; {did_you_mean(option, known)}")
    if declared:
        options = {option: _field_value(name, method, option, value, folders) for option, value in options.items()}
    try:
        if constructed:
            return method(**options)
        return replace(method, **options) if declared else partial(method, **options)
    except TypeError as error:
        raise ValueError(f"cannot configure {name}: {error}") from None


def _field_value(name: str, method: Any, option: str, value: Any, folders: Iterable[Path]) -> Any:
    """A value from a file in the type that the dataclass declares. A table configures a part, such as a solver.

    An array is read from the file that the value names.
    """
    from .settings import checked_value

    if not isinstance(value, str | int | float | list | dict):
        return value
    declared = get_type_hints(method if inspect.isclass(method) else type(method))[option]
    if declared == Array | None and isinstance(value, str):
        return array_option(option, value, folders)
    if declared == Array | None:
        return value  # the method checks its own arrays
    kinds = get_args(declared) or (declared,)
    takes_solver = any(inspect.isclass(kind) and issubclass(kind, Solver) for kind in kinds)
    if takes_solver and (isinstance(value, str) or (isinstance(value, dict) and "use" in value)):
        return _solver(f"the {option} of {name}", value, folders, optional=type(None) in kinds)
    if isinstance(value, dict) and is_dataclass(part := getattr(method, option, None)):
        return _configured(f"the {option} of {name}", part, value, folders)
    return checked_value(f"the option {option} of {name}", value, declared)


def _solver(name: str, value: Any, folders: Iterable[Path], optional: bool) -> Solver | None:
    """From a name or `module:object`, alone or as `use` in a table of its options."""
    options = dict(value) if isinstance(value, dict) else {"use": value}
    use = str(options.pop("use"))
    if optional and use.lower() == "none" and not options:
        return None
    # A solver may also go by the name of its class.
    known = {spelling.lower(): solver for key, solver in SOLVERS.items() for spelling in (key, type(solver).__name__)}
    if ":" not in use and use.lower() not in known:
        raise ValueError(
            f"{name} cannot be {use!r}; {did_you_mean(use, SOLVERS)} Choose from {', '.join(SOLVERS)}, "
            "or give your own as module:object"
        )
    solver = imported(use, folders) if ":" in use else known[use.lower()]
    if not (issubclass(solver, Solver) if inspect.isclass(solver) else isinstance(solver, Solver)):
        raise ValueError(f"{name} cannot be {use}, which is not a Solver; derive it from fresnelops.solvers.Solver")
    return _configured(use, solver, options, folders)
