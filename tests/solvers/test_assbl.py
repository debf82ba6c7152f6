"""ASSBL's EM, its adaptive ranges and its two forms."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from fresnelops.scenarios import ArrayScenario
from fresnelops.solvers import Assbl, HierarchicalPrior, HierarchicalSBL, Solution, estimate
from fresnelops.solvers.channel.free_gains import FreeGains

MASKS = [[1, 1, 1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1, 1, 1]]
PATHS = [(1.0, 0.31, 4.0, 0, MASKS[0]), (0.6j, -0.52, 2.5, 0, MASKS[1])]
GEOMETRY = np.array([[0.3, -0.5, 0.0], [0.2, 0.3, 0.1]])


@pytest.mark.parametrize("pilots", [16, 40])  # fewer and more outputs than gains
@pytest.mark.parametrize("prior", [HierarchicalPrior(), Assbl.full().prior], ids=["held", "learned"])
def test_em_raises_the_objective_at_every_step(link, prior, pilots):
    measurement = link("array", PATHS, pilots=pilots)[0]
    seen, steps = FreeGains(measurement, measurement.y[:, None], GEOMETRY, np.ones((3, 8))).seen, []
    solver = HierarchicalSBL(prior=prior, blocks=8, max_iterations=40, tolerance=0)
    solver.solve(seen, measurement.y, start=Solution(np.zeros(24), np.ones(24), 5.0), callback=steps.append)
    objective = [step.log_evidence + before.hyperparameters.log_density for before, step in pairwise(steps)]
    assert len(objective) == 39
    assert (np.diff(objective) > 0).all()


@pytest.mark.parametrize("sides", [1, 3])
def test_the_noise_update_is_the_expected_squared_residual(sides):
    """σ² = (‖y − Ψ μ‖² + tr Ψ Σ Ψᴴ)/T."""
    rng = np.random.default_rng(0)
    seen, y = (rng.normal(size=(*shape, 2)) @ [1, 1j] for shape in [(20, 16), (20, sides)])
    start = Solution(np.zeros((16, sides)), np.ones(16), 0.5)
    step = HierarchicalSBL(blocks=8, max_iterations=1).solve(seen, y, start=start)
    covariance = np.linalg.inv(seen.conj().T @ seen / 0.5 + np.diag(1 / step.prior))
    misfit = np.linalg.norm(y - seen @ covariance @ seen.conj().T @ y / 0.5) ** 2 / sides
    assert step.noise_variance == pytest.approx((misfit + np.trace(seen @ covariance @ seen.conj().T).real) / 20)


def test_em_goes_on_from_its_own_solution_as_if_it_had_not_stopped():
    rng = np.random.default_rng(0)
    seen, y, start = rng.normal(size=(20, 16)), rng.normal(size=20), Solution(np.zeros(16), np.ones(16), 0.5)
    solver = HierarchicalSBL(blocks=8, max_iterations=3, tolerance=0)
    twice = solver.solve(seen, y, start=solver.solve(seen, y, start=start))
    np.testing.assert_allclose(twice.x, replace(solver, max_iterations=6).solve(seen, y, start=start).x)


@pytest.mark.parametrize(("subarrays", "band"), [(8, {}), (1, {"subcarrier_hz": 28e9 + 1e6 * np.arange(3)})])
def test_gradient_with_the_gains_eliminated_against_finite_differences(link, subarrays, band):
    measurement = link("array", PATHS, **band)[0]
    fit = FreeGains(measurement, measurement.y.reshape(40, -1), GEOMETRY, np.full((3, subarrays), 0.5))
    slopes = [(fit.moved(step).cost - fit.moved(-step).cost) / 2e-6 for step in 1e-6 * np.eye(6)]
    # The Jacobian holds the bearing, whose cubic term is a small part of the angle's.
    np.testing.assert_allclose(-2 * fit.normal_equations[1], slopes, rtol=1e-2, atol=1e-4 * np.abs(slopes).max())


def test_finds_the_paths_and_their_shadows(link, nmse_db):
    measurement, channel, noise = link("array", PATHS, shape=(1, 128), pilots=80)
    result = estimate(measurement, "assbl")
    assert result.converged
    assert nmse_db(result, channel) < -27
    assert 0.5 < result.noise_variance / noise < 2
    assert [(path.visibility[::16] > 0.5).tolist() for path in result.paths] == MASKS
    np.testing.assert_allclose([path.angle for path in result.paths], [0.31, -0.52], atol=0.02)


def test_full_hierarchy(link, nmse_db):
    measurement, channel, _ = link("array", PATHS, shape=(1, 48), pilots=36, snr_db=20)
    assert nmse_db(estimate(measurement, replace(Assbl.full(), max_iterations=150)), channel) < -10


def test_noise_does_not_pass_for_blocks_on_a_large_grid(nmse_db):
    trial = ArrayScenario(elements=8192, pilots=256, range_m=(2000, 4000), gains="equal-power").draw(trial=3)
    result = estimate(trial.measurement, "assbl")
    assert len(result.paths) == 4
    assert nmse_db(result, trial.channel) < -17
