"""OMP on the cascade as it is written without fresnelops: on stored factors in NumPy, and through PyLops.

They are compared with fresnelops' OMP on the same task: a given number of atoms, and one grid angle per element.
"""

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.solvers import OMP, Measurement, OnGrid
from fresnelops.solvers.channel.grids import bs_grid, polar_grid

from .catalogue import kronecker, matrix, stored

ATOMS = 36  # four for each of the nine paths, since none lies on the grid
_LARGEST = 1 << 26  # entries of the stored dictionary (1 GB)


def _factors(measurement: Measurement) -> tuple[Array, Array, Array]:
    atoms = stored(polar_grid(measurement), _LARGEST)
    return atoms, measurement.pilots.to_dense().T @ atoms, stored(bs_grid(measurement))


def numpy_omp(measurement: Measurement) -> Array:
    atoms, seen, at_bs = _factors(measurement)
    y, norms = measurement.y.T, np.linalg.norm(seen, axis=0)
    residual, support = y, []
    for _ in range(ATOMS):
        support.append(np.argmax(abs(at_bs.T @ (residual.conj().T @ seen)) / norms))
        angle, atom = np.divmod(support, len(norms))
        columns = (seen[:, None, atom] * at_bs[:, angle]).reshape(y.size, -1)
        gains = np.linalg.solve(columns.conj().T @ columns, columns.conj().T @ y.ravel())
        residual = y - (columns @ gains).reshape(y.shape)
    return at_bs[:, angle] * gains @ atoms[:, atom].T


def pylops_omp(measurement: Measurement) -> Array:
    from pylops.optimization.sparsity import omp

    atoms, seen, at_bs = _factors(measurement)
    operator = kronecker(matrix(seen), matrix(at_bs))
    gains = omp(operator, measurement.y.T.ravel(), niter_outer=ATOMS, niter_inner=4, sigma=0)[0]
    return at_bs @ (atoms @ gains.reshape(-1, len(at_bs))).T


YARDSTICKS = {
    "OMP in fresnelops": OnGrid(solver=OMP(sparsity=ATOMS), oversampling=1, bs_oversampling=1),
    "OMP in NumPy": numpy_omp,
    "OMP in PyLops": pylops_omp,
}
