import pickle
from typing import ClassVar

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

from fresnelops.operators import (
    BlockDiagonal,
    ColumnKhatriRao,
    Dense,
    Diagonal,
    FarFieldDictionary,
    HStack,
    Kronecker,
    MaskedDictionary,
    Operator,
    PolarDictionary,
    RealForm,
    ReplacedColumns,
    RowKhatriRao,
    budget,
    unvec,
    vec,
)
from fresnelops.operators.posterior import inverse_cholesky
from fresnelops.operators.testing import assert_same_operator, check_operator
from fresnelops.operators.testing.strategies import expressions


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal((*shape, 2)) @ [1, 1j]


@settings(max_examples=4 * settings().max_examples)
@given(expressions())
def test_random_expressions(expression):
    operator, matrix, magnitude = expression
    check_operator(operator, matrix, atol=1e-6 * magnitude)
    assert_same_operator(pickle.loads(pickle.dumps(operator)), matrix, atol=1e-13 * magnitude)


@given(expressions(single=True))
def test_random_expressions_stay_in_single_precision(expression):
    operator, matrix, magnitude = expression
    assert operator.dtype in (np.float32, np.complex64)
    assert (2.0 * operator).H.dtype == (np.float64(2) * operator / 3).T.dtype == operator.dtype
    check_operator(operator, matrix, atol=1e-6 * magnitude)


@given(expressions(depth=1))
def test_real_form(expression):
    operator, matrix, magnitude = expression
    check_operator(RealForm(operator), np.vstack([matrix.real, matrix.imag]), atol=1e-6 * magnitude)


@given(expressions(depth=2))
def test_an_empty_block_gives_an_empty_block(expression):
    rows, columns = expression.operator.shape
    assert (expression.operator @ np.zeros((columns, 0))).shape == (rows, 0)
    assert (expression.operator.H @ np.zeros((rows, 0))).shape == (columns, 0)


class Counted(Dense):
    rows_seen: ClassVar = []

    def posterior(self, y, prior_variance, noise_variance):
        self.rows_seen.append(len(y))
        return super().posterior(y, prior_variance, noise_variance)


def test_vec_stacks_columns():
    assert vec([[1, 2], [3, 4], [5, 6]]).tolist() == [1, 3, 5, 2, 4, 6]
    assert unvec([1, 3, 5, 2, 4, 6], (3, 2)).tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float32, float, np.complex64, complex, ">f8"])
def test_stored_matrices_of_any_type_and_layout(dtype, order):
    values = 3 * gaussian(700, 200)
    matrix = (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype, order=order)
    check_operator(Dense(matrix), matrix.astype(complex))


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("others", [0, 3])
def test_a_stack_keeps_the_structure_of_its_first_block(real, others):
    a, b, c = (m.real if real else m for m in (gaussian(6, 30), gaussian(6, others), gaussian(4, others)))
    grid, rows_seen = Kronecker(Counted(a), np.eye(4) if real else FarFieldDictionary(4)), Counted.rows_seen
    stack = HStack([grid, ColumnKhatriRao(b, c)])
    check_operator(stack, np.hstack([grid.to_dense(), scipy.linalg.khatri_rao(b, c)]))
    rows_seen.clear()
    stack.posterior(gaussian(24, 1), np.ones(stack.shape[1]), 0.1)
    assert rows_seen == ([] if real else [6] * 4)


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize(("rows", "columns", "batch"), [(128, 1024, 16), (101, 1000, 9), (1000, 130, 24)])
def test_a_stored_matrix_of_middling_size_takes_three_real_products(rows, columns, batch, dtype):
    matrix, x, y = (gaussian(*shape).astype(dtype) for shape in [(rows, columns), (columns, batch), (batch, rows)])
    stored = Dense(matrix).stored()
    assert stored._suits_gauss(x)
    for got, expected in (stored @ x, matrix @ x), (stored.H @ y.T, matrix.conj().T @ y.T):
        assert got.dtype == dtype
        np.testing.assert_allclose(got, expected, atol=50 * np.finfo(dtype).eps * abs(expected).max())


def test_a_stack_of_unlike_blocks():
    blocks = [
        gaussian(12, 5).real,
        Kronecker(gaussian(3, 2), gaussian(4, 2)),
        Kronecker(gaussian(2, 2), gaussian(6, 3)),
    ]
    check_operator(HStack(blocks), np.hstack([blocks[0], *(block.to_dense() for block in blocks[1:])]))
    check_operator(HStack(blocks[1:]))


@pytest.mark.parametrize("shape", [(3, 3), (3, 4), (4, 1)])
def test_matvec_reads_stacked_vectors_as_rows_and_the_operator_sign_reads_columns(shape):
    matrix = gaussian(*shape)
    for stack in (shape[1],), (2, 5), (0,):
        x, y = gaussian(*stack, shape[1]), gaussian(*stack, shape[0])
        if x.shape != (shape[1], 1):  # a single column stays one, as in SciPy
            np.testing.assert_allclose(Dense(matrix).matvec(x), x @ matrix.T)
        np.testing.assert_allclose(Dense(matrix).rmatvec(y), y @ matrix.conj())
    square = gaussian(shape[1], shape[1])
    np.testing.assert_allclose(Dense(matrix) @ square.tolist(), matrix @ square)


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_a_large_pilot_matrix_is_streamed(dtype, order):
    values = gaussian(33_001, 70)
    matrix = np.asarray(values if np.dtype(dtype).kind == "c" else values.real, dtype, order=order)
    for operator, dense in (Dense(matrix), matrix), (Dense(matrix).T, matrix.T):
        check_operator(operator)
        for batch in 1, 9:
            x = gaussian(batch, dense.shape[1]).T
            np.testing.assert_allclose(operator @ x, dense @ x, atol=1e-10)


@pytest.mark.parametrize("indices", [[-1, 0], [True, False, False, True, False, True], np.array([5, 2], np.uint8), []])
def test_indices_mean_what_they_mean_in_numpy(indices):
    polar = PolarDictionary(3, carrier_hz=28e9)
    blocks = [np.ones((3, 2)), gaussian(3, 4)]
    for operator in polar, FarFieldDictionary(6), BlockDiagonal(blocks), HStack(blocks), polar.H @ polar:
        np.testing.assert_allclose(operator.columns(indices), operator.to_dense()[:, indices], atol=1e-12)
        with pytest.raises(IndexError):
            operator.columns([6])


class Identity(Operator):
    """Hands back its operand, which whatever wraps it must then not write to."""

    def _forward(self, x):
        return x

    _backward = _forward


def test_an_operator_may_return_its_operand():
    check_operator(ReplacedColumns(Identity((4, 4)), [1], gaussian(4, 1)))
    check_operator(MaskedDictionary(Identity((4, 4)), np.eye(2, 4)))


def test_the_posterior_splits_over_a_unitary_factor_through_scalings_and_adjoints():
    sensing, unitary = gaussian(5, 9), FarFieldDictionary(4)
    for factor in unitary, unitary.H, unitary.stored(), 2j * unitary.T, unitary @ unitary:
        operator = 3 * Kronecker(Counted(sensing), factor)
        Counted.rows_seen.clear()
        operator.posterior(gaussian(20, 2), np.ones(36), 0.1)
        assert Counted.rows_seen == [5] * 4
        check_operator(operator)


@given(st.sampled_from([2j, 3.0]), st.booleans())
def test_real_observations_of_a_complex_operator_have_complex_noise(factor, blocks):
    real = Dense(gaussian(4, 3).real)
    operator = BlockDiagonal([real, factor * real]) if blocks else factor * real
    arguments = gaussian(operator.shape[0], 1).real, np.ones(operator.shape[1]), 0.3
    expected = Dense(operator.to_dense()).posterior(*arguments)
    assert operator.posterior(*arguments).log_evidence == pytest.approx(expected.log_evidence)


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("strong", [0, 10])
def test_past_the_budget_the_posterior_is_probed_and_says_so(monkeypatch, real, strong):
    matrix, y = (values.real if real else values for values in (gaussian(60, 200), gaussian(60, 2, seed=1)))
    prior = np.r_[np.random.default_rng(2).uniform(0.1, 1, 190), np.zeros(10)]
    prior[:strong] = 1e4  # which the data then fix ten thousand times better than the prior does
    exact = Dense(matrix).posterior(y, prior, 0.5)
    monkeypatch.setattr(budget, "DENSE_ENTRIES", 100)
    probed = Dense(matrix).posterior(y, prior, 0.5)
    assert exact.exact
    assert not probed.exact
    np.testing.assert_allclose(probed.mean, exact.mean, atol=1e-5 * abs(exact.mean).max())
    ratios = probed.variance[:190] / exact.variance[:190]
    assert np.median(abs(ratios - 1)) < 0.15
    assert 1 / 3 < ratios.min() < ratios.max() < 3
    assert not probed.variance[190:].any()


def test_a_tall_gram_matrix_is_built_without_its_columns(monkeypatch):
    monkeypatch.setattr("fresnelops.operators.base.DENSE_ENTRIES", 1)
    monkeypatch.setattr("fresnelops.operators.base.STORED_ENTRIES", 1)
    monkeypatch.setattr("fresnelops.operators.products.DENSE_ENTRIES", 1)
    check_operator(PolarDictionary(9, carrier_hz=28e9))
    check_operator(Kronecker(gaussian(3, 4), gaussian(2, 3)))


def test_a_wide_block_passes_through_a_product_in_parts(monkeypatch):
    monkeypatch.setattr("fresnelops.operators.algebra.DENSE_ENTRIES", 20)
    check_operator(Dense(gaussian(4, 9)) @ Dense(gaussian(9, 5)), gaussian(4, 9) @ gaussian(9, 5))


def test_inverse_cholesky(capfd):
    assert inverse_cholesky(np.zeros((0, 0))).shape == (0, 0)
    assert capfd.readouterr() == ("", "")
    root = gaussian(6, 9)
    matrix = root @ root.conj().T
    whitener = inverse_cholesky(matrix)
    np.testing.assert_allclose(whitener @ matrix @ whitener.conj().T, np.eye(6), atol=1e-12)
    assert not np.triu(whitener, 1).any()
    assert np.isfinite(inverse_cholesky(np.ones((3, 3)))).all()  # singular, but only just
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        inverse_cholesky(-matrix)


def test_storing_more_than_the_machine_holds_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"needs about 35,184\.4 GB"):
        PolarDictionary(1 << 20, carrier_hz=28e9).to_dense()


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda a: a @ np.ones(3), "4 rows"),
        (lambda a: a @ np.ones((4, 2, 2)), "4 rows"),
        (lambda a: a @ a, "4 columns against 3 rows"),
        (lambda a: a + a.H, "shapes differ"),
        (lambda a: ColumnKhatriRao(a, a.H), "equal column counts"),
        (lambda a: RowKhatriRao(a, a.H), "equal row counts"),
        (lambda a: ReplacedColumns(a, [1, 1], np.ones((3, 2))), "distinct"),
        (lambda a: BlockDiagonal([]), "at least one"),
        (lambda a: HStack([a, a.H]), "equal row counts"),
        (lambda a: a.matvec(np.ones((4, 2))), "last axis.*matmat"),
        (lambda a: Diagonal(np.eye(2)), "vector"),
        (lambda a: Dense([["a"]]), "numeric"),
    ],
)
def test_mismatches_are_named(build, complaint):
    with pytest.raises(ValueError, match=complaint):
        build(Dense(np.ones((3, 4))))
