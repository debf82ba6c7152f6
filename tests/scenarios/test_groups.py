"""Trials of several measurements, and designed pilots: in scenarios, bounds, sweeps and on the command line."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import loadmat

from fresnelops.scenarios import (
    ArrayScenario,
    ClusteredRisScenario,
    RisScenario,
    Sweep,
    cramer_rao_bound,
    load_problem,
    load_problems,
    load_sweep,
    nmse,
    run_sweep,
)
from fresnelops.solvers import estimate, estimate_jointly

SMALL = {"elements": 32, "pilots": 16, "paths": 2, "visible": 1, "gains": "equal-power"}
CASCADE, ARRAY = RisScenario(**SMALL, bs_antennas=6, bs_paths=2), ArrayScenario(**SMALL)
SET = "--set elements=32 --set paths=2 --set visible=1 --set gains=equal-power"


@pytest.mark.parametrize("scenario", [CASCADE, ClusteredRisScenario(elements=32, subcarriers=2)], ids=["paths", "rays"])
@pytest.mark.parametrize("several", [{"users": 3}, {"user_antennas": 3}, {"slots": 3, "speed_m_s": 5}], ids=str)
def test_a_group_begins_with_the_plain_trial_and_shares_its_hop(scenario, several):
    scenario = scenario.but(element_phase_error_deg=20)
    first, second, _ = scenario.but(**several).draw_group(2, 1)
    np.testing.assert_array_equal(first.measurement.y, scenario.draw(2, 1).measurement.y)
    np.testing.assert_array_equal(first.element_gains, second.element_gains)
    ratios = second.channel / first.channel
    np.testing.assert_allclose(ratios, np.broadcast_to(ratios[0], ratios.shape))  # the same on every BS antenna
    assert not np.allclose(ratios, 1)
    assert not np.allclose(first.measurement.ris_phases, second.measurement.ris_phases)


def test_paths_turn_steadily_up_to_the_doppler_frequency_of_the_speed():
    group = ARRAY.but(paths=200, slots=3, speed_m_s=2, slot_s=1e-3).draw_group()
    turns = np.angle([b.propagation.user.gains / a.propagation.user.gains for a, b in (group[:2], group[1:])])
    np.testing.assert_allclose(turns[0], turns[1])
    assert abs(turns).max() / (2 * np.pi * 1e-3) == pytest.approx(2 * 28e9 / 299792458, rel=0.01)


def test_designed_pilots_follow_the_random_ones_at_the_same_noise():
    random, designed = (CASCADE.but(pilots=24, phase_bits=2, designed_pilots=count).draw(1) for count in (0, 8))
    assert designed.noise_variance == random.noise_variance
    np.testing.assert_allclose(designed.measurement.y[:, :16], random.measurement.y[:, :16])
    assert np.linalg.norm(designed.measurement.y[:, 16:]) > 1.3 * np.linalg.norm(random.measurement.y[:, 16:])


@pytest.mark.parametrize(
    ("scenario", "unknowns"),
    [
        (CASCADE.but(users=4), 8 + 6 / 4),  # four for each user path; one relative gain, and two angles a BS path
        (ARRAY.but(users=4), 8),
        (ARRAY.but(user_antennas=4, paths=1), 2 + 2 / 4),
        # A straight line through the phases of four slots has 0.7 of one slot's variance at its end.
        (ARRAY.but(slots=4, speed_m_s=3, paths=1), 3 / 4 + 0.7),
    ],
    ids=["users", "users of an array", "antennas", "slots"],
)
def test_with_orthogonal_pilots_the_joint_bound_counts_the_unknowns_of_each_measurement(scenario, unknowns):
    group = scenario.but(pilots=32, pilot_kind="dft").draw_group(3)
    bound = cramer_rao_bound(group, scenario.relation)
    assert bound == pytest.approx(unknowns / 2 / (100 if scenario.snr_db == 20 else 10**1.5) / group[0].channel.size)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"users": 2, "slots": 2}, "users and slots are both above 1"),
        ({"speed_m_s": 1}, "give slots too"),
        ({"designed_pilots": 16}, "leave some to start from"),
        ({"designed_pilots": 4, "pilot_kind": "dft"}, "applies to pilot_kind 'phases'"),
        ({"designed_pilots": 3, "rf_chains": 4}, "must fill slots of 4"),
    ],
)
def test_settings_that_do_not_go_together_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ARRAY.but(**settings)


def test_a_sweep_compares_users_together_with_one_at_a_time(tmp_path):
    methods = load_sweep("users").methods
    sweep = Sweep(scenario=CASCADE.but(users=3), trials=1, methods=methods)
    errors = run_sweep(sweep, tmp_path, jobs=0, progress=False).set_index("method").nmse
    group = sweep.scenario.draw_group()
    together = estimate_jointly([each.measurement for each in group]).estimates
    for name, results in (("gridless", together), ("gridless alone", [estimate(each.measurement) for each in group])):
        mean = np.mean([nmse(result.channel, each.channel) for result, each in zip(results, group, strict=True)])
        assert errors[name] == pytest.approx(mean, rel=1e-3)
    assert errors["crb"] < 0.8 * errors["crb alone"]
    with pytest.raises(ValueError, match="add alone = true"):
        sweep.but(methods=[{"use": "gridless", "options": {"effort": 0}}])


def test_a_sweep_without_groups_records_nothing_of_them(tmp_path):
    run_sweep(Sweep(scenario=ARRAY, trials=1, methods=["crb"]), tmp_path, jobs=0, progress=False)
    record = json.loads((tmp_path / "sweep.json").read_text())
    assert record["settings"].keys().isdisjoint({"users", "user_antennas", "slots", "slot_s", "designed_pilots"})
    assert record["methods"] == {"crb": {"use": "crb", "options": {}}}


def test_the_command_line_learns_a_site_and_takes_it_as_a_prior(run):
    printed = run(f"simulate ris --out users.npz {SET} --set pilots=24 --set users=3 --set known_noise=true")
    assert "--batch-axis 0 --together users" in printed
    run("estimate users.npz --batch-axis 0 --together users --save-site site.mat --out r.npz --next-pilots next.npz")
    problems = load_problems("users.npz", batch_axis=0)
    joint = estimate_jointly([problem.measurement for problem in problems])
    np.testing.assert_allclose(np.load("r.npz")["channel"][2], joint.estimates[2].channel)
    assert np.load("next.npz")["ris_phases"].shape == (3, 32, 24)

    run(f"simulate ris --out few.npz {SET} --set pilots=6")
    assert "at the site site.mat" in run("estimate few.npz --prior site.mat --out few-result.npz")
    assert np.load("few-result.npz")["nmse"] < 0.01


def test_the_command_line_writes_pilots_that_can_follow_the_measured_ones(run):
    run(f"simulate ris --out ris.npz {SET} --set pilots=24 --set phase_bits=2")
    run("estimate ris.npz --next-pilots next.mat --next-count 10")
    problem, saved = load_problem("ris.npz"), loadmat("next.mat")
    assert saved["phase_bits"] == 2
    designed = replace(problem.measurement, y=np.zeros((16, 10), complex), ris_phases=saved["ris_phases"])
    assert np.linalg.norm(designed.observe(problem.truth[None])) ** 2 > 2 * 10 * np.linalg.norm(problem.truth) ** 2

    run(f"simulate array --out array.npz {SET} --set pilots=24")
    run("estimate array.npz --next-pilots next.npz --next-bits 1")
    np.testing.assert_allclose(np.load("next.npz")["combiner"] ** 2, np.full((32, 24), 1 / 32))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--together users", "needs stacked trials"),
        ("--together track --batch-axis 0 --save-site s.npz", "add --together users"),
        ("--together users --batch-axis 0 --method omp", "leave out --method"),
        ("--together users --batch-axis 0 --prior s.npz", "both given"),
        ("--prior s.npz --holdout", "--holdout checks a method on one trial alone"),
        ("--prior p.npz", "is not a site"),
        ("--next-count 4", "without --next-pilots"),
        ("--next-pilots n.npz --next-count 0", "give at least 1"),
        ("--next-pilots n.npz --out n.npz", "--out and --next-pilots are both"),
        ("--next-pilots n.npz", "a digital array has no combiner"),
    ],
)
def test_options_that_do_not_go_together_are_named(run, options, message):
    run(f"simulate array --out p.npz {SET} --set pilot_kind=digital")
    assert message in run(f"estimate p.npz {options}", fails=True)


@pytest.mark.parametrize(
    ("settings", "relation"), [("user_antennas=6", "same-user"), ("slots=6 --set speed_m_s=0.5", "track")]
)
def test_the_command_line_gains_from_one_users_measurements(run, settings, relation):
    run(f"simulate array --out p.mat {SET} --set pilots=20 --set {settings}")
    run("estimate p.mat --batch-axis 0 --out alone.npz")
    run(f"estimate p.mat --batch-axis 0 --together {relation} --out together.npz --next-pilots next.npz")
    assert np.load("together.npz")["nmse"][3:].mean() < 0.7 * np.load("alone.npz")["nmse"][3:].mean()


def test_a_sweep_scores_the_last_slot_of_a_track(tmp_path):
    sweep = Sweep(scenario=ARRAY.but(slots=4, pilots=20), trials=1, methods=load_sweep("speed").methods)
    errors, group = (
        run_sweep(sweep, tmp_path, jobs=0, progress=False).set_index("method").nmse,
        sweep.scenario.draw_group(),
    )
    result = None
    for trial in group:
        result = estimate(trial.measurement, prior=result)
    assert errors["gridless"] == pytest.approx(nmse(result.channel, group[-1].channel), rel=1e-3)
    assert errors["crb"] < errors["crb alone"] == pytest.approx(cramer_rao_bound(group[-1]))
