"""The parts of the gridless estimator against direct computation."""

from itertools import product

import numpy as np
import pytest

from fresnelops.operators import Aperture, point_sources, responses
from fresnelops.operators.waves import BEARINGS
from fresnelops.scenarios import ArrayScenario, RisScenario
from fresnelops.solvers import RisMeasurement
from fresnelops.solvers.channel.gridless.moves.directions import opposite_path, reverse_source_directions
from fresnelops.solvers.channel.gridless.moves.regions import _best_rectangle, close_slivers
from fresnelops.solvers.channel.gridless.moves.zoom import BLOCKS, cells_of
from fresnelops.solvers.channel.gridless.plan import Plan, bare_model, observations_of
from fresnelops.solvers.channel.gridless.scan import Scanner
from fresnelops.solvers.channel.gridless.search import Search

RIS = RisScenario(gains="equal-power", snr_db=40)


def completed(measurement):
    search = Search(Plan(measurement, observations_of(measurement), 5, 0))
    return search.complete(search.start), search


def test_a_path_is_turned_round_only_from_the_wrong_side():
    plane = {"elements": (32, 32), "bs_antennas": (2, 3), "subarrays": (2, 2), "range_m": (0.4, 0.5)}
    fit, search = completed(RIS.but(paths=1, bs_paths=1, visible=1.0, snr_db=30, **plane).draw(trial=1).measurement)
    assert reverse_source_directions(fit, search) is fit
    misled = search.descend(fit.with_model(fit.model.but(opposite_path(fit.model.user_paths, slice(None)))), final=True)
    turned = search.descend(reverse_source_directions(misled, search), final=True)
    right, wrong, mended = (each.model.user_paths.geometry[0, BEARINGS] for each in (fit, misled, turned))
    assert wrong @ right < 0
    np.testing.assert_allclose(mended, right, atol=0.02)


def test_a_false_sliver_is_closed_and_a_true_shadow_stays():
    scenario = ArrayScenario(elements=2048, range_m=(900, 999), paths=1, visible=0.6, snr_db=30)
    fit, search = completed(scenario.draw().measurement)
    paths = fit.model.user_paths
    assert 0 < paths.visibility.mean() < 1
    assert np.array_equal(close_slivers(fit, search).model.user_paths.visibility, paths.visibility)
    gapped = paths.visibility.copy()
    gapped[0, gapped.argmax() + 100 + np.arange(4)] = 0
    dearer = paths.but(visibility=gapped, shape_nats=paths.shape_nats + 2 * search.plan.edge_nats[1].max())
    mended = close_slivers(fit.with_model(fit.model.but(dearer)), search)
    assert np.array_equal(mended.model.user_paths.visibility, paths.visibility)


@pytest.mark.parametrize("shape", [(1, 12), (5, 6)])
@pytest.mark.parametrize("seed", range(5))
def test_best_rectangle_matches_enumeration(shape, seed):
    rng = np.random.default_rng(seed)
    gains, row_nats, column_nats = 3 * rng.normal(size=shape), rng.random(shape[0] + 1), rng.random(shape[1] + 1)
    totals = [
        gains[top:bottom, left:right].sum() - row_nats[[top, bottom]].sum() - column_nats[[left, right]].sum()
        for top, bottom, left, right in product(*(range(side + 1) for side in np.repeat(shape, 2)))
        if top < bottom and left < right
    ]
    assert _best_rectangle(gains, row_nats, column_nats)[0] == pytest.approx(max(0, *totals))


def test_best_rectangle_finds_edges_between_its_coarse_rows():
    gains = -np.ones((200, 10))
    gains[37:151, 2:9] = 1
    assert _best_rectangle(gains, np.ones(201), np.ones(11))[1:] == (37, 151, 2, 9)


def test_scan_follows_squint_to_the_right_alias_and_delay():
    measurement = RIS.but(subcarriers=8, subcarrier_spacing_hz=1e8).draw().measurement
    aperture, band = measurement.aperture, bare_model(measurement).band
    wavefront = point_sources(aperture, 0.3, 12.0)
    wavefront[0, 0] = 1.4
    field = np.array([responses(aperture, wavefront, frequency_hz=hz)[0] for hz in measurement.frequencies_hz])
    field *= np.exp(-2j * np.pi * band.offsets_hz * 3e-9)[:, None]
    _, geometry, match = next(Scanner(aperture, 10.0, cascade=True).peaks(band, field[:, :, None]))
    assert geometry[0] == pytest.approx(1.4, abs=1 / 128)
    assert geometry[5] == pytest.approx(3e-9, abs=3e-10)
    assert abs(match) > 0.75 * field.size


@pytest.mark.parametrize(("elements", "subarrays"), [(128, 8), (100, 7), (96, 3), (64, 1), (130, 13)])
def test_blocks_follow_the_named_subarrays(elements, subarrays):
    measurement = RisMeasurement(
        y=np.ones((2, 4)), ris_phases=np.ones((elements, 4)), phase_bits=0, carrier_hz=1e9, subarrays=subarrays
    )
    blocks = cells_of(measurement.aperture, measurement.subarray_labels, 2.3).block_of
    block_edges, named_edges = (set(np.flatnonzero(np.diff(each))) for each in (blocks, measurement.subarray_labels))
    assert len(block_edges) == BLOCKS - 1
    assert named_edges <= block_edges if subarrays <= BLOCKS else block_edges <= named_edges


@pytest.mark.parametrize("shape", [8, 9, (4, 5), (5, 4)])
@pytest.mark.parametrize("turns", [(1, 0), (0, -1), (-1, 1)])
def test_alias_sign(shape, turns):
    aperture = Aperture(shape, 28e9)
    wavefront = point_sources(aperture, 0.3, 2.0)
    shift = aperture.angle_period * np.array(turns)
    alias = wavefront + np.r_[shift, 0, 0, 0]
    np.testing.assert_allclose(responses(aperture, alias), aperture.alias_sign(shift) * responses(aperture, wavefront))
