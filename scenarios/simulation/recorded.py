"""Channels from the user's own file, observed through simulated pilots and noise."""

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
    """Ray-traced or measured channels. Trial t takes channel t, and starts again with new pilots when they run out.

    The link is described by the variables of a problem file (`carrier_hz`, `array_shape` and so on), each taken from
    the setting of that name or else from the file.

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

    def _link(self, rng: Generator, trial: int) -> Link:
        changed_ns = self.path.stat().st_mtime_ns if self.path.exists() else 0
        channels, stored = _read(self.path.absolute(), changed_ns, self.variable, self.max_gigabytes)
        cascade = self.link == "ris"
        known = stored | {name: value for name in _DESCRIPTION if (value := getattr(self, name)) is not None}
        known = {name: value for name, value in known.items() if cascade or not name.startswith("bs_")}
        if "carrier_hz" not in known:
            raise ValueError(f"{self.path} has no carrier_hz; give it as a setting")
        subcarriers = np.size(known.get("subcarrier_hz", 0))
        channels = self._stack(channels, subcarriers)
        channel = channels[trial % len(channels)]
        if not channel.any():
            raise ValueError(f"channel {trial % len(channels)} of {self.path} is all zeros and has no SNR; remove it")
        cube = channel.reshape(len(channel) if cascade else 1, -1, subcarriers).transpose(2, 0, 1)
        return Link(cascade, np.array(cube, dtype=complex, order="C"), known)

    def _stack(self, channels: Array, subcarriers: int) -> Array:
        """The channels with trials first."""
        axes = (
            ["BS antennas"] * (self.link == "ris") + ["elements"] + [f"{subcarriers} subcarriers"] * (subcarriers > 1)
        )
        shape = channels.shape
        if len(axes) == 1 and channels.size == max(shape, default=0):
            channels = channels.ravel()  # one channel, as a row or a column
        if channels.ndim == len(axes):
            channels = channels[None]
        elif -channels.ndim <= self.batch_axis < channels.ndim:
            channels = np.moveaxis(channels, self.batch_axis, 0)
        if channels.ndim != len(axes) + 1 or (subcarriers > 1 and channels.shape[-1] != subcarriers):
            raise ValueError(
                f"{self.variable} in {self.path} is {dimensions(shape)}, which is not {' x '.join(axes)} with trials "
                f"along axis {self.batch_axis}; check link, batch_axis and subcarrier_hz"
            )
        return channels


@lru_cache(maxsize=1)
def _read(path: Path, changed_ns: int, variable: str, max_gigabytes: float) -> tuple[Array, dict[str, Array]]:
    """The channels and the link's description. `changed_ns` only keys the cache."""
    file = VariableFile(path, max_gigabytes)
    full_name = file.require(variable)
    located = {name: file.find(name, [full_name.rpartition(".")[0]]) for name in _DESCRIPTION}
    stored = {name: value for name, full in located.items() if full and (value := file.load(full)).size}
    return numeric(f"{variable} in {path}", file.load(full_name)), stored
