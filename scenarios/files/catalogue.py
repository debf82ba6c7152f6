"""The catalogue that every file reader returns: a function for each variable's name, which loads it on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from fresnelops.operators.arrays import Array

MAX_GIGABYTES = 4.0

Catalogue: TypeAlias = dict[str, Callable[[], Array]]
"""A field of a struct is named `struct.field`."""


class RefusedError(ValueError):
    """The file is not damaged, but it or one of its variables is of a kind or size that is not read."""


@dataclass
class Allowance:
    """The limit on the data loaded from one file, and how many bytes have been loaded so far."""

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
    """The catalogue entry of an unsupported variable. It raises an error only if the variable is loaded."""

    def refuse() -> Array:
        raise RefusedError(f"{name} is {kind}; {remedy}")

    return refuse
