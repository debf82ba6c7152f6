"""The interface through which the checks read a measurement, so that they need not import its class."""

from typing import ClassVar, Protocol

from fresnelops.operators import Operator
from fresnelops.operators.arrays import Array


class Measured(Protocol):
    """What the checks read of every measurement. The fields of one link alone are looked up by name."""

    link: ClassVar[str]
    pilots_name: ClassVar[str]

    @property
    def y(self) -> Array: ...

    @property
    def carrier_hz(self) -> float: ...

    @property
    def subcarrier_hz(self) -> Array | None: ...

    @property
    def pilots(self) -> Operator: ...

    @property
    def subarray_labels(self) -> Array | None: ...
