"""The vector width of each kernel, read from the code that Numba generates, and its compile time."""

import re
import time
from collections.abc import Iterator

import numba
from numba.core.dispatcher import Dispatcher

from fresnelops.operators.jit import COMPILED
from fresnelops.scenarios import ArrayScenario, RisScenario
from fresnelops.solvers import METHODS, estimate

from .measure import number, table

_VECTOR_ARITHMETIC = re.compile(r"= (?:fmul|fadd|fsub)[a-z ]* <(\d+) x (double|float)>")


def _used_kernels() -> Iterator[Dispatcher]:
    real_pilots = ArrayScenario(pilot_kind="on-off", subcarriers=8)
    for scenario in RisScenario(), RisScenario(phase_bits=2, visibility="gradual"), ArrayScenario(), real_pilots:
        measurement = scenario.draw().measurement
        for method in METHODS.values():
            if not method.obstacle(measurement):
                estimate(measurement, method)
    yield from sorted((each for each in COMPILED if each.signatures), key=lambda each: each.__module__)


def kernels() -> str:
    def rows() -> Iterator[list[str]]:
        total = 0.0
        for kernel in list(_used_kernels()):
            # Code that came from the cache cannot be inspected, so it is compiled again.
            start, fresh = time.process_time(), numba.jit(kernel.signatures, **kernel.targetoptions)(kernel.py_func)
            took = time.process_time() - start
            total += took
            found = _VECTOR_ARITHMETIC.findall("".join(fresh.inspect_llvm().values()))
            bits = max((int(lanes) * (64 if kind == "double" else 32) for lanes, kind in found), default=0)
            module = kernel.__module__.removeprefix("fresnelops.")
            yield [f"`{module}.{kernel.__name__}`", str(bits) if bits else "scalar", number(took)]
        yield ["All kernels", "", number(total)]

    return table(["Kernel", "Widest vector arithmetic, bits", "Compile time, s"], rows())
