import numpy as np
import pytest

from fresnelops.scenarios import (
    ArrayScenario,
    ClusteredRisScenario,
    FileScenario,
    RisScenario,
    cramer_rao_bound,
    load_problem,
    load_problems,
    nmse,
    oracle_ls,
    save_problem,
)
from fresnelops.scenarios.cli import main
from fresnelops.solvers import ArrayMeasurement, RisMeasurement, estimate

POSITIONS = 0.005 * np.c_[np.arange(8) % 4 * 1.3, np.arange(8) // 4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positions_m": 1000 * POSITIONS}, "millimetres"),
        ({"positions_m": POSITIONS.T}, "looks transposed"),
        ({"positions_m": POSITIONS[:7]}, "8 rows of ris_phases"),
        ({"positions_m": POSITIONS[[0, 1, 2, 3, 4, 5, 6, 2]]}, "elements 2 and 7"),
        ({"positions_m": np.c_[POSITIONS, POSITIONS]}, "at most three"),
        ({"positions_m": np.outer(np.arange(8), [0, 0, 0.005])}, "only toward the front"),
        ({"positions_m": POSITIONS, "array_shape": (2, 4)}, "positions_m and array_shape are both given"),
        ({"positions_m": POSITIONS, "element_order": "F"}, "element_order is for shapes"),
        ({"bs_positions_m": POSITIONS}, "2 rows of y"),
        ({"spacing_m": (0.005, 0.006)}, "needs array_shape"),
        ({"spacing_m": (0.005, 6), "array_shape": (2, 4)}, "give it in metres"),
    ],
)
def test_a_mistaken_layout_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        RisMeasurement(y=np.ones((2, 3)), ris_phases=np.ones((8, 3), complex), carrier_hz=28e9, **changes)


def test_rf_chains_need_a_combiner():
    with pytest.raises(ValueError, match="without a combiner"):
        ArrayMeasurement(y=np.ones(8), carrier_hz=28e9, rf_chains=2)


@pytest.mark.parametrize("layout", ["tiles", "circle", "cylinder"])
def test_a_simulated_layout_is_estimated_near_its_bounds(layout):
    scenario = RisScenario(
        elements=(6, 10), layout=layout, subarrays=(2, 2), gains="equal-power", paths=2, bs_paths=1, bs_antennas=4
    )
    trials = [scenario.draw(trial=trial) for trial in range(3)]
    assert not trials[0].measurement.aperture.uniform
    errors = [nmse(estimate(trial.measurement).channel, trial.channel) for trial in trials]
    bound = np.mean([cramer_rao_bound(trial) for trial in trials])
    assert np.mean([nmse(oracle_ls(trial).channel, trial.channel) for trial in trials]) < 1.5 * bound
    assert np.median(errors) < 5 * bound < 0.01


def test_every_path_lights_some_of_a_ring_and_clusters_take_given_positions():
    ring = ArrayScenario(elements=64, layout="circle", visibility="interval", visible=0.1, paths=20).draw()
    assert all(path.visibility.any() for path in ring.paths)
    trial = ClusteredRisScenario(
        positions_m=np.c_[POSITIONS, POSITIONS[:, 0] ** 2], bs_positions_m=POSITIONS[:3]
    ).draw()
    assert trial.channel.shape == (3, 8)
    assert trial.measurement.aperture.curved
    with pytest.raises(ValueError, match="positions_m and elements are both set"):
        RisScenario(positions_m=POSITIONS, elements=8)


def test_a_uniform_scenario_has_no_layout_in_its_identity():
    assert "layout" not in RisScenario().identity()
    assert RisScenario(layout="tiles").identity()["layout"] == "tiles"


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
@pytest.mark.slow
def test_a_digital_array_with_positions_goes_through_a_file_and_the_command_line(tmp_path, capsys, suffix):
    path = tmp_path / f"problem{suffix}"
    settings = ["--set", "pilot_kind=digital", "--set", "layout=tiles", "--set", "elements=6x8"]
    assert not main(["simulate", "array", "--out", str(path), *settings])
    measurement = load_problem(path).measurement
    assert (measurement.combiner, measurement.y.shape, measurement.positions_m.shape) == (None, (48,), (48, 2))
    assert not main(["estimate", str(path), "--holdout", "--out", str(tmp_path / "result.npz")])
    assert "48 elements" in capsys.readouterr().out
    assert FileScenario(path=path, link="array", variable="truth").draw().measurement.aperture == measurement.aperture


def test_a_file_must_say_that_it_is_digital(tmp_path):
    np.savez(path := tmp_path / "problem.npz", y=np.ones((3, 8)), W=np.eye(8), carrier_hz=28e9)
    with pytest.raises(ValueError, match="--set digital=true"):
        load_problem(path)
    assert [each.measurement.y.shape for each in load_problems(path, batch_axis=0, values={"digital": True})] == [
        (8,)
    ] * 3
    save_problem(path, ArrayMeasurement(y=np.ones(8), combiner=np.eye(8), carrier_hz=28e9))
    with pytest.raises(ValueError, match="has combiner, and digital says"):
        load_problem(path, values={"digital": 1})
