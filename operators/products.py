"""Kronecker and Khatri-Rao products. Indices follow `numpy.kron`: the second factor's runs fastest."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .algebra import Operator, as_operator
from .arrays import Array, as_indices, like
from .budget import DENSE_ENTRIES, STORED_ENTRIES, tiles
from .contractions import contract, contract_lifted, spread
from .posterior import Posterior, in_double_precision

_FEW_COLUMNS = 96  # up to this many active columns, one posterior is faster than several smaller ones


def _distinct(indices: Array, operator: Operator) -> tuple[Array, Array]:
    """The distinct values of `indices`, and the position of every index among them."""
    named = np.zeros(operator.shape[1], bool)
    named[indices] = True
    distinct, place = np.flatnonzero(named), np.empty(len(named), np.intp)
    place[distinct] = np.arange(len(distinct))
    return distinct, place[indices]


def repeated_columns(operator: Operator, indices: Array) -> Array:
    """`operator.columns(indices)`, computing a column that is named many times only once."""
    distinct, place = _distinct(indices, operator)
    return operator.columns(distinct)[:, place]


def _repeated_gram(operator: Operator, indices: Array) -> Array:
    distinct, place = _distinct(indices, operator)
    return operator.gram(distinct)[place][:, place]


def _outer_columns(a: Array, b: Array) -> Array:
    return (a[:, None] * b).reshape(len(a) * len(b), a.shape[1])


def _stored_factors(a: Operator, of_a: Array, b: Operator, of_b: Array) -> tuple[Array, Array] | None:
    return (a.columns(of_a), b.columns(of_b)) if max(a.shape[0], b.shape[0]) * len(of_a) <= DENSE_ENTRIES else None


def _along_fast_index(product: Any, x: Array, slow: int, fast: int) -> Array:
    """(I ⊗ B) X for the block product of B, with X of `slow` · `fast` rows."""
    batch = x.shape[1]
    if batch == 1:
        return product(x.reshape(slow, fast).T).T.reshape(-1, 1)
    mapped = product(x.reshape(slow, fast, batch).swapaxes(0, 1).reshape(fast, slow * batch))
    return mapped.reshape(len(mapped), slow, batch).swapaxes(0, 1).reshape(slow * len(mapped), batch)


def _along_slow_index(product: Any, x: Array, slow: int, fast: int) -> Array:
    """(A ⊗ I) X for the block product of A."""
    mapped = product(x.reshape(slow, fast * x.shape[1]))
    return mapped.reshape(len(mapped) * fast, x.shape[1])


class Kronecker(Operator):
    """The Kronecker product A ⊗ B, applied as (A ⊗ B) vec(X) = vec(B X Aᵀ) with one block product per factor.

    Each factor may be an array or any operator. If B is a scaled unitary matrix, `posterior` splits into one problem on
    A for each column of B.
    """

    def __init__(self, a: Any, b: Any) -> None:
        self.a, self.b = as_operator(a), as_operator(b)
        (a_rows, a_columns), (b_rows, b_columns) = self.a.shape, self.b.shape
        self.unit_modulus = self.a.unit_modulus and self.b.unit_modulus
        # The order that would take fewer multiplications if both factors were stored.
        self._a_first = a_rows * b_columns * (a_columns + b_rows) <= a_columns * b_rows * (b_columns + a_rows)
        super().__init__((a_rows * b_rows, a_columns * b_columns), np.promote_types(self.a.dtype, self.b.dtype))

    def _forward(self, x: Array) -> Array:
        (a_rows, a_columns), (b_rows, b_columns) = self.a.shape, self.b.shape
        if self._a_first:
            x = _along_slow_index(self.a._forward, x, a_columns, b_columns)
            return _along_fast_index(self.b._forward, x, a_rows, b_columns)
        x = _along_fast_index(self.b._forward, x, a_columns, b_columns)
        return _along_slow_index(self.a._forward, x, a_columns, b_rows)

    def _backward(self, y: Array) -> Array:
        (a_rows, a_columns), (b_rows, b_columns) = self.a.shape, self.b.shape
        if self._a_first:
            y = _along_fast_index(self.b._backward, y, a_rows, b_rows)
            return _along_slow_index(self.a._backward, y, a_rows, b_columns)
        y = _along_slow_index(self.a._backward, y, a_rows, b_rows)
        return _along_fast_index(self.b._backward, y, a_columns, b_rows)

    def _adjoint(self) -> Operator:
        return Kronecker(self.a.H, self.b.H)

    def columns(self, indices: ArrayLike) -> Array:
        of_a, of_b = np.divmod(as_indices(indices), self.b.shape[1])
        return _outer_columns(repeated_columns(self.a, of_a), repeated_columns(self.b, of_b))

    def _column_factors(self, indices: Array) -> tuple[Array, Array] | None:
        of_a, of_b = np.divmod(indices, self.b.shape[1])
        return _stored_factors(self.a, of_a, self.b, of_b)

    def _combination(self, indices: Array, weights: Array) -> Array:
        (b_rows, b_columns), batch = self.b.shape, weights.shape[1]
        of_a, of_b = np.divmod(indices, b_columns)
        in_a, at_a = _distinct(of_a, self.a)
        x = np.zeros((len(in_a) * b_columns, batch), weights.dtype)
        x[at_a * b_columns + of_b] = weights
        halfway = _along_fast_index(self.b._forward, x, len(in_a), b_columns).reshape(len(in_a), b_rows * batch)
        return self.a._combination(in_a, halfway).reshape(self.shape[0], batch)

    @cached_property
    def _norms(self) -> Array:
        return np.outer(self.a.column_norms(), self.b.column_norms()).ravel()

    def column_norms(self) -> Array:
        return self._norms.copy()

    def gram(self, indices: ArrayLike) -> Array:
        of_a, of_b = np.divmod(as_indices(indices), self.b.shape[1])
        return _repeated_gram(self.a, of_a) * _repeated_gram(self.b, of_b)

    def _normal_equations(self, indices: Array, y: Array) -> tuple[Array, Array]:
        of_a, of_b = np.divmod(indices, self.b.shape[1])
        (in_a, at_a), (in_b, at_b) = _distinct(of_a, self.a), _distinct(of_b, self.b)
        if max(self.a.shape[0] * len(in_a), self.b.shape[0] * len(in_b)) > DENSE_ENTRIES:
            return super()._normal_equations(indices, y)
        a, b = like(self.a.columns(in_a), y), like(self.b.columns(in_b), y)
        a_adjoint, b_adjoint = a.conj().T, b.conj().T
        gram = (a_adjoint @ a)[at_a][:, at_a] * (b_adjoint @ b)[at_b][:, at_b]
        halfway = (a_adjoint @ y.reshape(len(a), -1)).reshape(len(in_a), len(b), y.shape[1])
        return gram, np.einsum("sm,smb->sb", b_adjoint[at_b], halfway[at_a])

    def unitary_scale(self) -> float | None:
        a, b = self.a.unitary_scale(), self.b.unitary_scale()
        return a * b if a and b else None

    def posterior(self, y: Array, prior_variance: Array, noise_variance: float) -> Posterior:
        scale, rows, parts = self.b.unitary_scale(), self.a.shape[0], self.b.shape[0]
        if not scale or np.count_nonzero(prior_variance != 0) <= min(_FEW_COLUMNS, 2 * rows):
            return super().posterior(y, prior_variance, noise_variance)
        y = in_double_precision(y, self)
        rotated = _along_fast_index(self.b._backward, y, rows, parts) / scale
        each = [
            self.a.posterior(rotated[part::parts], scale**2 * prior_variance[part::parts], noise_variance)
            for part in range(parts)
        ]
        return Posterior(
            np.stack([part.mean for part in each], axis=1).reshape(self.shape[1], y.shape[1]) / scale,
            np.stack([part.variance for part in each], axis=1).ravel() / scale**2,
            sum(part.log_evidence for part in each),
            all(part.exact for part in each),
        )


class ColumnKhatriRao(Operator):
    """The column-wise Khatri-Rao product A • B, whose column i is aᵢ ⊗ bᵢ. It is applied as vec(B diag(x) Aᵀ).

    A product costs one product with A for each row of B. A stays matrix-free, while the entries of B are computed one
    tile at a time, so put the taller factor first.
    """

    def __init__(self, a: Any, b: Any) -> None:
        self.a, self.b = as_operator(a), as_operator(b)
        if self.a.shape[1] != self.b.shape[1]:
            raise ValueError(f"a column-wise Khatri-Rao product needs equal column counts, got {self.a!r}, {self.b!r}")
        shape = (self.a.shape[0] * self.b.shape[0], self.a.shape[1])
        super().__init__(shape, np.promote_types(self.a.dtype, self.b.dtype))

    @cached_property
    def _small_b(self) -> Array | None:
        return self.b.to_dense().T if self.b.shape[0] * self.b.shape[1] <= STORED_ENTRIES else None

    def _rows_of_b(self, rows: slice, operand: Array) -> Array:
        """Those rows of B, transposed."""
        stored = self._small_b
        chosen = self.b.T.columns(np.arange(rows.start, rows.stop)) if stored is None else stored[:, rows]
        return np.ascontiguousarray(chosen, operand.dtype)

    def _forward(self, x: Array) -> Array:
        (count, batch), a_rows, b_rows = x.shape, self.a.shape[0], self.b.shape[0]
        x, y = np.ascontiguousarray(x), np.empty((a_rows, b_rows, batch), x.dtype)
        for rows in tiles(b_rows, max(count, a_rows) * batch):
            width = rows.stop - rows.start
            spread(self._rows_of_b(rows, x), x, weighted := np.empty((count, width, batch), x.dtype))
            y[:, rows] = self.a._forward(weighted.reshape(count, width * batch)).reshape(a_rows, width, batch)
        return y.reshape(self.shape[0], batch)

    def _backward(self, y: Array) -> Array:
        count, batch, a_rows, b_rows = self.shape[1], y.shape[1], self.a.shape[0], self.b.shape[0]
        y, x = y.reshape(a_rows, b_rows, batch), np.zeros((count, batch), y.dtype)
        for rows in tiles(b_rows, max(count, a_rows) * batch):
            width = rows.stop - rows.start
            matched = self.a._backward(y[:, rows].reshape(a_rows, width * batch)).reshape(count, width, batch)
            contract(self._rows_of_b(rows, y), np.ascontiguousarray(matched), x)
        return x

    def columns(self, indices: ArrayLike) -> Array:
        return _outer_columns(self.a.columns(indices), self.b.columns(indices))

    def _column_factors(self, indices: Array) -> tuple[Array, Array] | None:
        return _stored_factors(self.a, indices, self.b, indices)

    def _combination(self, indices: Array, weights: Array) -> Array:
        if 2 * len(indices) > self.shape[1] or not (factors := self._column_factors(indices)):
            return super()._combination(indices, weights)
        return ColumnKhatriRao(*factors)._forward(weights)

    def column_norms(self) -> Array:
        return self.a.column_norms() * self.b.column_norms()

    def gram(self, indices: ArrayLike) -> Array:
        return self.a.gram(indices) * self.b.gram(indices)


class RowKhatriRao(Operator):
    """The row-wise Khatri-Rao product A ∗ B = (Aᵀ • Bᵀ)ᵀ, whose row n is A[n] ⊗ B[n].

    If B has J columns, column i · J + j is the entrywise product aᵢ ⊙ bⱼ, and a product costs J products with A.
    """

    def __init__(self, a: Any, b: Any) -> None:
        self.a, self.b = as_operator(a), as_operator(b)
        if self.a.shape[0] != self.b.shape[0]:
            raise ValueError(f"a row-wise Khatri-Rao product needs equal row counts, got {self.a!r} and {self.b!r}")
        self.unit_modulus = self.a.unit_modulus and self.b.unit_modulus
        self._of_adjoints = ColumnKhatriRao(self.a.H, self.b.H)
        super().__init__((self.a.shape[0], self._of_adjoints.shape[0]), self._of_adjoints.dtype)

    def _forward(self, x: Array) -> Array:
        return self._of_adjoints._backward(x)

    def _backward(self, y: Array) -> Array:
        return self._of_adjoints._forward(y)

    def _adjoint(self) -> Operator:
        return self._of_adjoints

    def columns(self, indices: ArrayLike) -> Array:
        of_a, of_b = np.divmod(as_indices(indices), self.b.shape[1])
        return repeated_columns(self.a, of_a) * repeated_columns(self.b, of_b)

    def column_norms(self) -> Array:
        if self.b.unit_modulus:
            return self.a.column_norms().repeat(self.b.shape[1])
        return super().column_norms()


class KroneckerLift(Operator):
    """The matrix S(A) for which vec(B ⊗ A) = S(A) vec(B) for every B of `b_shape`; Lemma 1 of TS-JBE.

    It stores only A. A product costs one multiplication per entry of B ⊗ A.
    """

    def __init__(self, a: Any, b_shape: tuple[int, int]) -> None:
        self.a, self.b_shape = as_operator(a).to_dense(), b_shape
        entries = b_shape[0] * b_shape[1]
        super().__init__((entries * self.a.size, entries), self.a.dtype)

    def _forward(self, x: Array) -> Array:
        rows, columns = self.b_shape
        lifted = np.einsum("jib,kl->jlikb", x.reshape(columns, rows, x.shape[1]), like(self.a, x))
        return lifted.reshape(self.shape[0], x.shape[1])

    def _backward(self, y: Array) -> Array:
        (rows, columns), (a_rows, a_columns) = self.b_shape, self.a.shape
        x = np.zeros((columns, rows, y.shape[1]), y.dtype)
        lifted = np.ascontiguousarray(y).reshape(columns, a_columns, rows, a_rows, y.shape[1])
        contract_lifted(np.ascontiguousarray(self.a.T, y.dtype), lifted, x)
        return x.reshape(self.shape[1], y.shape[1])

    def column_norms(self) -> Array:
        return np.full(self.shape[1], np.linalg.norm(self.a))
