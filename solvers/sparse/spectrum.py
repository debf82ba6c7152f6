"""Ridge regression at any weight, and sums over the eigenvalues of A Aᴴ: exact for a small A, matrix-free beyond."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, eigh_tridiagonal, svd

from fresnelops.operators import Operator
from fresnelops.operators.arrays import Array, energy, like
from fresnelops.operators.budget import DENSE_ENTRIES
from fresnelops.operators.posterior import random_signs, solve_covariance

from .problem import NOISE_FLOOR, row_power

_LANCZOS_STEPS = 30
# A is always factorised up to the first side length, and up to the second if it is ill-conditioned.
_SMALL_SIDE, _LARGEST_SIDE = 256, 2048
_WITHIN_DIGITS = 1e-7
_WELL_CONDITIONED = 1500.0  # the ratio of eigenvalues up to which conjugate gradients are quick


class Ridge(NamedTuple):
    """The x that minimises ‖r − A x‖² + weight ‖x‖², its ‖r − A x‖², and that minimum."""

    x: Array
    misfit: float
    cost: float


class Spectrum:
    """`eigenvalues` of A Aᴴ with their `counts`, from Lanczos quadrature. Each `ridge` is by conjugate gradients."""

    least_noise = NOISE_FLOOR
    """The share of the data's power below which a noise variance would not be resolved."""

    def __init__(self, operator: Operator, y: Array) -> None:
        self.operator, self.y, self.tall = operator, y, operator.shape[0] > operator.shape[1]
        self.wide = operator.H if self.tall else operator
        side = self.wide.shape[0]
        basis, diagonal, beside = [random_signs(np.random.default_rng(0), (side,), y) / side**0.5], [], []
        for _ in range(2 if side <= _SMALL_SIDE else _LANCZOS_STEPS):
            following, earlier = self.wide.matvec(self.wide.rmatvec(basis[-1])), np.array(basis)
            diagonal.append((overlaps := earlier.conj() @ following)[-1].real)
            following = following - overlaps @ earlier
            beside.append(energy(following) ** 0.5)
            if beside[-1] <= 1e-6 * max(diagonal):
                break
            basis.append(following / beside[-1])
        eigenvalues, vectors = eigh_tridiagonal(np.array(diagonal), np.array(beside[:-1]))
        self.eigenvalues, self.counts = eigenvalues.clip(0), side * vectors[0] ** 2

    def relative_variance(self, rows: int) -> float:
        """The variance of all `rows` eigenvalues, including zeros, divided by their squared mean."""
        return float(rows * (self.counts @ self.eigenvalues**2) / (self.counts @ self.eigenvalues) ** 2 - 1)

    def fit_for(self, weight: float) -> "Spectrum":
        """Itself, or the exact spectrum if a ridge of this weight is too ill-conditioned for conjugate gradients."""
        lowest, highest = self.eigenvalues[[0, -1]] + weight
        hard = highest > _WELL_CONDITIONED * lowest and _affordable(self.operator)
        return ExactSpectrum(self.operator, self.y) if hard else self

    def ridge(self, start: Array, weight: float) -> Ridge:
        """For r = y − A `start`."""
        operator, residual = self.operator, self.y - self.operator.matmat(start)
        right = operator.rmatmat(residual) if self.tall else residual
        if len(self.eigenvalues) == 1:  # orthogonal rows, or columns, of one length
            solved = right / (self.eigenvalues[0] + weight)
        else:
            solved = solve_covariance(self.wide, np.ones(self.wide.shape[1]), weight, right, 1e-4)
        x = solved if self.tall else operator.rmatmat(solved)
        misfit = energy(residual - operator.matmat(x) if self.tall else weight * solved)
        return Ridge(x, misfit, misfit + weight * energy(x))


class ExactSpectrum(Spectrum):
    """The exact spectrum. It works in the basis of the left singular vectors, where `ridge` takes two products."""

    def __init__(self, operator: Operator, y: Array) -> None:
        matrix, tall = like(operator.to_dense(), y), operator.shape[0] > operator.shape[1]
        values, vectors = eigh(matrix.conj().T @ matrix if tall else matrix @ matrix.conj().T, driver="evd")
        if values[0] > _WITHIN_DIGITS * values[-1]:  # the Gram matrix, at a third of the cost, has kept enough digits
            left = matrix @ (vectors / np.sqrt(values)) if tall else vectors
        else:
            left, singular, _ = svd(matrix, full_matrices=False)
            kept = singular > 100 * np.finfo(operator.dtype).eps * singular[0]
            left, values = left[:, kept], singular[kept] ** 2
            self.least_noise = min(float(100 * np.finfo(operator.dtype).eps) ** 2, NOISE_FLOOR)
        self.eigenvalues, self.counts = values, np.ones(len(values))
        self.rows, self.y = left.conj().T @ matrix, left.conj().T @ y
        self.adjoint, self.spare = self.rows.conj().T, energy(y - left @ self.y) * (len(values) < len(y))

    def fit_for(self, weight: float) -> Spectrum:
        return self

    def ridge(self, start: Array, weight: float) -> Ridge:
        solved = (self.y - self.rows @ start) / (self.eigenvalues + weight)[:, None]
        powers = row_power(solved)
        misfit = self.spare + weight**2 * powers.sum()
        return Ridge(self.adjoint @ solved, misfit, misfit + weight * (self.eigenvalues @ powers))


def spectrum_of(operator: Operator, y: Array) -> Spectrum:
    """The exact spectrum if A is small and its singular values differ, and otherwise the Lanczos estimate."""
    estimate = Spectrum(operator, y)
    small = min(operator.shape) <= _SMALL_SIDE and len(estimate.eigenvalues) > 1
    return ExactSpectrum(operator, y) if small and _affordable(operator) else estimate


def _affordable(operator: Operator) -> bool:
    return min(operator.shape) <= _LARGEST_SIDE and operator.shape[0] * operator.shape[1] <= DENSE_ENTRIES
