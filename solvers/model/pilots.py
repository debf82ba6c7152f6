"""The pilots along their eigenmodes, in which both noise and a white channel have independent entries."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.sparse.linalg import lsqr

from fresnelops.operators import Dense, Operator
from fresnelops.operators.arrays import Array, energy, like, power
from fresnelops.operators.budget import BATCH_ENTRIES, DENSE_ENTRIES, TILE_ENTRIES, tiles

SINGLE = np.dtype(np.complex64)
"""The type of derivatives and scans, which need few digits and so run twice as fast."""

_CHEAP = 48  # modes, whose decomposition costs less than a step of the search
_MOST_MODES, _MOST_WORK = 4096, 1 << 37  # and multiplications for their Gram matrix: about a minute's work
_UNEVEN = 1.5  # a variance of the strengths at which taking them as equal would mislead the search


@dataclass(frozen=True, eq=False)
class PilotModes:
    """S = basis @ sensing, where the rows of `sensing` are orthogonal.

    Attributes:
        sensing: Modes × N.
        basis: P × modes, orthonormal, and spanning the constant too; None where the pilots are their own modes.
        strengths: Each mode's squared singular value, as a share of their mean.
        mean_strength: That mean.
        neglected_spread: The variance of the true strengths, where the pilots are taken as orthogonal and are not.
    """

    sensing: Operator
    basis: Array | None
    strengths: Array
    mean_strength: float
    neglected_spread: float = 0.0

    @classmethod
    def of(cls, sensing: Operator, needed: bool = False) -> PilotModes:
        """Costs O(P N min(P, N)); but only two products where the strengths are equal, or similar and not `needed`."""
        pilots, elements = sensing.shape
        if small := pilots * elements <= TILE_ENTRIES:
            sensing = Dense(matrix := _in_double_precision(sensing.to_dense()))
        probe = np.exp(1j * np.sqrt(2) * np.arange(pilots) ** 2)
        image = sensing.matvec(sensing.rmatvec(probe))
        mean = energy(matrix.ravel("K")) / pilots if small else float(np.vdot(probe, image).real) / pilots
        spread = energy(image / mean - probe) / pilots
        wanted = needed or spread > _UNEVEN or (small and min(pilots, elements) <= _CHEAP)
        if spread < 1e-12 or not (wanted and _affordable(sensing)):
            return cls(sensing, None, np.ones(pilots), mean, spread * (spread >= 1e-12))
        if pilots > elements + 1:
            span, triangle = np.linalg.qr(np.c_[_in_double_precision(sensing.to_dense()), np.ones(pilots)])
            sensing = Dense(triangle[:, :-1])
        strengths, basis = np.linalg.eigh(_gram(sensing))
        strengths *= strengths > 1e-13 * strengths[-1]
        rotated: Operator = Dense(basis.conj().T) @ sensing
        if isinstance(sensing, Dense) and sensing.matrix.size <= DENSE_ENTRIES:
            rotated = Dense(basis.conj().T @ sensing.matrix)
        basis = span @ basis if pilots > elements + 1 else basis
        return cls(rotated, basis, strengths / strengths.mean(), float(strengths.mean()))

    @property
    def can_be_refined(self) -> bool:
        return self.neglected_spread > 0.1 and _affordable(self.sensing)

    def diffuse_share(self, rows: Array, samples: float) -> tuple[float, float]:
        """How much of these rows (… × P) is a white channel and not noise, and the inverse of that figure's variance.

        It stands in for the neglected spread: a white channel is stronger in the strong modes, and so back-projects
        to more than noise does.
        """
        if not self.neglected_spread:
            return 0.0, 0.0
        excess = energy(self.back_project(rows)) / (self.mean_strength * energy(rows) + 1e-300) - 1
        samples = samples if self.matrices else len(self) / 2  # one probe gave the mean strength of large pilots
        return excess / self.neglected_spread, samples * self.neglected_spread

    def __len__(self) -> int:
        return len(self.strengths)

    @cached_property
    def matrices(self) -> dict[np.dtype, Array]:
        """`sensing` for operands of each precision, where the pilots are small enough for that. Empty otherwise."""
        if not (isinstance(self.sensing, Dense) and self.sensing.matrix.size <= TILE_ENTRIES):
            return {}
        return {np.dtype(dtype): like(self.sensing.matrix, np.empty(0, dtype)) for dtype in "DF"}

    def to_modes(self, values: Array) -> Array:
        """… × P to … × modes."""
        if self.basis is None:
            return values
        return _times(values.reshape(-1, values.shape[-1]), self.basis.conj()).reshape(*values.shape[:-1], -1)

    def observe(self, rows: Array) -> Array:
        """Rows over the elements (… × N) as the modes see them, in the rows' precision."""
        flat = rows.reshape(-1, rows.shape[-1])
        seen = _times(flat, self.matrices[rows.dtype].T) if self.matrices else self.sensing.matmat(flat.T).T
        return seen.reshape(*rows.shape[:-1], len(self.strengths))

    def back_project(self, rows: Array, dtype: np.dtype = SINGLE) -> Array:
        """The adjoint of `observe`."""
        flat = rows.reshape(-1, rows.shape[-1]).astype(dtype)
        field = _times(flat.conj(), self.matrices[dtype]).conj() if self.matrices else self.sensing.rmatmat(flat.T).T
        return field.reshape(*rows.shape[:-1], -1)

    def filtered(self, rows: Array, gains: Array) -> Array:
        """Sᴴ applied to rows (F × count × modes) behind Wiener gains (count × modes) for strengths of mean one.

        Where the spread was neglected, conjugate gradients apply the same filter to the true strengths.
        """
        if not self.neglected_spread:
            return self.back_project(rows * (gains * (self.strengths > 0) / self.mean_strength), np.dtype(complex))
        damping = np.sqrt(self.mean_strength * (1 / gains[:, 0] - 1).clip(0))
        solved = [
            [lsqr(self.sensing, row, damp, iter_lim=100)[0] for row, damp in zip(each, damping, strict=True)]
            for each in rows
        ]
        return np.array(solved)

    @cached_property
    def total_gain(self) -> float:
        """‖S‖², summed over all entries."""
        return self.mean_strength * len(self)

    @cached_property
    def sketch(self) -> Array:
        """A few rows × N whose Gram matrix is on average that of the pilots."""
        return self.back_project(_mixing(len(self))).conj()

    @cached_property
    def element_gains(self) -> Array:
        """The energy with which the pilots see each element. Large pilots are taken to see all alike, or not at all."""
        if self.matrices:
            return np.vecdot(matrix := self.matrices[SINGLE].T, matrix).real.astype(float)
        gains = power(self.sketch).sum(axis=0)
        seen = gains > 1e-6 * gains.max()
        return seen * (self.total_gain / max(np.count_nonzero(seen), 1))


@lru_cache(maxsize=4)
def _mixing(modes: int, rows: int = 8) -> Array:
    return np.exp(2j * np.pi * np.random.default_rng(0).random((rows, modes))) / np.sqrt(rows)


def _affordable(sensing: Operator) -> bool:
    fewer, more = sorted(sensing.shape)
    return fewer <= _MOST_MODES and fewer**2 * more <= _MOST_WORK


def _times(rows: Array, matrix: Array) -> Array:
    """A real matrix takes the real and imaginary parts as rows of their own, at half the work."""
    if matrix.dtype == rows.dtype:
        return rows @ matrix
    parts, product = np.concatenate([rows.real, rows.imag]) @ matrix, np.empty((len(rows), matrix.shape[1]), rows.dtype)
    product.real, product.imag = parts[: len(rows)], parts[len(rows) :]
    return product


def _in_double_precision(matrix: Array) -> Array:
    """Real if its entries are, which halves the work on it."""
    return (
        matrix.astype(complex, copy=False)
        if np.iscomplexobj(matrix) and matrix.imag.any()
        else matrix.real.astype(float)
    )


def _gram(sensing: Operator) -> Array:
    """S Sᴴ, from a few columns of S at a time where it is stored, and else from a few rows."""
    pilots, elements = sensing.shape
    if isinstance(sensing, Dense):
        parts = (_in_double_precision(sensing.matrix[:, tile]) for tile in tiles(elements, pilots))
        return sum((part @ part.conj().T for part in parts), np.zeros((pilots, pilots)))
    units = np.eye(pilots, dtype=complex)
    each = tiles(pilots, elements, BATCH_ENTRIES // 2)
    return np.hstack([sensing.matmat(sensing.rmatmat(units[:, tile])) for tile in each])
