import operator as python
import subprocess
import sys

import numpy as np
import pylops
import pytest
import scipy.sparse
from pylops.optimization.sparsity import fista, omp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg, lsqr, svds

from fresnelops.operators import (
    FarFieldDictionary,
    GainOperator,
    Kronecker,
    MaskedDictionary,
    Operator,
    PolarDictionary,
    RealForm,
    as_operator,
)
from fresnelops.operators.testing import assert_same_operator, check_operator


def gaussian(*shape):
    return np.random.default_rng(shape).standard_normal((*shape, 2)) @ [1, 1j]


def pylops_matrix(matrix):
    return pylops.MatrixMult(matrix, dtype=matrix.dtype)


FOREIGN = [np.asarray, scipy.sparse.csr_array, aslinearoperator, pylops_matrix]


@pytest.fixture(params=["polar", "gain", "expression"])
def ours(request):
    polar = PolarDictionary(24, carrier_hz=28e9)
    gain = GainOperator(gaussian(24, 20), MaskedDictionary(polar, 1 - np.eye(2, 48)), FarFieldDictionary(2))
    return {"polar": polar, "gain": gain, "expression": (2j * polar.H @ polar.conj() - np.eye(48)).T}[request.param]


def planted(operator):
    x = np.zeros(operator.shape[1], complex)
    x[[3, 34]] = 2, -1.5j
    return x, operator @ x


@pytest.mark.parametrize("wrap", FOREIGN)
@pytest.mark.parametrize("real", [False, True])
def test_products_in_either_order(ours, wrap, real):
    left, right = (m.real if real else m for m in (gaussian(5, ours.shape[0]), gaussian(ours.shape[1], 5)))
    assert_same_operator(wrap(left) @ ours, left @ ours.to_dense())
    assert_same_operator(ours @ wrap(right), ours.to_dense() @ right)
    check_operator(Kronecker(wrap(left), ours), np.kron(left, ours.to_dense()))


@pytest.mark.parametrize("wrap", FOREIGN)
@pytest.mark.parametrize("combine", [python.add, python.sub])
def test_sums_in_either_order(ours, wrap, combine):
    other = gaussian(*ours.shape)
    assert isinstance(combine(ours, wrap(other)), Operator)
    assert_same_operator(combine(ours, wrap(other)), combine(ours.to_dense(), other))
    assert_same_operator(combine(wrap(other), ours), combine(other, ours.to_dense()))


def test_vectors_and_scalars_on_either_side(ours):
    matrix, x, y = ours.to_dense(), gaussian(ours.shape[1]), gaussian(ours.shape[0])
    assert isinstance(ours, LinearOperator)
    np.testing.assert_allclose(y @ ours, y @ matrix)
    np.testing.assert_allclose(ours * x, matrix @ x)
    np.testing.assert_allclose(ours(x.tolist()), matrix @ x)
    assert ours.matvec(x[:, None]).shape == (len(y), 1)
    assert_same_operator(np.complex128(2j) * -ours * 3 / 4, -1.5j * matrix)
    assert_same_operator((ours.H @ ours) ** 2, np.linalg.matrix_power(matrix.conj().T @ matrix, 2))


def test_scipy_solvers(ours):
    matrix, (_, y) = ours.to_dense(), planted(ours)
    normal = matrix.conj().T @ matrix + np.eye(ours.shape[1])
    ridge = np.linalg.solve(normal, matrix.conj().T @ y)
    np.testing.assert_allclose(lsqr(ours, y, damp=1, atol=1e-13, btol=1e-13, iter_lim=2000)[0], ridge, atol=1e-7)
    solution, failed = cg(ours.H @ ours + scipy.sparse.eye_array(ours.shape[1]), ours.H @ y, rtol=1e-12)
    assert not failed
    np.testing.assert_allclose(solution, ridge, atol=1e-7)
    largest = svds(ours, k=1, v0=gaussian(min(ours.shape)))[1]
    np.testing.assert_allclose(largest, np.linalg.norm(matrix, 2))


def test_pylops_dottest_and_stacks(ours):
    assert pylops.utils.dottest(ours, *ours.shape, complexflag=3)
    other = gaussian(3, ours.shape[1])
    assert_same_operator(pylops.VStack([ours, pylops_matrix(other)]), np.vstack([ours.to_dense(), other]))
    assert_same_operator(pylops.HStack([ours, 2 * ours]), np.hstack([ours.to_dense(), 2 * ours.to_dense()]))
    assert_same_operator(pylops.aslinearoperator(ours), ours)


def test_pylops_sparse_solvers(ours):
    (_, y), stored = planted(ours), pylops_matrix(ours.to_dense())
    options = {"niter_outer": 2, "niter_inner": 100, "sigma": 1e-9, "normalizecols": True}
    np.testing.assert_allclose(omp(ours, y, **options)[0], omp(stored, y, **options)[0], atol=1e-6)
    # Left to itself FISTA finds its step through `eigs`.
    step = 1 / np.linalg.norm(ours.to_dense(), 2) ** 2
    expected = fista(stored, y, niter=50, eps=1.0, alpha=step)[0]
    assert np.linalg.norm(expected) > 0.1
    np.testing.assert_allclose(fista(ours, y, niter=50, eps=1.0)[0], expected, atol=1e-4)


def test_a_foreign_operator_that_declares_the_wrong_type_keeps_its_imaginary_parts():
    a, b = gaussian(2, 3), gaussian(4, 2)
    check_operator(as_operator(pylops.Kronecker(pylops_matrix(a), pylops_matrix(b))), np.kron(a, b))


@pytest.mark.parametrize(
    "foreign", [pylops.Identity(6), pylops.FirstDerivative((2, 3), axis=1), pylops.signalprocessing.FFT(6)]
)
def test_pylops_own_operators(foreign):
    check_operator(as_operator(foreign), foreign.todense())


def partial_fft(**changed):
    """Written for vectors: on a block it transforms along the wrong axis, without an error."""

    def back(values):
        spectrum = np.zeros((8, *values.shape[1:]), complex)
        spectrum[:5] = values
        return 8 * np.fft.ifft(spectrum)

    products = {"matvec": lambda v: np.fft.fft(v)[:5], "rmatvec": back, "dtype": complex}
    return LinearOperator((5, 8), **products | changed)


def in_place(v):
    v *= 2
    return v


@pytest.mark.parametrize(
    ("foreign", "matrix"),
    [
        (partial_fft(), np.fft.fft(np.eye(8))[:5]),
        (partial_fft(dtype=float), np.fft.fft(np.eye(8))[:5]),
        (LinearOperator((2, 2), lambda v: v * [1, 2], lambda v: v * [1, 2], dtype=float), np.diag([1, 2])),
        (LinearOperator((3, 3), lambda v: np.convolve(v, [2]), in_place, dtype=float), 2 * np.eye(3)),
    ],
)
def test_operators_that_were_written_for_vectors(foreign, matrix):
    check_operator(as_operator(foreign), matrix)


@pytest.mark.parametrize(
    ("foreign", "cause"),
    [
        (pylops.signalprocessing.FFT(8, real=True), "only over the real numbers"),
        (pylops.Real(8), "only over the real numbers"),
        (pylops.Conj(8), "only over the real numbers"),
        (partial_fft(rmatvec=lambda v: partial_fft().rmatvec(v).real), "adjoint .* only over the real numbers"),
        (partial_fft(rmatvec=lambda v: np.fft.ifft(v, 8)), "multiply rmatvec by 8$"),
        (partial_fft(rmatvec=lambda v: np.fft.fft(v, 8)), "conjugate transpose"),
        (partial_fft(rmatvec=None), "no adjoint"),
        (partial_fft(matvec=lambda v: np.fft.fft(v)[:5] + 1), "not linear"),
    ],
)
def test_an_operator_that_is_no_matrix_is_refused_with_the_cause(foreign, cause):
    with pytest.raises(ValueError, match=cause):
        as_operator(foreign).rmatvec(np.ones(foreign.shape[0]))


@pytest.mark.parametrize("foreign", [pylops.signalprocessing.FFT(8, real=True), pylops.Conj(8), partial_fft()])
def test_the_real_form_takes_an_operator_on_real_vectors(foreign):
    check_operator(RealForm(foreign), RealForm.stack(np.transpose([foreign @ unit for unit in np.eye(8)])))


def test_an_operator_without_an_adjoint_still_multiplies():
    np.testing.assert_allclose(as_operator(partial_fft(rmatvec=None)) @ np.eye(8), np.fft.fft(np.eye(8))[:5])


def test_importing_operators_stays_light():
    heavy = "{'pylops', 'pandas', 'matplotlib', 'hypothesis', 'scipy.signal'}"
    code = f"import sys, fresnelops.operators; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
