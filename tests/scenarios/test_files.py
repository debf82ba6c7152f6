"""Users' files give the same measurement as a clean one, or one line that says what is wrong."""

import pickle
import struct
import zipfile
from dataclasses import fields, replace
from functools import partial

import h5py
import numpy as np
import pytest
from scipy import sparse
from scipy.io import loadmat, savemat

from fresnelops.scenarios import ArrayScenario, RisScenario, load_problem, load_problems, save_problem, save_result
from fresnelops.solvers import Estimate

SMALL = {"elements": (4, 6), "subarrays": (2, 3), "pilots": 10}
RIS = RisScenario(**SMALL, bs_antennas=5, subcarriers=3, known_noise=True).draw()
ARRAY = ArrayScenario(**SMALL, rf_chains=2).draw()


def variables(trial):
    values = {field.name: getattr(trial.measurement, field.name) for field in fields(trial.measurement)}
    return {name: value for name, value in values.items() if value is not None} | {"truth": trial.channel}


def write_npz(path, values):
    with open(path, "wb") as stream:
        np.savez(stream, **values)


def write_v73(path, values):
    """As MATLAB lays it out: at least two axes, all reversed, with complex numbers as pairs and text as UTF-16."""

    def fill(group, values):
        for name, value in values.items():
            if isinstance(value, dict):
                fill(group.create_group(name), value)
                continue
            text = isinstance(value, str)
            array = np.atleast_2d(np.array(list(map(ord, value)), np.uint16) if text else value).T.copy()
            if array.dtype.kind == "c":
                array = array.view([("real", array.real.dtype), ("imag", array.real.dtype)])
            group.create_dataset(name, data=array).attrs["MATLAB_class"] = np.bytes_("char" if text else "double")

    with h5py.File(path, "w", userblock_size=512) as file:
        fill(file, values)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


MATLAB = {"v5": savemat, "v7": partial(savemat, do_compression=True, oned_as="column"), "v7.3": write_v73}
WRITERS = MATLAB | {"npz": write_npz}
every_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
both_links = pytest.mark.parametrize("trial", [RIS, ARRAY], ids=["ris", "array"])


@pytest.fixture
def path(tmp_path):
    (tmp_path / "mes données").mkdir()
    return tmp_path / "mes données" / "essai n°1.mat"


def assert_same(problem, trial):
    for name, value in variables(trial).items():
        loaded = problem.truth if name == "truth" else getattr(problem.measurement, name)
        np.testing.assert_array_equal(loaded, value, strict=True)


@both_links
@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_our_own_files_come_back_exactly(path, trial, suffix):
    save_problem(path.with_suffix(suffix), trial.measurement, trial.channel)
    assert_same(load_problem(path.with_suffix(suffix)), trial)


@pytest.mark.parametrize("settings", [{"phase_bits": 2}, {"pilot_kind": "subsampled-dft"}])
def test_codes_and_operators_are_saved_as_the_same_pilots(path, settings):
    measurement = RisScenario(**SMALL, **settings).draw().measurement
    save_problem(path, measurement)
    np.testing.assert_array_equal(load_problem(path).measurement.pilots.to_dense(), measurement.pilots.to_dense())


@both_links
@every_format
def test_any_letter_case_doubles_for_counts_and_extra_variables(path, trial, write):
    doubles = {
        name: np.array(value, float) for name, value in variables(trial).items() if isinstance(value, tuple | int)
    }
    write(path, {name.upper(): value for name, value in (variables(trial) | doubles).items()} | {"note": "hi", "k": 3})
    assert_same(load_problem(path), trial)


@both_links
@pytest.mark.parametrize("write", MATLAB.values(), ids=MATLAB)
def test_variables_inside_a_struct_and_none_from_an_unrelated_one(path, trial, write):
    write(path, {"other": {"spacing_m": 0.001}, "run": {"data": variables(trial)}})
    problem = load_problem(path)
    assert_same(problem, trial)
    assert problem.measurement.spacing_m is None


@every_format
def test_own_names_given_values_and_near_misses(path, write):
    values = variables(RIS)
    values |= {"Y_rx": values.pop("y"), "y": np.ones(3), "noise_var": values.pop("noise_variance"), "carrier_hz": 28}
    write(path, values)
    problem = load_problem(path, names={"y": "y_rx"}, values={"carrier_hz": 28e9})
    np.testing.assert_array_equal(problem.measurement.y, RIS.measurement.y)
    assert problem.near_misses == {"noise_var": "noise_variance"}


@every_format
def test_a_name_outside_the_locale_is_read(path, write):
    write(path, variables(RIS))
    assert_same(load_problem(path.rename(path.with_name("caf\udce9.mat"))), RIS)


@every_format
def test_single_precision_and_integer_signs(path, write):
    signs = np.sign(ARRAY.measurement.combiner.real).astype(np.int8)
    write(path, {"y": ARRAY.measurement.y.astype(np.complex64), "combiner": signs, "carrier_hz": np.float32(28e9)})
    measurement = load_problem(path).measurement
    np.testing.assert_array_equal(measurement.y, ARRAY.measurement.y.astype(np.complex64), strict=True)
    np.testing.assert_array_equal(measurement.pilots.to_dense(), signs)


def test_sparse_pilots_empty_options_and_unread_cells(path):
    extras = {"combiner": sparse.eye(24, 10).tocsc(), "spacing_m": np.zeros((0, 0)), "log": np.array([1, "a"], object)}
    savemat(path, variables(ARRAY) | extras)
    measurement = load_problem(path).measurement
    np.testing.assert_array_equal(measurement.combiner, np.eye(24, 10))
    assert measurement.spacing_m is None


def test_a_matlab_string_is_harmless_unless_it_is_one_of_ours(path):
    def append_string(name):
        texts = (struct.pack("=II", 1, len(text)) + text + bytes(-len(text) % 8) for text in (name, b"MCOS", b"string"))
        body = struct.pack("=4I", 6, 8, 17, 0) + b"".join(texts) + struct.pack("=II", 14, 0)
        path.write_bytes(path.read_bytes() + struct.pack("=II", 14, len(body)) + body)

    savemat(path, {name: value for name, value in variables(RIS).items() if name != "element_order"})
    append_string(b"comment")
    assert_same(load_problem(path), RIS)
    append_string(b"element_order")
    with pytest.raises(ValueError, match=r"element_order is a MATLAB object.*single quotes"):
        load_problem(path)


@both_links
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("own_pilots", [False, True])
def test_stacked_trials(path, trial, axis, own_pilots):
    values, pilots = variables(trial), trial.measurement.pilots_name
    stacked = {name: np.stack([values[name], -values[name]], axis) for name in ("y", "truth", *[pilots] * own_pilots)}
    savemat(path, values | stacked | {"noise_variance": [values.get("noise_variance", 1.0), 2.0]})
    first, second = load_problems(path, batch_axis=axis)
    assert_same(first, trial)
    np.testing.assert_array_equal(second.measurement.y, -values["y"])
    np.testing.assert_array_equal(getattr(second.measurement, pilots), values[pilots] * (-1 if own_pilots else 1))
    assert second.measurement.noise_variance == 2


@every_format
@pytest.mark.slow
def test_large_pilots_are_held_once(path, write, peak_bytes):
    pilots = np.exp(1j * np.arange(40_000))[:, None] * np.arange(1, 65)
    write(path, {"ris_phases": pilots, "y": np.ones((2, 64)), "carrier_hz": 28e9})
    np.testing.assert_array_equal(load_problem(path).measurement.ris_phases, pilots)
    assert peak_bytes(lambda: load_problem(path)) < 1.2 * pilots.nbytes


@every_format
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.97])
def test_a_truncated_file_is_refused(path, write, kept):
    write(path, variables(RIS))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match="damaged or truncated"):
        load_problem(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"y,carrier_hz\n1,2\n", "neither a .npz nor a MAT"),
        (b"\x93NUMPY\x01\x00", "one unnamed array"),
        (pickle.dumps({"y": 1}), "never loaded"),
        (b"# Created by Octave 7.3.0\n", "save -v7"),
    ],
)
def test_a_wrong_kind_of_file_is_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_problem(path)


def test_a_pickled_variable_is_never_loaded(path, tmp_path):
    class Witness:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    write_npz(path, variables(RIS) | {"extra": np.array([Witness()])})
    assert_same(load_problem(path), RIS)
    with pytest.raises(ValueError, match="pickled"):
        load_problem(path, names={"y": "extra"})
    assert not (tmp_path / "unpickled").exists()


@every_format
def test_the_size_limit_holds_in_every_format(path, write):
    write(path, variables(RIS))
    with pytest.raises(ValueError, match=r"over the limit of 1e-06 GB.*--max-gigabytes"):
        load_problem(path, max_gigabytes=1e-6)


def test_a_declared_size_is_refused_before_unpacking(path):
    write_npz(path, {"y": np.ones((2, 3)), "carrier_hz": 28e9})
    with zipfile.ZipFile(path, "a") as archive, archive.open("ris_phases.npy", "w") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<c16", "fortran_order": False, "shape": (10**6, 10**6)})
    with pytest.raises(ValueError, match="ris_phases it declares 16,000 GB"):
        load_problem(path)
    large = np.zeros((1000, 1000))
    savemat(path, {"data": variables(ARRAY) | {"unused": large}}, do_compression=True)
    assert_same(load_problem(path, max_gigabytes=0.001), ARRAY)
    savemat(path, {"data": variables(ARRAY) | {"combiner": large}}, do_compression=True)
    assert path.stat().st_size < 1e5
    with pytest.raises(ValueError, match=r"with data\.combiner it declares"):
        load_problem(path, max_gigabytes=0.001)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"y": None, "Y_rx": 1}, {}, "has no variable y .*: Y_rx.*--map y="),
        ({"ris_phases": None}, {}, "no variable ris_phases or combiner"),
        ({"carrier_hz": None}, {}, "--set carrier_hz"),
        ({"combiner": np.ones((24, 10))}, {}, "both ris_phases and combiner"),
        ({"rf_chains": 2}, {}, "rf_chains does not apply"),
        ({"y": None, "a": {"y": 1}, "b": {"y": 2}}, {}, "a.y and b.y"),
        ({"y": np.array([np.ones(2), np.ones(3)], object)}, {}, "cell array"),
        ({"truth": RIS.channel.T}, {}, "truth is 3 x 24 x 5"),
        ({"format_version": 3}, {}, "upgrade fresnelops"),
        ({}, {"names": {"carier_hz": "fc"}}, "did you mean 'carrier_hz'"),
        ({}, {"names": {"y": "trut"}}, "did you mean 'truth'"),
        ({}, {"batch_axis": 3}, "no trials along axis 3"),
    ],
)
def test_missing_and_ambiguous_variables_are_named(path, changes, options, message):
    savemat(path, {name: value for name, value in (variables(RIS) | changes).items() if value is not None})
    with pytest.raises(ValueError, match=message):
        load_problems(path, **{"batch_axis": None} | options)


def test_a_result_keeps_each_visible_region_once(path):
    trial = RisScenario(visibility="gradual", visible=0.5, direct_path_db=0).draw()
    paths = tuple(replace(each, standard_errors={"angle": 0.01}) for each in trial.paths)
    result = Estimate(
        channel=trial.channel, paths=paths, direct_path=trial.direct_path, expected_nmse=0.5, nmse_bound=0.7
    )
    save_result(path.with_suffix(".npz"), result)
    saved = np.load(path.with_suffix(".npz"))
    assert (saved["format_version"], saved["expected_nmse"], saved["nmse_bound"]) == (1, 0.5, 0.7)
    assert len(saved["visibility"]) == len(np.unique(saved["visibility"], axis=0)) <= 3
    np.testing.assert_allclose(saved["visibility"][saved["paths"]["region"]], [each.visibility for each in paths], 1e-6)
    np.testing.assert_array_equal(saved["paths"]["gain"], [each.gain for each in paths])
    assert saved["paths"].dtype.names == ("angle", "angle_error", "curvature", "bs_angle", "gain", "region")

    save_result(path, [result, Estimate(channel=trial.channel)], batch_axis=-1)
    saved = loadmat(path)
    assert (saved["channel"].shape, saved["direct_path"].shape, saved["paths"].shape) == ((16, 128, 2), (16, 2), (9, 1))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    path.write_text("old")
    with pytest.raises(TypeError):
        save_result(path, Estimate(channel=np.ones(3)), unwritable=np.array([None]))
    assert [(each, each.read_text()) for each in path.parent.iterdir()] == [(path, "old")]
