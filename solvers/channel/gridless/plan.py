"""The selection of the moves that suit a measurement, and the properties of the problem that they need."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from math import log, prod

import numpy as np

from fresnelops.operators import Aperture
from fresnelops.operators.budget import TILE_ENTRIES
from fresnelops.operators.waves import ANGLES, BEARING, BEARINGS

from ...model import Band, ChannelModel, Fit, Observations, PathSpace
from ...model.tapers import TAPER_SOLVER
from ...sparse.diffuse_sbl import DiffuseSBL
from ...sparse.solver import Solver
from ..grids import needs_many_rings
from ..measurement import Measurement
from .coverage import Coverage
from .looks import Looks
from .moves import (
    add_bs_path,
    add_user_path,
    aliases,
    band,
    close_paths,
    depth,
    directions,
    few_pilots,
    freedom,
    regions,
)
from .moves import restarts as restart
from .moves.amplitude_slope import add_amplitude_slope, refit_amplitude_slope
from .moves.elements import learn_element_gains
from .moves.fit_tapers import fit_tapers
from .moves.lobes import grating_lobes, move_to_other_lobes, restart_from_other_lobes
from .moves.many_subcarriers import take_paths_of_fewer_subcarriers, with_fewer_subcarriers
from .moves.near_bs_paths import refit_bent_bs_paths
from .moves.near_paths import add_near_path
from .moves.pieces import join_pieces, refit_off_centre
from .moves.scatter import learn_spectrum
from .moves.zoom import cells_of
from .score import Score
from .search import Search
from .tuning import TUNING


def observations_of(measurement: Measurement, thorough: bool = False) -> Observations:
    rounding = 1e-13 if measurement.y.dtype.char in "fF" else 1e-15
    y, elements = measurement.observations, measurement.aperture.elements
    # A single row of data without given subarrays reveals scattering poorly, so a spectrum will always be tried.
    thorough |= measurement.subarrays is None and y.size == y.shape[2] and y.size * elements <= TUNING.small_pilots
    return Observations(y, measurement.sensing, measurement.noise_variance, rounding, thorough)


class Plan:
    """The properties of the problem that a `Search` needs, and the moves of each stage in the order they are tried."""

    def __init__(
        self,
        measurement: Measurement,
        data: Observations,
        most_paths: int,
        effort: float,
        solver: Solver = TAPER_SOLVER,
        spectrum_solver: DiffuseSBL | None = None,
    ) -> None:
        aperture, labels, tuning = measurement.aperture, measurement.subarray_labels, TUNING
        cascade, wideband, small = measurement.link == "ris", data.subcarriers > 1, data.modes.small
        self.data, self.tuning, self.most_paths, self.bare = data, tuning, most_paths, bare_model(measurement)
        self.solver, self._measurement = solver, measurement
        self.looks = Looks(measurement, data)
        self.scanner = self.looks.scanner
        self.coverage = Coverage(data.modes, measurement)
        self.named = named = labels is not None  # whether `subarrays` is given
        straight, grid = not (aperture.planar or aperture.curved), self.scanner.grid
        line = straight and aperture.in_order and aperture.elements >= tuning.zoom_elements
        self.cells = cells_of(aperture, labels, tuning.named_edge_nats) if line else None
        # With few or uneven pilots, approximations that average over the pilots are unreliable.
        self.uneven = self.coverage.uneven
        data.averages_out = self.coverage.averages_out(data)
        self.scarce = scarce = self.uneven or data.pilots * data.subcarriers <= tuning.scarce_pilots[data.rank > 0]
        # Whether a misfit is more likely due to wrong edges than to gradual shadows.
        self.expects_edges = named or scarce or 0 < data.rank < tuning.rich_rank
        many_subcarriers = data.subcarriers > tuning.many_subcarriers
        self.hides_shadows = small and not (named or data.rank or many_subcarriers)
        self.smooths_band = len(set(self.bare.band.offsets_hz.tolist())) >= tuning.smooth_subcarriers
        # Restarts get the smallest budget where a `Zoom` has already checked the first paths.
        guarded = 0.05 if not self.expects_edges else 0.1 if line and not wideband else 1.5
        lobed = not aperture.uniform and bool(len(grating_lobes(aperture).shifts))
        # A grating lobe of part of a near wave can resemble a far path, so nothing else would trigger window scans.
        self.looks.found_near |= lobed and self.looks.reach_nearer and not self.looks.hinted
        self.effort = effort * (5 if scarce else 1 if named or lobed else guarded)

        nats = (
            log(prod(aperture.beams) * data.subcarriers)
            + tuning.path_nats
            + tuning.axis_nats * (aperture.planar + wideband)
        )
        by_chance = tuning.chance_taper_nats * (self.hides_shadows and not aperture.uniform)
        tapers = tuning.taper_nats, tuning.named_taper_nats * named + by_chance
        self.score = Score(
            nats + log(self.looks.rings), nats + log(prod(measurement.bs_aperture.beams)), *tapers, tuning
        )
        self.damping = tuning.dampings[not aperture.uniform]
        self.edge_nats = regions.edge_prices(aperture, labels, tuning)

        def coarse() -> Search:
            fewer = with_fewer_subcarriers(measurement, tuning.many_subcarriers // 3)
            return Search(Plan(fewer, observations_of(fewer, data.thorough), most_paths, effort, solver))

        direct, antennas, planar = cascade and data.pilots >= 4, data.antennas > 1, aperture.planar
        uniform, curved = aperture.uniform and measurement.bs_aperture.uniform, cascade and aperture.curved
        either_hop = partial(add_bs_path.add_to_either_hop, curved=needs_many_rings(aperture))
        esprit = uniform and data.rank > 1 and not (planar or measurement.bs_aperture.planar or wideband)
        windows = (parts for parts in (3, 8) if max(aperture.shape) >= tuning.window_elements * parts)
        near, large, large_bs = self.looks.reach_nearer, needs_many_rings(aperture), data.antennas > tuning.large_bs
        scatters = spectrum_solver and min(data.elements, data.pilots) > 3
        scatters = scatters and data.pilots * data.elements <= tuning.scattering_pilots
        table: list[tuple[str, Callable, object]] = [
            ("begin", freedom.begin_with_direct_path, direct),
            ("begin", add_bs_path.aim_at_strongest_beam, True),
            ("begin", band.begin_with_likelier_squint, self.bare.band.squint_beamwidths(aperture) > tuning.wide_squint),
            ("correct", partial(take_paths_of_fewer_subcarriers, begin=coarse), many_subcarriers),
            ("correct", add_amplitude_slope, cascade),
            ("correct", regions.change_lit_blocks, line and small),
            ("add", either_hop, cascade),
            ("add", partial(depth.add_at_other_splits, add=either_hop), curved),
            ("add", add_user_path.add_user_paths, not cascade),
            ("add", partial(band.free_subcarrier_gains, together=False), wideband and cascade),
            ("add", band.free_patched_subcarrier_gains, wideband and not cascade),
            ("add", freedom.free_bs_curvatures, large_bs),
            ("add", freedom.free_bs_response_early, antennas),
            ("widen", partial(band.free_subcarrier_gains, together=True), wideband and not cascade),
            ("widen", freedom.add_direct_path, direct),
            ("widen", freedom.free_bs_curvatures, cascade and not large_bs),
            ("widen", freedom.free_bs_response, antennas),
            ("look closer", partial(add_near_path, trusted_below=tuning.lost * (not large)), near),
            *(("look closer", partial(add_user_path.add_partly_visible_path, parts=parts), True) for parts in windows),
            ("release", directions.free_source_directions, cascade),
            ("settle", move_to_other_lobes, not uniform),
            ("settle", depth.centre_split, curved),
            ("settle", freedom.refit_bs_response, antennas),
            ("settle", refit_amplitude_slope, cascade),
            ("settle", band.smooth_subcarrier_gains, self.smooths_band),
            ("settle", regions.redraw_regions, True),
            ("settle", band.refit_subcarrier_gains, wideband),
            ("settle", partial(regions.close_slivers, narrower=1 / tuning.sliver), large),
            ("settle", regions.close_slivers, True),
            ("settle", directions.reverse_source_directions, curved or (cascade and planar)),
            ("repair", partial(band.choose_squint, early=True), wideband),
            ("repair", freedom.choose_spreading, not cascade),
            ("repair", refit_bent_bs_paths, cascade and large),
            ("repair", refit_off_centre, large),
            ("repair", partial(join_pieces, newest=True), near),
            ("repair", close_paths.replace_patches, line and self.expects_edges),
            ("finish", partial(band.choose_squint, early=False), wideband),
            ("finish", partial(join_pieces, newest=False), near),
            ("finish", freedom.take_freedom_back, cascade),
            ("restart", directions.restart_from_other_directions, cascade and planar),
            ("restart", restart.restart_with_free_response, data.rank and not scarce),
            ("restart", restart_from_other_lobes, lobed),
            ("restart", close_paths.untangle_clusters, line),
            (
                "restart",
                few_pilots.restart_from_coincidences,
                esprit and max(grid.shape[1], grid.angles**2) <= TILE_ENTRIES,
            ),
            ("restart", restart.reassign_between_hops, cascade),
            ("restart", restart.restart_at_random, True),
            ("taper", partial(fit_tapers, hops=1 + cascade), data.elements < tuning.costly_elements),
            ("taper", partial(_tapers_if_needed, hops=1 + cascade), data.elements >= tuning.costly_elements),
            ("scatter", partial(learn_spectrum, solver=spectrum_solver or DiffuseSBL()), scatters),
            ("calibrate", learn_element_gains, not self.uneven),
            ("doubt", restart.runners_up, True),
            ("alias", aliases.move_to_aliases, aperture.elements > 3),
        ]
        self.moves: dict[str, list[Callable]] = defaultdict(list)
        for stage, move, applies in table:
            self.moves[stage] += [move] * bool(applies)

    @cached_property
    def thorough_data(self) -> Observations:
        """The observations with the exact modes and joint directions that a diffuse channel needs."""
        return self.data if self.data.thorough else observations_of(self._measurement, thorough=True)


def _tapers_if_needed(fit: Fit, search: Search, hops: int) -> Iterable[tuple[Fit, float]]:
    """`fit_tapers`, but only for a misfit or many paths: at this size tapers cost more than the search itself."""
    many = len(fit.model.user_paths) > search.tuning.clean_paths
    return fit_tapers(fit, search, hops) if many or search.misfits(fit) else ()


def bare_model(measurement: Measurement) -> ChannelModel:
    """The initial model, with no user path and one BS path."""
    aperture, bs_aperture, cascade = measurement.aperture, measurement.bs_aperture, measurement.link == "ris"
    own_band = Band(measurement.carrier_hz, measurement.frequencies_hz - measurement.carrier_hz)
    flat_m = TUNING.flat_range * aperture.diameter_m**2 / aperture.wavelength_m
    curvature, direction = min(measurement.nearest_range_m, flat_m) ** 2 / 4, 2.0 * (cascade and not aperture.curved)
    # A real source has no negative curvature, but on a cascade only the sum of the hops' curvatures is identifiable.
    precisions = np.array([[0, 0, each * curvature, direction, direction, 0] for each in (1, 201)])
    free = np.array(
        [[aperture.elements > 1, aperture.planar, False, False, False, own_band.width_hz > 0, True, True]] * 3
    )
    free[0, 2], free[2] = aperture.elements > 2, [bs_aperture.elements > 1, bs_aperture.planar, *[False] * 6]
    first, held = np.zeros((1, 6)), np.zeros((1, 8), bool)
    if cascade and aperture.curved:  # the bearings set the depth tilts, so they matter at any range
        free[:2, BEARINGS] = held[0, BEARINGS] = free[0, ANGLES]
        first[0, BEARING] = TUNING.first_bearing
    user_paths = PathSpace(aperture, own_band, free[0], precisions, not cascade).paths(np.zeros((0, 6)))
    # An array's only departure must equal 1, which no wave does on a curved aperture.
    onward = Aperture(aperture.elements, aperture.carrier_hz) if aperture.curved and not cascade else aperture
    departure = PathSpace(onward, own_band, free[1], precisions[[0, 0]]).paths(first)
    at_bs = precisions[[0, 0]] * np.where(bs_aperture.curved, [1, 1, 1, 0, 0, 1], 1)
    arrival = PathSpace(bs_aperture, own_band, free[2], at_bs, bs_aperture.curved).paths(np.zeros((1, 6)))
    return ChannelModel(user_paths, departure.but(free=held), arrival)
