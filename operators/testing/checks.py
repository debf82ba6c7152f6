"""Checks of the properties that every operator must have, using random products."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..algebra import Operator, as_operator
from ..arrays import Array, energy, product_dtype
from ..budget import STORED_ENTRIES
from ..foreign import NotAMatrixError

_PROBES = 3
_SAMPLED_COLUMNS = 24
_POSTERIOR_SIDE = 256
_TOLERANCES = {np.dtype(np.float32): 2e-4, np.dtype(np.float64): 1e-9}


@contextmanager
def _refusals_as_failures() -> Iterator[None]:
    try:
        yield
    except NotAMatrixError as error:
        raise AssertionError(error) from None


@_refusals_as_failures()
def assert_same_operator(a: Any, b: Any, *, rtol: float | None = None, atol: float = 0.0, seed: int = 0) -> None:
    """Raise `AssertionError` unless A and B are the same matrix, without building either.

    Each may be an array, a sparse matrix or any operator. Their products and adjoint products with a few Gaussian
    vectors are compared, which estimates ‖A − B‖/‖B‖ in the Frobenius norm. `rtol` bounds that ratio; by default it is
    1e-9, or 2e-4 in single precision. `atol` is an absolute tolerance per entry, for matrices that cancel to zero.
    """
    a, b = as_operator(a), as_operator(b)
    _require(a.shape == b.shape, f"the shapes differ: {a.shape} against {b.shape}")
    judge = _Judge(np.random.default_rng(seed), rtol, atol, (a.dtype, b.dtype))
    x, y = judge.draw(a.shape[1], np.complex128), judge.draw(a.shape[0], np.complex128)
    judge.same(a.matmat(x), b.matmat(x), "A x differs from B x", terms=len(x))
    judge.same(a.rmatmat(y), b.rmatmat(y), "Aᴴ y differs from Bᴴ y", terms=len(y))


@_refusals_as_failures()
def check_operator(
    operator: Any, reference: Any = None, *, rtol: float | None = None, atol: float = 0.0, seed: int = 0
) -> None:
    """Raise `AssertionError` unless `operator` behaves as a matrix, and equals `reference` if that is given.

    The message names the property that fails. Products must be linear, leave their operand unchanged, keep its
    precision, and agree between blocks and vectors. ⟨A x, y⟩ must equal ⟨x, Aᴴ y⟩. `H`, `T`, `conj` and every shortcut
    must agree with A: `columns`, `combination`, `column_norms`, `gram`, `unitary_scale`, `unit_modulus`, `to_dense`,
    `stored` and `posterior`.

    A large operator is checked on a sample of its columns, and is never stored. The tolerances are those of
    `assert_same_operator`.
    """
    operator = as_operator(operator)
    judge = _Judge(np.random.default_rng(seed), rtol, atol, (operator.dtype,))
    if reference is not None:
        assert_same_operator(operator, reference, rtol=rtol, atol=atol, seed=seed)
    _check_products(operator.matmat, operator.matvec, operator.shape, operator.dtype, judge, "A")
    _check_products(operator.rmatmat, operator.rmatvec, operator.shape[::-1], operator.dtype, judge, "Aᴴ")
    _check_adjoint(operator, judge)
    _check_columns(operator, judge, "A")
    if operator.shape[0] * operator.shape[1] <= STORED_ENTRIES:
        _check_columns(operator.H, judge, "A.H")
        matrix = operator.matmat(np.eye(operator.shape[1]))
        judge.same(operator.to_dense(), matrix, "to_dense() is not A")
        assert_same_operator(operator.stored(), operator, rtol=rtol, atol=atol, seed=seed)
        if max(operator.shape) <= _POSTERIOR_SIDE and energy(matrix) > atol**2 * matrix.size:
            _check_posterior(operator, matrix, judge)


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


@dataclass(frozen=True)
class _Judge:
    """The random draws and the tolerances of one check."""

    rng: np.random.Generator
    rtol: float | None
    atol: float
    dtypes: tuple[np.dtype[Any], ...]

    def draw(self, rows: int, dtype: Any) -> Array:
        real, imaginary = self.rng.standard_normal((2, rows, _PROBES))
        return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)

    def same(self, got: Array, expected: Array, complaint: str, terms: float = 1, size: float | None = None) -> None:
        """Compare relative to `size`, by default ‖expected‖. Each value is a sum of `terms` entries of the matrix."""
        got, expected = np.asarray(got), np.asarray(expected)
        _require(got.shape == expected.shape, f"{complaint}: shape {got.shape} against {expected.shape}")
        rtol = self.rtol
        if rtol is None:
            rtol = max(_TOLERANCES[np.finfo(dtype).dtype] for dtype in (*self.dtypes, np.result_type(got, 1.0)))
        error = _norm(got - expected)
        size = _norm(expected) if size is None else size
        allowed = rtol * size + self.atol * (2 * terms * got.size) ** 0.5
        _require(error <= allowed, f"{complaint}: off by {error:.2e} in {size:.2e}, where {allowed:.2e} is allowed")


def _norm(values: Array) -> float:
    return energy(values.astype(complex)) ** 0.5


def _check_products(
    block: Callable[[Array], Array],
    vector: Callable[[Array], Array],
    shape: tuple[int, ...],
    own: np.dtype[Any],
    judge: _Judge,
    name: str,
) -> None:
    rows, count = shape
    x = judge.draw(count, np.complex128)
    kept = x.copy()
    y = block(x)
    _require(np.array_equal(x, kept), f"{name} X changed X")
    _require(y.shape == (rows, _PROBES), f"{name} X has shape {y.shape}, and should have {(rows, _PROBES)}")
    _require(bool(np.isfinite(y).all()), f"{name} X is not finite")
    mix = judge.draw(_PROBES, np.complex128)
    judge.same(block(x @ mix), y @ mix, f"{name} is not linear", count, _norm(y) * _norm(mix))
    judge.same(vector(x[:, 1]), y[:, 1], f"{name} x differs from its column of {name} X", count, _norm(y))
    judge.same(vector(x.T), y.T, f"{name} x differs for vectors that are stacked as rows", count)
    judge.same(block(np.asfortranarray(x)), y, f"{name} X depends on how X lies in memory", count)
    for operand in (x.astype(np.complex64), x.real, x.real.astype(np.float32)):
        got, dtype = block(operand), product_dtype(own, operand.dtype)
        _require(got.dtype == dtype, f"{name} X is {got.dtype} for a {operand.dtype} X, and should be {dtype}")
        judge.same(got, block(operand.astype(complex)), f"{name} X is wrong for a {operand.dtype} X", count, _norm(y))


def _check_adjoint(operator: Operator, judge: _Judge) -> None:
    rows, count = operator.shape
    x, y = judge.draw(count, np.complex128), judge.draw(rows, np.complex128)
    forward, backward = operator.matmat(x), operator.rmatmat(y)
    inner = y.conj().T @ forward
    judge.same(backward.conj().T @ x, inner, "the adjoint test fails: ⟨A x, y⟩ ≠ ⟨x, Aᴴ y⟩", rows * count)
    judge.same(operator.H.matmat(y), backward, "A.H is not the adjoint", rows)
    judge.same(operator.H.rmatmat(x), forward, "the adjoint of A.H is not A", count)
    judge.same(operator.T.matmat(y.conj()), backward.conj(), "A.T is not the transpose", rows)
    judge.same(operator.conj().matmat(x.conj()), forward.conj(), "A.conj() is not the conjugate", count)


def _check_columns(operator: Operator, judge: _Judge, name: str) -> None:
    rows, count = operator.shape
    sample = judge.rng.permutation(count)[:_SAMPLED_COLUMNS]
    sample = np.append(sample, sample[:1])  # unsorted, and with a repeat
    units = np.zeros((count, len(sample)))
    units[sample, np.arange(len(sample))] = 1
    chosen = operator.matmat(units)
    # Rounding in a column is relative to the matrix, which a sample of empty columns would not show.
    typical = _norm(operator.matmat(judge.draw(count, float))) * (len(sample) / max(count * _PROBES, 1)) ** 0.5
    size = max(_norm(chosen), typical)

    columns = operator.columns(sample)
    judge.same(columns, chosen, f"{name}.columns() are not its columns", size=size)
    _require(columns.dtype == operator.dtype, f"{name}.columns() are {columns.dtype}, and {name} is {operator.dtype}")
    _require(operator.columns(sample[:0]).shape == (rows, 0), f"{name}.columns() of no indices has the wrong shape")
    weights = judge.draw(len(sample[:-1]), complex)
    combined, complaint = operator.combination(sample[:-1], weights), f"{name}.combination() is not that of its columns"
    judge.same(combined, chosen[:, :-1] @ weights, complaint, len(sample), size * _norm(weights))
    x, runs = judge.draw(count, complex), [slice(0, count // 3), slice(count // 3, count)]
    first_alone = operator.matmat(x * (np.arange(count) < count // 3)[:, None])
    expected = np.stack([first_alone, operator.matmat(x) - first_alone], axis=2)
    partial = operator._partial_products(operator._operand(x, count), runs)
    judge.same(partial, expected, f"{name}'s products with runs of columns are wrong", count, size * _norm(x))
    norms = operator.column_norms()
    _require(norms.shape == (count,), f"{name}.column_norms() has shape {norms.shape}")
    judge.same(norms[sample], np.linalg.norm(chosen, axis=0), f"{name}.column_norms() are wrong", rows, size)
    gram = chosen.conj().T @ chosen
    judge.same(operator.gram(sample), gram, f"{name}.gram() is wrong", rows * max(size**2, judge.atol**2), size**2)
    if operator.unit_modulus:
        judge.same(abs(chosen), np.ones(chosen.shape), f"{name}.unit_modulus is set, but is not true")
    if (scale := operator.unitary_scale()) is not None:
        _require(rows == count, f"{name}.unitary_scale() is {scale}, but {name} is not square")
        judge.same(operator.rmatmat(chosen) / scale**2, units, f"{name}.unitary_scale() is wrong")


def _check_posterior(operator: Operator, matrix: Array, judge: _Judge) -> None:
    rows, count = matrix.shape
    noise = 0.7
    # Both of its forms: with nearly every column active, and with no more than there are rows.
    for active in (count - count // 4, min(rows, count) // 2):
        prior = np.zeros(count)
        prior[judge.rng.permutation(count)[:active]] = judge.rng.uniform(1, 9, active) * rows / energy(matrix)
        y = judge.draw(rows, matrix.dtype)
        covariance = (matrix * prior) @ matrix.conj().T + noise * np.eye(rows)
        gain = np.linalg.solve(covariance, matrix * prior).conj().T
        share = 1.0 if matrix.dtype.kind == "c" else 0.5
        misfit = np.vdot(y, np.linalg.solve(covariance, y)).real
        log_evidence = -share * (misfit + _PROBES * np.linalg.slogdet(np.pi / share * covariance)[1])

        got = operator.posterior(y, prior, noise)
        judge.same(got.mean, gain @ y, "posterior().mean is wrong", size=float(prior.sum()) ** 0.5 * _norm(y))
        if got.exact:
            variance = prior * (1 - np.einsum("ij,ji->i", gain, matrix).real)
            judge.same(got.variance, variance, "posterior().variance is wrong", size=_norm(prior))
            judge.same(np.array(got.log_evidence), log_evidence, "posterior().log_evidence is wrong", size=y.size)
