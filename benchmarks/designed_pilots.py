"""Random pilots against half random and half designed ones: the table of docs/designed-pilots.md.

python -m benchmarks.designed_pilots [--trials N]
"""

import argparse

import numpy as np

from fresnelops.scenarios import ArrayScenario, ClusteredArrayScenario, RisScenario, nmse
from fresnelops.solvers import estimate

from .accuracy import decibels
from .measure import table, write_into

CASCADE = RisScenario(gains="equal-power")
CASES = {
    "Cascade": CASCADE,
    "Cascade, one-bit phases": CASCADE.but(phase_bits=1),
    "Cascade with path loss": RisScenario(),
    "Cascade, 8 × 16 elements, 4 subcarriers": CASCADE.but(
        elements=(8, 16), subarrays=(2, 2), subcarriers=4, range_m=(1, 2)
    ),
    "Array": ArrayScenario(),
    "Array, one-bit phases": ArrayScenario(phase_bits=1),
    "Array, clustered channel": ClusteredArrayScenario(),
}


def figures(scenario, trials):
    """The true NMSE, the expected one and the bound of each trial."""
    draws = [scenario.draw(1, trial) for trial in range(trials)]
    results = [(estimate(each.measurement, progress=False), each.channel) for each in draws]
    return np.transpose([(nmse(each.channel, truth), each.expected_nmse, each.nmse_bound) for each, truth in results])


def row(name, scenario, trials):
    random = figures(scenario, trials)[0]
    errors, expected, bounds = figures(scenario.but(designed_pilots=scenario.pilots // 2), trials)
    levels = map(decibels, (random.mean(), errors.mean(), expected.mean(), random.max(), errors.max()))
    return [name, *levels, f"{np.count_nonzero(errors <= bounds)} of {trials}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    trials = parser.parse_args().trials
    heads = [
        "Link",
        "Mean NMSE, random, dB",
        "Mean NMSE, designed, dB",
        "Mean `expected_nmse`, designed, dB",
        "Worst NMSE, random, dB",
        "Worst NMSE, designed, dB",
        "Trials within `nmse_bound`",
    ]
    write_into("designed-pilots.md", "designed_pilots", table(heads, (row(*case, trials) for case in CASES.items())))
