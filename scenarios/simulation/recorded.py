"""Channels from the user's own file, observed through simulated pilots and noise."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from fresnelops.operators.arrays import Array
from fresnelops.solvers.channel.validation import dimensions, numeric

from ..files.catalogue import MAX_GIGABYTES
from ..files.options import digest
from ..files.reading import VariableFile
from .layouts import without_unset
from .scenario import Link, Positions, Positive, Scenario, Sides, Spacing

_DESCRIPTION = (
    *("carrier_hz", "spacing_m", "array_shape", "element_order", "subcarrier_hz", "subarrays", "min_range_m"),
    *("bs_shape", "bs_spacing_m", "positions_m", "bs_positions_m"),
)


class FileScenario(Scenario):
    """Ray-traced or measured channels. Trial t takes channel t, and after the last one they are used again.

    The link is described by the variables of a problem file (`carrier_hz`, `array_shape` and so on), each taken from
    the setting of that name or else from the file. Axes of length one in the channels are ignored.

    Attributes:
        path: A `.npz` or `.mat` file.
        link: "ris" for channels that are M × N (× F), and "array" for N (× F).
        variable: The name of the channels in the file.
        batch_axis: The axis along which they are stacked, if there are several.
    """

    path: Path
    link: Literal["ris", "array"]
    variable: str = "channel"
    batch_axis: int = 0
    max_gigabytes: Positive = MAX_GIGABYTES
    carrier_hz: Positive | None = None
    spacing_m: Spacing | None = None
    positions_m: Positions | None = None
    array_shape: Sides | None = None
    element_order: Literal["C", "F"] | None = None
    subcarrier_hz: tuple[Positive, ...] | None = None
    subarrays: Sides | None = None
    min_range_m: Positive | None = None
    bs_shape: Sides | None = None
    bs_spacing_m: Spacing | None = None
    bs_positions_m: Positions | None = None

    def identity(self) -> dict[str, Any]:
        """The settings, with the file's contents in place of where it lies."""
        return without_unset(super().identity(), self) | {"path": digest(self.path)}

    def blocked_trials(self, count: int) -> set[int]:
        channels, _, _ = self._contents()
        blocked = [not channel.any() for channel in channels[:count]]
        return {trial for trial in range(count) if blocked[trial % len(channels)]}

    def _link(self, rng: Generator, trial: int) -> Link:
        (channels, known, subcarriers), cascade = self._contents(), self.link == "ris"
        channel = channels[trial % len(channels)]
        if not channel.any():
            raise ValueError(
                f"channel {trial % len(channels)} of {self.path} is all zeros and has no SNR; choose another trial"
            )
        cube = channel.reshape(len(channel) if cascade else 1, -1, subcarriers).transpose(2, 0, 1)
        return Link(cascade, np.array(cube, dtype=complex, order="C"), known)

    def _contents(self) -> tuple[Array, dict[str, Any], int]:
        """The channels with trials first, the description of the link, and the number of subcarriers."""
        changed_ns = self.path.stat().st_mtime_ns if self.path.exists() else 0
        channels, stored = _read(self.path.absolute(), changed_ns, self.variable, self.max_gigabytes)
        known = stored | {name: value for name in _DESCRIPTION if (value := getattr(self, name)) is not None}
        known = {name: value for name, value in known.items() if self.link == "ris" or not name.startswith("bs_")}
        if "carrier_hz" not in known:
            raise ValueError(f"{self.path} has no carrier_hz; give it as a setting")
        subcarriers = np.size(known.get("subcarrier_hz", 0))
        return self._stack(channels, subcarriers), known, subcarriers

    def _stack(self, channels: Array, subcarriers: int) -> Array:
        """The channels with trials first, and without the axes of length one that the link does not have."""
        cascade = self.link == "ris"
        axes = ["BS antennas"] * cascade + ["elements"] + [f"{subcarriers} subcarriers"] * (subcarriers > 1)
        for stack in self._readings(channels):
            shape = [length for length in stack.shape[1:] if length > 1]
            if cascade and len(shape) == len(axes) - 1 and (len(stack) == 1 or stack.shape[1] == 1):
                shape.insert(0, 1)  # one BS antenna
            if len(shape) == len(axes) and (subcarriers == 1 or shape[-1] == subcarriers):
                return stack.reshape(len(stack), *shape)
        raise ValueError(
            f"{self.variable} in {self.path} is {dimensions(channels.shape)}, which is not {' x '.join(axes)} with "
            f"trials along axis {self.batch_axis}; check link, batch_axis and subcarrier_hz"
        )

    def _readings(self, channels: Array) -> Iterator[Array]:
        """With trials along `batch_axis`; as one channel; and with `batch_axis` counting only the longer axes."""
        if -channels.ndim <= self.batch_axis < channels.ndim:
            yield np.moveaxis(channels, self.batch_axis, 0)
        yield channels[None]
        if -(squeezed := channels.squeeze()).ndim <= self.batch_axis < squeezed.ndim:
            yield np.moveaxis(squeezed, self.batch_axis, 0)


@lru_cache(maxsize=1)
def _read(path: Path, changed_ns: int, variable: str, max_gigabytes: float) -> tuple[Array, dict[str, Array]]:
    """The channels and the link's description. `changed_ns` only keys the cache."""
    file = VariableFile(path, max_gigabytes)
    full_name = file.require(variable)
    located = {name: file.find(name, [full_name.rpartition(".")[0]]) for name in _DESCRIPTION}
    stored = {name: value for name, full in located.items() if full and (value := file.load(full)).size}
    return numeric(f"{variable} in {path}", file.load(full_name)), stored
