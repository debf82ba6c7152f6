"""The pilots along their eigenmodes, in which both noise and a white channel have independent entries."""

from functools import cached_property, lru_cache

import numpy as np
from scipy.sparse.linalg import lsqr

from fresnelops.operators import Dense, Diagonal, Operator
from fresnelops.operators.arrays import Array, energy, like, power, product_dtype
from fresnelops.operators.budget import BATCH_ENTRIES, DENSE_ENTRIES, TILE_ENTRIES, tiles

SINGLE = np.dtype(np.complex64)  # for derivatives and scans, which need few digits and run twice as fast with it

_CHEAP = 64  # up to this many modes, the decomposition costs less than a step of the search
_MOST_MODES, _MOST_WORK = 4096, 1 << 37  # the most modes, and multiplications for their Gram matrix (about a minute)
_UNEVEN = 1.5  # the variance of the strengths above which treating them as equal would mislead the search


class PilotModes:
    """The decomposition S = `basis` @ `sensing`, where `sensing` (modes × N) has orthogonal rows.

    The rows have energies `strengths` · `mean_strength`. The decomposition costs O(P N min(P, N)), so it is skipped
    unless it is `needed` or cheap, or the strengths are very unequal. If it is skipped, the pilots themselves serve as
    modes: `basis` is None, `strengths` are ones, and `neglected_spread` is the variance of the true strengths.
    """

    def __init__(self, sensing: Operator, needed: bool = False) -> None:
        (pilots, elements), (fewer, more) = sensing.shape, sorted(sensing.shape)
        self.small = fewer * more <= TILE_ENTRIES
        if small := self.small and not isinstance(sensing, Diagonal):  # a digital array's operator stays diagonal
            sensing = Dense(matrix := _in_double_precision(sensing.to_dense()))
        probe = np.exp(1j * np.sqrt(2) * np.arange(pilots) ** 2)
        image = sensing.matvec(sensing.rmatvec(probe))
        mean = energy(matrix.ravel("K")) / pilots if small else float(np.vdot(probe, image).real) / pilots
        spread, affordable = (
            energy(image / mean - probe) / pilots,
            fewer <= _MOST_MODES and fewer**2 * more <= _MOST_WORK,
        )
        self.basis, self.strengths, self.neglected_spread = None, np.ones(pilots), spread * (spread > 1e-12)
        if self.neglected_spread and affordable and (needed or spread > _UNEVEN or (small and fewer <= _CHEAP)):
            if tall := pilots > elements + 1:  # include the constant in the span, for a direct path
                span, triangle = np.linalg.qr(np.c_[_in_double_precision(sensing.to_dense()), np.ones(pilots)])
                sensing = Dense(triangle[:, :-1])
            strengths, basis = np.linalg.eigh(_gram(sensing))
            stored = isinstance(sensing, Dense) and sensing.matrix.size <= DENSE_ENTRIES
            sensing = Dense(basis.conj().T @ sensing.to_dense()) if stored else Dense(basis.conj().T) @ sensing
            self.basis, mean, self.neglected_spread = span @ basis if tall else basis, float(strengths.mean()), 0.0
            self.strengths = strengths / mean * (strengths > 1e-13 * strengths[-1])
        self.sensing, self.mean_strength, self.total_gain = sensing, mean, mean * len(self)
        self.can_be_refined = affordable and self.neglected_spread > 0
        self.matrices: dict[np.dtype, Array] = {}  # `sensing` as a matrix in each precision, if it is small
        if isinstance(sensing, Dense) and sensing.matrix.size <= TILE_ENTRIES:
            self.small = True
            self.matrices = {np.dtype(dtype): like(sensing.matrix, np.empty(0, dtype)) for dtype in "DF"}

    def __len__(self) -> int:
        return len(self.strengths)

    def to_modes(self, values: Array) -> Array:
        """… × P to … × modes."""
        return values if self.basis is None else _times(values, self.basis.conj())

    def to_pilots(self, values: Array) -> Array:
        """… × modes to … × P."""
        return values if self.basis is None else _times(values, self.basis.T)

    def observe(self, rows: Array) -> Array:
        """Apply `sensing` to rows over the elements (… × N), in the rows' precision."""
        return _times(rows, self.matrices[rows.dtype].T if self.matrices else self.sensing)

    def back_project(self, rows: Array, dtype: np.dtype = SINGLE) -> Array:
        """The adjoint of `observe`."""
        rows = rows.astype(dtype)
        return _times(rows.conj(), self.matrices[dtype]).conj() if self.matrices else _times(rows, self.sensing.H)

    def filtered(self, rows: Array, gains: Array) -> Array:
        """The LMMSE channel for rows (F × count × modes), given the Wiener gains (count × modes).

        If the decomposition was skipped, the damped least-squares problem is solved by LSQR.
        """
        if not self.neglected_spread:
            return self.back_project(rows * (gains * (self.strengths > 0) / self.mean_strength), np.dtype(complex))
        damping = np.sqrt(self.mean_strength * (1 / gains[:, 0] - 1).clip(0))
        return np.array([[lsqr(self.sensing, *pair)[0] for pair in zip(each, damping, strict=True)] for each in rows])

    def diffuse_share(self, rows: Array, samples: float) -> tuple[float, float]:
        """The fraction of the power in rows (… × P) that is a white channel, and the precision of that estimate.

        It replaces the skipped decomposition: a white channel is concentrated in the strong modes, so its
        back-projection has more energy than that of noise.
        """
        if not self.neglected_spread:
            return 0.0, 0.0
        excess = energy(self.back_project(rows)) / (self.mean_strength * energy(rows) + 1e-300) - 1
        samples = samples if self.matrices else len(self) / 2  # the mean strength of large pilots is from one probe
        return excess / self.neglected_spread, samples * self.neglected_spread

    @cached_property
    def sketch(self) -> Array:
        """A random sketch of the pilots: a few rows × N, whose expected Gram matrix is Sᴴ S."""
        return self.back_project(_mixing(len(self))).conj()

    @cached_property
    def element_gains(self) -> Array:
        """The pilots' energy on each element. For large pilot matrices it is taken as either a constant or zero."""
        if self.matrices:
            return Dense(self.matrices[np.dtype(complex)]).column_norms() ** 2
        seen = (gains := power(self.sketch).sum(axis=0)) > 1e-6 * gains.max()
        return seen * (self.total_gain / seen.sum())


@lru_cache(maxsize=4)
def _mixing(modes: int, rows: int = 8) -> Array:
    return np.exp(2j * np.pi * np.random.default_rng(0).random((rows, modes))) / np.sqrt(rows)


def _times(rows: Array, matrix: Array | Operator) -> Array:
    """`rows` @ `matrix`, or an operator applied to each row. A real matrix is not converted to complex."""
    flat = rows.reshape(-1, rows.shape[-1])
    if isinstance(matrix, Operator):  # a few rows at a time, since a product may copy its operand and its result
        product = np.empty((len(flat), matrix.shape[0]), product_dtype(matrix.dtype, rows.dtype))
        for tile in tiles(len(flat), max(matrix.shape), BATCH_ENTRIES):
            product[tile] = matrix.matmat(flat[tile].T).T
    elif matrix.dtype == rows.dtype:
        product = flat @ matrix
    else:
        product = (matrix.T @ np.ascontiguousarray(flat.T).view(matrix.dtype)).view(rows.dtype).T
    return np.ascontiguousarray(product).reshape(*rows.shape[:-1], product.shape[1])


def _in_double_precision(matrix: Array) -> Array:
    """The matrix in double precision, with a real type if all its entries are real."""
    if matrix.dtype.kind != "c":
        return np.asarray(matrix, float)
    return np.asarray(matrix, complex) if matrix.imag.any() else np.array(matrix.real, float)


def _gram(sensing: Operator) -> Array:
    """S Sᴴ, computed in blocks of columns if S is stored, and otherwise in blocks of rows."""
    pilots, elements = sensing.shape
    if isinstance(sensing, Dense):
        parts = (_in_double_precision(sensing.matrix[:, tile]) for tile in tiles(elements, pilots))
        return sum((part @ part.conj().T for part in parts), np.zeros((pilots, pilots)))
    units = np.eye(pilots, dtype=complex)
    return np.hstack([sensing.matmat(sensing.rmatmat(units[:, tile])) for tile in tiles(pilots, elements)])
