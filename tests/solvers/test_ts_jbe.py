"""TS-JBE's linear models, gradients and decisions."""

from dataclasses import replace

import numpy as np
import pytest

from fresnelops.operators import RealForm
from fresnelops.operators.testing import check_operator
from fresnelops.solvers import TsJbe, estimate
from fresnelops.solvers.channel.ts_jbe.free_atoms import FreeAtoms
from fresnelops.solvers.channel.ts_jbe.printed_grid import OFFSETS, PrintedGrid

MASKS = [[1, 1, 1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 1, 1, 1, 1]]
PATHS = [(1.0, 0.31, 4.0, -0.43, MASKS[0]), (0.6j, -0.52, 2.5, 0.27, MASKS[1]), (-0.3, 0.7, 3.0, -0.43, MASKS[2])]


@pytest.fixture
def atoms(link):
    fixed = TsJbe().link(link("ris", PATHS, shape=(1, 20), pilots=9, bs_shape=(1, 4))[0])
    geometry = np.array([[0.3, -0.5, 0.72], [0.2, 0.3, 0.1], [-0.4, 0.3, -0.45]])
    return FreeAtoms(fixed, geometry, np.array([0.9, 0.5j, -0.2]), np.array(MASKS, bool))


@pytest.fixture
def printed(link):
    measurement = link("ris", PATHS, shape=(1, 32), pilots=20)[0]
    preset = TsJbe.printed()
    return next(preset.search(PrintedGrid.on_grid(preset.link(measurement))))


def test_both_linear_models_give_the_same_fit(atoms):
    """(23)."""
    gain_operator, start, _ = atoms.gain_problem()
    fitted = atoms.link.y - atoms.residual
    np.testing.assert_allclose(gain_operator @ start.x, fitted, atol=1e-12)
    visibility_operator, y = atoms.visibility_problem(np.arange(3))
    np.testing.assert_allclose(visibility_operator @ atoms.visible.ravel(), RealForm.stack(fitted), atol=1e-12)
    np.testing.assert_allclose(y, RealForm.stack(atoms.link.y), atol=1e-12)


def test_gain_operator_obeys_the_operator_laws(atoms):
    columns = np.stack([np.kron(seen, at_bs) for seen, at_bs in zip(atoms.seen, atoms.at_bs, strict=True)], axis=1)
    check_operator(atoms.gain_problem()[0], np.hstack([atoms.link.grid.to_dense(), columns]))


def test_visibility_model_has_a_column_for_each_atom_on_each_subarray(atoms):
    phases, labels = atoms.link.measurement.ris_phases, atoms.link.labels
    columns = [
        gain * np.kron((wave * (labels == subarray)) @ phases, at_bs)
        for gain, wave, at_bs in zip(atoms.gains, atoms.waves, atoms.at_bs, strict=True)
        for subarray in range(8)
    ]
    check_operator(atoms.visibility_problem(np.arange(3))[0], RealForm.stack(np.transpose(columns)))


def test_normal_equations_against_finite_differences(atoms):
    steps = 1e-6 * np.eye(15)
    slopes = [(atoms.moved(step).cost - atoms.moved(-step).cost) / 2e-6 for step in steps]
    np.testing.assert_allclose(-2 * atoms.normal_equations[1], slopes, rtol=1e-5)
    unweighed = FreeAtoms(atoms.link, atoms.geometry, atoms.gains, atoms.visible, prior_weight=0.0)
    jacobian = np.array([(atoms.moved(-step).residual - atoms.moved(step).residual) / 2e-6 for step in steps])
    np.testing.assert_allclose(unweighed.normal_equations[0], (jacobian.conj() @ jacobian.T).real, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", OFFSETS)
def test_printed_gradients_against_finite_differences(printed, name):
    """(63) and (64)."""
    gradient = printed.gradient(name)
    assert gradient.any()
    for index in np.flatnonzero(gradient):
        step = 1e-6 * (np.arange(len(gradient)) == index)
        slope = (printed.shifted(name, -step).misfit - printed.shifted(name, step).misfit) / 2e-6
        assert gradient[index] == pytest.approx(slope, rel=1e-4, abs=1e-3)


def test_printed_grid_updates_raise_the_likelihood(printed):
    """(65)-(67), with the sign mended."""
    once = printed.refined(1)
    assert once.refined(1).misfit < once.misfit < printed.misfit
    assert np.sum(abs(printed.link.y - printed.gain_operator @ printed.x) ** 2) == pytest.approx(printed.misfit)


@pytest.mark.parametrize("seed", range(4))
def test_recovers_paths_masks_and_noise(link, nmse_db, seed):
    measurement, channel, noise = link("ris", PATHS, seed=seed, subarrays=8)
    result = estimate(measurement, "ts-jbe")
    assert result.converged
    assert nmse_db(result, channel) < -35
    assert result.noise_variance == pytest.approx(noise, rel=0.25)
    assert [path.visibility[::8].tolist() for path in result.paths] == MASKS
    for path, (gain, angle, range_m, bs_angle, _) in zip(result.paths, PATHS, strict=True):
        found = [path.gain, path.angle, path.curvature, path.bs_angle]
        np.testing.assert_allclose(found, [gain, angle, (1 - angle**2) / range_m, bs_angle], atol=0.04)


def test_pure_noise_gives_no_paths(link):
    measurement = link("ris", PATHS)[0]
    noise = np.random.default_rng(0).normal(size=(*measurement.y.shape, 2)) @ [1, 1j]
    result = estimate(replace(measurement, y=noise), "ts-jbe")
    assert (result.paths, result.converged) == ((), True)


def test_the_limit_is_reported(link):
    result = estimate(link("ris", PATHS)[0], TsJbe(max_iterations=1))
    assert (result.iterations, result.converged) == (1, False)


def test_paths_that_one_subarray_sees_are_found_under_a_known_mask(link, nmse_db):
    last = [0] * 7 + [1]
    paths = [(1.0, 0.3, 9.0, -0.4, last), (0.7j, -0.4, 9.0, -0.4, last), (-0.7, 0.8, 9.0, -0.4, last)]
    measurement, channel, _ = link("ris", paths, shape=(1, 128), pilots=64)
    assert nmse_db(estimate(measurement, "ts-jbe"), channel) < -30


def test_two_atoms_on_one_path_are_merged(atoms):
    twins = FreeAtoms(
        atoms.link, atoms.geometry[:, [0, 0]] + [0, 0.002], np.array([0.6, 0.4 + 0j]), atoms.visible[[0, 0]]
    )
    _, start, _ = twins.gain_problem()
    merged = twins.with_gains(replace(start, variance=1.0 * (start.x != 0)))
    assert merged.gains[-1] == pytest.approx(1, abs=0.05)
    assert np.sum(abs(merged.geometry[0] - 0.3) < 0.01) == 1


@pytest.mark.parametrize("seed", range(8))
def test_a_lone_path_is_refined_to_the_noise(link, nmse_db, seed):
    angle, bs_angle = np.random.default_rng(seed).uniform(-0.8, 0.8, 2)
    measurement, channel, _ = link("ris", [(1.0, angle, 9.0, bs_angle, [1] * 8)], seed=seed)
    assert nmse_db(estimate(measurement, TsJbe(steps_before=1)), channel) < -38
