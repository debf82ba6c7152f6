"""From a measurement to the moves that suit it. No other part of the search asks what kind of problem it has."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import log
from typing import TypeVar

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import TILE_ENTRIES

from ...model.channel import ChannelModel
from ...model.fit import Fit
from ...model.observations import Observations
from ...model.paths import Band, PathSpace
from ...model.pilots import PilotModes
from ..measurement import Measurement
from .coverage import Coverage
from .moves import (
    add_bs_path,
    add_user_path,
    aliases,
    block_patterns,
    close_paths,
    direct_path,
    few_pilots,
    free_parameters,
    regions,
    restarts,
    source_directions,
    spectra,
    squint,
)
from .moves.fit_tapers import TaperSettings
from .moves.zoom import Cells, cells_of
from .scan import Scanner
from .score import Score
from .search import Grow, Restart, Revise, Search
from .tuning import TUNING, Tuning

Move = TypeVar("Move")


@dataclass(frozen=True)
class Plan:
    """What a `Search` needs to know of the problem, and its moves in the order in which they are tried.

    Attributes:
        bare: A model with no user path and one BS path.
        cells: How a line is cut for a closer look; None on other apertures.
        edge_nats: What an edge costs before each row, and before each column.
        scarce: Whether the pilots are so few or so uneven that shortcuts which average over them often mislead.
        named_subarrays: Whether the user says where edges lie.
        expects_hard_edges: Whether a misfit more likely comes from wrong edges than from gradual shadows.
        begin: Choose what the first scan already depends on.
        grow: In tiers. A tier is asked only once those before it have failed.
        release: Before each descent.
        settle: Between descents.
        repair: After each step of growth.
        finish: After the last one.
        runners_up, aliases: Other fits that the noise, or the pilots, may not tell from the best.
    """

    data: Observations
    bare: ChannelModel
    scanner: Scanner
    coverage: Coverage
    cells: Cells | None
    edge_nats: tuple[Array, Array]
    score: Score
    tuning: Tuning
    most_paths: int
    scarce: bool
    named_subarrays: bool
    expects_hard_edges: bool
    tapers: TaperSettings
    budget: Callable[[Fit, Search], float]
    begin: tuple[Revise, ...]
    grow: tuple[tuple[Grow, ...], ...]
    release: tuple[Revise, ...]
    settle: tuple[Revise, ...]
    repair: tuple[Revise, ...]
    finish: tuple[Revise, ...]
    restarts: tuple[Restart, ...]
    runners_up: tuple[Restart, ...]
    aliases: tuple[Restart, ...]


def observations_of(measurement: Measurement, modes_needed: bool = False) -> Observations:
    rounding = 1e-13 if measurement.y.dtype.char in "fF" else 1e-15
    modes = PilotModes.of(measurement.sensing, modes_needed)
    return Observations(measurement.observations, modes, measurement.noise_variance, rounding)


def plan_for(
    measurement: Measurement, data: Observations, most_paths: int, effort: float, tuning: Tuning = TUNING
) -> Plan:
    bare, aperture = _bare_model(measurement), measurement.aperture
    cascade, wideband, named = measurement.link == "ris", data.subcarriers > 1, measurement.subarrays is not None
    scanner = Scanner(aperture, measurement.nearest_range_m, cascade)
    coverage = Coverage(data.modes, aperture)
    scarce = (
        data.pilots * data.subcarriers <= tuning.scarce_pilots[data.rank > 0] or coverage.unevenness > tuning.uneven
    )
    hard_edges = named or scarce or 0 < data.rank < tuning.rich_rank
    line = not aperture.planar and aperture.elements >= tuning.zoom_elements
    small, wide_squint = bool(data.modes.matrices), bare.band.squint_beamwidths(aperture) > tuning.wide_squint
    sparse_grid = max(scanner.grid.shape[1], scanner.grid.angles**2) <= TILE_ENTRIES
    separable = data.rank > 1 and not (aperture.planar or measurement.bs_aperture.planar or wideband) and sparse_grid
    # The share of the usual effort that restarts deserve: least where a closer look has guarded the first steps.
    share = 5.0 if scarce else 1.0 if named else 0.05 if not hard_edges else 0.1 if line and not wideband else 1.5

    def moves(*pairs: tuple[Move, object]) -> tuple[Move, ...]:
        return tuple(move for move, applies in pairs if applies)

    windows = [parts for parts in (3, 8) if max(aperture.shape) >= tuning.window_elements * parts]
    direct = cascade and data.pilots >= 4
    return Plan(
        data=data,
        bare=bare,
        scanner=scanner,
        coverage=coverage,
        cells=cells_of(aperture, measurement.subarray_labels, tuning.named_edge_nats) if line else None,
        edge_nats=_edge_nats(measurement, tuning),
        score=_score(measurement, len(scanner.grid.rings), tuning),
        tuning=tuning,
        most_paths=most_paths,
        scarce=scarce,
        named_subarrays=named,
        expects_hard_edges=hard_edges,
        tapers=TaperSettings(both_hops=cascade, hidden=small and not (named or data.rank)),
        budget=partial(restarts.budget, effort=share * effort),
        begin=moves(
            (direct_path.begin_with_direct_path, direct),
            (add_bs_path.aim_at_strongest_beam, True),
            (squint.begin_with_likelier_squint, wide_squint),
        ),
        grow=(
            moves((block_patterns.change_lit_blocks, line and small)),
            moves(
                (add_bs_path.add_to_either_hop, cascade),
                (add_user_path.add_several_user_paths, not cascade and not scarce),
                (add_user_path.add_user_path, not cascade and scarce),
                (partial(spectra.free_subcarrier_gains, together=not cascade), wideband),
                (free_parameters.free_bs_response_early, data.antennas > 1),
                (direct_path.add_direct_path, direct),
            ),
            moves((free_parameters.free_bs_curvatures, cascade), (free_parameters.free_bs_response, data.antennas > 1)),
            tuple(partial(add_user_path.add_partly_visible_path, parts=parts) for parts in windows),
        ),
        release=moves((source_directions.free_source_directions, cascade)),
        settle=moves(
            (free_parameters.refit_bs_response, data.antennas > 1),
            (regions.redraw_regions, True),
            (spectra.refit_subcarrier_gains, wideband),
            (regions.close_slivers, True),
            (source_directions.reverse_source_directions, cascade and aperture.planar),
        ),
        repair=moves(
            (squint.choose_squint_early, wideband),
            (close_paths.replace_patches, line and hard_edges),
        ),
        finish=moves(
            (squint.choose_squint_late, wideband),
            (direct_path.replace_direct_path, direct),
            (free_parameters.recalibrate, data.antennas > 1),
        ),
        restarts=moves(
            (squint.restart_with_other_squint, wide_squint),
            (source_directions.restart_from_other_directions, cascade and aperture.planar),
            (restarts.unmask_neighbours, True),
            (close_paths.untangle_clusters, line),
            (few_pilots.restart_from_coincidences, separable),
            (restarts.reassign_between_hops, cascade),
            (restarts.restart_at_random, True),
        ),
        runners_up=(restarts.runners_up,),
        aliases=moves((aliases.move_to_aliases, aperture.elements > 3)),
    )


def _bare_model(measurement: Measurement) -> ChannelModel:
    aperture, bs_aperture, cascade = measurement.aperture, measurement.bs_aperture, measurement.link == "ris"
    band = Band(measurement.carrier_hz, measurement.frequencies_hz - measurement.carrier_hz)
    wideband, angles = len(band.offsets_hz) > 1, [aperture.elements > 1, aperture.planar]
    curvature, direction = measurement.nearest_range_m**2 / 4, 2.0 * cascade
    # No source makes a wave converge, but on a cascade only the sum of two curvatures shows.
    of_user = np.array([[0, 0, each * curvature, direction, direction, 0] for each in (1, 201)])
    of_bs = of_user[[0, 0]]
    user_free = np.array([*angles, aperture.elements > 2, False, False, wideband, True, True])
    departure_free = np.array([*angles, False, False, False, wideband, True, True])
    arrival_free = np.array([bs_aperture.elements > 1, bs_aperture.planar, *[False] * 6])
    user_space = PathSpace(aperture, band, user_free, of_user, point_sources=not cascade, width=aperture.elements)
    reference = PathSpace(aperture, band, departure_free, of_bs).paths(np.zeros((1, 6)))
    arrival = PathSpace(bs_aperture, band, arrival_free, of_bs).paths(np.zeros((1, 6)))
    return ChannelModel(user_space.paths(np.zeros((0, 6))), reference.but(free=np.zeros((1, 8), bool)), arrival)


def _score(measurement: Measurement, rings: int, tuning: Tuning) -> Score:
    (subcarriers, antennas, _), aperture = measurement.observations.shape, measurement.aperture
    axes = aperture.planar + (subcarriers > 1)
    search_nats = log(aperture.elements * subcarriers) + tuning.path_nats + tuning.axis_nats * axes
    return Score(
        user_path=search_nats + log(rings),
        bs_path=search_nats + log(antennas),
        spectrum=tuning.subcarrier_nats * (subcarriers - 1) + tuning.spectrum_nats,
        tapered_path=tuning.taper_nats[aperture.planar],
        tapers=tuning.named_taper_nats * (measurement.subarrays is not None),
        tuning=tuning,
    )


def _edge_nats(measurement: Measurement, tuning: Tuning) -> tuple[Array, Array]:
    """The aperture's own borders are free."""
    labels, shape, costs = measurement.subarray_labels, measurement.aperture.shape, []
    for axis, side in enumerate(shape):
        cost = np.full(side + 1, np.log(side) + tuning.edge_nats * (1 if labels is None else 2))
        if labels is not None:
            cost[1:-1][np.diff(labels.reshape(shape), axis=axis).all(axis=1 - axis)] = tuning.named_edge_nats
        cost[[0, -1]] = 0
        costs.append(cost)
    return costs[0], costs[1]
