"""Unusual variables in a MAT file do no harm, and a damaged file gives a message."""

import os
import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from scipy import sparse
from scipy.io import loadmat, savemat

from fresnelops.scenarios import load_problem, save_problem
from fresnelops.scenarios.files.reading import VariableFile

RNG = np.random.default_rng(0)
PROBLEM = {
    "carrier_hz": 28e9,
    "noise_variance": 0.1,
    "ris_phases": np.exp(1j * RNG.normal(size=(3, 8))),
    "y": RNG.normal(size=(3, 8, 2)) @ [1, 1j],
}
compressed_or_not = pytest.mark.parametrize("compressed", [False, True])


def saved(variables, compressed=False):
    savemat(stream := BytesIO(), variables, do_compression=compressed)
    return stream.getvalue()


def element(kind, data, order="<"):
    return struct.pack(f"{order}II", kind, len(data)) + data + bytes(-len(data) % 8)


def array(flags, shape, *parts, name=b"", overstated=0, order="<"):
    head = [(6, struct.pack(f"{order}II", flags, 0)), (5, struct.pack(f"{order}2i", *shape)), (1, name)]
    body = b"".join(element(*each, order) for each in head) + b"".join(parts)
    return struct.pack(f"{order}II", 14, len(body) + overstated) + body


def structure(name, fields, overstated=0):
    names = element(5, struct.pack("<i", 32)) + element(1, b"".join(each.encode().ljust(32, b"\0") for each in fields))
    return array(2, (1, 1), names, *fields.values(), name=name, overstated=overstated)


def packed(variable):
    return struct.pack("<II", 15, len(data := zlib.compress(variable))) + data


def assert_is_the_problem(path):
    measurement = load_problem(path).measurement
    for name, value in PROBLEM.items():
        np.testing.assert_array_equal(getattr(measurement, name), value)


# The next two are laid out as Octave 10 writes sparse(logical([0 1; 1 0])) and ['ab'; 'cd'].
SPARSE_LOGICAL = array(
    0x209, (2, 2), element(5, struct.pack("<2i", 1, 0)), element(5, struct.pack("<3i", 0, 1, 2)),
    element(9, struct.pack("<2d", 1, 1)),
)  # fmt: skip
OVERSTATED_TEXT = array(4, (2, 2), struct.pack("<HH", 16, 4) + b"acbd", overstated=4)
WIDE_TEXT = array(4, (1, 6), element(17, "SNR \U0001d70e".encode("utf-16-le")))
UNUSUAL = {
    "text beyond U+FFFF": (WIDE_TEXT, 0),
    "sparse logical": (SPARSE_LOGICAL, 0),
    "overstated text": (OVERSTATED_TEXT, 4),
    "cell": (array(1, (1, 3), OVERSTATED_TEXT, SPARSE_LOGICAL, OVERSTATED_TEXT, overstated=8), 8),
    "unassigned": (element(14, b""), 0),
    "unknown class": (array(99, (1, 1), element(77, b"?")), 0),
    "unknown type": (array(6, (1, 1), element(77, bytes(8))), 0),
}


@compressed_or_not
@pytest.mark.parametrize(("field", "overstated"), UNUSUAL.values(), ids=UNUSUAL)
def test_an_unused_field_does_no_harm_even_beside_the_problem(tmp_path, field, overstated, compressed):
    path, store = tmp_path / "p.mat", packed if compressed else bytes
    header, rest = saved(PROBLEM)[:128], saved(PROBLEM)[128:]
    path.write_bytes(header + store(structure(b"notes", {"odd": field}, overstated)) + rest)
    assert_is_the_problem(path)
    fields = {name: saved({name: value})[128:] for name, value in PROBLEM.items()}
    path.write_bytes(header + store(structure(b"run", {"odd": field} | fields, overstated)))
    assert_is_the_problem(path)


def test_unusual_values_can_be_used(tmp_path):
    (path := tmp_path / "p.mat").write_bytes(saved({}) + structure(b"s", {"mask": SPARSE_LOGICAL, "title": WIDE_TEXT}))
    file = VariableFile(path)
    assert file.load("s.mask").tolist() == [[0, 1], [1, 0]]
    assert file.load("s.title") == "SNR \U0001d70e"


def test_a_big_endian_file_with_whole_doubles_stored_as_integers(tmp_path):
    parts = element(3, struct.pack(">2h", 300, -2), ">"), element(2, bytes([4, 5]), ">")
    (path := tmp_path / "p.mat").write_bytes(
        b"MATLAB".ljust(124) + b"\1\0MI" + array(0x806, (1, 2), *parts, name=b"z", order=">")
    )
    assert VariableFile(path).load("z").tolist() == [[300 + 4j, -2 + 5j]]


@compressed_or_not
def test_values_are_those_that_scipy_reads(tmp_path, compressed):
    values = {f"a_{code}": (100 * RNG.random((2, 3, 4))).astype(code) for code in "?bBhHiIqQfdFD"}
    values |= {"thin": sparse.csc_array([[0, 2j, 0], [1, 0, 3]]), "zero": sparse.csc_array((2, 3)), "one": np.int8(-3)}
    (path := tmp_path / "p.mat").write_bytes(saved(values, compressed))
    file, theirs = VariableFile(path), loadmat(path)
    for name in values:
        expected = theirs[name].toarray() if sparse.issparse(theirs[name]) else theirs[name]
        np.testing.assert_array_equal(file.load(name), expected, strict=True)


@compressed_or_not
@pytest.mark.parametrize("variables", [PROBLEM, {"run": PROBLEM}], ids=["plain", "struct"])
def test_a_copy_that_ends_in_zeros_is_refused(tmp_path, variables, compressed):
    whole, path = saved(variables, compressed), tmp_path / "p.mat"
    # Without compression there is no checksum. Losing under 16 imaginary parts, or exactly all, leaves a sound file.
    imaginary = len(whole) - PROBLEM["y"].imag.nbytes
    hidden = () if compressed else (*range(imaginary - 7, imaginary + 1), *range(len(whole) - 16 * 8, len(whole)))
    for kept in set(range(0, len(whole) - 2, 7)).difference(hidden):
        path.write_bytes(whole[:kept].ljust(len(whole), b"\0"))
        with pytest.raises(ValueError, match="damaged or truncated"):
            load_problem(path)


@pytest.mark.parametrize("last", [0, 1, (-1) ** np.arange(32)])
def test_sound_pilots_may_end_in_real_numbers(tmp_path, last):
    pilots = np.exp(1j * RNG.normal(size=(32, 8)))
    pilots[:, -1] = last
    savemat(tmp_path / "p.mat", {"y": PROBLEM["y"], "carrier_hz": 28e9, "ris_phases": pilots})
    np.testing.assert_array_equal(load_problem(tmp_path / "p.mat").measurement.ris_phases, pilots)


@pytest.mark.parametrize("kind", ["plain", "struct", "npz"])
def test_a_changed_byte_never_changes_a_problem_that_has_checksums(tmp_path, kind):
    np.savez(stream := BytesIO(), **PROBLEM)
    whole = stream.getvalue() if kind == "npz" else saved(PROBLEM if kind == "plain" else {"run": PROBLEM}, True)
    path, refused = tmp_path / "p.mat", 0
    for place in (places := range(0, len(whole), 17)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x25]) + whole[place + 1 :])
        try:
            assert_is_the_problem(path)
        except ValueError:
            refused += 1
    assert refused > 0.7 * len(places)


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_a_name_outside_the_locale(tmp_path, suffix):
    savemat(tmp_path / "p.mat", PROBLEM)
    path = tmp_path / (os.fsdecode(b"caf\xe9") + suffix)
    save_problem(path, load_problem(tmp_path / "p.mat").measurement)
    assert_is_the_problem(path)
