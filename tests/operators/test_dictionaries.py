import pickle

import dense
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fresnelops.operators import (
    Aperture,
    Dense,
    FarFieldDictionary,
    GainOperator,
    MaskedDictionary,
    PhaseCodes,
    PolarDictionary,
    SubarrayDictionary,
    SubsampledDft,
    UncompressedGainOperator,
    VisibilityOperator,
    WaveDictionary,
    subarray_labels,
)
from fresnelops.operators.testing import assert_same_operator, check_operator
from fresnelops.operators.testing.strategies import apertures, arrays, dictionaries, masks, sizes, sources

CARRIER = 28e9
precisions = st.sampled_from([np.complex128, np.complex64])
stretches = st.sampled_from([1, 0.9, 1.07])


@given(sizes(40), sizes(3), precisions)
def test_far_field_entries(n, oversampling, dtype):
    operator = FarFieldDictionary(n, oversampling=oversampling, dtype=dtype)
    check_operator(operator, dense.far_field(n, dense.angle_grid(n * oversampling)))
    assert (operator.unitary_scale() is not None) == (oversampling == 1)


@given(sizes(40), sizes(4), sizes(3), precisions)
def test_polar_entries(n, rings, oversampling, dtype):
    operator = PolarDictionary(n, carrier_hz=CARRIER, rings=rings, oversampling=oversampling, dtype=dtype)
    check_operator(operator, dense.polar(n, CARRIER, rings, points=n * oversampling))


@given(apertures(6, planar=True), sizes(2), stretches)
def test_a_planar_far_field_is_the_kronecker_product_of_its_axes(aperture, oversampling, stretch):
    axes = (dense.far_field(side, stretch * dense.angle_grid(side * oversampling)) for side in aperture.shape)
    operator = FarFieldDictionary(aperture, oversampling=oversampling).at_frequency(stretch * aperture.carrier_hz)
    check_operator(operator, np.kron(*axes))


@given(apertures(6), sizes(3), sizes(2), stretches)
def test_polar_entries_on_any_aperture_at_any_subcarrier(aperture, rings, oversampling, stretch):
    x, _, z = dense.element_positions(aperture.shape, aperture.spacing_m).T
    scale = aperture.wavelength_m / (2 * aperture.spacing_m)
    vertical, horizontal = (scale * dense.angle_grid(side * oversampling) for side in aperture.shape)
    first_ring = (max(aperture.shape) * aperture.spacing_m) ** 2 / (2 * aperture.wavelength_m * 1.2**2)
    lengths = [
        (x**2 + z**2) * ring / first_ring / 2 - x * u - z * v
        for ring in range(rings)
        for v in (vertical if aperture.planar else [0])
        for u in horizontal
    ]
    operator = PolarDictionary(aperture, rings=rings, oversampling=oversampling)
    shifted = operator.at_frequency(stretch * aperture.carrier_hz)
    check_operator(shifted, np.exp(-2j * np.pi * stretch / aperture.wavelength_m * np.transpose(lengths)))
    assert_same_operator(operator, np.exp(-2j * np.pi / aperture.wavelength_m * np.transpose(lengths)))


@given(apertures(), stretches, st.data())
def test_far_field_columns_are_the_plane_waves_that_it_reports(aperture, stretch, data):
    operator = FarFieldDictionary(aperture, oversampling=2).at_frequency(stretch * aperture.carrier_hz)
    indices = [data.draw(sizes(operator.shape[1] - 1, 0))]
    waves = WaveDictionary(aperture, operator.wavefronts(indices), frequency_hz=operator.frequency_hz).to_dense()
    np.testing.assert_allclose(operator.columns(indices), waves / waves[0], atol=1e-12)


def test_a_single_row_or_column_is_a_line():
    line = PolarDictionary(12, carrier_hz=CARRIER)
    for shape in (1, 12), (12, 1):
        assert_same_operator(PolarDictionary(Aperture(shape, CARRIER)), line)


@given(apertures(6), precisions, st.data())
def test_every_dictionary_obeys_the_laws_and_pickles(aperture, dtype, data):
    operator = data.draw(dictionaries(aperture, dtype))
    check_operator(operator, pickle.loads(pickle.dumps(operator)))
    assert_same_operator(pickle.loads(pickle.dumps(operator)), operator)  # now with its tables


def finite_difference(build, step):
    return (build(step).to_dense() - build(-step).to_dense()) / (2 * step)


@given(apertures(5), st.sampled_from(["angle", "vertical_angle", "curvature"]), st.booleans(), stretches, st.data())
def test_polar_derivatives(aperture, parameter, exact, stretch, data):
    rings = data.draw(sources(aperture, 2)) if exact else 2
    operator = PolarDictionary(aperture, rings=rings).at_frequency(stretch * aperture.carrier_hz)
    units = {"angle": 1, "vertical_angle": 1, "curvature": 1 / aperture.diameter_m}
    moved = data.draw(masks(operator.shape[1]))
    offsets = {name: 0.01 * unit * moved * data.draw(arrays(len(moved), float)) for name, unit in units.items()}
    expected = finite_difference(
        lambda step: operator.off_grid(**offsets | {parameter: offsets[parameter] + step}), 1e-6 * units[parameter]
    )
    derivative = operator.derivative(parameter, **offsets)
    check_operator(derivative)
    assert_same_operator(derivative, expected, rtol=1e-6, atol=1e-8 / units[parameter])


@given(apertures(5), st.booleans(), stretches, st.data())
def test_far_field_derivatives(aperture, vertical, stretch, data):
    operator = FarFieldDictionary(aperture).at_frequency(stretch * aperture.carrier_hz)
    offsets = 0.1 * data.draw(arrays((2, aperture.elements), float)) * data.draw(masks(aperture.elements))
    direction = np.array([[not vertical], [vertical]])
    expected = finite_difference(lambda step: operator.off_grid(*offsets + step * direction), 1e-6)
    derivative = operator.derivative(*offsets, vertical=vertical)
    check_operator(derivative)
    assert_same_operator(derivative, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("shape", "rings", "batch"), [(50, 3, 2), (3001, 9, 3), ((40, 50), 4, 9), (20000, 30, 1)])
def test_matches_are_the_adjoint_in_pieces(shape, rings, batch):
    operator = PolarDictionary(Aperture(shape, CARRIER), rings=rings, oversampling=2)
    y = np.random.default_rng(0).standard_normal((operator.shape[0], batch))
    spans, pieces = zip(*operator.matches(y), strict=True)
    assert [ring for span in spans for ring in range(span.start, span.stop)] == list(range(rings))
    np.testing.assert_allclose(np.concatenate(pieces).reshape(-1, batch), operator.H @ y, atol=1e-9)


@pytest.mark.parametrize("stretch", [1, 1.03])
@pytest.mark.parametrize(("shape", "rings", "batch"), [(9001, 17, 1), (4099, 5, 11), ((70, 50), 3, 6), (300, 5, 130)])
def test_products_that_are_cut_into_tasks(shape, rings, batch, stretch):
    operator = PolarDictionary(Aperture(shape, CARRIER), rings=rings, oversampling=2).at_frequency(stretch * CARRIER)
    rng = np.random.default_rng(1)
    chosen = np.linspace(0, operator.shape[1] - 1, 60).astype(int)
    x, y = np.zeros((operator.shape[1], batch)), rng.standard_normal((operator.shape[0], batch))
    x[chosen] = rng.standard_normal((len(chosen), batch))
    atoms = operator.columns(chosen)
    np.testing.assert_allclose(operator @ x, atoms @ x[chosen], atol=1e-7)
    np.testing.assert_allclose((operator.H @ y)[chosen], atoms.conj().T @ y, atol=1e-7)


def test_rings_too_many_to_keep_are_recomputed(monkeypatch):
    monkeypatch.setattr("fresnelops.operators.dictionaries.grid.TILE_ENTRIES", 1)
    check_operator(PolarDictionary(11, carrier_hz=CARRIER, rings=3), dense.polar(11, CARRIER, 3))


@given(apertures(5), st.booleans(), precisions, st.data())
def test_masks_and_subarrays_on_any_dictionary(aperture, gradual, dtype, data):
    dictionary = data.draw(dictionaries(aperture, dtype))
    atoms = dictionary.to_dense()
    if data.draw(st.booleans()):
        dictionary = 2 * Dense(atoms / 2 * np.linspace(1, 2, len(atoms), dtype=np.float32)[:, None])
        atoms, cuts = dictionary.to_dense(), (data.draw(sizes(aperture.elements)),)
        membership = dense.expansion(aperture.elements, *cuts)
    else:
        cuts = tuple(data.draw(sizes(side)) for side in aperture.shape)
        membership = np.kron(*map(dense.expansion, aperture.shape, cuts))
    shape = (*cuts, atoms.shape[1])
    visibility = data.draw(arrays(shape, float) if gradual else masks(shape))
    masked = atoms * (membership @ visibility.reshape(-1, atoms.shape[1]))
    check_operator(MaskedDictionary(dictionary, visibility), masked, atol=1e-12)
    pieces = SubarrayDictionary(dictionary, cuts if len(cuts) == 2 else cuts[0])
    check_operator(pieces, dense.row_khatri_rao(atoms, membership))


def test_a_mask_on_most_atoms_takes_one_transform_per_subarray():
    visibility = np.random.default_rng(0).random((3, 200)) < 0.3
    masked = MaskedDictionary(PolarDictionary(50, carrier_hz=CARRIER, rings=4), visibility)
    assert masked._with_exceptions is None
    check_operator(masked, dense.polar(50, CARRIER, 4) * (dense.expansion(50, 3) @ visibility))


def test_a_mask_is_not_changed_by_later_writes_to_its_array():
    visibility = np.eye(2, 8)
    masked = MaskedDictionary(FarFieldDictionary(8), visibility)
    visibility[:] = 1
    assert_same_operator(masked, dense.far_field(8) * np.eye(2, 8).repeat(4, axis=0))


@given(sizes(60), st.data())
def test_subarrays_differ_in_size_by_at_most_one(n, data):
    count = data.draw(sizes(n))
    lengths = np.bincount(subarray_labels(n, count))
    assert len(lengths) == count
    assert lengths.max() - lengths.min() <= 1


@given(sizes(9), sizes(9), st.sampled_from([1, 2, 8, 9, 16]), st.sampled_from("CF"), precisions)
def test_phase_codes(n, pilots, bits, order, dtype):
    codes = np.asarray(np.random.default_rng(bits).integers(0, 2**bits, (n, pilots)), order=order)
    check_operator(PhaseCodes(codes, bits, dtype), np.exp(2j * np.pi * codes / 2**bits))


@given(sizes(30), precisions, st.data())
def test_subsampled_dft(n, dtype, data):
    pilots = SubsampledDft(n, data.draw(sizes(n)), seed=3, dtype=dtype)
    dft = np.exp(-2j * np.pi * np.outer(np.arange(n), pilots.frequencies) / n)
    check_operator(pilots, pilots.scrambling[:, None] * dft)


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize(("n", "pilots"), [(128, 64), (1000, 100)])
def test_the_cascade_at_real_sizes(n, pilots, dtype):
    rng = np.random.default_rng(n)
    e = np.exp(2j * np.pi * rng.random((n, pilots))).astype(dtype)
    visibility, gains = np.ones((8, 2 * n)), np.zeros((2 * n, 16), dtype)
    visibility[:, 5:14], gains[3:10] = rng.random((8, 9)) < 0.5, rng.standard_normal((7, 16))
    polar, at_bs = PolarDictionary(n, carrier_hz=CARRIER, dtype=dtype), FarFieldDictionary(16, dtype=dtype)
    d1 = GainOperator(e, MaskedDictionary(polar, visibility), at_bs)
    d2 = VisibilityOperator(e, polar, at_bs, gains.ravel(), 8)
    seen = e.T @ (dense.polar(n, CARRIER, 2) * (dense.expansion(n, 8) @ visibility))
    expected = (seen @ gains @ dense.far_field(16).T).ravel()
    for operator, x in (d1, gains.ravel()), (d2, visibility.T.ravel().astype(dtype)):
        assert operator.dtype == (operator @ x).dtype == dtype
        check_operator(operator)
        np.testing.assert_allclose(operator @ x, expected, atol=1000 * np.finfo(dtype).eps * abs(expected).max())
    assert d1.b.unitary_scale() == 4  # which is what lets the posterior split over BS angles


def test_the_uncompressed_dictionary_is_never_stored(peak_bytes):
    e = np.exp(2j * np.pi * np.random.default_rng(0).random((128, 64)))
    masked = MaskedDictionary(PolarDictionary(128, carrier_hz=CARRIER), np.ones((8, 256)))
    operator = UncompressedGainOperator(e, masked, FarFieldDictionary(128), FarFieldDictionary(16))
    assert operator.shape == (1024, 524_288)
    assert peak_bytes(lambda: operator @ (operator.H @ np.ones(1024))) < 60e6


def test_a_large_gain_operator_needs_a_few_copies_of_its_operand(peak_bytes):
    n = 1 << 15
    visibility = np.ones((8, 2 * n), bool)
    visibility[:4, :9] = False

    def work():
        masked = MaskedDictionary(PolarDictionary(n, carrier_hz=CARRIER), visibility)
        operator = GainOperator(SubsampledDft(n, 256), masked, FarFieldDictionary(16))
        operator @ (operator.H @ np.ones(operator.shape[0]))

    assert peak_bytes(work) < 5 * (2 * n * 16) * 16


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: Aperture(0, CARRIER), "positive integer"),
        (lambda: Aperture((), CARRIER), "positive integer"),
        (lambda: Aperture(8, float("nan")), "carrier_hz"),
        (lambda: Aperture(8, CARRIER, -1), "spacing_m"),
        (lambda: PolarDictionary(8), "carrier_hz"),
        (lambda: PolarDictionary(8, carrier_hz=CARRIER, rings=0), "rings"),
        (lambda: PolarDictionary(8, carrier_hz=CARRIER, rings=2.5), "rings"),
        (lambda: PolarDictionary(8, carrier_hz=CARRIER, rings=np.ones(3)), "count × 5"),
        (lambda: PolarDictionary(8, carrier_hz=CARRIER, dtype=float), "complex"),
        (lambda: PolarDictionary(8, carrier_hz=CARRIER).at_frequency(0), "frequency_hz"),
        (lambda: PolarDictionary(8, carrier_hz=CARRIER).off_grid(np.ones(3)), "one per atom"),
        (lambda: PolarDictionary(8, carrier_hz=CARRIER).derivative("range"), "choose from"),
        (lambda: PolarDictionary.covering(Aperture(8, CARRIER), 0.0), "min_range_m"),
        (lambda: FarFieldDictionary(8, oversampling=0), "oversampling"),
        (lambda: FarFieldDictionary(8).at_frequency(CARRIER), "needs the carrier"),
        (lambda: FarFieldDictionary(8).columns([0.5]), "integers"),
        (lambda: MaskedDictionary(FarFieldDictionary(8), np.ones((2, 7))), "subarrays × 8"),
        (lambda: MaskedDictionary(FarFieldDictionary(8), np.ones((9, 8))), "cannot cut 1 × 8"),
        (lambda: SubarrayDictionary(np.ones((4, 4)), (2, 2)), "no aperture"),
        (lambda: GainOperator(np.ones((3, 8)), FarFieldDictionary(8), FarFieldDictionary(2)), "8 elements × pilots"),
        (lambda: VisibilityOperator(np.ones((8, 3)), FarFieldDictionary(8), np.eye(2), np.ones(8), 2), "vec"),
        (lambda: PhaseCodes([[4]], 2), "from 0 to 3"),
        (lambda: PhaseCodes([[np.inf]], 2), "from 0 to 3"),
        (lambda: SubsampledDft(8, 9), "from 1 to 8"),
    ],
)
def test_bad_arguments_are_named(build, complaint):
    with pytest.raises(ValueError, match=complaint):
        build()
