"""Rich scattering: the strongest path is kept, and a power spectrum replaces the others."""

from collections.abc import Iterator
from functools import lru_cache, partial
from math import sqrt

import numpy as np
from scipy import fft

from fresnelops.operators import Aperture, subarray_labels
from fresnelops.operators.arrays import Array, power
from fresnelops.operators.waves import ANGLE, CURVATURE, DELAY, VERTICAL_ANGLE, chirps, depth_tilts

from ....model import ChannelModel, Fit
from ....model.covariance import Covariance
from ....model.field_atoms import FieldAtoms
from ....model.scattering import Scattering, left_by_paths, scatter
from ....model.signatures import Axis, learn_signatures
from ....sparse.diffuse_sbl import DiffuseSBL
from ..coverage import aperture_spectra
from ..scan import delay_lattice, delay_matches
from ..search import Search
from ..tuning import Tuning
from .add_user_path import candidates
from .regions import with_regions

_SUMMED = [ANGLE, VERTICAL_ANGLE, CURVATURE, DELAY]  # over the two hops


def learn_spectrum(fit: Fit, search: Search, solver: DiffuseSBL) -> Iterator[Scattering]:
    """Yield a spectrum if the residual or the number of paths indicates scattering."""
    tuning, residual, (share, information) = search.tuning, fit.residual, fit.residual.diffuse_share
    if (
        search.plan.hides_shadows
        or search.misfits(fit)
        or len(fit.model) >= tuning.rich_paths
        or share * sqrt(information) > tuning.loud
        or max(residual.band_correlation, _roughness(fit)) > tuning.misfit
    ):
        yield _beside_strongest_path(fit, search, solver)


def _roughness(fit: Fit) -> float:
    """The variation of the residual's power over the directions, in standard deviations above that of noise."""
    aperture = fit.model.user_paths.space.aperture
    powers = power(aperture_spectra(fit.matched_field[0], aperture)).sum(axis=0)
    sectors, alike = _sectors(aperture.beams), max(len(powers) / aperture.elements, 1)  # cells per independent one
    counts = np.bincount(sectors)
    deviations = np.bincount(sectors, powers) / (counts * powers.mean() + 1e-300) - 1
    return float(fit.data.subcarriers * counts @ deviations**2 / alike + 1 - len(counts)) / sqrt(2 * len(counts))


@lru_cache(maxsize=4)
def _sectors(shape: tuple[int, int]) -> Array:
    """The sector of each cell of the aperture's DFT, up to sixteen, with one around broadside."""
    cuts = (min(shape[0], 4), min(shape[1], 4 if shape[0] > 1 else 16))
    return np.roll(
        subarray_labels(shape, cuts).reshape(shape),
        [-side // (2 * cut) for side, cut in zip(shape, cuts, strict=True)],
        (0, 1),
    ).ravel()


def _beside_strongest_path(fit: Fit, search: Search, solver: DiffuseSBL) -> Scattering:
    """Learn the spectrum with only the strongest path. Weaker ones, selected on the same data, would overfit."""
    if not len(fit.model.user_paths):
        fit = search.descend(fit.with_model(fit.model.but(next(candidates(fit, search, masks=False))[0])))
    model, data, tuning = fit.model, search.plan.thorough_data, search.tuning
    user, hop = model.user_paths.powers.argmax(), model.departures.powers.argmax()
    weaker = np.delete(np.arange(len(model)), [user, len(model.user_paths) + hop])
    strongest = with_regions(model.without(weaker), np.ones(1, bool))  # its edges may be due to neighbouring rays
    fit = Fit.of(strongest, Covariance(data, 1.0, np.zeros(data.rank + 1)))

    waves, arrival = summed_waves(model), model.arrivals.geometry[hop]
    known = {"delay_s": waves[0, DELAY], "bs_angle": arrival[ANGLE], "bs_vertical_angle": arrival[VERTICAL_ANGLE]}
    known["bs_depth"] = depth_tilts(arrival)
    axes, aperture = _signature_axes(model), model.user_paths.space.aperture
    most = int(np.clip(tuning.cluster_elements // data.elements, 1, tuning.most_clusters))
    signatures = learn_signatures(left_by_paths(fit), axes, np.array([[known[axis.name] for axis in axes]]), most)
    # Use the curvatures of the other paths. Several rows of data can support more rings, so try further ones too.
    fronts = waves[:, :DELAY]
    choices = [_far_apart(fronts, aperture, tuning.spectrum_rings[0], tuning)]
    if data.counts.sum() > 1:
        choices = [fronts[:1], rings_around(fronts, aperture, tuning.spectrum_rings[1], tuning)]
    return scatter(fit, [FieldAtoms(fit, each, solver) for each in choices], signatures)


def summed_waves(model: ChannelModel) -> Array:
    """The geometries of the user paths, strongest first, each summed with that of the strongest BS path."""
    waves = model.user_paths.geometry[np.argsort(-model.user_paths.powers)]
    waves[:, _SUMMED] += model.departures.geometry[model.departures.powers.argmax(), _SUMMED]
    return waves


def rings_around(fronts: Array, aperture: Aperture, most: int, tuning: Tuning) -> Array:
    """Up to `most` wavefronts: the first, copies of it at other curvatures, then any others of distinct curvature."""
    steps = fronts[0] + chirps(0, np.array(tuning.ring_steps) / aperture.first_ring_m)
    steps = steps[steps[:, CURVATURE] * aperture.diameter_m < tuning.nearest_ring]
    return _far_apart(np.r_[fronts[:1], steps, fronts], aperture, most, tuning)


def _far_apart(fronts: Array, aperture: Aperture, most: int, tuning: Tuning) -> Array:
    """The first wavefront, and later ones whose curvatures are distinct and not clearly negative."""
    rings, kept = fronts[:, CURVATURE] * aperture.first_ring_m, [0]
    for i, ring in enumerate(rings):
        kept += [i] * bool(ring > -tuning.ring_gap and abs(rings[kept] - ring).min() > tuning.ring_gap)
    return fronts[kept[:most]]


def _signature_axes(model: ChannelModel) -> list[Axis]:
    """The axes of delay and of BS direction that the data have."""
    band, bs = model.band, model.arrivals.space.aperture
    axes = []
    if band.width_hz:
        delays, cycles = delay_lattice(band.offsets_hz.tobytes())[0], band.offsets_hz.repeat(bs.elements)
        axes.append(Axis("delay_s", cycles, len(band.offsets_hz), delays, partial(delay_matches, band)))
    at_bs = []
    for name, axis in (("bs_depth", 2), ("bs_vertical_angle", 1), ("bs_angle", 0))[1 - bs.curved :]:
        if axis == 2 or (side := bs.beams[1 - axis]) > 1:
            cycles = -np.outer(band.cycles_per_m, bs.positions_m[axis]).ravel()
            if axis == 2:
                side, values = 1, np.linspace(0, 1, int(3 * np.ptp(bs.positions_m[2]) / bs.wavelength_m) + 2)
            else:
                values = fft.fftfreq(3 * side) * bs.spans[axis]
            at_bs.append(Axis(name, cycles, side, values, partial(fft.fft, n=3 * side)))
    if at_bs and not bs.uniform:  # the antennas form no grid, so the first axis correlates over all directions
        whole = partial(_bs_matches, bs, at_bs[0].grid if bs.curved else None)
        at_bs = [at_bs[0]._replace(length=bs.elements, matches=whole)] + [
            each._replace(length=1, matches=np.asarray) for each in at_bs[1:]
        ]
    return axes + at_bs


def _bs_matches(bs: Aperture, depths: Array | None, rows: Array) -> Array:
    """The correlation of rows over the antennas with each direction, and each depth tilt if `depths` is given."""
    if depths is not None:
        rows = rows[:, None] * np.exp(-2j * np.pi * np.outer(depths, bs.positions_m[2]) / bs.wavelength_m)
    return aperture_spectra(rows.reshape(-1, bs.elements), bs, 3)
