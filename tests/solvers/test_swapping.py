"""Every solver in every place that an estimator has for one, and every method under a direct path."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from fresnelops.operators import SubsampledDft
from fresnelops.operators.testing import check_operator
from fresnelops.scenarios import ArrayScenario, RisScenario, nmse
from fresnelops.solvers import (
    METHODS,
    SOLVERS,
    Assbl,
    Gridless,
    OnGrid,
    PSigw,
    RisMeasurement,
    Solver,
    TsJbe,
    TwoStage,
    estimate,
)
from fresnelops.solvers.channel.direct_path import Contrasts

MASKS = [[1, 1, 1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1, 1, 1]]
SHADOWED = [(1.0, 0.31, 4.0, -0.43, MASKS[0]), (0.6j, -0.52, 2.5, 0.27, MASKS[1])]
OPEN = [(*path[:4], [1] * 8) for path in SHADOWED]
FADING = [(*SHADOWED[0][:4], np.linspace(1, 0.2, 8)), (*SHADOWED[1][:4], np.linspace(0.3, 1, 8))]

# An estimator and its option, a link with its paths, and the NMSE in dB that a sparse solver and least squares reach.
PLACES = {
    "ts-jbe gains": (TsJbe(), "gain_solver", "ris", SHADOWED, -30, -15),
    "ts-jbe masks": (TsJbe(), "visibility_solver", "ris", SHADOWED, -30, -30),
    "two-stage gains": (TwoStage(), "gain_solver", "ris", SHADOWED, -18, -15),
    "two-stage masks": (TwoStage(), "visibility_solver", "ris", SHADOWED, -20, -20),
    "printed gains": (replace(TsJbe.printed(), max_iterations=4), "gain_solver", "ris", OPEN, -9, -3),
    "printed masks": (replace(TsJbe.printed(), max_iterations=8), "visibility_solver", "ris", OPEN, -6, -6),
    "assbl": (Assbl(), "solver", "array", SHADOWED, -20, -20),
    "gridless": (Gridless(), "solver", "array", FADING, -15, -15),
    "on the grid": (OnGrid(bs_oversampling=1), "solver", "ris", OPEN, -14, -3),
    "p-sigw": (PSigw(), "solver", "array", OPEN, -25, -25),
}


@dataclass(frozen=True, kw_only=True)
class Counted(Solver):
    """Another solver's steps, as a user's own solver would give them."""

    inner: Solver
    calls: list = field(default_factory=list)

    def steps(self, problem):
        self.calls.append(problem.operator.shape)
        return self.inner.steps(problem)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("place", PLACES)
def test_every_solver_works_in_every_estimator(link, nmse_db, place, name):
    estimator, option, kind, paths, sparse_db, least_squares_db = PLACES[place]
    measurement, channel, _ = link(
        kind, paths, shape=(1, 48), pilots=36, **({"bs_shape": (1, 4)} if kind == "ris" else {})
    )
    result = estimate(measurement, replace(estimator, **{option: SOLVERS[name].knowing(max_iterations=30)}))
    assert nmse_db(result, channel) < (least_squares_db if name == "least-squares" else sparse_db)
    assert len(result.paths) < measurement.y.size


@pytest.mark.parametrize("place", PLACES)
def test_the_solver_that_is_given_is_the_one_that_runs(link, place):
    estimator, option, kind, paths, *_ = PLACES[place]
    solver = Counted(inner=SOLVERS["sbl"])
    estimate(link(kind, paths)[0], replace(estimator, **{option: solver}))
    assert solver.calls


def test_assbl_finds_many_equal_paths_through_few_outputs():
    scenario = ArrayScenario(elements=128, pilots=56, paths=8, gains="equal-power", snr_db=40, visible=1)
    trials = [scenario.draw(trial=trial) for trial in range(8)]
    assert max(nmse(estimate(trial.measurement, "assbl").channel, trial.channel) for trial in trials) < 0.25


CASCADE = [name for name, method in METHODS.items() if "ris" in method.links and name != "gridless"]


@pytest.mark.parametrize("name", CASCADE)
@pytest.mark.parametrize("level_db", [-10, 40])
def test_a_direct_path_is_taken_out_and_returned(link, nmse_db, name, level_db):
    measurement, channel, _ = link("ris", OPEN)
    direct = 10 ** (level_db / 20) * np.std(measurement.y) * np.exp(1j * np.arange(8.0) ** 2)
    without = METHODS[name](measurement)
    under = METHODS[name](replace(measurement, y=measurement.y + direct[:, None]))
    assert without.direct_path is None
    assert nmse_db(under, channel) < nmse_db(without, channel) + 3
    assert np.linalg.norm(under.direct_path - direct) < 0.25 * np.sqrt(8) * np.std(measurement.y)


@pytest.mark.parametrize(
    "settings",
    [
        {"bs_antennas": 1},
        {"phase_bits": 1},
        {"pilot_kind": "on-off"},
        {"subcarriers": 3},
        {"pilot_kind": "subsampled-dft"},
    ],
    ids=str,
)
def test_a_direct_path_is_found_on_any_link_and_only_where_there_is_one(settings):
    scenario = RisScenario(**{"elements": 64, "pilots": 48, "bs_antennas": 4} | settings)
    for trial in range(3):
        plain, lit = (scenario.but(direct_path_db=level).draw(trial=trial) for level in (-np.inf, 20))
        without, under = estimate(plain.measurement, "omp"), estimate(lit.measurement, "omp")
        assert (without.direct_path, under.direct_path.shape) == (None, lit.direct_path.shape)
        assert nmse(under.direct_path, lit.direct_path) < 0.01
        assert nmse(under.channel, lit.channel) < 3 * nmse(without.channel, plain.channel)


def test_a_specular_path_under_on_off_pilots_is_no_direct_path():
    phases = 1.0 * (SubsampledDft(32, 32).to_dense().real > 0)
    channel = np.outer(np.exp(1j * np.arange(4)), np.ones(32))
    y = channel @ phases + 0.01 * np.random.default_rng(0).normal(size=(4, 32))
    result = estimate(RisMeasurement(y=y, ris_phases=phases, phase_bits=0, carrier_hz=28e9), "ts-jbe")
    assert result.direct_path is None
    assert nmse(result.channel, channel) < 1e-4


def test_contrasts_are_orthonormal_and_cancel_a_constant():
    check_operator(Contrasts(7))
    basis = np.c_[np.ones(7) / np.sqrt(7), Contrasts(7).to_dense()]
    np.testing.assert_allclose(basis.T @ basis, np.eye(7), atol=1e-12)
