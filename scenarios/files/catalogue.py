"""What every reader gives: the variables of a file by name, each unpacked only when it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from fresnelops.operators.arrays import Array

MAX_GIGABYTES = 4.0

Catalogue: TypeAlias = dict[str, Callable[[], Array]]
"""A field of a struct is named `struct.field`."""


class RefusedError(ValueError):
    """A sound file that is not read, as opposed to a damaged one."""


@dataclass
class Allowance:
    """How much may be unpacked from one file."""

    gigabytes: float
    spent_bytes: float = 0.0

    def spend(self, name: str, size_bytes: float) -> None:
        self.spent_bytes += size_bytes
        if self.spent_bytes > 1e9 * self.gigabytes:
            raise RefusedError(
                f"with {name} it declares {self.spent_bytes / 1e9:,.5g} GB, over the limit of {self.gigabytes:g} GB; "
                "raise the limit (--max-gigabytes) if that is right"
            )


def refusal(name: str, kind: str, remedy: str = "save plain arrays, and text in single quotes") -> Callable[[], Array]:
    """The entry of a variable that is harmless as long as nothing asks for it."""

    def refuse() -> Array:
        raise RefusedError(f"{name} is {kind}; {remedy}")

    return refuse
