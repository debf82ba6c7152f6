"""The checker must fail on each mistake that an operator's author is likely to make."""

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator

from fresnelops.operators import Kronecker, Operator, PolarDictionary, ReplacedColumns
from fresnelops.operators.testing import assert_same_operator, check_operator

A, B = np.random.default_rng(0).standard_normal((2, 3, 3, 2)) @ [1, 1j]


class Correct(Operator):
    def __init__(self, matrix=A):
        self.matrix = matrix
        super().__init__(matrix.shape)

    def _forward(self, x):
        return self.matrix.astype(x.dtype) @ x

    def _backward(self, y):
        return self.matrix.astype(y.dtype).conj().T @ y


def broken(**methods):
    return type("Broken", (Correct,), methods)


def overwrite(self, x):
    x[:] = Correct._forward(self, x)
    return x


def misplaced(field):
    def posterior(self, *arguments):
        right = Correct.posterior(self, *arguments)
        return right._replace(**{field: 1.001 * getattr(right, field)})

    return broken(posterior=posterior)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_a_correct_operator_passes_and_a_dropped_conjugate_fails_at_any_scale(scale):
    check_operator(Correct(scale * A), scale * A)
    dropped = broken(_backward=lambda self, y: self.matrix.astype(y.dtype).T @ y)
    with pytest.raises(AssertionError, match="adjoint test"):
        check_operator(dropped(scale * A))
    foreign = LinearOperator((3, 3), lambda x: scale * A @ x, lambda y: scale * A.T @ y, dtype=complex)
    with pytest.raises(AssertionError, match="adjoint test"):
        check_operator(foreign)


def test_a_swapped_vec_order():
    def product(a, b, order):
        return lambda x: (b @ x.reshape(3, 3, order=order) @ a.T).ravel(order=order)

    def kronecker(forward, backward):
        return LinearOperator((9, 9), product(A, B, forward), product(A.conj().T, B.conj().T, backward), dtype=complex)

    check_operator(kronecker("F", "F"), Kronecker(A, B))
    with pytest.raises(AssertionError, match="adjoint test"):
        check_operator(kronecker("F", "C"))
    check_operator(kronecker("C", "C"))  # swapped in both, it is a sound operator but another matrix
    with pytest.raises(AssertionError, match="A x differs"):
        check_operator(kronecker("C", "C"), Kronecker(A, B))


@pytest.mark.parametrize(
    ("operator", "complaint"),
    [
        (broken(_forward=lambda self, x: Correct._forward(self, x.conj())), "not linear"),
        (broken(_forward=lambda self, x: Correct._forward(self, x[:, ::-1])), "not linear"),
        (broken(_forward=lambda self, x: self.matrix @ x), "should be complex64"),
        (broken(_forward=lambda self, x: x[:2]), "shape"),
        (broken(_forward=lambda self, x: x * np.nan), "not finite"),
        (broken(_forward=overwrite), "changed X"),
        (broken(_adjoint=lambda self: self), "A.H is not"),
        (broken(_transpose=lambda self: self.H), "A.T is not"),
        (broken(columns=lambda self, indices: self.matrix[:, np.sort(indices)]), "columns"),
        (broken(column_norms=lambda self: np.linalg.norm(self.matrix, axis=1)), "column_norms"),
        (broken(gram=lambda self, indices: Correct.gram(self, indices).T), "gram"),
        (broken(unitary_scale=lambda self: 2.0), "unitary_scale"),
        (broken(unit_modulus=True, column_norms=lambda self: np.linalg.norm(self.matrix, axis=0)), "unit_modulus"),
        (broken(to_dense=lambda self: self.matrix.T), "to_dense"),
        (misplaced("mean"), "mean"),
        (misplaced("variance"), "variance"),
        (misplaced("log_evidence"), "log_evidence"),
    ],
)
def test_each_law_can_fail(operator, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_operator(operator())


def test_one_wrong_column_is_found_without_storing_the_matrix():
    polar = PolarDictionary(1 << 14, carrier_hz=28e9)
    assert_same_operator(ReplacedColumns(polar, [777], polar.columns([777])), polar)
    with pytest.raises(AssertionError, match="differs"):
        assert_same_operator(ReplacedColumns(polar, [777], 1.001 * polar.columns([777])), polar)


def test_different_shapes():
    with pytest.raises(AssertionError, match="shapes differ"):
        assert_same_operator(np.ones((2, 3)), np.ones((3, 2)))
