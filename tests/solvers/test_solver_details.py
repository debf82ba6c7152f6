"""What is particular to each generic solver."""

from itertools import product

import numpy as np
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import gamma

from fresnelops.operators import Dense, FarFieldDictionary, GainOperator, PolarDictionary, SubsampledDft, budget
from fresnelops.solvers import (
    L1,
    OMP,
    SBL,
    VBI,
    BernoulliGaussian,
    BinaryMarkov,
    EnergySubspace,
    LeastSquares,
    PatternCoupledSBL,
    Problem,
    Solution,
    ThreeLayerPrior,
    TurboLMMSE,
)
from fresnelops.solvers.sparse.markov import chain_log_odds
from fresnelops.solvers.sparse.subspaces import dominant_entries
from fresnelops.solvers.sparse.turbo import extrinsic
from fresnelops.solvers.sparse.vbi import descend


def gaussian(rng, *shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def error(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def enumerated_log_odds(ratios, on, off, first):
    states = np.array(list(product([0, 1], repeat=len(ratios))))
    to_one = np.where(states[:, :-1], 1 - off, on)
    with np.errstate(divide="ignore"):
        log_prior = np.log(np.where(states[:, 1:], to_one, 1 - to_one)).sum(axis=1)
    log_joint = log_prior + np.log(np.where(states[:, 0], first, 1 - first)) + states @ ratios
    return np.array([logsumexp(log_joint[node == 1]) - logsumexp(log_joint[node == 0]) for node in states.T])


@pytest.mark.parametrize("length", [1, 2, 8])
def test_message_passing_equals_enumeration(length):
    rng = np.random.default_rng(length)
    ratios, on, off = 4 * rng.normal(size=(3, length)), rng.random(length - 1), rng.random(length - 1)
    on[2:3] = off[2:3] = 0
    expected = [enumerated_log_odds(chain, on, off, 0.3) for chain in ratios]
    np.testing.assert_allclose(chain_log_odds(ratios, on, off, 0.3), expected, atol=1e-10)
    steady = [enumerated_log_odds(chain, 0.35, 0.05, 0.875) for chain in ratios]
    np.testing.assert_allclose(chain_log_odds(ratios, 0.35, 0.05), steady, atol=1e-10)


def test_message_passing_survives_certainty():
    log_odds = chain_log_odds(np.array([[1e12, 0, -1e12]]), 0.1, 0.3)
    np.testing.assert_allclose(log_odds, [[1e12, np.log(0.7 * 0.3 / (0.3 * 0.9)), -1e12]], rtol=1e-10)


def test_one_turbo_pass_follows_the_paper():
    """(44)-(58), written with dense matrices and enumeration."""
    rng = np.random.default_rng(0)
    matrix, noise = rng.normal(size=(12, 10)), 2.0
    y = matrix @ (rng.random(10) < 0.6) + np.sqrt(noise) * rng.normal(size=12)
    covariance = np.linalg.inv(matrix.T @ matrix / noise + np.eye(10) / 0.25)
    mean = covariance @ (0.5 / 0.25 + matrix.T @ y / noise)
    beta = 1 / (1 / covariance.diagonal() - 1 / 0.25)
    alpha = beta * (mean / covariance.diagonal() - 0.5 / 0.25)
    ratios = (alpha**2 - (alpha - 1) ** 2) / (2 * beta)
    expected = expit(np.concatenate([enumerated_log_odds(chain, 0.28, 0.12, 0.7) for chain in ratios.reshape(2, 5)]))

    solver = TurboLMMSE(prior=BinaryMarkov(length=5, activity=0.7), max_iterations=1)
    solution = solver.solve(matrix, y, noise_variance=noise)
    np.testing.assert_allclose(solution.x, expected, atol=1e-10)
    np.testing.assert_allclose(solution.variance, expected * (1 - expected), atol=1e-10)


def test_extrinsic_messages_follow_the_paper_and_stay_bounded():
    mean, variance, looks = (
        np.array([[0.9], [1.0], [0.5]]),
        np.array([0.09, 0.0, 0.25]),
        np.array([[0.7], [1.1], [0.5]]),
    )
    alpha, beta = extrinsic(mean, variance, looks, np.array([0.3, 0.01, 0.1]), 0.25)
    assert beta[0] == pytest.approx(1 / (1 / 0.09 - 1 / 0.3))
    assert alpha[0, 0] == pytest.approx(beta[0] * (0.9 / 0.09 - 0.7 / 0.3))
    assert 0 < beta[1] < 1e-6
    assert beta[2] == 0.25


def test_turbo_decodes_more_bits_than_it_has_rows():
    rng = np.random.default_rng(0)
    bits, matrix = np.repeat(rng.random(20) < 0.6, 5), rng.normal(size=(60, 100))
    solution = TurboLMMSE(prior=BinaryMarkov()).solve(matrix, matrix @ bits + 0.3 * rng.normal(size=60))
    np.testing.assert_array_equal(solution.x > 0.5, bits)
    assert 0.045 < solution.noise_variance < 0.18


def test_turbo_with_a_known_prior_is_the_exact_posterior_on_the_identity():
    y, prior = np.array([0.1, 1.0, 3.0]), BernoulliGaussian(activity=0.2, variance=4.0, learn=False)
    on, off = 0.2 * np.exp(-(y**2) / 9) / np.sqrt(4.5), 0.8 * np.exp(-(y**2)) / np.sqrt(0.5)
    solution = TurboLMMSE(prior=prior).solve(np.eye(3), y, noise_variance=0.5)
    np.testing.assert_allclose(solution.x, on / (on + off) * y * 4 / 4.5, rtol=1e-6)


def test_support_update_equals_the_expected_log_prior():
    """(35), by integrating ln Γ(ρ; a, b) over q(ρ)."""
    prior = ThreeLayerPrior(activity=0.2, shape=2.0, rate=1.5, idle_shape=1.0, idle_rate=0.1)
    shape, rate = prior.precision(0.25, np.array([0.4]), 1.0)
    np.testing.assert_allclose([shape, rate[0]], [0.25 * 2 + 0.75 * 1 + 1, 0.25 * 1.5 + 0.75 * 0.1 + 0.4])
    ratio = gamma(shape, scale=1 / rate[0]).expect(
        lambda r: gamma.logpdf(r, 2, scale=1 / 1.5) - gamma.logpdf(r, 1, scale=10)
    )
    assert prior.support(shape, rate)[0] == pytest.approx(expit(ratio + np.log(0.2 / 0.8)))


def test_subspace_and_gradient_steps_follow_the_paper():
    x = np.array([[0, 3, 1], [0.1, 0, 0], [0, 0.5, 2]]).reshape(-1, 1)
    assert dominant_entries(x, 3, 0.95).tolist() == [1, 8]  # (40) and (41)

    rng = np.random.default_rng(0)
    matrix, y, precision = gaussian(rng, 20, 8), gaussian(rng, 20, 1), 1 + rng.random(8)
    exact = np.linalg.solve(np.diag(precision) + matrix.conj().T @ matrix / 0.5, matrix.conj().T @ y / 0.5)  # (33)
    np.testing.assert_allclose(descend(Problem(Dense(matrix), y), 0 * exact, precision, 0.5, 300), exact, atol=1e-8)


def test_one_printed_vbi_iteration_follows_the_paper():
    """(34), (37), (39), (33) and (36) from a given point."""
    rng = np.random.default_rng(0)
    matrix, y, start = gaussian(rng, 12, 6), gaussian(rng, 12), np.array([1, 0, 0, 0.8j, 0, 0])
    energies = np.sum(abs(matrix) ** 2, axis=0)
    unit, on = np.vdot(y, y).real / energies, start != 0
    rho = 2 / (np.where(on, 0.1, 1e-5) + abs(start) ** 2 / unit) / unit
    g, matched = np.diag(rho) + matrix.conj().T @ matrix / 0.5, matrix.conj().T @ y / 0.5
    mean = np.zeros(6, complex)
    mean[on] = np.linalg.solve(g[on][:, on], matched[on])
    downhill = matched - g @ mean
    mean += np.vdot(downhill, downhill) / np.vdot(downhill, g @ downhill) * downhill
    variance = 1 / g.diagonal().real

    solver = VBI(subspace=EnergySubspace(), group_size=2, gradient_steps=1, max_iterations=1)
    solution = solver.solve(matrix, y, start=Solution(start, np.zeros(6), 0.5))
    np.testing.assert_allclose(solution.x, mean, atol=1e-10)
    np.testing.assert_allclose(solution.variance, variance)
    assert solution.noise_variance == pytest.approx((np.sum(abs(y - matrix @ mean) ** 2) + energies @ variance) / 12)
    assert solution.approximate_variance


@pytest.mark.parametrize("solver", [OMP(), SBL(), VBI(), TurboLMMSE(), L1()], ids=lambda s: type(s).__name__)
def test_many_equal_entries_are_not_mistaken_for_noise(solver):
    rng = np.random.default_rng(0)
    matrix, x = gaussian(rng, 128, 256), np.zeros(256, complex)
    x[rng.choice(256, 24, replace=False)] = np.exp(2j * np.pi * rng.random(24))
    assert error(solver.solve(matrix, matrix @ x + 0.1 * gaussian(rng, 128)).x, x) < 0.03


@pytest.mark.parametrize("solver", [OMP(), SBL(), VBI(), TurboLMMSE(), L1()], ids=lambda s: type(s).__name__)
@pytest.mark.parametrize("seed", range(3))
def test_fit_on_the_cascade_is_near_the_oracle(solver, seed):
    rng = np.random.default_rng(seed)
    polar = PolarDictionary(64, carrier_hz=28e9, rings=2)
    operator = GainOperator(np.exp(2j * np.pi * rng.random((64, 64))), polar, FarFieldDictionary(16))
    clean = operator.columns(rng.choice(2048, 9, replace=False)) @ gaussian(rng, 9)
    solution = solver.solve(operator, clean + 0.1 * np.std(clean) * gaussian(rng, 1024))
    assert solution.converged
    assert error(operator @ solution.x, clean) < 0.02  # the oracle's is 0.1 √(9/1024) = 0.009


def test_sbl_splits_over_bs_angles(monkeypatch):
    rng, rows_seen = np.random.default_rng(0), set()
    original = Dense.posterior
    monkeypatch.setattr(Dense, "posterior", lambda self, *rest: rows_seen.add(self.shape[0]) or original(self, *rest))
    phases = np.exp(2j * np.pi * rng.random((32, 24)))
    operator = GainOperator(phases, PolarDictionary(32, carrier_hz=28e9), FarFieldDictionary(8))
    SBL(thorough=False).solve(operator, operator.columns([3, 200]) @ [1, 1] + 0.1 * gaussian(rng, 192))
    assert rows_seen == {24}


@pytest.mark.parametrize(
    "structured", [SBL(blocks=8), PatternCoupledSBL(thorough=False)], ids=["block", "pattern-coupled"]
)
def test_structure_beats_plain_sbl_on_runs(structured):
    errors = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        matrix, x = gaussian(rng, 48, 128), np.zeros((16, 8), complex)
        x[rng.choice(16, 3, replace=False)] = gaussian(rng, 3, 8)
        y = matrix @ x.ravel() + 0.2 * gaussian(rng, 48)
        errors.append(
            [error(solver.solve(matrix, y).x, x.ravel()) ** 2 for solver in (structured, SBL(thorough=False))]
        )
    with_structure, plain = np.mean(errors, axis=0)
    assert with_structure < 0.7 * plain


@pytest.mark.parametrize(
    "solver", [OMP(growth=0.5), SBL(), VBI(), TurboLMMSE(max_iterations=8)], ids=lambda s: type(s).__name__
)
def test_past_the_memory_budget_variances_are_approximate(solver, monkeypatch):
    rng = np.random.default_rng(0)
    operator, x = SubsampledDft(128, 64).T, np.zeros(128, complex)
    x[[3, 40, 41, 99]] = 1
    y = operator @ x + 0.05 * gaussian(rng, 64)
    exact = solver.solve(operator, y)
    monkeypatch.setattr(budget, "DENSE_ENTRIES", 0)
    probed = solver.solve(operator, y)
    assert (exact.approximate_variance, probed.approximate_variance) == (False, True)
    assert error(probed.x, x) < 0.03
    assert 0.3 < probed.variance[x != 0].sum() / exact.variance[x != 0].sum() < 3
    assert 0.5 < probed.noise_variance / 0.05**2 < 2


def test_omp_takes_a_known_sparsity():
    rng = np.random.default_rng(0)
    assert len(OMP(sparsity=7).solve(gaussian(rng, 30, 60), gaussian(rng, 30)).support) == 7


def test_lasso_meets_its_optimality_conditions():
    rng = np.random.default_rng(0)
    matrix = gaussian(rng, 40, 80)
    y = matrix[:, :4] @ gaussian(rng, 4) + 0.1 * gaussian(rng, 40)
    x = L1(debias=False, tolerance=1e-10).solve(matrix, y, noise_variance=0.01).x
    slope = matrix.conj().T @ (y - matrix @ x) / np.linalg.norm(matrix, axis=0) / np.sqrt(0.01 * np.log(80 / 0.1))
    np.testing.assert_allclose(slope[x != 0], x[x != 0] / abs(x[x != 0]), atol=1e-5)
    assert abs(slope[x == 0]).max() <= 1


@pytest.mark.parametrize("elements", [64, 40000])
def test_wide_least_squares_has_least_norm_and_admits_that_the_noise_is_unknown(elements):
    operator, y = SubsampledDft(elements, 32).T, gaussian(np.random.default_rng(0), 32, 2)
    solution = LeastSquares().solve(operator, y)
    np.testing.assert_allclose(solution.x, operator.H @ y / elements, atol=1e-10)
    assert np.isnan(solution.noise_variance)
    assert solution.approximate_variance == (elements > 64)
