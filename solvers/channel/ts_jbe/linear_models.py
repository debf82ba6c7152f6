"""D̃₁ and D̃₂ over a list of free atoms.

Every column is a vector over the pilots times one over the BS antennas. Both operators are built anew in each outer
iteration, so they keep just those factors, and their Gram matrix is the Hadamard product of two small ones.
"""

import numpy as np
from numpy.typing import ArrayLike

from fresnelops.operators import Operator, RealForm
from fresnelops.operators.arrays import Array, energy, power

from .model import Link


class GridAndAtoms(Operator):
    """D̃₁(Φ̄ₛ, Ξ): the whole grid, from which new atoms come, followed by the columns seen[s] ⊗ at_bs[s]."""

    def __init__(self, link: Link, seen: Array, at_bs: Array) -> None:
        self.link, self.grid, self.seen, self.at_bs = link, link.grid, seen, at_bs
        super().__init__((self.grid.shape[0], self.grid.shape[1] + len(seen)))

    def _forward(self, x: Array) -> Array:
        on_grid = x[: self.grid.shape[1]]
        y = _combined(self.seen, self.at_bs, x[len(on_grid) :])
        return (y + self.grid._forward(on_grid) if energy(on_grid) else y).astype(x.dtype, copy=False)

    def _backward(self, y: Array) -> Array:
        return np.concatenate([self.grid._backward(y), _matched(self.seen, self.at_bs, y)], dtype=y.dtype)

    def _factors(self, indices: Array) -> tuple[Array, Array]:
        on_grid, rows = indices < self.grid.shape[1], indices - self.grid.shape[1]
        cells, bs_cells = np.divmod(indices[on_grid], self.grid.b.shape[1])
        if not len(cells):
            return self.seen[rows], self.at_bs[rows]
        seen, at_bs = self.grid.a.columns(cells).T, self.grid.b.columns(bs_cells).T
        if len(cells) == len(indices):
            return seen, at_bs
        rows[on_grid] = np.arange(len(self.seen), len(self.seen) + len(cells))
        return np.concatenate([self.seen, seen])[rows], np.concatenate([self.at_bs, at_bs])[rows]

    def columns(self, indices: ArrayLike) -> Array:
        seen, at_bs = self._factors(np.asarray(indices, dtype=np.intp))
        return (seen[:, :, None] * at_bs[:, None]).reshape(len(seen), self.shape[0]).T

    def gram(self, indices: ArrayLike) -> Array:
        return hadamard_gram(*self._factors(np.asarray(indices, dtype=np.intp)))

    def column_norms(self) -> Array:
        refined = np.sqrt(power(self.seen).sum(axis=1) * self.at_bs.shape[1])
        return np.concatenate([self.link.grid_norms, refined])

    def _normal_equations(self, indices: Array, y: Array) -> tuple[Array, Array]:
        factors = self._factors(indices)
        return hadamard_gram(*factors), _matched(*factors, y)


class AtomPieces(Operator):
    """`RealForm(VisibilityOperator(...))` for a diagonal X: column (s, k) is atom s on subarray k, times its gain.

    `waves` is atoms × elements, and `weighted` is each atom's gain times its BS response, atoms × antennas.
    """

    def __init__(self, link: Link, waves: Array, weighted: Array) -> None:
        pieces = link.measurement.observe_subarrays(waves.T, link.labels)
        self.seen = pieces.reshape(len(pieces), -1).T
        self.at_bs = weighted.repeat(link.subarrays, axis=0)
        super().__init__((2 * len(link.y), len(self.seen)), float)

    def _forward(self, x: Array) -> Array:
        if x.dtype.kind == "c":
            return self._forward(x.real) + 1j * self._forward(x.imag)
        return RealForm.stack(_combined(self.seen, self.at_bs, x)).astype(x.dtype, copy=False)

    def _backward(self, y: Array) -> Array:
        if y.dtype.kind == "c":
            return self._backward(y.real) + 1j * self._backward(y.imag)
        half = len(y) // 2
        return _matched(self.seen, self.at_bs, y[:half] + 1j * y[half:]).real.astype(y.dtype)

    def column_norms(self) -> Array:
        return np.sqrt(power(self.seen).sum(axis=1) * power(self.at_bs).sum(axis=1))

    def _normal_equations(self, indices: Array, y: Array) -> tuple[Array, Array]:
        return hadamard_gram(self.seen[indices], self.at_bs[indices]).real, self._backward(y)[indices]


def _combined(seen: Array, at_bs: Array, x: Array) -> Array:
    weighted = at_bs[:, :, None] * x[:, None]
    return (seen.T @ weighted.reshape(len(seen), at_bs.shape[1] * x.shape[1])).reshape(-1, x.shape[1])


def _matched(seen: Array, at_bs: Array, y: Array) -> Array:
    by_antenna = (seen @ y.conj().reshape(seen.shape[1], -1)).reshape(*at_bs.shape, y.shape[1])
    return (at_bs[:, None] @ by_antenna)[:, 0].conj()


def hadamard_gram(seen: Array, at_bs: Array) -> Array:
    """The Gram matrix of the columns seen[s] ⊗ at_bs[s]."""
    return (seen.conj() @ seen.T) * (at_bs.conj() @ at_bs.T)
