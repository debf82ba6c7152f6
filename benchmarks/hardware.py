"""Mean errors on imperfect hardware: the table of docs/hardware.md.

python -m benchmarks.hardware [--trials N]
"""

import argparse

import numpy as np
from joblib import Parallel, delayed

from fresnelops.scenarios import RisScenario

from .accuracy import NMSE_HEADS, PREDICTION_AND_TIME_HEADS, RIS, decibels, timed
from .measure import table, write_into

TESTBED = RisScenario(
    elements=(16, 16), bs_antennas=1, bs_paths=1, range_m=(1, 2), visible=1, gains="equal-power", pilots=256,
    phase_bits=1, direct_path_db=30,
)  # fmt: skip
LINKS = {
    "Cascade, ideal hardware": RIS,
    "Cascade, phase walk of 3° per pilot": RIS.but(phase_walk_deg=3),
    "Cascade, carrier offset of 720°": RIS.but(carrier_offset_deg=720),
    "Cascade, element errors of 20° and 1 dB": RIS.but(element_phase_error_deg=20, element_gain_error_db=1),
    "Cascade, 10% of the elements dead": RIS.but(dead_share=0.1),
    "Testbed, ideal hardware": TESTBED,
    "Testbed, carrier offset of 5°": TESTBED.but(carrier_offset_deg=5),
    "Testbed, phase walk of 1° per pilot": TESTBED.but(phase_walk_deg=1),
    "Testbed, element errors of 10°": TESTBED.but(element_phase_error_deg=10),
    "Testbed, 5% of the elements dead": TESTBED.but(dead_share=0.05),
}


def run(scenario, trial):
    return timed(scenario.draw(seed=2027, trial=trial), "gridless")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=12)
    trials, rows = parser.parse_args().trials, []
    with Parallel(n_jobs=-1) as parallel:
        for name, scenario in LINKS.items():
            errors, seconds, expected = np.transpose(parallel(delayed(run)(scenario, t) for t in range(trials)))
            levels = map(decibels, (errors.mean(), np.median(errors), errors.max()))
            predicted = np.mean(abs(np.log10(expected / errors)) <= 0.4)
            rows.append([name, str(trials), *levels, f"{predicted:.0%}", f"{1e3 * np.median(seconds):,.0f}"])
    write_into("hardware.md", "hardware", table(["Link", "Trials", *NMSE_HEADS, *PREDICTION_AND_TIME_HEADS], rows))
