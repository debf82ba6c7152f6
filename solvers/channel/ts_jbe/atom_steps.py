"""The loops of the grid update on free atoms.

The parameters are, for all atoms in turn, the gains' relative sizes, their phases, the angles, the curvatures and the
BS angles.
"""

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.jit import kernel

_CURVATURE_SPREAD = 0.3  # the prior's deviation about the middle of the range searched, as a share of that range

# For each kind of parameter: its factor over the pilots, its factor over the BS antennas, and its constant.
_PILOT_FACTOR, _BS_FACTOR = (0, 0, 1, 2, 0), (0, 0, 0, 0, 1)
_CONSTANT = (1 + 0j, 1j, -2j * np.pi, -2j * np.pi, -2j * np.pi)


@kernel
def prior_terms(
    gains: Array, geometry: Array, gain_variance: float, nearest_m: float, weight: float
) -> tuple[float, Array]:
    """The priors' cost, and what they add to the diagonal and to the right side of the normal equations."""
    count, slope, cost = len(gains), nearest_m / _CURVATURE_SPREAD, 0.0
    terms = np.zeros((2, 5 * count))
    for i in range(count):
        size, bend = weight * abs(gains[i]) ** 2 / gain_variance, (geometry[1, i] * nearest_m - 0.5) / _CURVATURE_SPREAD
        terms[0, i], terms[1, i] = size, -size
        terms[0, 3 * count + i], terms[1, 3 * count + i] = weight * slope**2, -weight * slope * bend
        cost += size + weight * bend**2
    return cost, terms


@kernel
def hadamard_normal_equations(pilot_gram: Array, bs_gram: Array, matched: Array, prior: Array) -> tuple[Array, Array]:
    """A column of the Jacobian is a vector over the pilots times one over the BS antennas."""
    count = prior.shape[1] // 5
    hessian, gradient = np.empty((5 * count, 5 * count)), np.empty(5 * count)
    for p in range(5):
        for i in range(count):
            row, pilot_row, bs_row = p * count + i, _PILOT_FACTOR[p] * count + i, _BS_FACTOR[p] * count + i
            gradient[row] = (np.conj(_CONSTANT[p]) * matched[pilot_row, bs_row]).real + prior[1, row]
            for q in range(5):
                constant = np.conj(_CONSTANT[p]) * _CONSTANT[q]
                first, bs_first = _PILOT_FACTOR[q] * count, _BS_FACTOR[q] * count
                for j in range(count):
                    product = pilot_gram[pilot_row, first + j] * bs_gram[bs_row, bs_first + j]
                    hessian[row, q * count + j] = (constant * product).real
            hessian[row, row] += prior[0, row]
    return hessian, gradient


@kernel
def stepped(geometry: Array, gains: Array, step: Array) -> tuple[Array, Array]:
    """The geometry and the gains after a step."""
    count, moved, scaled = len(gains), geometry.copy(), gains.copy()
    for i in range(count):
        scaled[i] *= (1 + step[i]) * np.exp(1j * step[count + i])
        for row in range(3):
            moved[row, i] += step[(2 + row) * count + i]
    return moved, scaled


@kernel
def subarray_pulls(matched: Array, waves: Array, gains: Array, labels: Array, subarrays: int) -> Array:
    """Atoms × subarrays: the residual's match with each piece, in phase with the atom's gain and relative to it."""
    pulls = np.zeros((len(gains), subarrays))
    for i in range(len(gains)):
        inverse = np.conj(gains[i]) / (abs(gains[i]) ** 2 + 1e-300)
        for n in range(len(labels)):
            pulls[i, labels[n]] += (matched[i, n] * np.conj(waves[i, n]) * inverse).real
    return pulls
