"""What the constructors of a measurement refuse, and what they take in their stride."""

import numpy as np
import pytest
from scipy import sparse

from fresnelops.operators import SubsampledDft
from fresnelops.solvers import ArrayMeasurement, RisMeasurement

RNG = np.random.default_rng(0)
ANGLES = RNG.uniform(0, 2 * np.pi, (24, 12))
PHASES = np.exp(1j * ANGLES)
Y = RNG.normal(size=(4, 12)) + 1j
CODES = RNG.integers(4, size=(24, 12))
BAND = 28e9 + 1e7 * np.arange(3)


def ris(**changes):
    return RisMeasurement(**{"y": Y, "ris_phases": PHASES, "carrier_hz": 28e9} | changes)


def array(**changes):
    return ArrayMeasurement(**{"y": Y[0], "combiner": PHASES, "carrier_hz": 28e9} | changes)


def spoiled(values, index, value):
    values = values.copy()
    values[index] = value
    return values


@pytest.mark.parametrize(
    ("make", "changes", "message"),
    [
        (ris, {"y": Y.T}, "y looks transposed"),
        (ris, {"ris_phases": PHASES.T}, "ris_phases looks transposed"),
        (ris, {"y": Y.T, "ris_phases": PHASES.T}, "y and ris_phases look transposed"),
        (array, {"combiner": PHASES.T}, "combiner looks transposed"),
        (array, {"y": Y[:3], "subcarrier_hz": BAND}, "put frequency last"),
        (ris, {"y": Y[:, :11]}, r"4 x 11 \(11 pilots\).*24 x 12 \(12 pilots\)"),
        (ris, {"ris_phases": ANGLES}, r"radians.*exp\(1j \* angles\)"),
        (ris, {"ris_phases": ANGLES - np.pi}, "radians"),
        (ris, {"ris_phases": np.pi * (CODES % 2)}, "radians"),
        (ris, {"ris_phases": np.degrees(ANGLES)}, "degrees"),
        (ris, {"ris_phases": 180 * (CODES % 2)}, "degrees"),
        (ris, {"ris_phases": 90 * CODES}, "degrees"),
        (array, {"combiner": np.linspace(0, 2 * np.pi, 288).reshape(24, 12)}, "radians"),
        (ris, {"ris_phases": CODES + 1, "phase_bits": 2}, "from 0 to 3"),
        (ris, {"phase_bits": 2}, "integers"),
        (ris, {"ris_phases": CODES, "phase_bits": -1}, "phase_bits is -1.*from 1 to 16, or 0"),
        (ris, {"ris_phases": CODES, "phase_bits": 1.5}, "phase_bits is 1.5"),
        (ris, {"ris_phases": ANGLES, "phase_bits": 0}, "radians"),
        (ris, {"ris_phases": CODES % 2, "phase_bits": 0, "ris_states": [1, -1]}, "phase_bits of 1 or more"),
        (ris, {"ris_phases": SubsampledDft(24, 12), "phase_bits": 2}, "is an operator"),
        (ris, {"ris_phases": 0 * PHASES}, "all zeros"),
        (ris, {"ris_phases": PHASES[0]}, "must be a matrix"),
        (ris, {"carrier_hz": 28}, "GHz.*28e9"),
        (ris, {"carrier_hz": 3500}, "MHz.*3500e6"),
        (ris, {"carrier_hz": "28 GHz"}, "carrier_hz holds text"),
        (ris, {"carrier_hz": None}, "carrier_hz holds None"),
        (ris, {"carrier_hz": np.nan}, "carrier_hz holds NaN"),
        (ris, {"carrier_hz": BAND}, "single number"),
        (ris, {"y": spoiled(Y, (2, 5), np.nan)}, r"y holds NaN at index \[2, 5\]"),
        (ris, {"ris_phases": spoiled(PHASES, (7, 1), np.inf)}, r"ris_phases holds Inf at index \[7, 1\]"),
        (ris, {"y": np.zeros((0, 12))}, "y is empty"),
        (ris, {"y": [[1, 2], [3]]}, "different lengths"),
        (ris, {"y": np.ma.masked_greater(Y.real, 1)}, "masked"),
        (ris, {"y": np.dstack([Y] * 3)}, "give subcarrier_hz.*--batch-axis"),
        (ris, {"subcarrier_hz": BAND}, "3 frequencies"),
        (array, {"y": Y.T[:, :3], "subcarrier_hz": BAND - 28e9}, "absolute frequencies"),
        (array, {"y": Y.T[:, :3], "subcarrier_hz": BAND[[0, 1, 1]]}, "repeats"),
        (ris, {"spacing_m": 0.5}, "47 wavelengths"),
        (ris, {"array_shape": (5, 5)}, "25 elements.*24 rows of ris_phases"),
        (ris, {"array_shape": (4.5, 6)}, "whole number"),
        (ris, {"bs_shape": (2, 3)}, "6 elements.*4 rows of y"),
        (ris, {"element_order": "column"}, "'F' for MATLAB"),
        (ris, {"subarrays": 25}, "subarrays is too large"),
        (ris, {"min_range_m": -1}, "positive"),
        (ris, {"noise_variance": -90}, "decibels"),
        (array, {"rf_chains": 13}, "rf_chains is 13"),
        (array, {"rf_chains": 2, "combiner": spoiled(PHASES, np.s_[:, 3], 0)}, "column of zeros"),
    ],
)
def test_a_mistake_is_named_in_one_line(make, changes, message):
    with pytest.raises(ValueError, match=message) as raised:
        make(**changes)
    assert "\n" not in str(raised.value)


def test_an_unknown_keyword_gets_the_nearest():
    with pytest.raises(TypeError, match="did you mean 'noise_variance'"):
        ris(noise_var=1)


@pytest.mark.parametrize(
    "pilots",
    [
        (2 * (CODES % 2) - 1).astype(np.int8),
        np.eye(24, 12, dtype=bool),
        3 * np.eye(24, 12, 1),  # the first pilot has all elements off
        spoiled(1.0 * CODES, (23, 11), 0.5) + 0j,
        2.0 * CODES - 3,
        3.0 * (2 * (CODES % 2) - 1),
        np.cos(ANGLES),
        ANGLES.astype(complex),
        PHASES.astype(np.complex64),
    ],
)
def test_real_and_narrow_coefficients_are_kept_as_they_are(pilots):
    measurement = ris(ris_phases=pilots)
    assert measurement.ris_phases is pilots
    np.testing.assert_array_equal(measurement.pilots.to_dense(), pilots)


def test_codes_and_sparse_matrices_stand_for_their_coefficients():
    np.testing.assert_allclose(ris(ris_phases=CODES, phase_bits=2.0).pilots.to_dense(), 1j**CODES, atol=1e-15)
    np.testing.assert_array_equal(array(combiner=sparse.eye(24, 12)).pilots.to_dense(), np.eye(24, 12))


def test_matlab_style_values_become_plain():
    measurement = ris(
        carrier_hz=np.array([[28e9]]), array_shape=np.array([[4.0, 6.0]]), subarrays=[[2.0]], element_order=["f"]
    )
    assert (measurement.carrier_hz, measurement.array_shape, measurement.subarrays) == (28e9, (4, 6), 2)
    assert measurement.aperture.shape == (6, 4)


def test_vectors_may_be_rows_or_columns():
    assert array(y=Y[:1]).channel_shape == (24,)
    assert array(y=Y[:1].T).channel_shape == (24, 1)
    assert ris(y=Y[0]).channel_shape == ris(y=Y[:1].T).channel_shape == (1, 24)


def test_values_whose_sum_overflows_are_not_taken_for_inf():
    assert array(y=np.full(12, 3e38, np.float32)).y.dtype == np.float32


@pytest.mark.parametrize("dtype", [np.complex64, np.float32, np.int8])
def test_large_pilots_are_checked_without_a_copy(dtype, peak_bytes):
    pilots = -np.ones((64, 1 << 15), dtype).T
    assert peak_bytes(lambda: ris(y=np.ones((4, 64)), ris_phases=pilots)) < pilots.size / 10
