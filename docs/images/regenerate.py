"""Redraw the manual's pictures, and rewrite the measured parts of docs/paper-figures.md.

python -m docs.images.regenerate [--trials N] [--jobs N] [--throughput]
"""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.measure import write_into

IMAGES = Path(__file__).absolute().parent
VARIED = {"snr": "snr_db", "pilots": "pilots", "visibility": "visible", "assbl-snr": "snr_db"}
HEADINGS = {"snr_db": "SNR {:g} dB", "pilots": "{:g} pilots", "visible": "Visible share {:g}"}
PLANAR = ("elements=32x32", "pilots=384", "paths=3", "range_m=1,2", "visibility=interval", "visible=0.6", "snr_db=20")
CLUSTERED = ("subcarriers=16", "subcarrier_spacing_hz=4e6", "k_factor_db=3")
RIVALS = ["two-stage", "sbl", "omp"]
COMPARED = ["ts-jbe", "ts-jbe-no-vr", *RIVALS]
SETTLED_DB = 0.5


def fresnelops(*words: object, folder: Path) -> float:
    """Run the command line in `folder`, and return its wall time."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fresnelops.scenarios", *map(str, words)], cwd=folder, check=True)
    return time.perf_counter() - start


def markdown(rows: Iterable[Iterable[object]]) -> str:
    head, *body = [[re.sub(r"(?<![\w-])-(?=\d)", "−", str(cell)) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def levels_table(levels: pd.DataFrame) -> str:
    rows = [[f"`{method}`", *(f"{level:.1f}" for level in levels[method])] for method in levels]
    return markdown([["Method", *(HEADINGS[levels.index.name].format(value) for value in levels.index)], *rows])


def settling(curve: pd.Series) -> int:
    """The iteration from which a mean curve stays near its final value."""
    return int(max(curve.index[abs(curve - curve.iloc[-1]) > SETTLED_DB], default=0)) + 1


def span(values: pd.Series | pd.DataFrame) -> str:
    return f"{np.min(values):.1f} to {np.max(values):.1f} dB"


def worst_step(changes: pd.DataFrame) -> str:
    value, method = changes.stack().idxmax()
    return f"Worst NMSE change {changes.loc[value, method]:+.1f} dB, by `{method}` in the step to {value:g}"


def lead(levels: pd.DataFrame, others: list[str]) -> pd.Series:
    """By how many dB the NMSE of `ts-jbe` is lower than the best of `others`."""
    return levels[others].min(axis=1) - levels["ts-jbe"]


def claims(curves: pd.DataFrame, levels: dict[str, pd.DataFrame]) -> Iterator[tuple[str, str, bool]]:
    """Each claim of Section V with the test that it is put to, what was measured, and whether it holds."""
    steps = {method: settling(curves[method].dropna()) for method in COMPARED}
    ours, rise = steps["ts-jbe"], max(0.0, curves["ts-jbe"].diff().max())
    measured = f"{ours} iterations; as printed, {settling(curves['ts-jbe-printed'].dropna())}"
    yield "Fig. 5: TS-JBE converges in about 25 iterations (30 at most)", measured, ours <= 30
    yield "Fig. 5: TS-JBE's NMSE never rises (by more than 0.1 dB)", f"Largest rise {rise:.2f} dB", rise <= 0.1
    measured = f"OMP {steps['omp']} iterations, SBL {steps['sbl']}"
    yield (
        "Fig. 5: OMP and SBL converge in fewer iterations than TS-JBE",
        measured,
        max(steps["omp"], steps["sbl"]) < ours,
    )
    yield (
        "Fig. 5: two-stage needs more iterations than TS-JBE",
        f"{steps['two-stage']} iterations",
        steps["two-stage"] > ours,
    )

    snr = levels["snr"]
    ahead, second = lead(snr, RIVALS), snr[["sbl", "omp"]].min(axis=1) - snr["two-stage"]
    yield "Fig. 6: TS-JBE beats OMP, SBL and two-stage at every SNR", f"Lead of {span(ahead)}", ahead.min() > 0
    printed = snr[RIVALS].min(axis=1) - snr["ts-jbe-printed"]
    yield (
        "Fig. 6: TS-JBE as printed beats OMP, SBL and two-stage at every SNR",
        f"Lead of {span(printed)}",
        printed.min() > 0,
    )
    change = snr[COMPARED].diff().iloc[1:]
    yield "Fig. 6: every method improves with each step in SNR", worst_step(change), np.max(change) < 0
    yield "Fig. 6: two-stage beats OMP and SBL at every SNR", f"Lead of {span(second)}", second.min() > 0
    late = snr.loc[15] - snr.loc[30]
    measured = f"OMP gains {late['omp']:.1f} dB, SBL {late['sbl']:.1f}, TS-JBE {late['ts-jbe']:.1f}"
    yield "Fig. 6: OMP and SBL saturate (under 3 dB gained from 15 to 30 dB)", measured, late[["omp", "sbl"]].max() < 3
    gap = (snr["ts-jbe"] - snr["oracle-ls"]).loc[:15]
    yield (
        "Fig. 6: TS-JBE's gap to Oracle LS is constant up to 15 dB SNR (within 3 dB)",
        f"Gap of {span(gap)}",
        np.ptp(gap) < 3,
    )

    pilots = levels["pilots"]
    change, ahead = pilots[COMPARED].diff().iloc[1:], lead(pilots, COMPARED[1:]).loc[21:]
    yield "Fig. 7: every method improves with each step in pilots", worst_step(change), np.max(change) < 0
    yield "Fig. 7: TS-JBE beats every baseline above 20 pilots", f"Lead of {span(ahead)}", ahead.min() > 0
    late = pilots.loc[64] - pilots.loc[128]
    measured = f"TS-JBE gains {late['ts-jbe']:.1f} dB, and Oracle LS {late['oracle-ls']:.1f}"
    yield "Fig. 7: TS-JBE saturates (under 1.5 dB gained from 64 to 128 pilots)", measured, late["ts-jbe"] < 1.5

    visibility = levels["visibility"]
    gained, ahead = (visibility.iloc[0] - visibility.iloc[-1])[COMPARED], lead(visibility, RIVALS)
    yield (
        "Fig. 8: every method is better at full visibility than at the lowest",
        f"Gain of {span(gained)}",
        gained.min() > 0,
    )
    yield "Fig. 8: TS-JBE beats OMP, SBL and two-stage at every visibility", f"Lead of {span(ahead)}", ahead.min() > 0
    gain = lead(visibility, ["ts-jbe-no-vr"])
    partly, fully = gain.iloc[:-1], gain.loc[1.0]
    yield (
        "Fig. 8: estimating visibility helps when it is partial (by over 3 dB)",
        f"Gain of {span(partly)}",
        partly.min() > 3,
    )
    yield (
        "Fig. 8: estimating visibility gains nothing at full visibility (under 1 dB)",
        f"Gain of {fully:.1f} dB",
        fully < 1,
    )


def draw_tutorial(folder: Path) -> None:
    """Run the examples of the testbed tutorial, and keep their picture."""
    blocks = (IMAGES.parent / "testbed.md").read_text("utf-8").split("```python\n")[1:]
    subprocess.run(
        [sys.executable, "-c", "".join(block.partition("```")[0] for block in blocks)], cwd=folder, check=True
    )
    shutil.copy(folder / "testbed.png", IMAGES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--throughput", action="store_true", help="also time the SNR sweep on one worker")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        folder, seconds, levels = Path(name), {}, {}
        fresnelops("demo", "--plot", IMAGES / "demo.png", folder=folder)
        fresnelops("simulate", "array", "--out", "planar.npz", *(f"--set={each}" for each in PLANAR), folder=folder)
        fresnelops("estimate", "planar.npz", "--plot", IMAGES / "planar.png", folder=folder)
        fresnelops(
            "simulate", "clustered-array", "--out", "rich.npz", *(f"--set={each}" for each in CLUSTERED), folder=folder
        )
        fresnelops("estimate", "rich.npz", "--plot", IMAGES / "scattering.png", folder=folder)
        draw_tutorial(folder)

        def sweep(name: str, out: str, jobs: int) -> float:
            return fresnelops("sweep", name, "--out", out, "--trials", options.trials, "--jobs", jobs, folder=folder)

        for name in ("convergence", *VARIED):
            seconds[name] = sweep(name, name, options.jobs)
            shutil.copy(folder / name / ("nmse.png" if name in VARIED else f"{name}.png"), IMAGES / f"{name}.png")
        for name, varied in VARIED.items():
            summary = pd.read_csv(folder / name / "summary.csv")
            levels[name] = summary.pivot(index=varied, columns="method", values="nmse_db")[summary["method"].unique()]
        curves = pd.read_csv(folder / "convergence" / "convergence.csv")
        failures = sum(pd.read_csv(folder / name / "summary.csv")["failures"].sum() for name in seconds)
        run = (
            f"Measured with {options.trials} trials per point and `--jobs {options.jobs}`, on {os.cpu_count()} "
            f"{platform.machine()} cores under {platform.system()}. {failures or 'No'} estimates failed. "
            f"The sweeps took {', '.join(f'{took:.0f} s (`{name}`)' for name, took in seconds.items())}."
        )
        if options.throughput:
            alone = sweep("snr", "alone", 1)
            run += f" On one worker `snr` took {alone:.0f} s, which is {alone / seconds['snr']:.2f} times as long."

    judged = claims(curves.pivot(index="iteration", columns="method", values="nmse_db"), levels)
    verdicts = [(claim, measured, "Yes" if holds else "**No**") for claim, measured, holds in judged]
    parts = {name: levels_table(table) for name, table in levels.items()}
    parts |= {"run": run, "claims": markdown([("Claim (and our tolerance)", "Measured", "Holds"), *verdicts])}
    for name, text in parts.items():
        write_into("paper-figures.md", name, f"{text}\n")


if __name__ == "__main__":
    main()
