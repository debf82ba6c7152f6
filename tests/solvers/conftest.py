"""Links with planted paths, written from the signal model alone."""

import numpy as np
import pytest

from fresnelops.solvers import ArrayMeasurement, RisMeasurement

CARRIER_HZ, LIGHT_SPEED = 28e9, 299_792_458.0
WAVELENGTH_M = LIGHT_SPEED / CARRIER_HZ


def _wave(shape, spacing_m, hz, angle, vertical_angle=0.0, range_m=1e7):
    rows, columns = shape
    row, column = np.divmod(np.arange(rows * columns), columns)
    x, z = (spacing_m or WAVELENGTH_M / 2) * np.array([column - (columns - 1) / 2, row - (rows - 1) / 2])
    extra = np.sqrt(range_m**2 - 2 * range_m * (angle * x + vertical_angle * z) + x**2 + z**2) - range_m
    return np.exp(-2j * np.pi * hz / LIGHT_SPEED * extra)


def _link(kind, paths, shape=(1, 64), pilots=40, snr_db=25, seed=0, **known):
    """`paths` holds (gain, angle, range, BS angle, mask over 8 subarrays). Returns measurement, channel and noise."""
    rng, elements = np.random.default_rng(seed), shape[0] * shape[1]
    bs_shape = known.get("bs_shape", (1, 8)) if kind == "ris" else (1, 1)
    cube = np.array(
        [
            sum(
                gain
                * np.outer(
                    _wave(bs_shape, known.get("bs_spacing_m"), hz, bs_angle, 0.3 * (bs_shape[0] > 1)),
                    _wave(shape, known.get("spacing_m"), hz, angle, -0.2 * (shape[0] > 1), range_m)
                    * np.array(mask)[np.arange(elements) * 8 // elements],
                )
                for gain, angle, range_m, bs_angle, mask in paths
            )
            for hz in known.get("subcarrier_hz", [CARRIER_HZ])
        ]
    )
    phases = np.exp(2j * np.pi * rng.random((elements, pilots)))
    clean = cube @ phases
    noise = np.mean(abs(clean) ** 2) * 10 ** (-snr_db / 10)
    y = clean + np.sqrt(noise / 2) * (rng.normal(size=(*clean.shape, 2)) @ [1, 1j])
    y, channel = (np.moveaxis(values, 0, -1) if "subcarrier_hz" in known else values[0] for values in (y, cube))
    known = {"carrier_hz": CARRIER_HZ, "array_shape": shape, "min_range_m": 2.0} | known
    if kind == "ris":
        return RisMeasurement(y=y, ris_phases=phases, **known), channel, noise
    return ArrayMeasurement(y=y[0], combiner=phases.conj(), **known), channel[0], noise


@pytest.fixture
def link():
    return _link


@pytest.fixture
def nmse_db():
    return lambda result, channel: 10 * np.log10(np.sum(abs(result.channel - channel) ** 2) / np.sum(abs(channel) ** 2))
