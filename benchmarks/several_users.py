"""Separate and joint estimation of several users: the table of docs/several-users.md.

python -m benchmarks.several_users [--trials N]
"""

import argparse
import time

import numpy as np
from joblib import Parallel, delayed

from fresnelops.operators import Aperture, point_sources, responses
from fresnelops.scenarios import nmse
from fresnelops.solvers import RisMeasurement, estimate, estimate_jointly

from .accuracy import decibels
from .measure import CARRIER_HZ, table, write_into

SURFACE, STATION = Aperture(128, CARRIER_HZ), Aperture(16, CARRIER_HZ)
CASES = [(8, 12, 0), (8, 48, 0), (80, 48, 0), (8, 48, 20)]  # users, pilots of each, degrees of element errors


def users_of(rng, count, pilots, error_deg):
    """Three paths on each hop, at 20 dB."""

    def gaussian(*shape):
        return rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)

    def waves(aperture, range_m):
        return responses(aperture, point_sources(aperture, rng.uniform(-0.8, 0.8, 3), range_m))

    gains = np.exp(1j * np.radians(error_deg) * rng.normal(size=SURFACE.elements))
    hop = waves(STATION, np.inf).T * gaussian(3) @ waves(SURFACE, np.inf) * gains
    for _ in range(count):
        channel = hop * (gaussian(3) @ waves(SURFACE, rng.uniform(10, 20, 3)))
        phases = np.exp(2j * np.pi * rng.random((SURFACE.elements, pilots)))
        y = channel @ phases
        y += np.sqrt(np.mean(abs(y) ** 2) / 100) * gaussian(*y.shape)
        yield RisMeasurement(y=y, ris_phases=phases, carrier_hz=CARRIER_HZ), channel


def run(case, trial):
    measurements, channels = zip(*users_of(np.random.default_rng([2027, trial]), *case), strict=True)
    alone, start = [estimate(each) for each in measurements], time.process_time()
    together = estimate_jointly(measurements).estimates
    seconds = (time.process_time() - start) / len(channels)
    errors = [
        [nmse(each.channel, truth) for each, truth in zip(results, channels, strict=True)]
        for results in (alone, together)
    ]
    return *np.mean(errors, axis=1), max(errors[1]), np.mean([each.expected_nmse for each in together]), seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4)
    trials, rows = parser.parse_args().trials, []
    with Parallel(n_jobs=-1) as parallel:
        for case in CASES:
            count = max(1, trials * 8 // case[0])
            alone, together, worst, expected, seconds = np.transpose(
                parallel(delayed(run)(case, t) for t in range(count))
            )
            levels = map(decibels, (alone.mean(), together.mean(), worst.max(), expected.mean()))
            rows.append([*map(str, case[:2]), f"{case[2]}°", str(count), *levels, f"{seconds.mean():.2f}"])
    heads = [
        "Users",
        "Pilots per user",
        "Element phase errors",
        "Trials",
        "Separate NMSE, dB",
        "Joint NMSE, dB",
        "Worst user's joint NMSE, dB",
        "Joint `expected_nmse`, dB",
        "Joint time per user, s",
    ]
    write_into("several-users.md", "several_users", table(heads, rows, text_columns=0))
