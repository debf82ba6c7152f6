"""The waves that meet one aperture."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import NO_PARAMETERS, path_lengths, phasors

from .link import Link

DELAY, AMPLITUDE, PHASE = 5, 6, 7
"""The parameters of a wave that follow the five of its wavefront. The last two are relative changes of its gain."""


@dataclass(eq=False)
class Bundle:
    """Waves on an aperture, one a row: gain · spectrum[f] · exp(−j2π Δf delay) · response[f, n] · visibility[n].

    Attributes:
        geometry: Waves × 6: the wavefront, then the delay in seconds.
        gains: One complex number a wave.
        free: Waves × 8: which parameters refinement may move.
        spectra: Waves × F: ones, but for waves that have a gain of their own on each subcarrier.
        visibility: Waves × N, or waves × 1 where every wave lights the whole aperture.
        outline_nats: What it costs to describe each wave's visible region.
    """

    link: Link
    aperture: Aperture
    geometry: Array
    gains: Array
    free: Array
    spectra: Array
    visibility: Array
    outline_nats: Array

    @classmethod
    def single(
        cls, link: Link, aperture: Aperture, geometry: Array, gain: complex, free: Array, visibility: Array
    ) -> Bundle:
        spectra = np.ones((1, link.subcarriers), complex)
        return cls(
            link,
            aperture,
            geometry[None],
            np.array([gain], complex),
            free[None],
            spectra,
            visibility[None],
            np.zeros(1),
        )

    def __len__(self) -> int:
        return len(self.gains)

    def __getitem__(self, rows: Any) -> Bundle:
        return Bundle(self.link, self.aperture, *(getattr(self, name)[rows] for name in _PER_WAVE))

    def __add__(self, other: Bundle) -> Bundle:
        joined = (np.concatenate([getattr(self, name), getattr(other, name)]) for name in _PER_WAVE)
        return Bundle(self.link, self.aperture, *joined)

    def but(self, **changes: Any) -> Bundle:
        """A copy with these fields changed, which keeps the responses where the geometry stays."""
        bundle = object.__new__(Bundle)
        bundle.__dict__.update(self.__dict__, **changes)
        bundle.__dict__.pop("values", None)
        if "geometry" in changes:
            bundle.__dict__.pop("responses", None)
        return bundle

    @cached_property
    def responses(self) -> Array:
        """Waves × F × N, of unit modulus, with the delays."""
        link = self.link
        lengths, _ = path_lengths(self.aperture, self.geometry[:, :DELAY], NO_PARAMETERS)
        if not link.wideband:
            return phasors(lengths, link.cycles_per_m[0])[:, None]
        cycles = lengths[:, None] * link.cycles_per_m[:, None]
        cycles += self.geometry[:, DELAY, None, None] * link.offsets_hz[:, None]
        return phasors(cycles, 1.0)

    @property
    def unshaded(self) -> Array:
        """Waves × F × N, as if every wave lit the whole aperture."""
        return self.responses * (self.gains[:, None] * self.spectra)[:, :, None]

    @cached_property
    def values(self) -> Array:
        """Waves × F × N."""
        values = self.unshaded
        if self.visibility.shape[1] > 1:
            values *= self.visibility[:, None]
        return values

    @property
    def energies(self) -> Array:
        """Each wave's mean power over the band and the aperture."""
        return power(self.gains) * power(self.spectra).mean(axis=1) * power(self.visibility).mean(axis=1)

    @property
    def selective(self) -> Array:
        """Which waves have a gain of their own on each subcarrier."""
        return (self.spectra != 1).any(axis=1)


_PER_WAVE = [field.name for field in fields(Bundle)][2:]
