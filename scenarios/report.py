"""An estimate in words and a table, for the terminal."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from math import degrees, isfinite, isnan

import numpy as np

from fresnelops.operators.arrays import Array, energy
from fresnelops.solvers import Configuration, Estimate, Measurement, Path

from .metrics import Holdout, decibels, path_energy

POOR_NMSE = 0.1
FAR_APART = 10.0  # the ratio of the NMSE bound to the expected NMSE
_NOTABLE_SHARE = 0.005  # of diffuse power, which would otherwise read 0%
_LISTED_PATHS, _LISTED_RUNS, _LISTED_NUMBERS = 12, 3, 16
_UNCHECKED = "Check the estimate with --holdout before you rely on it, and give noise_variance if you know it."
_IMPROVE = "Use more pilots or a higher SNR, and check the carrier, the geometry and the pilots' conjugation."

# Field, heading, factor and decimals.
_COLUMNS = (
    ("bs_angle", "BS angle", 1, 4),
    ("bs_vertical_angle", "BS vertical", 1, 4),
    ("angle", "angle", 1, 4),
    ("vertical_angle", "vertical", 1, 4),
    ("user_angle", "user angle", 1, 4),
    ("user_vertical_angle", "user vertical", 1, 4),
    ("azimuth", "azimuth (deg)", degrees(1), 2),
    ("elevation", "elevation (deg)", degrees(1), 2),
    ("curvature", "curvature (1/m)", 1, 4),
    ("range_m", "range (m)", 1, 2),
    ("delay_s", "delay (ns)", 1e9, 2),
)


def in_decibels(ratio: float) -> str:
    return "unknown" if isnan(ratio) else f"{decibels(ratio):.1f} dB"


def counted(number: int, noun: str) -> str:
    """Such as "1 pilot" or "64 pilots"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _listed(numbers: Sequence[int]) -> str:
    rest = f" and {len(numbers) - _LISTED_NUMBERS} more, which --out saves" * (len(numbers) > _LISTED_NUMBERS)
    return ", ".join(map(str, numbers[:_LISTED_NUMBERS])) + rest


def table(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> Iterator[str]:
    """Aligned lines. The columns `left` are text, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = enumerate(zip(row, widths, strict=True))
        yield "  ".join(cell.ljust(width) if i in left else cell.rjust(width) for i, (cell, width) in cells).rstrip()


def surface_shape(measurement: Measurement) -> tuple[int, int]:
    """The user's (rows, columns) of the large aperture. Any other layout is one row, in the user's order."""
    aperture = measurement.aperture
    return measurement.array_shape or (aperture.shape if aperture.uniform else (1, aperture.elements))


def on_surface(measurement: Measurement, values: Array) -> Array:
    """Values by element as rows × columns of the surface."""
    return values.reshape(surface_shape(measurement), order="F" if measurement.element_order == "F" else "C")


def describe_link(measurement: Measurement) -> str:
    subcarriers, antennas, pilots = measurement.observations.shape
    sides = " x ".join(str(side) for side in surface_shape(measurement) if side > 1)
    elements = f"{sides} elements" if sides else "1 element"
    parts = [f"RIS cascade: {elements}", counted(antennas, "BS antenna"), counted(pilots, "pilot")]
    if measurement.link == "array":
        parts = [f"Array link: {elements}", counted(pilots, "combiner output")]
    band = [f"{subcarriers} subcarriers"] * (subcarriers > 1)
    return ", ".join([*parts, *band, f"{measurement.carrier_hz / 1e9:g} GHz"])


def describe_estimate(measurement: Measurement, result: Estimate) -> Iterator[str]:
    """The paths, then what is known of the noise and the error."""
    yield from _describe_paths(measurement, result.paths) if result.paths else ["No paths are reported."]
    yield ""
    if result.direct_path is not None:
        reflected = energy(measurement.observe(measurement.to_cube(result.channel))) / measurement.pilots.shape[1]
        level = in_decibels(energy(result.direct_path) / reflected if reflected else np.inf)
        yield f"Direct path: found, at {level} relative to the reflected signal. The channel excludes it."
    yield from _describe_hardware(result)
    if result.spectrum or result.diffuse_share >= _NOTABLE_SHARE:
        kind = "with a spectrum learned from the data" if result.spectrum else "spread evenly over all directions"
        yield f"Diffuse scattering: {result.diffuse_share:.0%} of the power, {kind}."
    if not isnan(result.noise_variance):
        source = "inferred" if measurement.noise_variance is None else "given"
        yield f"Noise variance: {result.noise_variance:.3g} ({source})"
    if not result.converged:
        yield f"The method stopped at its limit of {counted(result.iterations, 'iteration')} without converging."
    yield f"Expected NMSE: {in_decibels(result.expected_nmse)}"
    if not isnan(result.nmse_bound):
        yield f"NMSE bound: {in_decibels(result.nmse_bound)}; the NMSE is below it with a probability of about 95%."
    if isnan(result.expected_nmse):
        yield from ("The method cannot tell how large the error of this estimate is.", _UNCHECKED)
    elif result.expected_nmse > POOR_NMSE:
        yield f"This is a poor estimate: the error is about {result.expected_nmse:.0%} of the channel's energy."
        yield _IMPROVE
    if remedy := _remedy(measurement, result):
        yield remedy


def _describe_hardware(result: Estimate) -> Iterator[str]:
    if result.pilot_phases is not None:
        phases = np.degrees(result.pilot_phases)
        ramp = np.polynomial.Polynomial.fit(pilots := np.arange(len(phases)), phases, 1)(pilots)
        yield (
            f"Phase drift: a steady turn of {ramp[-1] - ramp[0]:z.1f} deg over the pilots, and "
            f"{np.std(phases - ramp):.1f} deg RMS around it. The estimate compensates for it."
        )
    dead = result.dead_elements
    if result.element_gains is not None and len(living := np.delete(result.element_gains, dead)):
        living = living[living != 0]
        level_db, phase_deg = (
            np.std(2 * decibels(abs(living))),
            np.std(np.angle(living * living.sum().conj(), deg=True)),
        )
        yield f"Element errors: {level_db:.1f} dB and {phase_deg:.1f} deg RMS. The channel includes them."
    if dead:
        yield f"Dead elements ({len(dead)}, counted from 0): {_listed(dead)}"


def describe_setting(chosen: Sequence[Configuration]) -> str:
    """The predicted power, gain and rate of a setting; for several trials, their means."""
    power, gain, rate = np.mean([(each.power, each.gain, each.rate) for each in chosen], axis=0)
    name = "Combiner" if chosen[0].ris_phases is None else "Setting"
    line = f"{name}: a predicted {'mean ' * (len(chosen) > 1)}power of {in_decibels(power)}, "
    line += f"{in_decibels(gain)} above a random one"
    return f"{line}." if isnan(rate) else f"{line}, for {rate:.2f} bit/s/Hz."


def _remedy(measurement: Measurement, result: Estimate) -> str | None:
    """How to lower the NMSE bound, if it is far above the expected NMSE or mostly due to the choice of pilots."""
    source = max(result.bound_parts, key=result.bound_parts.__getitem__, default=None)
    if source == "unseen":
        return "These pilots do not observe part of the channel. Other pilots, such as random phases, would observe it."
    if source != "unexplained" or not result.nmse_bound > FAR_APART * result.expected_nmse:
        return None
    if measurement.noise_variance is None:
        remedy = "give noise_variance, or add spare pilots: repeat some, or use more than there are elements"
        return f"The bound is high because the residual may be channel and not noise. To tell them apart, {remedy}."
    return "The bound is high because the noise may hide a diffuse channel. More pilots or a higher SNR would lower it."


def describe_holdout(check: Holdout) -> str:
    line = f"Holdout: unseen pilots are predicted with an error of {in_decibels(check.prediction_error)}"
    if check.prediction_error > 0.8:
        return f"{line}.\nThat is hardly better than predicting zero, if at all: do not trust this estimate."
    if check.prediction_error <= 2 * check.least_noise_share:
        return f"{line}, of which noise alone gives at least {in_decibels(check.least_noise_share)}."
    if check.prediction_error > 2 * check.noise_share:
        noise = in_decibels(check.noise_share)
        return f"{line}, where noise alone would give {noise}.\nMost of that error is the estimate's own."
    return (
        f"{line}.\nThe data do not show how much of that is noise, so all of it may be the estimate's own error. "
        "Give noise_variance, or repeat some pilots."
    )


def describe_batch(
    measurement: Measurement,
    results: Sequence[Estimate],
    errors: Sequence[float],
    checks: Sequence[Holdout],
    skipped: Collection[int] = (),
) -> Iterator[str]:
    """A line for each trial that is not `skipped`, and warnings. `errors` and `checks` may be empty."""
    drifts = any(result.pilot_phases is not None for result in results)
    has_dead = any(result.dead_elements for result in results)
    columns = {
        "trial": [str(trial) for trial in range(len(results))],
        "paths": [str(len(result.paths)) for result in results],
        "direct path": ["no" if result.direct_path is None else "yes" for result in results],
        "drift": ["no" if result.pilot_phases is None else "yes" for result in results] * drifts,
        "dead": [str(len(result.dead_elements)) for result in results] * has_dead,
        "converged": ["yes" if result.converged else "no" for result in results],
        "expected NMSE": [in_decibels(result.expected_nmse) for result in results],
        "NMSE bound": [in_decibels(result.nmse_bound) for result in results],
        "holdout error": [in_decibels(check.prediction_error) for check in checks],
        "NMSE": [in_decibels(error) for error in errors],
    }
    kept = sorted(set(range(len(results))).difference(skipped))
    shown = ([heading, *(cells[trial] for trial in kept)] for heading, cells in columns.items() if cells)
    yield from table(list(zip(*shown, strict=True)))
    results = [results[trial] for trial in kept]
    expected = np.array([result.expected_nmse for result in results])
    if unknown := np.isnan(expected).sum():
        yield f"The error is unknown in {unknown} of {len(results)} trials. {_UNCHECKED}"
    if poor := (expected > POOR_NMSE).sum():
        yield f"{poor} of {len(results)} estimates are poor, with errors above {POOR_NMSE:.0%} of the channel's energy."
        yield _IMPROVE
    for remedy, count in Counter(filter(None, (_remedy(measurement, result) for result in results))).items():
        yield f"In {count} of {len(results)} trials: {remedy}"


def describe_skipped(count: int, skipped: Sequence[int], unscored: Sequence[int]) -> Iterator[str]:
    """Which of `count` trials have a `y` of zeros, and which others have a true channel of zeros."""
    if skipped:
        yield f"{len(skipped)} of {count} trials skipped, because y is all zeros: {_listed(skipped)}"
    if unscored:
        yield f"{len(unscored)} of {count} trials skipped in the NMSE, because truth is all zeros: {_listed(unscored)}"


def _describe_paths(measurement: Measurement, paths: Sequence[Path]) -> Iterator[str]:
    listed, total = paths[:_LISTED_PATHS], sum(map(path_energy, paths))
    hidden = () if measurement.aperture.planar else ("azimuth",)
    present = {name for name, *_ in _COLUMNS for path in listed if getattr(path, name) is not None}
    columns = [column for column in _COLUMNS if column[0] in present.difference(hidden)]
    rows = [["path", "share", "gain (dB)", *(heading for _, heading, _, _ in columns), "visible elements"]]
    for number, path in enumerate(listed, 1):
        cells = [
            _with_error(getattr(path, name), path.standard_errors.get(name), factor, decimals)
            for name, _, factor, decimals in columns
        ]
        size, error = abs(path.gain), path.standard_errors.get("gain")
        gain = _with_error(float(2 * decibels(size)), error and size and 20 / np.log(10) * error / size, 1, 2)
        share = f"{path_energy(path) / total if total else 0:.1%}"
        rows.append([str(number), share, gain, *cells, _describe_region(on_surface(measurement, path.visibility))])
    yield from table(rows, left=(0, len(rows[0]) - 1))
    if len(paths) > len(listed):
        yield f"and {counted(len(paths) - len(listed), 'weaker path')}, which --out saves"
    errors = "; ± is one standard error" * any("±" in cell for row in rows for cell in row)
    yield f"Angles are direction cosines, and elements count from 0{errors}."
    if measurement.link == "ris":
        yield "A cascade shows only sums over its two hops (angle, curvature, delay) and the product of their gains,"
        if getattr(measurement, "bs_position_m", None) is None:
            yield "so the user's own direction and range cannot be identified without bs_position_m."
        else:
            yield "so the user's direction and range assume that path 1 reaches the BS along the line of sight."


def _with_error(value: float | None, error: float | None, factor: float, decimals: int) -> str:
    if value is None:
        return "-"
    if error is None or not (isfinite(error) and isfinite(value) and error > 0):
        return f"{value * factor:z.{decimals}f}"
    decimals = int(np.clip(-np.floor(np.log10(error * factor)), 0, decimals + 3))
    return f"{value * factor:z.{decimals}f} ± {error * factor:.{decimals}f}"


def _describe_region(visibility: Array) -> str:
    """The elements on which a path has more than half its amplitude."""
    visible = visibility > 0.5
    fading = " (gradual)" * bool(np.mean(abs(visibility - 0.5) < 0.3) > 0.05)
    if visible.all() or not visible.any():
        return ("all" if visible.any() else "none") + fading
    if min(visible.shape) > 1:
        rows, columns = (np.flatnonzero(visible.any(axis=axis)) for axis in (1, 0))
        if (len(rows), len(columns)) == visible.shape:
            return f"{visible.mean():.0%}{fading}"
        return f"{visible.mean():.0%}, in rows {rows[0]}-{rows[-1]} and columns {columns[0]}-{columns[-1]}{fading}"
    runs = np.flatnonzero(np.diff(np.r_[0, visible.ravel(), 0])).reshape(-1, 2)
    if len(runs) > _LISTED_RUNS:
        return f"{visible.mean():.0%}, in {len(runs)} runs{fading}"
    return ", ".join(f"{start}-{stop - 1}" if stop - start > 1 else str(start) for start, stop in runs) + fading
