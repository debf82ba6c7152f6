"""Drift, errors of the elements and measured states: each is found with nothing to set, and ideal data show none."""

import numpy as np
import pytest
from scipy.constants import speed_of_light
from scipy.linalg import hadamard

from fresnelops.scenarios import nmse
from fresnelops.solvers import ArrayMeasurement, RisMeasurement, estimate, estimate_jointly

CARRIER_HZ = 28e9


def decibels(value):
    return 10 * np.log10(value)


def gaussian(rng, *shape):
    return rng.normal(size=(*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def waves(rng, shape, ranges_m, hz=(CARRIER_HZ,), spreading=False):
    """Elements × frequencies × sources."""
    row, column = (np.indices(shape).reshape(2, -1).T - (np.array(shape) - 1) / 2).T * speed_of_light / CARRIER_HZ / 2
    across, up = rng.uniform(-0.6, 0.6, (2, len(ranges_m))) * [[1], [0.6 * (shape[0] > 1)]]
    x, z, y = np.array([across, up, np.sqrt(1 - across**2 - up**2)]) * ranges_m
    distances = np.sqrt((column[:, None] - x) ** 2 + (row[:, None] - z) ** 2 + y**2)[:, None]
    return (
        np.exp(-2j * np.pi * distances * np.array(hz)[:, None] / speed_of_light) * (ranges_m / distances) ** spreading
    )


def cascade(rng, shape, antennas, hz=(CARRIER_HZ,)):
    """Antennas × elements × frequencies, with three user paths and up to two BS paths."""
    far, user = np.full(min(antennas, 2), 1e4), waves(rng, shape, np.array([4.0, 6, 9]), hz) @ [1, 0.6j, -0.4]
    return np.einsum("mfl,nfl->mnf", waves(rng, (1, antennas), far, hz), waves(rng, shape, far, hz)) * user


def observed(rng, channel, pilots, snr_db, direct_db=None, phases=0.0):
    clean = channel @ pilots
    level = np.sqrt(np.mean(abs(clean) ** 2))
    direct = 0 if direct_db is None else level * 10 ** (direct_db / 20) * np.exp(6j * rng.random((len(clean), 1)))
    return (clean + direct) * np.exp(1j * phases) + level * 10 ** (-snr_db / 20) * gaussian(rng, *clean.shape)


def assert_accurate_and_honest(result, channel, limit_db):
    error = nmse(result.channel, channel)
    assert decibels(error) < limit_db
    assert -4 < decibels(result.expected_nmse / error) < 7  # one trial scatters, and caution does less harm


DRIFTS = {
    "walk": lambda rng, t: np.cumsum(np.radians(4) * rng.normal(size=len(t))),
    "swing": lambda _, t: np.radians(15) * np.sin(8 * t),
    "offset": lambda _, t: 2 * np.pi * 3.3 * t,
}


@pytest.mark.parametrize("direct_db", [None, 15])
@pytest.mark.parametrize("kind", DRIFTS)
def test_drift_is_found_and_costs_little(kind, direct_db):
    rng = np.random.default_rng(1)
    channel, pilots = cascade(rng, (1, 64), 8)[..., 0], np.exp(2j * np.pi * rng.random((64, 48)))
    phases = DRIFTS[kind](rng, np.linspace(0, 1, 48))
    y = observed(rng, channel, pilots, 20, direct_db, phases - phases.mean())
    result = estimate(RisMeasurement(y=y, ris_phases=pilots, carrier_hz=CARRIER_HZ))
    assert_accurate_and_honest(result, channel, -31)
    assert np.degrees(np.std(result.pilot_phases - phases)) < 2
    assert abs(result.pilot_phases.mean()) < 1e-9
    assert (result.direct_path is None) == (direct_db is None)


@pytest.mark.parametrize("seed", range(3))
def test_a_slight_drift_of_a_strong_direct_path_is_not_taken_for_the_channel(seed):
    rng = np.random.default_rng(seed)
    channel, pilots, phases = cascade(rng, (8, 16), 1)[..., 0], hadamard(128) * 1.0, np.linspace(-0.06, 0.06, 128)
    y = observed(rng, channel, pilots, 20, 30, phases)
    result = estimate(RisMeasurement(y=y, ris_phases=pilots, array_shape=(8, 16), carrier_hz=CARRIER_HZ))
    assert_accurate_and_honest(result, channel, -25)


def test_outputs_of_one_slot_share_their_phase():
    rng = np.random.default_rng(2)
    channel, combiner = cascade(rng, (1, 128), 1)[0, :, 0], np.exp(2j * np.pi * rng.random((128, 96)))
    phases = np.repeat(np.cumsum(0.15 * rng.normal(size=24)), 4)
    at_antennas = channel[:, None] * np.exp(1j * (phases - phases.mean())) + 0.1 * gaussian(rng, 128, 24).repeat(4, 1)
    y = np.vecdot(combiner.T, at_antennas.T)
    result = estimate(ArrayMeasurement(y=y, combiner=combiner, rf_chains=4, carrier_hz=CARRIER_HZ))
    assert_accurate_and_honest(result, channel, -25)
    assert np.ptp(result.pilot_phases.reshape(24, 4), axis=1).max() == 0


def test_phase_errors_of_elements_that_take_turns_stay_in_the_channel():
    rng = np.random.default_rng(3)
    channel = cascade(rng, (1, 64), 4)[..., 0] * np.exp(0.05j * np.cumsum(rng.normal(size=64)))
    y = observed(rng, channel, np.eye(64), 30)
    result = estimate(RisMeasurement(y=y, ris_phases=np.eye(64) / 2 + 0j, carrier_hz=CARRIER_HZ))
    assert result.pilot_phases is None
    assert decibels(nmse(result.channel / 2, channel)) < -28


def test_errors_of_the_elements_are_told_from_noise_by_their_form():
    rng = np.random.default_rng(4)
    gains = np.exp(0.3j * rng.normal(size=128) + 0.05 * rng.normal(size=128))
    channel, pilots = cascade(rng, (8, 16), 1)[..., 0] * gains, hadamard(128) * 1.0
    y = observed(rng, channel, pilots, 30)
    result = estimate(RisMeasurement(y=y, ris_phases=pilots, array_shape=(8, 16), carrier_hz=CARRIER_HZ))
    assert decibels(nmse(result.channel, channel)) < -22
    assert np.corrcoef(np.angle(result.element_gains), np.angle(gains))[0, 1] > 0.85
    assert result.dead_elements == ()


@pytest.mark.parametrize(("antennas", "pilot_count", "direct_db"), [(1, 128, None), (1, 160, 20), (8, 80, None)])
def test_dead_elements_are_listed(antennas, pilot_count, direct_db):
    rng = np.random.default_rng(5)
    channel, pilots = cascade(rng, (8, 16), antennas)[..., 0], rng.choice([-1.0, 1.0], (128, pilot_count))
    lit = np.flatnonzero(np.linalg.norm(channel, axis=0) > 0.5 * np.linalg.norm(channel) / np.sqrt(128))
    dead = np.sort(rng.choice(lit, 10, replace=False))
    channel[:, dead] = 0
    y = observed(rng, channel, pilots, 25, direct_db)
    result = estimate(RisMeasurement(y=y, ris_phases=pilots, array_shape=(8, 16), carrier_hz=CARRIER_HZ))
    assert result.dead_elements == tuple(dead)
    assert not result.element_gains[dead].any()
    assert_accurate_and_honest(result, channel, -30)


@pytest.mark.slow
def test_dead_elements_are_found_under_drift():
    rng = np.random.default_rng(6)
    channel, pilots = cascade(rng, (1, 64), 4)[..., 0], np.exp(2j * np.pi * rng.random((64, 96)))
    dead = np.sort(np.argsort(-np.linalg.norm(channel, axis=0))[[3, 11, 20]])
    channel[:, dead], phases = 0, np.cumsum(0.06 * rng.normal(size=96))
    y = observed(rng, channel, pilots, 25, phases=phases - phases.mean())
    result = estimate(RisMeasurement(y=y, ris_phases=pilots, carrier_hz=CARRIER_HZ))
    assert result.dead_elements == tuple(dead)
    assert_accurate_and_honest(result, channel, -34)


@pytest.mark.parametrize("seed", range(6))
def test_ideal_hardware_shows_no_errors(seed):
    rng = np.random.default_rng(seed)
    channel, pilots = cascade(rng, (1, 64), (1, 8)[seed % 2])[..., 0], np.exp(2j * np.pi * rng.random((64, 48)))
    y = observed(rng, channel, pilots, 20, (None, None, 20)[seed % 3])
    result = estimate(RisMeasurement(y=y, ris_phases=pilots, carrier_hz=CARRIER_HZ))
    assert (result.pilot_phases, result.element_gains, result.dead_elements) == (None, None, ())


def test_a_near_source_needs_one_path_though_its_amplitude_falls():
    rng = np.random.default_rng(7)
    channel, pilots = (
        waves(rng, (12, 12), np.array([0.4]), spreading=True)[None, :, 0, 0],
        rng.choice([-1, 1.0], (144, 96)),
    )
    y = observed(rng, channel, pilots, 40)
    result = estimate(RisMeasurement(y=y, ris_phases=pilots, array_shape=(12, 12), carrier_hz=CARRIER_HZ))
    assert len(result.paths) == 1
    assert decibels(nmse(result.channel, channel)) < -47


@pytest.mark.parametrize("bits", [1, 2])
def test_states_that_turn_over_the_band(bits):
    rng, hz = np.random.default_rng(8), CARRIER_HZ + np.linspace(-3e8, 3e8, 9)
    channel, codes, steps = (
        cascade(rng, (1, 48), 2, hz),
        rng.integers(2**bits, size=(48, 32)),
        np.arange(2**bits)[:, None],
    )
    states = (1 - 0.07 * steps) * np.exp(2j * np.pi * steps / 2**bits * np.linspace(0.75, 1.05, 9))
    direct = 30 * gaussian(rng, 2, 1, 9)
    y = np.einsum("mnf,npf->mpf", channel, states[codes]) + direct + gaussian(rng, 2, 32, 9)
    known = {"phase_bits": bits, "ris_states": states, "subcarrier_hz": hz, "carrier_hz": CARRIER_HZ}
    result = estimate(RisMeasurement(y=y, ris_phases=codes, **known))
    assert_accurate_and_honest(result, channel, -32)
    assert abs(result.direct_path - direct[:, 0]).max() < 1
    assert result.noise_variance == pytest.approx(1, rel=0.25)
    if bits == 1:
        snapshots = [RisMeasurement(y=factor * y, ris_phases=codes, **known) for factor in (1, 2j)]
        assert nmse(estimate_jointly(snapshots, same_user=True).estimates[1].channel, 2j * channel) < 1e-3
