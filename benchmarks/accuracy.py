"""Mean errors on simulated links: the tables of docs/gridless-accuracy.md, scattering.md and choosing-a-method.md.

python -m benchmarks.accuracy [--trials N]
"""

import argparse
import time
from itertools import product

import numpy as np
from joblib import Parallel, delayed

from fresnelops.scenarios import (
    ArrayScenario,
    ClusteredArrayScenario,
    ClusteredRisScenario,
    RisScenario,
    cramer_rao_bound,
    nmse,
    oracle_ls,
)
from fresnelops.solvers import METHODS, Gridless, estimate

from .links import OFF_THE_MODEL, any_link
from .measure import table, write_into

RIS, ARRAY = RisScenario(gains="equal-power"), ArrayScenario()
PLANE = {"subarrays": (2, 2), "range_m": (1, 2), "visibility": "interval", "visible": 0.7}

# Each link, and the share of the trials that it gets.
LINKS = {
    "Cascade": (RIS, 1),
    "Cascade, gains with 28 GHz path loss": (RisScenario(), 1),
    "Cascade, paths 50% visible": (RIS.but(visible=0.5), 1),
    "Cascade, SNR 0 dB": (RIS.but(snr_db=0), 0.2),
    "Cascade, SNR 60 dB": (RIS.but(snr_db=60), 0.2),
    "Cascade, 16 pilots": (RIS.but(pilots=16), 0.2),
    "Cascade, angles up to endfire": (RIS.but(max_angle_deg=90), 0.2),
    "Cascade, `min_range_m` and `subarrays` not given": (RIS.but(hints=False), 0.1),
    "Cascade, direct path 20 dB above the RIS signal": (RIS.but(direct_path_db=20), 0.1),
    "Cascade, on/off pilots": (RIS.but(pilot_kind="on-off"), 0.1),
    "Cascade, half of the DFT rows as pilots": (RIS.but(pilot_kind="dft"), 0.04),
    "Cascade, gradual shadows": (RIS.but(visibility="gradual", visible=0.6), 0.02),
    "Cascade, 8 subcarriers over 700 MHz": (RIS.but(subcarriers=8, subcarrier_spacing_hz=1e8), 0.04),
    "Cascade, 32 × 32 elements, 128 pilots, user at 1–2 m": (
        RIS.but(elements=(32, 32), bs_antennas=(4, 4), pilots=128, **PLANE),
        0.04,
    ),
    "Array": (ARRAY, 1),
    "Array, gradual shadows": (ARRAY.but(visibility="gradual"), 0.05),
    "Array, half of the DFT rows as pilots": (ARRAY.but(pilot_kind="dft"), 0.02),
}
LINE, CASCADE = ClusteredArrayScenario(), ClusteredRisScenario()
COMPARED = {"Cascade": RIS, "Array": ARRAY, "Clustered array": LINE}
BAND = {"subcarriers": 32, "subcarrier_spacing_hz": 2.88e6}
CLUSTERED = {
    "Linear array": LINE,
    "Planar array": LINE.but(elements=(16, 16)),
    "Linear array, wideband": LINE.but(**BAND),
    "Planar array, wideband": LINE.but(elements=(16, 16), **BAND),
    "Cascade": CASCADE,
}
RIVALS = {
    "`gridless`": "gridless",
    "`gridless` without spectrum": Gridless(spectrum_solver=None),
    "`sbl`": "sbl",
    "`lmmse`": "lmmse",
}
NMSE_HEADS = "Mean NMSE, dB", "Median NMSE, dB", "Worst NMSE, dB"
PREDICTION_AND_TIME_HEADS = "Prediction within 4 dB", "Median time, ms"


def decibels(value):
    return f"{10 * np.log10(value):.1f}".replace("-", "−")


def timed(draw, method):
    start = time.process_time()
    result = estimate(draw.measurement, method)
    return nmse(result.channel, draw.channel), time.process_time() - start, result.expected_nmse


def gridless_trial(scenario, trial):
    draw = scenario.draw(seed=2027, trial=trial)
    return *timed(draw, "gridless"), cramer_rao_bound(draw), nmse(oracle_ls(draw).channel, draw.channel)


def method_trial(scenario, trial, method):
    return timed(scenario.draw(seed=2027, trial=trial), method)


def gridless(parallel, trials):
    rows = []
    for name, (scenario, share) in LINKS.items():
        count = max(2, round(share * trials))
        runs = parallel(delayed(gridless_trial)(scenario, trial) for trial in range(count))
        errors, seconds, expected, bound, oracle = np.transpose(runs)
        levels = (errors.mean(), np.median(errors), errors.max(), bound.mean(), oracle.mean())
        predicted = np.mean(abs(np.log10(expected / errors)) <= 0.4)
        rows.append([name, f"{count:,}", *map(decibels, levels), f"{predicted:.0%}", f"{1e3 * np.median(seconds):.0f}"])
    return table(["Link", "Trials", *NMSE_HEADS, "CRB, dB", "Oracle LS, dB", *PREDICTION_AND_TIME_HEADS], rows)


def off_the_model_trial(link, trial):
    rng = np.random.default_rng(trial)
    draw = (link or any_link(lambda values: values[rng.integers(len(values))])).draw(seed=2027, trial=trial)
    result = estimate(draw.measurement)
    return nmse(result.channel, draw.channel), nmse(draw.ridge(), draw.channel), result.expected_nmse, result.nmse_bound


def off_the_model(parallel, trials):
    rows = []
    for name, link in (OFF_THE_MODEL | {"Random settings": None}).items():
        count = max(2, trials // (50 if link else 2))
        errors, ridge, expected, bound = np.transpose(
            parallel(delayed(off_the_model_trial)(link, t) for t in range(count))
        )
        levels = errors.mean(), ridge.mean(), (errors / ridge).max(), expected.mean(), bound.mean()
        rows.append([name, str(count), *map(decibels, levels), f"{np.mean(errors <= bound):.0%}"])
    measured = "Mean NMSE, dB", "Ridge NMSE, dB", "Worst loss to ridge, dB"
    predictions = "Mean `expected_nmse`, dB", "Mean `nmse_bound`, dB", "Bound holds"
    return table(["Link", "Trials", *measured, *predictions], rows)


def comparison(parallel, trials):
    rows = []
    for method, estimator in METHODS.items():
        rows.append([f"`{method}`"])
        for scenario in COMPARED.values():
            if estimator.obstacle(scenario.draw().measurement):
                rows[-1] += ["–", "–"]
                continue
            runs = parallel(delayed(method_trial)(scenario, trial, method) for trial in range(max(2, trials // 20)))
            errors, seconds, _ = np.transpose(runs)
            rows[-1] += [decibels(errors.mean()), f"{1e3 * np.median(seconds):.1f}"]
    return table(["Method", *(head for name in COMPARED for head in (f"{name} NMSE, dB", f"{name} time, ms"))], rows)


def clustered(parallel, trials):
    rows = []
    for (name, link), sight in product(CLUSTERED.items(), (True, False)):
        scenario = link if sight else link.but(k_factor_db=-np.inf, clusters=19)
        count = max(2, trials // (50 if link.subcarriers == 1 else 125))
        rows.append([name, "K = 9 dB" if sight else "None", str(count)])
        for method in RIVALS.values():
            errors, seconds, _ = np.transpose(
                parallel(delayed(method_trial)(scenario, t, method) for t in range(count))
            )
            rows[-1].append(f"{decibels(errors.mean())} ({1e3 * np.median(seconds):,.0f} ms)")
    return table(["Link", "Line of sight", "Trials", *RIVALS], rows, text_columns=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    with Parallel(n_jobs=-1) as parallel:
        for page, part in (
            ("gridless-accuracy.md", gridless),
            ("gridless-accuracy.md", off_the_model),
            ("choosing-a-method.md", comparison),
            ("scattering.md", clustered),
        ):
            write_into(page, part.__name__, part(parallel, trials))
