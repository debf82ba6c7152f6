"""Dense matrices written straight from the papers. Nothing here comes from fresnelops."""

import numpy as np

LIGHT_SPEED = 299_792_458.0


def vec(matrix):
    return np.concatenate(list(np.asarray(matrix).T))


def column_khatri_rao(a, b):
    """A • B."""
    return np.stack([np.kron(a[:, i], b[:, i]) for i in range(a.shape[1])], axis=1)


def row_khatri_rao(a, b):
    """A ∗ B."""
    return np.stack([np.kron(a[n], b[n]) for n in range(len(a))])


def lift(a, b_shape):
    """S(A) of Lemma 1."""
    rows, columns = b_shape
    return np.kron(np.eye(columns), np.vstack([np.kron(np.eye(rows), column[:, None]) for column in a.T]))


def angle_grid(points):
    """(2/M)(m − (M + 1)/2) for m from 1 to M."""
    return 2 / points * (np.arange(1, points + 1) - (points + 1) / 2)


def far_field(elements, angles=None):
    """Far-field response vectors at half a wavelength, by default on the grid."""
    return np.exp(-1j * np.pi * np.outer(np.arange(elements), angle_grid(elements) if angles is None else angles))


def fresnel(positions, wavelength, angles, curvatures):
    """Response vectors under (1), with the curvature (1 − ϑ²)/r, for elements at these distances from the reference."""
    extra = -np.outer(positions, angles) + np.outer(positions**2, curvatures) / 2
    return np.exp(-2j * np.pi / wavelength * extra)


def polar_grid(elements, carrier_hz, rings, points=None):
    """Angles and curvatures of Cui and Dai's grid, ring by ring: ring s lies at r = Z (1 − ϑ²)/s."""
    wavelength, points = LIGHT_SPEED / carrier_hz, points or elements
    first_ring = (elements * wavelength / 2) ** 2 / (2 * wavelength * 1.2**2)
    return np.tile(angle_grid(points), rings), np.repeat(np.arange(rings), points) / first_ring


def centred(elements, spacing):
    """δₙ d with δₙ = (2n − N − 1)/2."""
    return (2 * np.arange(1, elements + 1) - elements - 1) / 2 * spacing


def polar(elements, carrier_hz, rings, angle_offsets=0, curvature_offsets=0, points=None):
    """Q(Δφ̄, Δr̄), measured from the centre of the array."""
    wavelength = LIGHT_SPEED / carrier_hz
    angles, curvatures = polar_grid(elements, carrier_hz, rings, points)
    return fresnel(
        centred(elements, wavelength / 2), wavelength, angles + angle_offsets, curvatures + curvature_offsets
    )


def element_positions(shape, spacing):
    """Elements × 3, row by row, in the plane y = 0."""
    return np.array([(x, 0, z) for z in centred(shape[0], spacing) for x in centred(shape[1], spacing)])


def spherical(shape, spacing, frequency_hz, angles, ranges, vertical_angles=0):
    """exp(−j2π (r⁽ⁿ⁾ − r)/λ) from the distance between each element and each source."""
    u, v, ranges = np.broadcast_arrays(angles, vertical_angles, ranges)
    sources = np.stack([u, np.sqrt(1 - u**2 - v**2), v], axis=-1) * ranges[:, None]
    distances = np.linalg.norm(element_positions(shape, spacing)[:, None] - sources, axis=-1)
    return np.exp(-2j * np.pi * frequency_hz / LIGHT_SPEED * (distances - ranges))


def expansion(elements, subarrays):
    """J = I ⊗ 1 where the subarrays divide the array; in general element n lies in subarray ⌊n K / N⌋."""
    return np.array([[float(n * subarrays // elements == k) for k in range(subarrays)] for n in range(elements)])


def selector(eta, bs_antennas):
    """ηᵀ ⊗ I_M."""
    return np.kron(eta[None], np.eye(bs_antennas))


def d1(eta, q, phi, f):
    """D₁ of (11)."""
    return selector(eta, len(f)) @ np.kron(q * phi, f)


def d2(eta, q, f, x):
    """D₂ of (14)."""
    return (np.kron(x[None], selector(eta, len(f))) * vec(np.kron(q, f))) @ lift(np.ones(f.shape), q.shape)


def d2_of_subarrays(eta, q, f, x, subarrays):
    """D₂ of (23)."""
    return d2(eta, q, f, x) @ lift(np.ones((len(q) // subarrays, 1)), (subarrays, q.shape[1]))


def over_pilots(matrix, ris_phases, *others):
    """(6): the matrices of all pilots, one below the other."""
    return np.vstack([matrix(eta, *others) for eta in ris_phases.T])
