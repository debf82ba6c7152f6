"""Least squares, through SciPy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import svd
from scipy.sparse.linalg import lsqr

from fresnelops.operators import Diagonal, Kronecker
from fresnelops.operators.arrays import energy, power
from fresnelops.operators.budget import TILE_ENTRIES

from .problem import Problem, Solution
from .solver import Solver


@dataclass(frozen=True, kw_only=True)
class LeastSquares(Solver):
    """The x of least norm among those that minimise ‖y − A x‖: by SVD up to 2²⁰ entries, and by LSQR beyond.

    It has no prior, so `blocks` and `start` change nothing. Where A has full row rank the fit leaves no residual and
    the noise cannot be learned: unless it is given, the noise variance and the variances are then NaN.

    Attributes:
        max_iterations: The limit on LSQR's iterations. The solve is reported as one iteration.
        tolerance: LSQR's relative stopping tolerance.
    """

    max_iterations: int = 1000
    tolerance: float = 1e-9

    def steps(self, problem: Problem) -> Iterator[Solution]:
        operator, y = problem.operator, problem.y
        (rows, count), sides = operator.shape, y.shape[1]
        stored = rows * count <= TILE_ENTRIES
        if stored:
            left, values, right = svd(operator.to_dense().astype(y.dtype), full_matrices=False)
            rank = int((values > values[0] * np.sqrt(max(rows, count)) * 4 * np.finfo(operator.dtype).eps).sum())
            inverse = right[:rank].conj().T / values[:rank]
            x, spread, converged = inverse @ (left[:, :rank].conj().T @ y), power(inverse).sum(axis=1), True
        else:
            every_side = Kronecker(operator, Diagonal(np.ones(sides)))
            options = {"atol": self.tolerance, "btol": self.tolerance, "iter_lim": self.max_iterations}
            flat, status = lsqr(every_side, y.ravel(), **options)[:2]
            x, rank, converged = flat.reshape(count, sides), min(rows, count), status not in (3, 6, 7)
            spread = problem.inverse_energies * (rank / count) ** 2
        unknown = problem.noise_variance is None and rank == rows
        learned = np.nan if unknown else energy(problem.residual(x)) / (sides * max(rows - rank, 1))
        noise = learned if problem.noise_variance is None else problem.noise_variance
        yield Solution(x, noise * spread, noise, converged, 0, not stored)
