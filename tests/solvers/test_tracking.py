"""Tracking, and snapshots that share their paths."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.moving import MovingUser, gaussian
from fresnelops.operators import Dense
from fresnelops.scenarios import nmse, save_result
from fresnelops.solvers import Estimate, Gridless, estimate
from fresnelops.solvers.channel.tracking import estimate_snapshots
from fresnelops.solvers.channel.tracking.blend import blended
from fresnelops.solvers.channel.tracking.doppler import correlations, filtered_gains
from fresnelops.solvers.channel.tracking.spectrum import WindowPosterior

SCATTERED = np.random.default_rng(0).uniform(0, 0.06, (64, 2))
SHUFFLED = np.c_[np.random.default_rng(0).permutation(64) * 0.00535, np.zeros(64)]
QUICK = Gridless(effort=0)
USERS = {
    "paths": {},
    "cascade": {"antennas": 8},
    "fast, over a band": {"subcarriers": 3, "shape": (8, 8), "doppler": 0.4},
    "scattered elements": {"positions_m": SCATTERED},
    "clusters": {"clusters": 4, "rays": 20, "shape": (1, 128)},
}


def user_of(name, seed=2, **changes):
    return MovingUser(**{"seed": seed, "pilots": 48, "shape": (1, 64)} | USERS[name] | changes)


@cache
def followed(name):
    """The user, and its first twelve measurements, channels and estimates."""
    user, result, slots = user_of(name), None, []
    for _ in range(12):
        measurement, channel = user.slot()
        slots.append((measurement, channel, result := estimate(measurement, prior=result)))
    return user, slots


def next_slot(name, factors=1.0):
    user, slots = followed(name)
    user.rng = np.random.default_rng(1)
    return *user.measured(user.gains * np.exp(2j * np.pi * user.dopplers) * factors), slots[-1][2]


@pytest.mark.parametrize("name", USERS)
def test_tracking_beats_fresh_estimates_and_knows_its_error(name):
    last = followed(name)[1][-3:]
    tracked = np.mean([nmse(result.channel, channel) for _, channel, result in last])
    alone = np.mean([nmse(estimate(measurement).channel, channel) for measurement, channel, _ in last])
    assert tracked < alone / 2.5
    assert 0.3 < np.mean([result.expected_nmse for *_, result in last]) / tracked < 3
    assert all(nmse(result.channel, channel) < result.nmse_bound for _, channel, result in last)


@pytest.mark.parametrize("name", ["paths", "clusters"])
def test_a_settled_track_makes_no_fresh_estimate_and_does_not_grow(name, monkeypatch):
    user, sizes = pickle.loads(pickle.dumps(followed(name)[0])), []
    result = pickle.loads(pickle.dumps(followed(name)[1][-1][2]))
    monkeypatch.delattr("fresnelops.solvers.Gridless.with_model")
    for _ in range(8):
        result = estimate(user.slot()[0], prior=result)
        sizes.append(len(pickle.dumps(result)))
    assert sizes[-1] < 1.1 * sizes[0]


def test_a_track_survives_its_periodic_check():
    measurement, channel, prior = next_slot("paths")
    result = estimate(measurement, prior=replace(prior, track=replace(prior.track, age=31)))
    assert result.track.age == 32
    assert nmse(result.channel, channel) < 1e-3


def test_a_prior_can_be_used_twice():
    measurement, _, prior = next_slot("clusters")
    first, second = (estimate(measurement, prior=prior) for _ in range(2))
    assert np.array_equal(first.channel, second.channel)


@pytest.mark.parametrize("name", ["paths", "cascade", "clusters"])
@pytest.mark.parametrize("slot", [0, -1])
def test_the_prior_of_another_user_does_no_harm(name, slot):
    measurement, channel = user_of(name, seed=9).slot()
    result = estimate(measurement, prior=followed(name)[1][slot][2])
    assert nmse(result.channel, channel) < 1.1 * nmse(estimate(measurement).channel, channel)
    assert nmse(result.channel, channel) < result.nmse_bound


@pytest.mark.parametrize("name", ["paths", "clusters"])
def test_a_blockage_is_noticed(name):
    rays = len(followed(name)[0].gains)
    measurement, channel, prior = next_slot(name, np.arange(rays) >= rays // 3)
    result = estimate(measurement, prior=prior)
    assert nmse(result.channel, channel) < 1.5 * nmse(estimate(measurement).channel, channel)
    assert nmse(result.channel, channel) < result.nmse_bound


def test_new_paths_are_picked_up_and_lost_ones_dropped():
    user, result, counts = user_of("paths"), None, []
    for lit in [[1, 1, 0]] * 6 + [[1, 1, 0.2]] * 2 + [[0, 1, 0.2]] * 9:
        result = estimate(user.measured(user.gains * lit)[0], prior=result)
        counts.append(len(result.paths))
    assert (counts[5], counts[7], counts[-1]) == (2, 3, 2)


def test_a_direct_path_stays_out_of_the_tracked_channel():
    user, result, direct = user_of("cascade"), None, 30 * gaussian(np.random.default_rng(0), 8)
    for _ in range(5):
        measurement, channel = user.slot()
        result = estimate(replace(measurement, y=measurement.y + direct[:, None]), prior=result)
    assert nmse(result.channel, channel) < 3e-4
    assert nmse(result.direct_path, direct) < 1e-3


def test_an_estimate_from_a_file_is_a_prior(tmp_path):
    user, errors = user_of("paths", doppler=0.0, positions_m=SHUFFLED), []
    save_result(tmp_path / "first.npz", estimate(user.slot()[0]))
    stored = np.load(tmp_path / "first.npz")
    prior = Estimate(channel=stored["channel"], expected_nmse=float(stored["expected_nmse"]))
    for measurement, channel in (user.slot() for _ in range(3)):
        result = estimate(measurement, prior=prior)
        errors.append([nmse(each.channel, channel) for each in (result, estimate(measurement))])
    assert np.divide(*np.sum(errors, axis=0)) < 0.8
    assert nmse(estimate(user.slot()[0], prior=result).channel, channel) < 2e-3


def test_priors_that_cannot_fit_are_refused():
    measurement, _, prior = next_slot("paths")
    for other, message in (
        (user_of("paths", shape=(1, 32)).slot()[0], r"has shape \(32,\), and not \(64,\)"),
        (user_of("cascade").slot()[0], 'its link is "ris"'),
        (replace(measurement, array_shape=(8, 8)), "its elements lie elsewhere"),
    ):
        with pytest.raises(ValueError, match=message):
            estimate(other, prior=prior)
    with pytest.raises(ValueError, match="only gridless takes a prior"):
        estimate(measurement, "omp", prior=prior)
    with pytest.raises(TypeError, match="prior must be an earlier Estimate"):
        estimate(measurement, prior=prior.channel)
    with pytest.raises(ValueError, match="NaN"):
        estimate(measurement, prior=Estimate(channel=np.full(64, np.nan)))


def test_silence_ends_a_track():
    measurement, channel, prior = next_slot("paths")
    silent = estimate(replace(measurement, y=0 * measurement.y), prior=prior)
    assert not silent.channel.any()
    assert nmse(estimate(measurement, prior=silent).channel, channel) < 0.01


def test_snapshots_find_paths_that_none_shows_alone():
    user = user_of("paths", shape=(1, 128), clusters=4, pilots=16)
    user.waves[0, :40] = user.waves[1, 100:] = 0
    measurements, channels = zip(*(user.snapshot() for _ in range(12)), strict=True)
    results = estimate_snapshots(measurements)
    errors = [nmse(result.channel, channel) for result, channel in zip(results, channels, strict=True)]
    assert np.mean(errors) < 2 * 4 / (16 - 4) / 100  # twice the error of least squares on the true paths
    assert sorted(int(path.visibility.sum()) for path in results[0].paths) == [88, 100, 128, 128]


@pytest.mark.parametrize(("name", "changes"), [("cascade", {}), ("paths", {"positions_m": SHUFFLED})])
def test_snapshots_with_pilots_and_noise_of_their_own_and_a_stranger(name, changes):
    user, pairs = user_of(name, **changes), []
    for user.pilots, user.snr_db in [(48, 20), (44, 30), (56, 15), (48, 25)]:
        pairs.append(user.snapshot())
    pairs.append(user_of(name, seed=9, **changes).snapshot())
    results = estimate_snapshots([measurement for measurement, _ in pairs], QUICK)
    ratios = [
        nmse(r.channel, h) / nmse(estimate(m, QUICK).channel, h) for r, (m, h) in zip(results, pairs, strict=True)
    ]
    assert np.exp(np.log(ratios[:-1]).mean()) < 0.8
    assert ratios[-1] < 1.5


def test_snapshots_share_a_spectrum():
    user = user_of("clusters")
    measurements, channels = zip(*(user.snapshot() for _ in range(6)), strict=True)
    together, alone = estimate_snapshots(measurements)[:3], map(estimate, measurements[:3])
    assert sum(map(nmse, (r.channel for r in together), channels)) < 0.6 * sum(
        map(nmse, (r.channel for r in alone), channels)
    )


def test_pilots_that_stay_blind_promise_no_gain():
    user, result, beams = user_of("paths", shape=(1, 16)), None, np.fft.fft(np.eye(16))[:, ::2]
    for _ in range(3):
        measurement, channel = user.slot()
        y = beams.conj().T @ channel + 0.3 * gaussian(user.rng, 8)
        result = estimate(replace(measurement, combiner=beams, y=y), QUICK, prior=result)
    assert nmse(result.channel, channel) < result.nmse_bound
    assert result.expected_nmse > 0.1


def test_snapshots_check_their_input():
    first, other = user_of("paths").snapshot()[0], user_of("paths", shape=(1, 32)).snapshot()[0]
    assert np.array_equal(estimate_snapshots([first])[0].channel, estimate(first).channel)
    with pytest.raises(ValueError, match="measurement 1 is not of the same installation"):
        estimate_snapshots([first, other])


def test_the_window_posterior_is_the_dense_one():
    rng, slots, atoms = np.random.default_rng(0), 3, 6
    lags = correlations(rng.random(atoms), 0.05, np.arange(slots)[:, None]) * rng.random(atoms)
    seen, y = [gaussian(rng, rows, atoms) for rows in (4, 2, 5)], [gaussian(rng, rows, 1) for rows in (4, 2, 5)]
    posterior = WindowPosterior(lags.astype("F"), [a.astype("F") for a in seen], [b.astype("F") for b in y], [0.1] * 3)
    prior = np.block([[np.diag(lags[s - t] if s >= t else lags[t - s].conj()) for t in range(3)] for s in range(3)])
    design = np.block([[own * (s == t) for t in range(3)] for s, own in enumerate(seen)])
    gain = prior @ design.conj().T @ np.linalg.inv(design @ prior @ design.conj().T + 0.1 * np.eye(11))
    assert np.allclose(posterior.gains[0], (gain @ np.concatenate(y))[-atoms:, 0], atol=1e-4)
    error = (prior - gain @ design @ prior).diagonal()[-atoms:].real.sum()
    assert posterior.error(Dense(np.eye(atoms, dtype="F"))) == pytest.approx(error, rel=0.25)


def test_gains_are_filtered_only_as_far_as_they_are_predictable():
    rng = np.random.default_rng(0)
    for truth, most in ((np.exp(2j * np.pi * rng.random((200, 1)) * np.arange(8)), 0.5), (gaussian(rng, 200, 8), 1.1)):
        gains, variances = filtered_gains(truth + 0.1 * gaussian(rng, 200, 8), np.full((200, 8), 0.01))
        error = np.mean(abs(gains - truth[:, -1]) ** 2)
        assert error < most * 0.01
        assert 0.6 < variances.mean() / error < 1.6


def test_two_estimates_with_independent_errors_are_weighed_by_their_inverse():
    rng = np.random.default_rng(0)
    truth = gaussian(rng, 20000)
    result = blended(*(Estimate(channel=truth + e**0.5 * gaussian(rng, 20000), expected_nmse=e) for e in (0.01, 0.03)))
    assert nmse(result.channel, truth) == pytest.approx(0.0075, rel=0.05)
    assert result.expected_nmse == pytest.approx(0.0075, rel=0.05)
