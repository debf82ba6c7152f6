"""Checks, with random vectors, that a SciPy or PyLops operator behaves as a matrix.

Both libraries promise only products with single vectors. A block product is used where it agrees with those.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from .arrays import Array, inexact

_TOLERANCE = 1e-3  # relative: wide enough for single precision and for approximate transforms

_ONLY_REAL = (
    "is linear only over the real numbers, so it is not a complex matrix; "
    "if x is real, use RealForm(operator) with RealForm.stack(y)"
)


class NotAMatrixError(ValueError):
    """An operator breaks a law that every matrix obeys."""


@dataclass(frozen=True)
class ForeignProduct:
    """A X or Aᴴ X, with `rows` rows. Without a `block` product it takes one column at a time."""

    vector: Callable[[Array], Array]
    rows: int
    dtype: np.dtype[Any]
    block: Callable[[Array], Array] | None = None

    def __call__(self, x: Array) -> Array:
        if x.dtype.kind == "c" and self.dtype.kind != "c":  # a real operator may drop imaginary parts
            return (self(x.real) + 1j * self(x.imag)).astype(x.dtype, copy=False)
        # Copies go in and out, since an operator may work in place, or return its operand or a buffer of its own.
        if self.block and x.shape[1] > 1:
            return np.array(self.block(x.copy()), dtype=x.dtype)
        y = np.empty((x.shape[1], self.rows), x.dtype)
        for column, result in zip(x.T, y, strict=True):
            result[:] = self.vector(column.copy())
        return y.T


def checked_forward(operator: Any) -> ForeignProduct:
    """A X, in the type that the operator returns: some declare a real one and return complex numbers."""
    if len(operator.shape) != 2:
        raise NotAMatrixError(f"{operator!r} is a batch of matrices; give them one at a time")
    declared = inexact(operator.dtype)
    with warnings.catch_warnings(action="ignore"):
        returned = np.asarray(operator.matvec(_draw(operator.shape[1], declared)[:, 0]))
    dtype = np.promote_types(declared, np.complex64 if returned.dtype.kind == "c" else declared)
    product = ForeignProduct(operator.matvec, operator.shape[0], dtype)
    return _checked(product, operator, "matmat", operator.shape[1], repr(operator))


def checked_adjoint(operator: Any, forward: ForeignProduct) -> ForeignProduct:
    """Aᴴ Y, which must satisfy ⟨A x, y⟩ = ⟨x, Aᴴ y⟩."""
    rows, count = operator.shape
    try:
        product = ForeignProduct(operator.rmatvec, count, forward.dtype)
        adjoint = _checked(product, operator, "rmatmat", rows, f"the adjoint of {operator!r}")
    except (NotImplementedError, AttributeError):
        raise NotAMatrixError(f"{operator!r} has no adjoint; give it rmatvec, the product Aᴴ y") from None
    x, y = _draw(count, forward.dtype), _draw(rows, forward.dtype, seed=1)
    with warnings.catch_warnings(action="ignore"):
        y = np.c_[y, forward(x)]  # so that some inner products are large, whatever the draw
        expected, got = y.conj().T @ y[:, 2:], adjoint(y).conj().T @ x
        if _differ(got, expected):
            factor = np.vdot(got, expected) / np.vdot(got, got)
            scaled = np.isfinite(factor) and not _differ(factor * got, expected)
            remedy = f"multiply rmatvec by {np.real_if_close(factor.conj(), 1e9):.4g}"
            raise NotAMatrixError(
                f"the adjoint test fails for {operator!r}: ⟨A x, y⟩ ≠ ⟨x, Aᴴ y⟩; "
                + (remedy if scaled else "rmatvec must apply the conjugate transpose")
            )
    return adjoint


def from_real_vectors(operator: Any) -> LinearOperator:
    """Extend an operator on real vectors to complex ones. Its adjoint needs to give only Re Aᴴ y."""

    def forward(x: Array) -> Array:
        return operator.matvec(x.real.copy()) + (1j * operator.matvec(x.imag.copy()) if x.imag.any() else 0j)

    def backward(y: Array) -> Array:
        return operator.rmatvec(y + 0j).real + 1j * operator.rmatvec(-1j * y).real

    return LinearOperator(operator.shape, forward, backward, dtype=np.promote_types(operator.dtype, np.complex64))


def _checked(product: ForeignProduct, operator: Any, block_name: str, length: int, name: str) -> ForeignProduct:
    """`product` after a test of linearity, using the operator's block product if that gives the same result."""
    x = _draw(length, product.dtype)
    with warnings.catch_warnings(action="ignore"):
        try:
            y = product(x)
            only_real = product.dtype.kind == "c" and _differ(product(1j * x[:, :1]), 1j * y[:, :1])
        except TypeError:
            if product.dtype.kind != "c":
                raise
            raise NotAMatrixError(f"{name} refuses complex vectors: it {_ONLY_REAL}") from None
        if _differ(product(2 * x[:, :1] - 3 * x[:, 1:]), 2 * y[:, :1] - 3 * y[:, 1:]):
            raise NotAMatrixError(f"{name} is not linear: A (2 u − 3 v) ≠ 2 A u − 3 A v; move any offset into y")
        if only_real:
            raise NotAMatrixError(f"{name} {_ONLY_REAL}")
        with suppress(Exception):  # code that was written for vectors may fail on a block in any way
            by_blocks = replace(product, block=getattr(operator, block_name))
            if (together := by_blocks(x)).shape == y.shape and not _differ(together, y):
                return by_blocks
    return product


def _draw(length: int, dtype: np.dtype[Any], seed: int = 0) -> Array:
    real, imaginary = np.random.default_rng(seed).standard_normal((2, length, 2))
    return real + 1j * imaginary if dtype.kind == "c" else real


def _differ(got: Array, expected: Array) -> bool:
    """Whether they differ beyond the tolerance. NaN gives False, because the solvers report it more clearly."""
    return bool(np.linalg.norm(got - expected) > _TOLERANCE * np.linalg.norm(expected))
