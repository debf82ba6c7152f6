"""The solver for spread signals, against dense Gaussian algebra and against a prior that knows the spectrum."""

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator

from fresnelops.operators import Dense, Kronecker
from fresnelops.scenarios import nmse
from fresnelops.solvers import SBL, DiffuseSBL
from fresnelops.solvers.sparse.bumps import bumps_on_grids
from fresnelops.solvers.sparse.strong_columns import Columns, StrongColumns


def normal(rng, *shape, real=False):
    return rng.normal(size=shape) if real else rng.normal(scale=0.5**0.5, size=(*shape, 2)).view(complex)[..., 0]


def spread_problem(seed, rows=96, count=256, sides=(), real=False, noise=0.3):
    """Two smooth humps that fill a quarter of the columns."""
    rng, cells = np.random.default_rng(seed), np.arange(count) / count
    prior = sum(np.exp(-(((cells - centre) / 0.035) ** 2)) for centre in rng.uniform(0.1, 0.9, 2))
    matrix, x = normal(rng, rows, count, real=real), (normal(rng, *sides, count, real=real) * np.sqrt(prior)).T
    return matrix, x, matrix @ x + noise**0.5 * normal(rng, rows, *sides, real=real), prior


def wiener(matrix, y, prior, noise):
    covariance = (matrix * prior) @ matrix.conj().T + noise * np.eye(len(matrix))
    return (prior * matrix.conj()).T @ np.linalg.solve(covariance, y), covariance


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("sides", [(), (4,)])
def test_it_nears_a_prior_that_knows_the_spectrum_and_beats_a_sparse_one(real, sides):
    errors = []
    for seed in range(6):
        matrix, x, y, prior = spread_problem(seed, sides=sides, real=real)
        estimates = DiffuseSBL().solve(matrix, y).x, wiener(matrix, y, prior, 0.3)[0], SBL().solve(matrix, y).x
        assert estimates[0].dtype == x.dtype
        errors.append([nmse(each, x) for each in estimates])
    ours, told, sparse = np.mean(errors, axis=0)
    assert ours < 1.8 * told
    assert ours < (0.95 if sides else 0.7) * sparse


def test_the_solution_is_the_posterior_under_its_own_spectrum():
    matrix, _, y, _ = spread_problem(0)
    solution = DiffuseSBL().solve(matrix, y, noise_variance=0.3)
    mean, covariance = wiener(matrix, y, solution.prior, 0.3)
    explained = solution.prior**2 * np.sum(matrix.conj() * np.linalg.solve(covariance, matrix), axis=0).real
    evidence = -np.linalg.slogdet(np.pi * covariance)[1] - np.vdot(y, np.linalg.solve(covariance, y)).real
    assert solution.converged
    assert nmse(solution.x, mean) < 1e-3
    assert solution.variance.sum() == pytest.approx((solution.prior - explained).sum(), rel=0.1)
    assert np.sum(abs(solution.simulated_errors(200)) ** 2) / 200 == pytest.approx(solution.variance.sum(), rel=0.15)
    assert solution.log_evidence == pytest.approx(evidence, abs=3)


@pytest.mark.parametrize("strong", [0, 5, 40])
@pytest.mark.parametrize("snr", [1e2, 1e8])
def test_a_covariance_of_strong_columns_alone_is_exact(strong, snr):
    rng, prior = np.random.default_rng(strong), np.zeros(60)
    matrix, y, prior[:strong] = normal(rng, 12, 60), normal(rng, 12, 2), snr * rng.uniform(0.5, 1, strong)
    factorised = StrongColumns(Columns(Dense(matrix), np.sum(abs(matrix) ** 2, axis=0)), prior, 2.0, 0.5, y.dtype)
    inverse = np.linalg.inv(covariance := wiener(matrix, y, prior, 2.0)[1])
    assert nmse(factorised.solve(y), inverse @ y) < 1e-8
    expected = np.sum(matrix.conj() * (inverse @ matrix), axis=0).real
    np.testing.assert_allclose(factorised.expected[:strong], expected[:strong], rtol=1e-3)
    assert factorised.fitted == pytest.approx(12 - 2 * inverse.trace().real, abs=1e-3)
    assert factorised.log_determinant == pytest.approx(np.linalg.slogdet(covariance / 2)[1], abs=1e-2)


def test_on_a_kronecker_product_each_column_has_a_spectrum_of_its_own():
    rng = np.random.default_rng(0)
    matrix, mixing = normal(rng, 48, 128), normal(rng, 6, 3)
    lit = np.arange(128) // 16 == np.array([[1], [4], [6]])
    x = (normal(rng, 3, 128) * lit).ravel()
    operator = Kronecker(mixing, matrix)
    y = operator @ x + 0.5 * normal(rng, 6 * 48)
    solution = DiffuseSBL().solve(operator, y)
    assert nmse(solution.x, wiener(np.kron(mixing, matrix), y, solution.prior, solution.noise_variance)[0]) < 2e-3
    assert nmse(solution.x, x) < 0.01
    assert solution.prior[lit.ravel()].sum() > 0.9 * solution.prior.sum()
    assert solution.noise_variance == pytest.approx(0.25, rel=0.25)


def test_a_grid_of_two_axes_pools_along_both():
    rng, lit = np.random.default_rng(0), np.zeros((24, 20), bool)
    lit[:, 7:9] = True  # no two neighbours along the flat index but these
    matrix, x = normal(rng, 100, 480), normal(rng, 480) * lit.ravel()
    y = matrix @ x + 0.3 * normal(rng, 100)
    on_grid, flat = (nmse(DiffuseSBL(grid=grid).solve(matrix, y).x, x) for grid in ((24, 20), None))
    assert on_grid < min(0.02, flat / 3)


def test_it_needs_products_alone_and_no_scale():
    matrix, _, y, _ = spread_problem(1)
    operator = LinearOperator(
        matrix.shape, lambda v: 1e-9 * matrix @ v, lambda v: 1e-9 * matrix.conj().T @ v, dtype=complex
    )
    assert nmse(DiffuseSBL().solve(operator, 1e-20 * y).x * 1e11, DiffuseSBL().solve(matrix, y).x) < 1e-4


def test_a_solve_that_is_cut_in_two_ends_where_a_whole_one_does():
    matrix, _, y, _ = spread_problem(2)
    resumed = DiffuseSBL().solve(matrix, y, start=DiffuseSBL(max_iterations=3).solve(matrix, y))
    whole = DiffuseSBL().solve(matrix, y)
    assert resumed.iterations == whole.iterations - 3
    assert nmse(resumed.x, whole.x) < 1e-6


def test_noiseless_data_and_dead_columns_give_a_finite_fit():
    matrix, x, _, _ = spread_problem(3, rows=200)
    matrix[:, ::7], x[::7] = 0, 0
    assert nmse(DiffuseSBL().solve(matrix, matrix @ x).x, x) < 1e-6


@pytest.mark.parametrize(("grid", "count"), [((7,), 1), ((300,), 2), ((12, 40), 3), ((1, 2), 1)])
def test_bumps_keep_power_start_flat_and_gather_by_their_transpose(grid, count):
    bumps, rng = bumps_on_grids(grid, count), np.random.default_rng(0)
    weights, values = rng.random((2, len(bumps.first))), rng.random((2, bumps.size))
    np.testing.assert_allclose(bumps.spread(weights).sum(axis=1), weights.sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(bumps.spread(bumps.first[None]), 1 / bumps.size, rtol=0.02)
    assert np.vdot(bumps.spread(weights), values) == pytest.approx(np.vdot(weights, bumps.gathered(values)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grid": (10, 7)}, "256 columns do not fill grids of 70"),
        ({"grid": (0,)}, "grid must"),
        ({"penalty": 0}, "penalty"),
    ],
)
def test_wrong_settings_are_named(settings, message):
    matrix, _, y, _ = spread_problem(0)
    with pytest.raises(ValueError, match=message):
        DiffuseSBL(**settings).solve(matrix, y)
