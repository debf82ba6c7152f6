"""What the algebra of operators returns: adjoints, conjugates, scalings, products and sums."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array
from .base import Operator
from .budget import DENSE_ENTRIES, tiles
from .posterior import Posterior, in_double_precision


class Adjoint(Operator):
    """Aᴴ."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.unit_modulus = operator.unit_modulus
        super().__init__((operator.shape[1], operator.shape[0]), operator.dtype)

    def _forward(self, x: Array) -> Array:
        return self.operator._backward(x)

    def _backward(self, y: Array) -> Array:
        return self.operator._forward(y)

    def _adjoint(self) -> Operator:
        return self.operator

    def unitary_scale(self) -> float | None:
        return self.operator.unitary_scale()


class Conjugate(Operator):
    """A*, the complex conjugate."""

    def __init__(self, operator: Operator) -> None:
        self.operator, self.unit_modulus = operator, operator.unit_modulus
        super().__init__(operator.shape, operator.dtype)

    def _forward(self, x: Array) -> Array:
        return self.operator._forward(x.conj()).conj()

    def _backward(self, y: Array) -> Array:
        return self.operator._backward(y.conj()).conj()

    def _adjoint(self) -> Operator:
        return self.operator.T

    def _transpose(self) -> Operator:
        return self.operator.H

    def conj(self) -> Operator:
        return self.operator

    def columns(self, indices: ArrayLike) -> Array:
        return self.operator.columns(indices).conj()

    def _partial_products(self, x: Array, runs: list[slice]) -> Array:
        return self.operator._partial_products(x.conj(), runs).conj()

    def column_norms(self) -> Array:
        return self.operator.column_norms()

    def gram(self, indices: ArrayLike) -> Array:
        return self.operator.gram(indices).conj()

    def unitary_scale(self) -> float | None:
        return self.operator.unitary_scale()


class Scaled(Operator):
    """c A."""

    def __init__(self, operator: Operator, factor: complex) -> None:
        self.operator, self.factor = operator, np.asarray(factor).item()  # a Python scalar keeps single precision
        super().__init__(operator.shape, np.result_type(operator.dtype, self.factor))

    def _forward(self, x: Array) -> Array:
        return self.factor * self.operator._forward(x)

    def _backward(self, y: Array) -> Array:
        return self.operator._backward(self.factor.conjugate() * y)

    def _adjoint(self) -> Operator:
        return Scaled(self.operator.H, self.factor.conjugate())

    def columns(self, indices: ArrayLike) -> Array:
        return self.factor * self.operator.columns(indices)

    def column_norms(self) -> Array:
        return abs(self.factor) * self.operator.column_norms()

    def gram(self, indices: ArrayLike) -> Array:
        return abs(self.factor) ** 2 * self.operator.gram(indices)

    def unitary_scale(self) -> float | None:
        scale = self.operator.unitary_scale()
        return abs(self.factor) * scale if scale and self.factor else None

    def posterior(self, y: Array, prior_variance: Array, noise_variance: float) -> Posterior:
        if not self.factor:
            return super().posterior(y, prior_variance, noise_variance)
        gain = abs(self.factor) ** 2
        inner = self.operator.posterior(in_double_precision(y, self), gain * prior_variance, noise_variance)
        return inner._replace(mean=inner.mean / self.factor, variance=inner.variance / gain)


class Product(Operator):
    """A B."""

    def __init__(self, a: Operator, b: Operator) -> None:
        if a.shape[1] != b.shape[0]:
            raise ValueError(f"cannot multiply {a!r} by {b!r}: {a.shape[1]} columns against {b.shape[0]} rows")
        self.a, self.b = a, b
        super().__init__((a.shape[0], b.shape[1]), np.promote_types(a.dtype, b.dtype))
        self._longest_side = max(a._longest_side, b._longest_side)

    def _forward(self, x: Array) -> Array:
        return self._chained(self.b._forward, self.a._forward, x, self.shape[0])

    def _backward(self, y: Array) -> Array:
        return self._chained(self.a._backward, self.b._backward, y, self.shape[1])

    def _chained(self, first: Callable[[Array], Array], then: Callable[[Array], Array], x: Array, rows: int) -> Array:
        """A wide block goes through a few columns at a time, so that what lies between the factors stays small."""
        if self._longest_side * x.shape[1] <= DENSE_ENTRIES or x.shape[1] == 1:
            return then(first(x))
        y = np.empty((rows, x.shape[1]), x.dtype)
        for columns in tiles(x.shape[1], self._longest_side, DENSE_ENTRIES):
            y[:, columns] = then(first(x[:, columns]))
        return y

    def _adjoint(self) -> Operator:
        return Product(self.b.H, self.a.H)

    def _columns_by_products(self, indices: Array) -> Array:
        return self.a._forward(self.b.columns(indices).astype(self.dtype, copy=False))

    def _partial_products(self, x: Array, runs: list[slice]) -> Array:
        if self.b.shape[0] > self.shape[0]:  # what lies between the factors would be larger than the result
            return super()._partial_products(x, runs)
        inner = self.b._partial_products(x, runs)
        return self.a._forward(inner.reshape(len(inner), -1)).reshape(self.shape[0], *inner.shape[1:])

    def unitary_scale(self) -> float | None:
        a = self.a.unitary_scale()
        return a * b if a and (b := self.b.unitary_scale()) else None

    def column_norms(self) -> Array:
        scale = self.a.unitary_scale()
        return scale * self.b.column_norms() if scale else super().column_norms()


class Sum(Operator):
    """A + B."""

    def __init__(self, a: Operator, b: Operator) -> None:
        if a.shape != b.shape:
            raise ValueError(f"cannot add {a!r} and {b!r}: their shapes differ")
        self.a, self.b = a, b
        super().__init__(a.shape, np.promote_types(a.dtype, b.dtype))

    def _forward(self, x: Array) -> Array:
        return self.a._forward(x) + self.b._forward(x)

    def _backward(self, y: Array) -> Array:
        return self.a._backward(y) + self.b._backward(y)

    def _adjoint(self) -> Operator:
        return Sum(self.a.H, self.b.H)

    def columns(self, indices: ArrayLike) -> Array:
        return self.a.columns(indices) + self.b.columns(indices)
