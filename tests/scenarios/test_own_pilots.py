"""Pilots that are fixed over the trials, or that come from the user's file or function."""

import numpy as np
import pytest
from scipy.io import savemat

from fresnelops.scenarios import ArrayScenario, RisScenario, Sweep, run_sweep

RIS = RisScenario(elements=8, bs_antennas=2, snr_db=np.inf)


def test_fixed_pilots_are_the_same_in_every_trial_and_leave_the_channels_alone():
    fixed = RIS.but(fixed_pilots=True, users=2)
    (first, neighbour), (later, _) = fixed.draw_group(1, 0), fixed.draw_group(1, 5)
    np.testing.assert_array_equal(first.measurement.ris_phases, later.measurement.ris_phases)
    np.testing.assert_array_equal(later.channel, RIS.draw(1, 5).channel)
    for other in (neighbour, fixed.draw(2, 0)):
        assert not np.allclose(first.measurement.ris_phases, other.measurement.ris_phases)


def test_a_file_gives_all_its_columns_or_the_first_ones_as_codes_or_coefficients(tmp_path):
    codes = np.random.default_rng(0).integers(4, size=(8, 5)).astype(float)
    savemat(tmp_path / "p.mat", {"Phi": codes})
    own = RIS.but(pilots_from=f"{tmp_path / 'p.mat'}:Phi")
    for changes, matrix in (({"phase_bits": 2}, 1j**codes), ({"phase_bits": 0, "pilots": 3}, codes[:, :3])):
        trial = own.but(**changes).draw()
        np.testing.assert_allclose(trial.measurement.y, trial.channel @ matrix, atol=1e-9 * abs(trial.channel).max())
    combiner = ArrayScenario(elements=8, pilots_from=own.pilots_from, phase_bits=2).draw().measurement.combiner
    np.testing.assert_allclose(combiner, 1j**codes / np.sqrt(8), atol=1e-12)
    with pytest.raises(ValueError, match="phase_bits"):
        own.draw()
    with pytest.raises(ValueError, match=r"8 x 5; .* each of the 6 pilots"):
        own.but(pilots=6).draw()


def test_a_functions_combiner_is_scaled_to_unit_norm():
    def steps(rng, elements, count):
        return 3 * np.tri(elements, count)

    measurement = ArrayScenario(elements=9, pilots=4, pilots_from=steps, rf_chains=2).draw().measurement
    np.testing.assert_allclose(measurement.combiner, np.tri(9, 4) / 3)


def test_a_sweep_compares_sources_of_pilots_and_refuses_one_that_changed(tmp_path):
    np.savez(tmp_path / "p.npz", pilots=np.eye(8))
    settings, vary = {"elements": 8, "pilots": 8}, {"pilots_from": ["random", "p.npz"]}
    sweep = Sweep(scenario="array", trials=1, methods=["crb"], settings=settings, vary=vary, folder=tmp_path)
    assert list(run_sweep(sweep, tmp_path / "out", jobs=0, progress=False)["pilots_from"]) == ["random", "p.npz"]
    np.savez(tmp_path / "p.npz", pilots=np.eye(8)[::-1])
    with pytest.raises(ValueError, match=r"other settings \(pilots_from"):
        run_sweep(sweep, tmp_path / "out", jobs=0)
