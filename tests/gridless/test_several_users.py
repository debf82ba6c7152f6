"""Users who share a hop are estimated better together, and a site that does not fit does no harm."""

from dataclasses import replace

import numpy as np
import pytest

from fresnelops.operators import Aperture, point_sources, responses
from fresnelops.scenarios import load_site, nmse, save_problem, save_site
from fresnelops.solvers import ArrayMeasurement, RisMeasurement, estimate, estimate_jointly

CARRIER_HZ = 28e9


class Installation:
    """With no `antennas` it is an array. Its elements have phase errors of `error_deg`."""

    def __init__(self, seed, shape=(1, 48), antennas=8, subcarriers=1, error_deg=0):
        self.rng, self.aperture, self.antennas = np.random.default_rng(seed), Aperture(shape, CARRIER_HZ), antennas
        self.hz = CARRIER_HZ + 40e6 * (np.arange(subcarriers) - subcarriers // 2)
        self.hop = np.exp(1j * np.radians(error_deg) * self.rng.normal(size=(1, 1, self.aperture.elements)))
        if antennas:
            arrivals = self.waves(Aperture(antennas, CARRIER_HZ), 2, np.inf) * [[1], [0.7]]
            self.hop = self.hop * (arrivals.mT @ self.waves(self.aperture, 2, np.inf))

    def gaussian(self, *shape):
        return self.rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)

    def waves(self, aperture, count, range_m):
        across, up = self.rng.uniform(-0.7, 0.7, (2, count)) * [[1], [0.5 * aperture.planar]]
        sources, delays_s = point_sources(aperture, across, range_m, up), self.rng.uniform(0, 8e-9, (count, 1))
        turns = np.exp(-2j * np.pi * (self.hz - CARRIER_HZ)[:, None, None] * delays_s)
        return turns * np.array([responses(aperture, sources, frequency_hz=hz) for hz in self.hz])

    def user(self, pilot_count, snr_db=25, direct_db=None):
        cube = self.hop * (self.gaussian(1, 2) @ self.waves(self.aperture, 2, self.rng.uniform(3, 6)))
        pilots = np.exp(2j * np.pi * self.rng.random((self.aperture.elements, pilot_count)))
        level = np.sqrt(np.mean(abs(y := cube @ pilots) ** 2))
        y = y + level * 10 ** (-snr_db / 20) * self.gaussian(*y.shape)
        y = y if direct_db is None else y + level * 10 ** (direct_db / 20) * self.gaussian(*y.shape[:2], 1)
        wide = len(self.hz) > 1
        y, channel = (np.moveaxis(each, 0, -1) if wide else each[0] for each in (y, cube))
        known = {
            "carrier_hz": CARRIER_HZ,
            "array_shape": self.aperture.shape,
            "subcarrier_hz": self.hz if wide else None,
        }
        if self.antennas:
            return RisMeasurement(y=y, ris_phases=pilots, **known), channel
        return ArrayMeasurement(y=y[0], combiner=pilots.conj(), **known), channel[0]


def decibels(results, users):
    return 10 * np.log10(np.mean([nmse(result.channel, user[1]) for result, user in zip(results, users, strict=True)]))


def assert_honest(results, users):
    assert abs(10 * np.log10(np.mean([result.expected_nmse for result in results])) - decibels(results, users)) < 5


@pytest.mark.parametrize(
    ("settings", "pilots", "limit_db"),
    [
        pytest.param({"shape": (6, 8)}, 32, -30, marks=pytest.mark.slow),
        ({"antennas": 0}, 32, -22),
        pytest.param({"antennas": 1}, 40, -24, marks=pytest.mark.slow),
        pytest.param({"subcarriers": 2}, 32, -26, marks=pytest.mark.slow),
    ],
)
def test_users_together_calibrate_the_elements(settings, pilots, limit_db):
    """Alone, these users have −14 to −18 dB."""
    site = Installation(1, error_deg=25, **settings)
    users = [site.user(pilots + number, 25 + number % 3) for number in range(5)]
    together = estimate_jointly(measurement for measurement, _ in users).estimates
    assert decibels(together, users) < limit_db
    assert_honest(together, users)


@pytest.mark.slow
def test_users_with_too_few_pilots_of_their_own():
    site = Installation(2)
    users = [site.user(7) for _ in range(5)]
    together = estimate_jointly([measurement for measurement, _ in users]).estimates
    assert decibels(together, users) < -26
    assert_honest(together, users)


@pytest.fixture(scope="module")
def learned():
    installation = Installation(3, error_deg=25)
    return installation, estimate_jointly([installation.user(40, direct_db=10)[0] for _ in range(5)]).site


def test_a_new_user_of_a_site_needs_few_pilots(learned):
    installation, site = learned
    users = [installation.user(14, direct_db=10) for _ in range(2)]
    results = [estimate(measurement, prior=site) for measurement, _ in users]
    assert decibels(results, users) < -25
    assert_honest(results, users)
    for result, (measurement, channel) in zip(results, users, strict=True):
        assert nmse(result.direct_path, (measurement.y - channel @ measurement.ris_phases).mean(axis=1)) < 1e-3


@pytest.mark.parametrize("change", ["another site", "a new path", "new gains"])
def test_a_site_that_no_longer_holds_does_no_harm(learned, change):
    installation, other = learned[0], Installation(4)
    gains = np.exp(0.5j * other.rng.normal(size=48))
    other.hop = {
        "another site": other.hop,
        "a new path": installation.hop + other.hop,
        "new gains": installation.hop * gains,
    }[change]
    users = [other.user(32) for _ in range(2)]
    results = [estimate(measurement, prior=learned[1]) for measurement, _ in users]
    assert decibels(results, users) < decibels([estimate(measurement) for measurement, _ in users], users) + 0.5
    assert_honest(results, users)


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_a_site_is_read_as_it_was_written(learned, tmp_path, suffix):
    save_site(path := tmp_path / f"site{suffix}", site := learned[1])
    for name, value in vars(load_site(path)).items():
        assert np.array_equal(value, getattr(site, name)), name


def test_other_files_and_later_formats_are_not_read_as_sites(learned, tmp_path):
    save_problem(path := tmp_path / "file.npz", learned[0].user(8)[0])
    with pytest.raises(ValueError, match="is not a site"):
        load_site(path)
    np.savez(path, hop=0, format_version=2)
    with pytest.raises(ValueError, match="format version 2"):
        load_site(path)


def test_another_aperture_is_refused(learned):
    own = learned[0].user(8)[0]
    for other, cause in [
        (Installation(0, shape=(1, 32)).user(8)[0], "32 elements, and not 48"),
        (replace(own, array_shape=(6, 8)), "elements lie elsewhere"),
        (Installation(0, antennas=0).user(8)[0], 'link is "array"'),
        (Installation(0, subcarriers=2).user(8)[0], "2 frequencies"),
    ]:
        with pytest.raises(ValueError, match=cause):
            estimate(other, prior=learned[1])
        with pytest.raises(ValueError, match=f"measurement 1 .*{cause}"):
            estimate_jointly([own, other])
    with pytest.raises(ValueError, match="only gridless takes a prior"):
        estimate(own, "omp", prior=learned[1])


def test_a_silent_user_and_a_stranger_do_not_harm_the_others():
    site, stranger = Installation(5), Installation(6).user(24)
    users = [*(site.user(24) for _ in range(3)), stranger]
    silent = replace(users[0][0], y=0 * users[0][0].y)
    *results, nothing = estimate_jointly([*(measurement for measurement, _ in users), silent]).estimates
    assert not nothing.channel.any()
    for result, (measurement, channel) in zip(results, users, strict=True):
        assert nmse(result.channel, channel) < 1.5 * nmse(estimate(measurement).channel, channel)


@pytest.mark.parametrize("same_user", [False, True])
def test_anything_but_measurements_is_refused(same_user):
    with pytest.raises(ValueError, match="at least one measurement"):
        estimate_jointly([], same_user=same_user)
    with pytest.raises(TypeError, match="item 0 is of type ndarray"):
        estimate_jointly([np.ones(3)], same_user=same_user)
