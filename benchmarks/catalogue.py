"""Every operator at N elements, with the composition that a PyLops user would write for it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import fresnelops.operators as ours
from fresnelops.operators.arrays import Array

from .measure import CARRIER_HZ, gaussian, phases

BS_ANTENNAS, SUBARRAYS, PILOTS, PATHS = 16, 8, 64, 9
STORED_LIMIT = 1 << 24
"""The reference implementations store no matrix of more entries than this (0.27 GB)."""


class TooLarge(Exception):
    """A reference implementation would need too large a matrix."""


def stored(operator: ours.Operator, limit: int = STORED_LIMIT) -> Array:
    if operator.shape[0] * operator.shape[1] > limit:
        raise TooLarge
    return np.ascontiguousarray(operator.to_dense())


def matrix(operator: Any) -> Any:
    import pylops

    return pylops.MatrixMult(stored(ours.as_operator(operator)), dtype=complex)


def diagonal(values: Array) -> Any:
    import pylops

    return pylops.Diagonal(values.astype(complex), dtype=complex)


def kronecker(a: Any, b: Any) -> Any:
    import pylops

    return pylops.Kronecker(a, b, dtype=complex)


def chirped_ffts(grid: ours.PolarDictionary | ours.FarFieldDictionary) -> Any:
    """Each ring as a diagonal, an FFT and a diagonal."""
    import pylops

    sides = grid.aperture.shape[not grid.aperture.planar :]
    dft = pylops.signalprocessing.FFTND(sides, axes=range(len(sides)), norm="none", engine="scipy", dtype=complex)
    dft = dft.H if isinstance(grid, ours.PolarDictionary) else dft
    corner = grid.H.columns([0])[:, 0].conj().reshape(-1, grid.angles)
    return pylops.HStack(
        [
            pylops.Diagonal(grid.columns([ring * grid.angles])[:, 0].reshape(sides), dtype=complex)
            @ dft
            @ pylops.Diagonal((row / row[0]).reshape(sides), dtype=complex)
            for ring, row in enumerate(corner)
        ]
    )


@dataclass
class Link:
    """The paper's link at N elements: two rings, and nine atoms that are partly hidden."""

    n: int
    dtype: Any = np.complex128
    rings: int = 2

    @cached_property
    def aperture(self) -> ours.Aperture:
        return ours.Aperture(self.n, CARRIER_HZ)

    @cached_property
    def polar(self) -> ours.PolarDictionary:
        return ours.PolarDictionary(self.aperture, rings=self.rings, dtype=self.dtype)

    @cached_property
    def planar(self) -> ours.PolarDictionary:
        side = round(self.n**0.5)
        return ours.PolarDictionary(ours.Aperture((side, side), CARRIER_HZ), rings=self.rings, dtype=self.dtype)

    @cached_property
    def active(self) -> Array:
        return np.isin(np.arange(self.rings * self.n), np.linspace(0, self.rings * self.n - 1, PATHS).astype(int))

    @cached_property
    def masked(self) -> ours.MaskedDictionary:
        return ours.MaskedDictionary(self.polar, ~np.outer(np.arange(SUBARRAYS) < 3, self.active))

    @cached_property
    def pilots(self) -> Array:
        return phases(self.n, PILOTS, dtype=self.dtype)

    @cached_property
    def waves(self) -> ours.WaveDictionary:
        sources = ours.point_sources(self.aperture, np.linspace(-0.9, 0.9, 64), 20 * self.aperture.diameter_m)
        return ours.WaveDictionary(self.aperture, sources, dtype=self.dtype)

    @cached_property
    def gains(self) -> Array:
        return (gaussian(self.rings * self.n, BS_ANTENNAS, dtype=self.dtype) * self.active[:, None]).ravel()

    @cached_property
    def gain(self) -> ours.GainOperator:
        return ours.GainOperator(self.pilots, self.masked, self.far_field(BS_ANTENNAS))

    @cached_property
    def visibility(self) -> ours.VisibilityOperator:
        return ours.VisibilityOperator(self.pilots, self.polar, self.far_field(BS_ANTENNAS), self.gains, SUBARRAYS)

    def far_field(self, elements: int) -> ours.FarFieldDictionary:
        return ours.FarFieldDictionary(elements, dtype=self.dtype)

    def _by_subarray(self, gains: Iterable[Any]) -> Any:
        """One transform for each subarray, of the gains that it sees."""
        import pylops

        transform, labels = chirped_ffts(self.polar), self.masked.labels
        return pylops.VStack(
            [
                pylops.Restriction(self.n, np.flatnonzero(labels == subarray), dtype=complex) @ transform @ seen
                for subarray, seen in enumerate(gains)
            ]
        )

    def pylops_subarrays(self, visibility: Array) -> Any:
        return self._by_subarray(map(diagonal, visibility))

    def pylops_off_grid(self) -> Any:
        """The transform for the atoms that stay, and a stored matrix for those that move."""
        import pylops

        moved, atoms = np.flatnonzero(self.active), self.polar.off_grid(self.active / self.n)
        staying = chirped_ffts(self.polar) @ diagonal(~self.active)
        return staying + matrix(atoms.columns(moved)) @ pylops.Restriction(len(self.active), moved, dtype=complex)

    def pylops_derivative(self) -> Any:
        slope = self.polar.derivative("angle").columns([0]) / self.polar.columns([0])
        return diagonal(slope[:, 0]) @ chirped_ffts(self.polar)

    def pylops_pieces(self) -> Any:
        import pylops

        count = SUBARRAYS * self.polar.shape[1]
        return self._by_subarray(
            pylops.Restriction(count, np.arange(subarray, count, SUBARRAYS), dtype=complex)
            for subarray in range(SUBARRAYS)
        )

    def pylops_subsampled_dft(self) -> Any:
        import pylops

        pilots = ours.SubsampledDft(self.n, PILOTS)
        dft = pylops.signalprocessing.FFT(self.n, norm="none", engine="scipy", dtype=complex)
        return diagonal(pilots.scrambling) @ dft @ pylops.Restriction(self.n, pilots.frequencies, dtype=complex).H

    def pylops_column_khatri_rao(self) -> Any:
        import pylops

        transform = chirped_ffts(self.polar)
        stacked = pylops.VStack([transform @ diagonal(row) for row in gaussian(4, self.polar.shape[1])])
        return pylops.Transpose((4, self.n), (1, 0), dtype=complex) @ stacked

    def pylops_row_khatri_rao(self) -> Any:
        import pylops

        transform = chirped_ffts(self.polar)
        stacked = pylops.HStack([diagonal(column) @ transform for column in self.pilots[:, :4].T])
        return stacked @ pylops.Transpose((self.polar.shape[1], 4), (1, 0), dtype=complex)

    def pylops_gain(self) -> Any:
        return kronecker(matrix(self.gain.a), matrix(self.far_field(BS_ANTENNAS)))


@dataclass(frozen=True)
class Case:
    """An operator and its PyLops equivalent. Where `composed` is None, that is a stored matrix."""

    build: Callable[[Link], ours.Operator]
    composed: Callable[[Link], Any] | None = None
    largest: int = 1 << 16


def _two_subcarriers(link: Link) -> ours.Operator:
    return ours.BlockDiagonal(link.polar.at_frequency(CARRIER_HZ * stretch) for stretch in (0.99, 1.01))


def _random_mask(link: Link) -> Array:
    return gaussian(SUBARRAYS, link.rings * link.n).real > 0


def _uncompressed(link: Link) -> ours.Operator:
    return ours.UncompressedGainOperator(link.pilots, link.masked, link.far_field(link.n), link.far_field(BS_ANTENNAS))


CASES = {
    "FarFieldDictionary": Case(lambda at: at.far_field(at.n), lambda at: chirped_ffts(at.far_field(at.n))),
    "PolarDictionary": Case(lambda at: at.polar, lambda at: chirped_ffts(at.polar)),
    "PolarDictionary, square aperture": Case(lambda at: at.planar, lambda at: chirped_ffts(at.planar)),
    "PolarDictionary, 9 atoms off the grid": Case(lambda at: at.polar.off_grid(at.active / at.n), Link.pylops_off_grid),
    "PolarDictionary, derivative by angle": Case(lambda at: at.polar.derivative("angle"), Link.pylops_derivative),
    "PolarDictionary, off the carrier": Case(lambda at: at.polar.at_frequency(1.01 * CARRIER_HZ)),
    "WaveDictionary, 64 atoms": Case(lambda at: at.waves),
    "MaskedDictionary, 9 atoms masked": Case(
        lambda at: at.masked, lambda at: at.pylops_subarrays(at.masked.visibility)
    ),
    "MaskedDictionary, all atoms masked": Case(
        lambda at: ours.MaskedDictionary(at.polar, _random_mask(at)), lambda at: at.pylops_subarrays(_random_mask(at))
    ),
    "SubarrayDictionary": Case(lambda at: ours.SubarrayDictionary(at.polar, SUBARRAYS), Link.pylops_pieces),
    "Dense, N × 64": Case(lambda at: ours.Dense(at.pilots)),
    "PhaseCodes, N × 64": Case(lambda at: ours.PhaseCodes(at.pilots.real > 0, 2, at.dtype)),
    "SubsampledDft, N × 64": Case(
        lambda at: ours.SubsampledDft(at.n, PILOTS, dtype=at.dtype), Link.pylops_subsampled_dft
    ),
    "Diagonal": Case(lambda at: ours.Diagonal(at.pilots[:, 0].copy()), lambda at: diagonal(at.pilots[:, 0])),
    "BlockDiagonal, 2 subcarriers": Case(_two_subcarriers),
    "Kronecker, Q ⊗ F₄": Case(
        lambda at: ours.Kronecker(at.polar, at.far_field(4).stored()),
        lambda at: kronecker(chirped_ffts(at.polar), matrix(at.far_field(4))),
        largest=4099,
    ),
    "HStack of Q and 4 columns": Case(lambda at: ours.HStack([at.polar, at.pilots[:, :4].copy()])),
    "ColumnKhatriRao, Q • 4 rows": Case(
        lambda at: ours.ColumnKhatriRao(at.polar, gaussian(4, at.rings * at.n, dtype=at.dtype)),
        Link.pylops_column_khatri_rao,
    ),
    "RowKhatriRao, Q ∗ 4 columns": Case(
        lambda at: ours.RowKhatriRao(at.polar, at.pilots[:, :4].copy()), Link.pylops_row_khatri_rao
    ),
    "KroneckerLift, S(4 × 4)": Case(lambda at: ours.KroneckerLift(at.far_field(4), (at.n, 1))),
    "GainOperator": Case(lambda at: at.gain, Link.pylops_gain),
    "UncompressedGainOperator": Case(_uncompressed, largest=64),
    "VisibilityOperator": Case(lambda at: at.visibility),
    "RealForm of VisibilityOperator": Case(lambda at: ours.RealForm(at.visibility)),
}
