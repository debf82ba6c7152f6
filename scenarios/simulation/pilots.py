"""Pilots as elements × pilots: random ones, or the user's own from a file or a function."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from fresnelops.operators import SubsampledDft
from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import tiles
from fresnelops.operators.memory import require_memory
from fresnelops.operators.waves import phasors
from fresnelops.solvers.channel.validation import dimensions, numeric

from ..files.options import array_option, named_files
from ..fingerprints import fingerprint
from ..lookup import imported

PilotKind: TypeAlias = Literal["phases", "on-off", "dft", "selection", "subsampled-dft", "digital"]
PilotSource: TypeAlias = str | Callable[[Generator, int, int], Any]

RANDOM = "random"


def draw_pilots(rng: Generator, kind: PilotKind, elements: int, count: int, phase_bits: int = 0) -> Any:
    """Random coefficients of modulus one or zero; or, with `phase_bits`, integer phase codes.

    With the same generator, a longer sequence begins with the shorter one.
    """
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


def own_pilots(source: PilotSource, rng: Generator, elements: int, count: int | None) -> Array:
    """The first `count` columns of a file's matrix, or all for None; or what f(rng, elements, count) returns."""
    name = f"pilots_from = {getattr(source, '__name__', source)}"
    if names_file(source):
        values = array_option("pilots", source, ())
    elif isinstance(source, str) and ":" not in source:
        raise ValueError(f"{name} names no pilots; give FILE.npz, FILE.mat, FILE:VARIABLE or module:function")
    else:
        function: Any = imported(source, [Path.cwd()]) if isinstance(source, str) else source
        try:
            values = function(rng, elements, count)
        except Exception as error:
            raise ValueError(
                f"{name} raised {type(error).__name__}: {error}; it is called as f(rng, elements, count)"
            ) from error
    pilots = numeric(name, values)
    if pilots.ndim != 2 or len(pilots) != elements or pilots.shape[1] < (count or 1):
        raise ValueError(
            f"{name} gives a matrix of {dimensions(pilots.shape)}; it needs a row for each of the {elements} elements "
            f"and a column for each {f'of the {count} pilots' if count else 'pilot'}"
        )
    return pilots[:, :count].copy()


def names_file(source: Any) -> bool:
    return bool(named_files([source], ()))


def relative_to(folder: Path, source: Any) -> Any:
    """A source of pilots, with the path of a file starting from this folder."""
    source = str(source) if isinstance(source, Path) else source
    return str(folder / Path(source).expanduser()) if names_file(source) else source


def source_identity(source: PilotSource) -> str:
    """The name of a source without its folder, and a digest of its contents or code."""
    name = re.split(r"[/\\]", source)[-1] if isinstance(source, str) else getattr(source, "__name__", "function")
    return name if source == RANDOM else f"{name} {fingerprint(source)}"
