"""The compiled inner loops of `FreeAtoms`.

The parameter vector has five parts, each with one entry per atom: the relative changes of the gains' magnitudes, their
phases, the angles, the curvatures and the BS angles.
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
def weighted_rows(waves: Array, shapes: Array) -> Array:
    """Every wave times the first shape, then times the second, and so on."""
    rows = np.empty((len(shapes) * len(waves), waves.shape[1]), waves.dtype)
    for row in range(len(rows)):
        wave, shape = waves[row % len(waves)], shapes[row // len(waves)]
        for n in range(len(wave)):
            rows[row, n] = complex(wave[n].real * shape[n], wave[n].imag * shape[n])
    return rows


@kernel
def hadamard_normal_equations(
    pilot_gram: Array, by_antenna: Array, gains: Array, at_bs: Array, bs_shape: Array, prior: Array
) -> tuple[Array, Array]:
    """The normal equations, using that each column of the Jacobian is a pilot vector ⊗ a BS-antenna vector.

    `by_antenna` is the correlation of the residual with each pilot vector, at each BS antenna.
    """
    count, antennas = at_bs.shape
    over_bs, bs_gram = np.empty((2 * count, antennas), np.complex128), np.empty((2 * count, 2 * count), np.complex128)
    for i in range(2 * count):
        for m in range(antennas):
            over_bs[i, m] = gains[i % count] * at_bs[i % count, m] * (bs_shape[m] if i >= count else 1.0)
        for j in range(i + 1):
            bs_gram[i, j] = _inner(over_bs[i], over_bs[j])
            bs_gram[j, i] = np.conj(bs_gram[i, j])
    hessian, gradient = np.empty((5 * count, 5 * count)), np.empty(5 * count)
    for p in range(5):
        for i in range(count):
            row, pilot_row, bs_row = p * count + i, _PILOT_FACTOR[p] * count + i, _BS_FACTOR[p] * count + i
            gradient[row] = (np.conj(_CONSTANT[p]) * _inner(over_bs[bs_row], by_antenna[pilot_row])).real + prior[
                1, row
            ]
            for q in range(5):
                constant = np.conj(_CONSTANT[p]) * _CONSTANT[q]
                first, bs_first = _PILOT_FACTOR[q] * count, _BS_FACTOR[q] * count
                for j in range(count):
                    product = pilot_gram[pilot_row, first + j] * bs_gram[bs_row, bs_first + j]
                    hessian[row, q * count + j] = (constant * product).real
            hessian[row, row] += prior[0, row]
    return hessian, gradient


@kernel
def _inner(a: Array, b: Array) -> complex:
    total = 0j
    for m in range(len(a)):
        total += np.conj(a[m]) * b[m]
    return total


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
    """Atoms × subarrays: the real part of the residual's correlation with each subarray of an atom, over its gain."""
    pulls = np.zeros((len(gains), subarrays))
    for i in range(len(gains)):
        inverse = np.conj(gains[i]) / (abs(gains[i]) ** 2 + 1e-300)
        for n in range(len(labels)):
            pulls[i, labels[n]] += (matched[i, n] * np.conj(waves[i, n]) * inverse).real
    return pulls
