"""From a method as users write it, by name or as `module:object`, to something that `estimate` runs."""

import inspect
import sys
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from fresnelops.solvers.channel.methods import Method, named_method
from fresnelops.solvers.channel.validation import did_you_mean


def resolve_method(use: Any, options: Mapping[str, Any], folders: Iterable[Path] = ()) -> Method:
    """The method with its options applied. A user's module is also looked for in `folders`.

    Options replace the fields of a dataclass, construct a class, or are passed to a function after the measurement.
    """
    method = use
    if isinstance(use, str):
        method = _imported(use, folders) if ":" in use else named_method(use)
    if not callable(method):
        raise ValueError(f"{use} is not callable; give a function from a measurement to a channel or an Estimate")
    if not options and not inspect.isclass(method):
        return use if isinstance(use, str) and ":" not in use else method
    options = _checked(use, method, options)
    constructed, replaced = inspect.isclass(method), is_dataclass(method)
    try:
        if constructed:
            return method(**options)
        return replace(method, **options) if replaced else partial(method, **options)
    except TypeError as error:
        raise ValueError(f"cannot configure {use}: {error}") from None


def _imported(reference: str, folders: Iterable[Path]) -> Any:
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    try:
        return resolve_name(reference)
    except Exception as error:  # importing runs the user's code
        hint = "check it, and that its module is installed or in the current folder"
        if isinstance(error, AttributeError) and error.obj is not None:
            hint = did_you_mean(error.name, dir(error.obj))
        raise ValueError(f"cannot load {reference}: {type(error).__name__}: {error}; {hint}") from error


def _checked(use: Any, method: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Options whose names are known and, for a dataclass, whose values have the declared types."""
    if is_dataclass(method):
        known = [field.name for field in fields(method) if field.init]
    else:
        parameters = list(inspect.signature(method).parameters.values())[not inspect.isclass(method) :]
        open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        known = list(options) if open_ended else [parameter.name for parameter in parameters]
    for name in options.keys() - known:
        raise ValueError(f"{use} has no option {name!r}; {did_you_mean(name, known)}")
    if not is_dataclass(method):
        return dict(options)
    from .settings import checked_value

    types = get_type_hints(method if inspect.isclass(method) else type(method))
    return {name: checked_value(f"the option {name} of {use}", value, types[name]) for name, value in options.items()}
