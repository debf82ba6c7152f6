"""Simple operators: diagonal and block-diagonal matrices, column selections, and the real form of a matrix."""

from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .algebra import Operator, as_operator
from .arrays import Array, as_indices, inexact, like
from .foreign import from_real_vectors
from .posterior import Posterior, in_double_precision


class Diagonal(Operator):
    """diag(values). O(n) a product."""

    def __init__(self, values: ArrayLike) -> None:
        values = np.asarray(values)
        if values.ndim != 1:
            raise ValueError(f"a diagonal must be a vector, and got shape {values.shape}")
        self.values = values.astype(inexact(values.dtype), copy=False)
        super().__init__((len(values), len(values)), values.dtype)

    def _forward(self, x: Array) -> Array:
        return like(self.values, x)[:, None] * x

    def _backward(self, y: Array) -> Array:
        return like(self.values, y).conj()[:, None] * y

    def _adjoint(self) -> Operator:
        return Diagonal(self.values.conj())

    def column_norms(self) -> Array:
        return abs(self.values)


class BlockDiagonal(Operator):
    """blkdiag(A₁, A₂, …) from a sequence of blocks, such as one dictionary per subcarrier. One product with each."""

    def __init__(self, blocks: Iterable[Any]) -> None:
        self.blocks = [as_operator(block) for block in blocks]
        if not self.blocks:
            raise ValueError("a block-diagonal operator needs at least one block")
        corners = np.cumsum([(0, 0), *(block.shape for block in self.blocks)], axis=0).tolist()
        self._placed = [
            (block, slice(top, bottom), slice(left, right))
            for block, ((top, left), (bottom, right)) in zip(self.blocks, pairwise(corners), strict=True)
        ]
        super().__init__(tuple(corners[-1]), np.result_type(*{block.dtype for block in self.blocks}))

    def _forward(self, x: Array) -> Array:
        return np.concatenate([block._forward(x[columns]) for block, _, columns in self._placed])

    def _backward(self, y: Array) -> Array:
        return np.concatenate([block._backward(y[rows]) for block, rows, _ in self._placed])

    def _adjoint(self) -> Operator:
        return BlockDiagonal(block.H for block in self.blocks)

    def columns(self, indices: ArrayLike) -> Array:
        indices = np.arange(self.shape[1])[as_indices(indices)]
        chosen = np.zeros((self.shape[0], len(indices)), self.dtype)
        for block, rows, columns in self._placed:
            inside = (indices >= columns.start) & (indices < columns.stop)
            chosen[rows, inside] = block.columns(indices[inside] - columns.start)
        return chosen

    def _combination(self, indices: Array, weights: Array) -> Array:
        indices, parts = indices % max(self.shape[1], 1), []
        for block, _, columns in self._placed:
            inside = (indices >= columns.start) & (indices < columns.stop)
            parts.append(block._combination(indices[inside] - columns.start, weights[inside]))
        return np.concatenate(parts)

    def column_norms(self) -> Array:
        return np.concatenate([block.column_norms() for block in self.blocks])

    def unitary_scale(self) -> float | None:
        scales = {block.unitary_scale() for block in self.blocks}
        return scales.pop() if len(scales) == 1 else None

    def posterior(self, y: Array, prior_variance: Array, noise_variance: float) -> Posterior:
        y = in_double_precision(y, self)
        each = [
            block.posterior(y[rows], prior_variance[columns], noise_variance) for block, rows, columns in self._placed
        ]
        means, variances, log_evidences, exact = zip(*each, strict=True)
        return Posterior(np.concatenate(means), np.concatenate(variances), sum(log_evidences), all(exact))


class SelectedColumns(Operator):
    """A[:, indices], at the cost of a product with A."""

    def __init__(self, operator: Any, indices: ArrayLike) -> None:
        self.operator = as_operator(operator)
        self.indices = np.arange(self.operator.shape[1])[as_indices(indices)]
        self.unit_modulus = self.operator.unit_modulus
        super().__init__((self.operator.shape[0], len(self.indices)), self.operator.dtype)
        self._longest_side = max(self._longest_side, self.operator._longest_side)

    @cached_property
    def _distinct(self) -> bool:
        return len(np.unique(self.indices)) == len(self.indices)

    def _forward(self, x: Array) -> Array:
        spread = np.zeros((self.operator.shape[1], x.shape[1]), x.dtype)
        if self._distinct:
            spread[self.indices] = x
        else:
            np.add.at(spread, self.indices, x)
        return self.operator._forward(spread)

    def _backward(self, y: Array) -> Array:
        return self.operator._backward(y)[self.indices]

    def columns(self, indices: ArrayLike) -> Array:
        return self.operator.columns(self.indices[as_indices(indices)])

    def gram(self, indices: ArrayLike) -> Array:
        return self.operator.gram(self.indices[as_indices(indices)])


class ReplacedColumns(Operator):
    """A with its columns `indices` replaced by the columns of `replacement`. A product costs one with each.

    It keeps a fast transform usable when a few of its atoms are changed.
    """

    def __init__(self, operator: Any, indices: ArrayLike, replacement: Any) -> None:
        self.operator, self.replacement = as_operator(operator), as_operator(replacement)
        self.indices = as_indices(indices)
        self._slot = np.full(self.operator.shape[1], -1)
        self._slot[self.indices] = np.arange(len(self.indices))
        expected = (self.operator.shape[0], len(self.indices))
        if self.replacement.shape != expected or np.count_nonzero(self._slot >= 0) < len(self.indices):
            raise ValueError(f"expected distinct indices and a replacement of shape {expected}, got {replacement!r}")
        self.unit_modulus = self.operator.unit_modulus and self.replacement.unit_modulus
        self.aperture = getattr(self.operator, "aperture", None)
        super().__init__(self.operator.shape, np.promote_types(self.operator.dtype, self.replacement.dtype))

    @cached_property
    def _changes(self) -> Array:
        return self.replacement.to_dense() - self.operator.columns(self.indices)

    def _forward(self, x: Array) -> Array:
        if 16 * self.shape[0] * len(self.indices) < x.size:  # correcting the result is less work than copying x
            return self.operator._forward(x) + like(self._changes, x) @ x[self.indices]
        kept = x.copy()
        kept[self.indices] = 0
        return self.operator._forward(kept) + self.replacement._forward(x[self.indices])

    def _backward(self, y: Array) -> Array:
        x = self.operator._backward(y)
        x = x.copy() if np.may_share_memory(x, y) else x
        x[self.indices] = self.replacement._backward(y)
        return x

    def columns(self, indices: ArrayLike) -> Array:
        indices = as_indices(indices)
        slots = self._slot[indices]
        replaced = slots >= 0
        if replaced.all():
            return self.replacement.columns(slots).astype(self.dtype, copy=False)
        chosen = self.operator.columns(indices).astype(self.dtype)
        chosen[:, replaced] = self.replacement.columns(slots[replaced])
        return chosen

    def column_norms(self) -> Array:
        norms = self.operator.column_norms().astype(float)
        norms[self.indices] = self.replacement.column_norms()
        return norms


class RealForm(Operator):
    """[Re A; Im A], as in TS-JBE's (43). It maps a real x to the real parts of A x, followed by the imaginary parts.

    Use it with `RealForm.stack(y)` to solve for a real x. A may be a SciPy or PyLops operator that takes only real
    vectors, such as a real FFT.
    """

    def __init__(self, operator: Any) -> None:
        foreign = hasattr(operator, "matvec") and not isinstance(operator, Operator)
        self.operator = as_operator(from_real_vectors(operator) if foreign else operator)
        rows, count = self.operator.shape
        super().__init__((2 * rows, count), np.finfo(self.operator.dtype).dtype)

    @staticmethod
    def stack(values: Array) -> Array:
        """[Re values; Im values], the observations that go with the operator."""
        return np.concatenate([values.real, values.imag])

    def _forward(self, x: Array) -> Array:
        if x.dtype.kind == "c":
            return self._forward(x.real) + 1j * self._forward(x.imag)
        return self.stack(self.operator.matmat(x))

    def _backward(self, y: Array) -> Array:
        if y.dtype.kind == "c":
            return self._backward(y.real) + 1j * self._backward(y.imag)
        rows = self.operator.shape[0]
        return self.operator.rmatmat(y[:rows] + 1j * y[rows:]).real

    def columns(self, indices: ArrayLike) -> Array:
        return self.stack(self.operator.columns(indices))

    def column_norms(self) -> Array:
        return self.operator.column_norms()

    def gram(self, indices: ArrayLike) -> Array:
        return self.operator.gram(indices).real

    def _normal_equations(self, indices: Array, y: Array) -> tuple[Array, Array]:
        if y.dtype.kind == "c":
            return super()._normal_equations(indices, y)
        rows = self.operator.shape[0]
        gram, matched = self.operator._normal_equations(indices, y[:rows] + 1j * y[rows:])
        return gram.real, matched.real
