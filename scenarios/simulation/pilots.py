"""Random pilots, elements × pilots. With the same generator, a longer sequence begins with the shorter one."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from fresnelops.operators import SubsampledDft
from fresnelops.operators.budget import tiles
from fresnelops.operators.memory import require_memory
from fresnelops.operators.waves import phasors

PilotKind: TypeAlias = Literal["phases", "on-off", "dft", "selection", "subsampled-dft", "digital"]


def draw_pilots(rng: Generator, kind: PilotKind, elements: int, count: int, phase_bits: int = 0) -> Any:
    """Coefficients of modulus one or zero; or, with `phase_bits`, integer phase codes."""
    if kind in ("dft", "selection", "subsampled-dft") and count > elements:
        raise ValueError(f"{kind} pilots are at most as many as the {elements} elements, and pilots is {count}")
    if kind == "subsampled-dft":
        return SubsampledDft(elements, count, seed=int(rng.integers(2**63)))
    compact = np.uint16 if phase_bits > 8 else np.uint8
    dtype = np.dtype(compact if phase_bits or kind in ("on-off", "selection") else complex)
    require_memory(elements * count * dtype.itemsize, "Storing the pilots", "use pilot_kind = 'subsampled-dft'")
    pilots, chosen = np.empty((elements, count), dtype), rng.permutation(elements)[:count, None]
    for tile in tiles(count, elements):
        if kind == "selection":
            block = chosen[tile] == np.arange(elements)
        elif kind == "dft":
            block = phasors(chosen[tile] * np.arange(elements) % elements / elements, 1.0)
        else:
            uniform = rng.random((tile.stop - tile.start, elements))
            block = (
                uniform < 0.5 if kind == "on-off" else uniform * 2**phase_bits if phase_bits else phasors(uniform, 1.0)
            )
        pilots[:, tile] = block.T
    return pilots
