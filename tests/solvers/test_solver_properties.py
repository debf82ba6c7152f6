"""What must hold for every generic solver."""

import pickle
from dataclasses import replace

import numpy as np
import pylops
import pytest
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator

from fresnelops.operators import (
    Aperture,
    FarFieldDictionary,
    GainOperator,
    MaskedDictionary,
    PolarDictionary,
    SubarrayDictionary,
    WaveDictionary,
    as_operator,
    point_sources,
)
from fresnelops.solvers import L1, OMP, SBL, VBI, HierarchicalSBL, LeastSquares, PatternCoupledSBL, TurboLMMSE

SPARSE = {
    "omp": OMP(),
    "block-omp": OMP(blocks=2),
    "sbl": SBL(),
    "sbl-em": SBL(rule="em"),
    "block-sbl": SBL(blocks=2),
    "pattern-coupled-sbl": PatternCoupledSBL(),
    "hierarchical-sbl": HierarchicalSBL(),
    "block-hierarchical-sbl": HierarchicalSBL(blocks=2),
    "vbi": VBI(),
    "block-vbi": VBI(blocks=2),
    "turbo": TurboLMMSE(),
    "block-turbo": TurboLMMSE(blocks=2),
    "l1": L1(),
    "group-l1": L1(blocks=2),
}
SOLVERS = SPARSE | {"least-squares": LeastSquares()}
every_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)
every_sparse_solver = pytest.mark.parametrize("solver", SPARSE.values(), ids=SPARSE)
both_fields = pytest.mark.parametrize("dtype", [float, complex])


def gaussian(rng, *shape, dtype=complex):
    return rng.normal(size=shape) if dtype is float else rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def planted(solver, dtype=complex, sides=(), noise=0.01, seed=0):
    """Six entries in three pairs. Least squares gets a tall matrix, and the others a wide one."""
    rng = np.random.default_rng(seed)
    rows, count = (120, 40) if isinstance(solver, LeastSquares) else (60, 120)
    matrix, x = gaussian(rng, rows, count, dtype=dtype), np.zeros((count, *sides), dtype)
    support = (2 * rng.choice(count // 2, 3, replace=False)[:, None] + [0, 1]).ravel()
    values = gaussian(rng, 6, *sides, dtype=dtype)
    x[support] = values + values / abs(values)
    return matrix, x, matrix @ x + np.sqrt(noise) * gaussian(rng, rows, *sides, dtype=dtype)


def error(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def assert_finite(solution):
    assert np.isfinite(solution.x).all()
    assert np.isfinite(solution.variance).all()
    assert (solution.variance >= 0).all()
    assert 0 <= solution.noise_variance < np.inf


@every_solver
@both_fields
@pytest.mark.parametrize("sides", [(), (3,)])
def test_recovers_x_and_learns_the_noise(solver, dtype, sides):
    for seed in range(3):
        matrix, x, y = planted(solver, dtype, sides, seed=seed)
        solution = solver.solve(matrix, y)
        assert solution.converged
        assert (solution.x.shape, solution.x.dtype, solution.variance.shape) == (x.shape, x.dtype, x.shape[:1])
        assert error(solution.x, x) < 0.03
        assert 0.005 < solution.noise_variance < 0.02


@every_solver
def test_variances_describe_the_error(solver):
    squared, predicted = 0, 0
    for seed in range(4):
        matrix, x, y = planted(solver, seed=seed)
        solution = solver.solve(matrix, y)
        squared += np.sum(abs(solution.x - x)[x != 0] ** 2)
        predicted += solution.variance[x != 0].sum()
    assert 0.5 < squared / predicted < 2


@every_solver
@pytest.mark.parametrize("scale", [1e-12, 1e-3, 1e12])
def test_answer_scales_with_y(solver, scale):
    matrix, _, y = planted(solver)
    plain, scaled = solver.solve(matrix, y), solver.solve(matrix, scale * y)
    assert error(scaled.x / scale, plain.x) < 1e-6
    assert error(scaled.variance / scale**2, plain.variance) < 1e-5
    assert scaled.noise_variance / scale**2 == pytest.approx(plain.noise_variance, rel=1e-5)


@every_solver
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_answer_scales_against_the_operator(solver, scale):
    matrix, _, y = planted(solver)
    assert error(solver.solve(scale * matrix, y).x * scale, solver.solve(matrix, y).x) < 1e-6


@every_solver
@pytest.mark.parametrize("wrap", [aslinearoperator, csr_array, lambda matrix: pylops.MatrixMult(matrix, dtype=complex)])
def test_foreign_operators_give_the_matrix_answer(solver, wrap):
    matrix, _, y = planted(solver)
    assert error(solver.solve(wrap(matrix), y).x, solver.solve(matrix, y).x) < 1e-6


@every_solver
def test_structured_operator_gives_the_matrix_answer(solver):
    rng = np.random.default_rng(1)
    phases = np.exp(2j * np.pi * rng.random((16, 14)))
    operator = GainOperator(phases, PolarDictionary(16, carrier_hz=28e9, rings=2), FarFieldDictionary(4))
    y = operator.columns([5, 50, 99]) @ [1, 1j, -2] + 0.1 * gaussian(rng, 56)
    assert error(solver.solve(operator, y).x, solver.solve(operator.to_dense(), y).x) < 1e-5


@every_solver
@pytest.mark.parametrize(("double", "single"), [(complex, np.complex64), (float, np.float32)])
def test_single_precision_stays_single(solver, double, single):
    matrix, x, y = planted(solver, double)
    solution = solver.solve(matrix.astype(single), y.astype(single))
    assert (solution.x.dtype, solution.variance.dtype) == (single, np.float32)
    assert error(solution.x, x) < 0.03


@every_solver
def test_real_operator_with_complex_data(solver):
    matrix, x, y = planted(solver, float)
    assert error(solver.solve(matrix, 1j * y + y[::-1] * 1e-4).x, 1j * x) < 0.03


@every_solver
def test_zeros_give_zeros(solver):
    matrix, _, y = planted(solver)
    for solution in (solver.solve(matrix, 0 * y), solver.solve(0 * matrix, y)):
        assert_finite(solution)
        assert not solution.x.any()
        assert solution.converged


@every_solver
@both_fields
def test_pure_noise_is_left_as_noise(solver, dtype):
    for seed in range(3):
        matrix, _, y = planted(solver, dtype, seed=seed)
        solution = solver.solve(matrix, gaussian(np.random.default_rng(seed + 10), len(y), dtype=dtype))
        assert_finite(solution)
        assert 0.5 < solution.noise_variance < 2


@every_solver
@pytest.mark.parametrize("given", [None, 0.0])
def test_noiseless_data_are_fitted_exactly(solver, given):
    matrix, x, y = planted(solver, noise=0)
    solution = solver.solve(matrix, y, noise_variance=given)
    assert_finite(solution)
    assert error(solution.x, x) < 1e-4


@every_solver
def test_duplicate_and_zero_columns(solver):
    matrix, x, y = planted(solver)
    awkward = np.hstack([matrix, matrix[:, x != 0], np.zeros((len(y), 2))])
    solution = solver.solve(awkward, y)
    assert_finite(solution)
    assert error(awkward @ solution.x, matrix @ x) < 0.03


@every_solver
@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (2, 2), (5, 1)])
def test_tiny_problems(solver, shape):
    rng = np.random.default_rng(0)
    matrix = gaussian(rng, *shape)
    solution = solver.solve(matrix, matrix[:, 0], noise_variance=1e-8)
    assert_finite(solution)


@every_solver
def test_given_noise_is_returned(solver):
    matrix, x, y = planted(solver)
    solution = solver.solve(matrix, y, noise_variance=0.0123)
    assert solution.noise_variance == 0.0123
    assert error(solution.x, x) < 0.03


@every_solver
def test_callback_sees_every_iteration(solver):
    matrix, _, y = planted(solver)
    seen = []
    solution = pickle.loads(pickle.dumps(solver)).solve(matrix, y, callback=seen.append)
    assert [step.iterations for step in seen] == list(range(1, solution.iterations + 1))
    np.testing.assert_array_equal(seen[-1].x, solution.x)


@pytest.mark.parametrize("name", ["omp", "sbl", "vbi", "turbo", "l1"])
def test_stopping_early_is_reported(name):
    matrix, _, y = planted(SOLVERS[name])
    solution = replace(SOLVERS[name], max_iterations=1).solve(matrix, y)
    assert (solution.converged, solution.iterations) == (False, 1)


@every_sparse_solver
def test_continues_from_a_start(solver):
    matrix, x, y = planted(solver)
    assert error(solver.solve(matrix, y, start=OMP(sparsity=6).solve(matrix, y)).x, x) < 0.03


@every_solver
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_inf_are_named(solver, bad):
    matrix, _, y = planted(solver, float)
    with pytest.raises(ValueError, match="y holds NaN"):
        solver.solve(matrix, np.r_[bad, y[1:]])
    matrix[3, 3] = bad
    with pytest.raises(ValueError, match="operator holds NaN"):
        solver.solve(matrix, y)


def test_bad_arguments_are_named():
    matrix, _, y = planted(OMP())
    for solver, data, options, cause in (
        (OMP(), y[1:], {}, "60 rows"),
        (OMP(), y, {"noise_variance": -1}, "noise_variance"),
        (OMP(blocks=np.arange(5)), y, {}, "120 labels"),
        (OMP(), y, {"start": OMP().solve(matrix[:, :5], y)}, "start.x"),
    ):
        with pytest.raises(ValueError, match=cause):
            solver.solve(matrix, data, **options)
    with pytest.raises(ValueError, match="rule"):
        SBL(rule="fast")


@pytest.mark.parametrize("name", ["omp", "sbl", "vbi", "l1"])
def test_support_does_not_depend_on_column_scale(name):
    matrix, x, y = planted(OMP())
    scales = 10 ** np.random.default_rng(0).uniform(-6, 6, len(x))
    np.testing.assert_array_equal(
        SOLVERS[name].solve(matrix * scales, y).support, SOLVERS[name].solve(matrix, y).support
    )


def dictionaries():
    line, plane = Aperture(60, 28e9), Aperture((6, 10), 28e9)
    polar, rng = PolarDictionary(line, rings=2), np.random.default_rng(0)
    visibility = np.ones((4, 120), bool)
    visibility[0, ::3] = False
    return {
        "far-field": FarFieldDictionary(60),
        "far-field-off-grid": FarFieldDictionary(60).off_grid(rng.uniform(-0.003, 0.003, 60)),
        "planar-far-field": FarFieldDictionary(plane),
        "polar": polar,
        "polar-off-grid": polar.off_grid(angle=rng.uniform(-0.003, 0.003, 120)),
        "polar-squinted": polar.at_frequency(28.5e9),
        "planar-polar": PolarDictionary(plane, rings=2),
        "spherical": WaveDictionary(line, point_sources(line, np.linspace(-0.9, 0.9, 50), 2.0)),
        "masked": MaskedDictionary(polar, visibility),
        "subarray": SubarrayDictionary(WaveDictionary(line, point_sources(line, np.linspace(-0.9, 0.9, 12), 2.0)), 4),
        "cascade": GainOperator(np.exp(2j * np.pi * rng.random((60, 40))), polar, FarFieldDictionary(4)),
    }


@every_solver
@pytest.mark.parametrize("name", dictionaries())
def test_every_solver_recovers_a_planted_vector_on_every_dictionary(solver, name):
    operator, rng = as_operator(dictionaries()[name]), np.random.default_rng(2)
    rows, count = operator.shape
    x = np.zeros(count, complex)
    x[[count // 9, 2 * count // 5, 5 * count // 6]] = [1, -1j, 1 + 1j]
    y = operator @ x + 1e-3 * gaussian(rng, rows)
    solution = solver.solve(operator, y)
    assert error(operator @ solution.x, y) < 0.01
    if count <= rows or not isinstance(solver, LeastSquares):  # least squares has no reason to prefer a sparse answer
        assert error(solution.x, x) < 0.01
