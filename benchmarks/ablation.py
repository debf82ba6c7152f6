"""The error of `gridless` with each of its moves disabled: the table of docs/gridless-accuracy.md.

python -m benchmarks.ablation [--trials N]
"""

import argparse
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from fresnelops.scenarios import nmse
from fresnelops.solvers import Gridless, estimate

from .accuracy import ARRAY, LINE, PLANE, RIS, decibels
from .links import Link
from .measure import table, write_into

PLANAR = RIS.but(elements=(32, 32), bs_antennas=(4, 4), pilots=128, snr_db=10, hints=False, **PLANE)
MIRRORED = Link(shape=(16, 16), antennas=1, pilots=256, kind="symmetric", bs_paths=1, range_m=1)

# The moves that are left out together, a link that needs them, and its share of the trials.
ABLATIONS = [
    ("restart", "Cascade, 16 pilots", RIS.but(pilots=16), 1),
    ("restart_from_coincidences", "Cascade, 12 pilots, paths fully visible", RIS.but(pilots=12, visible=1), 0.5),
    ("restart_at_random", "Cascade, 16 pilots", RIS.but(pilots=16), 1),
    ("change_lit_blocks", "Cascade, 16 pilots", RIS.but(pilots=16), 1),
    ("reassign_between_hops", "Cascade, paths 50% visible", RIS.but(visible=0.5), 2),
    ("replace_patches", "Cascade, paths 50% visible", RIS.but(visible=0.5), 2),
    ("untangle_clusters", "Array", ARRAY, 2),
    ("add_partly_visible_path", "Array", ARRAY, 2),
    ("runners_up", "Array", ARRAY, 2),
    (
        "redraw_regions close_slivers",
        "Cascade, region edges inside subarrays",
        RIS.but(visibility="interval", visible=0.6),
        0.2,
    ),
    ("fit_tapers", "Array, gradual shadows", ARRAY.but(visibility="gradual"), 0.2),
    ("learn_spectrum", "Clustered array", LINE, 0.2),
    ("free_bs_curvatures", "Cascade, spherical BS paths, SNR 40 dB", RIS.but(bs_curved=True, snr_db=40), 0.1),
    ("free_source_directions", "Cascade, 32 × 32 elements, SNR 10 dB", PLANAR, 0.5),
    ("reverse_source_directions", "Cascade, 32 × 32 elements, SNR 10 dB", PLANAR, 0.5),
    ("restart_from_other_directions", "Cascade, 32 × 32 elements, SNR 10 dB", PLANAR, 0.5),
    (
        "free_bs_response free_bs_response_early",
        "Cascade, BS phase errors of 10°",
        Link(antenna_error_deg=10, snr_db=30),
        0.1,
    ),
    ("begin_with_direct_path add_direct_path", "Cascade with a direct path", RIS.but(direct_path_db=20), 0.1),
    ("take_freedom_back", "Specular, one element at a time", Link(pilots=128, kind="identity", specular=True), 0.1),
    ("move_to_aliases", "Point-symmetric patterns", MIRRORED, 0.2),
]


@dataclass(frozen=True, kw_only=True)
class Without(Gridless):
    """The default estimator, less the moves or whole stages of these names."""

    names: tuple[str, ...] = ()

    def plan(self, measurement, data):
        plan = super().plan(measurement, data)
        for stage, moves in plan.moves.items():
            moves[:] = [move for move in moves if not {stage, getattr(move, "func", move).__name__} & set(self.names)]
        return plan


def errors(link, trial, names):
    draw = link.draw(seed=2027, trial=trial)
    return [nmse(estimate(draw.measurement, Without(names=each)).channel, draw.channel) for each in ((), names)]


def rows(parallel, trials):
    for names, label, link, share in ABLATIONS:
        count = max(2, round(share * trials))
        kept, left_out = np.transpose(parallel(delayed(errors)(link, trial, names.split()) for trial in range(count)))
        moves = "All restarts" if names == "restart" else ", ".join(f"`{name}`" for name in names.split())
        changed = f"{np.sum(left_out > 2 * kept)}, {np.sum(kept > 2 * left_out)}"
        yield [moves, label, str(count), decibels(kept.mean()), decibels(left_out.mean()), changed]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    header = ["Disabled moves", "Link", "Trials", "NMSE with, dB", "NMSE without, dB", "Trials worse, better"]
    with Parallel(n_jobs=-1) as parallel:
        text = table(header, rows(parallel, parser.parse_args().trials), text_columns=2)
    write_into("gridless-accuracy.md", "ablation", text)
