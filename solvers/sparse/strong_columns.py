"""An approximation of C = A Γ Aᴴ + σ²I that is exact in the strong columns and treats the others as white noise."""

import numpy as np
from scipy.linalg import get_blas_funcs

from fresnelops.operators import Operator
from fresnelops.operators.arrays import Array, like, power
from fresnelops.operators.budget import DENSE_ENTRIES
from fresnelops.operators.posterior import inverse_cholesky

from .problem import largest

_SINGLE_PRECISION_SNR = 3e4  # above this SNR of one column, rounding would disturb the weak columns
_COLUMNS_A_ROW = 8


class Columns:
    """An operator with the energies of its rows and columns, and a cache of recently used columns."""

    def __init__(self, operator: Operator, energies: Array) -> None:
        self.operator, self.energies, (rows, count) = operator, energies, operator.shape
        self.strengths = np.square(operator.T.column_norms(), dtype=float)
        self.strengths /= self.strengths.mean()
        self.most = min(_COLUMNS_A_ROW * rows, DENSE_ENTRIES // rows)
        self._places, self._kept = np.full(count, -1), np.zeros((0, rows), operator.dtype)

    def transposed(self, indices: Array) -> Array:
        """These columns, one in each row."""
        if len(missing := indices[self._places[indices] < 0]):
            if (len(self._kept) + len(missing)) * len(self.strengths) > 2 * DENSE_ENTRIES:
                self._places[:], self._kept, missing = -1, self._kept[:0], indices
            missing = np.flatnonzero(self._places < 0) if len(self._places) <= 4 * self.most else missing
            self._places[missing] = len(self._kept) + np.arange(len(missing))
            self._kept = np.concatenate([self._kept, self.operator.columns(missing).T])
        return self._kept[self._places[indices]]


class StrongColumns:
    """C, factorised on the columns whose energy is over `least` times the power of the noise and the weak columns.

    With S such columns and R rows it costs O(R S min(R, S)).

    Attributes:
        expected: aᴴC⁻¹a of every column.
        fitted: The degrees of freedom of the posterior mean, tr(I − σ²C⁻¹).
        log_determinant: ln det(C/σ²).
    """

    def __init__(self, columns: Columns, prior: Array, noise: float, least: float, dtype: np.dtype) -> None:
        energies, rows = prior * columns.energies, len(columns.strengths)
        strong = np.flatnonzero(energies > least * (noise + energies @ (energies < noise) / rows))
        strong = strong if len(strong) <= columns.most else strong[largest(energies[strong], columns.most)]
        levels = noise + max(energies.sum() - energies[strong].sum(), 0) / rows * columns.strengths
        if energies.max() < _SINGLE_PRECISION_SNR * levels.mean():
            dtype = np.dtype("F" if dtype.kind == "c" else "f")
        real = np.finfo(dtype).dtype
        self.roots, self.dtype = (levels**-0.5).astype(real)[:, None], dtype
        atoms = columns.transposed(strong)
        atoms = (atoms * like(np.sqrt(prior[strong]), atoms.real)[:, None]).astype(dtype, copy=False)
        atoms *= self.roots.T
        determined, diagonal, log_determinant = self._factorise(atoms)
        diagonal = diagonal.clip(0) / levels
        self.expected = columns.energies * (diagonal @ columns.strengths / rows)
        self.expected[strong] = determined.clip(1e-6) / prior[strong]
        self.fitted, self.log_determinant = (
            rows - noise * diagonal.sum(),
            log_determinant + np.log(levels / noise).sum(),
        )

    def _factorise(self, atoms: Array) -> tuple[Array, Array, float]:
        """For X = atomsᵀ: the diagonals of Xᴴ(I + XXᴴ)⁻¹X and of (I + XXᴴ)⁻¹, and ln det(I + XXᴴ)."""
        self._over_rows = len(atoms) > 0.8 * atoms.shape[1]
        if not len(atoms):
            self._factor = atoms
            return np.zeros(0), np.ones(atoms.shape[1]), 0.0
        rank_update, triangular = get_blas_funcs(("herk" if atoms.dtype.kind == "c" else "syrk", "trmm"), (atoms,))
        system = rank_update(1.0, atoms.T, trans=2 * (not self._over_rows), lower=True)
        system.flat[:: len(system) + 1] += 1
        whitener = inverse_cholesky(system)
        inverse, log_determinant = _energies(whitener.T), -2 * np.log(whitener.diagonal().real).sum(dtype=float)
        if self._over_rows:
            self._factor = whitener
            return (
                _energies(triangular(1.0, whitener, atoms.T, lower=True, overwrite_b=True).T),
                inverse,
                log_determinant,
            )
        self._factor = triangular(1.0, whitener, atoms.T, side=1, lower=True, trans_a=2, overwrite_b=True).T.conj()
        return 1 - inverse, 1 - power(self._factor).sum(axis=0), log_determinant

    def solve(self, y: Array) -> Array:
        """C⁻¹ Y, for Y of rows × right-hand sides."""
        white = y.astype(self.dtype) * self.roots
        there_and_back = (self._factor.T @ (self._factor @ white).conj()).conj()
        return self.roots * (there_and_back if self._over_rows else white - there_and_back)


def _energies(rows: Array) -> Array:
    return np.vecdot(rows, rows).real
