"""Values that are worked out once for an object that never changes."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, TypeVar

Owner = TypeVar("Owner")
Value = TypeVar("Value")


class derived(Generic[Value]):
    """`functools.cached_property` without its lock, which before Python 3.12 costs a twentieth of a small estimate."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, owner: Any, kind: type | None = None) -> Value:
        if owner is None:
            return self  # type: ignore[return-value]
        value = owner.__dict__[self.name] = self.compute(owner)
        return value


def remembered(compute: Callable[[Owner], Value]) -> Callable[[Owner], Value]:
    """Keep a function's result on its one argument, so that the two are freed together."""
    name = _place(compute)

    @wraps(compute)
    def recall(owner: Owner) -> Value:
        known = vars(owner)
        if name not in known:
            known[name] = compute(owner)
        return known[name]

    return recall


def lend(function: Callable[[Owner], Any], owner: Owner, borrower: Owner) -> None:
    """Let a `remembered` function give for `borrower` what it gives for `owner`."""
    vars(borrower)[_place(function)] = function(owner)


def _place(function: Callable[..., Any]) -> str:
    return f"_{function.__name__}"
