"""The sparse solvers on signals that are not sparse, and on operators that mislead a greedy search."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dct
from scipy.sparse.linalg import LinearOperator

from fresnelops.operators import Dense, FarFieldDictionary, GainOperator, PolarDictionary, SubsampledDft
from fresnelops.solvers import OMP, SOLVERS, Problem, SparseSolver, TurboLMMSE
from fresnelops.solvers.sparse.mixture import mixture_posterior
from fresnelops.solvers.sparse.spectrum import ExactSpectrum, Spectrum

SPARSE = {name: solver for name, solver in SOLVERS.items() if isinstance(solver, SparseSolver)}
every_solver = pytest.mark.parametrize("solver", SPARSE.values(), ids=SPARSE)


def gaussian(rng, *shape, dtype=float):
    return rng.normal(size=shape) if dtype is float else rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def signs(rng, size, count):
    x = np.zeros(size)
    x[rng.choice(size, count, replace=False)] = rng.choice([-1, 1], count)
    return x


def conditioned(rng, rows, columns, condition):
    left, values, right = np.linalg.svd(gaussian(rng, rows, columns), full_matrices=False)
    return left * np.geomspace(1, 1 / condition, len(values)) @ right


def dct_rows(rng, rows, columns):
    return dct(np.eye(columns), norm="ortho")[rng.choice(columns, rows, replace=False)]


def observed(rng, matrix, x, snr_db):
    clean = matrix @ x
    noise = np.mean(abs(clean) ** 2) * 10 ** (-snr_db / 10)
    return clean + np.sqrt(noise) * gaussian(
        rng, *clean.shape, dtype=complex if np.iscomplexobj(clean) else float
    ), noise


def error_db(estimate, truth):
    return 20 * np.log10(np.linalg.norm(estimate - truth) / np.linalg.norm(truth))


# A matrix and an x, and the SNR in dB. Each is judged against the posterior mean that is told every entry's size.
SYSTEMS = {
    "dense and tall": (lambda r: (gaussian(r, 60, 30), signs(r, 30, 30)), 30),
    "dense and complex": (lambda r: (gaussian(r, 60, 30, dtype=complex), np.exp(7j * r.random((30, 2)))), 30),
    "dense and wide": (lambda r: (gaussian(r, 90, 120), signs(r, 120, 120)), 30),
    "dense and orthogonal": (lambda r: (dct_rows(r, 64, 64), signs(r, 64, 64)), 30),
    "dense and ill-conditioned": (lambda r: (conditioned(r, 60, 30, 1e6), signs(r, 30, 30)), 160),
    "columns of any length": (lambda r: (gaussian(r, 80, 40) / (s := np.geomspace(1, 1e6, 40)), s), 30),
    "crowded": (lambda r: (gaussian(r, 128, 256), signs(r, 256, 32)), 40),
    "sparse and ill-conditioned": (lambda r: (conditioned(r, 60, 120, 1e4), signs(r, 120, 5)), 60),
    "weak entries behind strong ones": (
        lambda r: (dct_rows(r, 128, 256), signs(r, 256, 4) + signs(r, 256, 24) / 30),
        60,
    ),
}


@every_solver
@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize("told", [False, True])
def test_every_trial_is_near_an_oracle(solver, name, told):
    for seed in range(3):
        rng, (draw, snr_db) = np.random.default_rng(seed), SYSTEMS[name]
        matrix, x = draw(rng)
        y, noise = observed(rng, matrix, x, snr_db)
        sizes = abs(x).reshape(len(x), -1)[:, 0]
        stacked = np.vstack([matrix * sizes, np.sqrt(noise) * np.eye(len(x))])
        oracle = (sizes * np.linalg.lstsq(stacked, np.concatenate([y, 0 * x]))[0].T).T
        solution = solver.solve(matrix, y, noise_variance=noise if told else None)
        assert solution.converged
        assert error_db(solution.x, x) < error_db(oracle, x) + (1.5 if name.startswith(("dense", "col")) else 6)


@pytest.mark.slow
def test_no_small_tall_system_is_left_unsolved():
    for rng in map(np.random.default_rng, range(400)):
        matrix, x = gaussian(rng, 60, 30), signs(rng, 30, 30) / (1 + rng.permutation(30))
        assert error_db(OMP().solve(matrix, observed(rng, matrix, x, 40)[0]).x, x) < -30


@every_solver
def test_a_compressible_signal_gains_on_the_plain_algorithm_and_has_honest_variances(solver):
    errors = []
    for rng in map(np.random.default_rng, range(4)):
        matrix, x = gaussian(rng, 100, 200), signs(rng, 200, 200) / (1 + rng.permutation(200)) ** 0.8
        y = observed(rng, matrix, x, 40)[0]
        solution, plain = solver.solve(matrix, y), OMP(thorough=False).solve(matrix, y)
        errors.append([np.sum((solution.x - x) ** 2), solution.variance.sum(), np.sum((plain.x - x) ** 2)])
    error, expected, of_plain = np.mean(errors, axis=0)
    assert error < 0.7 * of_plain
    assert 0.4 < expected / error < 2.5


@pytest.mark.parametrize("name", ["omp", "sbl", "vbi", "l1"])
def test_a_sparse_signal_keeps_its_zeros_after_a_second_search(name):
    rng = np.random.default_rng(0)
    matrix, x = gaussian(rng, 128, 256), signs(rng, 256, 32)
    y = observed(rng, matrix, x, 50)[0]
    assert error_db(OMP(thorough=False).solve(matrix, y).x, x) > -3
    assert SOLVERS[name].solve(matrix, y).support.tolist() == np.flatnonzero(x).tolist()


@every_solver
def test_noise_alone_gives_nearly_nothing_where_the_operator_or_the_user_tells_it_from_signal(solver):
    for rng in map(np.random.default_rng, range(5)):
        y = gaussian(rng, 128)
        for matrix, noise in (gaussian(rng, 128, 256), None), (dct_rows(rng, 128, 256), 1.0):
            assert np.linalg.norm(matrix @ solver.solve(matrix, y, noise_variance=noise).x) < 0.5 * np.linalg.norm(y)


def test_a_large_crowded_problem_needs_only_products():
    rng, operator = np.random.default_rng(0), SubsampledDft(4096, 1024).T
    x = signs(rng, 4096, 220)
    assert error_db(OMP().solve(operator, observed(rng, operator, x, 30)[0]).x, x) < -30


@every_solver
def test_an_operator_that_was_written_for_vectors(solver):
    kept, x = np.random.default_rng(0).choice(128, 48, replace=False), np.eye(128)[[5, 60, 99]].T @ [1, -1j, 0.5]
    spread = np.eye(128)[:, kept]
    operator = LinearOperator((48, 128), lambda v: np.fft.fft(v)[kept], lambda v: 128 * np.fft.ifft(spread @ v))
    assert error_db(solver.solve(operator, operator @ x).x, x) < -80


def test_similar_columns_of_a_large_operator_are_sorted_out_without_factorising_it(monkeypatch):
    monkeypatch.setattr(ExactSpectrum, "__init__", None)
    rng, polar = np.random.default_rng(0), PolarDictionary(128, carrier_hz=28e9, rings=2)
    operator = GainOperator(np.exp(7j * rng.random((128, 64))), polar, FarFieldDictionary(16, oversampling=2))
    x = signs(rng, operator.shape[1], 9)
    y = observed(rng, operator, x, 20)[0]
    plain, thorough = (
        error_db(operator @ OMP(thorough=each).solve(operator, y).x, operator @ x) for each in (False, True)
    )
    assert thorough < min(-39, plain - 5)


def test_turbo_on_a_large_operator_factorises_only_the_columns_in_play():
    rng, polar = np.random.default_rng(0), PolarDictionary(128, carrier_hz=28e9, rings=2)
    operator = GainOperator(np.exp(7j * rng.random((128, 64))), polar, FarFieldDictionary(16, oversampling=4))
    x = signs(rng, operator.shape[1], 9)
    solution = TurboLMMSE(thorough=False).solve(operator, observed(rng, operator, x, 20)[0])
    assert (solution.converged, solution.approximate_variance) == (True, True)
    assert error_db(operator @ solution.x, operator @ x) < -28


@pytest.mark.parametrize("shape", [(300, 700), (700, 300)])
def test_both_spectra_give_ridge_regression_and_its_degrees_of_freedom(shape):
    rng = np.random.default_rng(0)
    matrix, y, start = gaussian(rng, *shape, dtype=complex), gaussian(rng, shape[0], 2) + 0j, gaussian(rng, shape[1], 2)
    inverse = np.linalg.solve(matrix.conj().T @ matrix + 50 * np.eye(shape[1]), matrix.conj().T)
    x = inverse @ (y - matrix @ start)
    misfit = np.linalg.norm(y - matrix @ (start + x)) ** 2
    for spectrum in Spectrum(Dense(matrix), y), ExactSpectrum(Dense(matrix), y):
        ridge = spectrum.ridge(start, 50.0)
        assert error_db(ridge.x, x) < -60
        assert (ridge.misfit, ridge.cost) == pytest.approx((misfit, misfit + 50 * np.linalg.norm(x) ** 2), rel=1e-2)
        freedom = spectrum.counts @ (spectrum.eigenvalues / (spectrum.eigenvalues + 50))
        assert freedom == pytest.approx(np.trace(inverse @ matrix).real, rel=0.02)


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_mixture_has_the_evidence_of_a_gaussian_prior_on_a_gaussian_signal(dtype):
    rng = np.random.default_rng(0)
    matrix, x = gaussian(rng, 150, 100, dtype=dtype), gaussian(rng, 100, 1, dtype=dtype)
    y, noise = observed(rng, matrix, x, 10)
    exact = Dense(matrix).posterior(y, np.ones(100), noise).log_evidence
    assert mixture_posterior(Problem(Dense(matrix), y, noise), noise).log_evidence == pytest.approx(exact, abs=6)


@every_solver
def test_a_start_or_thorough_false_leaves_out_the_second_search(solver, monkeypatch):
    monkeypatch.setattr("fresnelops.solvers.sparse.thorough.mixture_posterior", None)
    rng = np.random.default_rng(0)
    matrix, y = gaussian(rng, 30, 15), gaussian(rng, 30, 15) @ np.ones(15)
    y = matrix @ np.ones(15) + 0.01 * y
    solver.solve(matrix, y, start=replace(solver, thorough=False).solve(matrix, y))
    with pytest.raises(TypeError):
        solver.solve(matrix, y)


@given(st.sampled_from(sorted(SPARSE)), st.integers(0, 10**6), st.sampled_from([None, 0.0]))
def test_degenerate_systems_give_finite_answers(name, seed, noise):
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([1, 2, 3, 7, 16], 2)
    forms = [
        np.eye(rows, columns),
        np.ones((rows, columns)),
        gaussian(rng, rows, columns) * 10 ** rng.uniform(-8, 8, columns),
    ]
    matrix = forms[rng.integers(3)]
    y = matrix @ gaussian(rng, columns) + rng.choice([0, 1e-9, 1]) * gaussian(rng, rows)
    solution = SPARSE[name].solve(matrix, y, noise_variance=noise)
    assert np.isfinite([*solution.x, *solution.variance, solution.noise_variance]).all()
    assert not solution.converged or np.linalg.norm(y - matrix @ solution.x) <= 1.5 * np.linalg.norm(y)
